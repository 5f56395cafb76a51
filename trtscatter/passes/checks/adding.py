"""The passes that add runtime checks. A model that needs no repair gets none."""

from trtscatter.emit.builder import Builder
from trtscatter.emit.own_operations import own_nodes
from trtscatter.ir.checks import Assumption, check_nodes
from trtscatter.ir.editing import placeholder
from trtscatter.passes.base import PassResult, Preserved, WorkingCopy
from trtscatter.passes.checks import indices, inputs, records
from trtscatter.passes.scatter.rewrite import sites_to_lower


def is_being_repaired(copy: WorkingCopy) -> bool:
    if copy.rewrites or copy.has_asked_nodes or sites_to_lower(copy) or check_nodes(copy.model):
        return True
    if own_nodes(copy.model):
        return True
    # A --val-range may have proved one of the exporter's checks; the range is then checked in its place.
    is_relied_on = bool(copy.profile.value_ranges and check_nodes(copy.original))
    return is_relied_on or indices.is_counting(copy.model, copy.settings)


def check_indices(copy: WorkingCopy) -> PassResult:
    """Add a range check for each index that is not proved in range. Runs before the sites are lowered."""
    analysis, settings = copy.analysis, copy.settings
    copy.is_repaired = is_being_repaired(copy)
    if not copy.is_repaired:
        return PassResult()
    counted, is_counting = copy.matched(indices.sites_to_count), indices.is_counting(copy.model, settings)
    if is_counting:
        sites = [site for site, obstacle in counted.items() if obstacle is None]
    else:
        sites = indices.sites_to_check(analysis, sites_to_lower(copy))
        sites = [site for site in sites if _is_new(copy, indices.assumption_of(site))]
    b = Builder(analysis.model, analysis.facts, settings)
    for site in sites:
        b.before(site.node)
        indices.check_index(b, site, counts_repeats=is_counting)
    b.finish()
    refused = {site.node: obstacle for site, obstacle in counted.items() if obstacle}
    return PassResult(refused=refused, preserved=Preserved.ANALYSIS if sites else Preserved.GRAPH)


def check_inputs(copy: WorkingCopy) -> PassResult:
    """Add checks of --val-range and --sorted-inputs.

    This runs after every pass that needs a fresh analysis, which assumes those statements and so would prove
    their checks.
    """
    profile, graph = copy.profile, copy.model.graph
    if not copy.is_repaired or not (profile.value_ranges or profile.sorted_inputs):
        return PassResult()
    b = Builder(copy.model, copy.last_analysis.facts, copy.settings)
    if not copy.settings.unchecked:
        ranges = profile.value_ranges.items()
        with placeholder(graph, "inputs", at_start=True) as start:
            b.before(start)
            inputs.check_ranges(b, {n: e for n, e in ranges if _is_new(copy, inputs.range_assumption(n, e))})
    # The order checks go at the graph's end, since their counts come after those of the sites.
    with placeholder(graph, "inputs") as end:
        b.before(end)
        for statement in profile.sorted_inputs:
            is_counted = indices.is_counting(copy.model, copy.settings)
            if is_counted or _is_new(copy, inputs.order_assumption(statement)):
                inputs.check_order(b, statement)
    b.finish()
    return PassResult(preserved=Preserved.TYPES)


def _is_new(copy: WorkingCopy, assumption: Assumption) -> bool:
    """Return whether the assumption needs a check: checks are on, and no earlier `fix` has added it."""
    return not copy.settings.unchecked and not records.holds(copy.model, assumption)
