"""Binary search, unrolled so that TensorRT fuses it."""

import torch
from onnxscript import opset18 as op

from trtscatter.pytorch.translations import tensors as t
from trtscatter.pytorch.translations.tensors import INT32, INT64, Tensor

# Enough steps for any length that TensorRT takes.
MOST_STEPS = 31


@torch.library.custom_op("trtscatter::bisect", mutates_args=())
def _operator(ascending: torch.Tensor, values: torch.Tensor, right: bool, steps: int) -> torch.Tensor:
    """`searchsorted` in rows shorter than `2**steps`. A translation cannot see that bound in a shape."""
    return torch.searchsorted(ascending, values, right=right)


@_operator.register_fake
def _result(ascending: torch.Tensor, values: torch.Tensor, right: bool, steps: int) -> torch.Tensor:
    return values.new_empty(values.shape, dtype=torch.int64)


def bisect(ascending: Tensor, values: Tensor, right: bool, steps: int) -> Tensor:
    """Emit `steps` steps of binary search.

    They probe where PyTorch does, so the two agree even on NaN and on unsorted rows.
    """
    ascending, values = t.widened(ascending), t.widened(values)
    *batch, length = t.sizes(ascending)
    # The sum of two positions must fit.
    dtype = INT32 if steps < MOST_STEPS else INT64
    # A search that has ended may probe one place past the row.
    padded = op.Concat(ascending, t.full([*batch, 1], 0, ascending.dtype), axis=-1)
    low, high = t.full(t.sizes(values), 0, dtype), t.scalar(length, dtype)
    one, two = t.scalar(1, dtype), t.scalar(2, dtype)
    for _ in range(steps):
        middle = op.Div(op.Add(low, high), two)
        probed = op.GatherElements(padded, middle, axis=-1) if batch else op.Gather(padded, middle, axis=0)
        is_past = op.Greater(probed, values) if right else op.GreaterOrEqual(probed, values)
        low, high = op.Where(is_past, low, op.Min(op.Add(middle, one), high)), op.Where(is_past, middle, high)
    return op.Cast(low, to=INT64)
