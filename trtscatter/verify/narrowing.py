"""Running a model with float32 in place of its float64, as TensorRT does, to see what that changes.

A change counts if it shows both where values leave float64 and in the outputs. The first excuses a tie that
flips; the second an error that the rest of the model does not notice.
"""

import copy
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.doubles import DOUBLE, DoubleLoss
from trtscatter.analysis.facts import Facts
from trtscatter.ir.editing import inline_functions
from trtscatter.ir.nodes import all_values, attribute, every_node, nodes_in, operator, with_inner_nodes
from trtscatter.ir.operators import Trait, having
from trtscatter.profiles.profile import Profile
from trtscatter.runtime.cpu import Arrays, RunError, cpu_runner
from trtscatter.verify.compare.comparison import Tolerance, compare, rounding_of
from trtscatter.verify.compare.rounding import Arithmetic
from trtscatter.verify.compare.sensitivity import Twin
from trtscatter.verify.inputs.samples import Sample
from trtscatter.verify.judge import Judge

FLOAT = ir.DataType.FLOAT
_LARGEST = float(np.finfo(np.float32).max)
_TYPE_ATTRIBUTES = ("dtype", "output_datatype", "stash_type", "to")
# The error that an output may have, as a share of its size plus its tensor's scale. TF32 products are about
# as coarse, and so is a rotary table of 16,384 positions in float32.
_HARMLESS = 1.5e-3
# Ties explain this share of the integers or booleans that are decided in float64.
_TIES = 0.05
# A tensor that is all below this has cancelled to rounding errors, and so has no scale of its own.
_NOTHING = 1e-12


def double_loss(judge: Judge, samples: Sequence[Sample], tolerance: Tolerance) -> DoubleLoss | None:
    """Return what float32 changes on the first of the samples that it harms. `tolerance` only widens."""
    for sample in samples if samples and _has_doubles(judge) else ():
        # Another rule reports a model that does not run as it is.
        with suppress(RunError):
            if (loss := _loss(judge, sample, tolerance)) is not None:
                return loss
    return None


def narrowed(model: ir.Model) -> ir.Model:
    """Return a copy of the model, which has no local functions, with float32 in place of each float64."""
    model = model.clone()
    for value in all_values(model):
        if value.const_value is not None and value.const_value.dtype == DOUBLE:
            value.const_value = ir.tensor(_as_float32(value.const_value.numpy()), name=value.name)
        if value.dtype == DOUBLE:
            value.type = copy.deepcopy(value.type)
            value.dtype = FLOAT
    for node in nodes_in(model.graph):
        for name, found in list(node.attributes.items()):
            if found.type == ir.AttributeType.TENSOR and found.value.dtype == DOUBLE:
                node.attributes[name] = ir.AttrTensor(name, ir.tensor(_as_float32(found.value.numpy())))
            elif name in _TYPE_ATTRIBUTES and found.value == DOUBLE:
                node.attributes[name] = ir.AttrInt64(name, FLOAT)
    return model


def _has_doubles(judge: Judge) -> bool:
    facts = judge.analysis.facts
    return any(
        attribute(node, "to") == DOUBLE or any(facts[value].dtype == DOUBLE for value in node.inputs)
        for node in every_node(judge.analysis.model)
    )


def _loss(judge: Judge, sample: Sample, tolerance: Tolerance) -> DoubleLoss | None:
    """Raises `RunError` if the model does not run in float64."""
    inline_functions(model := judge.model_for(sample.arrays).clone())
    outputs = cpu_runner(model)(sample.arrays)
    # Random numbers of the two types have nothing in common.
    expected = {name: x for name, x in outputs.items() if name not in judge.noisy}
    try:
        actual = _run_narrowed(model, sample.arrays, expected)
    except RunError as error:
        return DoubleLoss(sample.name, f"the model does not run: {error}", None)
    allowed = _scaled(_HARMLESS, expected, tolerance)
    if not compare(actual, expected, allowed).differences:
        return None
    if (source := _first_changed(model, sample.arrays)) is None:
        return None
    sensitivity = Twin(model, Arithmetic()).on(sample.arrays, lambda: outputs)
    for found in compare(actual, expected, allowed, sensitivity).differences:
        return DoubleLoss(sample.name, f"output {found.output!r} {found.description}", source.producer())
    return None


def _first_changed(model: ir.Model, inputs: Arrays) -> ir.Value | None:
    """Return the first tensor at the end of a float64 computation that changes by more than a rounding."""
    model = model.clone()
    facts = Facts(model, Profile())
    ends = [value for value in dict.fromkeys(_ends(model, facts)) if facts[value].dtype is not None]
    for value in ends:
        if not value.is_graph_output():
            value.type, value.shape = ir.TensorType(facts[value].dtype or DOUBLE), None
            model.graph.outputs.append(value)
    expected = cpu_runner(model)(inputs)
    actual = _run_narrowed(model, inputs, expected)

    def has_changed(name: str) -> bool:
        before, after = expected[name], actual[name]
        if not isinstance(before, np.ndarray) or before.shape != after.shape:
            return True
        if not rounding_of(before.dtype.name):
            return int(np.count_nonzero(before != after)) > _TIES * before.size
        allowed = _scaled(rounding_of("float32"), {name: before}, Tolerance())
        return bool(compare(actual, {name: before}, allowed).differences)

    return next((value for value in ends if has_changed(value.name or "")), None)


def _ends(model: ir.Model, facts: Facts) -> Iterator[ir.Value]:
    """Yield the last float64 tensors of each computation, and the tensors of other types made of them."""
    for node in model.graph:
        read = [value for inner in with_inner_nodes(node) for value in inner.inputs]
        if operator(node) in having(Trait.MEASURES) or all(facts[value].dtype != DOUBLE for value in read):
            continue
        if others := [value for value in node.outputs if value.name and facts[value].dtype != DOUBLE]:
            yield from (v for v in node.inputs if v and v.producer() and facts[v].dtype == DOUBLE)
            yield from others
        yield from (value for value in node.outputs if value.is_graph_output())


def _run_narrowed(model: ir.Model, inputs: Arrays, like: Arrays) -> Arrays:
    """Return the narrowed model's outputs in the types of `like`. Raises `RunError`."""
    fed = {name: _as_float32(x) if x.dtype == np.float64 else x for name, x in inputs.items()}
    found = cpu_runner(narrowed(model))(fed)
    return {name: _as_before(found[name], wide) for name, wide in like.items()}


def _as_before(narrow: np.ndarray, wide: np.ndarray) -> np.ndarray:
    if isinstance(wide, list):  # An ONNX sequence.
        return [*map(_as_before, narrow, wide), *narrow[len(wide) :]]
    if not isinstance(wide, np.ndarray) or narrow.dtype != np.float32:
        return narrow
    result = narrow.astype(wide.dtype)
    # The largest float32 stands for "no limit", as the largest float64 did.
    is_limit = narrow.shape == wide.shape and (np.abs(narrow) == _LARGEST) & (np.abs(wide) > _LARGEST)
    return np.where(is_limit, wide, result) if np.any(is_limit) else result


def _as_float32(array: np.ndarray) -> np.ndarray:
    """Round as TensorRT's parser does, which keeps a finite number finite."""
    return np.where(np.isinf(array), array, np.clip(array, -_LARGEST, _LARGEST)).astype(np.float32)


def _scaled(share: float, expected: Arrays, given: Tolerance) -> Tolerance:
    """Return a tolerance of `share` of each element and of its tensor's scale, or what is given if more."""
    tensors = {name: x for name, x in expected.items() if isinstance(x, np.ndarray)}
    atol = {
        name: max(share * _scale(x), given.limits(name, x.dtype.name)[1])
        for name, x in tensors.items()
        if rounding_of(x.dtype.name)
    }
    return Tolerance(atol=atol, floor=max([share, *given.rtol.values()]))


def _scale(values: np.ndarray) -> float:
    """Return the size of the larger elements. Each counts once, so that a mask's -1e9 cannot set it."""
    sizes = np.unique(np.abs(values.ravel()[:: values.size // 65536 | 1].astype(np.float64)))
    sizes = sizes[np.isfinite(sizes) & (sizes > _NOTHING)]
    return float(sizes[(sizes.size - 1) * 9 // 10]) if sizes.size else 1
