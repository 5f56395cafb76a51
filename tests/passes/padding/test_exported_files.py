"""Files that PyTorch's exporters got wrong: the mean, the If wrappers, and the lost sum."""

import io

import numpy as np
import onnx
import pytest

import trtscatter
from tests.passes.padding.exporting import ROWS, Function, export, feeds, fixed_rightly, sample, torch
from tests.support.graphs import count_nodes
from tests.support.judges import run_strictly
from tests.support.oracle import assert_close
from tests.support.plain_export import plain_export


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
@pytest.mark.one_in(3)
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
@pytest.mark.one_in(3)
def test_means(name):
    fixed_rightly(export(MEANS[name], "dynamo", False), MEANS[name], samples(False))


def cleared_as_in_pytorch_geometric(x, index, reduce):
    fill = torch.full((1,), x.min() if reduce == "amax" else x.max()).expand_as(x)
    return reduced(x, index, reduce, data=reduced(fill, index, reduce, data=x.new_zeros(6, 4)))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("reduce", ["sum", "prod", "amax", "amin"])
@pytest.mark.in_turn("dynamic")
@pytest.mark.one_in(2)
def test_if_wrappers(reduce, dynamic):
    def function(x, mask, index):
        return reduced(x, 4 - index, reduce, data=reduced(x, index, "sum"))

    model = export(function, "torchscript", dynamic)
    assert count_nodes(model, "If")
    assert count_nodes(fixed_rightly(model, function, samples(dynamic)).fixed_model, "If") == 0


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("reduce", ["amax", "amin"])
@pytest.mark.in_turn("is_masked")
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
    "count": lambda x, mask, index: torch.zeros(40).index_put((index,), torch.tensor(1.0), accumulate=True),
    "two_indices": lambda x, mask, index: x.index_put((index, index % 4), x[:, 0], accumulate=True),
    "masked": lambda x, mask, index: x.index_put((index[mask],), x[mask], accumulate=True),
}


def lost_sums(report):
    return {(f.severity, f.repaired) for f in report.findings if f.code == "TS310"}


@pytest.mark.parametrize(("dynamic", "opset"), [(False, 20), (True, 20), (True, 13)])
@pytest.mark.parametrize("name", SUMS)
@pytest.mark.in_turn("dynamic", "opset")
@pytest.mark.one_in(3)
def test_a_sum_that_the_exporters_nodes_prove_is_restored(name, dynamic, opset):
    model = export(SUMS[name], "torchscript", dynamic, opset=opset)
    assert lost_sums(trtscatter.check(model, target="10.7", build=False)) == {("error", False)}
    assert lost_sums(fixed_rightly(model, SUMS[name], samples(dynamic), bounded=True)) == {("error", True)}


MISSHAPEN = {
    "constant_updates": lambda x, mask, index: x.index_add(0, index, torch.ones(ROWS, 4)),
    "negative_dim": lambda x, mask, index: x.t().index_add(-1, index[:7], x[:7].t()),
}


@pytest.mark.parametrize(("name", "dynamic"), [("constant_updates", False), ("negative_dim", True)])
def test_an_index_add_that_the_exporter_also_misshaped_is_restored(name, dynamic):
    model = export(MISSHAPEN[name], "torchscript", dynamic)
    assert lost_sums(fixed_rightly(model, MISSHAPEN[name], samples(dynamic))) == {("error", True)}


def spread(index):
    return index[:, None].expand(-1, 4)


OVERWRITES = {
    "mask": lambda x, mask, index: x + torch.zeros_like(x).scatter(0, spread(index), 1.0),
    "rows": lambda x, mask, index: x + torch.zeros_like(x).scatter(0, index[:, None].expand_as(x), x),
    "expanded": lambda x, mask, index: (
        x + torch.zeros_like(x).scatter(0, index[:, None].expand_as(rows := x.expand(-1, 4)), rows)
    ),
    "ones": lambda x, mask, index: (
        x[:, 0] + x.new_zeros(len(x)).scatter(0, index, torch.ones(1).expand_as(index))
    ),
    "put": lambda x, mask, index: x + torch.zeros_like(x).index_put((index,), torch.tensor(1.0)),
    "put_beside_constant": lambda x, mask, index: (
        torch.ones(40, 4) + torch.zeros(40, 4).index_put((index,), x)
    ),
    "copy": lambda x, mask, index: x + torch.zeros_like(x).index_copy(0, index, x),
    "fill": lambda x, mask, index: x + torch.zeros_like(x).index_fill(0, index, 1.0),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", OVERWRITES)
@pytest.mark.one_in(3)
def test_an_overwrite_never_becomes_a_sum(name, dynamic):
    model, options = export(OVERWRITES[name], "torchscript", dynamic), {"target": "rtx", "verify": False}
    assert lost_sums(trtscatter.fix(model, **options)) == {("error", False)}
    report, inputs = trtscatter.fix(model, ignore="TS310", harden=True, **options), sample()
    assert report.ok
    found = run_strictly(report.fixed_model, feeds(report.fixed_model, inputs))[0]
    assert_close(found, np.asarray(Function(OVERWRITES[name])(*inputs)))


def test_both_ways_past_a_count_that_looks_like_a_mask_lead_to_an_engine(tmp_path):
    pytest.importorskip("tensorrt_rtx")

    def count(x, mask, index):
        return x.scatter_add(0, spread(index), torch.ones_like(x))

    model, engine, saved = (
        export(count, "torchscript", False, opset=13),
        tmp_path / "a.engine",
        tmp_path / "a.onnx",
    )
    refused = trtscatter.convert(model, engine, target="rtx")
    (finding,) = [f for f in refused.findings if f.code == "TS310"]
    assert refused.exit_code == 1 and not engine.exists()
    assert "--unsafe-fixes" in finding.help and "--ignore TS310" in finding.help
    for way, meant in (({"unsafe_fixes": True}, count), ({"ignore": "TS310"}, OVERWRITES["mask"])):
        report = trtscatter.convert(model, engine, target="rtx", save_onnx=saved, **way)
        assert report.ok and engine in report.written
        fixed = onnx.load(saved)
        assert_close(run_strictly(fixed, feeds(fixed, sample()))[0], np.asarray(meant(*sample())))


def test_an_overwrite_stays_one_after_its_constants_are_folded():
    from polygraphy.backend.onnx import fold_constants

    model = fold_constants(export(OVERWRITES["expanded"], "torchscript", True))
    assert lost_sums(trtscatter.fix(model, target="rtx", verify=False)) == {("error", False)}


@pytest.mark.parametrize("dynamic", [False, True])
def test_offsets_that_tracing_lost_are_refused(dynamic):
    def place_in_bin(x, mask, index):
        offsets = index.new_zeros(6)
        torch.cumsum(index.new_zeros(5).scatter_add(0, index, torch.ones_like(index)), 0, out=offsets[1:])
        return torch.arange(index.size(0)) - offsets[index]

    model = export(place_in_bin, "torchscript", dynamic)
    assert not np.array_equal(run_strictly(model, feeds(model, sample()))[0], place_in_bin(*sample()))
    report = trtscatter.fix(model, target="10.7", verify=False)
    assert report.exit_code == 1 and "TS315" in codes(report)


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
@pytest.mark.in_turn("dynamic")
@pytest.mark.one_in(2)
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


def filled_rows(x, mask, index):
    x[mask] = 7.0
    return x


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_number_is_written_to_the_rows_of_a_mask(dynamic):
    # Four rows of four: as exported, the file runs there and fills columns.
    inputs = [*samples(dynamic), *[sample(4)] * dynamic]
    assert "TS312" in codes(fixed_rightly(export(filled_rows, "torchscript", dynamic), filled_rows, inputs))


@pytest.mark.parametrize(
    ("function", "rows", "is_refused"),
    [
        (filled_rows, 4, True),
        (lambda x, mask, index: x.t().masked_fill(mask, 7.0), ROWS, False),
        (lambda x, mask, index: torch.where(mask, 7.0, x), 4, False),
    ],
)
def test_a_mask_that_fits_both_ends_is_refused(function, rows, is_refused):
    report = trtscatter.fix(export(function, "torchscript", False, sample(rows)), target="rtx")
    assert (report.ok, report.rewrites, codes(report)) == (not is_refused, [], ["TS312"] * is_refused)


@pytest.mark.parametrize(
    ("shapes", "axes", "largest", "expected"),
    [
        # A mask of keys that is declared dynamic, for a fixed number of them.
        ([(2, 4, 5, 7), (5, 7)], [{0: "batch", 2: "queries"}, {0: "queries", 1: "keys"}], None, []),
        ([(2, 5, 5), (5, 5)], [{0: "batch"}, {0: "n", 1: "n"}], None, []),
        # Only a profile tells a mask of the rows from one of the columns.
        ([(7, 7), (7,)], [{0: "a"}, {0: "b"}], None, [False]),
        ([(7, 7), (7,)], [{0: "a"}, {0: "b"}], [(16, 7), (7,)], []),
        ([(7, 7), (7,)], [{0: "a"}, {0: "b"}], [(16, 7), (16,)], [True]),
        ([(7, 7), (7,)], [{}, {0: "b"}], None, [False]),
    ],
)
def test_a_mask_is_moved_only_on_evidence(shapes, axes, largest, expected):
    inputs, file = (torch.ones(shapes[0]), torch.ones(shapes[1]) > 0, torch.zeros(1)), io.BytesIO()
    module, names = Function(lambda x, mask, index: x.masked_fill(mask, 7.0)), ["x", "mask"]
    axes = dict(zip(names, axes, strict=True))
    plain_export(module, inputs, file, dynamo=False, input_names=names, dynamic_axes=axes)
    profile = {"max_shapes": dict(zip(names, largest, strict=True))} if largest else {}
    report = trtscatter.fix(onnx.load_from_string(file.getvalue()), target="rtx", verify=False, **profile)
    assert [finding.repaired for finding in report.findings if finding.code == "TS312"] == expected


def test_a_mask_that_the_profile_fits_at_both_ends_is_refused():
    inputs, file = (torch.ones(3, 3), torch.ones(3) > 0, torch.zeros(1)), io.BytesIO()
    axes = {"x": {0: "a", 1: "b"}, "mask": {0: "c"}}
    plain_export(Function(filled_rows), inputs, file, dynamo=False, input_names=[*axes], dynamic_axes=axes)
    for columns, mask, expected in ((9, 9, [False]), (12, 9, [True]), (12, 12, [])):
        largest = {"x": [9, columns], "mask": [mask]}
        report = trtscatter.fix(onnx.load_from_string(file.getvalue()), verify=False, max_shapes=largest)
        assert [finding.repaired for finding in report.findings if finding.code == "TS312"] == expected


def test_a_mean_of_selected_rows_is_known_by_the_name_of_its_result():
    def function(x, mask, index):
        return reduced(x, index, "mean", True, reduced(x[mask], index[mask], "mean", False, x[:5])) * 2

    model = export(function, "dynamo", False)
    for node in model.graph.node:
        node.name = ""
        del node.metadata_props[:]
    assert codes(fixed_rightly(model, function, samples(False))).count("TS303") == 2


def test_a_sum_that_the_optimizer_dropped_is_refused():
    def function(x, mask, index):
        return (x * 2).index_put((torch.arange(ROWS),), x, accumulate=True)

    def kept(x, mask, index):
        return x.index_put((torch.arange(ROWS).flip(0),), x, accumulate=True)

    model = export(function, "dynamo", False)
    assert not np.allclose(run_strictly(model, feeds(model, sample()))[0], function(*sample()))
    assert codes(report := trtscatter.fix(model)) == ["TS319"] and report.exit_code == 1
    fixed_rightly(export(kept, "dynamo", False), kept, samples(False))


def test_a_mean_is_known_by_its_name_once_its_metadata_is_gone():
    model = export(function := MEANS["chained_on_one_index"], "dynamo", False)
    for node in model.graph.node:
        del node.metadata_props[:]
        for default in [attribute for attribute in node.attribute if attribute.s == b"none"]:
            node.attribute.remove(default)
    assert codes(fixed_rightly(model, function, samples(False))).count("TS303") == 2


@pytest.mark.slow
def test_only_a_shift_of_uint8_that_can_reach_128_is_refused():
    def function(x, mask, index):
        unsigned, signed = index.to(torch.uint8) * 50, index.to(torch.int8)
        return (unsigned << 1).float(), (unsigned >> 4).float(), (signed << 1).float()

    model = export(function, "dynamo", False)
    for _ in ("with metadata", "without"):
        report = trtscatter.check(model, target="rtx", build=False, select=["TS316"])
        assert [finding.node for finding in report.findings] == ["node_lshift"]
        for node in model.graph.node:
            del node.metadata_props[:]
