"""What every command starts from: the model, the settings and the user's inputs, checked together."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from trtscatter import progress
from trtscatter.analysis.analysis import Analysis
from trtscatter.findings import Report
from trtscatter.ir.loading import ModelLike, Source, load
from trtscatter.options import Settings
from trtscatter.passes.base import WorkingCopy
from trtscatter.passes.pipeline import Phase, run_phase
from trtscatter.profiles import size_limits, sorted_inputs, value_limits
from trtscatter.profiles.profile import Profile
from trtscatter.profiles.signature import bind_profile, require_known
from trtscatter.verify.inputs.samples import Sample, data_files, load_samples


@dataclass(frozen=True)
class Request:
    source: Source
    settings: Settings
    profile: Profile
    samples: list[Sample]
    _normalised: dict[tuple[ir.Model, bool], WorkingCopy] = field(default_factory=dict, init=False)

    @property
    def files(self) -> list[Path]:
        """All that was read, and so may not be written."""
        return [*self.source.files, *data_files([*self.settings.inputs, *self.settings.outputs])]

    def normalised(self, model: ir.Model, *, as_written: bool = False) -> WorkingCopy:
        """The model, or one with the same inputs, after the first phase. It is shared: fork it to edit it."""
        if as_written:
            meant = self.normalised(model)
            if not any(each.reinterprets and result.changed for each, result in meant.results.items()):
                return meant
        if (model, as_written) not in self._normalised:
            shapes = {sample.name: sample.shapes for sample in self.samples}
            copy = WorkingCopy(model, model.clone(), self.settings, self.profile, shapes)
            run_phase(Phase.NORMALISE, copy, as_written=as_written)
            self._normalised[model, as_written] = copy
        return self._normalised[model, as_written]

    def analyse(self, model: ir.Model, *, as_written: bool = False) -> Analysis:
        """Shared: copy it to edit its model."""
        return self.normalised(model, as_written=as_written).analysis

    def built_with(self, **choices: Any) -> "Request":
        """With other settings of the builder, which no analysis reads."""
        other = replace(self, settings=replace(self.settings, **choices))
        other._normalised.update(self._normalised)
        return other

    def new_report(self) -> Report:
        return Report(model=self.source.name, target=self.settings.target.name)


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
    """Held to the shapes and values that another form of its model was made for."""
    _require_fitting(fixed, request.samples)
    profile = _profile(request.source.model, fixed, request.settings)
    return with_sorted_inputs(replace(request, profile=profile), fixed)


def with_sorted_inputs(request: Request, model: ir.Model) -> Request:
    """With what the user and that form of the model state to be sorted. The samples must agree."""
    statements = sorted_inputs.stated(model, request.settings.sorted_inputs)
    for sample in request.samples:
        sorted_inputs.require_sorted(statements, sample.name, sample.arrays)
    return replace(request, profile=replace(request.profile, sorted_inputs=statements))


def _profile(model: ir.Model, limited: ir.Model, settings: Settings) -> Profile:
    shapes = size_limits.within_limits(limited, settings.shapes)
    return bind_profile(model, shapes, value_limits.within_limits(limited, settings.value_ranges))


def _require_fitting(model: ir.Model, samples: list[Sample]) -> None:
    size_limits.require_fitting(model, ((sample.name, sample.shapes) for sample in samples))
    value_limits.require_fitting(model, ((sample.name, sample.arrays) for sample in samples))
