import re
from collections.abc import Iterator

import onnx_ir as ir

from trtscatter.analysis.domains import interval_math as im
from trtscatter.ir.nodes import FX_CALL, label, operand, producer_of
from trtscatter.rules.rule import Context, Problem, Rule

_SHIFT_CALL = re.compile(r"target=torch\.ops\.aten\.(__i?[lr]shift__|bitwise_(left|right)_shift_?)\.")


def _check(context: Context) -> Iterator[Problem]:
    facts = context.analysis.facts
    for cast in context.analysis.nodes_of("Cast"):
        if not _SHIFT_CALL.search(cast.metadata_props.get(FX_CALL, "")):
            continue
        shifted, result = operand(cast, 0), cast.outputs[0]
        is_resigned = (facts[shifted].dtype, facts[result].dtype) == (ir.DataType.UINT8, ir.DataType.INT8)
        shift = producer_of(shifted, "BitShift")
        # The exporter casts a signed operand first, and then the result rightly goes back to int8.
        if not is_resigned or shift is None or _is_cast_for_shift(operand(shift, 0)):
            continue
        if not im.fits(im.of(facts[shifted]), ir.DataType.INT8):
            message = f"{label(cast)} makes an int8 of a shifted uint8, so 128 and above turn negative"
            yield Problem("error", message, ("The file gives wrong values in every runtime.",), node=cast)


def _is_cast_for_shift(value: ir.Value) -> bool:
    cast = producer_of(value, "Cast")
    return cast is not None and _SHIFT_CALL.search(cast.metadata_props.get(FX_CALL, "")) is not None


RULE = Rule(
    code="TS316",
    title="shift of uint8 exported as int8",
    explanation="""
    PyTorch's dynamo exporter gives the result of `<<` or `>>` on uint8 the type int8. That is harmless
    where the result is proved to stay below 128, as for `x >> 4`.
    """,
    help="export it with `trtscatter export`, or shift a wider type",
    check=_check,
)
