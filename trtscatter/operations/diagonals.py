"""PyTorch's `diagonal_scatter`, which is also how it traces a write to `x.diagonal()`, as a Where."""

from typing import Any

from trtscatter.emit.builder import INT64
from trtscatter.emit.torch_operators import FROM_TORCH, Exporter


@FROM_TORCH.of("aten.diagonal_scatter.default")
def _from_torch(t: Exporter, self: Any, src: Any, offset: Any = 0, dim1: int = 0, dim2: int = 1) -> Any:
    op, rank = t.op, t.rank(self)
    axes = dim1 % rank, dim2 % rank
    order = [*(axis for axis in range(rank) if axis not in axes), *axes]
    rows, columns = (t.arange(t.size(self, axis)) for axis in axes)
    shift, zero = t.scalar(offset, INT64), t.scalar(0, INT64)
    # Each row fetches its element of the diagonal. A spare one serves where the diagonal is empty.
    values = op.Cast(src, to=t.work_type(self.dtype))
    values = op.Concat(values, t.full([*t.sizes(src)[:-1], 1], 0, t.work_type(self.dtype)), axis=-1)
    places = op.Min(op.Max(op.Add(rows, op.Min(shift, zero)), zero), t.scalar(t.size(src, rank - 2), INT64))
    fetched = t.unsqueeze(op.Gather(values, places, axis=rank - 2), [-1])
    is_diagonal = op.Equal(t.unsqueeze(op.Add(rows, shift), [1]), columns)
    result = op.Where(is_diagonal, fetched, t.transpose(t.widened(self), order))
    return t.narrowed(t.transpose(result, [order.index(axis) for axis in range(rank)]), self.dtype)
