"""`int()` and `len()` that keep a size dynamic.

Python makes both return a plain number, whatever a tensor would like to give. So a function that needs it
gets a copy of its code in which those calls, and no other use of the two names, go to the functions here.
"""

import dis
import gc
from collections.abc import Iterable
from contextlib import ExitStack
from types import CodeType, FunctionType
from typing import Any

import torch


def _int(*args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and not kwargs and not torch.compiler.is_dynamo_compiling():
        if torch.is_tensor(args[0]):
            return args[0].long().item()
        if isinstance(args[0], torch.SymInt | torch.SymFloat):
            return torch.sym_int(args[0])
    return int(*args, **kwargs)


def _len(x: Any) -> Any:
    return x.shape[0] if torch.is_tensor(x) and x.dim() else len(x)


_STAND_INS = {"int": _int, "len": _len}
_PREFIX = "_trtscatter_"


def keep_symbolic(codes: Iterable[CodeType], undo: ExitStack) -> bool:
    """Patch `int` and `len` in the functions with these codes; return whether any changed.

    The patch lasts from each function's next call until `undo` closes.
    """
    rewritten = {code: new for code in codes if (new := _rewritten(code)) is not code}
    holders = gc.get_referrers(*rewritten) if rewritten else []
    functions = [each for each in holders if isinstance(each, FunctionType) and each.__code__ in rewritten]
    for function in functions:
        undo.callback(setattr, function, "__code__", function.__code__)
        function.__code__ = rewritten[function.__code__]
        for name, stand_in in _STAND_INS.items():
            # The module may have a meaning of its own for the name.
            function.__globals__[_PREFIX + name] = function.__globals__.get(name, stand_in)
            undo.callback(function.__globals__.pop, _PREFIX + name, None)
    return bool(functions)


def _rewritten(code: CodeType) -> CodeType:
    """Redirect the calls of `int` and `len`, in nested code too. Return `code` itself if it has none."""
    names, instructions = list(code.co_names), bytearray(code.co_code)
    for each in dis.get_instructions(code):
        # The argument is twice the name's position, and one more if the value is about to be called.
        if each.opname == "LOAD_GLOBAL" and each.argval in _STAND_INS and (each.arg or 0) % 2:
            if (name := _PREFIX + each.argval) not in names:
                names.append(name)
            if (argument := 2 * names.index(name) + 1) < 256:
                instructions[each.offset + 1] = argument
    constants = tuple(_rewritten(x) if isinstance(x, CodeType) else x for x in code.co_consts)
    is_same = all(new is old for new, old in zip(constants, code.co_consts, strict=True))
    if is_same and instructions == code.co_code:
        return code
    return code.replace(co_code=bytes(instructions), co_names=tuple(names), co_consts=constants)
