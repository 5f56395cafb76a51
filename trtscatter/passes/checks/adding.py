"""The passes that add runtime checks. A model that needs no repair gets none."""

from collections.abc import Callable

from trtscatter.analysis.axis_indices import unproved_operands
from trtscatter.emit.builder import Builder
from trtscatter.emit.own_operations import own_nodes
from trtscatter.ir.checks import Assumption, check_nodes
from trtscatter.ir.editing import placeholder
from trtscatter.ir.hoisting import enclosing, owners
from trtscatter.ir.nodes import operator
from trtscatter.ir.operators import Trait, having
from trtscatter.passes.base import PassResult, Preserved, WorkingCopy
from trtscatter.passes.checks import indices, inputs, narrowing, records
from trtscatter.passes.exporter.floor_division import check_rounding, rounding_assumption
from trtscatter.passes.scatter.rewrite import sites_to_lower


def is_being_repaired(copy: WorkingCopy) -> bool:
    if copy.rewrites or copy.has_asked_nodes or copy.relies_on_statements or sites_to_lower(copy):
        return True
    return bool(check_nodes(copy.model) or own_nodes(copy.model)) or indices.is_counting(
        copy.model, copy.settings
    )


def has_unchecked_statements(copy: WorkingCopy) -> bool:
    """Return whether `check_inputs` would add a check of --val-range or --sorted-inputs to this model."""
    stated = [inputs.range_assumption(name, ends) for name, ends in copy.profile.value_ranges.items()]
    return any(map(_newness(copy), [*stated, *map(inputs.order_assumption, copy.profile.sorted_inputs)]))


def check_narrowing(copy: WorkingCopy) -> PassResult:
    """Add a check of each 64-bit result that may not fit in the 32 bits that the target computes it in."""
    if copy.settings.unchecked or not is_being_repaired(copy):
        return PassResult()
    found, whole = copy.matched(narrowing.overflows), copy.matched(narrowing.double_casts).unbounded
    if not (found.suspects or whole):
        return PassResult()
    # The nodes of an earlier `fix` move the places to check, so its checks are known only by their kind.
    done = tuple(kind for kind in (narrowing.FITS, narrowing.IS_SMALL) if records.holds_any(copy.model, kind))
    b = Builder(copy.model, copy.analysis.facts, copy.settings)
    is_added = narrowing.add_checks(b, copy.analysis, found, whole, lambda a: not a.message.endswith(done))
    return PassResult(preserved=Preserved.TYPES if is_added else Preserved.GRAPH)


def check_quotients(copy: WorkingCopy) -> PassResult:
    """Add a check of each quotient that is right only while it does not matter how it is rounded."""
    is_new = _newness(copy)
    if not (nodes := [node for node in copy.open_quotients if is_new(rounding_assumption(node))]):
        return PassResult()
    b = Builder(copy.model, copy.analysis.facts, copy.settings)
    for node in nodes:
        check_rounding(b, node)
    b.finish()
    return PassResult(preserved=Preserved.TYPES)


def check_index_operands(copy: WorkingCopy) -> PassResult:
    """Add a range check for each index that a node other than a site takes, such as a OneHot."""
    is_new = _newness(copy)
    found = [each for each in unproved_operands(copy.analysis) if is_new(each.assumption)]
    if not found or not is_being_repaired(copy):
        return PassResult()
    b, held_by = Builder(copy.model, copy.analysis.facts, copy.settings), owners(copy.model)
    for each in found:
        if all(operator(outer) in having(Trait.CONTROL_FLOW) for outer, _ in enclosing(each.node, held_by)):
            b.before(each.node)
            is_valid = indices.check_axis_index(b, each)
            if each.unsafe_operand is not None:
                each.node.replace_input_with(each.unsafe_operand, b.op("Where", is_valid, each.index, 0))
    b.finish()
    return PassResult(preserved=Preserved.TYPES)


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
        sites, is_new = indices.sites_to_check(analysis, sites_to_lower(copy)), _newness(copy)
        sites = [site for site in sites if is_new(indices.assumption_of(site))]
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
    b, is_new = Builder(copy.model, copy.last_analysis.facts, copy.settings), _newness(copy)
    if not copy.settings.unchecked:
        ranges = profile.value_ranges.items()
        with placeholder(graph, "inputs", at_start=True) as start:
            b.before(start)
            inputs.check_ranges(b, {n: e for n, e in ranges if is_new(inputs.range_assumption(n, e))})
    # The order checks go at the graph's end, since their counts come after those of the sites.
    with placeholder(graph, "inputs") as end:
        b.before(end)
        for statement in profile.sorted_inputs:
            is_counted = indices.is_counting(copy.model, copy.settings)
            if is_counted or is_new(inputs.order_assumption(statement)):
                inputs.check_order(b, statement)
    b.finish()
    return PassResult(preserved=Preserved.TYPES)


def _newness(copy: WorkingCopy) -> Callable[[Assumption], bool]:
    """Return a test of whether an assumption needs a check: checks are on, and no earlier `fix` added it."""
    checked = records.messages(copy.model)
    return lambda assumption: not copy.settings.unchecked and assumption.message not in checked
