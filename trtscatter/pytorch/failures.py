"""Findings with the line of the user's code that they are about."""

import os
import re
import traceback
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import torch

from trtscatter.findings import Finding, Severity, SourceLine
from trtscatter.rules.rule import Problem, Rule

_OURS = str(Path(__file__).parent.parent) + os.sep
_TORCH = str(Path(torch.__file__).parent) + os.sep
_STANDARD_LIBRARY = Path(traceback.__file__).parent
_FRAME = re.compile(r'File "([^"]+)", line (\d+), in (\S+)')
# PyTorch Geometric generates code into files that it names after its own modules.
_LIBRARY = re.compile(r"(site|dist)-packages|torch_geometric\.")
# Lines to drop from an error: PyTorch's debugging switches, and a frame that is ours or already shown.
_NOISE = re.compile(r"TORCH|^Caused by: \(")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class ExportStopped(BaseException):
    """The export cannot go on. Not an `Exception`, so that a `try` in the user's `forward` lets it pass."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding


def finding_here(rule: Rule, severity: Severity, message: str, *details: str) -> Finding:
    """Return a finding located at the line of the user's code that is running now."""
    inside = []
    for frame in reversed(traceback.extract_stack()):
        if frame.filename.startswith(_OURS) and frame.name == "run_eagerly":
            break
        inside.append(frame)
    return located(rule, Problem(severity, message, details), inside[::-1])


def finding_for(
    rule: Rule,
    summary: str,
    error: BaseException,
    remedy: Callable[[BaseException], str | None] = lambda error: None,
) -> Finding:
    """Return a finding for the root cause of an exception. `remedy` gets that cause."""
    chain = [error]
    while (cause := chain[-1].__cause__) is not None and cause not in chain:
        chain.append(cause)
    frames = [frame for link in chain for frame in traceback.extract_tb(link.__traceback__)]
    frames += [frame for link in chain for frame in _frames_of_failed_node(link)]
    lines = [line.strip() for line in _COLOUR.sub("", str(chain[-1])).splitlines() if line.strip()]
    message = f"{summary}: {type(chain[-1]).__name__}" + (f": {lines[0][:400]}" if lines else "")
    details = tuple(line[:400] for line in lines[1:5] if not _NOISE.search(line))
    finding = located(rule, Problem("error", message, details), frames)
    return replace(finding, help=remedy(chain[-1]) or finding.help)


def finding_at(rule: Rule, problem: Problem, node: torch.fx.Node) -> Finding:
    """Return a finding at a traced node's source line, or a consumer's: size arithmetic may have none."""
    while not node.stack_trace and node.users:
        node = next(iter(node.users))
    return located(rule, problem, _frames_in(node.stack_trace or ""))


def is_model_file(name: str) -> bool:
    """Return whether a source file is the user's or a library's, and not PyTorch's, Python's or ours."""
    return not name.startswith((_OURS, _TORCH, "<frozen")) and Path(name).parent != _STANDARD_LIBRARY


def is_library_file(name: str) -> bool:
    return bool(_LIBRARY.search(name))


def _frames_of_failed_node(error: BaseException) -> list[traceback.FrameSummary]:
    """Return the stack recorded on the FX node that the exporter failed on.

    After tracing, the user's code is no longer in the traceback.
    """
    nodes = [frame.f_locals.get("node") for frame, _ in traceback.walk_tb(error.__traceback__)]
    traces = [node.stack_trace or "" for node in nodes if isinstance(node, torch.fx.Node)]
    return _frames_in(traces[-1]) if traces else []


def _frames_in(stack_trace: str) -> list[traceback.FrameSummary]:
    return [traceback.FrameSummary(file, int(line), name) for file, line, name in _FRAME.findall(stack_trace)]


def located(rule: Rule, problem: Problem, frames: Iterable[traceback.FrameSummary]) -> Finding:
    """Return a finding at the innermost frame of model code.

    If that is a library's, name the user's call too.
    """
    lines = [
        SourceLine(file=frame.filename, line=frame.lineno or 0, code=frame.line or "")
        for frame in frames
        if is_model_file(frame.filename) and not frame.filename.startswith("<")
    ]
    own = [line for line in lines if not _LIBRARY.search(line.file)]
    if own and own[-1] is not lines[-1]:
        caller = f"called from {own[-1].file}:{own[-1].line}  {own[-1].code}"
        problem = replace(problem, details=(caller, *problem.details))
    return replace(rule.finding(problem), source=lines[-1] if lines else None)
