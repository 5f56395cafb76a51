"""Updates that are read through the permutation equal those that NumPy stores."""

import numpy as np
import pytest

import trtscatter
from tests.support import oracle
from tests.support.graphs import parse
from tests.support.judges import run_onnxruntime, run_strictly
from tests.support.workloads import graph_layers, lifted_frustum

NODES, EDGES, WIDTH = 90, 200, 3
# How the messages are made, in ONNX and in NumPy.
MESSAGES = {
    "gathered": ("m = Gather(x, source)", lambda x, source, w, e: x[source]),
    "weighted": ("g = Gather(x, source) m = Mul(w, g)", lambda x, source, w, e: w * x[source]),
    "three factors": (
        "g = Gather(x, source) h = Mul(g, e) m = Mul(w, h)",
        lambda x, source, w, e: w * (x[source] * e),
    ),
    "two gathers": (
        "g = Gather(x, source) h = Gather(g, source) m = Mul(h, g)",
        lambda x, source, w, e: x[source][source] * x[source],
    ),
    "gathered by elements": (
        "c = Unsqueeze(source, last) s = Shape(e) i = Expand(c, s) g = GatherElements(x, i) m = Mul(g, w)",
        lambda x, source, w, e: x[source] * w,
    ),
    "gathered by points": (
        "c = Unsqueeze(source, last) g = GatherND(x, c) m = Mul(g, e)",
        lambda x, source, w, e: x[source] * e,
    ),
    "cut to their own size": (
        "g = Gather(x, source) h = Mul(g, w) s = Shape(e) z = Sub(s, s) m = Slice(h, z, s)",
        lambda x, source, w, e: x[source] * w,
    ),
    "one row repeated": (
        "r = Gather(x, last) s = Shape(e) m = Expand(r, s)",
        lambda x, source, w, e: np.broadcast_to(x[1], e.shape),
    ),
}


def assert_gives(model, inputs, expected):
    for run in (run_onnxruntime, run_strictly):
        oracle.assert_close(run(model, inputs)[0], expected)


@pytest.mark.parametrize(("reduction", "dtype"), [("add", "float"), ("max", "float16"), ("none", "int64")])
@pytest.mark.parametrize("kind", MESSAGES)
@pytest.mark.in_turn("reduction", "dtype")
@pytest.mark.one_in(3)
def test_messages_are_not_stored(kind, reduction, dtype):
    nodes, make = MESSAGES[kind]
    model = parse(f"""g ({dtype}[N,{WIDTH}] x, int64[E] source, {dtype}[E,1] w, {dtype}[E,{WIDTH}] e,
        int64[E,1] target) => ({dtype}[N,{WIDTH}] out) <int64[1] last = {{1}}> {{
        {nodes}
        out = ScatterND<reduction="{reduction}">(x, target, m) }}""")
    largest = {"x": [1000, WIDTH], "source": [100_000]}
    options = {"harden": True, "unchecked": True, "verify": False, "max_shapes": largest}
    fixed = trtscatter.fix(model, target="rtx", **options).fixed_model
    read = {name for node in fixed.graph.node if node.op_type != "Shape" for name in node.input}
    assert not read & {"m", "h"}
    random = np.random.default_rng(0)
    for edges in (EDGES, 0):
        x, w, e = (
            random.uniform(-9, 9, shape).astype(dtype.replace("float16", "f2").replace("float", "f4"))
            for shape in [(NODES, WIDTH), (edges, 1), (edges, WIDTH)]
        )
        source, target = random.integers(-NODES, NODES, edges), random.integers(-99, 99, (edges, 1))
        expected = oracle.scatter_nd(x, target, make(x, source, w, e), reduction)
        assert_gives(fixed, {"x": x, "source": source, "w": w, "e": e, "target": target}, expected)


def test_a_slice_that_reverses_is_not_passed_over():
    model = parse("""g (float[5,3] x, int64[9] source, int64[9,1] target) => (float[5,3] out)
        <int64[1] back = {-1}, int64[1] end = {-9}> {
        g = Gather(x, source) m = Slice(g, back, end, back, back)
        out = ScatterND<reduction="add">(x, target, m) }""")
    random = np.random.default_rng(3)
    x, source, target = random.random((5, 3), "f"), random.integers(0, 5, 9), random.integers(0, 5, (9, 1))
    fixed = trtscatter.fix(model, target="rtx", verify=False).fixed_model
    expected = oracle.scatter_nd(x, target, x[source][:, ::-1], "add")
    assert_gives(fixed, {"x": x, "source": source, "target": target}, expected)


def test_a_bad_source_reads_zero_in_each_layer():
    random = np.random.default_rng(1)
    x, weight = random.random((NODES, WIDTH), "f"), random.random(EDGES, "f")
    source, target = random.integers(-NODES, NODES + 9, (2, EDGES))
    expected = x
    for _ in range(2):
        rows = np.where((source < NODES)[:, None], expected[source % NODES], 0)
        expected = oracle.scatter_nd(np.zeros_like(x), target[:, None], rows * weight[:, None], "add")
    inputs = {"x0": x, "source": source, "target": target, "weight": weight}
    assert_gives(graph_layers(2, 100_000, WIDTH, 1000).fixed(unchecked=True), inputs, expected)


@pytest.mark.parametrize("bins", [4, 50_000], ids=["compare", "sort"])
def test_an_outer_product_is_not_stored(bins):
    fixed, random = lifted_frustum(6, 5, 7, WIDTH, bins).fixed(unchecked=True), np.random.default_rng(2)
    assert "lifted" not in {name for node in fixed.graph.node for name in node.output}
    depth, features = random.random((2, 5, 7, 1), "f"), random.random((2, 1, 7, WIDTH), "f")
    cell = random.integers(-9, 9, (2, 5, 7))
    points = (depth * features).reshape(-1, WIDTH)
    expected = oracle.scatter_nd(np.zeros((bins, WIDTH), "f"), cell.reshape(-1, 1), points, "add")
    assert_gives(fixed, {"depth": depth, "features": features, "cell": cell}, expected)
