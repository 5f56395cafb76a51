"""A comparison that did not run, did not judge or left sizes out is no pass."""

import numpy as np
import pytest

import trtscatter
from tests.support.faults import ADD, LINE, model, scatter
from tests.support.graphs import parse
from tests.support.judges import run_onnxruntime
from trtscatter.verify.inputs.data_files import read_sets

NEVER_RUNS = model(LINE, "size = Abs(index) beyond = Add(size, bins)" + scatter(index="beyond"))


@pytest.mark.parametrize("verb", [trtscatter.fix, trtscatter.convert])
def test_a_rewrite_that_cannot_be_compared_is_not_written(verb, tmp_path):
    report = verb(NEVER_RUNS, tmp_path / "out", target="rtx", ignore="TS2")
    assert (report.exit_code, report.stage("fixed").status) == (3, "skipped")
    assert "--no-verify" in report.stage("fixed").reason
    assert not list(tmp_path.iterdir())


def test_saved_outputs_that_cannot_be_judged_stop_fix_unless_told_otherwise():
    zeros = {"data": np.zeros(12, "f"), "index": np.arange(3), "updates": np.zeros(3, "f")}
    options = {"target": "rtx", "inputs": zeros, "outputs": {"out": zeros["data"]}}
    report = trtscatter.fix(model(LINE, ADD), **options)
    assert (report.exit_code, report.stage("expected").status, report.fixed_model) == (3, "skipped", None)
    assert trtscatter.fix(model(LINE, ADD), verify=False, **options).ok


def test_a_scatter_whose_result_is_always_the_same_is_judged():
    body = "n = Shape(x) v, order = TopK(x, n) empty = Expand(nought, n) ones = Expand(unit, n)"
    counted = model("(float[9] x) => (float[9] out)", body + scatter("add", "empty", "order", "ones"))
    report = trtscatter.fix(counted, target="rtx")
    assert report.rewrites and report.ok


def test_an_overwrite_with_the_values_that_are_there_is_judged():
    rewriting = model(LINE, "same = GatherElements(data, index)" + scatter("none", updates="same"))
    report = trtscatter.fix(rewriting, target="rtx", harden=True)
    assert report.rewrites and report.ok


def test_a_corner_of_the_profile_that_the_original_refuses_is_no_pass():
    pairs = parse("g (float[n] x) => (float[m,2] y) { s = Constant<value_ints=[-1,2]>() y = Reshape(x, s) }")
    for most, code in ((8, 0), (9, 3)):
        shapes = {"min_shapes": {"x": [2]}, "opt_shapes": {"x": [4]}, "max_shapes": {"x": [most]}}
        assert trtscatter.validate(pairs, fixed=pairs, build=False, **shapes).exit_code == code


def test_with_only_max_shapes_the_sizes_below_are_tried(tmp_path):
    options = {"target": "rtx", "max_shapes": {"index": [200]}}
    fixed = trtscatter.fix(model(LINE, ADD), verify=False, **options).fixed_model
    saved = tmp_path / "inputs.json"
    assert trtscatter.validate(model(LINE, ADD), fixed=fixed, build=False, save_inputs=saved, **options).ok
    assert {0, 1, 101, 200} <= {len(each["index"]) for each in read_sets(saved, "input")}


@pytest.mark.parametrize(("least", "status"), [(None, "failed"), ([2], "passed")])
def test_a_fault_at_size_one_counts_unless_the_min_shape_leaves_it_out(least, status):
    def spread(divisor):
        body = f"n = Size(x) less = Sub(n, one) d = {divisor} f = Cast<to=1>(d) out = Div(x, f)"
        return model("(float[n] x) => (float[n] out)", body)

    shapes = {"max_shapes": {"x": [50]}, "min_shapes": least and {"x": least}}
    report = trtscatter.validate(
        spread("Max(less, one)"), fixed=spread("Identity(less)"), build=False, **shapes
    )
    assert report.stage("fixed").status == status


RANDOM = np.random.default_rng(3)
QUARTERS = (RANDOM.integers(0, 3, (200, 4)) / 4).astype("f")
# Each computes `sum` from x without any rounding, and comes with NumPy's way to do so.
EXACT = {
    "scatter": (
        "rows = Constant<value_int=200>() r = Range(zero, rows, one) c = Unsqueeze(r, at1) s = Shape(x) "
        "i = Expand(c, s) f = Reshape(i, flat) u = Reshape(x, flat) n = Shape(r) d = Expand(nought, n)"
        + scatter("add", "d", "f", "u", "sum"),
        lambda x: x.sum(1),
    ),
    "reduction": ("sum = ReduceSum<keepdims=0>(x, at1)", lambda x: x.sum(1)),
    "mean": (
        "m = ReduceMean<keepdims=0>(x, at1) k = Constant<value_float=4.0>() sum = Mul(m, k)",
        lambda x: x.sum(1),
    ),
    "product": ("w = Constant<value_floats=[1.0,1.0,1.0,1.0]>() sum = MatMul(x, w)", lambda x: x.sum(1)),
    "difference": ("a = Gather<axis=1>(x, zero) sum = Sub(unit, a)", lambda x: 1 - x[:, 0]),
}


def thresholded(body, level):
    body += f" level = Constant<value_float={level}>() on = Greater(sum, level) out = Where(on, sum, nought)"
    return model("(float[200,4] x) => (float[200] out)", body)


def expected_status(proto, x, saved):
    report = trtscatter.validate(proto, inputs={"x": x}, outputs={"out": saved}, build=False, generate=False)
    return report.stage("expected").status


@pytest.mark.parametrize("name", EXACT)
def test_an_exact_result_at_a_threshold_is_no_tie(name):
    body, sums = EXACT[name][0], EXACT[name][1](QUARTERS)
    assert 10 < np.count_nonzero(sums == 0.75) < 100
    assert expected_status(thresholded(body, 0.75), QUARTERS, sums * (sums > 0.75)) == "passed"
    assert expected_status(thresholded(body, 0.75), QUARTERS, sums * (sums >= 0.75)) == "failed"


@pytest.mark.parametrize(
    ("body", "level", "function"),
    [
        ("sum = Sigmoid(a)", 0.5, lambda a: 1 / (1 + np.exp(-a))),
        ("sum = Exp(a)", 1.0, np.exp),
        ("k = Constant<value_float=0.375>() sum = Mod<fmod=1>(a, k)", 0.125, lambda a: np.fmod(a, 0.375)),
    ],
)
def test_an_exact_result_of_a_function_is_no_tie(body, level, function):
    proto, results = thresholded(f"a = Gather<axis=1>(x, zero) {body}", level), function(QUARTERS[:, 0])
    assert 10 < np.count_nonzero(results == level) < 100
    assert expected_status(proto, QUARTERS, results * (results > level)) == "passed"
    assert expected_status(proto, QUARTERS, results * (results >= level)) == "failed"


def test_only_the_rounded_sums_of_a_tensor_may_fall_either_way():
    x = QUARTERS.copy()
    x[0], x[1], x[2] = [0.1, 0.2, 0.15, 0.3], [0.25, 0.25, 0.25, 0], 1e7
    proto = thresholded(EXACT["scatter"][0], 0.75)
    for row, status in ((0, "passed"), (1, "failed")):
        (saved,) = run_onnxruntime(proto, {"x": x})
        saved[row] = 0.75 - saved[row].round(2)
        assert expected_status(proto, x, saved) == status


def test_a_threshold_does_not_excuse_what_rounding_moves_without_it():
    """One long float16 sum may be a fifth off in PyTorch. That is not judged, with or without a mask."""
    body = (
        scatter(out="sum")
        + "low = Constant<value=float16{0}>() on = Greater(sum, low) out = Where(on, sum, low)"
    )
    proto = model("(float16[12] data, int64[N] index, float16[N] updates) => (float16[12] out)", body)
    index = np.concatenate([np.arange(12), np.zeros(30000, int)])
    inputs = {"data": np.zeros(12, "e"), "index": index, "updates": RANDOM.random(index.size).astype("e")}
    saved = np.bincount(index, inputs["updates"].astype(float)) * ([1.2] + [1] * 11)
    report = trtscatter.validate(proto, inputs=inputs, outputs={"out": saved}, build=False, generate=False)
    assert report.stage("expected").reason.startswith("cannot judge")
