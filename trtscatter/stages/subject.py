"""What every command starts from: the model, the settings and the user's inputs, checked together."""

from dataclasses import dataclass, replace
from pathlib import Path

import onnx_ir as ir

from trtscatter import progress
from trtscatter.findings import Report
from trtscatter.graph import sorted_inputs
from trtscatter.graph.analysis import Analysis, analyse, analyse_as_sums
from trtscatter.graph.loading import ModelLike, Source, load
from trtscatter.graph.precision import Precision
from trtscatter.graph.signature import bind_profile, require_known
from trtscatter.graph.size_limits import require_fitting, within_limits
from trtscatter.options import Settings
from trtscatter.profiles import Profile
from trtscatter.validation.samples import Sample, data_files, load_samples


@dataclass(frozen=True)
class Subject:
    source: Source
    settings: Settings
    profile: Profile
    samples: list[Sample]

    @property
    def files(self) -> list[Path]:
        """All that was read, and so may not be written."""
        return [*self.source.files, *data_files([*self.settings.inputs, *self.settings.outputs])]

    def analyse(self, model: ir.Model) -> Analysis:
        """A fresh working copy of the model, or of one with the same inputs."""
        shapes = {sample.name: sample.shapes for sample in self.samples}
        precision = Precision.of(self.settings.target, fp16=self.settings.fp16)
        read = analyse_as_sums if self.settings.unsafe_fixes else analyse
        return read(model, self.profile, shapes, precision)

    def new_report(self) -> Report:
        return Report(model=self.source.name, target=self.settings.target.name)


def open_subject(model: ModelLike, settings: Settings) -> Subject:
    progress.step("Reading the model")
    source = load(model)
    profile = bind_profile(source.model, within_limits(source.model, settings.shapes), settings.value_ranges)
    outputs = [value.name or "" for value in source.model.graph.outputs]
    require_known(filter(None, [*settings.rtol, *settings.atol]), outputs, "output")
    samples = load_samples(settings.inputs, source.model, settings.outputs)
    require_fitting(source.model, ((sample.name, sample.shapes) for sample in samples))
    return with_sorted_inputs(Subject(source, settings, profile, samples), source.model)


def with_sorted_inputs(subject: Subject, model: ir.Model) -> Subject:
    """With what the user and that form of the model state to be sorted. The samples must agree."""
    statements = sorted_inputs.stated(model, subject.settings.sorted_inputs)
    for sample in subject.samples:
        sorted_inputs.require_sorted(statements, sample.name, sample.arrays)
    return replace(subject, profile=replace(subject.profile, sorted_inputs=statements))
