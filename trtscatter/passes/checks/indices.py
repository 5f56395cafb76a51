"""Range checks for the scatters and gathers whose index is not proved in range, whatever their lowering."""

from collections.abc import Collection

import onnx_ir as ir

from trtscatter import bad_indices
from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.axis_indices import AxisIndex, is_in_range
from trtscatter.analysis.domains.interval_math import is_made_of_input_sizes
from trtscatter.analysis.index_traits import unrepeated
from trtscatter.analysis.sites import Site
from trtscatter.emit.builder import INT64, Builder
from trtscatter.emit.index_bounds import is_within_shape
from trtscatter.errors import UsageError
from trtscatter.ir import dims
from trtscatter.ir.checks import Assumption
from trtscatter.ir.nodes import all_values, attribute, is_own
from trtscatter.options import Settings
from trtscatter.passes.scatter.lowering import obstacle


def has_counts(model: ir.Model) -> bool:
    """Return whether an earlier `fix` added the output of --report-bad-indices."""
    if any(value.name == bad_indices.OUTPUT for value in model.graph.outputs):
        bad_indices.decoded(model.metadata_props)
        return True
    if any(value.name == bad_indices.OUTPUT for value in all_values(model)):
        raise UsageError(f"the model has a tensor named {bad_indices.OUTPUT!r} that is not an output")
    return False


def is_counting(model: ir.Model, settings: Settings) -> bool:
    """Return whether this run has to add the output of --report-bad-indices."""
    return settings.report_bad_indices and not has_counts(model)


def sites_to_count(analysis: Analysis, settings: Settings) -> dict[Site, str | None]:
    """Map each site that --report-bad-indices should guard and count to why it cannot, or to None."""
    if not is_counting(analysis.model, settings):
        return {}
    hidden = "it is in a body other than If, Loop or Scan"
    return {
        site: obstacle(site, settings.target) or (None if site.can_hoist(summed=True) else hidden)
        for site in analysis.sites
        if not (is_own(site.node) or site.never_runs or (site.is_sound and site.is_in_range_unless_empty))
    }


def sites_to_check(analysis: Analysis, guarded: Collection[Site]) -> list[Site]:
    """Return the sites whose index needs a runtime check.

    `guarded` are the sites that get a guard, which would hide even an index into an empty axis. A gather that
    stays as it is gets a check too: at a bad index TensorRT reads a zero, which looks plausible.
    """
    return [
        site
        for site in analysis.sites
        if not is_own(site.node) and not site.never_runs and site.can_hoist(summed=True)
        if (not _is_proved(site, site in guarded) if site.is_sound else is_of_unknown_rank(site))
    ]


def _is_proved(site: Site, is_guarded: bool) -> bool:
    """Return whether the index is proved in range, so that it needs no check.

    An unguarded `x[0]` needs none on an axis of an input, but does on selected rows, which may be empty.
    """
    if is_guarded or not is_made_of_input_sizes(*(each.size for each in site.coordinates)):
        return site.is_in_range
    return site.is_in_range_unless_empty


def is_of_unknown_rank(site: Site) -> bool:
    """Return whether the index can be held only against run-time shapes, as after a custom operator."""
    is_circular = attribute(site.node, "mode") == "circular"
    return site.defect is None and not site.is_outlined and site.index is not None and not is_circular


def assumption_of(site: Site) -> Assumption:
    return is_in_range(site.node)


def check_axis_index(b: Builder, each: AxisIndex) -> ir.Value:
    """Emit the range check of an index that is no site's, and return its condition."""
    is_valid = b.is_between(b.cast(each.index, INT64), each.coordinate.lowest - 1, each.coordinate.size)
    b.check(is_valid, each.assumption)
    return is_valid


def check_index(b: Builder, site: Site, *, counts_repeats: bool) -> None:
    """Emit the range check of a site's index: one boolean per index value, or per TensorScatter position.

    Unless `counts_repeats`, check the index as it is before an Expand makes it as large as the updates.
    """
    if not site.is_outlined:
        b.check(is_within_shape(b, site), assumption_of(site))
        return
    index, shape = site.index or b.constant([0]), site.index_shape
    if site.index is not None and site.form != "cache" and not counts_repeats:
        index, shape = unrepeated(b.facts, index)
    index = b.cast(index, INT64)
    if site.form == "cache":
        index = b.op("Add", b.unsqueeze(index, 1), b.arange(site.writes, INT64))
        shape = (*shape, site.writes)

    ends = [[c.lowest - 1 for c in site.coordinates], [c.size for c in site.coordinates]]
    below, above = (b.sizes(each) if len(each) > 1 else b.scalar(each[0]) for each in ends)
    is_valid = b.is_between(index, below, above)
    if site.form != "cache":
        repeats = dims.product(full for full, own in zip(site.index_shape, shape, strict=True) if own != full)
        # An index that is expanded to zero elements addresses nothing, and so is valid.
        if not dims.at_most(1, repeats):
            is_valid = b.op("Or", is_valid, b.op("Equal", b.scalar(repeats), 0))
    shape = (*shape[:-1], len(site.coordinates)) if site.form == "nd" else shape
    b.check(is_valid, assumption_of(site), dims.product(shape))
