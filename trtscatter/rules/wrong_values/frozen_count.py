"""A number of selected rows that TorchScript's tracer made a constant.

The constant may also be the author's, so each finding rests on a run that shows otherwise.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.domains.interval_math import is_made_of_input_sizes
from trtscatter.ir.dataflow import Dataflow
from trtscatter.ir.nodes import (
    behind,
    is_from_dynamo,
    is_used,
    label,
    operand,
    operands,
    operator,
    producer_of,
)
from trtscatter.ir.operators import RESHAPES, SELECTORS, Trait, having
from trtscatter.options import Settings
from trtscatter.passes.padding import removal
from trtscatter.passes.padding.sources import refused_selectors
from trtscatter.passes.padding.step import TRACED_COUNT
from trtscatter.rules.rule import Context, Problem, Rule

# Each costs two runs. Behind the first node that fails, no later one can be reached anyway.
_MOST_TRIED = 4
# Sums are often halved, and selections often have two rows.
_LEAST_TELLING = 3
# As much as is added to a count against a division by zero.
_EPSILON = 1e-3
_ROUTING = having(Trait.SORTS) | {"ArgMax", "ArgMin"}
_FOLDING = {"Add", "And", "Concat", "Max", "Min", "Mul", "Or"}


def _check(context: Context) -> Iterator[Problem]:
    analysis = context.analysis
    if analysis.model.producer_name == "pytorch" and analysis.nodes_of(*SELECTORS) and context.experiments:
        yield from itertools.islice(_failing_nodes(context), 1)
        yield from _frozen_divisors(context)


def _without_nonzero(analysis: Analysis, settings: Settings) -> removal.PaddingPlan | None:
    return removal.match(analysis, replace(settings, remove_nonzero=True))


def _failing_nodes(context: Context) -> Iterator[Problem]:
    """Find the nodes that take only one count of rows, behind a NonZero that the target keeps.

    Where the target refuses the selection, that is an error already.
    """
    analysis, experiments = context.analysis, context.experiments
    assert experiments is not None
    nodes = [node for node in analysis.nodes_of("NonZero") if not is_from_dynamo(node)]
    if set(nodes) <= set(refused_selectors(analysis, context.target)):
        return
    if (plan := context.copy.matched(_without_nonzero)) is None:
        return
    refused = refused_selectors(plan.analysis, context.target)
    suspects = dict.fromkeys(
        obstacle.node
        for selector, obstacle in plan.selectors.items()
        if obstacle is not None and obstacle.reason == TRACED_COUNT and selector not in refused
        if _is_models_choice(selector, plan.analysis) or _may_be_loop(obstacle.node, selector, plan.analysis)
    )
    for node in itertools.islice(suspects, _MOST_TRIED):
        reached = list(experiments.tensors(operands(node), experiments.generated))
        passed = experiments.tensors(node.outputs, reached)
        if failed := [name for name in reached if name not in passed]:
            message = f"{label(node)} takes only the number of selected rows that tracing saw"
            detail = f"The selection depends on the data, and with {failed[0]} the file stops here."
            remedy = f"{RULE.help}; if your inputs always select that many, use --ignore {RULE.code}"
            yield Problem("error", message, (detail,), help=remedy, node=node)


def _is_models_choice(selector: ir.Node, analysis: Analysis) -> bool:
    """Return whether a ranking or a layer decides which rows are selected, so that no caller can count them.

    A mask that is an input, or a test against a computed threshold such as the K-th score, may well keep one
    number of rows by design.
    """
    flow, facts = Dataflow(analysis.model), analysis.facts

    def is_float(value: ir.Value | None) -> bool:
        return (dtype := facts[value].dtype) is not None and dtype.is_floating_point()

    makers = list(
        filter(None, (v.producer() for v in flow.upstream(selector.inputs, lambda v: not is_float(v))))
    )
    tested = [
        [value for value in operands(node) if is_float(value) and facts[value].tensor is None]
        for node in makers
        if operator(node) in having(Trait.PREDICATE)
    ]
    if any(len(values) > 1 for values in tested):
        return False
    sources = flow.upstream([*selector.inputs])
    return any(operator(v.producer()) in _ROUTING | having(Trait.MATRIX_PRODUCT) for v in sources)


def _may_be_loop(node: ir.Node, selector: ir.Node, analysis: Analysis) -> bool:
    """Tell a Python loop over the rows from `a, b = h[ids == marker]`. Both are exported as a Split.

    A loop treats its last two rows alike, or folds one into the other. Where unpacking does too, only a layer
    that takes all the rows side by side shows that their number is fixed.
    """
    if operator(node) != "Split":
        return False
    if len(node.outputs) < 2 or not _finds_marker(selector, analysis):
        return True
    rows = [_squeezed(piece) for piece in node.outputs[-2:]]
    if not all(map(is_used, rows)):
        return True
    if len(readers := {reader for row in rows for reader in row.consumers()}) == 1:
        (reader,) = readers
        if operator(reader) in _FOLDING:
            return not _joins_for_layer(reader, analysis)
    first, second = (
        sorted((operator(user), 0 if operator(user) == "Concat" else at) for user, at in row.uses())
        for row in rows
    )
    return first == second and bool(first)


def _finds_marker(selector: ir.Node, analysis: Analysis) -> bool:
    """Return whether the mask tests an integer input against one number."""
    test = producer_of(behind(operand(selector, 0), "Cast", *RESHAPES), "Equal")
    return test is not None and any(
        behind(ids, "Cast", "Gather", *RESHAPES).is_graph_input()
        and analysis.facts[ids].is_integer
        and analysis.facts[marker].uniform is not None
        for ids, marker in itertools.permutations(operands(test), 2)
    )


def _squeezed(piece: ir.Value) -> ir.Value:
    readers = piece.consumers()
    return readers[0].outputs[0] if [operator(reader) for reader in readers] == ["Squeeze"] else piece


def _joins_for_layer(node: ir.Node, analysis: Analysis) -> bool:
    """Return whether the node concatenates vectors for a product with weights, which take only one length."""
    if operator(node) != "Concat" or analysis.facts[node.outputs[0]].rank != 1:
        return False
    return any(
        operator(user) == "MatMul" and analysis.facts[user.inputs[1 - at]].tensor is not None
        for user, at in node.outputs[0].uses()
    )


def _frozen_divisors(context: Context) -> Iterator[Problem]:
    """Find `rows.sum() / len(rows)`: where a given set selects as many rows as the constant says."""
    analysis, experiments = context.analysis, context.experiments
    assert experiments is not None
    sums = {node: total for node in analysis.nodes_of("Div") if (total := _divided_sum(node, analysis))}
    wanted = [value for total in sums.values() for value in (operand(total, 0), total.outputs[0])]
    seen = experiments.tensors(wanted, experiments.given)
    for node, total in sums.items():
        divisor, rows = round(float(analysis.facts[node.inputs[1]].uniform)), operand(total, 0)
        axes = [at for at, size in enumerate(analysis.facts[rows].sizes) if not is_made_of_input_sizes(size)]
        is_counted = {
            name: divisor
            in (*(x[rows].shape[at] for at in axes), x[rows].size // max(x[total.outputs[0]].size, 1))
            for name, x in seen.items()
            if rows in x
        }
        # Saved outputs at another count settle it, in the `expected` stage.
        if any(name in experiments.with_outputs for name in is_counted if not is_counted[name]):
            continue
        for name in filter(is_counted.get, is_counted):
            # With every row selected, the constant may be the batch size.
            if not any(divisor in (*x.shape, x.size) for x in context.inputs[name].values()):
                message = f"{label(node)} divides a sum of selected rows by the constant {divisor}"
                detail = f"That is their number with {name}, so it may be a `len()` that tracing froze."
                remedy = f"{RULE.help}; if {divisor} is meant, use --ignore {RULE.code}"
                yield Problem("error", message, (detail,), help=remedy, node=node)
                break


def _divided_sum(node: ir.Node, analysis: Analysis) -> ir.Node | None:
    """Return the sum over selected rows that the Div divides by a whole constant, or None."""
    facts = analysis.facts
    if is_from_dynamo(node) or len(node.inputs) != 2 or None in node.inputs:
        return None
    divisor = facts[node.inputs[1]].uniform
    if divisor is None or not _LEAST_TELLING <= divisor < 2**31 or float(divisor) % 1 > _EPSILON:
        return None
    total = producer_of(behind(operand(node, 0), "Cast", "Neg", *RESHAPES), "ReduceSum")
    if total is None or not total.inputs:
        return None
    before, after = facts[total.inputs[0]].shape, facts[total.outputs[0]].shape
    if (
        before is None
        or after is None
        or is_made_of_input_sizes(*before)
        or not is_made_of_input_sizes(*after)
    ):
        return None
    sources = Dataflow(analysis.model).upstream(total.inputs[:1])
    return total if any(operator(value.producer()) in SELECTORS for value in sources) else None


RULE = Rule(
    code="TS318",
    title="count frozen by tracing",
    explanation="""
    TorchScript's tracer makes a constant of `len(rows)`, and unrolls a Python loop over a selection, such
    as that over the experts which got a token. The file is then right only for as many rows as the example
    selected. It is an error where the model itself selects the rows and a generated set of inputs stops at
    a node that needs their old number, and where a sum of them is divided by a constant that equals their
    number in a set of --load-inputs.
    """,
    help="export it with `trtscatter export`, or count with `size(0)` and loop over a fixed range",
    check=_check,
)
