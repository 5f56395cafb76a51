"""`1.0 - mask` and its like, of an integer tensor. The exporter cannot promote a tensor that comes second."""

from functools import partial
from typing import Any

import torch

_FLOATS = (float, torch.SymFloat)


def _promoted(function: Any, *args: Any, **kwargs: Any) -> Any:
    if any(isinstance(each, _FLOATS) for each in args[:2]):
        args = (*(_as_float(each) for each in args[:2]), *args[2:])
    return function(*args, **kwargs)


def _as_float(operand: Any) -> Any:
    is_integer = torch.is_tensor(operand) and not (operand.is_floating_point() or operand.is_complex())
    return operand.to(torch.get_default_dtype()) if is_integer else operand


TABLE: dict[Any, Any] = {
    function: partial(_promoted, function)
    for function in (
        *(torch.Tensor.__rsub__, torch.rsub, torch.sub, torch.subtract),
        *(torch.Tensor.__rfloordiv__, torch.floor_divide, torch.div, torch.divide, torch.true_divide),
    )
}
