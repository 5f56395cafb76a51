"""What keeps the builder's time down: no sort that another has done, and no reshape for each scalar."""

import numpy as np
import onnx_ir as ir
import pytest

import trtscatter
from tests.support.graphs import count_nodes, parse
from tests.support.judges import rtx_refusal, run_onnxruntime, run_strictly
from tests.support.workloads import rows_into_bins
from trtscatter.analysis.facts import Facts
from trtscatter.profiles.profile import Profile


def fixed(text, **options):
    return trtscatter.fix(parse(text), target="rtx", verify=False, **options).fixed_model


def sort_passes(model):
    """Each pass compares the keys with a column of all digits, which is the only such constant."""
    graph = ir.from_proto(model).graph
    compared = (ir.convenience.get_const_tensor(node.inputs[1]) for node in graph if node.op_type == "Less")
    return sum(tensor is not None and len(tensor.shape) == 5 for tensor in compared)


def test_no_layer_of_a_sort_broadcasts_a_scalar():
    model = ir.from_proto(rows_into_bins("add", 100_000, 4, 10_000).fixed())
    facts = Facts(model, Profile())
    steps = [node for node in model.graph if node.op_type in ("Add", "Div", "Min", "Less")]
    on_device = [node for node in steps if facts[node.outputs[0]].elements is None]
    assert len(on_device) > 50
    assert all(facts[value].rank for node in on_device for value in node.inputs)


def test_lengths_that_float32_rounds_still_build():
    model = fixed(
        """g (float[100] data, int64[17000000] index, float[17000000] x, int32[17000001] row, int32[9] wanted)
        => (float[100] out, int64[9] found) {
        out = ScatterElements<reduction="add">(data, index, x)
        found = trtscatter.Search<right=0>(row, wanted) }"""
    )
    assert rtx_refusal(model) is None


def test_sums_of_different_widths_share_the_sort_of_a_selected_index():
    def text(degree):
        return f"""g (int64[5000] i, bool[5000] keep, float[5000] w, float[5000,2] x, float[3000] flat,
            float[3000,2] wide) => (float[3000] degree, float[3000,2] total)
            <int64[2] column = {{-1, 1}}, int64[1] row = {{-1}}> {{
            index = Compress(i, keep)  weights = Compress(w, keep)  rows = Compress<axis=0>(x, keep)
            vector = Reshape(index, row)  tall = Reshape(index, column)
            shape = Shape(rows)  repeated = Expand(tall, shape)
            degree = {degree}
            total = ScatterElements<reduction="add">(wide, repeated, rows) }}"""

    one, both = (
        fixed(text("Neg(flat)")),
        fixed(text('ScatterElements<reduction="add">(flat, vector, weights)')),
    )
    assert sort_passes(both) == sort_passes(one) > 0
    random = np.random.default_rng(0)
    i, keep = random.integers(-3000, 3000, 5000), random.random(5000) < 0.5
    w, x = (random.integers(9, size=shape).astype(np.float32) for shape in (5000, (5000, 2)))
    degree, total = np.zeros(3000, np.float32), np.zeros((3000, 2), np.float32)
    found = run_strictly(both, {"i": i, "keep": keep, "w": w, "x": x, "flat": degree, "wide": total})
    np.add.at(degree, i[keep], w[keep])
    np.add.at(total, i[keep], x[keep])
    np.testing.assert_array_equal(found[0], degree)
    np.testing.assert_array_equal(found[1], total)


def test_a_sum_by_the_inverse_of_unique_takes_its_order():
    def text(total):
        return f"""g (int64[5000] keys, float[5000] x) => (float[5000] out) {{
            values, firsts, inverse = Unique(keys)
            size = Shape(values)  zeros = ConstantOfShape(size)
            sums = {total}
            out = Gather(sums, inverse) }}"""

    summed = fixed(text('ScatterElements<reduction="add">(zeros, inverse, x)'))
    assert sort_passes(summed) == sort_passes(fixed(text("Gather(x, firsts)"))) > 0
    random = np.random.default_rng(1)
    keys, x = random.integers(-400, 400, 5000), random.integers(9, size=5000).astype(np.float32)
    expected = np.bincount(keys + 400, x)[keys + 400]
    np.testing.assert_array_equal(run_strictly(summed, {"keys": keys, "x": x})[0], expected)


def test_a_sort_of_a_length_that_is_read_from_values_is_no_top_k():
    model = fixed(
        """g (int64[N] counts) => (int64[M] out) <int64 zero = {0}, int64 one = {1}> {
        total = ReduceSum<keepdims=0>(counts)  positions = Range(zero, total, one)  size = Shape(positions)
        out, order = TopK(positions, size) }""",
        max_shapes={"counts": [4]},
    )
    assert count_nodes(model, "TopK") == 0
    (out,) = run_onnxruntime(model, {"counts": np.array([3000, 2000])})
    np.testing.assert_array_equal(out, np.arange(5000)[::-1])


@pytest.mark.parametrize("side", ["left", "right"])
def test_an_unbounded_row_is_searched_for_each_whole_number_without_probes(side):
    model = fixed(
        f"""g (int64[N] row, float[M] like, int64 real) => (int64[M] found)
        <int64 zero = {{0}}, int64 one = {{1}}> {{
        shape = Shape(like)  count = Squeeze(shape)  wanted = Range(zero, count, one)
        found = trtscatter.Search<right={int(side == "right")}, sorted=1>(row, wanted, real) }}"""
    )
    assert count_nodes(model, "Gather") < 10
    row = np.array([-(2**40), -1, 0, 0, 2, 2, 2, 5, 6, 2**40, 1])
    for length, real, count in [(11, 10, 7), (11, 5, 9), (10, 10, 3), (11, 0, 2), (0, 0, 2), (4, 4, 0)]:
        inputs = {"row": row[:length], "like": np.zeros(count, np.float32), "real": np.array(real)}
        expected = np.searchsorted(row[:real], np.arange(count), side)
        np.testing.assert_array_equal(run_strictly(model, inputs)[0], expected)


@pytest.mark.parametrize("shortest", [0, 2])
def test_the_positions_of_a_long_sort_need_no_second_repair(shortest):
    model = fixed(
        """g (float[N] x) => (float[N] back) { k = Shape(x)  sorted, order = TopK(x, k)
        again = Gather(x, order)  back = ScatterElements(again, order, sorted) }""",
        min_shapes={"x": (shortest,)},
        max_shapes={"x": (20_000,)},
    )
    assert sort_passes(model) > 1
    assert trtscatter.fix(model, target="rtx", verify=False).rewrites == []


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("count = ReduceSum<keepdims=0>(counts)", 7),
        ("count = Gather(counts, one)", 4),
        (
            "top = ReduceMax(counts)  low = Less(counts, top)  kept = Where(low, bins, zero) "
            "count = ReduceSum<keepdims=0>(kept)",
            2,
        ),
    ],
)
def test_padded_axes_build_beside_a_size_from_int32_values(steps, expected):
    names = ("bins", "x", "counts")
    model = fixed(
        f"""g (int64[E] bins, float[E] x, int32[E] counts) => (float[3] a, float[3] b, int64[?] range)
        <float[3] zeros = {{0, 0, 0}}, int64[1] bin = {{1}}, float[1] extra = {{5}},
         int64 zero = {{0}}, int64 one = {{1}}> {{
        a = ScatterElements<reduction="add">(zeros, bins, x)
        longer = Concat<axis=0>(bins, bin)  values = Concat<axis=0>(x, extra)
        b = ScatterElements<reduction="add">(zeros, longer, values)
        {steps}  wide = Cast<to=7>(count)  range = Range(zero, wide, one) }}""",
        max_shapes=dict.fromkeys(names, (600,)),
    )
    assert rtx_refusal(model, dict.fromkeys(names, ((2,), (300,), (600,)))) is None
    inputs = {"bins": np.int64([2, 2]), "x": np.float32([1, 2]), "counts": np.int32([3, 4])}
    found = [output.tolist() for output in run_onnxruntime(model, inputs)]
    assert found == [[0, 0, 3], [0, 5, 3], list(range(expected))]
