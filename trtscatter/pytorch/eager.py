"""The eager pass: the module's own outputs, with each index checked before it is used."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, TypeAlias

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from trtscatter.findings import Finding
from trtscatter.pytorch import index_checks
from trtscatter.pytorch.example import Example
from trtscatter.pytorch.failures import ExportStopped, finding_for
from trtscatter.pytorch.state.snapshot import Snapshot, borrowed
from trtscatter.pytorch.state.watching import OperatorWatcher
from trtscatter.pytorch.substitutes import scatter_library
from trtscatter.rules.export.modules import FORWARD_FAILED

# Calls a module on a copy of an example, and gives its result.
Caller: TypeAlias = Callable[[torch.nn.Module, Example], Any]


class _Watcher(OperatorWatcher):
    """Checks each index, and saves each tensor of the module before it is written."""

    def __init__(self, snapshot: Snapshot, findings: list[Finding]) -> None:
        super().__init__()
        self._snapshot, self._findings = snapshot, findings

    def before(self, name: str, operands: dict[str, Any], written: list[Any]) -> None:
        self._check(name, operands)
        for tensor in written:
            self._snapshot.before_write(tensor)

    def _check(self, name: str, operands: dict[str, Any]) -> None:
        finding = index_checks.first_finding(name, operands) if name in index_checks.CHECKED else None
        if finding is not None and finding.severity == "error":
            raise ExportStopped(finding)
        if finding is not None and finding not in self._findings:
            self._findings.append(finding)


class _LibraryWatcher(TorchFunctionMode):
    """Checks the indices of torch_scatter's operators, which bypass `_Watcher` and check no bounds."""

    def __init__(self, snapshot: Snapshot, operators: Mapping[Any, str]) -> None:
        super().__init__()
        self._snapshot, self._operators = snapshot, operators

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := self._operators.get(function)) is not None:
            names = ("src", "index", *["dim"] * name.startswith("scatter"), "out", "dim_size")
            operands = dict(zip(names, args, strict=False))
            if (finding := index_checks.library_finding(name, operands)) is not None:
                raise ExportStopped(finding)
            self._snapshot.before_write(operands["out"])
        return function(*args, **(kwargs or {}))


def run_eagerly(
    module: torch.nn.Module, example: Example, findings: list[Finding], caller: Caller | None = None
) -> Any:
    """Run `forward` on the example and return its result.

    Notes go to `findings`; errors raise `ExportStopped`.
    """
    try:
        try:
            return _run(module, example, findings, caller or _call, has_gradients=False)
        except RuntimeError as error:
            # Gradients cost memory, so only a `forward` that asks for one gets them.
            if not re.search("requires? grad", str(error)):
                raise
        return _run(module, example, findings, caller or _call, has_gradients=True)
    except Exception as error:  # The user's code may raise anything.
        raise ExportStopped(finding_for(FORWARD_FAILED, "forward failed", error)) from error


def _call(module: torch.nn.Module, call: Example) -> Any:
    return module(*call.args, **call.kwargs)


def _run(
    module: torch.nn.Module, example: Example, findings: list[Finding], caller: Caller, has_gradients: bool
) -> Any:
    with torch.inference_mode(False), borrowed(module) as snapshot, _plain_kernels():
        call, operators = example.copy(has_gradients), scatter_library.operators()
        library = _LibraryWatcher(snapshot, operators) if operators else nullcontext()
        with torch.set_grad_enabled(has_gradients), _Watcher(snapshot, findings), library:
            result = caller(module, call)
        # A result may be a buffer, which is about to get its old values back.
        return pytree.tree_map_only(torch.Tensor, lambda x: x.detach().clone(), result)


@contextmanager
def _plain_kernels() -> Iterator[None]:
    """Turn off TF32, which coarsens the results, and attention's fast path, which zeroes padded rows."""
    backends = (torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn)
    precisions = [backend.fp32_precision for backend in backends]
    has_fast_path = torch.backends.mha.get_fastpath_enabled()
    try:
        torch.backends.mha.set_fastpath_enabled(False)
        for backend in backends:
            backend.fp32_precision = "ieee"
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(has_fast_path)
        for backend, precision in zip(backends, precisions, strict=True):
            backend.fp32_precision = precision
