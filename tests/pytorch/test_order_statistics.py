"""Ranks, running extremes and histograms on ties and NaNs, along dynamic axes and on selected rows."""

import numpy as np
import onnx
import pytest
import torch
from torch.export import Dim

import trtscatter
from tests.pytorch.journey import assert_equals_eager, is_flagged, module_of, outputs_of, travel
from tests.support import opinfo
from tests.support.grid import by_grid
from tests.support.legality import illegal_nodes

HARD = torch.tensor([torch.nan, torch.inf, -torch.inf, -0.0, 0.0, 1.0, 1.0, -2.5, 3.0])
ROWS = {"dynamic_shapes": {"x": {0: Dim("rows", min=1, max=40)}}}


def hard_rows(count, first=0):
    """Columns with ties and infinities; with `first=0` also with NaNs, and one of nothing else."""
    x = HARD[torch.randint(first, len(HARD), (count, 24))]
    x[:, :12] = HARD[torch.randint(1, len(HARD), (count, 12))]
    x[:, -1] = HARD[first]
    return {"x": x}


def test_ranks_of_ties_and_nans(path):
    def forward(x):
        # PyTorch leaves open which NaN of a row of nothing else it names.
        values, positions = x.nanmedian(0, keepdim=True)
        return x.median(0), values, positions[:, :12], x[:, :12].median(), x.kthvalue(1, 0).values

    travel(module_of(forward), hard_rows(9, 1), [hard_rows(n) for n in (1, 2, 15, 40)], path, **ROWS)


def test_running_extremes_of_ties_and_nans(path):
    module = module_of(lambda x: (x.cummax(0), torch.cummin(x, axis=-2), (30 * x).logcumsumexp(0)))
    travel(module, hard_rows(9), [hard_rows(n) for n in (1, 16, 17, 40)], path, **ROWS)


@pytest.mark.full_grid
@pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.int8, torch.int64, torch.float16, torch.bfloat16], ids=str
)
def test_other_types(dtype, path):
    def forward(x, known):
        return (
            x.mode(),
            x.median(0),
            x.cummin(1),
            torch.isin(x, known, invert=True),
            x.nonzero_static(size=50),
        )

    def draw():
        return {"x": torch.randint(6, (5, 12)).to(dtype), "known": torch.randint(6, (3,)).to(dtype)}

    travel(module_of(forward), draw(), [draw(), draw()], path)


@pytest.mark.full_grid
def test_selected_rows(path):
    def forward(x, keep):
        rows = x.masked_select(keep)
        return [
            rows.median(),
            rows.cummax(0),
            rows.histc(4),
            torch.isin(x + 1, rows),
            rows.nonzero_static(size=3),
        ]

    def draw(share):
        return [torch.randint(5, (12,)).float(), torch.rand(12) < share]

    opinfo.export_and_build("", [call := (forward, draw(0.6))], path)
    for share in (0, 0.2, 0.5, 1):
        opinfo.assert_equals_eager(onnx.load(path), opinfo.Calls([call]), draw(share))


@pytest.mark.full_grid
def test_a_rank_past_the_selected_rows_is_flagged(path):
    module = module_of(
        lambda x: (x[x > 0].kthvalue(3).values, x[x > 0].mode().values, x[x > 0].quantile(0.4))
    )
    trtscatter.export(module, torch.arange(-1.0, 5.0), path, target="8.6")
    assert not illegal_nodes(onnx.load(path), "8.6")
    assert_equals_eager(path, module, {"x": torch.tensor([5.0, -1, 2, 5, 0, 1])})
    assert is_flagged(path, x=torch.tensor([1.0, 2, 0, 0, 0, 0]))


@pytest.mark.full_grid
def test_quantiles_on_the_edge_of_a_rank(path):
    def forward(x, q):
        ways = by_grid(["nearest"], ["linear", "lower", "higher", "nearest", "midpoint"])
        return [x.nanquantile(q, 0, interpolation=way) for way in ways], x.quantile(q, 0, True)

    def draw(count):
        x = torch.randn(count, 3)
        x[0, 0] = torch.nan
        return {"x": x, "q": torch.arange(101) / 100}

    trtscatter.export(module := module_of(forward), draw(5), path, target="rtx", **ROWS)
    for count in (1, 2, 6, 11, 21, 26, 40):
        assert_equals_eager(path, module, draw(count))
    assert is_flagged(path, x=torch.randn(4, 3), q=torch.full([101], 1.5))


@pytest.mark.in_turn("dtype")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_a_histogram_of_values_on_the_edges(dtype, path):
    module = module_of(lambda x: (x.histc(70, 0, 7), x.histc(12, -0.3, 0.9), torch.histc(x[:50], bins=7)))
    edges = torch.cat([torch.arange(-10, 80) / 10, HARD]).to(dtype)
    travel(module, {"x": torch.randn(99).to(dtype)}, [{"x": edges}, {"x": torch.full_like(edges, 3)}], path)
    assert is_flagged(path, x=edges.flip(0))


def test_isin_is_compared_though_the_example_has_no_match(path):
    module = module_of(lambda x, known: torch.isin(x, known))
    trtscatter.export(module, (torch.randn(9), torch.randn(3)), path, target="rtx")
    for known in ([torch.nan, 1, -0.0], [torch.nan, torch.inf, 3]):
        assert_equals_eager(path, module, {"x": HARD, "known": torch.tensor(known)})


def test_lengths_that_the_largest_value_sets_are_padded(path):
    module = module_of(lambda x: (x.bincount(minlength=3), torch.nn.functional.one_hot(x)))
    options = {"target": "rtx", "pad_outputs": True, "val_range": {"x": [0, 7]}}
    trtscatter.export(module, torch.tensor([0, 2, 2]), path, **options)
    for x in map(torch.tensor, ([0, 0, 0], [7, 1, 7], [3, 0, 1])):
        counts, hot, bins, classes = outputs_of(path, x=x)
        np.testing.assert_array_equal(counts[:bins], module(x)[0])
        np.testing.assert_array_equal(hot[:, :classes], module(x)[1])


def test_bincount_grows_only_if_the_example_does(path):
    module, short, long = (
        module_of(lambda x: x.bincount(minlength=3)),
        torch.tensor([0, 1]),
        torch.tensor([0, 5]),
    )
    with pytest.raises(trtscatter.ExportError, match=r"TS608.*past its minlength"):
        trtscatter.export(module, short, path, target="rtx", inputs=[{"x": long.numpy()}])
    trtscatter.export(module, long, path, target="rtx")
    for x in (short, 2 * long):
        assert_equals_eager(path, module, {"x": x})
