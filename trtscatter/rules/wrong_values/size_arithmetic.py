from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.rounded_sizes import find_rounded_sizes
from trtscatter.ir.nodes import label, operand, operands
from trtscatter.passes.exporter.floor_division import IS_WRONG, any_floor, find_truncations, restore_floors
from trtscatter.rules.rule import RUN_FIX, Context, Problem, Repair, Rule

_EITHER = (
    'if it is `//`, use `trtscatter export` or `torch.div(rounding_mode="floor")`; if it is meant to '
    "truncate, use --ignore TS317"
)
_SAME_NODES = 'TorchScript exports `a // b` as it does `torch.div(a, b, rounding_mode="trunc")`.'


def _check(context: Context) -> Iterator[Problem]:
    for node in context.copy.result(restore_floors).changed:
        message = f"{label(node)} rounds toward zero, where Python's `//` rounds down"
        if node.meta[IS_WRONG]:
            yield Problem("error", message, repair=Repair.DONE, help=RUN_FIX, node=node)
        else:
            detail = "Its quotient may be negative; --trt-min-shapes may prove that it is not."
            yield Problem("warning", message, (detail,), Repair.DONE, RUN_FIX, node)
    for node in context.copy.matched(find_truncations).ambiguous:
        yield _ambiguous(node)
    yield from _seen_in_runs(context.copy.matched(find_truncations).of_data, context)
    for found in find_rounded_sizes(context.analysis):
        where = " and ".join(f"{size} is {value}" for size, value in found.sizes.items())
        yield Problem(
            "error",
            f"{label(found.node)} computes a size in float32, and Python does in float64",
            (f"Where {where}, the file gives {found.in_file} and Python {found.in_python}.",),
            node=found.node,
        )


def _ambiguous(node: ir.Node, *evidence: str) -> Problem:
    message = f"{label(node)} rounds a negative quotient toward zero, and `//` may have been meant"
    return Problem("error", message, (_SAME_NODES, *evidence), help=_EITHER, node=node)


def _seen_in_runs(nodes: Sequence[ir.Node], context: Context) -> Iterator[Problem]:
    """Report each Div whose rounding changes an output, on a given set or within the stated ranges."""
    if (experiments := context.experiments) is None or not nodes:
        return
    ranges, origins = context.analysis.profile.value_ranges, context.analysis.value_origins
    stated = [node for node in nodes if (names := origins[node.outputs[0]]) and names <= ranges.keys()]
    seen = experiments.tensors((v for node in nodes for v in operands(node)), experiments.given)
    if stated:
        seen |= experiments.tensors((v for node in stated for v in operands(node)), experiments.generated)
    for node in nodes:
        dividend, divisor = operand(node, 0), operand(node, 1)
        negative = [
            name
            for name, arrays in seen.items()
            if (node in stated or name in experiments.given) and {dividend, divisor} <= arrays.keys()
            if (np.sign(arrays[dividend]) * np.sign(arrays[divisor]) < 0).any()
        ]
        changed = negative and experiments.changed_by(node, lambda b, div: [any_floor(b, div)], negative)
        # Saved outputs tell which rounding was meant, in the `expected` stage.
        if changed and not any(name in experiments.with_outputs for name in changed):
            where = "" if changed[0] in experiments.given else ", which lies within --val-range,"
            yield _ambiguous(node, f"With {changed[0]}{where} the two give different outputs.")


RULE = Rule(
    code="TS317",
    title="arithmetic exported unlike Python's",
    explanation="""
    PyTorch's exporters write `//` as a division that rounds toward zero, so `-(-n // k)` no longer rounds
    up. `trtscatter fix` repairs it where the file shows that `//` was meant. It is an error where a quotient
    is known to be negative and the file does not tell, or where the rounding changes an output on
    --load-inputs or on inputs within --val-range; --load-outputs then settles it. The dynamo exporter also
    computes a size such as `math.ceil(0.6 * n)` in float32. That is an error if it changes the result for
    a size in the profile, or up to 65,536 without one.
    """,
    help="export it with `trtscatter export`, or write it in integers, as `(n * 6 + 9) // 10`",
    check=_check,
)
