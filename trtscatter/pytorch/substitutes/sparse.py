"""The sparse matrices that `forward` builds, which neither PyTorch's tracer nor ONNX has.

The model's code holds a dense stand-in of the same shape and type. Each call on that is answered from the
matrix's entries, or refused, so the stand-in's values reach no result.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakIdKeyDictionary

from trtscatter.pytorch.assertions import assume
from trtscatter.pytorch.substitutes.bin_counts import bin_count
from trtscatter.pytorch.substitutes.compressed import to_indices
from trtscatter.pytorch.substitutes.sparse_algebra import SparseMatrix

# What the stand-in answers as the matrix would.
_OUTLINE = {"shape", "size", "dim", "ndim", "numel", "dtype", "device", "is_cuda", "is_floating_point"}
_OUTLINE |= {"requires_grad", "__len__", "__hash__"}


class SparseTensors(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._matrices = WeakIdKeyDictionary()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            return function(*args, **kwargs)
        if self._matrices and any(map(self._is_stand_in, pytree.tree_leaves((args, kwargs)))):
            result = self._on_matrices(function, args, kwargs)
        elif function not in _MAKERS or (result := _MAKERS[function](*args, **kwargs)) is NotImplemented:
            return function(*args, **kwargs)
        if not isinstance(result, SparseMatrix):
            return result
        self._matrices[stand_in := result.values.new_zeros([]).expand(result.shape)] = result
        return stand_in

    def refuse_returned(self, module: Any, args: Any, result: Any) -> None:
        """A forward hook. A stand-in would be exported as an output of zeros."""
        if not torch.compiler.is_dynamo_compiling() and any(
            map(self._is_stand_in, pytree.tree_leaves(result))
        ):
            raise NotImplementedError("the return of a sparse tensor cannot be traced")

    def _is_stand_in(self, x: Any) -> bool:
        return torch.is_tensor(x) and x in self._matrices

    def _on_matrices(self, function: Any, args: Any, kwargs: Any) -> Any:
        name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        if name in _OUTLINE:
            return function(*args, **kwargs)
        args, kwargs = pytree.tree_map_only(torch.Tensor, lambda x: self._matrices.get(x, x), (args, kwargs))
        if name not in _OPERATIONS or (result := _OPERATIONS[name](*args, **kwargs)) is NotImplemented:
            raise NotImplementedError(f"`{name}` of a sparse tensor cannot be traced")
        return result


def _from_coo(
    indices: Any = None,
    values: Any = None,
    size: Any = None,
    *,
    dtype: Any = None,
    is_coalesced: bool | None = None,
    **_: Any,
) -> Any:
    if not torch.is_tensor(indices) or not torch.is_tensor(values) or (len(indices), values.dim()) != (2, 1):
        return NotImplemented
    rows, columns = indices.long()
    shape = (bin_count(rows), bin_count(columns)) if size is None else (size[0], size[1])
    for index, length in zip((rows, columns), shape, strict=True):
        assume((index >= 0) & (index < length), "each entry lies inside its sparse matrix", "index")
    return SparseMatrix(
        rows, columns, values.to(dtype or values.dtype), shape, is_coalesced=bool(is_coalesced)
    )


def _from_csr(crow_indices: Any, col_indices: Any, values: Any, size: Any = None, **options: Any) -> Any:
    if not all(torch.is_tensor(x) and x.dim() == 1 for x in (crow_indices, col_indices, values)):
        return NotImplemented
    size = (crow_indices.shape[0] - 1, bin_count(col_indices)) if size is None else size
    matrix = _from_coo(to_indices(crow_indices, col_indices), values, size, **options)
    torch._check(
        crow_indices.shape[0] == size[0] + 1, lambda: "CSR has one offset for each row, and one more"
    )
    return replace(matrix, layout=torch.sparse_csr, is_coalesced=True, offsets=crow_indices.long())


def _from_csc(ccol_indices: Any, row_indices: Any, values: Any, size: Any = None, **options: Any) -> Any:
    matrix = _from_csr(ccol_indices, row_indices, values, size and size[::-1], **options)
    return matrix if matrix is NotImplemented else matrix.transposed()


def _converted(x: Any, sparse_dim: int = 2, *, layout: Any = None, **options: Any) -> Any:
    if sparse_dim != 2 or layout not in (None, *_LAYOUTS.values()) or any(options.values()):
        return NotImplemented
    if not isinstance(x, SparseMatrix):
        if x.dim() != 2 or x.layout != torch.strided:
            return NotImplemented
        rows, columns = x.nonzero().unbind(1)
        x = SparseMatrix(rows, columns, x[rows, columns], (x.shape[0], x.shape[1]), is_coalesced=True)
    return x.in_layout(layout or torch.sparse_coo)


def _product(left: Any, right: Any, reduce: str = "sum") -> Any:
    if isinstance(left, SparseMatrix):
        if isinstance(right, SparseMatrix):
            return left.times_sparse(right)
        return left.times_dense(right, reduce) if right.dim() <= 2 else NotImplemented
    return right.transposed().times_dense(left.t()).t() if left.dim() <= 2 else NotImplemented


def _index_select(input: Any, dim: int, index: Any) -> Any:
    if dim % 2:
        return _index_select(input.transposed(), 0, index).transposed()
    is_inside = (index >= -input.shape[0]) & (index < input.shape[0])
    assume(is_inside, "each selected index lies inside its sparse matrix", "index")
    return input.selected_rows(torch.where(index < 0, index + input.shape[0], index).long())


def _scaled(input: Any, other: Any) -> Any:
    return replace(input, values=input.values * other) if isinstance(other, int | float) else NotImplemented


_LAYOUTS = {"coo": torch.sparse_coo, "csr": torch.sparse_csr, "csc": torch.sparse_csc}
_CONVERSIONS: dict[str, Callable[..., Any]] = {
    "to_sparse": _converted,
    **{f"to_sparse_{name}": partial(_converted, layout=layout) for name, layout in _LAYOUTS.items()},
}
_MAKERS: dict[Any, Callable[..., Any]] = {
    torch.sparse_coo_tensor: _from_coo,
    torch.sparse_csr_tensor: _from_csr,
    torch.sparse_csc_tensor: _from_csc,
    **{getattr(torch.Tensor, name): convert for name, convert in _CONVERSIONS.items()},
}
# By the name of the function, the method or the property.
_OPERATIONS: dict[str, Callable[..., Any]] = {
    **_CONVERSIONS,
    **dict.fromkeys(("mm", "mv", "matmul", "__matmul__", "spmm", "_sparse_mm"), _product),
    **dict.fromkeys(("mul", "__mul__", "__rmul__"), _scaled),
    **dict.fromkeys(("t", "T", "mT"), SparseMatrix.transposed),
    **dict.fromkeys(("indices", "_indices"), lambda m: torch.stack([m.rows, m.columns])),
    **dict.fromkeys(("values", "_values"), lambda m: m.values),
    "transpose": lambda m, dim0, dim1: m.transposed() if (dim0 - dim1) % 2 else m,
    "index_select": _index_select,
    "coalesce": SparseMatrix.coalesced,
    "_coalesced_": lambda m, coalesced: replace(m, is_coalesced=coalesced),
    "to_dense": lambda m, dtype=None, masked_grad=None: m.dense(),
    "detach": lambda m: replace(m, values=m.values.detach()),
    "row_indices": lambda m: m.rows,
    "col_indices": lambda m: m.columns,
    "crow_indices": SparseMatrix.row_offsets,
    "ccol_indices": lambda m: m.transposed().row_offsets(),
    "_nnz": lambda m: m.values.shape[0],
    "layout": lambda m: m.layout,
    "is_coalesced": lambda m: m.is_coalesced,
    "is_sparse": lambda m: m.layout == torch.sparse_coo,
    "is_sparse_csr": lambda m: m.layout == torch.sparse_csr,
}
