"""int64 on TensorRT 8, and float64: what fits in 32 bits is right, and the rest is never plausible."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import trtscatter
from tests.support import oracle
from tests.support.graphs import parse
from tests.support.judges import rtx_refusal, run_onnxruntime, run_strictly
from tests.support.legality import illegal_nodes

MOST = 2**31 - 1


def in_32_bits(model):
    """The model as TensorRT 8 computes it: each int64 result of arithmetic or of a cast wraps to int32."""
    model = onnx.shape_inference.infer_shapes(model)
    types = {v.name: v.type.tensor_type.elem_type for v in (*model.graph.value_info, *model.graph.output)}
    nodes = []
    for node in model.graph.node:
        nodes.append(node)
        if types.get(name := node.output[0]) == 7 and node.op_type in (
            "Add",
            "Sub",
            "Mul",
            "ReduceSum",
            "CumSum",
        ):
            node.output[0] = f"{name}.wide"
            nodes.append(onnx.helper.make_node("Cast", [f"{name}.wide"], [f"{name}.narrow"], to=6))
            nodes.append(onnx.helper.make_node("Cast", [f"{name}.narrow"], [name], to=7))
    graph = model.graph
    model.graph.CopyFrom(onnx.helper.make_graph(nodes, "g", graph.input, graph.output, graph.initializer))
    return model


def problems(report):
    return [(f.severity, f.repaired) for f in report.findings if f.code == "TS306" and "bind" not in f.help]


def keyed(body, constants=""):
    """Computes `key` from x and y, beside a scatter that needs a repair."""
    return parse(f"""g (int64[4] x, int64[4] y, float[2] data, int64[3] index, float[3] new)
        => (int64[4] key, float[2] out) {constants and f"<{constants}>"} {{
        {body}  out = ScatterElements<reduction="add">(data, index, new) }}""")


def feeds(x, y=0):
    others = {"data": np.zeros(2, "f"), "index": np.array([0, 1, 1]), "new": np.ones(3, "f")}
    return {"x": np.array([1, 2, x, 3]), "y": np.array([4, 5, y, 6]), **others}


SHIFT = (
    """u = Cast<to=13>(x)  v = Cast<to=13>(k)  w = BitShift<direction="LEFT">(u, v)  key = Cast<to=7>(w)"""
)


@pytest.mark.parametrize(
    ("body", "constants", "expected", "fitting", "passing"),
    [
        ("key = Add(x, y)", "", np.add, (MOST - 5, 5), (MOST - 5, 6)),
        ("key = Sub(x, y)", "", np.subtract, (-MOST, 1), (-MOST, 2)),
        ("key = Mul(x, y)", "", np.multiply, (46340, -46340), (65536, 65536)),
        ("p = Mul(x, x)  key = Sub(p, y)", "", lambda x, y: x * x - y, (50000, 2**30), (50000, 9)),
        ("key = CumSum(x, axis)", "int64 axis = {0}", lambda x, _: x.cumsum(), (MOST - 6, 0), (MOST - 5, 0)),
        (SHIFT, "int64 k = {8}", lambda x, _: x << 8, (-(2**23), 0), (2**24, 0)),
        (
            "p = Mul(x, x)  kept = Less(y, k)  key = Where(kept, p, y)",
            "int64 k = {9}",
            lambda x, y: np.where(y < 9, x * x, y),
            (70000, MOST),
            (70000, 8),
        ),
    ],
    ids=["add", "sub", "mul", "cancelled", "cumsum", "shift", "unselected"],
)
def test_a_result_past_int32_marks_the_outputs(body, constants, expected, fitting, passing):
    model = keyed(body, constants)
    report = trtscatter.fix(model, target="8.6")
    assert report.ok
    for fixed in (report.fixed_model, in_32_bits(report.fixed_model)):
        inputs = feeds(*fitting)
        assert run_onnxruntime(fixed, inputs)[0].tolist() == expected(inputs["x"], inputs["y"]).tolist()
        oracle.assert_marked(run_onnxruntime(fixed, feeds(*passing)))
    assert not trtscatter.fix(report.fixed_model, target="8.6").rewrites


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.one_in(2)
def test_a_sum_is_checked_for_each_element(seed):
    model = parse("""g (int64[50] data, int64[200] index, int64[200] new) => (int64[50] out) {
        out = ScatterElements<reduction="add">(data, index, new) }""")
    report, random = trtscatter.fix(model, target="8.6"), np.random.default_rng(seed)
    assert report.ok and problems(report) == [("warning", True)]
    assert not illegal_nodes(report.fixed_model, "8.6", model)
    # All values together are far past int32, and no sum is.
    index, new = random.permutation(200) % 50, random.integers(2**28, 2**29, 200)
    inputs, expected = {"data": np.zeros(50, np.int64), "index": index, "new": new}, np.zeros(50, np.int64)
    np.add.at(expected, index, new)
    for fixed in (report.fixed_model, in_32_bits(report.fixed_model)):
        assert run_strictly(fixed, inputs)[0].tolist() == expected.tolist()
        broken = np.where(np.arange(200) == random.integers(200), MOST, new)
        oracle.assert_marked(run_strictly(fixed, {**inputs, "new": broken}))
    assert seed or rtx_refusal(report.fixed_model, inputs=inputs) is None


def test_a_hash_that_keeps_only_low_bits_may_wrap():
    body = "p = Mul(x, prime)  h = BitwiseXor(p, y)  key = BitwiseAnd(h, mask)"
    report = trtscatter.fix(keyed(body, "int64 prime = {805459861}, int64 mask = {65535}"), target="8.6")
    assert report.ok and not problems(report)
    inputs = feeds(4000, 77)
    expected = (inputs["x"] * 805459861 ^ inputs["y"]) & 65535
    assert run_onnxruntime(in_32_bits(report.fixed_model), inputs)[0].tolist() == expected.tolist()


def test_rows_that_a_mask_leaves_out_may_overflow():
    model = parse(
        """g (int64[4] x, bool[4] mask) => (int64 total) <int64[1] flat = {-1}> {
        square = Mul(x, x)  at = NonZero(mask)  rows = Reshape(at, flat)  kept = Gather(square, rows)
        total = ReduceMax<keepdims=0>(kept) }""",
        opset=17,
    )
    fixed = trtscatter.fix(model, target="8.6", remove_nonzero=True).fixed_model
    x = np.array([3, 70000, 5, 4])
    assert run_onnxruntime(fixed, {"x": x, "mask": x < 9})[0] == 25
    oracle.assert_marked(run_onnxruntime(fixed, {"x": x, "mask": x > 3}))


def lookup(factor):
    return parse(f"""g (float[9] table, int64[n] ids) => (float[n] out)
        <int64 factor = {{{factor}}}, int64 nine = {{9}}> {{
        scaled = Mul(ids, factor)  row = Div(scaled, nine)  out = Gather(table, row) }}""")


def test_ordinary_index_arithmetic_is_left_alone():
    report = trtscatter.fix(lookup(512), target="8.6")
    assert report.ok and not report.rewrites and not problems(report)


@pytest.mark.parametrize(
    ("factor", "options"),
    [(73856093, {}), (512, {"val_range": {"ids": [0, 2**23]}})],
    ids=["prime", "stated"],
)
def test_an_overflow_within_easy_reach_is_a_repair_of_its_own(factor, options):
    report = trtscatter.fix(lookup(factor), target="8.6", verify=False, **options)
    assert problems(report) == [("warning", True)]
    # The product wraps to exactly 0, which is a valid index.
    if factor == 512:
        inputs = {"table": np.ones(9, "f"), "ids": np.array([2**23])}
        oracle.assert_marked(run_onnxruntime(in_32_bits(report.fixed_model), inputs))
    assert not problems(trtscatter.check(report.fixed_model, target="8.6"))
    assert not problems(trtscatter.check(lookup(factor), target="9.0", **options))


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (lookup(2654435761), {}),
        (lookup(4096), {"val_range": {"ids": [2**20, 2**21]}}),
        (lookup(1), {"val_range": {"ids": [0, 2**31]}}),
        (keyed("key = Identity(x)"), {"inputs": feeds(2**31)}),
        (
            keyed(
                "r = Range(a, b, c)  key = Mul(r, k)",
                "int64 a = {0}, int64 b = {4}, int64 c = {1}, int64 k = {1000000000}",
            ),
            {},
        ),
    ],
    ids=["constant", "result", "range", "given", "attained"],
)
def test_a_value_that_certainly_does_not_fit_is_an_error(model, options):
    assert ("error", False) in problems(trtscatter.check(model, target="8.6", **options))
    assert not problems(trtscatter.check(model, target="9.0", **options))


def test_a_clamp_without_an_upper_limit_is_no_overflow():
    model = keyed("key = Clip(x, low, high)", "int64 low = {0}, int64 high = {9223372036854775807}")
    assert not problems(trtscatter.check(model, target="8.6"))


def binned(given, body, number=1.0):
    model = parse(f"""g ({given}[3] x) => (int64[3] out) {{
        wide = Cast<to=11>(x)  {body}  whole = Floor(y)  out = Cast<to=7>(whole) }}""")
    model.graph.initializer.append(numpy_helper.from_array(np.array(number, np.float64), "k"))
    return model


@pytest.mark.parametrize(
    ("model", "is_error"),
    [
        (binned("double", "y = Identity(wide)"), True),
        (binned("float", "y = Div(wide, k)", 0.1), True),
        (binned("int32", "y = Mul(wide, k)", 0.6), True),
        (binned("float", "y = Mul(wide, k)", 0.25), False),
        (binned("uint8", "y = Div(wide, k)", 7), False),
    ],
    ids=["input", "voxel", "ratio", "halved", "quotient"],
)
def test_rounded_float64_must_not_become_an_integer(model, is_error):
    assert problems(trtscatter.check(model, target="10.7")) == [("error", False)] * is_error


def test_whole_numbers_in_float64_are_checked():
    report = trtscatter.fix(binned("int64", "y = Mul(wide, k)", 3), target="rtx")
    assert report.ok
    x = np.array([-7, 0, 2**24 // 3])
    assert run_onnxruntime(report.fixed_model, {"x": x})[0].tolist() == (x * 3).tolist()
    oracle.assert_marked(run_onnxruntime(report.fixed_model, {"x": x + 1}))


@pytest.mark.parametrize(("number", "is_error"), [(1e40, True), (1e30, False), (-np.finfo("d").max, False)])
def test_a_float64_constant_past_float32(number, is_error):
    model = parse("g (double[3] x) => (double[3] out) { out = Add(x, k) }")
    model.graph.initializer.append(numpy_helper.from_array(np.array(number), "k"))
    assert problems(trtscatter.check(model, target="10.7")) == [("error", False)] * is_error


STAMPS = 1.7e9 + np.array([2.0, 0.0, 1.0])
RANKED = "k = Constant<value_ints=[3]>()  v, at = TopK(x, k)  "
HALF = "c = Constant<value=double{0.5}>()  "


@pytest.mark.parametrize(
    ("body", "options", "is_error"),
    [
        (HALF + "d = Sub(x, y)  z = Greater(d, c)", {}, True),
        (HALF + "z = Greater(x, c)", {"inputs": {"x": STAMPS, "y": STAMPS}}, False),
        ("c = Constant<value=double{1700000001}>()  z = Greater(x, c)", {}, True),
        ("z = Less(x, y)", {"inputs": {"x": np.full(3, 1.7e9), "y": np.full(3, 1.7e9 + 1)}}, True),
        ("c = Constant<value=double[3]{1700000000, 1700000001, 1700000002}>()  z = Less(x, c)", {}, True),
        ("z = Sub(x, y)", {"inputs": {"x": STAMPS, "y": STAMPS[::-1]}}, True),
        ("z = Sub(x, y)", {"inputs": {"x": STAMPS - 1.7e9, "y": np.zeros(3)}}, False),
        (HALF + "z = Mod<fmod=1>(x, c)", {"val_range": {"x": [0, 2e9]}}, True),
        (RANKED + "z = Identity(at)", {"inputs": {"x": STAMPS, "y": STAMPS}}, True),
        (RANKED + "z = Identity(at)", {"val_range": {"x": [0, 2e9]}}, True),
        (RANKED + "z = Identity(at)", {"inputs": {"x": STAMPS - 1.7e9, "y": STAMPS}}, False),
        (RANKED + "z = Identity(v)", {"inputs": {"x": STAMPS, "y": STAMPS}}, False),
        ("f = Cast<to=1>(x)  w = Cast<to=11>(f)  s = Mul(w, w)  z = Less(s, w)", {}, False),
    ],
)
def test_float64_data_decides_nothing_that_float32_would_decide_otherwise(body, options, is_error):
    model = parse(f"g (double[3] x, double[3] y) => (float[3] out) {{ {body}  out = Cast<to=1>(z) }}")
    report = trtscatter.check(model, target="10.7", **options)
    assert problems(report) == [("error", False)] * is_error
    assert any("the engine has float32 for 'x', 'y'" in finding.message for finding in report.findings)
