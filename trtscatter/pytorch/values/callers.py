"""The model's own code that is testing a value right now."""

import ast
import functools
import inspect
import linecache
from dataclasses import dataclass
from traceback import FrameSummary
from types import FrameType
from typing import Any

from trtscatter.pytorch.failures import is_model_file
from trtscatter.pytorch.values.paths import Site


@dataclass(frozen=True)
class Callers:
    """The frames from the traced module's call down to here, from the innermost."""

    frames: list[FrameType]

    @staticmethod
    def below(entry: FrameType | None) -> "Callers":
        frames, frame = [], inspect.currentframe()
        while frame is not None and frame is not entry:
            frames.append(frame)
            frame = frame.f_back
        return Callers(frames if frame is not None else [])

    @functools.cached_property
    def own(self) -> list[FrameType]:
        return [frame for frame in self.frames if is_model_file(frame.f_code.co_filename)]

    @property
    def site(self) -> Site:
        return tuple((frame.f_code.co_filename, frame.f_lineno) for frame in reversed(self.own))

    @property
    def raises_otherwise(self) -> bool:
        """Whether the test is that of an `assert`, or of an `if` with a side that only raises."""
        return any(map(_is_assertion, (s for frame in self.own[:1] for s in _statements_at(frame))))

    @property
    def is_in_while(self) -> bool:
        return any(isinstance(s, ast.While) for frame in self.own for s in _statements_at(frame, whole=True))

    def reported(self, asserted: Any = None) -> list[FrameSummary]:
        """Return the model's frames from the outermost, less the helpers that were handed `asserted`.

        For `require(x.min() >= 0)` the line of interest is that call, and not the `assert` in `require`.
        """
        conditions = [
            asserted,
            *(f.f_locals.get("cond") for f in self.frames if "_check" in f.f_code.co_name),
        ]
        keys = {_identity(each) for each in conditions if each is not None and asserted is not None}
        own = list(self.own)
        while len(own) > 1 and keys & set(map(_identity, _arguments(own[0]))):
            own.pop(0)
        return [FrameSummary(f.f_code.co_filename, f.f_lineno, f.f_code.co_name) for f in reversed(own)]


def _identity(value: Any) -> int:
    """A symbolic number has several wrappers, and one node."""
    return id(value.node if type(value).__name__ == "SymBool" else value)


def _arguments(frame: FrameType) -> list[Any]:
    code = frame.f_code
    names = () if code.co_name == "forward" else code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return [frame.f_locals.get(name) for name in names]


def _is_assertion(statement: ast.stmt) -> bool:
    sides = (statement.body, statement.orelse) if isinstance(statement, ast.If) else ()
    return isinstance(statement, ast.Assert) or any(isinstance(s[-1], ast.Raise) for s in sides if s)


def _statements_at(frame: FrameType, whole: bool = False) -> list[ast.stmt]:
    """Return the statements whose test, or with `whole` whose body too, has the frame's line."""
    source = "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))
    spans = ((each, each if whole else each.test) for each in _tests_in(source))
    return [each for each, span in spans if span.lineno <= frame.f_lineno <= (span.end_lineno or 0)]


@functools.lru_cache(maxsize=32)
def _tests_in(source: str) -> list[ast.If | ast.While | ast.Assert]:
    try:
        return [
            each for each in ast.walk(ast.parse(source)) if isinstance(each, ast.If | ast.While | ast.Assert)
        ]
    except SyntaxError:  # The file has changed since it was imported, or is a notebook's cell.
        return []
