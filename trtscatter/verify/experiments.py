"""Runs on the CPU that give the rules evidence, where the file alone cannot tell what its author meant."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.emit.builder import Builder, Emitter, rewritten_copy
from trtscatter.runtime.cpu import RunError, cpu_runner
from trtscatter.verify.cutting import Piece, cut, named_values
from trtscatter.verify.inputs.generation import Generator, ungenerable
from trtscatter.verify.inputs.samples import Sample
from trtscatter.verify.inputs.sizes import MAX_BYTES, input_bytes, largest_bytes, points
from trtscatter.verify.judge import Judge
from trtscatter.verify.request import Request

# Between them they reach both ends of each range, and give a router both many kinds of rows and one.
_PATTERNS = ("random", "one-bin", "ends", "empty-bins", "outside")


class CpuExperiments:
    """The rules' `Experiments`, made on the reference model. Nothing runs until a rule asks."""

    def __init__(self, request: Request, analysis: Analysis) -> None:
        self._request, self._analysis = request, analysis
        self._reference = Judge(lambda: analysis, as_written=False)
        self._samples = {sample.name: sample for sample in request.samples}
        self.given: Sequence[str] = list(self._samples)
        self.with_outputs: Collection[str] = {s.name for s in request.samples if s.expected is not None}

    @cached_property
    def generated(self) -> Sequence[str]:
        samples = {sample.name: sample for sample in self._generate()}
        self._samples |= samples
        return list(samples)

    def padded(self, inputs: Collection[str]) -> Sequence[str]:
        if not self.generated:
            return []
        plain = self._samples[self.generated[0]]
        arrays = {name: x.copy() for name, x in plain.arrays.items()}
        for name in inputs:
            if arrays[name].dtype.kind == "i":
                arrays[name].flat[::3] = -1
        name = f"{plain.name}, padded in {', '.join(sorted(inputs))}"
        self._samples[name] = replace(plain, name=name, arrays=arrays)
        return [name]

    def tensors(
        self, wanted: Iterable[ir.Value], sets: Sequence[str]
    ) -> dict[str, Mapping[ir.Value, np.ndarray]]:
        if not sets or not (wanted := list(wanted)):
            return {}
        model, facts = self._reference.model, self._analysis.facts
        own, theirs = named_values(self._analysis.model.graph), named_values(model.graph)
        names = {value: value.name for value in wanted if value.name and value.name in theirs.keys() & own}
        piece, found = Piece(cut(model, {}, {name: facts[own[name]] for name in names.values()})), {}
        for sample in (self._samples[name] for name in sets if names):
            with suppress(RunError):
                arrays = piece(sample.arrays)
                found[sample.name] = {value: arrays[name] for value, name in names.items()}
        return dict(found)

    def changed_by(self, node: ir.Node, emit: Emitter, sets: Sequence[str]) -> dict[str, bool]:
        def only_that(b: Builder, each: ir.Node) -> Sequence[ir.Value]:
            is_it = bool(each.outputs) and each.outputs[0].name == node.outputs[0].name
            return emit(b, each) if is_it else []

        try:
            runners = self._reference.run, cpu_runner(rewritten_copy(self._reference.model, only_that))
        except RunError:
            return {}
        found = {}
        for name in sets:
            with suppress(RunError):
                before, after = (run(self._samples[name].arrays) for run in runners)
                found[name] = not all(_are_equal(before[output], after[output]) for output in before)
        return found

    def _generate(self) -> Iterator[Sample]:
        analysis, settings = self._analysis, self._request.settings
        if not settings.generate or ungenerable(analysis.model) is not None:
            return
        point = points(analysis.model, analysis.profile, thorough=False)[0]
        if max(input_bytes(analysis.model, point), largest_bytes(analysis, point)) > MAX_BYTES:
            return
        generator = Generator(analysis, analysis.profile, settings.seed)
        roles = generator.roles(point := generator.completed(point))
        for pattern in generator.patterns(roles):
            if pattern.name in _PATTERNS:
                yield next(generator.tries(point, roles, pattern))


def _are_equal(first: object, second: object) -> bool:
    """Compare two tensors exactly. Sequences are left out."""
    if not isinstance(first, np.ndarray) or not isinstance(second, np.ndarray):
        return True
    return first.shape == second.shape and bool(
        ((first == second) | (first != first) & (second != second)).all()
    )
