"""Reading the model, the settings and the user's inputs, and checking them together."""

from dataclasses import replace

import onnx_ir as ir

from trtscatter import progress
from trtscatter.ir.loading import ModelLike, load
from trtscatter.options import Settings
from trtscatter.profiles import capacities, size_limits, sorted_inputs, value_limits
from trtscatter.profiles.profile import Profile
from trtscatter.profiles.signature import bind_profile, require_known
from trtscatter.verify.inputs.samples import Sample, load_samples
from trtscatter.verify.request import Request


def open_request(model: ModelLike, settings: Settings) -> Request:
    progress.step("Reading the model")
    source = load(model)
    profile = _profile(source.model, source.model, settings)
    outputs = [value.name or "" for value in source.model.graph.outputs]
    require_known(filter(None, [*settings.rtol, *settings.atol]), outputs, "output")
    samples = load_samples(settings.inputs, source.model, settings.outputs)
    _require_fitting(source.model, samples)
    return with_sorted_inputs(Request(source, settings, profile, samples), source.model)


def within_limits_of(request: Request, fixed: ir.Model) -> Request:
    """Restrict the request to the shapes and values that `fixed`, a form of its model, was made for."""
    _require_fitting(fixed, request.samples)
    profile = _profile(request.source.model, fixed, request.settings)
    profile = replace(profile, sorted_inputs=request.profile.sorted_inputs)
    return with_sorted_inputs(replace(request, profile=profile), fixed)


def with_sorted_inputs(request: Request, model: ir.Model) -> Request:
    """Add the inputs that the user or the model's metadata states to be sorted; check the samples."""
    stated = sorted_inputs.stated(model, request.settings.sorted_inputs)
    statements = tuple(dict.fromkeys([*request.profile.sorted_inputs, *stated]))
    for sample in request.samples:
        sorted_inputs.require_sorted(statements, sample.name, sample.arrays)
    return replace(request, profile=replace(request.profile, sorted_inputs=statements))


def _profile(model: ir.Model, limited: ir.Model, settings: Settings) -> Profile:
    """Bind the settings to `model`, within the size and value limits recorded in `limited`.

    The limits of `model` apply where `limited` has none, as when another tool has dropped its metadata.
    """
    shapes = size_limits.within_limits(limited if size_limits.by_size(limited) else model, settings.shapes)
    own, other = (value_limits.within_limits(each, settings.value_ranges) for each in (model, limited))
    profile = bind_profile(model, shapes, {**own, **other})
    return replace(profile, capacity=capacities.stated(limited, settings.capacity))


def _require_fitting(model: ir.Model, samples: list[Sample]) -> None:
    size_limits.require_fitting(model, ((sample.name, sample.shapes) for sample in samples))
    value_limits.require_fitting(model, ((sample.name, sample.arrays) for sample in samples))
