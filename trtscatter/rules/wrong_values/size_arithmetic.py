from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.rounded_sizes import find_rounded_sizes
from trtscatter.ir.nodes import label, operand, operands
from trtscatter.passes.exporter.floor_division import IS_WRONG, any_floor, find_truncations, restore_floors
from trtscatter.rules.rule import RUN_FIX, Context, Experiments, Problem, Repair, Rule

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
    yield from _seen_in_runs(context.copy.matched(find_truncations).undecided, context)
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
    given = _negative_sets(nodes, experiments, experiments.given)
    generated = _negative_sets(stated, experiments, experiments.generated) if stated else {}
    for node in nodes:
        changes = _changes(node, experiments, given[node] + generated.get(node, []))
        changed = [name for name, is_changed in changes.items() if is_changed]
        # Saved outputs tell which rounding was meant, in the `expected` stage.
        if changed and not any(name in experiments.with_outputs for name in changed):
            where = "" if changed[0] in experiments.given else ", which lies within --val-range,"
            yield _ambiguous(node, f"With {changed[0]}{where} the two give different outputs.")


def open_quotients(context: Context) -> list[ir.Node]:
    """Return the Divs for which the engine has to check that both roundings agree.

    Negative quotients are left to be where the user's own inputs have them, since the rule has judged those,
    and where runs show that the model masks or clamps them.
    """
    nodes, experiments = context.copy.matched(find_truncations).undecided, context.experiments
    if experiments is None or not nodes or context.settings.unchecked:
        return []
    given = _negative_sets(nodes, experiments, experiments.given)
    if not (nodes := [node for node in nodes if not given[node]]):
        return []
    inputs = {name for node in nodes for name in context.analysis.value_origins[node.outputs[0]]}
    generated = _negative_sets(nodes, experiments, [*experiments.generated, *experiments.padded(inputs)])
    outcomes = {node: set(_changes(node, experiments, sets).values()) for node, sets in generated.items()}
    return [node for node, is_changed in outcomes.items() if is_changed != {False}]


def _negative_sets(
    nodes: Sequence[ir.Node], experiments: Experiments, sets: Sequence[str]
) -> dict[ir.Node, list[str]]:
    """Return for each Div the sets on which its quotient is a negative fraction somewhere."""
    seen = experiments.tensors((value for node in nodes for value in operands(node)), sets)

    def is_negative(node: ir.Node, arrays: Mapping[ir.Value, np.ndarray]) -> bool:
        dividend, divisor = (arrays.get(operand(node, at), np.ones(())) for at in (0, 1))
        with np.errstate(all="ignore"):
            is_whole = (dividend / divisor % 1 if dividend.dtype.kind == "f" else dividend % divisor) == 0
            return bool(((np.sign(dividend) * np.sign(divisor) < 0) & ~is_whole).any())

    return {node: [name for name, arrays in seen.items() if is_negative(node, arrays)] for node in nodes}


def _changes(node: ir.Node, experiments: Experiments, sets: Sequence[str]) -> dict[str, bool]:
    return experiments.changed_by(node, lambda b, div: [any_floor(b, div)], sets) if sets else {}


RULE = Rule(
    code="TS317",
    title="arithmetic exported unlike Python's",
    explanation="""
    PyTorch's exporters write `//` as a division that rounds toward zero, so `-(-n // k)` no longer rounds
    up. `trtscatter fix` repairs it where the file shows that `//` was meant. It is an error where a quotient
    is known to be negative and the file does not tell, or where the rounding changes an output on
    --load-inputs or on inputs within --val-range; --load-outputs then settles it. Otherwise a
    repaired model checks that no such quotient is negative, unless it masks or clamps those that are;
    --ignore TS317 says that truncation is meant, and leaves that check out. The dynamo exporter also
    computes a size such as `math.ceil(0.6 * n)` in float32. That is an error if it changes the result for
    a size in the profile, or up to 65,536 without one.
    """,
    help="export it with `trtscatter export`, or write it in integers, as `(n * 6 + 9) // 10`",
    check=_check,
)
