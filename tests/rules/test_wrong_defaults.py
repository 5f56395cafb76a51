"""Models that would give wrong values unless they are repaired or refused with no flag given."""

import numpy as np
import pytest

import trtscatter
from tests.rules.example import scatter
from tests.support.graphs import parse
from tests.support.judges import run_onnxruntime, run_strictly


def findings(report, code):
    return [(finding.severity, finding.repaired) for finding in report.findings if finding.code == code]


ZEROS = {
    "ConstantOfShape": "zeros = ConstantOfShape(size)",
    "Expand": "zero = Constant<value=float{0}>()  zeros = Expand(zero, size)",
    "Constant": "zeros = Constant<value=float[4]{0, 0, 0, 0}>()",
}


@pytest.mark.parametrize(
    ("name", "maker", "makers_name", "meaning"),
    [
        ("model/bins/ScatterNd", "ConstantOfShape", "ConstantOfShape__7", "sum"),
        ("ScatterNd_2", "Constant", "folded", "sum"),
        ("model/bins", "ConstantOfShape", "ConstantOfShape__7", "sum"),
        ("model/TensorScatterUpdate", "ConstantOfShape", "model/blank", "overwrite"),
        ("ScatterNd/TensorScatterUpdate_1", "Constant", "model/zeros", "overwrite"),
        ("ScatterND__9", "ConstantOfShape", "ConstantOfShape__7", "overwrite"),
        ("model/bins", "ConstantOfShape", "model/zeros_like", "overwrite"),
        ("model/bins", "Expand", "model/zeros", "overwrite"),
        ("model/bins", "Constant", "folded", "unknown"),
    ],
)
def test_only_tensorflows_scatter_nd_becomes_a_sum(name, maker, makers_name, meaning):
    model = parse(
        f"""g (int64[3,1] at, float[3] updates) => (float[4] out) {{
        size = Constant<value=int64[1]{{4}}>()  {ZEROS[maker]}  out = ScatterND(zeros, at, updates) }}""",
        13,
    )
    model.producer_name, model.graph.node[-1].name, model.graph.node[-2].name = "tf2onnx", name, makers_name
    report = trtscatter.fix(model, target="rtx", verify=False)
    expected = {"sum": [("error", True)], "overwrite": [], "unknown": [("error", False)]}
    assert findings(report, "TS310") == expected[meaning]
    feeds, values = {"at": np.array([[2], [0], [2]]), "updates": np.float32([1, 2, 4])}, np.zeros(4, "f")
    if meaning == "sum":
        np.add.at(values, feeds["at"][:, 0], feeds["updates"])
    else:
        values[feeds["at"][:, 0]] = feeds["updates"]
    np.testing.assert_array_equal(run_onnxruntime(report.fixed_model, feeds)[0], values)


def gather(index, operator="Gather"):
    return parse(f"""g (float[n] x, int64[m] i, bool[m] mask) => (float[k] out) {{
        one = Constant<value=int64[1]{{1}}>()  {index}  out = {operator}(x, at) }}""")


@pytest.mark.parametrize("operator", ["Gather", "GatherElements"])
@pytest.mark.parametrize(
    ("index", "options", "expected"),
    [
        ("at = Identity(i)", {"val_range": {"i": [-2, 3]}}, [-2, 1]),
        ("at = Identity(i)", {"val_range": {"i": [-(2**40), 3]}}, [-2, 1]),
        ("bits = Cast<to=7>(mask)  at = Sub(bits, one)", {}, [-1, 0]),
        ("size = Shape(mask)  at = Neg(size)", {}, [-2]),
    ],
)
def test_a_gather_index_that_can_be_negative_is_wrapped(index, options, expected, operator):
    report = trtscatter.fix(gather(index, operator), target="rtx", verify=False, **options)
    assert findings(report, "TS203") == [("warning", True)]
    feeds = {"x": np.float32([5, 6, 7, 8]), "i": np.array([-2, 1]), "mask": np.array([False, True])}
    np.testing.assert_array_equal(run_strictly(report.fixed_model, feeds)[0], feeds["x"][expected])
    again = trtscatter.check(report.fixed_model, target="rtx", build=False, inputs=feeds)
    assert not findings(again, "TS203")


@pytest.mark.parametrize(
    "index", ["at = Identity(i)", "at = Cast<to=6>(i)", "size = Shape(x)  at = Sub(size, one)"]
)
def test_a_gather_with_no_sign_of_a_negative_index_is_left_alone(index):
    assert not trtscatter.fix(gather(index), target="rtx", verify=False).rewrites


def test_an_index_that_is_bad_at_the_min_shapes_is_checked():
    model = gather("at = Constant<value=int64[1]{3}>()")
    report = trtscatter.fix(model, target="rtx", min_shapes={"x": [2]}, max_shapes={"x": [9]}, verify=False)
    feeds = {"i": np.array([0]), "mask": np.array([True])}
    assert run_onnxruntime(report.fixed_model, feeds | {"x": np.float32([5, 6, 7, 8])})[0] == 8
    assert np.isnan(run_onnxruntime(report.fixed_model, feeds | {"x": np.float32([5, 6])})[0])


TEN = "ten = Constant<value=int64[1]{10}>()"
THRICE_THE_REST = """n = Shape(x)  four = Constant<value=int64[1]{4}>()  rest = Mod(n, four)
    twice = Add(rest, rest)  k = Add(twice, rest)"""
HALF_OF_N = """share = Constant<value=float{0.5}>()  size = Cast<to=1>(n)  part = Mul(size, share)
    whole = Ceil(part)  k = Cast<to=7>(whole)"""


@pytest.mark.parametrize("target", ["rtx", "8.6", "10.7"])
@pytest.mark.parametrize(
    ("k", "least", "is_reported"),
    [
        ("k = Constant<value=int64[1]{5}>()", 4, True),
        ("k = Constant<value=int64[1]{5}>()", 5, False),
        # Only the shortest x with the longest y is too short.
        ("k = Shape(y)", 5, True),
        ("k = Shape(y)", 6, False),
        ("own = Shape(x)  other = Shape(y)  k = Min(own, other)", 1, False),
        # Each K here has no formula. Those that follow the axis fit it, though their bounds do not.
        (f"n = Shape(x)  {HALF_OF_N}", 1, False),
        (f"n = Shape(y)  {HALF_OF_N}", 2, True),
        (f"n = Shape(y)  {HALF_OF_N}", 3, False),
        (f"n = Shape(x)  {TEN}  both = Concat<axis=0>(n, ten)  k = ReduceMin(both)", 1, False),
        (f"n = Shape(x)  {TEN}  k = Mod(n, ten)", 1, False),
        # These fit at both ends of the profile. The first asks for 9 of 7.
        (THRICE_THE_REST, 4, True),
        (THRICE_THE_REST, 8, False),
        (f"n = Shape(x)  {TEN}  many = Greater(n, ten)  k = Where(many, n, ten)", 9, True),
        (f"n = Shape(x)  {TEN}  least = Squeeze(ten)  k = Clip(n, least)", 9, True),
        ("good = Cast<to=9>(x)  ones = Cast<to=7>(good)  k = ReduceSum(ones)", 1, False),
    ],
)
def test_a_k_larger_than_its_axis_anywhere_in_the_profile_is_an_error(k, least, is_reported, target):
    model = parse(f"g (float[n] x, float[m] y) => (float[c] out) {{ {k}  out, order = TopK(x, k) }}", 17)
    shapes = {"min_shapes": {"x": [least], "y": [1]}, "max_shapes": {"x": [50], "y": [6]}}
    report = trtscatter.check(model, target=target, build=False, **shapes)
    assert findings(report, "TS122") == [("error", False)] * is_reported


def heatmap_peaks(k):
    """Rank the cells of a residual block's map, which has a quarter as many as the image has pixels."""
    return parse(
        f"""g (float[1,1,h,w] image) => (float[c] out) {{
        kernel = Constant<value=float[1,1,3,3]{{1, 2, 3, 4, 5, 6, 7, 8, 9}}>()
        small = Conv<strides=[2,2], pads=[1,1,1,1]>(image, kernel)
        near = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(small)  heat = Add(small, near)
        flat = Constant<value=int64[1]{{-1}}>()  cells = Reshape(heat, flat)
        {k}  out, order = TopK(cells, k) }}""",
        17,
    )


@pytest.mark.parametrize(("side", "is_reported"), [(6, True), (7, False)])
def test_a_k_is_held_against_an_axis_behind_a_convolution(side, is_reported):
    shapes = {"min_shapes": {"image": [1, 1, side, side]}, "max_shapes": {"image": [1, 1, 64, 64]}}
    report = trtscatter.check(heatmap_peaks(TEN.replace("ten", "k")), target="10.7", build=False, **shapes)
    assert findings(report, "TS122") == [("error", False)] * is_reported


def test_a_k_is_checked_where_only_a_min_shape_that_nobody_gave_is_too_short():
    model = heatmap_peaks(TEN.replace("ten", "k"))
    limited = trtscatter.fix(model, target="rtx", max_shapes={"image": [1, 1, 16, 16]}).fixed_model
    report = trtscatter.fix(limited, target="rtx")
    assert report.ok and findings(report, "TS122") == [("warning", True)]
    fixed, image = report.fixed_model, np.random.default_rng(0).random((1, 1, 8, 8), np.float32)
    feeds = {"image": image}
    np.testing.assert_array_equal(run_onnxruntime(fixed, feeds), run_onnxruntime(model, feeds))
    assert np.isnan(run_onnxruntime(fixed, {"image": image[..., :2, :2]})[0]).all()
    assert trtscatter.fix(fixed, target="rtx").rewrites == []
    assert trtscatter.check(fixed, target="rtx").stage("build").status == "passed"


@pytest.mark.parametrize(("side", "is_long"), [(122, False), (123, True)])
def test_a_sort_behind_a_convolution_is_replaced_if_it_outgrows_top_k(side, is_long):
    shapes = {"opt_shapes": {"image": [1, 1, 8, 8]}, "max_shapes": {"image": [1, 1, side, side]}}
    model = heatmap_peaks("k = Shape(cells)")
    report = trtscatter.fix(model, target="rtx", **shapes)
    assert report.ok and findings(report, "TS112") == [("error", True)] * is_long
    feeds = {"image": np.random.default_rng(0).random((1, 1, side, side), np.float32)}
    np.testing.assert_array_equal(run_onnxruntime(report.fixed_model, feeds), run_onnxruntime(model, feeds))


def test_a_mask_of_a_length_of_its_own_may_select_no_row_past_the_last():
    model = parse(
        "g (float[n] x, bool[m] mask) => (float[1] out) { rows = Compress(x, mask)  out = ReduceSum(rows) }"
    )
    report, x = trtscatter.fix(model, target="rtx"), np.float32([1, 2])
    assert report.ok
    assert run_onnxruntime(report.fixed_model, {"x": x, "mask": np.array([False, True, False])})[0] == 2
    assert np.isnan(run_onnxruntime(report.fixed_model, {"x": x, "mask": np.array([False, True, True])})[0])


def test_a_maximum_that_may_meet_a_nan_is_not_left_to_nvidias_plugin():
    model, options = scatter(reduction="max"), {"target": "10.7", "verify": False}
    fixed = trtscatter.fix(model, val_range={"index": [0, 3]}, **options)
    assert findings(fixed, "TS302") == [("warning", True)]
    feeds = {"data": np.zeros(4, "f"), "index": np.array([1, 1, 2]), "updates": np.float32([np.nan, 3, 4])}
    np.testing.assert_array_equal(run_onnxruntime(fixed.fixed_model, feeds)[0], [0, np.nan, 4, 0])
    spared = trtscatter.fix(model, val_range={"": [0, 3]}, **options)
    assert [rewrite.lowering for rewrite in spared.rewrites] == ["check"]


@pytest.mark.parametrize(("target", "is_ok"), [("8.6", False), ("9.0", True)])
def test_a_stated_range_beyond_32_bits_is_an_error_without_int64(target, is_ok):
    ranges = {"index": [0, 3], "updates": [0, 2**40]}
    assert (
        trtscatter.check(scatter(dtype="int64", opset=17), target=target, build=False, val_range=ranges).ok
        == is_ok
    )


@pytest.mark.parametrize(
    ("body", "index"),
    [
        ("at = Sub(i, one)", lambda i: i - 1),
        ("at = Neg(i)", lambda i: -i),
        ("far = Greater(i, one)  at = Where(far, i, last)", lambda i: np.where(i > 1, i, -1)),
    ],
)
def test_an_index_without_bounds_that_the_model_lowers_is_wrapped(body, index):
    model = parse(f"""g (float[n] x, int64[3] i) => (float[3] out) <int64 one = {{1}}, int64 last = {{-1}}> {{
        {body}  out = Gather(x, at) }}""")
    report = trtscatter.fix(model, target="rtx")
    assert report.ok and [rewrite.lowering for rewrite in report.rewrites] == ["gather"]
    x, i = np.float32([5, 6, 7, 8]), np.array([0, 1, 3])
    assert run_strictly(report.fixed_model, {"x": x, "i": i})[0].tolist() == x[index(i)].tolist()
