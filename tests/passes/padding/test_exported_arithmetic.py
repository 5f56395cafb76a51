"""Python's arithmetic on sizes and indices, in the files of PyTorch's own exporters."""

import math

import numpy as np
import pytest

import trtscatter
from tests.passes.padding.exporting import export, feeds, fixed_rightly, sample, torch
from tests.support.judges import run_onnxruntime

SAMPLES = [sample(rows) for rows in (12, 2, 5, 31)]


def found(report):
    return [(f.severity, f.repaired) for f in report.findings if f.code == "TS317"]


def rounded_up(x, mask, index):
    rows = x.shape[0]
    return x[: -(-rows // 3)].sum() + x[: -(rows // -4)].sum() + (-(-index // 2)).sum()


@pytest.mark.parametrize(("exporter", "count"), [("torchscript", 3), ("dynamo", 2)])
@pytest.mark.one_in(2)
def test_a_quotient_is_rounded_up(exporter, count):
    report = fixed_rightly(export(rounded_up, exporter, True), rounded_up, SAMPLES)
    assert found(report) == [("error", True)] * count


def test_a_size_that_is_negative_only_for_few_rows_is_rounded_down():
    def function(x, mask, index):
        frames = (x.shape[0] - 6) // 8
        return x + frames // 2 + (frames - 2) // 2 * 10 + (x.shape[0] - 1) // 2

    model = export(function, "dynamo", True)
    assert found(fixed_rightly(model, function, SAMPLES)) == [("warning", True)] * 3
    assert not trtscatter.fix(model, min_shapes={"x": [22, 4]}, max_shapes={"x": [64, 4]}).rewrites

    for node in model.graph.node:
        del node.metadata_props[:]
    fixed = trtscatter.fix(model).fixed_model
    np.testing.assert_allclose(run_onnxruntime(fixed, feeds(fixed, SAMPLES[1]))[0], function(*SAMPLES[1]))


@pytest.mark.parametrize(
    ("function", "is_refused"),
    [
        (lambda x, mask, index: x + (3 - x.shape[0]) // 4, True),
        (lambda x, mask, index: (torch.arange(x.shape[0]) - 3) // 2, True),
        (lambda x, mask, index: x + (x.shape[0] - 3) // 2, False),
        (lambda x, mask, index: index // 2, False),
        (lambda x, mask, index: x + torch.div(3 - x.shape[0], 4, rounding_mode="floor"), False),
    ],
)
def test_a_negative_quotient_that_may_mean_either_is_refused(function, is_refused):
    report = trtscatter.fix(export(function, "torchscript", True))
    assert (found(report), report.rewrites) == ([("error", False)] * is_refused, [])


def test_a_quotient_is_rounded_down_where_the_profile_allows_no_rows():
    def function(x, mask, index):
        return x.new_ones((x.shape[0] - 1) // 4 + 1).sum() + x.sum()

    model, largest = export(function, "dynamo", True), {"x": [20, 4]}
    assert not trtscatter.fix(model, max_shapes=largest).rewrites
    fixed = trtscatter.fix(model, min_shapes={"x": [0, 4]}, max_shapes=largest).fixed_model
    assert run_onnxruntime(fixed, feeds(fixed, sample(0)))[0] == function(*sample(0))


def cells(cell_of):
    return lambda x, mask, index: torch.zeros(40).scatter_add(0, cell_of(x[:, 0], index) + 20, x[:, 1])


def _filtered(x, mask, index):
    is_inside = (x[:, 0] >= 0) & (x[:, 0] < 4)
    return torch.zeros(8).scatter_add(0, (x[:, 0] // 0.5).long()[is_inside], x[:, 1][is_inside])


# Each function, and whether its file differs from it on negative data.
DIVISIONS = {
    "floats": (cells(lambda p, i: (p // 0.5).long()), True),
    "shifted floats": (cells(lambda p, i: (p // 0.5 + 2).clamp(max=9).long()), True),
    "integers": (cells(lambda p, i: i // 2), True),
    "cast": (cells(lambda p, i: (p / 0.5).long()), False),
    "snapped": (
        lambda x, mask, index: torch.zeros(5).scatter_add(0, index.abs(), x[:, 0] // 0.5 * 0.5),
        True,
    ),
    "clamped": (cells(lambda p, i: (p // 0.5).long().clamp(0, 9)), False),
    "selected": (
        lambda x, mask, index: cells(lambda p, i: (p // 0.5).long())(x[x[:, 0] >= 0], mask, index),
        False,
    ),
    "filtered": (_filtered, False),
    "from the least": (cells(lambda p, i: ((p - p.min()) // 0.5).long()), False),
    "masked": (cells(lambda p, i: torch.where(i >= 0, i // 2, 0)), False),
    "padded": (lambda x, mask, i: torch.zeros(3).scatter_add(0, (i // 2)[i >= 0], x[:, 0][i >= 0]), False),
    "exact": (cells(lambda p, i: i * 2 // 2), False),
}


@pytest.mark.parametrize("name", DIVISIONS)
def test_a_division_of_data_is_refused_only_where_its_rounding_shows(name):
    (function, is_wrong), (x, mask, index) = DIVISIONS[name], sample()
    model, inputs = export(function, "torchscript", False), (x, mask, index - 3)
    arrays = feeds(model, inputs)
    assert np.allclose(run_onnxruntime(model, arrays)[0], function(*inputs), atol=1e-5) != is_wrong

    def verdict(**options):
        return found(trtscatter.check(model, build=False, **options))

    assert verdict(inputs=arrays) == verdict(val_range={"": [-4, 4]}) == [("error", False)] * is_wrong
    assert (
        not verdict() + verdict(val_range={"": [0, 4]}) + verdict(inputs=feeds(model, (x.abs(), mask, index)))
    )


@pytest.mark.parametrize("name", DIVISIONS)
def test_with_no_inputs_given_a_negative_quotient_is_right_or_marks_the_outputs(name):
    (function, is_wrong), (x, mask, index) = DIVISIONS[name], sample()
    model = export(function, "torchscript", False)
    fixed = fixed_rightly(model, function, [(x.abs(), mask, index)]).fixed_model
    (result,) = run_onnxruntime(fixed, feeds(fixed, (x, mask, index - 3)))
    expected = np.full_like(result, np.nan) if is_wrong else function(x, mask, index - 3)
    np.testing.assert_allclose(result, expected, atol=1e-5)
    assert (
        trtscatter.validate(model, fixed=fixed, target="rtx", build=False).stage("fixed").status == "passed"
    )


def test_a_size_behind_a_pooling_is_refused_with_a_profile_and_checked_without():
    def function(x, mask, index):
        rows = torch.nn.functional.avg_pool1d(x.t()[None], 2).shape[2]
        return torch.zeros(5).scatter_add(0, index, x[:, 0]) + (rows - 20) // 3

    model = export(function, "torchscript", True)
    shapes = {"min_shapes": {"x": [4, 4], "index": [4]}, "max_shapes": {"x": [64, 4], "index": [64]}}
    assert found(trtscatter.check(model, build=False, **shapes)) == [("error", False)]
    fixed = fixed_rightly(model, function, [sample(51)], bounded=False).fixed_model
    assert np.isnan(run_onnxruntime(fixed, feeds(fixed, sample(13)))[0]).all()


@pytest.mark.parametrize(
    "quotient",
    [
        lambda x, index: (x[:, 2] - x[:, 0]) // 0.5,
        lambda x, index: ((x[:, 2:] - x[:, :2]) // 0.5).sum(1),
        lambda x, index: (x[:, 2] - x[:, 0]) // x[:, 3],
        lambda x, index: ((x[:, 2].long() - index) // 2).float(),
        lambda x, index: (x[:, 0] - x[0, 0]) // 0.5,
    ],
    ids=["columns", "corners", "by data", "integers", "times"],
)
def test_inputs_are_generated_for_a_quotient_of_a_difference(quotient):
    def function(x, mask, index):
        return torch.zeros(5).scatter_add(0, index, quotient(x, index))

    x, mask, index = sample()
    boxes = x.abs().sort(0)[0] + torch.tensor([0, 0, 9, 9])
    fixed_rightly(export(function, "torchscript", False), function, [(boxes, mask, index)])


def test_a_quotient_of_a_number_of_selected_rows_is_checked_with_a_profile_too():
    def function(x, mask, index):
        return torch.zeros(5).scatter_add(0, index, x[:, 0]) + (x[mask].shape[0] - 1) // 2

    fixed = fixed_rightly(export(function, "torchscript", True), function, [sample()], True).fixed_model
    assert np.isnan(run_onnxruntime(fixed, feeds(fixed, sample(density=0)))[0]).all()


def test_a_truncation_that_is_meant_is_not_checked():
    function = cells(lambda p, i: torch.div(p, 0.5, rounding_mode="trunc").long())
    fixed_rightly(model := export(function, "torchscript", False), function, [sample()], ignore="TS317")
    fixed = trtscatter.fix(model, select="TS2", verify=False).fixed_model
    assert np.isnan(run_onnxruntime(fixed, feeds(fixed, sample()))[0]).all()


def test_saved_outputs_tell_a_truncation_from_a_floor():
    floor, trunc = DIVISIONS["floats"][0], cells(lambda p, i: torch.div(p, 0.5, rounding_mode="trunc").long())
    model = export(trunc, "torchscript", False)
    for meant in (trunc, floor):
        outputs = {model.graph.output[0].name: meant(*sample())}
        report = trtscatter.fix(
            model, inputs=feeds(model, sample()), outputs=outputs, val_range={"x": [-5, 5]}
        )
        assert report.ok == (meant is trunc)


def test_only_a_size_that_float32_changes_is_refused():
    def function(x, mask, index):
        rows = x.shape[0]
        sizes = math.ceil(0.6 * rows), math.floor(0.5 * rows), math.ceil(rows / 3)
        return tuple(x.new_ones(size) for size in sizes)

    model = export(function, "dynamo", True)
    assert len(run_onnxruntime(model, feeds(model, sample(25)))[0]) == math.ceil(0.6 * 25) + 1
    (finding,) = [f for f in trtscatter.fix(model).findings if f.code == "TS317"]
    assert finding.severity == "error"
    assert finding.details[0].endswith("is 25, the file gives 16 and Python 15.")
    assert trtscatter.fix(model, max_shapes={"x": [24, 4]}).ok


def test_a_count_of_rows_is_divided_as_python_does():
    def function(x, mask, index):
        rows = x[mask]
        return rows[: -(-rows.shape[0] // 2)].sum(0) + torch.ones((rows.shape[0] - 1) // 2 + 1).sum()

    fixed_rightly(export(function, "dynamo", True), function, [*SAMPLES, sample(density=0)])


NEGATIVE_COLUMNS = {
    "last of a length": lambda x, mask, index: x[torch.arange(x.shape[0]), index - 1],
    "three axes": lambda x, mask, index: x.reshape(-1, 2, 2)[index * 0 - 1, index % 2 - 2, -(index % 3)],
    "axes apart": lambda x, mask, index: x.reshape(-1, 2, 2)[index % 2, :, index % 2 - 2],
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", NEGATIVE_COLUMNS)
@pytest.mark.in_turn("dynamic")
def test_each_axis_of_a_flattened_index_is_wrapped(name, dynamic):
    function = NEGATIVE_COLUMNS[name]
    fixed_rightly(export(function, "torchscript", dynamic), function, SAMPLES if dynamic else SAMPLES[:1])


@pytest.mark.parametrize(
    ("function", "options", "is_wrapped"),
    [
        (lambda x, mask, index: x.t()[index // 2, index], {}, False),
        (lambda x, mask, index: x.t()[index // 2, index], {"val_range": {"index": [-4, 3]}}, True),
        (lambda x, mask, index: x.t()[index // 2, index], {"harden": True}, True),
        # The author's own flat index does reach into the row before.
        (lambda x, mask, index: x[..., None].flatten(0, 1)[(index - 1) + index * x.shape[1]], {}, False),
    ],
)
def test_a_flattened_index_is_wrapped_only_on_evidence(function, options, is_wrapped):
    report = trtscatter.fix(export(function, "torchscript", False), verify=False, **options)
    assert any("each axis" in rewrite.summary for rewrite in report.rewrites) == is_wrapped
