"""Findings with the line of the user's code that they are about."""

import os
import re
import traceback
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import torch

from trtscatter.findings import Finding, Severity, SourceLine
from trtscatter.rules.rule import Problem, Rule

_OURS = str(Path(__file__).parent.parent) + os.sep
_TORCH = str(Path(torch.__file__).parent) + os.sep
_FRAME = re.compile(r'File "([^"]+)", line (\d+), in (\S+)')
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class Refusal(BaseException):
    """The export cannot go on. Not an `Exception`, so that a `try` in the user's `forward` lets it pass."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding


def finding_here(rule: Rule, severity: Severity, message: str, *details: str) -> Finding:
    """For the operation that the module is running at this moment."""
    inside = []
    for frame in reversed(traceback.extract_stack()):
        if frame.filename.startswith(_OURS) and frame.name == "run_eagerly":
            break
        inside.append(frame)
    return _located(rule, Problem(severity, message, details), inside[::-1])


def finding_for(rule: Rule, summary: str, error: BaseException) -> Finding:
    """Names the first cause of a chain of exceptions."""
    chain = [error]
    while (cause := chain[-1].__cause__) is not None and cause not in chain:
        chain.append(cause)
    frames = [frame for link in chain for frame in traceback.extract_tb(link.__traceback__)]
    # A node that cannot be translated is only described in the message, with its own stack.
    for link in chain:
        if "stack_trace" in str(link) or "Original traceback" in str(link):
            frames += [traceback.FrameSummary(f, int(n), name) for f, n, name in _FRAME.findall(str(link))]
    lines = [line.strip() for line in _COLOUR.sub("", str(chain[-1])).splitlines() if line.strip()]
    message = f"{summary}: {type(chain[-1]).__name__}" + (f": {lines[0][:400]}" if lines else "")
    return _located(rule, Problem("error", message, tuple(line[:400] for line in lines[1:5])), frames)


def _located(rule: Rule, problem: Problem, frames: Iterable[traceback.FrameSummary]) -> Finding:
    """At the innermost frame outside PyTorch. If a library holds it, the user's own call is named too."""
    lines = [
        SourceLine(file=frame.filename, line=frame.lineno or 0, code=frame.line or "")
        for frame in frames
        if not frame.filename.startswith((_OURS, _TORCH, "<frozen", "<eval_with_key"))
        and Path(frame.filename).name not in ("contextlib.py", "functools.py")
    ]
    own = [line for line in lines if not re.search(r"(site|dist)-packages", line.file)]
    if own and own[-1] is not lines[-1]:
        caller = f"called from {own[-1].file}:{own[-1].line}  {own[-1].code}"
        problem = replace(problem, details=(caller, *problem.details))
    return replace(rule.finding(problem), source=lines[-1] if lines else None)
