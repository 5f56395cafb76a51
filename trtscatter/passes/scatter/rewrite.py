"""Replacing sites, each by the cheapest lowering that is right for it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.index_traits import index_identity
from trtscatter.analysis.sites import Site
from trtscatter.emit import element_types
from trtscatter.emit.builder import Builder
from trtscatter.findings import Rewrite
from trtscatter.options import Settings
from trtscatter.passes.base import WorkingCopy
from trtscatter.passes.checks.indices import sites_to_count
from trtscatter.passes.scatter import shape_arithmetic
from trtscatter.passes.scatter.builtin import BUILTIN
from trtscatter.passes.scatter.compare import COMPARE
from trtscatter.passes.scatter.constant import CONSTANT
from trtscatter.passes.scatter.direct import DIRECT
from trtscatter.passes.scatter.gathers import emit_gather
from trtscatter.passes.scatter.lowering import Job, Lowering, obstacle
from trtscatter.passes.scatter.message_pass import MESSAGE_PASS
from trtscatter.passes.scatter.normal_form import normal_form
from trtscatter.passes.scatter.plugin import PLUGIN
from trtscatter.passes.scatter.presorted import PRESORTED
from trtscatter.passes.scatter.sort import SORT

LOWERINGS = (DIRECT, CONSTANT, PRESORTED, COMPARE, SORT, BUILTIN, PLUGIN, MESSAGE_PASS)


def sites_to_lower(copy: WorkingCopy) -> dict[Site, bool]:
    """Map each site that will be lowered to whether the last of its duplicate writes must win."""
    return {site: v for site, v in _wanted(copy).items() if obstacle(site, copy.settings.target) is None}


def _wanted(copy: WorkingCopy) -> dict[Site, bool]:
    sites = copy.analysis.sites
    # With --strategy plugin no reduction is left to NVIDIA's plugin, even one that it computes correctly.
    reducing = [s for s in sites if s.reduction != "none"] if copy.settings.strategy == "plugin" else []
    # A site whose bad indices are counted needs a guard, so that the model runs on to its outputs.
    counted = [site for site, reason in copy.matched(sites_to_count).items() if reason is None]
    wanted = dict.fromkeys([*reducing, *counted], False) | dict(copy.asked_sites)
    return wanted | {site: True for site in sites if site.label in copy.overwrites}


def refused_sites(copy: WorkingCopy) -> dict[ir.Node, str]:
    """Map each site that should be lowered, and cannot be, to the reason."""
    return {site.node: reason for site in _wanted(copy) if (reason := obstacle(site, copy.settings.target))}


class SiteLowerer:
    """Chooses and emits the lowerings of the `wanted` sites. Each maps to whether writes may repeat."""

    def __init__(
        self,
        analysis: Analysis,
        wanted: Mapping[Site, bool],
        settings: Settings,
        lowerings: Sequence[Lowering],
    ) -> None:
        self._wanted, self._lowerings = wanted, lowerings
        self._in_shapes = shape_arithmetic.match(analysis, settings)
        self._sharers = Counter(index_identity(site) for site in wanted if site.is_scatter)

    def emit(self, b: Builder, site: Site) -> tuple[ir.Value, Rewrite]:
        """Return the value that replaces the site's result, and the report's line for it."""
        if site.is_scatter:
            is_unrolled = self._in_shapes.get(site.node, "") is None
            offered = [shape_arithmetic.UNROLLED] if is_unrolled else self._lowerings
            lowering, result = _lower(
                b, site, self._wanted[site], self._sharers[index_identity(site)], offered
            )
            name, summary = lowering.name, lowering.summary
        else:
            name, summary, result = "gather", "a gather with a checked index", emit_gather(b, site)
        return b.cast(result, site.dtype), Rewrite(node=site.label, lowering=name, summary=summary)


def _lower(
    b: Builder, site: Site, resolves_duplicates: bool, sharers: int, lowerings: Sequence[Lowering]
) -> tuple[Lowering, ir.Value]:
    assert site.updates is not None
    assumes_distinct = site.reduction == "none" and not resolves_duplicates
    job = Job(b, normal_form(b, site, site.data, site.updates), assumes_distinct, sharers)
    offers = [
        (cost, lowering)
        for lowering in lowerings
        if b.settings.strategy in lowering.strategies and (cost := lowering.cost(job)) is not None
    ]
    _, chosen = min(offers, key=lambda offer: offer[0])
    if chosen.widens(job):
        data, updates = element_types.widen(b, site.data), element_types.widen(b, site.updates)
        job = replace(job, scatter=normal_form(b, site, data, updates))
    result = chosen.emit(job)
    return chosen, result if job.scatter.data_shape == site.data_shape else b.reshape(result, site.data_shape)
