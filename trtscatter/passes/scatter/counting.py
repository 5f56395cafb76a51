"""Counting bad indices with standard layers beside each site, whichever lowering guards it."""

import onnx_ir as ir

from trtscatter import bad_indices
from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.sites import Site
from trtscatter.emit.builder import FLOAT, INT32, INT64, Builder
from trtscatter.errors import UsageError
from trtscatter.findings import Rewrite
from trtscatter.ir import hoisting
from trtscatter.ir.nodes import OWN_MARK, all_values, fed_inputs, is_own
from trtscatter.ir.source_lines import source_line
from trtscatter.options import Settings
from trtscatter.passes.base import PassResult, WorkingCopy
from trtscatter.passes.scatter.lowering import obstacle
from trtscatter.profiles.profile import SortedInput

Counted = Site | SortedInput


def has_counts(model: ir.Model) -> bool:
    """Whether an earlier fix added the output."""
    if any(value.name == bad_indices.OUTPUT for value in model.graph.outputs):
        bad_indices.decoded(model.metadata_props)
        return True
    if any(value.name == bad_indices.OUTPUT for value in all_values(model)):
        raise UsageError(f"the model has a tensor named {bad_indices.OUTPUT!r} that is not an output")
    return False


def candidates(analysis: Analysis, settings: Settings) -> dict[Site, str | None]:
    """Each site whose range is not proved, with why it cannot be counted."""
    if not settings.report_bad_indices or has_counts(analysis.model):
        return {}
    hidden = "it is in a body other than If, Loop or Scan"
    return {
        site: obstacle(site, settings.target) or (None if site.can_hoist(summed=True) else hidden)
        for site in analysis.sites
        if not (is_own(site.node) or site.never_runs or (site.is_sound and site.is_in_range_unless_empty))
    }


def sites_to_count(copy: WorkingCopy) -> list[Site]:
    return [site for site, reason in copy.matched(candidates).items() if reason is None]


def add_counters(copy: WorkingCopy) -> PassResult:
    """One for each site, then one for each sorted input. The facts stay true."""
    if not copy.settings.report_bad_indices or has_counts(copy.model):
        return PassResult()
    analysis, sites, target = copy.analysis, sites_to_count(copy), copy.settings.target
    b, counters, graph = Builder(analysis.model, analysis.facts), {}, analysis.model.graph
    counted: list[Counted] = [*sites, *(analysis.profile.sorted_inputs if len(graph) else ())]
    for position, each in enumerate(counted):
        b.before(each.node if isinstance(each, Site) else graph[-1])
        is_bad = _is_bad(b, each) if isinstance(each, Site) else _falls(b, each)
        flags = b.flatten(is_bad)
        # A float sum is exact up to 2^24, and beyond that still not zero.
        count = b.op(
            "ReduceSum", b.cast(flags, INT32 if target.has_integer_reduce else FLOAT), b.constant([0])
        )
        counters[each] = hoisting.held(b.cast(count, INT32), f"{bad_indices.OUTPUT}{OWN_MARK}site_{position}")
    b.finish()
    copy.counters = counters
    return PassResult(refused={site.node: why for site, why in copy.matched(candidates).items() if why})


def output_counts(copy: WorkingCopy) -> PassResult:
    """After the sites are lowered, which may have cleared away a body that nothing reads."""
    if copy.counters is None:
        return PassResult()
    model, graphs = copy.model, set(copy.model.graphs())
    kept = {site: count for site, count in copy.counters.items() if count.graph in graphs}
    hoisting.hoist(model, list(kept.values()), bad_indices.OUTPUT, INT32, summed=True)
    model.metadata_props[bad_indices.METADATA_KEY] = bad_indices.encoded([_described(site) for site in kept])
    copy.invalidate()
    summary = "an output that counts bad indices"
    return PassResult([Rewrite(node=bad_indices.OUTPUT, lowering="count", summary=summary)])


def _described(site: Counted) -> bad_indices.CountedSite:
    if isinstance(site, SortedInput):
        return bad_indices.CountedSite(str(site), bad_indices.UNSORTED, "")
    line = source_line(site.node)
    return bad_indices.CountedSite(site.label, site.node.op_type, f"{line.file}:{line.line}" if line else "")


def _falls(b: Builder, statement: SortedInput) -> ir.Value:
    """One flag for each value but the first: whether it is below the one before it."""
    values = b.cast(fed_inputs(b.model)[statement.name], INT64)
    if statement.part is not None:
        axis, at = statement.part
        values = b.slice(values, axis, at, at + 1)
    return b.op("Less", b.slice(values, statement.axis, 1), b.slice(values, statement.axis, 0, -1))


def _is_bad(b: Builder, site: Site) -> ir.Value:
    """One flag for each value of the index; in a TensorScatter, for each position that it writes."""
    index = b.constant([0]) if site.index is None else b.cast(site.index, INT64)
    if site.form == "cache":
        index = b.op("Add", b.unsqueeze(index, 1), b.arange(site.writes, INT64))
    ends = [[c.lowest for c in site.coordinates], [c.size - 1 for c in site.coordinates]]
    first, last = (b.sizes(each) if site.form == "nd" else b.scalar(each[0]) for each in ends)
    return b.op("Or", b.op("Less", index, first), b.op("Greater", index, last))
