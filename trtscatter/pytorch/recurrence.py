"""`LSTM` and `GRU` on sequences whose number or length is dynamic.

PyTorch finds their shapes by tracing a loop, which fixes the length or tests the batch for 1. An operator of
ours has the shapes written out, and the same ONNX.
"""

from functools import partial
from typing import Any

import torch
from onnxscript.function_libs.torch_lib.ops.core import aten_gru, aten_lstm

_OPTIONS = "bool has_biases, int num_layers, float dropout, bool train, bool bidirectional, bool batch_first"


def _define(function: Any, state: str, results: str) -> Any:
    schema = f"(Tensor input, {state} hx, Tensor[] params, {_OPTIONS}) -> ({results})"

    def run(*args: Any) -> Any:
        return tuple(each.contiguous() for each in function(*args))

    name = f"trtscatter::{function.__name__}"
    torch.library.custom_op(name, run, mutates_args=(), schema=schema).register_fake(_outlines)
    return getattr(torch.ops.trtscatter, function.__name__).default


def _outlines(input: Any, hx: Any, *rest: Any) -> tuple[Any, ...]:
    states, is_bidirectional = [hx] if torch.is_tensor(hx) else hx, rest[-2]
    output = input.new_empty([*input.shape[:2], states[0].shape[2] * (1 + is_bidirectional)])
    return output, *(state.new_empty(state.shape) for state in states)


_LSTM = _define(torch.lstm, "Tensor[]", "Tensor, Tensor, Tensor")
_GRU = _define(torch.gru, "Tensor", "Tensor, Tensor")


def _recur(function: Any, ours: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
    # A packed sequence has two axes. Our operators have no gradient, and ONNX's LSTM has no projection.
    is_plain = input.dim() == 3 and not kwargs and not input.requires_grad
    is_plain = is_plain and (torch.is_tensor(args[0]) or args[0][0].shape[2] == args[0][1].shape[2])
    is_ours = is_plain and not all(isinstance(size, int) for size in input.shape)
    return (ours if is_ours else function)(input, *args, **kwargs)


SUBSTITUTES = {torch.lstm: partial(_recur, torch.lstm, _LSTM), torch.gru: partial(_recur, torch.gru, _GRU)}
TRANSLATIONS = {_LSTM: aten_lstm, _GRU: aten_gru}
