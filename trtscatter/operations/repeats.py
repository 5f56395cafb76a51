"""TorchScript's `repeat_interleave` on a dynamic axis: a Loop over sequences, which no TensorRT has."""

from dataclasses import dataclass

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.facts import Facts
from trtscatter.emit.builder import INT64, Builder
from trtscatter.ir import dims
from trtscatter.ir.nodes import attribute, behind, label, operand, optional_operand, producer_of
from trtscatter.operations.search import SEARCH
from trtscatter.options import Settings
from trtscatter.passes.replacement import Matches, Moment, Replacement


@dataclass(frozen=True)
class Repeat:
    data: ir.Value
    counts: ir.Value
    axis: int
    # The loop and the nodes on sequences, which all go with it.
    parts: tuple[ir.Node, ...]


def repeats_in(analysis: Analysis) -> dict[ir.Node, Repeat]:
    """Map the ConcatFromSequence that ends each such loop to what the loop computes."""
    found = {node: _read(node, analysis.facts) for node in analysis.nodes_of("ConcatFromSequence")}
    return {node: repeat for node, repeat in found.items() if repeat is not None}


def require_counts(b: Builder, node: ir.Node) -> None:
    """Emit PyTorch's test of the counts. The loop takes -1 for 1."""
    repeat = _read(node, b.facts)
    assert repeat is not None
    b.check(b.op("GreaterOrEqual", repeat.counts, 0), f"no count of {label(node)} is negative")


def total_of(b: Builder, repeat: Repeat) -> ir.Value:
    return b.op("ReduceSum", b.cast(repeat.counts, INT64), keepdims=0)


def _read(end: ir.Node, facts: Facts) -> Repeat | None:
    try:
        loop = _maker(operand(end, 0), "Loop")
        body, empty = attribute(loop, "body"), _maker(operand(loop, 2), "SequenceEmpty")
        insert = _maker(body.outputs[1], "SequenceInsert")
        reshape = _maker(operand(insert, 1), "Reshape")
        expand = _maker(operand(reshape, 0), "Expand")
        unsqueeze, sizes = _maker(operand(expand, 0), "Unsqueeze"), operand(expand, 1)
        # `expand` turns each -1 into 1.
        sizes = operand(where, 2) if (where := producer_of(sizes, "Where")) else sizes
        before, count, *after = filter(None, _maker(sizes, "Concat").inputs)
        picks = [_maker(each, "SequenceAt") for each in (operand(unsqueeze, 0), count)]
        splits = [_maker(operand(pick, 0), "SplitToSequence") for pick in picks]
        data, counts = (operand(split, 0) for split in splits)
        shape = facts[data].sizes
        axis = range(len(shape))[attribute(end, "axis")]
    except (LookupError, ValueError):
        return None
    head, tail = facts[before].ints() or [], [n for each in after for n in facts[each].ints() or ()]
    merged = facts[reshape.inputs[1]].ints() or []
    going_on = [optional_operand(loop, 1), behind(body.outputs[0], "Cast", "Identity")]
    is_plain_loop = (
        len(loop.outputs) == 1
        and not attribute(end, "new_axis")
        and list(insert.inputs[::2]) == [body.inputs[2]]
        and all(facts[each].ints() == [1] for each in going_on)
        and im.only_value(facts[loop.inputs[0]]) == shape[axis]
        and all(pick.inputs[1] is body.inputs[0] for pick in picks)
        and all(facts[optional_operand(split, 1)].uniform == 1 for split in splits)
    )
    repeats_rows = (
        (facts[counts].rank, attribute(splits[0], "axis", 0) % len(shape)) == (1, axis)
        and (attribute(unsqueeze, "axes") or facts[optional_operand(unsqueeze, 1)].ints()) == [axis + 1]
        and len(head) == axis + 1
        and len(head) + len(tail) == len(merged) == len(shape)
        and all(n in (-1, 1, size) for n, size in zip([*head, *tail], shape, strict=True))
        and all(n in ((-1,) if at == axis else (0, shape[at])) for at, n in enumerate(merged))
    )
    parts = (loop, empty, insert, *picks, *splits)
    return Repeat(data, counts, axis, parts) if is_plain_loop and repeats_rows else None


def _maker(value: ir.Value, op_type: str) -> ir.Node:
    if (node := producer_of(value, op_type)) is None:
        raise LookupError(op_type)
    return node


def _match(analysis: Analysis, _: Settings) -> Matches:
    return dict.fromkeys(repeats_in(analysis))


def repeat_parts(analysis: Analysis, _: Settings) -> dict[ir.Node, str]:
    return {part: "a repeat_interleave" for each in repeats_in(analysis).values() for part in each.parts}


def _emit(b: Builder, node: ir.Node) -> list[ir.Value]:
    repeat = _read(node, b.facts)
    assert repeat is not None
    require_counts(b, node)
    ends = b.op("CumSum", b.cast(repeat.counts, INT64), b.constant(0))
    (rows,) = b.node(SEARCH, [ends, b.op("Range", 0, total_of(b, repeat), 1)], {"right": 1}, [INT64])
    last = dims.maximum(b.facts[repeat.data].sizes[repeat.axis] - 1, 0)
    return [b.op("Gather", repeat.data, b.op("Min", rows, last), axis=repeat.axis)]


REPEAT_ROWS = Replacement(
    name="repeat",
    summary="repeat_interleave as a search of the summed counts",
    moment=Moment.FIRST,
    operators={"ConcatFromSequence"},
    match=_match,
    emit=_emit,
    parts=repeat_parts,
    selects=True,
)
