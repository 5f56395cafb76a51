"""Files that PyTorch's exporters got wrong: the mean, the If wrappers, and the lost sum."""

import numpy as np
import pytest

import trtscatter
from tests.passes.padding.exporting import ROWS, Function, export, feeds, fixed_rightly, sample, torch
from tests.support.graphs import count_nodes
from tests.support.judges import run_strictly
from tests.support.oracle import assert_close


def reduced(x, index, reduce, include_self=True, data=None):
    data = x[:5] * 2 if data is None else data
    return data.scatter_reduce(0, index[:, None].expand(-1, 4), x, reduce, include_self=include_self)


def samples(dynamic):
    return [sample(seed=1), sample(31 if dynamic else ROWS, seed=2)]


def codes(report):
    return [finding.code for finding in report.findings]


@pytest.mark.slow
@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "float16", "float64", "int32", "int64", "int8"])
@pytest.mark.in_turn("include_self")
def test_the_mean_in_each_type(dtype, include_self):
    def function(x, mask, index):
        values, data = ((part * 4).round().to(getattr(torch, dtype)) for part in (x, x[:5] * 2))
        return reduced(values, index, "mean", include_self, data)

    report = fixed_rightly(export(function, "dynamo", False), function, samples(False))
    assert codes(report).count("TS303") == 1


MEANS = {
    "chained": lambda x, mask, index: reduced(x, 4 - index, "mean", False, reduced(x, index, "mean")),
    "chained_on_one_index": lambda x, mask, index: reduced(
        x * x, index, "mean", True, reduced(x, index, "mean", False)
    ),
    "of_ones": lambda x, mask, index: reduced(torch.ones_like(x), index, "mean", True, x[:5]),
    "of_ones_alone": lambda x, mask, index: reduced(torch.ones_like(x), index // 2, "mean", False, x[:5]),
    "of_zeros_then_a_mean": lambda x, mask, index: reduced(
        x, index, "mean", True, reduced(torch.zeros_like(x), index, "mean", True, x[:5])
    ),
    "of_zeros_alone_then_a_mean": lambda x, mask, index: reduced(
        x, index, "mean", True, reduced(torch.zeros_like(x), index, "mean", False, x[:5])
    ),
    "beside_a_sum": lambda x, mask, index: reduced(x, index, "mean", False) + reduced(x, index, "sum", False),
    "in_place": lambda x, mask, index: x[:5, 0].clone().scatter_reduce_(0, index, x[:, 1], reduce="mean"),
    "wide": lambda x, mask, index: (
        x[:5]
        .repeat(1, 8)
        .scatter_reduce(0, index[:, None].expand(-1, 32), x.repeat(1, 8), "mean", include_self=False)
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MEANS)
def test_means(name):
    fixed_rightly(export(MEANS[name], "dynamo", False), MEANS[name], samples(False))


def cleared_as_in_pytorch_geometric(x, index, reduce):
    fill = torch.full((1,), x.min() if reduce == "amax" else x.max()).expand_as(x)
    return reduced(x, index, reduce, data=reduced(fill, index, reduce, data=x.new_zeros(6, 4)))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("reduce", ["sum", "prod", "amax", "amin"])
@pytest.mark.in_turn("dynamic")
def test_if_wrappers(reduce, dynamic):
    def function(x, mask, index):
        return reduced(x, 4 - index, reduce, data=reduced(x, index, "sum"))

    model = export(function, "torchscript", dynamic)
    assert count_nodes(model, "If")
    assert count_nodes(fixed_rightly(model, function, samples(dynamic)).fixed_model, "If") == 0


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("reduce", ["amax", "amin"])
def test_pytorch_geometrics_extreme_is_not_clamped_at_zero(reduce, is_masked):
    def on_rows(scatter):
        return lambda x, mask, index: scatter(x[mask], index[mask]) if is_masked else scatter(x, index)

    model = export(on_rows(lambda x, i: cleared_as_in_pytorch_geometric(x, i, reduce)), "torchscript", True)
    eager = on_rows(lambda x, i: reduced(x, i, reduce, False, x.new_zeros(6, 4)))
    assert "TS311" in codes(fixed_rightly(model, eager, samples(True)))


SUMS = {
    "index_add": lambda x, mask, index: x.index_add(0, index, x.flip(0)),
    "index_add_on_columns": lambda x, mask, index: x.t().index_add(1, index, x.flip(0).t()),
    "into_zeros": lambda x, mask, index: torch.zeros(40, 4).index_add(0, index, x),
    "twice": lambda x, mask, index: x.index_add(0, index, x).index_add(0, index + 1, x),
    "index_put": lambda x, mask, index: x.index_put((index - 2,), x.flip(0), accumulate=True),
    "two_indices": lambda x, mask, index: x.index_put((index, index % 4), x[:, 0], accumulate=True),
    "masked": lambda x, mask, index: x.index_put((index[mask],), x[mask], accumulate=True),
}


@pytest.mark.parametrize(("dynamic", "opset"), [(False, 20), (True, 20), (True, 13)])
@pytest.mark.parametrize("name", SUMS)
@pytest.mark.in_turn("dynamic", "opset")
def test_a_lost_sum_is_a_warning_and_an_unsafe_fix(name, dynamic, opset):
    model = export(SUMS[name], "torchscript", dynamic, opset=opset)
    safe = trtscatter.fix(model, target="rtx")
    assert safe.ok
    assert {(f.severity, f.repaired) for f in safe.findings if f.code == "TS310"} == {("warning", False)}
    unsafe = fixed_rightly(model, SUMS[name], samples(dynamic), unsafe_fixes=True)
    assert {f.repaired for f in unsafe.findings if f.code == "TS310"} == {True}


def test_without_the_flag_the_overwrite_stays():
    def function(x, mask, index):
        return x + torch.zeros_like(x).scatter(0, index[:, None].expand(-1, 4), x)

    fixed, inputs = trtscatter.fix(export(function, "torchscript", False), harden=True).fixed_model, sample()
    assert_close(run_strictly(fixed, feeds(fixed, inputs))[0], np.asarray(Function(function)(*inputs)))


def test_distinct_indices_lose_nothing_and_get_no_warning():
    model = export(lambda x, mask, index: x.index_add(0, torch.tensor([3, 1]), x[:2]), "torchscript", False)
    assert "TS310" not in codes(trtscatter.check(model, target="rtx", build=False))


def assigned(place, value):
    def function(x, mask, index):
        x[place(mask)] = value(x, mask)
        return x

    return function


BESIDE_A_MASK = {
    "column": assigned(lambda mask: (mask, 1), lambda x, mask: 5.0),
    "copied column": assigned(lambda mask: (mask, 1), lambda x, mask: x[mask, 2]),
    "slice": assigned(lambda mask: (mask, slice(2)), lambda x, mask: 0.0),
    "one row for all": assigned(lambda mask: (mask, slice(None)), lambda x, mask: x[1] * 2),
    "whole rows": assigned(lambda mask: (mask, slice(None)), lambda x, mask: x[mask] * 2),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", BESIDE_A_MASK)
def test_a_mask_beside_another_index_writes_only_its_rows(name, dynamic):
    model = export(BESIDE_A_MASK[name], "torchscript", dynamic)
    inputs = [*samples(dynamic), sample(density=0)]
    inputs[0][1][0] = False
    assert "TS312" in codes(fixed_rightly(model, BESIDE_A_MASK[name], inputs))


def test_a_mask_of_two_axes_beside_another_index_is_an_error():
    def function(x, mask, index):
        x = x.reshape(3, 4, 4).clone()
        x[mask.reshape(3, 4), 1] = 5.0
        return x

    report = trtscatter.fix(export(function, "torchscript", False), target="10.7")
    assert not report.ok
    assert [f.repaired for f in report.findings if f.code == "TS312"] == [False]
