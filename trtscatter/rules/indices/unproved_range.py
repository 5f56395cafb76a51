from collections import defaultdict
from collections.abc import Iterator, Sequence

from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.sites import Coordinate, Site
from trtscatter.analysis.violations import violation
from trtscatter.ir import dims
from trtscatter.ir.dataflow import Origins
from trtscatter.ir.nodes import is_own
from trtscatter.passes.checks import records
from trtscatter.passes.checks.indices import assumption_of
from trtscatter.rules.indices.out_of_range import named_inputs
from trtscatter.rules.rule import Context, Problem, Rule

_MAX_LISTED = 3
_SHAPES_HELP = "a profile (--trt-min-shapes, --trt-max-shapes) may prove it; --load-inputs tests it"


def _check(context: Context) -> Iterator[Problem]:
    """Yield one note for each group of unproved sites whose range depends on the same inputs."""
    checked = records.messages(context.analysis.model)
    sites = [s for s in context.analysis.sites if _is_open(s, context)]
    if not (sites := [site for site in sites if assumption_of(site).message not in checked]):
        return
    values, shapes = context.analysis.value_origins, context.analysis.origins
    groups: dict[tuple[bool, frozenset[str]], list[Site]] = defaultdict(list)
    for site in sites:
        groups[_deciders(site, values, shapes)].append(site)
    for (by_values, names), members in groups.items():
        yield _note(members, names, by_values=by_values)


def _is_open(site: Site, context: Context) -> bool:
    if not site.is_sound or is_own(site.node) or site.is_in_range_unless_empty or site.never_runs:
        return False
    return not any(seen.bad for seen in context.seen(site)) and violation(site) is None


def _open_coordinate(site: Site) -> Coordinate:
    return next(coordinate for coordinate in site.coordinates if not coordinate.is_in_range_unless_empty)


def _deciders(site: Site, values: Origins, shapes: Origins) -> tuple[bool, frozenset[str]]:
    """Return whether the site's range depends on input values rather than shapes, and on which inputs."""
    coordinate = _open_coordinate(site)
    ends = () if coordinate.interval is None else (coordinate.interval.low, coordinate.interval.high)
    is_bound_by_shapes = not dims.is_static(ends) and im.is_made_of_input_sizes(*ends)
    if values[site.index] and not is_bound_by_shapes:
        return True, values[site.index]
    names = frozenset().union(*(shapes[root.recipe[1]] for root in im.roots(coordinate.size, *ends)))
    return False, names or shapes[site.index]


def _note(sites: Sequence[Site], names: frozenset[str], *, by_values: bool) -> Problem:
    index_name = (
        f"the index of {sites[0].label} is" if len(sites) == 1 else f"the indices of {len(sites)} nodes are"
    )
    cause = f"the {'values' if by_values else 'shape'} of {named_inputs(names)}"
    message = f"whether {index_name} in range " + (f"depends on {cause}" if names else "could not be proved")
    details = [_need(site) for site in sites[:_MAX_LISTED]]
    if len(sites) > _MAX_LISTED:
        details.append(f"and {len(sites) - _MAX_LISTED} more")
    help_text = "" if by_values else _SHAPES_HELP
    return Problem("note", message, tuple(details), help=help_text, node=sites[0].node)


def _need(site: Site) -> str:
    coordinate = _open_coordinate(site)
    need = f"{site.label} needs [{coordinate.lowest}, {coordinate.size}) on axis {coordinate.axis}"
    if (interval := coordinate.interval) is None or not _is_telling(interval.low, interval.high):
        return need
    return f"{need}; its index may be anywhere in [{interval.low}, {interval.high}]"


def _is_telling(*ends: dims.Dim) -> bool:
    return im.is_made_of_sizes(*ends) and all(
        abs(end) < dims.MAX_SIZE for end in ends if isinstance(end, int)
    )


RULE = Rule(
    code="TS206",
    title="range not proved",
    explanation="""
    Nothing proves or disproves that these indices are in range, and TensorRT does not check. A Clip
    of floats is no proof: a NaN passes through it and is cast to any integer. --val-range on the
    float input rules NaNs out. A node that only needs its axis not to be empty, such as x[0], is
    not mentioned. A model that needs no repair is left alone; --report-bad-indices counts its bad
    indices anyway.
    """,
    help="--val-range may prove it and --load-inputs tests it; a repaired model checks it in each run",
    check=_check,
)
