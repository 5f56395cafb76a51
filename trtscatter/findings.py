"""What a command found and which of its stages ran."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import onnx

Severity = Literal["error", "warning", "note"]
Status = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True, kw_only=True)
class SourceLine:
    """The line of PyTorch code that made a node."""

    file: str
    line: int
    code: str = ""


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One thing that is wrong, may go wrong, or is assumed."""

    code: str
    severity: Severity
    message: str
    node: str | None = None
    details: tuple[str, ...] = ()
    help: str = ""
    source: SourceLine | None = None
    scope: str = ""
    repaired: bool = False


@dataclass(frozen=True, kw_only=True)
class Stage:
    """The outcome of one step of a command. A skipped stage that is `required` makes the report not ok."""

    name: str
    status: Status
    reason: str = ""
    required: bool = False


@dataclass(frozen=True, kw_only=True)
class Rewrite:
    """How one node was replaced."""

    node: str
    lowering: str
    summary: str


@dataclass(frozen=True, kw_only=True)
class SiteCost:
    """A rewritten node's share of an engine."""

    node: str
    source: SourceLine | None
    kernels: int | None
    # Estimated from the shapes of the tensors that the rewrite stores. The builder reports only the total.
    estimated_scratch_bytes: int
    # Advice for reducing that scratch memory. Empty if the model's other layers need far more.
    remedies: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Engine:
    """An engine that TensorRT built."""

    runtime: str
    version: str
    compute_capabilities: tuple[int, ...]
    size_bytes: int
    scratch_bytes: int | None
    build_seconds: float
    tf32: bool = True
    # The number of kernels, or None where the builder's log does not list them.
    kernels: int | None = None
    largest_site: SiteCost | None = None
    # The time of one run at the opt shapes, without host copies. None unless the engine ran on a GPU.
    median_seconds: float | None = None


@dataclass(kw_only=True)
class Report:
    """The result of `check`, `fix`, `convert`, `validate` or `export`."""

    model: str
    target: str
    stages: list[Stage] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    rewrites: list[Rewrite] = field(default_factory=list)
    written: list[Path] = field(default_factory=list)
    engine: Engine | None = None
    # For a standard target, the arguments of the trtexec command that builds the written model.
    trtexec: list[str] | None = None
    # What to know before running that command, or why there is none.
    trtexec_notes: list[str] = field(default_factory=list)
    fixed_model: onnx.ModelProto | None = field(default=None, repr=False)

    @property
    def exit_code(self) -> int:
        """0: nothing wrong in what ran. 1: an error or a failed stage. 3: a required stage did not run."""
        if any(finding.severity == "error" and not finding.repaired for finding in self.findings):
            return 1
        if any(stage.status == "failed" for stage in self.stages):
            return 1
        return 3 if any(stage.required and stage.status == "skipped" for stage in self.stages) else 0

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    def stage(self, name: str) -> Stage:
        """The stage of that name. Raises KeyError if the command has none."""
        return {stage.name: stage for stage in self.stages}[name]
