import onnx_ir as ir

from trtscatter.graph.nodes import attribute, label, operator
from trtscatter.rules.imported_nodes import each_node
from trtscatter.rules.rule import Context, Problem, Rule

# The inputs whose values decide the output's shape.
_SHAPE_INPUTS = {
    "ConstantOfShape": slice(0, None),
    "Range": slice(0, None),
    **dict.fromkeys(("Expand", "Pad", "Reshape", "Tile", "TopK"), slice(1, 2)),
    "Slice": slice(1, None),
}


@each_node
def _check(node: ir.Node, context: Context) -> Problem | None:
    target = context.target
    if operator(node) != "Loop" or target.takes_varying_loop_shapes:
        return None
    if (body := attribute(node, "body")) is None or (culprit := _first_varying_shape(body)) is None:
        return None
    details = (f"The shape of {culprit.op_type} {label(culprit)} is computed from the iteration.",)
    what = "a Loop whose shapes may change with each iteration"
    if target.takes_varying_loop_shapes is None:
        return Problem("warning", f"{target.title} may not build {what}", details)
    return Problem("error", f"{target.title} cannot build {what}", details)


def _first_varying_shape(body: ir.Graph) -> ir.Node | None:
    varying: set[ir.Value | None] = set(body.inputs)
    for node in body.all_nodes():
        if not varying.isdisjoint(node.inputs[_SHAPE_INPUTS.get(operator(node), slice(0))]):
            return node
        if operator(node) not in ("Shape", "Size") and not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
    return None


RULE = Rule(
    code="TS114",
    title="shape computed inside a Loop",
    explanation="""
    TensorRT works out shapes before a loop runs, so none may depend on the counter or on a carried
    value. TensorRT-RTX stops with an internal error that names no node. Both of PyTorch's exporters
    write `embedding_bag` this way, with one slice for each bag.
    """,
    help="use `index_select` for a slice of fixed length. Write an embedding_bag as `F.embedding` and then "
    "`index_add` or `scatter_reduce` by bag number",
    check=_check,
)
