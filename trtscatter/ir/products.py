"""The axes of a MatMul or an Einsum, labelled alike."""

from collections.abc import Hashable, Sequence
from typing import TypeAlias

import onnx_ir as ir

from trtscatter.ir.nodes import attribute

# A label for each axis, as in Einsum. Broadcast axes are numbered from their end: -1, -2 and so on.
Labels: TypeAlias = Sequence[Hashable]


def product_labels(node: ir.Node, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    """Return the labels of each operand, given their ranks, and those of the output."""
    if node.op_type == "MatMul":
        left, right = ranks
        rows, columns = ["row"] * (left > 1), ["column"] * (right > 1)
        labels: list[Labels] = [[*range(2 - left, 0), *rows, "sum"], [*range(2 - right, 0), "sum", *columns]]
        return labels, [*range(2 - max(ranks), 0), *rows, *columns]
    terms, arrow, result = attribute(node, "equation").replace(" ", "").replace("...", ".").partition("->")
    if not arrow:
        result = "." * ("." in terms) + "".join(
            sorted(c for c in terms if c.isalpha() and terms.count(c) == 1)
        )
    pairs = list(zip(terms.split(","), ranks, strict=True))
    spread = max((rank - len(term) + 1 for term, rank in pairs if "." in term), default=0)
    return [_of_term(term, rank - len(term) + 1) for term, rank in pairs], _of_term(result, spread)


def _of_term(term: str, spread: int) -> Labels:
    before, dot, after = term.partition(".")
    return [*before, *(range(-spread, 0) if dot else ()), *after]
