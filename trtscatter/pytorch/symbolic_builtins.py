"""`int()`, `float()` and `len()` that keep a number symbolic, and a `type()` that takes it for a plain one.

Python lets no object decide what these return. So a function that needs it gets a copy of its code in which
those calls, and no other use of the names, go to the functions here.
"""

import dis
import gc
from collections.abc import Collection, Iterable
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


_STAND_INS = {"int": _int, "float": _float, "len": _len, "type": _type}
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
    for each in dis.get_instructions(code) if any(name in names for name in builtins) else ():
        # The argument is twice the name's position, and one more if the value is about to be called.
        if each.opname == "LOAD_GLOBAL" and each.argval in builtins and (each.arg or 0) % 2:
            if (name := _PREFIX + each.argval) not in names:
                names.append(name)
            if (argument := 2 * names.index(name) + 1) < 256:
                instructions[each.offset + 1] = argument
    constants = tuple(_rewritten(x, builtins) if isinstance(x, CodeType) else x for x in code.co_consts)
    is_same = all(new is old for new, old in zip(constants, code.co_consts, strict=True))
    if is_same and instructions == code.co_code:
        return code
    return code.replace(co_code=bytes(instructions), co_names=tuple(names), co_consts=constants)
