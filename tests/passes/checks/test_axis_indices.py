"""Indices that no site's own range covers: each axis of TorchScript's `x[i, j]`, OneHot's and RoiAlign's."""

import numpy as np
import onnx_ir as ir
import pytest

import trtscatter
from tests.passes.padding.exporting import ROWS, export, feeds, fixed_rightly, sample, torch
from tests.support.graphs import parse
from tests.support.judges import run_onnxruntime
from tests.support.oracle import assert_close, assert_marked
from trtscatter.verify.safeguards.forgiving import forgiving


def picked(x, mask, index):
    return x[torch.arange(x.shape[0]), index]


def summed(values):
    """Make a model that needs a repair, for its reducing scatter."""
    return lambda x, mask, index: torch.zeros(2).scatter_add(0, mask.long(), values(x, mask, index))


def with_first(value, rows=ROWS):
    x, mask, index = sample(rows)
    index, mask[1] = index % 2, True
    index[1] = value
    return x, mask, index


def as_an_engine(model, inputs):
    """onnxruntime stops at a Gather's bad index, where TensorRT goes on."""
    lenient = ir.to_proto(forgiving(ir.from_proto(model), own_scatters=False))
    return run_onnxruntime(lenient, feeds(model, inputs))


# Each function, with the least and the greatest index that it takes.
FUNCTIONS = {
    "two axes": (summed(picked), -4, 3),
    "middle axis": (
        summed(lambda x, mask, index: x.reshape(-1, 2, 2)[index * 0 + 3, index, mask.long()]),
        -2,
        1,
    ),
    "selected rows": (lambda x, mask, index: picked(x[mask], mask, index[mask]).sum(), -4, 3),
    "one hot": (summed(lambda x, mask, index: (torch.nn.functional.one_hot(index, 4) * x).sum(1)), 0, 3),
    "one hot of selected rows": (
        lambda x, mask, index: (torch.nn.functional.one_hot(index[mask], 4) * x[mask]).sum(),
        0,
        3,
    ),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.in_turn("dynamic")
def test_a_repaired_model_takes_the_indices_that_pytorch_takes(name, dynamic):
    function, least, most = FUNCTIONS[name]
    model = export(function, "torchscript", dynamic, with_first(0))
    fixed = fixed_rightly(model, function, [with_first(least), with_first(most)]).fixed_model
    for bad in (least - 1, most + 1):
        with pytest.raises((IndexError, RuntimeError)):
            function(*with_first(bad))
        assert_marked(as_an_engine(fixed, with_first(bad)))


def test_a_bad_column_is_counted_and_reads_zero():
    model, inputs = export(picked, "torchscript", False, with_first(0)), with_first(4)
    fixed = trtscatter.fix(model, report_bad_indices=True).fixed_model
    values, counts = run_onnxruntime(fixed, feeds(fixed, inputs))
    assert_close(values, np.where(np.arange(ROWS) == 1, 0, picked(*with_first(0))))
    assert counts.sum() == 1


@pytest.mark.parametrize("function", [picked, lambda x, mask, index: torch.nn.functional.one_hot(index, 4)])
def test_a_model_that_needs_no_repair_is_left_alone_and_its_inputs_are_watched(function):
    model = export(function, "torchscript", False, with_first(0))
    report = trtscatter.fix(model, inputs=feeds(model, with_first(3)))
    assert report.ok and not report.rewrites
    report = trtscatter.check(model, build=False, inputs=feeds(model, with_first(4)))
    assert report.stage("indices").status == "failed"
    (error,) = [finding for finding in report.findings if finding.severity == "error"]
    assert error.code == "TS201" and error.message.startswith("index 4 is outside")


def test_a_negative_column_in_the_given_inputs_is_a_repair_of_its_own():
    model = export(picked, "torchscript", False, with_first(0))
    report = fixed_rightly(model, picked, [with_first(-1)], inputs=feeds(model, with_first(-1)))
    assert [f.repaired for f in report.findings if f.code == "TS203"] == [True]
    assert trtscatter.validate(model, fixed=report.fixed_model, target="10.7").ok


def test_generated_inputs_keep_to_each_axis():
    def function(x, mask, index):
        return x.reshape(-1, 2, 2)[torch.arange(x.shape[0]), index, index // 2]

    report = trtscatter.validate(export(function, "torchscript", True, with_first(0)), target="10.7")
    assert report.ok and "TS503" not in [finding.code for finding in report.findings]


def test_another_frameworks_one_hot_keeps_its_row_of_zeros():
    model = export(FUNCTIONS["one hot"][0], "torchscript", False, with_first(0))
    model.producer_name, arrays = "tf2onnx", feeds(model, with_first(4))
    assert_close(
        run_onnxruntime(trtscatter.fix(model).fixed_model, arrays)[0], run_onnxruntime(model, arrays)[0]
    )


def test_the_batch_indices_of_a_roi_align_that_stays_are_checked():
    model = parse("""g (float[2,1,4,4] x, float[1,4] boxes, int64[1] image, int64[3] at, float[3] new)
        => (float[1,1,1,1] pooled, float[3] out) {
        pooled = RoiAlign<sampling_ratio=2>(x, boxes, image)  out = ScatterElements(new, at, new) }""")
    fixed = trtscatter.fix(model, target="10.7").fixed_model
    x = np.repeat(np.float32([5, 7]), 16).reshape(2, 1, 4, 4)
    inputs = {"x": x, "boxes": np.float32([[1, 1, 3, 3]]), "at": np.arange(3), "new": np.ones(3, "f")}
    assert_close(run_onnxruntime(fixed, {**inputs, "image": np.array([1])})[0], np.full((1, 1, 1, 1), 7, "f"))
    for bad in (-1, 2):
        assert_marked(run_onnxruntime(fixed, {**inputs, "image": np.array([bad])}))
