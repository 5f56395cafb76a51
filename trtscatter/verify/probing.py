"""Inspect a run's inner tensors to find where two models first differ, or where a NaN first appears."""

from collections.abc import Callable, Collection, Iterable
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from trtscatter.runtime.cpu import Arrays, cpu_runner
from trtscatter.verify.compare.comparison import Difference, Tolerance, non_finite_kind
from trtscatter.verify.compare.rounding import Arithmetic
from trtscatter.verify.compare.sensitivity import Twin
from trtscatter.verify.cutting import upstream
from trtscatter.verify.inputs.samples import Sample
from trtscatter.verify.inputs.sizes import Point, value_bytes
from trtscatter.verify.judge import Judge

# Runs a model once: on the CPU, or as an engine that is built for the purpose.
Backend: TypeAlias = Callable[[ir.Model, Arrays], Arrays]

_MAX_PROBED_BYTES = 2 << 30


def on_cpu(model: ir.Model, inputs: Arrays) -> Arrays:
    return cpu_runner(model)(inputs)


def probe(judge: Judge, names: Iterable[str], sample: Sample, backend: Backend = on_cpu) -> Arrays:
    """Run the model and return its inputs, its outputs and the named inner tensors.

    Names that the model lacks are ignored. Raises `RunError`.
    """
    model = judge.model_for(sample.arrays) if backend is on_cpu else judge.model
    return {**sample.arrays, **backend(_returning(judge, model, names), sample.arrays)}


def _returning(judge: Judge, model: ir.Model, names: Iterable[str]) -> ir.Model:
    model = model.clone()
    values = {value.name: value for node in model.graph for value in node.outputs}
    for name in dict.fromkeys(names):
        if name in values and name in judge.values and not values[name].is_graph_output():
            dtype = judge.analysis.facts[judge.values[name]].dtype
            if dtype is not None:
                values[name].type, values[name].shape = ir.TensorType(dtype), None
                model.graph.outputs.append(values[name])
    return model


def first_difference(
    reference: Judge, candidate: Judge, backend: Backend, output: str, sample: Sample, arithmetic: Arithmetic
) -> Difference | None:
    """Return the difference in the earliest tensor from which differing tensors lead to `output`.

    Return None if `output` does not differ in this run. Tensors are matched by name, which a rewrite keeps.
    """
    names = _worth_probing(reference, output, sample, candidate.values)
    usual, actual = probe(reference, names, sample), probe(candidate, names, sample, backend)
    expected = {name: usual[name] for name in [*names, output] if name in actual and name in usual}
    twin = Twin(_returning(reference, reference.model_for(sample.arrays), expected), arithmetic)
    verdict = candidate.padding.compare(
        actual, expected, Tolerance(floor=arithmetic.floor), twin.on(sample.arrays, lambda: usual)
    )
    wrong = {each.output: each for each in verdict.differences}
    if output not in wrong:
        return None
    chain = upstream(
        [reference.values[output]], lambda value: value.name in wrong or value.name not in expected
    )
    return next(wrong[name] for name, value in reference.values.items() if value in chain and name in wrong)


def first_non_finite(judge: Judge, backend: Backend, output: str, sample: Sample, kind: str) -> str | None:
    """Return the name of the tensor in which the output's NaN or infinity first appears.

    Return None if it comes from an input or a constant.
    """
    test = np.isnan if kind == "NaN" else np.isinf

    def has_it(array: object) -> bool:
        return non_finite_kind(array) is not None and bool(test(np.asarray(array)).any())

    arrays = probe(judge, _worth_probing(judge, output, sample, judge.values), sample, backend)
    facts = judge.analysis.facts
    chain = upstream([judge.values[output]], lambda v: v.name not in arrays or has_it(arrays[v.name or ""]))
    for value in chain:
        is_given = has_it(sample.arrays.get(value.name or ""))
        if is_given or has_it(facts[value].constant()) or has_it(np.asarray(facts[value].uniform)):
            return None
    return next((name for name, v in judge.values.items() if v in chain and has_it(arrays.get(name))), None)


def _worth_probing(judge: Judge, output: str, sample: Sample, shared: Collection[str]) -> list[str]:
    """Choose as many of the output's sources as fit in memory: sites' results first, then the latest."""
    analysis, point = judge.analysis, Point(sample.name, sample.shapes)
    sources = upstream([judge.values[output]])
    values = [
        value
        for name, value in reversed(judge.values.items())
        if value in sources and name in shared and analysis.facts[value].tensor is None
    ]
    names, room = [], _MAX_PROBED_BYTES
    for value in sorted(values, key=lambda value: value.producer() not in analysis.site_at):
        if (size := value_bytes(analysis, value, point)) <= room:
            names.append(value.name or "")
            room -= size
    return names
