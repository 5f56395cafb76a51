from collections.abc import Iterator

from trtscatter.analysis.rounded_sizes import find_rounded_sizes
from trtscatter.ir.nodes import label
from trtscatter.passes.exporter.floor_division import IS_WRONG, find_truncations, restore_floors
from trtscatter.rules.rule import RUN_FIX, Context, Problem, Repair, Rule

_EITHER = (
    'if it is `//`, use `trtscatter export` or `torch.div(rounding_mode="floor")`; if it is meant to '
    "truncate, use --ignore TS317"
)


def _check(context: Context) -> Iterator[Problem]:
    for node in context.copy.result(restore_floors).changed:
        message = f"{label(node)} rounds toward zero, where Python's `//` rounds down"
        if node.meta[IS_WRONG]:
            yield Problem("error", message, repair=Repair.DONE, help=RUN_FIX, node=node)
        else:
            detail = "Its quotient may be negative; --trt-min-shapes may prove that it is not."
            yield Problem("warning", message, (detail,), Repair.DONE, RUN_FIX, node)
    for node in context.copy.matched(find_truncations).ambiguous:
        message = f"{label(node)} rounds a negative quotient toward zero, and `//` may have been meant"
        detail = 'TorchScript exports `a // b` as it does `torch.div(a, b, rounding_mode="trunc")`.'
        yield Problem("error", message, (detail,), help=_EITHER, node=node)
    for found in find_rounded_sizes(context.analysis):
        where = " and ".join(f"{size} is {value}" for size, value in found.sizes.items())
        yield Problem(
            "error",
            f"{label(found.node)} computes a size in float32, and Python does in float64",
            (f"Where {where}, the file gives {found.in_file} and Python {found.in_python}.",),
            node=found.node,
        )


RULE = Rule(
    code="TS317",
    title="arithmetic exported unlike Python's",
    explanation="""
    PyTorch's exporters write `//` as a division that rounds toward zero, so `-(-n // k)` no longer rounds
    up. `trtscatter fix` repairs it where the file shows that `//` was meant. It is an error where a quotient
    is known to be negative and the file does not tell. The dynamo exporter also computes a size such as
    `math.ceil(0.6 * n)` in float32. That is an error if it changes the result for a size in the profile,
    or up to 65,536 without one.
    """,
    help="export it with `trtscatter export`, or write it in integers, as `(n * 6 + 9) // 10`",
    check=_check,
)
