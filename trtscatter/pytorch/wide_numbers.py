"""Python numbers that keep their digits where they meet a float64 or an integer tensor.

The exporter's translations say `Cast(number)` or `CastLike(number, x)`, and it makes a float32 of a number
that no other operand gives a type. So `masked_fill`, `full`, `clamp` and many more would round it first.
"""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import onnx_ir as ir
import torch
from torch.onnx._internal.exporter import _building, _core
from torch.utils import _pytree as pytree

from trtscatter.pytorch.translations import tensors as t

_translate_call = _core._handle_call_function_node_with_lowering
_WHOLE = (torch.int32, torch.int64)
# Translations that are ONNX functions, which take their numbers as float32. None of them branches, so their
# Python can be traced instead.
_SCRIPTED = {
    f"aten_{name}" for name in ("addbmm", "addcdiv", "addcmul", "addmv", "fill", "hardtanh", "softplus")
}


@contextmanager
def numbers_with_all_digits() -> Iterator[None]:
    with mock.patch.object(_core, "_handle_call_function_node_with_lowering", _translate):
        yield


def _translate(model: ir.Model, node: torch.fx.Node, *args: Any, **kwargs: Any) -> None:
    results, operands = _types([node]), _types(node.all_input_nodes)
    is_wide = torch.float64 in results | operands or (results and results.issubset(_WHOLE))
    with mock.patch.object(_building, "OpRecorder", _WideRecorder if is_wide else _building.OpRecorder):
        _translate_call(model, node, *args, **kwargs)


def _types(nodes: Sequence[torch.fx.Node]) -> set[torch.dtype]:
    values = pytree.tree_leaves([node.meta.get("val") for node in nodes])
    return {value.dtype for value in values if isinstance(value, torch.Tensor)}


class _WideRecorder(_building.OpRecorder):
    """Records a number in the type that it is cast to, or else as float64."""

    def eval(self, schema: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        is_like_tensor = schema.name == "CastLike" and isinstance(args[1], ir.Value)
        if (len(args) == 1 or is_like_tensor) and isinstance(args[0], float):
            dtype = args[1].dtype if is_like_tensor else kwargs.get("to")
            args = (t.scalar(args[0], ir.DataType(dtype or ir.DataType.DOUBLE)), *args[1:])
        return super().eval(schema, args, kwargs)

    def eval_function(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if function.name not in _SCRIPTED:
            return super().eval_function(function, args, kwargs)
        call = inspect.signature(function.function).bind(*args, **kwargs)
        call.apply_defaults()
        return function.function(
            *(x if isinstance(x, ir.Value) else t.scalar(x, args[0].dtype) for x in call.args)
        )
