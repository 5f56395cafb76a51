"""`segment_reduce`, and bin counts that depend on the index."""

import gc
import math

import pytest
import torch
from torch.export import Dim

from tests.pytorch.journey import assert_translated, codes, module_of, travel

REDUCTIONS = ("sum", "mean", "max", "min", "prod")


def segmented(rows, segments):
    """Some segments are empty, and the offsets need not reach either end."""
    cuts = torch.randint(rows + 1, (2, segments + 1)).sort().values
    return {"x": torch.randn(2, rows, 2).clamp(-1.2, 1.2), "offsets": cuts}


@pytest.mark.full_grid
def test_segment_reduce(path):
    def forward(x, offsets):
        whole = torch.cat([offsets[0, :1] * 0, offsets[0], offsets.new_full([1], x.shape[1])])
        return (
            [torch.segment_reduce(x[0], how, offsets=offsets[0]) for how in REDUCTIONS],
            [torch.segment_reduce(x, how, offsets=offsets, axis=1, initial=0.5) for how in ("mean", "amax")],
            torch.segment_reduce(x[1, :, 0], "mean", lengths=whole.diff().int()),
        )

    fresh = [segmented(1, 1), segmented(3, 9), segmented(30, 4), segmented(30, 7)]
    fresh[-1]["x"][0, ::7, 0], fresh[-1]["x"][0, 3::7, 1] = math.nan, -math.inf
    shapes = {"x": {1: Dim("rows", max=30)}, "offsets": {1: Dim("cuts", min=2, max=10)}}
    travel(module_of(forward), segmented(12, 4), fresh, path, dynamic_shapes=shapes)


def grouped(rows, groups):
    return {"x": torch.randn(rows, 3), "index": torch.randint(groups, [rows])}


FRESH_SIZES = ((1, 1), (8, 2), (8, 30), (50, 7))
ROWS = {0: Dim("rows", max=50)}


def summed(x, index, bins):
    return x.new_zeros(bins, 3).index_add(0, index, x)


@pytest.mark.parametrize("shapes", [None, [ROWS, ROWS]], ids=["static", "dynamic"])
@pytest.mark.one_in(2)
def test_a_bin_count_is_not_frozen(shapes, path):
    def forward(x, index):
        # The other uses of the name keep their meaning.
        assert type(int("11", base=2)) is int
        ones = torch.ones(len(x), dtype=int).int()
        counts = [
            int(index.max()) + 1,
            int(index.max().item() + 1),
            *[int(each.max() + 1.5) for each in [index]],
        ]
        return [summed(x * ones[:, None], index, bins) for bins in counts]

    module = module_of(forward)
    code, names = forward.__code__, set(globals())
    fresh = [grouped(*sizes) for sizes in FRESH_SIZES if shapes or sizes[0] == 8]
    assert_translated(module, grouped(8, 4), fresh, path, shapes)
    assert (forward.__code__ is code, set(globals())) == (True, names)


@pytest.mark.full_grid
def test_the_bin_count_of_an_empty_selection_is_zero(path):
    def forward(x, index):
        x, index = x[index > 1], index[index > 1]
        bins = int(index.max()) + 1 if index.numel() > 0 else 0
        return summed(x, index, bins)

    assert_translated(
        module_of(forward), grouped(8, 4), [grouped(*s) for s in FRESH_SIZES], path, [ROWS, ROWS]
    )


def test_len_keeps_an_axis_dynamic(path):
    module = module_of(lambda x, index: x / len(x) + torch.arange(len(index))[:, None])
    fresh = [grouped(*sizes) for sizes in FRESH_SIZES]
    gc.freeze()  # as servers do before they fork; it hides the function from a search of the heap
    assert "TS606" not in codes(travel(module, grouped(8, 4), fresh, path, dynamic_shapes=[ROWS, ROWS]))


@pytest.mark.full_grid
def test_pytorch_geometric_pools_without_a_size(path):
    geometric = pytest.importorskip("torch_geometric")
    relational = geometric.nn.RGCNConv(3, 3, 2)

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.relational, self.pool = relational, geometric.nn.aggr.MaxAggregation()

        def forward(self, x, index):
            x = self.relational(x, torch.stack([index * 0, torch.arange(len(x))]), index % 2)
            return geometric.nn.global_mean_pool(x, index), self.pool(x, index)

    assert_translated(Net().eval(), grouped(8, 4), [grouped(*s) for s in FRESH_SIZES], path, [ROWS, ROWS])
    assert geometric.backend.use_segment_matmul is None
