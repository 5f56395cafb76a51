import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.ir import dims
from trtscatter.ir.dataflow import Dataflow
from trtscatter.ir.nodes import attribute, label, operator
from trtscatter.rules.refusals.imported_nodes import each_node
from trtscatter.rules.rule import Context, Problem, Rule


@each_node
def _check(node: ir.Node, context: Context) -> Problem | None:
    target = context.target
    if operator(node) not in ("Loop", "Scan") or target.takes_varying_loop_shapes:
        return None
    body = attribute(node, "body")
    if (
        body is None
        or (cause := _varying_shape(body, context.analysis) or _growing_value(node, context)) is None
    ):
        return None
    what = f"a {node.op_type} whose shapes may change with each iteration"
    if target.takes_varying_loop_shapes is None:
        return Problem("warning", f"{target.title} may not build {what}", (cause,))
    return Problem("error", f"{target.title} cannot build {what}", (cause,))


def _varying_shape(body: ir.Graph, analysis: Analysis) -> str | None:
    flow, inner = Dataflow(analysis.model), {body, *body.subgraphs()}
    for node in body.all_nodes():
        sources = flow.upstream(flow.shape_operands(node), lambda value: value.graph in inner)
        if not sources.isdisjoint(body.inputs):
            return f"The shape of {node.op_type} {label(node)} is computed from the iteration."
    return None


def _growing_value(loop: ir.Node, context: Context) -> str | None:
    """A carried tensor that the body lengthens or shortens, as `torch.cat([done, step])` does."""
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
    no node. Both of PyTorch's exporters write `embedding_bag` this way, with one slice for each bag.
    """,
    help="use `index_select` for a slice of fixed length. Write an embedding_bag as `F.embedding` and then "
    "`index_add` or `scatter_reduce` by bag number",
    check=_check,
)
