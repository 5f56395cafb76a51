"""A sparse matrix as a list of entries, and its algebra in gathers, scatters and sorts."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from trtscatter.ir.dims import MAX_SIZE
from trtscatter.pytorch.assertions import assume
from trtscatter.pytorch.substitutes.compressed import to_offsets
from trtscatter.pytorch.substitutes.search import offsets_passed

_REDUCTIONS = {"max": "amax", "min": "amin"}


@dataclass(frozen=True)
class SparseMatrix:
    """Each entry has a row, a column and a value. Entries at one place add up."""

    rows: Any
    columns: Any
    values: Any
    shape: tuple[Any, Any]
    layout: torch.layout = torch.sparse_coo
    # Whether the places are distinct and ascend: by columns for CSC, else by rows.
    is_coalesced: bool = False
    # What `row_offsets` returns, if the matrix was made from them.
    offsets: Any = None

    def transposed(self) -> "SparseMatrix":
        swapped = {torch.sparse_csr: torch.sparse_csc, torch.sparse_csc: torch.sparse_csr}
        layout, is_coalesced = swapped.get(self.layout, self.layout), self.layout in swapped
        return SparseMatrix(self.columns, self.rows, self.values, self.shape[::-1], layout, is_coalesced)

    def coalesced(self) -> "SparseMatrix":
        """Return it as COO, with one entry for each place, by rows."""
        if self.is_coalesced and self.layout != torch.sparse_csc:
            return replace(self, layout=torch.sparse_coo)
        width = self.rows.new_full([], self.shape[1])
        # The clamps change no entry. They bound the keys, whose sort takes a pass for every few bits.
        rows, columns = self.rows.clamp(0, self.shape[0]), self.columns.clamp(0, self.shape[1])
        places, which = torch.unique(rows * width + columns, return_inverse=True)
        sums = self.values.new_zeros(places.shape).index_add(0, which, self.values)
        rows = places.div(width, rounding_mode="trunc")
        return SparseMatrix(rows, places - rows * width, sums, self.shape, is_coalesced=True)

    def in_layout(self, layout: torch.layout) -> "SparseMatrix":
        if layout == self.layout:
            return self
        if layout == torch.sparse_csc:
            return self.transposed().in_layout(torch.sparse_csr).transposed()
        if (layout, self.layout) == (torch.sparse_coo, torch.sparse_csc):
            return replace(self, layout=layout, is_coalesced=False)
        return replace(self.coalesced(), layout=layout)

    def dense(self) -> Any:
        return self.values.new_zeros(self.shape).index_put((self.rows, self.columns), self.values, True)

    def row_offsets(self) -> Any:
        """Return where each row starts, and then the number of entries. The rows must ascend."""
        return to_offsets(self.rows, self.shape[0]) if self.offsets is None else self.offsets

    def selected_rows(self, index: Any) -> "SparseMatrix":
        whole = self.coalesced()
        offsets = whole.row_offsets()
        stops = offsets.index_select(0, index + 1)
        counts = stops - offsets.index_select(0, index)
        ends, total = counts.cumsum(0), counts.sum()
        assume(total <= MAX_SIZE, "a sparse result has fewer than 2^31 entries")
        # An int32 cannot overflow in a sum of sizes. With a clamp, TensorRT would reserve its whole bound.
        total = total.int().item()
        rows = offsets_passed(ends, total).clamp(max=index.shape[0] - 1)
        places = torch.arange(total, device=index.device) + (stops - ends).index_select(0, rows)
        columns, values = (each.index_select(0, places) for each in (whole.columns, whole.values))
        return SparseMatrix(rows, columns, values, (index.shape[0], self.shape[1]))

    def times_dense(self, other: Any, reduce: str = "sum") -> Any:
        self._require_inner_size(other.shape[0])
        weights = self.values if other.dim() == 1 else self.values[:, None]
        terms = other.index_select(0, self.columns) * weights
        zeros = terms.new_zeros([self.shape[0], *other.shape[1:]])
        if reduce == "sum":
            return zeros.index_add(0, self.rows, terms)
        return zeros.index_reduce(0, self.rows, terms, _REDUCTIONS.get(reduce, reduce), include_self=False)

    def times_sparse(self, other: "SparseMatrix") -> "SparseMatrix":
        """Pair each entry with the row of `other` that its column names, and add up the products."""
        self._require_inner_size(other.shape[0])
        pairs = other.selected_rows(self.columns)
        rows, values = (each.index_select(0, pairs.rows) for each in (self.rows, self.values))
        products = SparseMatrix(rows, pairs.columns, values * pairs.values, (self.shape[0], other.shape[1]))
        return products.coalesced().in_layout(self.layout)

    def _require_inner_size(self, rows: Any) -> None:
        torch._check(self.shape[1] == rows, lambda: "the inner sizes of a sparse product agree")
