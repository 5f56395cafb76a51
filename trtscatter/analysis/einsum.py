"""An Einsum's equation, with its ellipses and its implicit output spelled out."""

import string
from collections import Counter
from collections.abc import Sequence


def subscripts(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """Return a lowercase letter for each axis of each operand, and of the result.

    Raises `ValueError` if the equation does not fit the ranks, or has more than 26 axes.
    """
    left, arrow, result = equation.replace(" ", "").replace("...", ".").partition("->")
    terms = left.split(",")
    if not arrow:
        once = [label for label, count in Counter("".join(terms)).items() if count == 1 and label != "."]
        result = "." + "".join(sorted(once))
    hidden = [rank - len(term.replace(".", "")) for term, rank in zip(terms, ranks, strict=True)]
    # Digits stand for the axes under the ellipsis, which line up at their end.
    batch = string.digits[: max(hidden)]
    terms = [
        term.replace(".", batch[len(batch) - count :]) for term, count in zip(terms, hidden, strict=True)
    ]
    result, labels = result.replace(".", batch), "".join(dict.fromkeys("".join(terms)))
    if list(map(len, terms)) != list(ranks) or not set(result) <= set(labels):
        raise ValueError("the equation does not fit its operands")
    letters = str.maketrans(labels, string.ascii_lowercase[: len(labels)])
    return [term.translate(letters) for term in terms], result.translate(letters)
