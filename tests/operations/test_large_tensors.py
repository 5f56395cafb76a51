"""Working in pieces: the values under a small limit, and the sizes under the real one."""

import math

import numpy as np
import onnx
import pytest

import trtscatter
from tests.support.graphs import parse
from tests.support.judges import run_onnxruntime
from tests.support.oracle import assert_close, scatter_elements
from tests.support.workloads import rows_into_bins
from trtscatter.target_table import OLDEST, TABLE, Entry

LIMIT = 6000


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setitem(TABLE["largest_volume"].standard, OLDEST, Entry(LIMIT, "read"))


def fixed(model, target="10.3", **options):
    report = trtscatter.fix(model, target=target, verify=False, strategy="native", **options)
    assert report.ok, report.findings
    return report.fixed_model


def largest_tensor(model, inputs):
    """The most elements of any tensor in a real run, which does not rest on the product's analysis."""
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    del probe.graph.output[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for n in probe.graph.node for name in n.output)
    return max(array.size for array in run_onnxruntime(probe, inputs))


@pytest.mark.parametrize(
    ("reduction", "bins", "target"), [("add", 8, "10.3"), ("max", 12000, "10.3"), ("add", 12000, "8.6")]
)
def test_a_scatter_stays_below_the_limit(reduction, bins, target, monkeypatch):
    limit, rng = 60_000, np.random.default_rng(0)
    monkeypatch.setitem(TABLE["largest_volume"].standard, OLDEST, Entry(limit, "read"))
    workload = rows_into_bins(reduction, 5000, 4, bins)
    model = fixed(workload.model, target, max_shapes=workload.largest)
    for rows in (0, 7, 5000):
        data, updates = (rng.integers(-9, 9, (n, 4)).astype(np.float32) for n in (bins, rows))
        inputs = {"data": data, "index": rng.integers(0, bins, rows), "updates": updates}
        index = np.broadcast_to(inputs["index"][:, None], updates.shape)
        assert_close(run_onnxruntime(model, inputs)[0], scatter_elements(data, index, updates, 0, reduction))
    assert largest_tensor(model, inputs) <= limit


def test_a_long_sort_stays_below_the_limit(monkeypatch):
    monkeypatch.setitem(TABLE["largest_volume"].standard, OLDEST, Entry(100_000, "read"))
    model = parse("""g (int32[2,4000] x) => (int64[2,4000] order) <int64[1] k = {4000}>
        { values, order = TopK<largest=0>(x, k) }""")
    inputs = {"x": np.random.default_rng(0).integers(0, 200, (2, 4000), np.int32)}
    model = fixed(model, "10.9", val_range={"x": [0, 200]})
    np.testing.assert_array_equal(run_onnxruntime(model, inputs)[0], inputs["x"].argsort(kind="stable"))
    assert largest_tensor(model, inputs) <= 100_000


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


PAIRS = "rows = Unsqueeze(x, one)  gaps = Sub(rows, x)  far = Abs(gaps)"
OWN_NODES = {
    "nearest": (
        f"{PAIRS}  sums = ReduceSum<keepdims=0>(far, two)  out = ReduceMax<keepdims=0>(sums, one)",
        lambda x: np.abs(x[:, None] - x).sum(2).max(1),
    ),
    "total": (f"{PAIRS}  out = ReduceMax<keepdims=0>(far)", lambda x: np.abs(x[:, None] - x).max()),
    "measured": (
        f"{PAIRS}  size = Shape(far)  ones = ConstantOfShape<value=float[1]{{1}}>(size)"
        "  more = Add(far, ones)  out = ReduceSum<keepdims=0>(more, one)",
        lambda x: (np.abs(x[:, None] - x) + 1).sum(1),
    ),
    "attention": (
        "t = Transpose(x)  scores = MatMul(x, t)  weights = Softmax(scores)  out = MatMul(weights, x)",
        lambda x: softmax(x @ x.T) @ x,
    ),
}


@pytest.mark.parametrize("name", OWN_NODES)
def test_the_models_own_nodes_work_in_pieces(name, small_limit):
    body, expected = OWN_NODES[name]
    sizes = ",".join("ab"[: expected(np.ones((2, 3))).ndim])
    model = parse(f"""g (float[n,3] x) => (float{sizes and f"[{sizes}]"} out)
        <int64[1] one = {{1}}, int64[1] two = {{2}}> {{ {body} }}""")
    assert not trtscatter.check(model, target="10.3", max_shapes={"x": [100, 3]}).ok
    model = fixed(model, max_shapes={"x": [100, 3]})
    for rows in (1, 45, 100):
        x = np.random.default_rng(rows).normal(size=(rows, 3)).astype(np.float32)
        assert_close(run_onnxruntime(model, {"x": x})[0], np.asarray(expected(x)))
    assert largest_tensor(model, {"x": x}) <= LIMIT


def test_an_output_that_is_too_large_stays_an_error(small_limit):
    model = parse("g (float[100,1] x) => (float[100,100] out) { t = Transpose(x)  out = Sub(x, t) }")
    report = trtscatter.fix(model, target="10.3", verify=False)
    assert [(f.code, f.node) for f in report.findings if not f.repaired] == [("TS131", "node_out")]


@pytest.mark.parametrize(("target", "fits"), [("10.9", True), ("10.10", False)])
def test_the_real_limit_holds_up_to_10_9(target, fits):
    model = parse("""g (float[900000,512] data, int64[900000,1] index, float[900000,512] updates)
        => (float[900000,512] out) { out = ScatterND<reduction="add">(data, index, updates) }""")
    graph = onnx.shape_inference.infer_shapes(fixed(model, target), data_prop=True).graph
    volumes = [math.prod(d.dim_value for d in value.type.tensor_type.shape.dim) for value in graph.value_info]
    assert (max(volumes) < 2**31) == fits
