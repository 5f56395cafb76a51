"""Sorts, distinct values and searches, against eager PyTorch."""

import math

import onnx
import pytest
import torch
from torch.export import Dim

from tests.pytorch.journey import assert_translated, module_of, travel
from tests.support.graphs import count_nodes

TYPES = (torch.float32, torch.float16, torch.int64, torch.int32, torch.uint8, torch.bool)


def few_values(rows):
    return {"x": torch.randint(-2, 3, (rows, 2, 3))}


@pytest.mark.full_grid
def test_stable_sorts(path):
    def forward(x):
        found = [x.to(dtype).sort(dim=0, stable=True) for dtype in TYPES]
        found += [torch.sort(x.float(), dim=axis, descending=True, stable=True) for axis in (0, 1, -1)]
        wide = (x * 2**40 + x.flip(0)).flatten()
        return [tuple(each) for each in found], wide.argsort(stable=True), tuple(x.sum().sort(stable=True))

    fresh = [few_values(rows) for rows in (1, 2, 77, 5000)]
    assert_translated(module_of(forward), few_values(9), fresh, path, [{0: Dim("n", max=5000)}])


def test_a_short_stable_sort_does_not_leave_its_ties_to_tensorrt(path):
    def forward(x):
        order = x[x != 1].argsort(stable=True)
        return x.sort().values, x.argsort(stable=True), (order * torch.arange(order.shape[0])).sum()

    tied = torch.tensor([2, math.nan, 1, 2, math.inf, math.nan, 1, -0.0, 0])
    assert_translated(module_of(forward), {"x": torch.arange(9.0)}, [{"x": tied}], path)
    assert count_nodes(onnx.load(path), "TopK") == 1


@pytest.mark.full_grid
def test_a_mask_on_joined_selections(path):
    def forward(x):
        both = torch.cat([x[x > 0], -x[x > 0]])
        return both[both < 1].sum()

    fresh = [{"x": torch.randn(30)}, {"x": torch.zeros(3)}]
    assert_translated(module_of(forward), {"x": torch.randn(9)}, fresh, path, [{0: Dim.DYNAMIC}])


@pytest.mark.parametrize("function", [torch.unique, torch.unique_consecutive])
@pytest.mark.one_in(2)
def test_distinct_values(function, path):
    def forward(x):
        every = {"return_inverse": True, "return_counts": True}
        return (
            [function(x[:, 0, 0].to(dtype), **every) for dtype in TYPES],
            function(x * 2**40, **every),
            [function(x.sign().abs(), dim=axis, **every) for axis in (0, -1)],
            function(x[:, 0, 0], dim=0, return_counts=True),
            function(x[x > 0], return_inverse=True),
            function(x + 1),
        )

    fresh = [few_values(rows) for rows in (1, 2, 300)] + [{"x": torch.zeros(4, 2, 3, dtype=torch.int64)}]
    assert_translated(module_of(forward), few_values(9), fresh, path, [{0: Dim("n", max=5000)}])


def test_each_nan_is_a_run_of_its_own_and_zeros_of_either_sign_are_one(path):
    module = module_of(lambda x: x.unique_consecutive(return_inverse=True, return_counts=True))
    odd = torch.tensor([math.nan, math.nan, 0.0, -0.0, math.inf, math.inf, 2.0**31, 1.0])
    assert_translated(module, {"x": torch.ones(8)}, [{"x": odd}], path)


def rows_and_values(length, count=6, is_sorted=True):
    pool = torch.tensor([-math.inf, -1.5, -0.0, 0.0, 1.0, 2.0, 2.5, math.inf, math.nan])
    rows, values = (pool[torch.randint(len(pool), (2, size))] for size in (length, count))
    return {"rows": rows.sort().values if is_sorted else rows, "values": values}


def test_searches(path):
    def forward(rows, values):
        whole = rows[0].nan_to_num(9, 9, -9).long()
        return (
            torch.searchsorted(rows, values),
            torch.searchsorted(rows, values, side="right", out_int32=True),
            torch.searchsorted(rows.flip(1), values, sorter=torch.arange(rows.shape[1]).flip(0).repeat(2, 1)),
            torch.searchsorted(whole, 1.5),
            torch.searchsorted(whole * 2**40 + 1, (values > 0).long() * 2**40, right=True),
            torch.bucketize(values, whole),
            torch.bucketize(values.half(), boundaries=torch.tensor([-1.5, 0, 2]).half(), right=True),
            torch.bucketize(values, torch.zeros(0)),
        )

    fresh = [rows_and_values(length, 40) for length in (1, 2, 7, 8, 15, 16)] + [rows_and_values(13, 9, False)]
    shapes = {"rows": {1: Dim("length", max=16)}, "values": {1: Dim("count", max=99)}}
    travel(module_of(forward), rows_and_values(5), fresh, path, dynamic_shapes=shapes)


@pytest.mark.parametrize(("most", "steps"), [(1_000_000, 20), (None, 31)])
@pytest.mark.one_in(2)
def test_a_search_takes_one_step_for_each_bit_of_the_largest_length(most, steps, path):
    module = module_of(lambda rows, values: torch.searchsorted(rows, values))
    shapes = {"rows": {1: Dim("length", max=most)}}
    travel(module, rows_and_values(5), [rows_and_values(1_000_000)], path, dynamic_shapes=shapes)
    assert [node.op_type for node in onnx.load(path).graph.node].count("GatherElements") == steps


@pytest.mark.full_grid
def test_repeat_interleave(path):
    def forward(x, counts):
        return (
            x.repeat_interleave(counts, dim=0),
            torch.repeat_interleave(x[:, 0], repeats=counts),
            torch.repeat_interleave(counts.int()),
            x.repeat_interleave(torch.tensor([2, 0, 3]), -1, output_size=5),
            x.repeat_interleave(2, 1),
        )

    def inputs(rows, most=4):
        return {"x": torch.randn(rows, 3), "counts": torch.randint(most, [rows])}

    rows = {0: Dim("n", max=60)}
    assert_translated(
        module_of(forward), inputs(6), [inputs(1), inputs(60), inputs(5, 1)], path, [rows, rows]
    )
