import re
from collections.abc import Iterator

import onnx_ir as ir

from trtscatter.analysis.domains import interval_math as im
from trtscatter.ir.nodes import FX_CALL, is_from_dynamo, label, operand, producer_of
from trtscatter.rules.rule import Context, Problem, Rule

_SHIFT_CALL = re.compile(r"target=torch\.ops\.aten\.(__i?[lr]shift__|bitwise_(left|right)_shift_?)\.")
# Without metadata: the exporter names the last node of a call after the call, and the others after operators.
_SHIFT_NAME = re.compile(r"node_(i?[lr]shift|bitwise_(left|right)_shift|Cast)(_\d+)?")


def _check(context: Context) -> Iterator[Problem]:
    facts = context.analysis.facts
    for cast in context.analysis.nodes_of("Cast"):
        if not _is_part_of_shift(cast):
            continue
        shifted, result = operand(cast, 0), cast.outputs[0]
        is_resigned = (facts[shifted].dtype, facts[result].dtype) == (ir.DataType.UINT8, ir.DataType.INT8)
        shift = producer_of(shifted, "BitShift")
        # The exporter casts a signed operand first, and then the result rightly goes back to int8.
        if not is_resigned or shift is None or _is_part_of_shift(producer_of(operand(shift, 0), "Cast")):
            continue
        if not im.fits(im.of(facts[shifted]), ir.DataType.INT8):
            message = f"{label(cast)} makes an int8 of a shifted uint8, so 128 and above turn negative"
            yield Problem("error", message, ("The file gives wrong values in every runtime.",), node=cast)


def _is_part_of_shift(cast: ir.Node | None) -> bool:
    if cast is not None and is_from_dynamo(cast):
        return _SHIFT_CALL.search(cast.metadata_props[FX_CALL]) is not None
    return cast is not None and _SHIFT_NAME.fullmatch(cast.name or "") is not None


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
