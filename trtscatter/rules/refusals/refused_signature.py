from collections.abc import Iterator

import onnx_ir as ir

from trtscatter.analysis.fact import type_name
from trtscatter.ir.nodes import fed_inputs
from trtscatter.rules.rule import Context, Problem, Rule
from trtscatter.target import Target
from trtscatter.target_table import MAX_RANK


def _check(context: Context) -> Iterator[Problem]:
    model, target = context.analysis.model, context.target
    for role, values in (("input", fed_inputs(model).values()), ("output", model.graph.outputs)):
        for value in values:
            if (fault := _fault(value, target)) is not None:
                message = f"{target.title} refuses the {role} {value.name!r}, which {fault}"
                yield Problem("error", message, node=value.producer() or next(iter(value.consumers()), None))


def _fault(value: ir.Value, target: Target) -> str | None:
    if not isinstance(value.type, ir.TensorType | None):
        return "is not a plain tensor"
    if value.dtype and type_name(value.dtype) in target.refused_io_types:
        return f"is {type_name(value.dtype)}"
    if value.shape is not None and len(value.shape) > MAX_RANK:
        return f"has {len(value.shape)} axes"
    return None


RULE = Rule(
    code="TS111",
    title="refused input or output",
    explanation="""
    An engine's inputs and outputs are tensors of at most 8 axes, in a type that TensorRT has. No
    rewrite can repair this, because the caller would have to pass or receive something else.
    """,
    help="pass tensors of at most 8 axes as float32, float16, int32, int64 or bool, and export again",
    check=_check,
)
