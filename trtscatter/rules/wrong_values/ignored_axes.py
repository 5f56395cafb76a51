import onnx_ir as ir

from trtscatter.ir.nodes import operator, optional_operand
from trtscatter.ir.operators import Trait, having
from trtscatter.rules.rule import Context, Problem, Rule, each_node


@each_node
def _check(node: ir.Node, context: Context) -> Problem | None:
    name, axes = operator(node), optional_operand(node, 1)
    if context.target.reads_reduce_axes_input or name not in having(Trait.REDUCES) or name == "ReduceSum":
        return None
    facts = context.analysis.facts
    if axes is None or facts[axes].shape in ((0,), (facts[node.inputs[0]].rank,)):
        return None
    return Problem("error", f"{context.target.title} ignores the axes of {name} and reduces over all")


RULE = Rule(
    code="TS307",
    title="axes input ignored",
    explanation="""
    Opset 18 moved the `axes` of ReduceMax, ReduceMean and the like from an attribute to an input,
    which the parsers of TensorRT 8 and 9 do not read. The result has the wrong shape: the build
    fails later on, or the one value is broadcast. No rewrite for these targets emits such a node.
    """,
    help="export with opset_version=17",
    check=_check,
)
