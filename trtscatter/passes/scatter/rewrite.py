"""Replacing sites, each by the cheapest lowering that is right for it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.fact import type_name
from trtscatter.analysis.index_traits import index_identity
from trtscatter.analysis.sites import Site
from trtscatter.emit import element_types
from trtscatter.emit.builder import Builder
from trtscatter.findings import Rewrite
from trtscatter.options import Settings
from trtscatter.passes.scatter import shape_arithmetic
from trtscatter.passes.scatter.builtin import BUILTIN
from trtscatter.passes.scatter.compare import COMPARE
from trtscatter.passes.scatter.constant import CONSTANT
from trtscatter.passes.scatter.direct import DIRECT
from trtscatter.passes.scatter.gathers import emit_gather
from trtscatter.passes.scatter.lowering import Job, Lowering
from trtscatter.passes.scatter.message_pass import MESSAGE_PASS
from trtscatter.passes.scatter.normal_form import normal_form
from trtscatter.passes.scatter.plugin import PLUGIN
from trtscatter.passes.scatter.presorted import PRESORTED
from trtscatter.passes.scatter.sort import SORT
from trtscatter.target import Target

LOWERINGS = (DIRECT, CONSTANT, PRESORTED, COMPARE, SORT, BUILTIN, PLUGIN, MESSAGE_PASS)


def obstacle(site: Site, target: Target) -> str | None:
    """Why no lowering can replace the site."""
    if site.defect is not None:
        return "the node is invalid"
    if not site.is_outlined:
        return "the type or rank of one of its inputs is unknown; declare it in the model's value_info"
    if not element_types.is_supported(site.dtype) or (site.reduction, site.dtype) == (
        "mean",
        ir.DataType.BOOL,
    ):
        return "no TensorRT layer computes this in its element type"
    if (name := type_name(site.dtype)) in target.gather_types - target.cast_types:
        return f"{target.title} has no cast for {name}; pass and return these values as int32"
    return None


def rewrite(
    analysis: Analysis,
    wanted: Mapping[Site, bool],
    settings: Settings,
    lowerings: Sequence[Lowering] = LOWERINGS,
) -> list[Rewrite]:
    """Edit `analysis.model`. `wanted` maps each site to replace to whether it may have duplicates."""
    b = Builder(analysis.model, analysis.facts)
    in_shapes = shape_arithmetic.match(analysis, settings) if wanted else {}
    rewrites = []
    sharers = Counter(index_identity(site) for site in wanted if site.is_scatter)
    for site in analysis.sites:
        if site not in wanted:
            continue
        b.before(site.node)
        if site.is_scatter:
            is_unrolled = site.node in in_shapes and in_shapes[site.node] is None
            offered = [shape_arithmetic.UNROLLED] if is_unrolled else lowerings
            lowering, result = _lower(b, site, wanted[site], sharers[index_identity(site)], settings, offered)
            rewrites.append(Rewrite(node=site.label, lowering=lowering.name, summary=lowering.summary))
        else:
            result = emit_gather(b, site, settings.target)
            rewrites.append(
                Rewrite(node=site.label, lowering="gather", summary="a gather with a checked index")
            )
        b.replace(site.node.outputs[0], b.cast(result, site.dtype))
    b.finish()
    if rewrites:
        element_types.narrow_late(analysis.model)
    return rewrites


def _lower(
    b: Builder,
    site: Site,
    resolves_duplicates: bool,
    sharers: int,
    settings: Settings,
    lowerings: Sequence[Lowering],
) -> tuple[Lowering, ir.Value]:
    assert site.updates is not None
    assumes_distinct = site.reduction == "none" and not resolves_duplicates
    job = Job(b, normal_form(b, site, site.data, site.updates), settings, assumes_distinct, sharers)
    offers = [
        (cost, lowering)
        for lowering in lowerings
        if settings.strategy in lowering.strategies and (cost := lowering.cost(job)) is not None
    ]
    _, chosen = min(offers, key=lambda offer: offer[0])
    if chosen.widens(job):
        data, updates = element_types.widen(b, site.data), element_types.widen(b, site.updates)
        job = replace(job, scatter=normal_form(b, site, data, updates))
    result = chosen.emit(job)
    return chosen, result if job.scatter.data_shape == site.data_shape else b.reshape(result, site.data_shape)
