import onnx_ir as ir

from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.extremes import is_selected_count, largest_attained
from trtscatter.findings import Severity
from trtscatter.ir import dims
from trtscatter.ir.nodes import attribute, is_read, label, operator, optional_operand
from trtscatter.rules.rule import Context, Problem, Rule, each_node

_EFFECT = "PyTorch and onnxruntime stop there. TensorRT may build the engine all the same."


@each_node
def _check(node: ir.Node, context: Context) -> Problem | None:
    if operator(node) != "TopK" or not is_read(node):
        return None
    facts, axis = context.analysis.facts, attribute(node, "axis", -1)
    shape, given = facts[optional_operand(node, 0)].shape or (), facts[optional_operand(node, 1)].elements
    if not -len(shape) <= axis < len(shape):
        return None
    k = attribute(node, "k", 0) if given is None or given.size != 1 else given.flat[0]
    length = shape[axis]
    # How many rows a mask selects depends on the data, and not on the profile.
    if any(map(is_selected_count, im.roots(k, length))) or dims.at_most(k, length):
        return None
    # A branch or a loop may run only at the shapes that suit it.
    always_runs = node.graph is context.analysis.model.graph
    severity: Severity = "error" if always_runs or dims.is_static([k, length]) else "warning"
    for corner, (wanted, available) in dims.corners(k, length).items():
        if wanted > available:
            message = f"{label(node)} asks for the best {wanted} of {available} values"
            return Problem(severity, message + (corner and f" at {corner}"), (_EFFECT,))
    if (excess := largest_attained(k - length, facts) or 0) > 0:
        message = f"{label(node)} asks for up to {excess} more values than its axis has"
        return Problem(severity, f"{message}, within the profile and the value ranges", (_EFFECT,))
    return None


RULE = Rule(
    code="TS122",
    title="K larger than its axis",
    explanation="""
    TopK cannot give more values than its axis has. The builder checks that only at the profile's opt
    shapes, so an engine can build and then fail, or give unspecified values, at the others. This holds
    for every target. Inside a branch or a loop that may not run at those shapes it is a warning.
    """,
    help="raise --trt-min-shapes until the axis holds K values, or use `min(k, x.shape[dim])` in the model",
    check=_check,
)
