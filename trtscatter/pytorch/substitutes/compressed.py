"""Conversions between a sorted index (COO) and the offsets of its runs (CSR), each a binary search."""

from typing import Any, NamedTuple

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils.weak import WeakIdKeyDictionary

from trtscatter.pytorch.assertions import assume
from trtscatter.pytorch.substitutes.search import assume_valid_offsets, offsets_passed, search_ascending
from trtscatter.pytorch.substitutes.spellings import in_every_spelling


class _IndexBehind(NamedTuple):
    index: Any
    # The offsets' count of in-place writes when they were made.
    version: int


# What each tensor of offsets was made from. Models turn COO into CSR only to multiply, which needs COO again.
_SOURCES = WeakIdKeyDictionary()


def to_offsets(input: Any, size: Any, *, out_int32: bool = False) -> Any:
    """Return where each of `size` rows starts in an ascending index, and then the index's length."""
    index = input.long().flatten()
    before = torch.cat([index.new_zeros(1), index])[:-1]
    assume((before <= index) & (index < size), "the index for CSR ascends and lies inside its size")
    offsets = search_ascending(index, torch.arange(size + 1, device=index.device))
    offsets = offsets.int() if out_int32 else offsets
    if not offsets.is_inference():  # In inference mode nothing counts the writes.
        _SOURCES[offsets] = _IndexBehind(index.clone(), offsets._version)
    return offsets


def to_indices(
    crow_indices: Any, col_indices: Any, *, out_int32: bool = False, transpose: bool = False
) -> Any:
    if crow_indices.dim() != 1:
        return NotImplemented
    offsets, length = crow_indices.long(), col_indices.shape[0]
    if (rows := _index_behind(crow_indices, length)) is None:
        assume_valid_offsets(offsets, length)
        assume((offsets[:1] == 0) & (offsets[-1:] == length), "the offsets of CSR cover all of its entries")
        rows = offsets_passed(offsets[1:-1], length)
    pair = [rows, col_indices.long()]
    indices = torch.stack(pair[::-1] if transpose else pair)
    return indices.int() if out_int32 else indices


def _index_behind(offsets: Any, length: Any) -> Any:
    """Return the index of this length that `to_offsets` made these offsets from, or None."""
    source = _SOURCES.get(offsets)
    is_current = source is not None and source.version == offsets._version
    return source.index if is_current and statically_known_true(source.index.shape[0] == length) else None


TABLE = in_every_spelling(
    {"_convert_indices_from_coo_to_csr": to_offsets, "_convert_indices_from_csr_to_coo": to_indices}
)
