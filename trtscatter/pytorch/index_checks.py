"""What is checked on the host before an indexing operation runs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from trtscatter.findings import Finding
from trtscatter.pytorch import minlength
from trtscatter.pytorch.failures import finding_here
from trtscatter.rules.export.modules import BAD_INDEX, BAD_SOURCE, INDEX_TYPE, MIXED_DEVICES

_ALONG_AXIS = {
    *("gather", "scatter", "scatter_add", "scatter_reduce"),
    *("index_select", "index_add", "index_copy", "index_fill", "index_reduce"),
}
_SUBSCRIPTS = {"index", "index_put", "index_put_impl", "unsafe_index", "unsafe_index_put"}
_TABLES = {"embedding", "embedding_bag", "embedding_bag_forward_only", "embedding_renorm"}
_FLAT = {"take", "put"}
_SLICE_WRITERS = {"index_copy", "index_add", "index_reduce"}
_ONLY_INT64 = {"index_copy", "index_fill", *_FLAT}
_TAKE_NEGATIVES = {"index_fill", *_SUBSCRIPTS, *_FLAT}
REFUSE_NEGATIVES = {*_ALONG_AXIS, *_TABLES} - _TAKE_NEGATIVES
_SPARSE = {
    *("convert_indices_from_coo_to_csr", "convert_indices_from_csr_to_coo"),
    *("sparse_coo_tensor_with_dims_and_tensors", "sparse_compressed_tensor"),
}
CHECKED = {
    *(*_ALONG_AXIS, *_SUBSCRIPTS, *_TABLES, *_FLAT, *_SPARSE),
    *("bincount", "masked_scatter", "segment_reduce"),
}

_ANY_SIZE = torch.iinfo(torch.int64).max
_MASK_TYPES = (torch.bool, torch.uint8)


@dataclass(frozen=True)
class _IndexUse:
    """One index, and the size that it must stay below."""

    index: Any
    size: int
    place: str


def first_finding(name: str, operands: Mapping[str, Any]) -> Finding | None:
    """Return the first finding on an operator's operands, or None.

    `name` has no underscores at its ends, and `operands` are keyed as in the operator's schema.
    """
    if name == "bincount":
        return _devices(name, operands["self"], operands) or _bincount(operands)
    if name == "segment_reduce":
        return _segments(name, operands)
    if name in _SPARSE:
        return next(filter(None, _sparse(name, operands)), None)
    data = operands["weight" if name in _TABLES and "weight" in operands else "self"]
    uses = list(_uses(name, data, operands))
    return (
        _devices(name, data, operands)
        or next(filter(None, (_type(name, use.index) for use in uses)), None)
        or (_source(name, data, operands) if name in _SLICE_WRITERS else None)
        or next(filter(None, (_range(name, data, use) for use in uses)), None)
        or (_offsets(name, operands) if "offsets" in operands else None)
    )


def library_finding(name: str, operands: Mapping[str, Any]) -> Finding | None:
    """Check the operands of a torch_scatter operator, which checks none itself. Offsets come as `index`."""
    src, index, out = operands["src"], operands["index"], operands["out"]
    axis = operands.get("dim", index.dim() - 1)
    if not -src.dim() <= axis < src.dim():
        return None
    if name.endswith("csr"):
        is_gather = name == "gather_csr"
        rows = out if is_gather else src
        bound = _ANY_SIZE if rows is None else rows.shape[axis] + 1
        use = _IndexUse(index, bound, "the offsets")
    else:
        bins = src if name == "gather_coo" else out
        bound = operands.get("dim_size") if bins is None else bins.shape[axis]
        use = _IndexUse(index, _ANY_SIZE if bound is None else bound, f"axis {axis % src.dim()}")
    return (
        _devices(name, src, operands)
        or _range(name, src, use)
        or (None if name.startswith("scatter") else _order(name, index, name.endswith("csr")))
    )


def _uses(name: str, data: Any, operands: Mapping[str, Any]) -> Iterator[_IndexUse]:
    shape = list(data.shape) or [1]
    if name in _ALONG_AXIS and -len(shape) <= (axis := operands["dim"]) < len(shape):
        yield _IndexUse(operands["index"], shape[axis], f"axis {axis % len(shape)}")
    elif name in _TABLES:
        yield _IndexUse(operands["indices"], shape[0], "the rows")
        if "offsets" in operands:
            yield _IndexUse(operands["offsets"], operands["indices"].numel() + 1, "the offsets")
    elif name in _FLAT:
        yield _IndexUse(operands["index"], data.numel(), "the elements")
    elif name in _SUBSCRIPTS:
        axis = 0
        for index in operands["indices"]:
            is_mask = index is not None and index.dtype in _MASK_TYPES
            if index is not None and not is_mask and axis < data.dim():
                yield _IndexUse(index, shape[axis], f"axis {axis}")
            axis += index.dim() if is_mask else 1


def _devices(name: str, data: Any, operands: Mapping[str, Any]) -> Finding | None:
    for role, given in operands.items():
        for tensor in given if isinstance(given, list | tuple) else [given]:
            if not torch.is_tensor(tensor) or tensor.device == data.device:
                continue
            is_subscript = name in _SUBSCRIPTS and role == "indices"
            if tensor.is_cpu and (is_subscript or (role in ("value", "values") and tensor.dim() == 0)):
                continue
            role = "index" if is_subscript else role
            message = f"the {role} of {name} is on {tensor.device}, but its data is on {data.device}"
            return finding_here(MIXED_DEVICES, "error", message)
    return None


def _type(name: str, index: Any) -> Finding | None:
    allowed = [torch.int64] if name in _ONLY_INT64 else [torch.int64, torch.int32]
    if index.dtype in allowed or (not index.numel() and name.startswith(("gather", "scatter"))):
        return None
    wanted = " or ".join(map(_type_name, allowed))
    return finding_here(
        INDEX_TYPE, "error", f"the index of {name} is {_type_name(index.dtype)}, not {wanted}"
    )


def _source(name: str, data: Any, operands: Mapping[str, Any]) -> Finding | None:
    source, axis, count = operands["source"], operands["dim"], operands["index"].numel()
    if not -data.dim() <= axis < data.dim() or operands["index"].dim() > 1:
        return None
    wanted = list(data.shape)
    wanted[axis] = count
    if (list(source.shape) or [1]) == wanted:
        return None
    fault = f"rank {source.dim()}, not {data.dim()}" if source.dim() != data.dim() else "the wrong shape"
    return finding_here(
        BAD_SOURCE,
        "error",
        f"the source of {name} has {fault}: it is {list(source.shape)} and must be {wanted}",
        f"the destination is {list(data.shape)}, and the index names {count} slices of its axis {axis}",
    )


def _range(name: str, data: Any, use: _IndexUse) -> Finding | None:
    low = -use.size if name in _TAKE_NEGATIVES else 0
    if (outside := _outside(use.index, low, use.size)) is None:
        return None
    value, detail = outside
    message = f"index {value} is outside [{low}, {use.size}) on {use.place} of {name}"
    return finding_here(BAD_INDEX, "error", message, detail, f"the data is {list(data.shape)}")


def _offsets(name: str, operands: Mapping[str, Any]) -> Finding | None:
    """Check the offsets of `embedding_bag`. PyTorch does not, and may crash on bad ones."""
    offsets = operands["offsets"].flatten()
    if operands["indices"].numel() and len(offsets) <= int(operands.get("include_last_offset", False)):
        return finding_here(BAD_INDEX, "error", f"the offsets of {name} make no bag for its indices")
    count = operands["indices"].numel()
    # PyTorch's kernels disagree on whether the indices after such an offset belong to the last bag.
    if operands.get("include_last_offset") and len(offsets) and (last := int(offsets[-1])) < count:
        message = f"the last offset of {name} is {last}, not {count}, the number of its indices"
        return _order(name, offsets) or finding_here(BAD_INDEX, "error", message)
    return _order(name, offsets)


def _segments(name: str, operands: Mapping[str, Any]) -> Finding | None:
    """Check the offsets or lengths of `segment_reduce`. PyTorch checks no offsets, nor `unsafe` lengths."""
    data, offsets, lengths = operands["data"], operands.get("offsets"), operands.get("lengths")
    if offsets is None and lengths is not None:
        offsets = lengths.cumsum(-1)
    if offsets is None or not 0 < offsets.dim() <= data.dim():
        return None
    use = _IndexUse(offsets, data.shape[offsets.dim() - 1] + 1, "the offsets")
    return _devices(name, data, operands) or _range(name, data, use) or _order(name, offsets)


def _sparse(name: str, operands: Mapping[str, Any]) -> Iterator[Finding | None]:
    """Check the indices of a sparse matrix. PyTorch trusts them, and writes outside its buffers."""
    size = operands.get("size")
    if name == "convert_indices_from_coo_to_csr":
        index = operands["self"]
        yield _range(name, index, _IndexUse(index, operands["size"], "the rows"))
        yield _order(name, index.flatten(), are_offsets=False)
    elif name == "convert_indices_from_csr_to_coo":
        yield from _compressed(name, operands["crow_indices"], operands["col_indices"])
    elif name == "sparse_compressed_tensor":
        name, offsets, index = "a sparse matrix", operands["compressed_indices"], operands["plain_indices"]
        yield from _compressed(name, offsets, index)
        if size is not None and len(size) == 2 and operands["values"].dim() == 1:
            axis = int(operands.get("layout") == torch.sparse_csr)
            yield _range(name, operands["values"], _IndexUse(index, size[axis], f"axis {axis}"))
            if offsets.numel() != (wanted := size[1 - axis] + 1):
                yield finding_here(BAD_INDEX, "error", f"{name} has {offsets.numel()} offsets, not {wanted}")
    else:
        for axis, (index, length) in enumerate(zip(operands["indices"], operands["size"], strict=False)):
            yield _range("a sparse matrix", operands["values"], _IndexUse(index, length, f"axis {axis}"))


def _compressed(name: str, offsets: Any, index: Any) -> Iterator[Finding | None]:
    if offsets.dim() and index.dim():
        yield _range(name, index, _IndexUse(offsets, index.shape[-1] + 1, "the offsets"))
        yield _order(name, offsets)


def _order(name: str, values: Any, are_offsets: bool = True) -> Finding | None:
    if values.is_meta or not (values[..., 1:] < values[..., :-1]).any():
        return None
    what = "offsets" if are_offsets else "indices"
    return finding_here(BAD_INDEX, "error", f"the {what} of {name} are not in ascending order")


def _bincount(operands: Mapping[str, Any]) -> Finding | None:
    values, length = operands["self"], operands.get("minlength", 0)
    if values.is_floating_point() or values.is_complex() or values.dtype == torch.bool:
        message = f"the input of bincount is {_type_name(values.dtype)}, not an integer type"
        return finding_here(INDEX_TYPE, "error", message)
    if (negative := _outside(values.long(), 0, _ANY_SIZE)) is not None:
        return finding_here(BAD_INDEX, "error", f"index {negative[0]} of bincount is negative", negative[1])
    if not length:
        return None
    outside = _outside(values.long(), 0, length)
    return minlength.note(length, None if outside is None else outside[0])


def _outside(index: Any, low: int, high: int) -> tuple[int, str] | None:
    if index.is_meta or not index.numel():
        return None
    least, most = torch.aminmax(index)
    if low <= least.item() and most.item() < high:
        return None
    values = index.cpu().long()
    is_bad = (values < low) | (values >= high)
    first = is_bad.nonzero()[0].tolist()
    detail = f"{int(is_bad.sum())} of {index.numel()} indices are out of range; the first is at {first}"
    return int(values[tuple(first)]), detail


def _type_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")
