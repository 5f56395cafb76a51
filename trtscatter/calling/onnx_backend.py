"""Calling an ONNX model on the CPU. A copy in memory returns the checks' own results, in place of marks."""

import re
import warnings
from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from trtscatter.bad_indices import raise_if_counted
from trtscatter.calling.check_errors import failure_of
from trtscatter.calling.manifest import Manifest, NamedCheck
from trtscatter.errors import BadIndexError, CheckError, TrtscatterError, UnavailableError, UsageError
from trtscatter.ir import hoisting, marks
from trtscatter.ir.checks import Assumption
from trtscatter.ir.nodes import OWN_MARK, fed_inputs, nodes_in
from trtscatter.names import printable
from trtscatter.passes.checks import failures
from trtscatter.passes.checks.inputs import range_assumption
from trtscatter.profiles import size_limits, sorted_inputs, value_limits
from trtscatter.profiles.profile import SizeRange
from trtscatter.profiles.signature import size_key, static_size
from trtscatter.runtime.arrays import Array, Device, to_numpy
from trtscatter.runtime.cpu import ReferenceEvaluator, RunError, cpu_runner

_FLAG, _FAILURES = f"{OWN_MARK}flag", f"{OWN_MARK}failures"
# What onnxruntime's gathers and scatters, and NumPy in the reference evaluator, say of a bad index.
_BAD_INDEX = re.compile(
    r"out of data bounds|invalid (index|indice) found|out of range value in index"
    r"|index -?\d+ is out of bounds",
    re.IGNORECASE,
)
_FAILED_NODE = re.compile(r"Name:'(.*?)' Status Message")


class OnnxBackend:
    def __init__(self, model: ir.Model) -> None:
        """Take over `model`, which is edited."""
        self.manifest = Manifest.of(model)
        self.limits = _limits(model)
        self._model, self._sorted = model, sorted_inputs.stated(model, ())
        checked = {check.message for check in self.manifest.checks}
        self._ranges = {
            name: ends
            for name, ends in value_limits.within_limits(model, {}).items()
            if range_assumption(name, ends).message not in checked
        }
        self._checks = _expose_checks(model)
        try:
            self._runner = cpu_runner(model, is_seeded=False)
        except RunError as error:
            kind = UnavailableError if error.is_unsupported else UsageError
            raise kind(f"onnxruntime does not load the model: {error}") from None
        self.runtime = self._runner.name
        if isinstance(self._runner, ReferenceEvaluator):
            refusal = f"onnxruntime does not load the model ({self._runner.refusal})"
            warnings.warn(f"{refusal}, so it runs in {self.runtime}, which is slow", stacklevel=3)

    def run(self, inputs: Mapping[str, Array], device: Device) -> dict[str, Array]:
        arrays = {name: to_numpy(array) for name, array in inputs.items()}
        try:
            results = dict(self._runner(arrays))
        except RunError as error:
            raise self._failure(str(error)) from None
        raise_if_counted(results, self.manifest.counted_sites)
        if results.pop(_FLAG, False):
            counted = zip(self._checks, results.get(_FAILURES, ()), strict=True)
            raise failure_of(list(dict.fromkeys(check for group, n in counted if n for check in group)))
        self._require_statements(arrays)
        # An output may be a view of an input or of a weight.
        return {name: np.array(results[name], order="C") for name in self.manifest.outputs}

    def _failure(self, complaint: str) -> TrtscatterError:
        if not _BAD_INDEX.search(complaint):
            return UsageError(printable(f"the model does not run on these inputs: {complaint}"))
        named = _FAILED_NODE.search(complaint)
        nodes = [node for node in nodes_in(self._model.graph) if named and node.name == named[1]]
        sites = [Assumption.about(node, "") for node in nodes[:1]]
        place = "".join(f" at {s.subject} ({', '.join(filter(None, [s.operator, s.source]))})" for s in sites)
        return BadIndexError(
            printable(f"an index is out of range{place}: {complaint.rpartition('Message: ')[2]}")
        )

    def _require_statements(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Hold the inputs to what was stated of them, which a file without checks trusts."""
        for name, ends in self._ranges.items():
            if value_limits.outside(arrays[name], *ends).size:
                raise failure_of([NamedCheck.of(range_assumption(name, ends), self._model)])
        try:
            sorted_inputs.require_sorted(self._sorted, "this call", arrays)
        except UsageError as error:
            raise CheckError(str(error)) from None


def _limits(model: ir.Model) -> dict[str, list[SizeRange]]:
    recorded = size_limits.by_size(model)

    def sizes(value: ir.Value, axis: int, static: int | None) -> SizeRange:
        return recorded.get(size_key(value, axis), SizeRange()) if static is None else SizeRange.only(static)

    return {
        name: [sizes(value, axis, static_size(size)) for axis, size in enumerate(value.shape)]
        for name, value in fed_inputs(model).items()
        if value.shape is not None
    }


def _expose_checks(model: ir.Model) -> list[list[NamedCheck]]:
    """Replace the marks by two outputs: the flag, and the failures of each returned group of checks."""
    if (flag := marks.unmark(model)) is None:
        return []
    model.graph.outputs.append(hoisting.held(flag, _FLAG))
    model.graph.outputs[-1].dtype = ir.DataType.BOOL
    tagged, counts = failures.tagged(model), []
    for value in tagged:
        maker, total = value.producer(), ir.node("ReduceSum", [value], name=f"{value.name}/count")
        assert maker is not None and maker.graph is not None
        total.outputs[0].name = total.name
        maker.graph.insert_after(maker, total)
        counts.append(total.outputs[0])
    if counts:
        hoisting.hoist(model, counts, _FAILURES, ir.DataType.FLOAT, summed=True)
    return [[NamedCheck.of(assumption, model) for assumption in group] for group in tagged.values()]
