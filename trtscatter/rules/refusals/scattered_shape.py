from dataclasses import replace

import onnx_ir as ir

from trtscatter.ir.nodes import label
from trtscatter.passes.scatter import shape_arithmetic
from trtscatter.rules.rule import Context, Problem, Repair, Rule, each_node, replaceable


@each_node
def _check(node: ir.Node, context: Context) -> Problem | None:
    if node not in (matches := context.copy.matched(shape_arithmetic.match)):
        return None
    reader = context.analysis.shape_tensors[node.outputs[0]]
    repair = Repair.SITE if node in context.analysis.site_at else Repair.NODE
    problem = replaceable(f"{context.target.title} cannot compute a shape with {node.op_type}", matches[node])
    use = f"Its result decides the shape of {reader.op_type} {label(reader)}."
    return replace(problem, details=(use, *problem.details), repair=problem.repair and repair)


RULE = Rule(
    code="TS118",
    title="shape computed by a scatter or OneHot",
    explanation="""
    Standard TensorRT computes shapes on the host, with a few kinds of layer, and stops with "cannot be
    used to compute a shape tensor" at any other. `sizes[level, 0] = height` exports as a scatter, and
    TorchScript's `repeat_interleave` as a OneHot. `trtscatter fix` replaces both by shape arithmetic.
    It cannot where a size comes from a large or dynamic tensor, such as the fullest bin of a histogram.
    TensorRT-RTX builds such graphs, so a build there proves nothing about them.
    """,
    help="give that size as a constant or take it from an input's shape, and export again",
    check=_check,
)
