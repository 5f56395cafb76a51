"""What the pass leaves alone and says so, which targets get it, and graphs that PyTorch does not write."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import trtscatter
from tests.support.graphs import count_nodes, parse
from tests.support.judges import rtx_refusal, run_onnxruntime, run_strictly
from tests.support.oracle import assert_close
from trtscatter.analysis.facts import Facts
from trtscatter.cli.main import main
from trtscatter.emit.builder import Builder
from trtscatter.profiles.profile import Profile

SELECT = "at = NonZero(mask)  points = Transpose(at)  rows = GatherND(x, points)"
SUMMED = f"g (float[6,2] x, bool[6] mask) => (float out) {{ {SELECT}  out = ReduceSum<keepdims=0>(rows) }}"
X = np.arange(12, dtype=np.float32).reshape(6, 2)
MASK = np.array([0, 1, 1, 0, 0, 1], bool)
INPUTS = {"x": X, "mask": MASK}


def mask_findings(report):
    return [finding for finding in report.findings if finding.code == "TS120"]


def printed(model):
    return [onnx.printer.to_text(node) for node in model.graph.node]


def assert_fixed(model, expected, inputs=INPUTS, **options):
    report = trtscatter.fix(model, **{"target": "rtx"} | options)
    assert report.ok, report.findings
    assert report.stage("fixed").status == "passed", report.stages
    assert count_nodes(report.fixed_model, "NonZero") + count_nodes(report.fixed_model, "Compress") == 0
    for run in (run_onnxruntime, run_strictly):
        assert_close(np.asarray(run(report.fixed_model, inputs)[0]), np.asarray(expected))
    assert rtx_refusal(report.fixed_model, inputs=inputs) is None
    return report


def test_check_says_that_fix_can_remove_it():
    (finding,) = mask_findings(trtscatter.check(parse(SUMMED), target="rtx", build=False))
    assert (finding.node, finding.severity, finding.repaired) == ("node_at", "error", False)
    assert "trtscatter fix" in finding.help


@pytest.mark.parametrize(
    ("ending", "remedy"),
    [
        ("(float[k,2] out) { %s  out = Relu(rows) }", "--pad-outputs"),
        ("(float[a,b] out) { %s  out = Hardmax<axis=0>(rows) }", "torch.where"),
        ("(float[a,b] out) { %s  out = Hardmax<axis=0>(rows) }", "standard TensorRT"),
        ("(float[k,2] out) { %s  size = Shape(rows)  out = ConstantOfShape(size) }", "--pad-outputs"),
        ("(int64[k] out) { %s  out = Squeeze(at) }", "squeeze(1)"),
    ],
)
def test_what_cannot_be_padded_is_left_and_named(ending, remedy):
    model = parse("g (float[6,2] x, bool[6] mask) => " + ending % SELECT)
    fixed = trtscatter.fix(model, target="rtx")
    for report in (fixed, trtscatter.check(model, target="rtx", build=False)):
        (finding,) = mask_findings(report)
        assert (finding.node, finding.repaired, report.exit_code) == ("node_at", False, 1)
        assert "node_out" in finding.details[0]
        assert remedy in finding.help
    assert printed(fixed.fixed_model) == printed(model)


def test_one_selection_goes_while_another_stays_as_it_was():
    model = parse(f"""g (float[6,2] x, bool[6] mask) => (float out, int64[1,k] kept) {{
        {SELECT}  out = ReduceSum<keepdims=0>(rows)  found = NonZero(mask)  kept = Neg(found) }}""")
    report = trtscatter.fix(model, target="rtx")
    assert {f.node: f.repaired for f in mask_findings(report)} == {"node_at": True, "node_found": False}
    assert printed(report.fixed_model)[-2:] == printed(model)[-2:]
    total, kept = run_strictly(report.fixed_model, INPUTS)
    assert (total, kept.tolist()) == (X[MASK].sum(), [[-1, -2, -5]])
    assert trtscatter.fix(report.fixed_model, target="rtx").fixed_model == report.fixed_model


@pytest.mark.parametrize("target", ["8.6", "10.7", "11.1"])
def test_standard_tensorrt_keeps_it_unless_asked(target):
    model = parse(SUMMED, opset=17)
    kept = trtscatter.fix(model, target=target)
    assert (kept.ok, mask_findings(kept), count_nodes(kept.fixed_model, "NonZero")) == (True, [], 1)
    assert_fixed(model, X[MASK].sum(), target=target, remove_nonzero=True)


def test_the_flags(tmp_path):
    source, output = tmp_path / "model.onnx", tmp_path / "fixed.onnx"
    source.write_bytes(parse(SUMMED).SerializeToString())
    flags = ["--target", "10.7", "--remove-nonzero", "--unsafe-fixes"]
    assert main(["fix", str(source), "-o", str(output), *flags]) == 0
    assert b"NonZero" in source.read_bytes()
    assert b"NonZero" not in output.read_bytes()


@pytest.mark.parametrize("target", ["rtx", "10.7"])
@pytest.mark.parametrize(
    ("axis", "mask"), [(0, MASK), (0, MASK[:3]), (-1, MASK[:2]), (None, MASK), (0, MASK & False)]
)
@pytest.mark.in_turn("target")
def test_compress(axis, mask, target):
    spelled = "" if axis is None else f"<axis={axis}>"
    model = parse(f"""g (float[6,2] x, bool[{len(mask)}] mask) => (float out) {{
        rows = Compress{spelled}(x, mask)  out = ReduceSumSquare<keepdims=0>(rows) }}""")
    assert_fixed(model, np.square(np.compress(mask, X, axis)).sum(), {"x": X, "mask": mask}, target=target)


@pytest.mark.parametrize("reduction", ["none", "max"])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "float16", "double", "bool"])
@pytest.mark.one_in(3)
def test_each_type_through_a_masked_scatter(dtype, reduction):
    model = parse(f"""g ({dtype}[6,2] x, bool[6] mask, int64[6,1] index) => ({dtype}[6,2] out) {{
        {SELECT}  bins = GatherND(index, points)
        out = ScatterND<reduction="{reduction}">(x, bins, rows) }}""")
    x, index = (X % 5).astype(dtype), np.array([[4], [3], [3], [1], [1], [0]])
    expected = x.copy()
    for (at,), row in zip(index[MASK], x[MASK], strict=True):
        expected[at] = row if reduction == "none" else np.maximum(expected[at], row)
    assert_fixed(model, expected, {"x": x, "mask": MASK, "index": index})


def test_a_new_name_avoids_the_output_of_a_renamed_node():
    model = ir.from_proto(parse("g (float[2] x) => (float[2] out) { t = Neg(x)  out = Abs(t) }"))
    model.graph[0].outputs[0].name = "node_out/trtscatter/Relu_0_0"
    b = Builder(model, Facts(model, Profile()))
    b.before(model.graph[1])
    assert b.op("Relu", model.graph.inputs[0]).name != model.graph[0].outputs[0].name


def test_the_count_as_a_number():
    model = parse(f"g (float[6,2] x, bool[6] mask) => (int64[2] out) {{ {SELECT}  out = Shape(rows) }}")
    assert_fixed(model, np.array([3, 2]))


def test_numbers_as_a_mask():
    model = parse("g (float[6,2] x) => (int64 out) { at = NonZero(x)  out = ReduceSum<keepdims=0>(at) }")
    x = np.where(MASK[:, None], X - 5, 0).astype(np.float32)
    assert_fixed(model, np.argwhere(x).sum(), {"x": x})


def test_a_constant_mask_has_a_fixed_size():
    model = parse(f"g (float[6,2] x) => (float[k,2] rows) <bool[6] mask = {{0,1,1,0,0,1}}> {{ {SELECT} }}")
    assert_fixed(model, X[MASK], {"x": X})


def test_an_old_opset():
    assert_fixed(parse(SUMMED, opset=11), X[MASK].sum())


def test_through_local_functions():
    functions = f"""<domain: "local", opset_import: ["": 20]> select (x, mask) => (rows) {{ {SELECT} }}
        <domain: "local", opset_import: ["": 20]> total (v) => (t) {{ t = ReduceSum<keepdims=0>(v) }}"""
    text = "g (float[6,2] x, bool[6] mask) => (float out) { r = local.select(x, mask)  out = local.total(r) }"
    assert_fixed(parse(text, functions=functions, imports=', "local": 1'), X[MASK].sum())


@pytest.mark.parametrize("is_inside", [False, True])
def test_in_a_branch(is_inside):
    model = parse(f"""g (float[6,2] x, bool[6] mask, bool flag) => (float out) {{
        {"" if is_inside else SELECT}
        out = If<then_branch = a () => (float most) {{
                {SELECT if is_inside else ""}  most = ReduceSum<keepdims=0>(rows) }},
            else_branch = b () => (float least) {{ least = ReduceMin<keepdims=0>(x) }}>(flag) }}""")
    assert_fixed(model, X[MASK].sum(), INPUTS | {"flag": np.array(True)})


def test_an_index_out_of_range_is_reported_as_the_user_wrote_it():
    model = parse(f"""g (float[6,2] x, bool[6] mask, int64[6,1] index, float[4,2] data) => (float[4,2] out) {{
        {SELECT}  bins = GatherND(index, points)  out = ScatterND<reduction="add">(data, bins, rows) }}""")
    inputs = INPUTS | {"data": X[:4], "index": np.array([[99], [0], [-1], [-99], [99], [0]])}
    report = trtscatter.fix(model, target="rtx", inputs=inputs)
    assert report.ok, report.findings
    expected = X[:4].copy()
    np.add.at(expected, inputs["index"][MASK, 0], X[MASK])
    assert_close(run_strictly(report.fixed_model, inputs)[0], expected)
    inputs["index"][1] = 4
    (bad,) = [f for f in trtscatter.fix(model, target="rtx", inputs=inputs).findings if f.code == "TS201"]
    assert "index 4 is outside [-4, 4)" in bad.message


def test_a_division_by_a_count_that_is_always_zero_gets_no_answer():
    model = parse("""g (float[N] x, bool[N] mask) => (float out) <int64[1] zero = {0}> {
        rows = Compress(x, mask)  at = NonZero(mask)  one = Shape(rows)  other = Shape<start = 1>(at)
        gap = Sub(one, other)  none = Max(gap, zero)  end = Div(one, none)
        head = Slice(rows, zero, end)  out = ReduceSum<keepdims = 0>(head) }""")
    report = trtscatter.fix(model, target="rtx", max_shapes={"x": [9]})
    assert {finding.repaired for finding in mask_findings(report)} == {False}


def test_a_selected_int32_index_stays_cast_for_gather_nd():
    model = parse("""g (float[6,2] x, int32[6] index, bool[6] mask) => (float out) <int64[1] one = {1}> {
        at = NonZero(mask)  points = Transpose(at)  kept = GatherND(index, points)
        column = Unsqueeze(kept, one)  wide = Cast<to=7>(column)  rows = GatherND(x, wide)
        out = ReduceSum<keepdims=0>(rows) }""")
    index = np.int32([9, 0, -1, 9, 9, 2])
    assert_fixed(model, X[index[MASK]].sum(), {**INPUTS, "index": index})
