"""The steps before a size, which TensorRT-RTX moves to the host as far back as the host can compute them."""

from collections.abc import Collection

import onnx_ir as ir

from trtscatter.analysis.fact import INDEX_TYPES
from trtscatter.analysis.facts import Facts
from trtscatter.ir import dims
from trtscatter.ir.dataflow import reachable
from trtscatter.ir.nodes import operand, operator, producer_of, shape_operands
from trtscatter.ir.operators import RANKINGS, Trait, having

# Where the builder was seen to compute each operator that feeds a size. Nothing is claimed of the others.
ON_HOST = having(Trait.ELEMENTWISE | Trait.VIEW | Trait.GATHER | Trait.REDUCES) - {"PRelu"} | {
    "Concat",
    "MatMul",
}
ON_DEVICE = RANKINGS | {"ArgMax", "ArgMin", "CumSum", "ScatterElements", "ScatterND"}
# The most elements of a tensor that the parser follows one by one.
_MOST_FOLLOWED = 64
_SUMMED = (ir.DataType.INT64, ir.DataType.FLOAT)


def static_volume(value: ir.Value, facts: Facts) -> int | None:
    """Return the number of elements of a tensor, or None if it is constant or its shape is not static."""
    shape = facts[value].shape
    is_computed = facts[value].tensor is None and shape is not None and dims.is_static(shape)
    return dims.largest(dims.product(shape or ())) if is_computed else None


def _is_short(value: ir.Value, facts: Facts) -> bool:
    """Return whether a computed tensor is small enough for the host to hold."""
    return 0 < (static_volume(value, facts) or 0) <= _MOST_FOLLOWED


def after_short_parts(nodes: list[ir.Node], facts: Facts) -> set[ir.Value]:
    """Return the tensors that follow, through a dynamic one, from a short part of a long result on the GPU.

    `nodes` are the gathers, slices and splits. Where such a tensor gives a size, the builder takes the
    part on the host, and cannot read back the whole.
    """
    parts = [value for node in nodes for value in node.outputs if _is_short_part(node, value, facts)]
    following = reachable(parts, _next_steps)
    return set(reachable([each for each in following if static_volume(each, facts) is None], _next_steps))


def awkward_read_backs(before_sizes: Collection[ir.Value], facts: Facts) -> set[ir.Node]:
    """Return the last nodes that read data for a size, where they give int32 or follow another read-back."""
    read_back = {value: node for value in before_sizes if (node := _read_from(value, facts)) is not None}
    following = set(reachable([step for value in read_back for step in _next_steps(value)], _next_steps))
    for value in following.intersection(before_sizes):
        if (total := producer_of(value, "ReduceMax", "ReduceMin", "ReduceSum")) and _is_short(value, facts):
            read_back[value] = total

    def short_steps(value: ir.Value) -> list[ir.Value]:
        return [step for step in _next_steps(value) if _is_short(step, facts) and step not in read_back]

    return {
        node
        for value, node in read_back.items()
        if facts[value].dtype == ir.DataType.INT32 or (value in following and facts[value].dtype in _SUMMED)
        if len(node.outputs) == 1 and any(map(_is_size, reachable([value], short_steps)))
    }


def gives_a_size(value: ir.Value) -> bool:
    """Return whether a shape is computed from the tensor by steps that the host can take."""
    return any(map(_is_size, reachable([value], _next_steps)))


def _is_size(value: ir.Value) -> bool:
    return any(value in shape_operands(user) for user in value.consumers())


def _read_from(value: ir.Value, facts: Facts) -> ir.Node | None:
    """Return the producer of a short tensor if only the GPU can run it, as on a dynamic operand."""
    node = value.producer()
    if node is None or not _is_short(value, facts):
        return None
    is_dynamic = any(not dims.is_static(facts[each].shape or ()) for each in node.inputs)
    return node if operator(node) in ON_DEVICE or (is_dynamic and operator(node) in ON_HOST) else None


def _next_steps(value: ir.Value) -> list[ir.Value]:
    """Return the results of the host's steps that read the tensor as data."""
    users = (each for each in value.consumers() if operator(each) in ON_HOST)
    return [result for user in users if value not in shape_operands(user) for result in user.outputs]


def _is_short_part(node: ir.Node, part: ir.Value, facts: Facts) -> bool:
    if facts[part].dtype not in INDEX_TYPES:
        return False
    whole = operand(node, 0)
    is_long = (
        producer_of(whole, *ON_DEVICE) is not None and (static_volume(whole, facts) or 0) > _MOST_FOLLOWED
    )
    return is_long and _is_short(part, facts)
