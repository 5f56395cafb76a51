"""Operators in a type that their layer lacks, computed in int32 or float32 and cast back."""

import onnx_ir as ir

from trtscatter.emit.builder import INT32, Builder
from trtscatter.emit.element_types import (
    SMALL_INTEGERS,
    missing_cast,
    recomputed,
    widen,
    widened_operands,
    wrapped,
)
from trtscatter.emit.respelling import copied
from trtscatter.ir.nodes import is_own, operand
from trtscatter.ir.operators import Trait, having
from trtscatter.legality.judge import Violation
from trtscatter.legality.use import Use, is_stored
from trtscatter.passes.restating import restates

_IN_INT32 = having(Trait.ELEMENTWISE | Trait.VIEW) - having(Trait.BITWISE) | {
    *(
        "ArgMax",
        "ArgMin",
        "Concat",
        "ConstantOfShape",
        "Pad",
        "ReduceMax",
        "ReduceMin",
        "ReverseSequence",
        "Trilu",
    )
}


@restates(
    "missing operator",
    "narrow type",
    operators={"CastLike"},
    summary="a Cast",
    needs_facts=False,
    obstacle=lambda found: None if found.use.fact(1).dtype else "the type of its second operand is unknown",
)
def cast_to_known_type(b: Builder, use: Use) -> list[ir.Value]:
    dtype = b.dtype(operand(use.node, 1))
    return [*b.node("Cast", [operand(use.node, 0)], {"to": int(dtype)}, [dtype])]


def _narrow_obstacle(violation: Violation) -> str | None:
    use, facts = violation.use, violation.use.analysis.facts
    types = {dtype for value in (*use.node.inputs, *use.node.outputs) if (dtype := facts[value].dtype)}
    if not types & SMALL_INTEGERS:
        return "no type that TensorRT has holds these values"
    if use.op == "Cast" and is_own(use.node):
        return "a node reads this tensor that cannot compute in int32"
    return next(filter(None, (missing_cast(dtype, use.target) for dtype in types)), None)


@restates("narrow type", operators=_IN_INT32, summary="computed in int32", obstacle=_narrow_obstacle)
def in_int32(b: Builder, use: Use) -> list[ir.Value]:
    """The casts back sink through the nodes that follow, once those are widened too."""
    node, dtype = use.node, b.dtype(use.node.outputs[0])
    if use.op in ("Cast", "ConstantOfShape"):
        return [b.cast(widen(b, node.outputs[0] if dtype in SMALL_INTEGERS else operand(node, 0)), dtype)]
    operands = [v and (widen(b, v) if b.dtype(v) in SMALL_INTEGERS else v) for v in node.inputs]
    if dtype not in SMALL_INTEGERS:
        return [*copied(b, node, operands)]
    results = copied(b, node, operands, [INT32] * len(node.outputs))
    may_overflow = use.op in having(Trait.OVERFLOWS) or use.op == "Div"
    return [b.cast(wrapped(b, result, dtype) if may_overflow else result, dtype) for result in results]


@restates("int8 constant", summary="its int8 constant stored as int32", needs_facts=False)
def cast_from_int32(b: Builder, use: Use) -> None:
    for position, value in enumerate(use.node.inputs):
        if value is not None and is_stored(value) and use.type_of(value) == "int8":
            stored = ir.convenience.get_const_tensor(value)
            assert stored is not None
            use.node.replace_input_with(position, b.cast(b.constant(stored.numpy(), INT32), ir.DataType.INT8))


@restates("half", summary="computed in float32")
def in_float32(b: Builder, use: Use) -> list[ir.Value]:
    results = recomputed(b, use.node, widened_operands(b, use.node))
    return [
        b.cast(new, b.dtype(old)) if old.name else new
        for old, new in zip(use.node.outputs, results, strict=True)
    ]
