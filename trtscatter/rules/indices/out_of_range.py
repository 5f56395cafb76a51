from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.axis_indices import unproved_indices
from trtscatter.analysis.domains.interval_math import roots
from trtscatter.analysis.observation import BadIndex, Observation
from trtscatter.analysis.sites import Site
from trtscatter.analysis.violations import IndexViolation, violation
from trtscatter.ir import dims
from trtscatter.ir.dataflow import Origins
from trtscatter.ir.nodes import label
from trtscatter.profiles.signature import PROFILE_CORNERS
from trtscatter.rules.rule import Context, Problem, Repair, Rule

_MAX_NAMED = 3


def named_inputs(names: Sequence[str] | frozenset[str]) -> str:
    listed = ", ".join(f"`{name}`" for name in sorted(names)[:_MAX_NAMED])
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return f"input{'s' * (len(names) > 1)} {listed}{more}"


def _check(context: Context) -> Iterator[Problem]:
    for site in context.analysis.sites:
        if seen := [each for each in context.seen(site) if each.first_bad is not None]:
            yield replace(_observed(site, seen, context.analysis.value_origins), node=site.node)
        elif site.is_sound and (found := violation(site)) is not None:
            yield replace(_proved(site, found), node=site.node)
    yield from _seen_outside_sites(context)


def _seen_outside_sites(context: Context) -> Iterator[Problem]:
    """Report the given sets' bad values of an index that no site's range covers, such as a OneHot's."""
    if (experiments := context.experiments) is None or not experiments.given:
        return
    told = {site.node for site in context.analysis.sites if any(seen.bad for seen in context.seen(site))}
    indices = [each for each in unproved_indices(context.analysis) if each.node not in told]
    sources = {symbol.recipe[1] for each in indices for symbol in roots(each.coordinate.size)}
    for name, arrays in experiments.tensors(
        [*(each.index for each in indices), *sources], experiments.given
    ).items():
        for each in indices:
            size = _size_in(arrays, each.coordinate.size)
            if each.node in told or each.index not in arrays or size is None:
                continue
            values, lowest = arrays[each.index], -size if each.coordinate.wraps else 0
            if (bad := values[(values < lowest) | (values >= size)]).size:
                told.add(each.node)
                message = f"index {bad[0]} is outside [{lowest}, {size}) on an axis of {label(each.node)}"
                details = (
                    f"{bad.size} of {values.size} indices are out of range with {name}",
                    "TensorRT goes on here without an error. PyTorch raises.",
                )
                yield Problem("error", message, details, node=each.node, is_bad_input=True)


def _size_in(arrays: Mapping[ir.Value, np.ndarray], size: dims.Dim) -> int | None:
    """Evaluate a symbolic size on the tensors of one run."""

    def value_of(symbol: dims.Symbol) -> int | None:
        kind, source, at = symbol.recipe
        if kind in dims.DERIVED or source not in arrays:
            return None
        return int(arrays[source].shape[at] if kind == "dim" else arrays[source].flat[at])

    return dims.evaluated(size, value_of)


def _effect(site: Site) -> str:
    effect = "may write outside its buffer" if site.is_scatter else "returns zeros"
    return f"TensorRT {effect} here without an error. PyTorch on CUDA stops with a device-side assert."


def _observed(site: Site, sets: Sequence[Observation], sources: Origins) -> Problem:
    seen, bad = sets[0], sets[0].first_bad
    assert bad is not None
    details = [f"{seen.bad} of {seen.total} indices are out of range; {_first(site, seen, bad, sources)}"]
    if seen.runs > 1:
        details.append(f"that is in run {bad.earlier_runs + 1} of the {seen.runs} that its loop makes")
    if seen.sample is not None:
        others = f" and {len(sets) - 1} more of the given sets" if len(sets) > 1 else ""
        details.append(f"seen with {seen.sample}{others}")
    length = site.data_shape[bad.axis]
    wanted = f"the length of that axis, {length}" + (f" = {bad.size}" if length != bad.size else "")
    index_name = (
        "the index" if bad.origin is None or bad.origin.value != bad.value else f"`{bad.origin.name}`"
    )
    return Problem(
        "error",
        f"index {bad.value} is outside [{bad.lowest}, {bad.size}) on axis {bad.axis} of {site.label}",
        (*details, _effect(site)),
        help=_CACHE_HELP if site.form == "cache" else f"{index_name} must be built for {wanted}",
    )


def _first(site: Site, seen: Observation, bad: BadIndex, sources: Origins) -> str:
    place = list(bad.position)
    if seen.sample is None:
        return f"the first is at {place} of the constant index"
    if bad.origin is None:
        names = sources[site.index]
        return f"the first is at {place} of the index" + (
            f", computed from {named_inputs(names)}" * bool(names)
        )
    element = f"input `{bad.origin.name}` at {list(bad.origin.position)}"
    if bad.origin.value == bad.value:
        return f"the first is {element}"
    return f"the first, at {place} of the index, is computed from {element}, which is {bad.origin.value}"


def _proved(site: Site, found: IndexViolation) -> Problem:
    coordinate = found.coordinate
    value, lowest, size = found.value, coordinate.lowest, coordinate.size
    why, when = "this holds for all inputs within the given shapes and ranges, whenever the node runs", ""
    if found.corners and value is not None:
        corner = found.corners[-1]
        why, when = f"the index takes the value {value}, and the axis has length {size}", f" at {corner}"
        value, lowest, size = (dims.at_corner(each, corner) or 0 for each in (value, lowest, size))
    if value is None and coordinate.interval is not None:
        why = f"its values lie in [{coordinate.interval.low}, {coordinate.interval.high}]"
    index_name = "every index" if value is None else f"index {value}"
    # A profile's smallest shapes are often only a placeholder.
    is_certain = found.corners != (PROFILE_CORNERS["min"],)
    return Problem(
        "error" if is_certain else "warning",
        f"{index_name} is outside [{lowest}, {size}) on axis {coordinate.axis} of {site.label}{when}",
        (why, _effect(site)),
        None if is_certain else Repair.SITE,
        help="give a profile with only the shapes that the model was written for" if found.corners else "",
    )


_CACHE_HELP = "each start, plus the length of the update, must lie within the cache"

RULE = Rule(
    code="TS201",
    title="index out of range",
    explanation="""
    On the axis that it addresses, an index must lie in [-size, size), and in a TensorScatter in
    [0, size). TensorRT does not check that: a gather returns zeros, and a scatter's result is
    undefined. It is an error where the graph proves a bad index, at all shapes or at the profile's
    opt or max shapes, and where one is seen with --load-inputs. It is a warning where only the
    profile's min shapes give one; `trtscatter fix` then has the engine check the index.
    """,
    help="build the index for the size of the tensor that it addresses",
    check=_check,
)
