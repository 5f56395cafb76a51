"""The indices of the scatters and gathers that stay as they are in a repaired model."""

from trtscatter.analysis.sites import Site
from trtscatter.emit import index_bounds
from trtscatter.emit.builder import Builder
from trtscatter.findings import Rewrite
from trtscatter.ir import dims
from trtscatter.ir.nodes import is_own
from trtscatter.passes.base import PassResult, Preserved, WorkingCopy
from trtscatter.passes.checks.indices import is_counting, is_of_unknown_rank


def confine_kept_indices(copy: WorkingCopy) -> PassResult:
    """Keep each index to the values for which TensorRT defines a result.

    A negative index passes its check, so it is wrapped where TensorRT leaves it open. An index that fails its
    check must not make a scatter write outside its buffer, where it could clear the flag. The sites are those
    of the analysis before their lowering, which may have replaced a gather's operands or fused it away.
    """
    sites = copy.last_analysis.sites if copy.is_repaired else []
    sites = [s for s in sites if s.node.graph is not None and not (is_own(s.node) or s.never_runs)]
    is_checked = not (copy.settings.unchecked or is_counting(copy.model, copy.settings))
    wrapped = {site for site in sites if has_undefined_negatives(site)}
    confined = {site for site in sites if is_checked and _may_write_outside(site)}
    if not (wrapped or confined):
        return PassResult()
    b, rewrites = Builder(copy.model, copy.last_analysis.facts, copy.settings), []
    for site in sites:
        b.before(site.node)
        if site in confined:
            index_bounds.zero_bad_indices(b, site)
        if site in wrapped:
            index, sizes = index_bounds.typed_index(b, site), index_bounds.axis_sizes(b, site)
            site.node.replace_input_with(1, b.from_end(index, b.cast(sizes, b.dtype(index))))
        if site in wrapped and site.is_scatter:
            rewrites.append(Rewrite(node=site.label, lowering="wrap", summary="negative indices wrapped"))
    return PassResult(rewrites, preserved=Preserved.TYPES)


def has_undefined_negatives(site: Site) -> bool:
    """Return whether a site that no lowering replaces may get a negative index that TensorRT leaves open."""
    if site.is_sound:
        dynamic = [each for each in site.coordinates if not isinstance(each.size, int)]
        return not site.is_scatter and any(each.may_be_negative for each in dynamic)
    if not is_of_unknown_rank(site) or site.form == "cache":
        return False
    assert site.index is not None
    maker, interval = site.index.producer(), site.facts[site.index].interval
    is_wrapped = maker is not None and is_own(maker) and maker.op_type == "Where"
    return not is_wrapped and (interval is None or not dims.at_most(0, interval.low))


def _may_write_outside(site: Site) -> bool:
    if not site.is_scatter or site.index is None or not site.can_hoist(summed=True):
        return False
    return not site.is_in_range_unless_empty if site.is_sound else is_of_unknown_rank(site)
