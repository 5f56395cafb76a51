"""Loop and Scan, whose shapes TensorRT works out before they run."""

from dataclasses import replace

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.bags import read_bags
from trtscatter.ir import dims
from trtscatter.ir.dataflow import Dataflow
from trtscatter.ir.nodes import attribute, label, nodes_in, operator
from trtscatter.operations.bags import loop_nodes
from trtscatter.operations.repeats import repeat_parts
from trtscatter.rules.rule import RUN_FIX, Context, Problem, Repair, Rule, each_node


@each_node
def _check(node: ir.Node, context: Context) -> Problem | None:
    target = context.target
    if operator(node) not in ("Loop", "Scan") or target.takes_varying_loop_shapes:
        return None
    body = attribute(node, "body")
    if body is None or not (cause := _varying_shape(body, context.analysis) or _growing_value(node, context)):
        return None
    what = f"a {node.op_type} whose shapes may change with each iteration"
    is_known = target.takes_varying_loop_shapes is not None
    message = f"{target.title} {'cannot' if is_known else 'may not'} build {what}"
    problem = Problem("error" if is_known else "warning", message, (cause,))
    if node in context.copy.matched(loop_nodes):
        return replace(problem, details=("It is an embedding_bag.",), repair=Repair.NODE, help=RUN_FIX)
    if node in context.copy.matched(repeat_parts):
        return replace(problem, details=("It is a repeat_interleave.",), repair=Repair.NODE, help=RUN_FIX)
    if operator(node) == "Loop" and isinstance(reason := read_bags(node, context.analysis.facts), str):
        return replace(problem, details=(cause, f"It cannot be rewritten as an embedding_bag: {reason}."))
    return problem


def _varying_shape(body: ir.Graph, analysis: Analysis) -> str | None:
    flow, inner = Dataflow(analysis.model), {body, *body.subgraphs()}
    for node in nodes_in(body):
        sources = flow.upstream(flow.shape_operands(node), lambda value: value.graph in inner)
        if not sources.isdisjoint(body.inputs):
            return f"The shape of {node.op_type} {label(node)} is computed from the iteration."
    return None


def _growing_value(loop: ir.Node, context: Context) -> str | None:
    """Describe a loop-carried tensor that the body resizes, as `torch.cat([done, step])` does, if any."""
    if operator(loop) != "Loop":
        return None
    body, facts = attribute(loop, "body"), context.analysis.facts
    for received, passed in zip(body.inputs[2:], body.outputs[1:], strict=False):
        for before, after in zip(facts[received].shape or (), facts[passed].shape or (), strict=False):
            if dims.at_most(before + 1, after) or dims.at_most(after + 1, before):
                return f"The body changes the shape of the carried value {received.name!r}."
    return None


RULE = Rule(
    code="TS114",
    title="shape computed inside a Loop",
    explanation="""
    TensorRT works out shapes before a loop runs, so none may depend on the counter or on a carried
    value, and a carried tensor must keep its shape. TensorRT-RTX stops with an internal error that names
    no node. Both of PyTorch's exporters write `embedding_bag` this way, with one slice for each bag,
    and `trtscatter fix` replaces those loops by a gather and a scatter. It also replaces TorchScript's
    `repeat_interleave`, and leaves any other loop.
    """,
    help="give each step the same shapes: take a fixed number of rows with `index_select`, and write into a "
    "tensor of full size in place of `torch.cat`. To reduce slices of varying length, drop the loop and use "
    "`index_add` or `scatter_reduce` by slice number",
    check=_check,
)
