"""The late pass that chooses standard layers or the plugin for the sites and for our own operations.

It is one pass over one analysis, so a site's lowering still knows what a sort or a search guarantees, and
the two share whatever they both compute.
"""

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from trtscatter import progress
from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.sites import Site
from trtscatter.emit.builder import Builder
from trtscatter.emit.element_types import narrow_late
from trtscatter.emit.own_operations import EXPANSIONS, own_nodes
from trtscatter.findings import Rewrite
from trtscatter.ir.nodes import is_own, label, nodes_in, operator
from trtscatter.options import Settings
from trtscatter.passes.base import PassResult, Preserved, WorkingCopy
from trtscatter.passes.scatter.lowering import Lowering
from trtscatter.passes.scatter.rewrite import LOWERINGS, SiteLowerer, refused_sites, sites_to_lower


def lower(copy: WorkingCopy) -> PassResult:
    progress.step("Rewriting")
    sites, refused = sites_to_lower(copy), refused_sites(copy)
    if not (nodes := [*(site.node for site in sites), *own_nodes(copy.model)]):
        return PassResult(refused=refused)
    return PassResult(lower_nodes(copy.analysis, sites, copy.settings), nodes, refused, Preserved.TYPES)


def lower_nodes(
    analysis: Analysis,
    sites: Mapping[Site, bool],
    settings: Settings,
    lowerings: Sequence[Lowering] = LOWERINGS,
) -> list[Rewrite]:
    """Lower our own operations, and the `sites`, each of which maps to whether its writes may repeat."""
    model, lowerer, rewrites = analysis.model, SiteLowerer(analysis, sites, settings, lowerings), []

    def emit(b: Builder, node: ir.Node) -> list[ir.Value]:
        if node in analysis.site_at:
            result, rewrite = lowerer.emit(b, analysis.site_at[node])
            rewrites.append(rewrite)
            return [result]
        expansion = EXPANSIONS[operator(node)]
        # A node that an earlier pass made is reported as that pass's rewrite.
        if not is_own(node):
            rewrites.append(Rewrite(node=label(node), lowering=expansion.name, summary=expansion.summary))
        return list(expansion.emit(b, node))

    wanted = {site.node for site in sites}.union(own_nodes(model))
    Builder(model, analysis.facts, settings).rewrite([n for n in nodes_in(model.graph) if n in wanted], emit)
    narrow_late(model)
    assert not own_nodes(model), "an expansion must emit standard layers only"
    return rewrites
