import onnx_ir as ir

from trtscatter.analysis.site_search import uniform_value
from trtscatter.analysis.sites import Site
from trtscatter.ir import dims
from trtscatter.ir.dataflow import reachable
from trtscatter.ir.nodes import is_from_dynamo, is_own, operator
from trtscatter.rules.rule import Context, Problem, Rule, each_sound_site


@each_sound_site
def _check(site: Site, context: Context) -> Problem | None:
    """Find `x - offsets[batch]` where all offsets are 0, which nobody writes on purpose."""
    if site.form != "slices" or is_own(site.node) or is_from_dynamo(site.node):
        return None
    if site.dtype != ir.DataType.INT64 or len(site.data_shape) != 1 or dims.at_most(site.bins, 1):
        return None
    if context.analysis.model.producer_name != "pytorch" or site.facts[site.index].tensor is not None:
        return None
    # The first offset is rightly 0.
    if uniform_value(site.facts[site.data]) != 0 or site.facts[site.index].uniform == 0:
        return None
    lookups = reachable([site.node], lambda node: _readers(node, "Gather", 0))
    if not any(_readers(node, "Sub", 1) for node in lookups):
        return None
    return Problem(
        "error",
        f"{site.label} reads offsets that are all 0: tracing lost the cumulative sum that fills them",
        ("The file differs from eager PyTorch in every runtime, and no longer holds the sum.",),
    )


def _readers(node: ir.Node, op_type: str, position: int) -> list[ir.Node]:
    return [user for user, at in node.outputs[0].uses() if operator(user) == op_type and at == position]


RULE = Rule(
    code="TS315",
    title="offsets lost in tracing",
    explanation="""
    TorchScript's tracer does not follow a write into a view through `out=`. PyTorch Geometric computes
    the first row of each graph of a batch that way, for `to_dense_batch`, `to_dense_adj` and top-k
    pooling, so in the file every graph starts at row 0. If the offsets really are all 0, use
    --ignore TS315.
    """,
    help="export it with `trtscatter export`",
    check=_check,
)
