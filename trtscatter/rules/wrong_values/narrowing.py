from collections.abc import Iterator

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from trtscatter.analysis import overflow
from trtscatter.analysis.doubles import (
    WHOLE_BELOW,
    DoubleDecision,
    find_double_decisions,
    find_double_differences,
)
from trtscatter.analysis.fact import type_name
from trtscatter.analysis.sites import Site
from trtscatter.ir import dims
from trtscatter.ir.nodes import fed_inputs, is_own, label, operator
from trtscatter.ir.operators import Trait, having
from trtscatter.passes.checks import narrowing, records
from trtscatter.rules.rule import Context, Problem, Repair, Rule, each_sound_site, reduction_handling

INT64, DOUBLE = ir.DataType.INT64, ir.DataType.DOUBLE
_LARGEST_FLOAT = float(np.finfo(np.float32).max)
_LIMITS = {INT64: (overflow.LEAST, overflow.MOST), DOUBLE: (-_LARGEST_FLOAT, _LARGEST_FLOAT)}
_NARROW_NAMES = {INT64: "int32", DOUBLE: "float32"}
_REMEDIES = {
    INT64: "use TensorRT 9 or later, or keep the values within 32 bits",
    DOUBLE: "scale the values into the range of float32",
}
_NO_ARITHMETIC = having(Trait.EXACT | Trait.PREDICATE | Trait.CAST | Trait.MEASURES)
_COMPARING = (
    "subtract a common offset before the model, or pass the values as integers. If float32 is good enough, "
    "pass float32 or give --ignore TS306"
)
_CANCELLING = (
    "write this step so that float32 is enough, as by subtracting a mean or an offset first, or do it "
    "outside the model. If these results are good enough, give --ignore TS306"
)
_CHECKED = "`trtscatter fix` has the engine check it; --val-range may prove that it fits"


def _check(context: Context) -> Iterator[Problem]:
    parts = (_indexing, _integers, _doubles, _decisions, _differences, _interface)
    problems = [problem for part in parts for problem in part(context)]
    # An error that the graph proves says more about the cause than a run does.
    if all(problem.severity != "error" for problem in problems):
        yield from _observed(context)
    yield from problems


def _observed(context: Context) -> Iterator[Problem]:
    if (loss := context.double_loss) is not None:
        message = f"{context.target.title} computes float64 in float32, which changes the results"
        detail = f"with {loss.sample}, in float32 on the CPU, {loss.effect}"
        yield Problem("error", message, (detail,), help=_CANCELLING, node=loss.node)


@each_sound_site
def _indexing(site: Site, context: Context) -> Problem | None:
    target = context.target
    if is_own(site.node):
        return None
    if reduction_handling(site, target) != "nvidia_plugin":
        for coordinate in site.coordinates:
            if any(size > dims.MAX_SIZE for (size,) in dims.corners(coordinate.size).values()):
                message = f"{target.title} narrows the index to int32, and axis {coordinate.axis} is longer"
                return Problem("error", message, help="split that axis in two")
    if site.is_scatter and site.dtype == DOUBLE:
        message = f"{target.title} computes this float64 {site.node.op_type} in float32"
        return Problem("warning", message, help="expect the seven digits of float32 in the outputs")
    return None


def _integers(context: Context) -> Iterator[Problem]:
    found = context.copy.matched(narrowing.overflows)

    def start(node: ir.Node) -> str:
        return f"{context.target.title} computes this int64 {node.op_type} in int32"

    for node, number in found.certain.items():
        yield Problem("error", f"{start(node)}, which cannot hold {number}", help=_REMEDIES[INT64], node=node)
    if found.certain or records.holds_any(context.analysis.model, narrowing.FITS):
        return
    for node, number in found.likely.items():
        yield _checked(f"{start(node)}, and its result may reach {number}", node, context)
    for site in context.analysis.sites:
        if site.is_scatter and site.node.outputs[0] in found.suspects and site.node not in found.likely:
            yield _checked(f"{start(site.node)}, and its result may not fit", site.node, context)


def _doubles(context: Context) -> Iterator[Problem]:
    analysis, found = context.analysis, context.copy.matched(narrowing.double_casts)
    start = f"{context.target.title} computes float64 in float32"
    for node in found.rounded:
        yield Problem(
            "error",
            f"{start}, and {label(node)} turns the rounded values into integers",
            ("A value near a whole number gives another integer than in PyTorch.",),
            help="compute these integers before the model and pass them in. If float32 is good enough, "
            "compute them in float32 or give --ignore TS306",
            node=node,
        )
    # Sizes are seldom that large, so they are checked only in a model that is repaired anyway.
    for node in () if records.holds_any(analysis.model, narrowing.IS_SMALL) else found.unbounded:
        if node.outputs[0] not in analysis.shape_tensors:
            yield _checked(
                f"{start}, which holds the integers of {label(node)} only up to 2^24", node, context
            )
    for node in analysis.imported_nodes:
        if node.inputs and operator(node) not in _NO_ARITHMETIC and not is_own(node):
            constants = (
                analysis.facts[v].constant() for v in node.inputs if analysis.facts[v].dtype == DOUBLE
            )
            # The largest float64 stands for "no limit", as the largest float32 does in its place.
            for number in filter(None, (_stray(array, DOUBLE) for array in constants if array is not None)):
                if abs(number) < np.finfo(np.float64).max:
                    message = f"{start}, which cannot hold the {number} in {label(node)}"
                    yield Problem("error", message, help=_REMEDIES[DOUBLE], node=node)


def _decisions(context: Context) -> Iterator[Problem]:
    start = f"{context.target.title} computes float64 in float32"
    for decision in find_double_decisions(context.analysis):
        node, first = decision.node, decision.sources[0].name
        if decision.is_computed:
            cause = f"{label(node)} compares values that are computed from {first!r}"
        elif merged := _merged(decision, context):
            cause = f"{label(node)} then cannot tell apart {merged}"
        else:
            continue
        yield Problem("error", f"{start}, and {cause}", help=_COMPARING, node=node)


def _differences(context: Context) -> Iterator[Problem]:
    """Find `t - t0` and `t % 60` of values so large that the result keeps none of its digits."""
    ranges = context.analysis.profile.value_ranges
    for node, names in find_double_differences(context.analysis).items():
        stated = [ranges.get(name, ()) for name in names]
        given = [np.ravel(arrays.get(name, ())) for name in names for arrays in context.inputs.values()]
        sizes = np.abs(np.concatenate([(), *stated, *given]))
        if (large := sizes[(sizes > WHOLE_BELOW) & (sizes < _LARGEST_FLOAT)]).size:
            message = (
                f"{context.target.title} computes float64 in float32, and {label(node)} then cannot tell "
                f"apart even the whole numbers near {large[0]:g}"
            )
            yield Problem("error", message, help=_COMPARING, node=node)


def _merged(decision: DoubleDecision, context: Context) -> str | None:
    """Describe given, stored or stated values that differ, and that float32 makes equal."""
    facts, ranges = context.analysis.facts, context.analysis.profile.value_ranges
    names = [source.name or "" for source in decision.sources]
    stored = [array for source in decision.sources if (array := facts[source].constant()) is not None]
    for arrays in context.inputs.values() or [{}]:
        values = np.unique(
            np.concatenate([np.ravel(a) for a in (*stored, *(arrays.get(n, ()) for n in names))])
        )
        lower, upper = values[:-1], values[1:]
        if decision.threshold is not None:
            lower, upper = values, np.full_like(values, decision.threshold)
        with np.errstate(over="ignore"):
            (places,) = np.nonzero((lower != upper) & (lower.astype(np.float32) == upper.astype(np.float32)))
        if places.size:
            return f"{lower[places[0]]} and {upper[places[0]]}"
    ends = (
        [end for name in names for end in ranges.get(name, ())]
        if decision.threshold is None
        else [decision.threshold]
    )
    large = [end for end in ends if WHOLE_BELOW < abs(end) < _LARGEST_FLOAT]
    return f"even the whole numbers near {large[0]:g}" if large else None


def _checked(message: str, node: ir.Node, context: Context) -> Problem:
    repair = None if context.settings.unchecked else Repair.NODE
    return Problem("warning", message, repair=repair, help=_CHECKED, node=node)


def _interface(context: Context) -> Iterator[Problem]:
    model, target = context.analysis.model, context.target
    narrowed = (DOUBLE,) if target.has_int64 else (DOUBLE, INT64)
    for name, value in fed_inputs(model).items():
        if value.dtype is None or value.dtype not in narrowed:
            continue
        given: dict[str, ArrayLike] = {"its range": context.analysis.profile.value_ranges.get(name, ())}
        given |= {title: arrays.get(name, ()) for title, arrays in context.inputs.items()}
        for source, values in given.items():
            if (number := _stray(np.asarray(values), value.dtype)) is not None:
                message = f"{target.title} takes the {type_name(value.dtype)} input {name!r} in 32 bits"
                yield Problem("error", f"{message}, and {source} has {number}", help=_REMEDIES[value.dtype])
                break
    for wide in narrowed:
        if names := [
            repr(v.name) for v in (*fed_inputs(model).values(), *model.graph.outputs) if v.dtype == wide
        ]:
            lacked, used = type_name(wide), _NARROW_NAMES[wide]
            message = f"{target.title} has no {lacked}, so the engine has {used} for {', '.join(names)}"
            yield Problem("warning", message, help=f"bind {used} buffers to them")


def _stray(values: np.ndarray, dtype: ir.DataType) -> float | None:
    """Return a finite value that the 32-bit form of `dtype` cannot hold, or None."""
    least, most = _LIMITS[dtype]
    strays = values[((values < least) | (values > most)) & (abs(values) != np.inf)]
    return strays.tolist()[0] if strays.size else None


RULE = Rule(
    code="TS306",
    title="narrowed to 32 bits",
    explanation="""
    TensorRT 8 computes int64 as int32, in the engine's inputs and outputs too. Later parsers still
    narrow a scatter's or gather's index, and every TensorRT computes float64 as float32. It is an error
    where an axis, a constant, a result, a stated range or a given input is known not to fit, where
    rounded float64 values become integers, and where float64 data is compared or ranked after arithmetic, or
    has values that float32 cannot tell apart. So is a difference or a remainder of an input beyond 2^24,
    and float64 in whose place float32 changes the outputs on the given inputs or the example of `export`.
    Where an integer may not fit, `trtscatter fix` has the engine check it. The other warnings only tell which
    types the engine has.
    """,
    help="make sure that 32 bits are enough for these values",
    check=_check,
)
