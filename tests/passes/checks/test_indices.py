"""For each lowering, on seeded random scatters: valid indices give NumPy's values, one bad index the mark."""

import numpy as np
import onnx
import pytest
from onnx import helper

import trtscatter
from tests.support import oracle
from tests.support.graphs import count_nodes, histogram, model_of, parse
from tests.support.judges import rtx_refusal, run_onnxruntime, run_strictly
from tests.support.legality import illegal_nodes
from tests.support.nested import BAD_ROWS, NESTED, cache, cache_inputs, nested_inputs
from tests.support.workloads import graph_layers

# For each lowering: the bins, the writes, and the options under which `fix` chooses it.
CHOICES = {
    "direct": (40, 9, {"target": "rtx"}),
    "compare": (7, 50, {"target": "rtx"}),
    "sort": (3000, 2000, {"target": "rtx"}),
    "presorted": (3000, 2000, {"target": "rtx", "sorted_inputs": "index"}),
    "constant": (3000, 2000, {"target": "rtx"}),
    "builtin": (30, 50, {"target": "10.7", "strategy": "builtin"}),
    "plugin": (30, 50, {"target": "10.7", "strategy": "plugin"}),
}


def bad_index(random, bins):
    """Just past either end, or a value that int32 would narrow to a valid one."""
    return random.choice([bins, -bins - 1, 2**32, 1 - 2**32, 2**63 - 1, -(2**63)])


def runs(options):
    """The strict evaluator has no reductions and no plugin."""
    return [run_onnxruntime] if "strategy" in options else [run_onnxruntime, run_strictly]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("lowering", CHOICES)
@pytest.mark.one_in(3)
def test_each_lowering_marks_a_bad_index(lowering, seed):
    random, (bins, writes, options) = np.random.default_rng(seed), CHOICES[lowering]
    reduction = "none" if lowering == "direct" else random.choice(["add", "max", "min"]).item()
    dtype = random.choice([np.float32, np.int32] if lowering != "compare" else [np.float32, np.float16])
    index = random.choice(bins, writes, replace=lowering != "direct") - bins * (lowering != "presorted") * (
        seed % 2
    )
    arrays = {
        "data": random.integers(-9, 9, bins).astype(dtype),
        "index": np.sort(index) if lowering == "presorted" else index,
        "updates": random.integers(-9, 9, writes).astype(dtype),
    }
    expected = oracle.scatter_elements(*arrays.values(), reduction=reduction)
    node = helper.make_node("ScatterElements", [*arrays], ["out"], reduction=reduction)
    constants = ["index"] * (lowering == "constant")
    # A constant index can only be bad for the size of the data, which is therefore dynamic.
    shapes = {"data": ["bins"], "out": ["bins"]} if constants else {}
    original = model_of([node], arrays, expected, shapes=shapes, constants=constants)
    report = trtscatter.fix(original, verify=False, **options)
    assert [rewrite.lowering for rewrite in report.rewrites] == [lowering]
    fixed = report.fixed_model
    assert (fixed.graph.input, fixed.graph.output) == (original.graph.input, original.graph.output)

    valid = {name: array for name, array in arrays.items() if name not in constants}
    broken = {name: array.copy() for name, array in valid.items()}
    if constants:
        broken["data"] = broken["data"][: max(index.max(), -index.min() - 1)]
    elif lowering == "presorted":
        broken["index"][-1] = random.choice([bins, 2**32])
    else:
        broken["index"][random.integers(writes)] = bad_index(random, bins)
    for run in runs(options):
        oracle.assert_close(run(fixed, valid)[0], expected)
        oracle.assert_marked(run(fixed, broken))


@pytest.mark.parametrize("name", ["source", "target"])
@pytest.mark.parametrize("options", [{"target": "rtx"}, {"target": "10.7", "strategy": "plugin"}], ids=str)
def test_a_message_pass_checks_both_ends_of_an_edge(options, name):
    random, fixed = np.random.default_rng(0), graph_layers(1, 90, 4, 80).fixed(**options)
    x, weight = random.random((80, 4), "f"), random.random(90, "f")
    inputs = {"x0": x, "weight": weight, "source": random.integers(80, size=90), "target": np.arange(90) % 7}
    expected = np.zeros_like(x)
    np.add.at(expected, inputs["target"], x[inputs["source"]] * weight[:, None])
    oracle.assert_close(run_onnxruntime(fixed, inputs)[0], expected)
    inputs[name][11] = bad_index(random, 80)
    oracle.assert_marked(run_onnxruntime(fixed, inputs))


@pytest.mark.parametrize("column", [0, 1])
def test_each_coordinate_has_its_own_range(column):
    model = parse("""g (int64[3,5] data, int64[4,2] at, int64[4] new) => (int64[3,5] out) {
        out = ScatterND<reduction="add">(data, at, new) }""")
    fixed = trtscatter.fix(model, target="rtx").fixed_model
    inputs = {
        "data": np.ones((3, 5), int),
        "at": np.array([[2, 4], [-3, -5], [0, 0], [2, 4]]),
        "new": np.arange(4),
    }
    oracle.assert_close(run_strictly(fixed, inputs)[0], oracle.scatter_nd(*inputs.values(), "add"))
    inputs["at"][2, column] = (3, 5)[column]
    oracle.assert_marked(run_strictly(fixed, inputs))


def test_a_scatter_that_computes_a_shape():
    model = parse("""g (int64[2] at, int64[2] sizes) => (float[a,b] out) <int64[2] ones = {1, 1}> {
        shape = ScatterElements(ones, at, sizes)  out = ConstantOfShape(shape) }""")
    report = trtscatter.fix(model, target="10.7", verify=False)
    assert [rewrite.lowering for rewrite in report.rewrites] == ["shape"]
    sizes = np.array([2, 3])
    assert run_strictly(report.fixed_model, {"at": np.array([1, 0]), "sizes": sizes})[0].shape == (3, 2)
    oracle.assert_marked(run_strictly(report.fixed_model, {"at": np.array([1, 2]), "sizes": sizes}))


@pytest.mark.parametrize("start", [-1, 6])
def test_a_write_past_a_cache(start):
    fixed = trtscatter.fix(cache(), target="10.7", verify=False).fixed_model
    assert run_onnxruntime(fixed, cache_inputs(0, 5))[0].sum() == 2 * 2 * 3 * 4
    oracle.assert_marked(run_onnxruntime(fixed, cache_inputs(0, start)))


@pytest.mark.parametrize("target", ["rtx", "8.6"])
def test_a_check_inside_a_loop_and_a_branch(target):
    fixed = trtscatter.fix(NESTED, target=target, verify=False).fixed_model
    for actual, expected in zip(*(run_onnxruntime(m, nested_inputs()) for m in (fixed, NESTED)), strict=True):
        oracle.assert_close(actual, expected)
    oracle.assert_marked(run_onnxruntime(fixed, nested_inputs(rows=BAD_ROWS)))
    assert not illegal_nodes(fixed, target, NESTED)
    assert target != "rtx" or rtx_refusal(fixed, inputs=nested_inputs()) is None


def test_a_gather_that_stays_is_checked_in_a_repaired_model_only():
    text = """g (float[6] table, int64[3] words, int64[3] bins) => (float[4] out)
        <float[4] zeros = {{0, 0, 0, 0}}, int64[2] pads = {{0, 1}}> {{
        rows = Gather(table, words)  more = Exp(rows)  out = {} }}"""
    repaired = trtscatter.fix(
        parse(text.format('ScatterElements<reduction="add">(zeros, bins, more)')), target="rtx"
    )
    (note,) = (finding for finding in repaired.findings if finding.code == "TS210")
    assert note.details == ("the index of node_rows is in range", "the index of node_out is in range")
    alone = trtscatter.fix(parse(text.format("Pad(more, pads)")), target="rtx")
    assert [node.op_type for node in alone.fixed_model.graph.node] == ["Gather", "Exp", "Pad"]


def test_an_index_that_is_expanded_to_nothing_names_nothing():
    model = parse("""g (float[4] data, int64[1] at, float[n] new) => (float[4] out) {
        shape = Shape(new)  index = Expand(at, shape)
        out = ScatterElements<reduction="add">(data, index, new) }""")
    fixed = trtscatter.fix(model, target="rtx").fixed_model
    inputs = {"data": np.ones(4, "f"), "at": np.array([4])}
    assert run_strictly(fixed, {**inputs, "new": np.ones(0, "f")})[0].tolist() == [1] * 4
    oracle.assert_marked(run_strictly(fixed, {**inputs, "new": np.ones(2, "f")}))


def test_a_proved_index_needs_no_check():
    model = parse("""g (float[4] data, int64[9] at, float[9] new) => (float[4] out)
        <int64 low = {0}, int64 high = {3}> {
        index = Clip(at, low, high)  out = ScatterElements<reduction="add">(data, index, new) }""")
    assert (
        trtscatter.fix(model, target="rtx").fixed_model
        == trtscatter.fix(model, target="rtx", unchecked=True).fixed_model
    )


@pytest.mark.parametrize("is_fixed_before", [False, True])
def test_unchecked_drops_a_bad_index(is_fixed_before):
    model = histogram(4, 3)
    model = trtscatter.fix(model, target="rtx").fixed_model if is_fixed_before else model
    fixed = trtscatter.fix(model, target="rtx", unchecked=True, verify=False).fixed_model
    inputs = {"data": np.zeros((1, 4), "f"), "index": np.array([[1, 4, 1]]), "updates": np.ones((1, 3), "f")}
    assert run_strictly(fixed, inputs)[0].tolist() == [[0, 2, 0, 0]]
    assert count_nodes(fixed, "Not") == 0 and "trtscatter.checks" not in str(fixed.graph.metadata_props)
    onnx.checker.check_model(fixed, full_check=True)


@pytest.mark.parametrize("operator", ["Gather", "GatherElements"])
def test_a_negative_index_that_passes_its_check_is_wrapped(operator):
    """TensorRT leaves it undefined on a dynamic axis, so none may reach the gather."""
    model = parse(f"""g (float[n] table, int64[3] words, int64[3] bins) => (float[n] out) {{
        rows = {operator}(table, words)  more = Exp(rows)
        out = ScatterElements<reduction="add">(table, bins, more) }}""")
    fixed = trtscatter.fix(model, target="rtx").fixed_model
    (gather,) = (node for node in fixed.graph.node if node.name == "node_rows")
    fixed.graph.output.add().name = gather.input[1]
    inputs = {"table": np.zeros(5, "f"), "words": np.array([-1, 2, -5]), "bins": np.array([0, 0, 4])}
    assert [y.tolist() for y in run_strictly(fixed, inputs)] == [[2, 0, 0, 0, 1], [4, 2, 0]]


def test_the_first_of_no_selected_rows_where_nonzero_stays():
    model = parse("""g (float[3] x, bool[3] mask, int64[3] at) => (float[3] sums, float[1] first)
        <int64 zero = {0}> {
        sums = ScatterElements<reduction="add">(x, at, x)
        listed = NonZero(mask)  rows = Gather(x, listed)  first = Gather<axis=1>(rows, zero) }""")
    fixed = trtscatter.fix(model, target="10.7", verify=False).fixed_model
    assert count_nodes(fixed, "NonZero") == 1
    inputs = {"x": np.float32([1, 2, 3]), "at": np.arange(3), "mask": np.array([False, True, True])}
    assert [y.tolist() for y in run_onnxruntime(fixed, inputs)] == [[2, 4, 6], [2]]
    nothing = {**inputs, "mask": np.zeros(3, bool)}
    oracle.assert_marked(run_onnxruntime(reading_zero(fixed, "node_first", [1]), nothing))


def reading_zero(model, name, shape):
    """onnxruntime raises at a bad index of that gather, where TensorRT reads a zero."""
    (gather,) = (node for node in model.graph.node if node.name == name)
    zero = onnx.numpy_helper.from_array(np.zeros(shape, "f"))
    gather.CopyFrom(helper.make_node("Constant", [], gather.output, value=zero))
    return model


@pytest.mark.parametrize("operator", ["Gather", "GatherElements", "GatherND"])
def test_a_gather_from_a_tensor_of_unknown_rank(operator):
    model = parse(f"""g (float[3] x, int64[3] at, float[a,b] table, int64[1] word)
        => (float[3] sums, float[1] out) <int64[1] one = {{1}}> {{
        sums = ScatterElements<reduction="add">(x, at, x)
        flat = Squeeze(table)  found = {operator}(flat, word)  out = Reshape(found, one) }}""")
    fixed = trtscatter.fix(model, target="10.7", verify=False).fixed_model
    inputs = {"x": np.ones(3, "f"), "at": np.arange(3), "table": np.float32([[5, 6]])}
    for word, expected in [(1, 6), (-2, 5)]:
        assert run_onnxruntime(fixed, {**inputs, "word": np.array([word])})[1].tolist() == [expected]
    reading_zero(fixed, "node_found", [1])
    for word in (2, -3):
        oracle.assert_marked(run_onnxruntime(fixed, {**inputs, "word": np.array([word])}))
