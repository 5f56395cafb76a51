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
