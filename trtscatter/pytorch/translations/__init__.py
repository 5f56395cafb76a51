"""Our own ONNX for the operators that PyTorch's exporter refuses or gets wrong.

A translation is the same for every target, and may use trtscatter's own operations; `fix` then adapts it.
Those of an operation with a file in `trtscatter.operations` are in that file.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch

from trtscatter.emit.torch_operators import FROM_TORCH, STANDARD_FROM
from trtscatter.pytorch import recurrence
from trtscatter.pytorch.translations import (
    bags,
    checks,
    division,
    functions,
    index_put,
    integers,
    layers,
    masked,
    runs,
    scatters,
    subscripts,
    tensors,
)

aten = torch.ops.aten

TABLE = {
    aten.scatter.src: scatters.scatter,
    aten.scatter.reduce: scatters.scatter,
    aten.scatter.value: scatters.scatter_value,
    aten.scatter.value_reduce: scatters.scatter_value,
    aten.scatter_add.default: scatters.scatter_add,
    aten.scatter_reduce.two: scatters.scatter_reduce,
    aten.index_add.default: scatters.index_add,
    aten.index_copy.default: scatters.index_copy,
    aten.index_fill.int_Scalar: scatters.index_fill,
    aten.index_fill.int_Tensor: scatters.index_fill,
    aten.index_reduce.default: scatters.index_reduce,
    aten.put.default: scatters.put,
    aten.index.Tensor: subscripts.index,
    aten.index_put.default: index_put.index_put,
    aten._unsafe_index_put.default: index_put.index_put,
    aten.masked_scatter.default: masked.masked_scatter,
    aten._is_all_true.default: masked.is_all_true,
    aten.embedding_bag.default: bags.embedding_bag,
    aten.embedding_bag.padding_idx: bags.padded_embedding_bag,
    aten._embedding_bag.default: bags.embedding_bag,
    aten._embedding_bag_forward_only.default: bags.embedding_bag,
    aten.unique_consecutive.default: runs.unique_consecutive,
    aten.div.Tensor_mode: division.divide,
    aten.div.Scalar_mode: division.divide,
    aten.floor_divide.default: division.floor_divide,
    aten.remainder.Tensor: division.remainder,
    aten.remainder.Scalar: division.remainder,
    aten.remainder.Scalar_Tensor: division.remainder,
    aten.__lshift__.Tensor: integers.shift_left,
    aten.__lshift__.Scalar: integers.shift_left,
    aten.bitwise_left_shift.Tensor: integers.shift_left,
    aten.bitwise_left_shift.Tensor_Scalar: integers.shift_left,
    aten.bitwise_left_shift.Scalar_Tensor: integers.shift_left,
    aten.__rshift__.Tensor: integers.shift_right,
    aten.__rshift__.Scalar: integers.shift_right,
    aten.bitwise_right_shift.Tensor: integers.shift_right,
    aten.bitwise_right_shift.Tensor_Scalar: integers.shift_right,
    aten.bitwise_right_shift.Scalar_Tensor: integers.shift_right,
    aten.add.Tensor: functions.add,
    aten.arange.start_step: functions.arange,
    aten.atan2.default: functions.atan2,
    aten.expm1.default: functions.expm1,
    aten.log1p.default: functions.log1p,
    aten.log_sigmoid.default: functions.log_sigmoid,
    aten.logaddexp.default: functions.logaddexp,
    aten.upsample_nearest1d.vec: layers.nearest,
    aten.upsample_nearest2d.vec: layers.nearest,
    aten.upsample_nearest3d.vec: layers.nearest,
    **recurrence.TRANSLATIONS,
    checks.check: checks.translate_check,
    operator.le: integers.at_most,
    operator.and_: integers.both,
    operator.or_: integers.either,
    torch._sym_sqrt: integers.square_root,
    integers.truncated_quotient: integers.translate_truncated_quotient,
    integers.step_function: integers.translate_step_function,
    integers.look_up: integers.translate_look_up,
}


def translation_table(opset: int) -> dict[Any, Callable[..., Any]]:
    """Return `TABLE` with the translations of `trtscatter.operations`, for the libraries that are loaded."""
    table = {**TABLE, aten.scaled_dot_product_attention.default: layers.attention(opset)}
    for name in FROM_TORCH:
        if name in STANDARD_FROM and opset >= STANDARD_FROM[name]:
            continue
        library, function, overload = name.split(".")
        if packet := getattr(getattr(torch.ops, library), function, None):
            table[getattr(packet, overload)] = _with_exporter(FROM_TORCH[name])
    return table


def _with_exporter(translate: Callable[..., Any]) -> Callable[..., Any]:
    def translation(*args: Any, **kwargs: Any) -> Any:
        return translate(tensors, *args, **kwargs)

    return translation
