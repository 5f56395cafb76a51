from collections.abc import Iterator

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from trtscatter.analysis import overflow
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
_REMEDIES = {
    INT64: "use TensorRT 9 or later, or keep the values within 32 bits",
    DOUBLE: "scale the values into the range of float32",
}
_NO_ARITHMETIC = having(Trait.EXACT | Trait.PREDICATE | Trait.CAST | Trait.MEASURES)
_CHECKED = "`trtscatter fix` has the engine check it; --val-range may prove that it fits"


def _check(context: Context) -> Iterator[Problem]:
    for part in (_indexing, _integers, _doubles, _interface):
        yield from part(context)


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
        if node.inputs and operator(node) not in _NO_ARITHMETIC:
            constants = (
                analysis.facts[v].constant() for v in node.inputs if analysis.facts[v].dtype == DOUBLE
            )
            # The largest float64 stands for "no limit", as the largest float32 does in its place.
            for number in filter(None, (_stray(array, DOUBLE) for array in constants if array is not None)):
                if abs(number) < np.finfo(np.float64).max:
                    message = f"{start}, which cannot hold the {number} in {label(node)}"
                    yield Problem("error", message, help=_REMEDIES[DOUBLE], node=node)


def _checked(message: str, node: ir.Node, context: Context) -> Problem:
    repair = None if context.settings.unchecked else Repair.NODE
    return Problem("warning", message, repair=repair, help=_CHECKED, node=node)


def _interface(context: Context) -> Iterator[Problem]:
    model, target = context.analysis.model, context.target
    for name, value in fed_inputs(model).items():
        if value.dtype is None or value.dtype not in ((DOUBLE,) if target.has_int64 else (DOUBLE, INT64)):
            continue
        given: dict[str, ArrayLike] = {"its range": context.analysis.profile.value_ranges.get(name, ())}
        given |= {title: arrays.get(name, ()) for title, arrays in context.inputs.items()}
        for source, values in given.items():
            if (number := _stray(np.asarray(values), value.dtype)) is not None:
                message = f"{target.title} takes the {type_name(value.dtype)} input {name!r} in 32 bits"
                yield Problem("error", f"{message}, and {source} has {number}", help=_REMEDIES[value.dtype])
                break
    names = [repr(v.name) for v in (*fed_inputs(model).values(), *model.graph.outputs) if v.dtype == INT64]
    if names and not target.has_int64:
        message = f"{target.title} has no int64, so the engine has int32 for {', '.join(names)}"
        yield Problem("warning", message, help="bind int32 buffers to them")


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
    where an axis, a constant, a result, a stated range or a given input is known not to fit, and where
    rounded float64 values become integers. Where an integer may not fit, `trtscatter fix` has the engine
    check it. The other warnings only tell which types the engine has.
    """,
    help="make sure that 32 bits are enough for these values",
    check=_check,
)
