"""Lengths that are read from values: their capacity, their check, and the layers that follow them."""

import numpy as np
import onnx
import pytest

import trtscatter
from tests.support.graphs import count_nodes, parse
from tests.support.judges import rtx_refusal, run_onnxruntime, run_strictly
from tests.support.legality import illegal_nodes
from trtscatter.cli.main import main
from trtscatter.errors import UsageError

CONSTANTS = """zero = Constant<value_int=0>()  one = Constant<value_int=1>()  nine = Constant<value_int=9>()
    zeros = Constant<value_ints=[0]>()  twos = Constant<value_ints=[2]>()"""
TOTAL = "whole = Cast<to=7>(durations)  n = ReduceSum<keepdims=0>(whole)"


def counting(body=TOTAL, given="float[3]"):
    return parse(
        f"g ({given} durations) => (int64[k] out) {{ {CONSTANTS} {body} out = Range(zero, n, one) }}"
    )


def fixed(model, **options):
    report = trtscatter.fix(model, **{"target": "rtx", "pad_outputs": True} | options)
    assert report.ok, report.findings
    assert not options.get("verify", True) or report.stage("fixed").status == "passed", report.stages
    assert not illegal_nodes(report.fixed_model, options.get("target", "rtx"), model)
    return report.fixed_model


def frames(model, *durations, dtype="f"):
    out, count = run_onnxruntime(model, {"durations": np.array(durations, dtype)})
    return out.tolist(), count


@pytest.mark.parametrize("target", ["rtx", "8.6"])
def test_a_length_has_the_given_capacity_and_a_check(target):
    model = fixed(counting(), capacity=6, target=target, inputs={"durations": np.array([1, 2, 1], "f")})
    assert frames(model, 1, 0, 3) == ([0, 1, 2, 3, 0, 0], 4)
    assert frames(model, 2, 2, 2) == ([0, 1, 2, 3, 4, 5], 6)
    assert frames(model, 0, 0, 0) == ([0] * 6, 0)
    assert frames(model, 2, 3, 2)[1] == frames(model, -2, 0, 0)[1] == np.iinfo(np.int32).min


def test_the_finding_names_the_option():
    report = trtscatter.fix(counting(), target="rtx", pad_outputs=True)
    (finding,) = [each for each in report.findings if each.severity == "error"]
    assert (finding.code, finding.repaired, "--capacity" in finding.help) == ("TS121", False, True)


@pytest.mark.parametrize(
    ("body", "given", "options", "room"),
    [
        (TOTAL, "uint8[3]", {}, 765),
        (TOTAL, "int64[3]", {"val_range": {"durations": [0, 4]}}, 12),
        (f"{TOTAL.replace('n =', 'all =')}  n = Clip(all, zero, nine)", "float[3]", {"capacity": 4}, 9),
        (f"{TOTAL.replace('n =', 'all =')}  n = Min(all, nine)", "float[3]", {}, 9),
    ],
)
def test_the_graphs_own_bound_is_the_capacity(body, given, options, room):
    model = fixed(counting(body, given), verify=False, **options)
    out, count = frames(model, 1, 4, 0, dtype=given[:-3].replace("float", "f"))
    assert (out, count) == ([0, 1, 2, 3, 4] + [0] * (room - 5), 5)


def test_the_capacity_grows_with_an_axis_and_is_stored(tmp_path):
    original, result = tmp_path / "model.onnx", tmp_path / "fixed.onnx"
    onnx.save(counting(given="float[m]"), original)
    flags = ["--target", "rtx", "--pad-outputs", "--capacity", "1+2*durations[0]"]
    assert not main(["fix", str(original), "-o", str(result), "--no-verify", *flags])
    assert frames(onnx.load(result), 1, 2) == ([0, 1, 2, 0, 0], 3)
    inputs = {"durations": np.array([1, 2, 3], "f")}
    report = trtscatter.validate(original, fixed=result, target="rtx", build=False, inputs=inputs)
    assert report.stage("fixed").status == "passed", report
    with pytest.raises(UsageError, match="fixed for the capacity 1"):
        trtscatter.check(result, capacity=7)


@pytest.mark.parametrize("given", [0, -1, 1.5, True, "many", "2*nobody[0]", "2*durations[1]", 2**31])
def test_a_bad_capacity_is_refused(given):
    with pytest.raises(UsageError):
        trtscatter.check(counting(), capacity=given, build=False)


def test_a_cut_needs_no_capacity_and_may_count_from_the_end():
    model = parse(f"""g (float[3] durations, float[5] x) => (float[1] out) {{ {CONSTANTS} {TOTAL}
        end = Unsqueeze(n, zeros)  head = Slice(x, zeros, end)  out = ReduceSum(head) }}""")
    model, x = fixed(model, pad_outputs=False), 10 ** np.arange(5, dtype="f")
    for n in (-7, -2, 0, 3, 99):
        assert run_strictly(model, {"durations": np.array([n, 0, 0], "f"), "x": x})[0] == x[:n].sum()
    assert rtx_refusal(model) is None


def weights(name, *shape):
    numbers = np.random.default_rng(len(shape)).normal(size=shape).round(2).ravel()
    return f"{name} = Constant<value=float{list(shape)}{{{','.join(map(str, numbers))}}}>()"


W, FACTORS = weights("w", 2, 2, 3), f"{weights('a', 2)} {weights('c', 2)}"
PADS = "p = Constant<value_ints=[0,0,2,0,0,1]>()"
TWICE = "f = Constant<value_floats=[1.0,1.0,2.0]>()"
SIZES = "head = Shape<end=2>(x)  m = Add(end, twos)  sizes = Concat<axis=0>(head, m)"
FLIP = "back = Constant<value_ints=[-1]>()  far = Constant<value_ints=[-9999999999]>()"
GRID = f"{weights('wide', 1, 1, 5, 2)}  image = Unsqueeze(rows, twos)"
LAYERS = {
    "convolution": f"{W} out = Conv<pads=[2,1], dilations=[2]>(rows, w)",
    "strided convolution": f"{W} out = Conv<pads=[1,1], strides=[2]>(rows, w)",
    "same convolution": f'{W} out = Conv<auto_pad="SAME_UPPER">(rows, w)',
    "transposed": f"{W} {FACTORS} "
    "out = ConvTranspose<pads=[1,1], strides=[2], output_padding=[1]>(rows, w, a)",
    "max pool": "out = MaxPool<kernel_shape=[3], strides=[2], pads=[1,1], ceil_mode=1>(rows)",
    "average": "out = AveragePool<kernel_shape=[3], strides=[2], pads=[1,1]>(rows)",
    "average with border": "out = AveragePool<kernel_shape=[3], strides=[2], pads=[1,1], ceil_mode=1, "
    "count_include_pad=1>(rows)",
    "global pools": "a = GlobalMaxPool(rows)  c = GlobalAveragePool(rows)  out = Concat<axis=2>(a, c)",
    "instance norm": f"{FACTORS} out = InstanceNormalization(rows, a, c)",
    "group norm": f"{FACTORS} out = GroupNormalization<num_groups=1>(rows, a, c)",
    "layer norm": "a = Expand(half, end)  out = LayerNormalization(rows, a)",
    **{mode: f'{PADS} out = Pad<mode="{mode}">(rows, p)' for mode in ("reflect", "edge", "wrap")},
    "flip": f"{FLIP} out = Slice(rows, back, far, twos, back)",
    "nearest": f"{TWICE} "
    'out = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(rows,,f)',
    "shrunk": f'{TWICE.replace("2.0", "0.7")} out = Resize<mode="linear">(rows,,f)',
    "linear": f"{SIZES} "
    'out = Resize<mode="linear", coordinate_transformation_mode="align_corners">(rows,,,sizes)',
    "cubic": "f = Constant<value_floats=[1.0,1.0,1.0,2.0]>() image = Unsqueeze(rows, twos) "
    'big = Resize<mode="cubic">(image,,f)  out = Squeeze(big, twos)',
    "sampled": f"{GRID} big = GridSample(image, wide)  out = Squeeze(big, twos)",
    "sampled border": f'{GRID} big = GridSample<padding_mode="border", align_corners=1>(image, wide) '
    "out = Squeeze(big, twos)",
    "attention": "t = Transpose<perm=[0,2,1]>(rows)  s = MatMul(t, rows)  p = Softmax(s)  out = MatMul(p, t)",
    "remainder": "four = Constant<value_ints=[0,0,0,0,0,4]>()  three = Constant<value_ints=[3]>() "
    "odd = Mod(end, three)  p = Mul(four, odd)  out = Pad(rows, p)",
    "float arithmetic": "s = Shape<start=2>(rows)  f = Cast<to=1>(s)  g = Mul(f, half)  h = Ceil(g) "
    "m = Cast<to=7>(h)  out = Slice(rows, zeros, m, twos)",
    "recurrent": f"{weights('w', 2, 4, 2)} {weights('r', 2, 4, 1)} t = Transpose<perm=[2,0,1]>(rows) "
    'y, last = LSTM<hidden_size=1, direction="bidirectional">(t, w, r)  all = Add(y, last) '
    "out = Squeeze(all, twos)",
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.one_in(3)
def test_a_layer_along_the_padded_axis_gives_the_unpadded_values(name):
    model = parse(
        f"""g (float[3] durations, float[1,2,9] x) => (float[a,b,c] out) {{ {CONSTANTS} {TOTAL}
        half = Constant<value_float=0.5>()  end = Unsqueeze(n, zeros)  at = Range(zero, n, one)
        rows = Gather<axis=2>(x, at)  {LAYERS[name]} }}""",
        opset=21,
    )
    padded, x = fixed(model, capacity=9, verify=False), np.random.default_rng(0).normal(size=(1, 2, 9))
    for n in (3, 4, 8, 9):
        inputs = {"durations": np.array([n, 0, 0], "f"), "x": x.astype("f")}
        (expected,), (out, *_) = run_onnxruntime(model, inputs), run_onnxruntime(padded, inputs)
        gaps = [(0, room - size) for room, size in zip(out.shape, expected.shape, strict=True)]
        np.testing.assert_allclose(out, np.pad(expected, gaps), atol=1e-5)
    assert rtx_refusal(padded) is None


@pytest.mark.parametrize("step", [1, 2])
def test_a_slice_is_assigned_without_a_scatter(step):
    model = parse(f"""g (float[3] durations, float[8] x) => (float[8] out) {{ {CONSTANTS} {TOTAL}
        step = Constant<value_int={step}>()  last = Constant<value_ints=[1]>()  at = Range(one, n, step)
        new = Cast<to=1>(at)  index = Unsqueeze(at, last)  out = ScatterND(x, index, new) }}""")
    model, x = fixed(model, capacity=12, verify=False), np.full(8, -1, "f")
    assert not count_nodes(model, "ScatterND")
    for n in (0, 1, 4, 5, 8, 10):
        (out,), expected = run_strictly(model, {"durations": np.array([n, 0, 0], "f"), "x": x}), x.copy()
        expected[1:n:step] = np.arange(8)[1:n:step]
        np.testing.assert_array_equal(out, expected if n <= 8 else x * np.nan)


def test_padded_noise_is_unjudged_and_not_wrong():
    model = parse(f"""g (float[3] durations) => (float[2,k] out) {{ {CONSTANTS} {TOTAL}
        end = Unsqueeze(n, zeros)  sizes = Concat<axis=0>(twos, end)  like = ConstantOfShape(sizes)
        out = RandomNormalLike(like) }}""")
    inputs = {"durations": np.ones(3, "f")}
    report = trtscatter.fix(model, target="rtx", pad_outputs=True, capacity=8, inputs=inputs)
    assert (report.stage("fixed").status, "random" in report.stage("fixed").reason) == ("skipped", True)


def test_a_length_from_a_scatter_is_padded_for_standard_tensorrt():
    model = parse(f"""g (int64[m] at) => (int64 out) {{ {CONSTANTS}
        size = Shape(at)  ones = Expand(one, size)
        bins = Expand(zero, twos)  counts = ScatterElements<reduction="add">(bins, at, ones)
        n = ReduceMax<keepdims=0>(counts)  steps = Range(zero, n, one)
        out = ReduceSum<keepdims=0>(steps) }}""")
    assert "TS118" in [each.code for each in trtscatter.check(model, target="10.7", build=False).findings]
    padded = fixed(model, target="10.7", pad_outputs=False, max_shapes={"at": [9]})
    assert run_onnxruntime(padded, {"at": np.array([1, 1, 0, 1, 1])})[0] == sum(range(4))


def test_a_length_that_only_sets_the_room_of_a_returned_selection_needs_no_capacity():
    model = parse("""g (float[m] x, int64[m] bins) => (float[k] out)
        <int64[1] one = {1}, int64[1] first = {0}, float zero = {0}> {
        last = ReduceMax(bins)  count = Add(last, one)  zeros = Expand(zero, count)
        sums = ScatterElements<reduction="add">(zeros, bins, x)
        is_positive = Greater(sums, zero)  out = Compress(sums, is_positive) }""")
    largest = {"x": [9], "bins": [9]}
    report = trtscatter.fix(model, target="rtx", pad_outputs=True, verify=False, max_shapes=largest)
    assert report.ok
    inputs = {"x": np.float32([1, -2, 3, 4]), "bins": np.array([0, 1, 700, 700])}
    out, count = run_onnxruntime(report.fixed_model, inputs)
    assert out[:count].tolist() == [1, 7]
