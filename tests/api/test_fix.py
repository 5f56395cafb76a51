import numpy as np
import onnx
import onnx_graphsurgeon as gs
import onnx_ir as ir
import pytest
from onnx import helper

import trtscatter
from tests.support import oracle
from tests.support.graphs import count_nodes, histogram, parse
from tests.support.grid import IS_FULL_GRID
from tests.support.judges import rtx_refusal, run_onnxruntime, run_strictly
from trtscatter.passes.scatter import reductions

RANDOM = np.random.default_rng(0)
DATA = RANDOM.standard_normal(100).astype(np.float32)
INDEX = RANDOM.integers(-100, 100, 300)
UPDATES = RANDOM.standard_normal(300).astype(np.float32)
INPUTS = {"data": DATA, "index": INDEX, "updates": UPDATES}
SIGNATURE = "float[100] data, int64[300] index, float[300] updates"
DYNAMIC = "float[B] data, int64[N] index, float[N] updates"
SUMMED = oracle.scatter_elements(DATA, INDEX, UPDATES, 0, "add")
LAST_WINS = oracle.scatter_elements(DATA, INDEX, UPDATES)
ADD = 'ScatterElements<reduction="add">'


def fixed(model, **options):
    report = trtscatter.fix(model, target="rtx", **options)
    assert report.ok, report.findings
    assert report.stage("fixed").status == "passed", report.stages
    onnx.checker.check_model(report.fixed_model, full_check=True)
    again = trtscatter.fix(report.fixed_model, target="rtx", **options | {"verify": IS_FULL_GRID})
    assert again.fixed_model == report.fixed_model
    return report.fixed_model


def is_unchanged(model, **options):
    return onnx.printer.to_text(fixed(model, **options)) == onnx.printer.to_text(model)


def assert_right(model, inputs, *expected):
    for run in (run_onnxruntime, run_strictly):
        for actual, wanted in zip(run(model, inputs), expected, strict=True):
            oracle.assert_close(actual, wanted)
    assert rtx_refusal(model, inputs=inputs) is None


@pytest.mark.parametrize("flag", [True, False])
def test_a_site_in_each_branch_of_an_if(flag):
    model = parse(f"""g ({SIGNATURE}, bool flag) => (float[100] out) {{
        out = If(flag) <
            then_branch = a () => (float[100] x) {{ x = {ADD}(data, index, updates) }},
            else_branch = b () => (float[100] y) {{ y = ScatterElements(data, index, updates) }}> }}""")
    assert_right(fixed(model), {**INPUTS, "flag": np.array(flag)}, SUMMED if flag else LAST_WINS)


def test_a_site_in_a_loop():
    model = parse(f"""g ({SIGNATURE}) => (float[100] out) <int64 trips = {{2}}, bool go = {{1}}> {{
        out = Loop(trips, go, data) <body = b (int64 i, bool c, float[100] x) => (bool d, float[100] y) {{
            d = Identity(c)
            y = {ADD}(x, index, updates) }}> }}""")
    assert_right(fixed(model), INPUTS, oracle.scatter_elements(SUMMED, INDEX, UPDATES, 0, "add"))


def test_sites_in_nested_functions_with_referenced_attributes():
    functions = """
        <domain: "local", opset_import: ["": 20]>
        inner <how> (d, i, u) => (o) { o = ScatterElements<reduction: string = @how>(d, i, u) }
        <domain: "local", opset_import: ["": 20, "local": 1]>
        outer (d, i, u) => (o) { o = local.inner<how = "max">(d, i, u) }
        <domain: "local", opset_import: ["": 20]>
        unrelated (x) => (y) { y = Neg(x) }"""
    graph = f"""g ({SIGNATURE}) => (float[100] a, float[100] b, float[100] c) {{
        a = local.inner<how = "add">(data, index, updates)
        b = local.outer(data, index, updates)
        c = local.unrelated(data) }}"""
    model = fixed(parse(graph, functions=functions, imports=', "local": 1'))
    assert [function.name for function in model.functions] == ["unrelated"]
    assert_right(model, INPUTS, SUMMED, oracle.scatter_elements(DATA, INDEX, UPDATES, 0, "max"), -DATA)


@pytest.mark.parametrize("opset", range(9, 26))
@pytest.mark.one_in(3)
def test_every_opset(opset):
    operator = "Scatter" if opset < 11 else "ScatterElements"
    text = f"g ({SIGNATURE}) => (float[1] out) {{ x = {operator}(data, index, updates) out = ReduceSum(x) }}"
    model = parse(text, opset)
    model.graph.node[1].metadata_props.add(key="kept", value="yes")
    helper.set_model_props(model, {"author": "someone"})
    result = fixed(model)
    assert_right(result, INPUTS, LAST_WINS.sum(keepdims=True))
    assert result.metadata_props == model.metadata_props
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    kept = [node.name for node in result.graph.node for entry in node.metadata_props if entry.key == "kept"]
    assert kept == ["node_out"]


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
@pytest.mark.parametrize(("operator", "index"), [("ScatterElements", "9"), ("ScatterND", "9,1")])
def test_a_reduction_of_booleans_is_verified(operator, index, reduction):
    model = parse(f"""g (bool[4] data, int64[{index}] index, bool[9] updates) => (bool[4] out)
        {{ out = {operator}<reduction="{reduction}">(data, index, updates) }}""")
    assert trtscatter.fix(model, target="rtx").stage("fixed").status == "passed"


@pytest.mark.parametrize("operator", ["Softmax", "LogSoftmax"])
def test_an_old_operator_that_becomes_several_nodes(operator):
    body = f"x = ScatterElements(data, index, updates) y = Unsqueeze<axes=[1]>(x) out = {operator}<axis=0>(y)"
    result = fixed(parse(f"g ({SIGNATURE}) => (float[100,1] out) {{ {body} }}", 11))
    shares = np.exp(LAST_WINS[:, None]) / np.exp(LAST_WINS).sum()
    assert_right(result, INPUTS, shares if operator == "Softmax" else np.log(shares))


def test_the_signature_and_metadata_stay():
    model = parse(f"g ({DYNAMIC}) => (float[B] out) {{ out = {ADD}(data, index, updates) }}")
    model.doc_string, model.producer_name, model.graph.output[0].doc_string = "about", "maker", "the sums"
    model.graph.node[0].metadata_props.add(key="line", value="7")
    result = fixed(model, max_shapes={"data": [100], "index": [300]})
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    assert (result.doc_string, result.producer_name, result.opset_import) == (
        "about",
        "maker",
        model.opset_import,
    )
    assert result.graph.node[-1].metadata_props == model.graph.node[0].metadata_props


@pytest.mark.parametrize(
    "body",
    [
        "out = Gather(data, index)",
        "out = GatherElements(data, index)",
        "k = Constant<value_ints=[3]>() v, at = TopK(data, k) out = ScatterElements(data, at, v)",
    ],
)
def test_working_sites_are_left_alone(body):
    model = parse(f"g ({SIGNATURE}) => (float[?] out) {{ {body} }}")
    assert is_unchanged(model)


def test_a_plain_scatter_is_only_wrapped_unless_hardened():
    model = parse(f"g ({DYNAMIC}) => (float[B] out) {{ out = ScatterElements(data, index, updates) }}")
    # A stated range spares the wrap, and is checked in its place.
    assert is_unchanged(model, val_range={"index": (0, 99)}, unchecked=True)
    with pytest.raises(trtscatter.BadIndexError, match="lies in"):
        trtscatter.load(fixed(model, val_range={"index": (0, 99)}))(DATA, [-1], [1.0])
    wrapped = fixed(model)
    assert count_nodes(wrapped, "ScatterElements") == 1
    distinct = {"data": DATA, "index": np.array([-1, 5, -100]), "updates": UPDATES[:3]}
    assert_right(wrapped, distinct, oracle.scatter_elements(*distinct.values()))
    profile = {"min_shapes": {"data": [1], "index": [1]}, "max_shapes": {"data": [100], "index": [300]}}
    for options in ({"harden": True}, {"inputs": INPUTS}, profile):
        assert_right(fixed(model, **options), INPUTS, LAST_WINS)


def test_a_bad_index_is_dropped_before_it_is_narrowed():
    inputs = {
        "data": np.zeros((1, 20), np.float32),
        "index": np.array([[2**32 + 1, -(2**32), 20, -21, -1, 3]]),
        "updates": np.ones((1, 6), np.float32),
    }
    expected = np.isin(np.arange(20), [19, 3]).astype(np.float32)[None]
    assert_right(fixed(histogram(values=6), unchecked=True), inputs, expected)


@pytest.mark.parametrize("bins", [20, 5000])
def test_half_sums_accumulate_in_float32(bins):
    model = parse(f"""g (float16[{bins}] data, int64[4096] index, float16[4096] updates)
        => (float16[{bins}] out) {{ out = {ADD}(data, index, updates) }}""")
    inputs = {
        "data": np.zeros(bins, np.float16),
        "index": np.zeros(4096, int),
        "updates": np.ones(4096, np.float16),
    }
    assert run_strictly(fixed(model), inputs)[0][0] == 4096


@pytest.mark.parametrize("bins", [3, 5000])
@pytest.mark.parametrize("reduction", ["max", "min"])
@pytest.mark.in_turn("reduction")
@pytest.mark.one_in(2)
def test_int64_extremes_around_32_bits(bins, reduction):
    model = parse(f"""g (int64[{bins}] data, int64[4096] index, int64[4096] updates) => (int64[{bins}] out)
        {{ out = ScatterElements<reduction="{reduction}">(data, index, updates) }}""")
    random = np.random.default_rng(1)
    sizes = {"data": (2**32, bins), "index": (bins, 4096), "updates": (2**32, 4096)}
    inputs = {name: random.integers(0, most, count) for name, (most, count) in sizes.items()}
    assert_right(fixed(model), inputs, oracle.scatter_elements(*inputs.values(), 0, reduction))


def test_sites_with_one_index_share_its_sort():
    text = """g (float[B,4] wide, float[B] thin, int64[N] index, float[N,4] rows, float[N] values)
        => (float[B,4] a, float[B] b) <int64[1] one = {{1}}> {{
        column = Unsqueeze(index, one)
        shape = Shape(rows)
        expanded = Expand(column, shape)
        a = {ADD}(wide, expanded, rows)
        b = {second} }}"""
    alone, both = (
        fixed(parse(text.format(ADD=ADD, second=second)), max_shapes={"thin": [4000], "index": [5000]})
        for second in ("Neg(thin)", 'ScatterElements<reduction="max">(thin, index, values)')
    )
    assert count_nodes(both, "CumSum") == count_nodes(alone, "CumSum") > 0


@pytest.mark.parametrize(("bins", "writes"), [(100, 300), (300, 100)])
def test_a_sort_fails_loudly_past_the_profile_that_sized_it(bins, writes):
    model = parse(f"g ({DYNAMIC}) => (float[B] out) {{ out = {ADD}(data, index, updates) }}")
    result = fixed(
        model, min_shapes={"data": [1], "index": [1]}, max_shapes={"data": [100], "index": [100_000]}
    )
    inputs = {
        "data": np.zeros(bins * 2, np.float32),
        "index": np.zeros(writes, int),
        "updates": UPDATES[:writes],
    }
    with pytest.raises(Exception, match="Reshape"):
        run_onnxruntime(result, inputs)


def test_a_count_fails_loudly_past_the_bins_that_sized_its_sort():
    model = parse(f"""g (float[B] data, int64[N] index) => (float[B] out) {{
        shape = Shape(index)
        ones = ConstantOfShape<value=float[1] {{1}}>(shape)
        out = {ADD}(data, index, ones) }}""")
    result = fixed(model, max_shapes={"data": [100], "index": [100_000]})
    with pytest.raises(Exception, match="Reshape"):
        run_onnxruntime(result, {"data": np.zeros(200, np.float32), "index": np.zeros(9, int)})


@pytest.fixture(scope="module")
def sum_of_128_writes():
    model = parse(f"g ({DYNAMIC}) => (float[B] out) {{ out = {ADD}(data, index, updates) }}")
    return fixed(model, min_shapes={"index": [1]}, max_shapes={"index": [128]})


@pytest.mark.parametrize("writes", [127, 128, 129, 130, 256, 257])
def test_a_sort_is_right_or_fails_at_every_length(sum_of_128_writes, writes):
    inputs = {
        "data": np.zeros(3, np.float32),
        "index": np.ones(writes, int),
        "updates": np.ones(writes, np.float32),
    }
    if writes <= 128:
        assert run_onnxruntime(sum_of_128_writes, inputs)[0].tolist() == [0, writes, 0]
    else:
        with pytest.raises(Exception, match="Reshape"):
            run_onnxruntime(sum_of_128_writes, inputs)


@pytest.mark.parametrize(
    ("reduction", "clear", "fill"), [("add", "none", 0), ("max", "min", -3.4028234663852886e38)]
)
def test_the_pair_for_include_self_false_becomes_one_site(reduction, clear, fill):
    model = parse(f"""g ({SIGNATURE}) => (float[100] out) {{
        shape = Shape(updates)
        fill = ConstantOfShape<value = float[1] {{{fill}}}>(shape)
        cleared = ScatterElements<reduction="{clear}">(data, index, fill)
        out = ScatterElements<reduction="{reduction}">(cleared, index, updates) }}""")
    assert len(trtscatter.fix(model, target="rtx").rewrites) == 1
    inputs = {**INPUTS, "data": np.full(100, np.nan, np.float32)}
    assert_right(fixed(model), inputs, oracle.scatter_elements(*inputs.values(), 0, reduction, False))


def test_a_fixed_model_keeps_the_shapes_that_it_holds_for():
    model = parse("""g (float[B,2] data, int64[N,1] index, float[N,2] updates) => (float[B,2] out)
        { out = ScatterND<reduction="add">(data, index, updates) }""")
    result = fixed(model, max_shapes={"data": [100, 2], "index": [1, 1]})
    with pytest.raises(trtscatter.UsageError, match="make it again for these shapes"):
        trtscatter.check(result, target="rtx", build=False, max_shapes={"index": [2, 1]})
    assert trtscatter.check(result, target="rtx", build=False, max_shapes={"data": [5, 2]}).ok
    assert (
        trtscatter.validate(model, fixed=result, target="rtx", build=False).stage("fixed").status == "passed"
    )


def test_a_min_shape_that_was_not_given_proves_nothing():
    model = parse(f"g ({DYNAMIC}) => (float[B] out) {{ out = {ADD}(data, index, updates) }}")
    result = fixed(model, max_shapes={"data": [100]}, val_range={"index": (0, 99)})
    inputs = {"data": DATA[:50], "index": INDEX % 50, "updates": UPDATES}
    assert_right(result, inputs, oracle.scatter_elements(*inputs.values(), 0, "add"))
    oracle.assert_marked(run_strictly(result, {**inputs, "index": INDEX % 100}))


def test_a_fill_that_is_no_identity_is_kept():
    model = parse(f"""g ({SIGNATURE}) => (float[100] out) {{
        shape = Shape(updates)
        fill = ConstantOfShape<value = float[1] {{5}}>(shape)
        cleared = ScatterElements(data, index, fill)
        out = {ADD}(cleared, index, updates) }}""")
    cleared = oracle.scatter_elements(DATA, INDEX, np.full(300, 5, np.float32))
    assert_right(fixed(model), INPUTS, oracle.scatter_elements(cleared, INDEX, UPDATES, 0, "add"))


def test_a_chain_of_uint8_sites_has_no_inner_uint8():
    model = parse(f"""g (uint8[100] data, int64[300] index, uint8[300] updates)
        => (uint8[300] out, float[100] wide) {{
        x = {ADD}(data, index, updates)
        wide = Cast<to=1>(x)
        out = Gather(x, index) }}""")
    inputs = {"data": np.full(100, 250, np.uint8), "index": INDEX, "updates": np.full(300, 7, np.uint8)}
    sums = oracle.scatter_elements(*inputs.values(), 0, "add")
    assert_right(fixed(model), inputs, sums[INDEX], sums.astype(np.float32))


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_small_types_are_widened_across_the_moves_around_a_site(dtype):
    """PyTorch exports `index_copy` along the last axis like this."""
    model = parse(f"""g ({dtype}[2,5] data, int64[3,1] index) => ({dtype}[2,5] out) <{dtype} seven = {{7}}> {{
        shape = Constant<value_ints=[3,2]>()
        updates = Expand(seven, shape)
        rows = Transpose(data)
        written = ScatterND(rows, index, updates)
        out = Transpose(written) }}""")
    inputs = {"data": np.arange(10).reshape(2, 5).astype(dtype), "index": np.array([[0], [-1], [2]])}
    assert_right(fixed(model), inputs, np.array([[7, 1, 7, 3, 7], [7, 6, 7, 8, 7]], dtype))


@pytest.mark.parametrize("dtype", ["uint8", "bool", "int8"])
@pytest.mark.parametrize(
    ("node", "index", "expected"),
    [
        ("Gather<axis=1>", [[2, -1]], lambda x: x[:, [[2, -1]]]),
        ("GatherElements<axis=1>", [[2, -3, 1, 1]], lambda x: x[:1, [2, 0, 1, 1]]),
        ("GatherND", [[1, -1], [0, 1]], lambda x: x[[1, 0], [2, 1]]),
        ("GatherND<batch_dims=1>", [[-1], [0]], lambda x: x[[0, 1], [2, 0]]),
    ],
)
def test_gathers_of_small_types(dtype, node, index, expected):
    inputs = {"data": np.array([[0, 1, 100], [7, 0, 9]]).astype(dtype), "index": np.array(index)}
    wanted = expected(inputs["data"])
    text = f"g ({dtype}[2,3] data, int64{list(np.shape(index))} index) => ({dtype}{list(wanted.shape)} out)"
    model = fixed(parse(f"{text} {{ out = {node}(data, index) }}"))
    oracle.assert_close(run_strictly(model, inputs)[0], wanted)
    assert rtx_refusal(model) is None


def test_an_invalid_node_is_a_finding():
    model = parse(
        "g (float[4] data, int64[2,2] index, float[2,2] u) => (float[4] out)"
        "{ out = ScatterElements(data, index, u) }"
    )
    report = trtscatter.fix(model, target="rtx")
    assert report.exit_code == 1
    assert [(f.code, f.node) for f in report.findings if f.severity == "error"] == [("TS107", "node_out")]


def test_a_wrong_rewrite_is_caught_and_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(reductions, "combine", lambda b, reduction, earlier, later: later)
    output = tmp_path / "out.onnx"
    output.write_text("earlier")
    report = trtscatter.fix(histogram(values=30), output, target="rtx")
    assert (report.exit_code, report.stage("fixed").status) == (1, "failed")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_fixed_model_that_only_the_lenient_evaluator_runs_does_not_pass():
    text = "g (float[2] x) => (float[2] out) { y = Neg(x) out = Neg(y) }"
    invalid = parse(text)
    invalid.graph.node[1].name = invalid.graph.node[0].name
    report = trtscatter.validate(parse(text), fixed=invalid, target="rtx", build=False)
    assert report.stage("fixed").status == "failed"


def test_with_no_reference_the_stage_is_skipped(tmp_path):
    text = f"g ({SIGNATURE}) => (float[100] out) {{ x = custom.Op(updates) out = {ADD}(data, index, x) }}"
    model = parse(text, imports=', "custom": 1')
    report = trtscatter.fix(model, tmp_path / "a.onnx", target="rtx")
    assert (report.exit_code, report.stage("fixed").status, len(report.rewrites)) == (3, "skipped", 1)
    assert "--no-verify" in report.stage("fixed").reason
    assert trtscatter.fix(model, tmp_path / "b.onnx", target="rtx", verify=False).ok
    assert [path.name for path in tmp_path.iterdir()] == ["b.onnx"]


@pytest.mark.parametrize("convert", [lambda model: model, ir.from_proto, gs.import_onnx])
def test_models_in_memory_are_taken_and_not_changed(convert):
    given = convert(histogram())
    before = str(given)
    assert trtscatter.fix(given, target="rtx").rewrites
    assert str(given) == before


def test_nodes_out_of_order_are_sorted():
    model = parse(
        f"g ({SIGNATURE}) => (float[100] out) {{ out = {ADD}(data, index, x) x = Identity(updates) }}"
    )
    assert_right(fixed(model), INPUTS, SUMMED)


def test_a_deep_graph_does_not_recurse():
    chain = " ".join(f"x{i + 1} = Identity(x{i})" for i in range(3000))
    model = parse(
        f"g ({SIGNATURE}) => (float[100] out) "
        f"{{ x0 = Identity(index) {chain} out = {ADD}(data, x3000, updates) }}"
    )
    oracle.assert_close(run_onnxruntime(fixed(model), INPUTS)[0], SUMMED)


def test_an_invalid_original_is_named_as_the_cause():
    model = parse(f"""g (float[100] data, int32[299] head, float[300] updates) => (float[100] out) {{
        last = Constant<value_ints=[7]>()  index = Concat<axis=0>(head, last)
        out = {ADD}(data, index, updates) }}""")
    report = trtscatter.fix(model, target="rtx")
    (found,) = (finding for finding in report.findings if finding.code == "TS501")
    assert "the original is invalid too" in found.details[-1] and "Concat" in found.details[-1]
    assert found.help.startswith("correct the original")
