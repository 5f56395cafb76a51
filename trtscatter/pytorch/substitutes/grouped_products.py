"""Our GroupedMatMul as an operator of PyTorch's, and the grouped products that it stands in for."""

from typing import Any

import torch

from trtscatter.pytorch.substitutes.search import assume_valid_offsets, offsets_passed

_SCHEMA = "(Tensor rows, Tensor matrices, Tensor groups) -> Tensor"


def _result_for(rows: Any, matrices: Any, groups: Any) -> Any:
    return rows.new_zeros(rows.shape[0], matrices.shape[2])


def _on_real_tensors(rows: Any, matrices: Any, groups: Any) -> Any:
    """Run the operator, for a test in `forward` of a value that depends on it."""
    products = _result_for(rows, matrices, groups)
    for group, matrix in enumerate(matrices):
        products[groups == group] = rows[groups == group] @ matrix
    return products


torch.library.custom_op(
    "trtscatter::grouped_matmul", _on_real_tensors, mutates_args=(), schema=_SCHEMA
).register_fake(_result_for)
grouped_matmul = torch.ops.trtscatter.grouped_matmul.default


def _grouped_mm(input: Any, mat2: Any, offs: Any = None, bias: Any = None, out_dtype: Any = None) -> Any:
    """Stand in for `torch._grouped_mm`. `offs` has the end of each group, on the operand with two axes.

    PyTorch leaves the rows past the last group undefined. Here they are zeros.
    """
    if bias is not None:
        raise RuntimeError("grouped_mm takes no bias")
    left, right = input.to(out_dtype or input.dtype), mat2.to(out_dtype or input.dtype)
    if offs is None:
        return torch.bmm(left, right)
    if left.dim() == 3:
        return _grouped_mm(right.mT, left.mT, offs).mT
    length = left.shape[right.dim() == 2]
    assume_valid_offsets(offs, length)
    groups = offsets_passed(offs, length)
    if right.dim() == 3:
        return grouped_matmul(left, right, groups)
    # The summed axis is split, so each group has a result of full size.
    is_own = groups == torch.arange(offs.shape[0], device=offs.device)[:, None]
    return torch.where(is_own[:, None], left, 0) @ torch.where(is_own[..., None], right, 0)


def table() -> dict[Any, Any]:
    found: dict[Any, Any] = dict.fromkeys(
        (torch._grouped_mm, torch.ops.aten._grouped_mm, torch.ops.aten._grouped_mm.default), _grouped_mm
    )
    # The operator of transformers for where PyTorch's has no kernel, if that library is loaded.
    if fallback := getattr(torch.ops.transformers, "grouped_mm_fallback", None):
        found |= dict.fromkeys(
            (fallback, fallback.default), lambda input, weight, offs: _grouped_mm(input, weight, offs)
        )
    return found
