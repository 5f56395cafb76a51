"""Recording which of a trace's assumptions about sizes come from the model's own Python.

PyTorch keeps one list of guards. Most come from inside its operations, and choose a memory layout or a
shortcut. One from `if n % 2` or `int(n * 0.7)` in the model means that the graph lacks the other outcomes.
"""

import inspect
import linecache
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias
from unittest import mock

import sympy
import torch
from torch.fx.experimental.sym_node import SymNode

from trtscatter.findings import SourceLine
from trtscatter.pytorch.failures import is_model_file
from trtscatter.pytorch.sizes.operator_guards import OPERATION_FRAMES, is_about_layout

# "branch": Python took one side of a test. "frozen": it took the example's number for a size.
# "required": `torch._check`, where the module raises. "not empty": it asked whether a size is 0. PyTorch's
# symbols are positive, so sympy cannot hold that condition, and the guard has the size in its place.
# "layout": one of PyTorch's operators chose a memory layout.
Kind: TypeAlias = Literal["branch", "frozen", "required", "not empty", "layout"]

_KINDS: dict[str, Kind] = {
    "guard_bool": "branch",
    "guard_int": "frozen",
    "guard_float": "frozen",
    "expect_true": "required",
}
_COMPARISONS = {name: getattr(sympy, name.title()) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_TORCH = Path(torch.__file__).parent
# A guard inside one of these is PyTorch's own, whoever called it.
_OPERATION_FILES = (str(_TORCH / "nn"), str(_TORCH / "onnx"), str(_TORCH / "_subclasses"), "<eval_with_key")
# Where TorchDynamo, which traces the branches of `torch.cond`, decides a test of the model's.
_DYNAMO_TEST = (str(_TORCH / "_dynamo" / "variables" / "tensor.py"), "evaluate_expr")


@dataclass(frozen=True)
class Guard:
    condition: Any
    kind: Kind
    source: SourceLine | None = field(default=None, compare=False)


@contextmanager
def recorded_guards() -> Iterator[dict[Any, list[Guard]]]:
    """Record the guards of the model's own code and of layouts, in order, by each trace's `ShapeEnv`."""
    found: dict[Any, list[Guard]] = {}

    def recording(decide: Callable[..., Any], kind: Kind) -> Callable[..., Any]:
        def decided(node: SymNode, *args: Any) -> Any:
            asked = node.expr
            if not asked.free_symbols:
                return decide(node, *args)
            if (caller := model_caller()) is None:
                is_known = kind == "branch" and node.hint is not None
                if not is_known or not is_about_layout(condition := asked if node.hint else ~asked):
                    return decide(node, *args)
                # PyTorch is not told, so that no later step can rely on the answer.
                found.setdefault(node.shape_env, []).append(Guard(condition, "layout"))
                return bool(node.hint)
            with _keeping_symbols_apart(node):
                outcome = decide(node, *args)
            condition = sympy.Eq(asked, outcome) if kind == "frozen" else asked if outcome else ~asked
            found.setdefault(node.shape_env, []).append(Guard(condition, kind, *caller))
            return outcome

        return decided

    def watching(compare: Callable[..., Any], relation: Any) -> Callable[..., Any]:
        def compared(node: SymNode, other: SymNode) -> Any:
            result = compare(node, other)
            if not result.expr.free_symbols and (caller := model_caller()) is not None:
                sizes = _deciding_when_empty(relation, node.expr, other.expr, result.expr)
                found.setdefault(node.shape_env, []).extend(Guard(s, "not empty", *caller) for s in sizes)
            return result

        return compared

    with ExitStack() as undo:
        for name, relation in _COMPARISONS.items():
            undo.enter_context(mock.patch.object(SymNode, name, watching(getattr(SymNode, name), relation)))
        for name, kind in _KINDS.items():
            undo.enter_context(mock.patch.object(SymNode, name, recording(getattr(SymNode, name), kind)))
        yield found


def _deciding_when_empty(relation: Any, left: Any, right: Any, outcome: Any) -> Iterator[Any]:
    """Yield each symbol that, set to 0, may change the outcome that a comparison has at positive sizes."""
    for symbol in left.free_symbols | right.free_symbols:
        with suppress(ZeroDivisionError):
            if relation(*(side.xreplace({symbol: sympy.Integer(0)}) for side in (left, right))) != outcome:
                yield symbol


def _keeping_symbols_apart(node: SymNode) -> AbstractContextManager[Any]:
    """Stop PyTorch from substituting `2 * m` for `n` after `n == 2 * m`, which would erase the test.

    After `n == m` it may substitute: the two axes then get one name, which TensorRT enforces.
    """
    symbols = node.expr.free_symbols
    is_derived = len(symbols) > 1 and not all(side.is_Symbol for side in node.expr.args)
    if not is_derived or any(map(node.shape_env.is_unbacked_symint, symbols)):
        return nullcontext()
    return mock.patch.object(node.shape_env, "_maybe_guard_rel", lambda condition: None)


def shape_environment(inputs: Mapping[str, Any]) -> Any:
    """The `ShapeEnv` of the trace that has these inputs. None if no size of theirs is dynamic."""
    sizes = (size for x in inputs.values() for size in (x.shape if torch.is_tensor(x) else [x]))
    return next((size.node.shape_env for size in sizes if isinstance(size, torch.SymInt)), None)


def model_caller() -> list[SourceLine] | None:
    """Return the model's line that is testing a size, in a list that is empty under TorchDynamo.

    Return None if the test is made inside an operation of PyTorch.
    """
    frame = inspect.currentframe()
    while frame is not None:
        file, function = frame.f_code.co_filename, frame.f_code.co_name
        if function in OPERATION_FRAMES or file.startswith(_OPERATION_FILES):
            return None
        if (file, function) == _DYNAMO_TEST:
            return []
        if is_model_file(file):
            code = linecache.getline(file, frame.f_lineno).strip()
            return [SourceLine(file=file, line=frame.f_lineno, code=code)]
        frame = frame.f_back
    return None
