"""An Einsum as a chain of plain ones: two operands, small letters, no ellipsis, diagonal or broadcast."""

import onnx_ir as ir

from trtscatter.analysis.einsum import subscripts
from trtscatter.emit.builder import Builder
from trtscatter.ir.dims import Dim
from trtscatter.ir.nodes import operand
from trtscatter.legality.judge import Violation
from trtscatter.legality.use import Use
from trtscatter.passes.restating import restates


def _subscripts(use: Use) -> tuple[list[str], str]:
    return subscripts(use.get("equation"), [len(use.fact(at).sizes) for at in range(len(use.node.inputs))])


def _obstacle(violation: Violation) -> str | None:
    try:
        _subscripts(violation.use)
    except ValueError:
        return "its equation does not fit its operands, or has more than 26 axes"
    return None


@restates("einsum", summary="plain products of two operands", obstacle=_obstacle)
def in_pairs(b: Builder, use: Use) -> list[ir.Value]:
    terms, result = _subscripts(use)
    sizes = [dict(zip(term, use.fact(at).sizes, strict=True)) for at, term in enumerate(terms)]
    long = {label for each in sizes for label, size in each.items() if size != 1}
    factors = []
    for at, term in enumerate(terms):
        value, term = _diagonal(b, operand(use.node, at), term, sizes[at])
        if broadcast := [axis for axis, label in enumerate(term) if sizes[at][label] == 1 and label in long]:
            value = b.op("Squeeze", value, b.constant(broadcast))
            term = "".join(label for axis, label in enumerate(term) if axis not in broadcast)
        factors.append((value, term))
    value, term = factors.pop(0)
    if not factors and term != result:
        return [b.op("Einsum", value, equation=f"{term}->{result}")]
    while factors:
        other, its = factors.pop(0)
        needed = result + "".join(later for _, later in factors)
        kept = "".join(label for label in dict.fromkeys(term + its) if label in needed) if factors else result
        value, term = b.op("Einsum", value, other, equation=f"{term},{its}->{kept}"), kept
    return [value]


def _diagonal(b: Builder, value: ir.Value, term: str, sizes: dict[str, Dim]) -> tuple[ir.Value, str]:
    """Take the diagonal of each pair of axes with one letter, and return it with its new subscripts."""
    while twice := next((label for label in term if term.count(label) > 1), ""):
        pair = [term.index(twice), term.rindex(twice)]
        others = [axis for axis in range(len(term)) if axis not in pair]
        size, term = sizes[twice], "".join(term[axis] for axis in others)
        flat = b.reshape(
            b.op("Transpose", value, perm=others + pair), [*map(sizes.__getitem__, term), size * size]
        )
        value, term = (
            b.op("Gather", flat, b.op("Mul", b.arange(size), size + 1), axis=len(term)),
            term + twice,
        )
    return value, term
