from collections.abc import Iterator

from trtscatter.ir.nodes import label
from trtscatter.passes.padding import removal
from trtscatter.passes.scatter import shape_arithmetic
from trtscatter.rules.rule import RUN_FIX, Context, Problem, Repair, Rule


def _check(context: Context) -> Iterator[Problem]:
    analysis, imported = context.analysis, set(context.analysis.imported_nodes)
    padded = set()
    for node, obstacle in context.copy.matched(shape_arithmetic.match).items():
        if node not in imported:
            continue
        reader = analysis.shape_tensors[node.outputs[0]]
        message = f"{context.target.title} cannot compute a shape with {node.op_type}"
        use = f"Its result decides the shape of {reader.op_type} {label(reader)}."
        if obstacle is None:
            repair = Repair.SITE if node in analysis.site_at else Repair.NODE
            yield Problem("error", message, (use,), repair, RUN_FIX, node)
            continue
        plan = context.copy.matched(removal.match)
        # The plan may be for a copy of the model in a later opset, so nodes are matched by name.
        readers = (
            [each for each in plan.analysis.imported_nodes if label(each) == label(reader)] if plan else []
        )
        sources = [length.node for length in plan.lengths.sizing(readers)] if plan else []
        stop = next(filter(None, map(plan.selectors.get, sources)), None) if plan else None
        if plan is None or stop or not sources or not all(each in plan.selectors for each in sources):
            details = (use, f"It cannot be rewritten: {obstacle}.")
            yield Problem("error", message, details, help=stop.remedy if stop else "", node=node)
        elif reader not in padded:
            padded.add(reader)
            use = f"The result of {label(node)} decides this node's shape."
            yield Problem("error", message, (use,), Repair.NODE, RUN_FIX, reader)


RULE = Rule(
    code="TS118",
    title="shape computed by a scatter or OneHot",
    explanation="""
    Standard TensorRT computes shapes on the host, with a few kinds of layer, and stops with "cannot be
    used to compute a shape tensor" at any other. `sizes[level, 0] = height` exports as a scatter, and
    TorchScript's `repeat_interleave` as a OneHot. `trtscatter fix` replaces both by shape arithmetic.
    A size from a large or dynamic tensor, such as the fullest bin of a histogram, is kept at a capacity.
    TensorRT-RTX builds such graphs, so a build there proves nothing about them.
    """,
    help="give that size as a constant or take it from an input's shape, and export again",
    check=_check,
)
