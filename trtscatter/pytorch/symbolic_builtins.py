"""`int()`, `float()` and `len()` that keep a number symbolic, and a `type()` that takes it for a plain one.

Python lets no object decide what these return. So a function that needs it gets a copy of its code in which
those calls go to the functions here. Only `type` is also replaced where it is passed as a value.
"""

import dis
import gc
import sys
from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack
from types import CodeType, FunctionType
from typing import Any

import torch

PLAIN_TYPES: dict[type, type] = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}


def _int(*args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and not kwargs and not torch.compiler.is_dynamo_compiling():
        if torch.is_tensor(args[0]):
            return args[0].long().item()
        if isinstance(args[0], torch.SymInt | torch.SymFloat):
            return torch.sym_int(args[0])
    return int(*args, **kwargs)


def _float(*args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and not torch.compiler.is_dynamo_compiling():
        number = args[0].item() if torch.is_tensor(args[0]) else args[0]
        if isinstance(number, torch.SymInt | torch.SymFloat):
            return torch.sym_float(number)
    return float(*args, **kwargs)


def _len(x: Any) -> Any:
    return x.shape[0] if torch.is_tensor(x) and x.dim() else len(x)


def _type(*args: Any, **kwargs: Any) -> Any:
    kind = type(*args, **kwargs)
    return kind if torch.compiler.is_dynamo_compiling() else PLAIN_TYPES.get(kind, kind)


class _LikeType(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return _type(*args, **kwargs)

    def __instancecheck__(cls, x: Any) -> bool:
        return isinstance(x, type)

    def __subclasscheck__(cls, kind: type) -> bool:
        return issubclass(kind, type)


class _Type(type, metaclass=_LikeType):
    """Stands in for `type` as a value too, as in `map(type, x.shape)` and `isinstance(x, type)`."""


_STAND_INS = {"int": _int, "float": _float, "len": _len, "type": _Type}
# `type` stays itself before these.
_ON_THE_CLASS = ("IS_OP", "COMPARE_OP", "LOAD_ATTR", "LOAD_METHOD")
# From Python 3.11 the argument of LOAD_GLOBAL is twice the name's position, and one more for a call.
_CALL_BITS = int(sys.version_info >= (3, 11))
_PREFIX = "_trtscatter_"


def keep_symbolic(codes: Iterable[CodeType], undo: ExitStack) -> bool:
    """Patch `int`, `float` and `len` in the functions with these codes; return whether any changed.

    The patch lasts from each function's next call until `undo` closes.
    """
    rewritten = {
        code: new for code in codes if (new := _rewritten(code, ("int", "float", "len"))) is not code
    }
    if not rewritten:
        return False
    gc.unfreeze()  # The search would miss whatever a server has frozen, and its sizes would become constants.
    holders = gc.get_referrers(*rewritten)
    functions = [each for each in holders if isinstance(each, FunctionType) and each.__code__ in rewritten]
    for function in functions:
        _patch(function, rewritten[function.__code__], undo)
    return bool(functions)


def report_plain_types(functions: Iterable[FunctionType], undo: ExitStack) -> None:
    """Patch `type` in these functions, until `undo` closes."""
    for function in functions:
        if (code := _rewritten(function.__code__, ("type",))) is not function.__code__:
            _patch(function, code, undo)


def _patch(function: FunctionType, code: CodeType, undo: ExitStack) -> None:
    undo.callback(setattr, function, "__code__", function.__code__)
    function.__code__ = code
    for name, stand_in in _STAND_INS.items():
        # The module may have a meaning of its own for the name.
        function.__globals__[_PREFIX + name] = function.__globals__.get(name, stand_in)
        undo.callback(function.__globals__.pop, _PREFIX + name, None)


def _rewritten(code: CodeType, builtins: Collection[str]) -> CodeType:
    """Redirect the calls of these builtins, in nested code too. Return `code` itself if it has none."""
    names, instructions = list(code.co_names), bytearray(code.co_code)
    steps = list(dis.get_instructions(code)) if any(name in names for name in builtins) else []
    for at, each in enumerate(steps):
        if each.opname != "LOAD_GLOBAL" or each.argval not in builtins or (each.arg or 0) > 255:
            continue
        if _is_called(steps[at:]) or (each.argval == "type" and steps[at + 1].opname not in _ON_THE_CLASS):
            if (name := _PREFIX + each.argval) not in names:
                names.append(name)
            if (argument := names.index(name) << _CALL_BITS | (each.arg or 0) & _CALL_BITS) < 256:
                instructions[each.offset + 1] = argument
    constants = tuple(_rewritten(x, builtins) if isinstance(x, CodeType) else x for x in code.co_consts)
    is_same = all(new is old for new, old in zip(constants, code.co_consts, strict=True))
    if is_same and instructions == code.co_code:
        return code
    return code.replace(co_code=bytes(instructions), co_names=tuple(names), co_consts=constants)


def _is_called(steps: Sequence[dis.Instruction]) -> bool:
    """Return whether the global that the first step loads is the function of a call."""
    if _CALL_BITS:
        return bool((steps[0].arg or 0) & _CALL_BITS)
    above = 0  # How many values lie on it in the stack.
    for step in steps[1:]:
        if step.opcode in dis.hasjrel + dis.hasjabs or (step.opname == "LOAD_METHOD" and not above):
            break
        if (above := above + dis.stack_effect(step.opcode, step.arg)) <= 0:
            return above == 0 and step.opname.startswith("CALL_FUNCTION")
    return False
