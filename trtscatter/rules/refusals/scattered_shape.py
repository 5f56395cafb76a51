from collections.abc import Iterator

from trtscatter.ir.nodes import label
from trtscatter.passes.scatter import shape_arithmetic
from trtscatter.rules.rule import RUN_FIX, Context, Problem, Repair, Rule


def _check(context: Context) -> Iterator[Problem]:
    analysis, imported = context.analysis, set(context.analysis.imported_nodes)
    for node, obstacle in context.copy.matched(shape_arithmetic.match).items():
        if node not in imported:
            continue
        reader = analysis.shape_tensors[node.outputs[0]]
        message = f"{context.target.title} cannot compute a shape with {node.op_type}"
        use = f"Its result decides the shape of {reader.op_type} {label(reader)}."
        if obstacle is None:
            repair = Repair.SITE if node in analysis.site_at else Repair.NODE
            yield Problem("error", message, (use,), repair, RUN_FIX, node)
        else:
            yield Problem("error", message, (use, f"It cannot be rewritten: {obstacle}."), node=node)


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
