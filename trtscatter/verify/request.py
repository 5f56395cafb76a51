"""What every command starts from: the model, the settings and the user's inputs."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.doubles import DoubleLoss
from trtscatter.findings import Report
from trtscatter.ir.loading import Source
from trtscatter.options import Settings
from trtscatter.passes.base import WorkingCopy
from trtscatter.passes.pipeline import REINTERPRETING, Phase, run_phase
from trtscatter.profiles.profile import Profile
from trtscatter.verify.compare.comparison import Tolerance
from trtscatter.verify.inputs.samples import Sample, data_files
from trtscatter.verify.judge import Judge
from trtscatter.verify.narrowing import double_loss


@dataclass(frozen=True)
class Request:
    source: Source
    settings: Settings
    profile: Profile
    samples: list[Sample]
    _normalised: dict[tuple[ir.Model, bool], WorkingCopy] = field(default_factory=dict, init=False)
    _analysed: dict[ir.Model, Analysis] = field(default_factory=dict, init=False)

    @property
    def files(self) -> list[Path]:
        """The files that the command reads, and so must not overwrite."""
        return [*self.source.files, *data_files([*self.settings.inputs, *self.settings.outputs])]

    @cached_property
    def double_loss(self) -> DoubleLoss | None:
        """What computing the model's float64 in float32 changes on the samples, if anything."""
        judge = Judge(lambda: self.analyse(self.source.model), False)
        return double_loss(judge, self.samples, Tolerance(self.settings.rtol, self.settings.atol))

    def normalised(self, model: ir.Model, *, as_written: bool = False) -> WorkingCopy:
        """Return the working copy of `model` after the Normalise phase.

        `model` is the request's own or has the same inputs. The result is cached and shared: fork it to edit
        it.
        """
        if as_written:
            meant = self.normalised(model)
            if not any(meant.result(each).changed for each in REINTERPRETING):
                return meant
        if (model, as_written) not in self._normalised:
            shapes = {sample.name: sample.shapes for sample in self.samples}
            if (known := self._analysed.pop(model, None)) is None:
                copy = WorkingCopy(model, model.clone(), self.settings, self.profile, shapes)
            else:
                copy = WorkingCopy(
                    model, model, self.settings, self.profile, shapes, _analysis=known, _is_stale=False
                )
                copy = copy.fork()
            run_phase(Phase.NORMALISE, copy, as_written=as_written)
            self._normalised[model, as_written] = copy
        return self._normalised[model, as_written]

    def remember(self, analysis: Analysis) -> None:
        """Have `normalised` start from this analysis of a model that is edited no more."""
        self._analysed[analysis.model] = analysis

    def analyse(self, model: ir.Model, *, as_written: bool = False) -> Analysis:
        """Return the analysis of the normalised model. It is shared: copy it before editing its model."""
        return self.normalised(model, as_written=as_written).analysis

    def built_with(self, **choices: Any) -> "Request":
        """Return a copy with other builder settings. No analysis reads those, so the cache is kept."""
        other = replace(self, settings=replace(self.settings, **choices))
        other._normalised.update(self._normalised)
        return other

    def new_report(self) -> Report:
        return Report(model=self.source.name, target=self.settings.target.name)
