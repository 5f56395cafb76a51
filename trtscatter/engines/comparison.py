"""The `engine` stage: a TensorRT engine against the original model on the CPU."""

import itertools
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from trtscatter import files, progress
from trtscatter.engines.building import build, plugin_library_for
from trtscatter.engines.cost import time_engine
from trtscatter.engines.profile import shape_values
from trtscatter.engines.shipping import as_built
from trtscatter.errors import TrtscatterError, UnavailableError
from trtscatter.ir.nodes import fed_inputs
from trtscatter.profiles.profile import Profile, ShapeRange
from trtscatter.profiles.signature import fits
from trtscatter.rules.comparisons.outputs import ENGINE_DIFFERS, ENGINE_UNUSABLE, NOT_COMPARED
from trtscatter.rules.rule import Problem
from trtscatter.runtime.cpu import Arrays, RunError
from trtscatter.runtime.engine import EngineRunner, open_engine
from trtscatter.runtime.engine_file import EngineError, read_engine_file
from trtscatter.runtime.machine import missing_tensorrt, this_machine
from trtscatter.runtime.plugin_library import built_library
from trtscatter.verify.compare.comparison import non_finite_kind
from trtscatter.verify.compare.evidence import cannot_judge
from trtscatter.verify.compare.rounding import Arithmetic, engine_arithmetic
from trtscatter.verify.compare.undefined import make_contrary
from trtscatter.verify.inputs.samples import Sample
from trtscatter.verify.judge import Judge
from trtscatter.verify.stages.diagnosis import circumstances, report_mismatch, report_refusals
from trtscatter.verify.stages.loop import Compared, Comparison, StageOutcome
from trtscatter.verify.stages.verifier import Mismatch, Verifier
from trtscatter.verify.trials import Trial


def check_engine(verifier: Verifier, engine: Path | None) -> None:
    """Compare the engine with the original, and record the stage. `engine` is None if none was built."""
    settings, built = verifier.request.settings, verifier.report.engine
    obstacle = this_machine().obstacle(settings.target, None if built is None else built.compute_capabilities)
    reason = verifier.obstacle or obstacle or missing_tensorrt(settings.target)
    outcome: StageOutcome = "skipped", reason or "no engine was built"
    if engine is not None and reason is None:
        outcome = _load_and_compare(verifier, engine)
    verifier.record("engine", outcome, settings.require_gpu or settings.engine is not None)


def _load_and_compare(verifier: Verifier, path: Path) -> StageOutcome:
    progress.step("Comparing the engine with the original")
    try:
        verifier.reference.run  # noqa: B018  loads it
    except RunError as error:
        return "skipped", f"the original does not load: {error}"
    try:
        with _opened(verifier, path) as engine:
            outcome = _EngineComparison(verifier, engine).outcome()
            if outcome[0] != "failed" and not verifier.thorough:
                time_engine(verifier, engine)
            return outcome
    except UnavailableError as error:
        return "skipped", str(error)
    except EngineError as error:
        verifier.tell(ENGINE_UNUSABLE, Problem("error", f"the engine cannot be used: {error}"))
        return "failed", "the engine cannot be used"


def _opened(verifier: Verifier, path: Path) -> AbstractContextManager[EngineRunner]:
    target, file = verifier.request.settings.target, read_engine_file(path)
    needs_plugin = file.holds_our_plugin and target.takes_our_plugin
    return open_engine(
        file, target, built_library() if needs_plugin else plugin_library_for(verifier.model, target)
    )


class _EngineComparison(Comparison):
    """A generated set does not count if TensorRT leaves its result open, or if rounding hides its result."""

    def __init__(self, verifier: Verifier, engine: EngineRunner) -> None:
        super().__init__(verifier)
        self.engine, settings = engine, verifier.request.settings
        self.arithmetic = engine_arithmetic(settings)
        profile = self._profile()
        self._trials, self._reserve = verifier.trials(profile), verifier.generator(profile, in_reserve=True)
        # The names of the sets with an open result, and each unjudged set's origin and reason.
        self._undefined: list[str] = []
        self._doubts: list[tuple[bool, str]] = []

    def trials(self) -> Iterator[Trial]:
        further = self._trials.further(self._reserve, lambda: self.evidence.is_empty)
        for sample, expected in itertools.chain(self._trials, further):
            # TensorRT may fuse and reorder on the assumption that values are finite.
            if sample.is_generated and any(map(non_finite_kind, sample.arrays.values())):
                continue
            # Test this before running the engine, because a negative index may write outside its memory.
            if sample.is_unusual and self._is_undefined(sample, expected):
                self._undefined.append(sample.name)
            else:
                yield sample, expected

    def run(self, inputs: Arrays) -> Arrays:
        return self._widened(self.engine(inputs), self.verifier.model)

    def compare(self, sample: Sample, expected: Arrays) -> Compared | None:
        found = self.compare_outputs(sample, expected)
        if found.verdict.differences and self._is_undefined(sample, expected):
            self._undefined.append(sample.name)
        elif found.verdict.unjudged and not found.verdict.differences:
            self._doubts.append((sample.is_generated, cannot_judge(sample, found.verdict.unjudged[0])))
        else:
            return found
        return None

    def obstacles(self) -> Iterator[str]:
        if self.verifier.thorough:
            report_refusals(self.verifier, self._trials)
        if undefined := self._undefined:
            why = f"{undefined[0]} has repeated or negative indices where TensorRT leaves the result open"
            self._note_uncounted(len(undefined), why)
        if doubts := self._doubts:
            if not self.compared or not all(is_generated for is_generated, _ in doubts):
                yield doubts[0][1]
            self._note_uncounted(len(doubts), doubts[0][1])
        if undefined and not self.compared:
            yield "TensorRT leaves the result open for every generated set; use --load-inputs"
        yield from super().obstacles()
        yield from self.shortfall(self._trials)

    def report_failed_run(self, sample: Sample, error: RunError) -> StageOutcome:
        message = f"the engine does not run on {sample.name}: {error}"
        problem = Problem("error", message, tuple(circumstances(self.verifier, sample)))
        self.verifier.tell(ENGINE_UNUSABLE, problem)
        return "failed", f"it does not run on {sample.name}"

    def report_mismatch(self, mismatch: Mismatch) -> str:
        report_mismatch(self.verifier, ENGINE_DIFFERS, mismatch, self._rebuilt)
        return f"it differs from the original with {mismatch.sample.name}"

    def describe_pass(self) -> str:
        judges = f"{self.engine.name} equals {self.verifier.reference.run.name}"
        return f"on {self.coverage(self._trials)} {judges}"

    def _note_uncounted(self, count: int, why: str) -> None:
        message = f"{count} generated set{'s' * (count > 1)} did not count for the engine"
        self.verifier.tell(NOT_COMPARED, Problem("note", message, (why,)))

    def _profile(self) -> Profile:
        """Return the user's profile, completed from the engine's.

        Raises `EngineError` if the engine is of another model, or does not take the user's shapes.
        """
        own, asked = self.engine.profile, self.verifier.request.profile
        inputs = fed_inputs(self.verifier.model)
        for name, taken in own.shapes.items():
            if name not in inputs or not fits(inputs[name], taken.opt):
                raise EngineError(f"it is of another model: its input {name!r} is {list(taken.opt)}")
            for what, shape in self._wanted_shapes(name):
                if not taken.takes(shape):
                    raise EngineError(
                        f"input {name!r} is {list(shape)} in {what}, and the engine takes only "
                        f"{list(taken.min)} to {list(taken.max)}"
                    )
        return replace(
            asked,
            shapes={**own.shapes, **asked.shapes},
            shape_values={**self._shape_values(), **asked.shape_values},
        )

    def _shape_values(self) -> dict[str, ShapeRange]:
        """Return the engine's value ranges for the inputs that are shape tensors.

        TensorRT before 10 reports one value per axis, not per element. The ranges of a new build then stand
        in.
        """
        own, request = self.engine.profile, self.verifier.request
        whole = {
            name: values
            for name, values in own.shape_values.items()
            if len(values.opt) == math.prod(own.shapes[name].opt)
        }
        if len(whole) == len(own.shape_values):
            return whole
        of_build = shape_values(request, request.analyse(request.source.model))
        return {name: of_build[name] for name in own.shape_values if name in of_build} | whole

    def _wanted_shapes(self, name: str) -> Iterator[tuple[str, tuple[int, ...]]]:
        if (asked := self.verifier.request.profile.shapes.get(name)) is not None:
            yield from (("the profile", asked.min), ("the profile", asked.max))
        yield from ((sample.name, sample.shapes[name]) for sample in self.verifier.request.samples)

    def _widened(self, outputs: Arrays, model: ir.Model) -> Arrays:
        """Cast the engine's outputs back to the model's types: it has no float64, and before 10 no int64."""
        stand_ins: dict[ir.DataType | None, type] = {ir.DataType.DOUBLE: np.float32}
        if not self.verifier.request.settings.target.has_int64:
            stand_ins[ir.DataType.INT64] = np.int32
        widened = dict(outputs)
        for value in model.graph.outputs:
            name, dtype = value.name or "", value.dtype
            if dtype and dtype in stand_ins and name in outputs and outputs[name].dtype == stand_ins[dtype]:
                widened[name] = outputs[name].astype(dtype.numpy())
        return widened

    def _is_undefined(self, sample: Sample, expected: Arrays) -> bool:
        """Return whether the outputs depend on what TensorRT leaves open: repeated or negative indices.

        Only a generated set is excused in this way, since the user never promised such values.
        """
        if not sample.is_generated or self.verifier.request.settings.harden:
            return False
        ranges = self.verifier.request.profile.value_ranges
        has_own_negatives = sample.is_unusual and any(
            name not in ranges and array.dtype.kind == "i" and (array < 0).any()
            for name, array in sample.arrays.items()
        )
        try:
            contrary = self._contraries[has_own_negatives].outputs(sample.arrays)
        except RunError:
            return sample.is_unusual
        return bool(
            self.verifier.compare(sample, contrary, expected, Arithmetic(), shares_noise=True).differences
        )

    @cached_property
    def _contraries(self) -> dict[bool, Judge]:
        analyse = partial(self.verifier.request.analyse, as_written=True)

        def twin(loses_negatives: bool) -> Judge:
            return Judge(
                lambda: analyse(make_contrary(analyse(self.verifier.model).copy(), loses_negatives)), True
            )

        return {choice: twin(choice) for choice in (False, True)}

    def _rebuilt(self, model: ir.Model, inputs: Arrays) -> Arrays:
        """Run a variant of the model as an engine of its own, built for exactly these inputs."""
        request = replace(self.verifier.request, samples=[Sample("probe", inputs)])
        report = request.new_report()
        with files.scratch_folder() as folder:
            try:
                build(request, as_built(self.verifier, model), report, folder / "probe.engine")
                if report.engine is None:
                    raise RunError(
                        "TensorRT does not build the model with them as outputs; give --fixed if there is one"
                    )
                with _opened(self.verifier, folder / "probe.engine") as engine:
                    return self._widened(engine(inputs), model)
            except TrtscatterError as error:
                raise RunError(str(error)) from None
