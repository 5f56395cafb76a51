"""`pad_outputs`: the new interface, and each stage's comparison of it with the original's short outputs."""

import numpy as np
import onnx
import pytest

import trtscatter
from tests.support.engines import RTX_HEADER, as_if_with_gpu, runner_of
from tests.support.graphs import count_nodes, parse
from tests.support.judges import rtx_refusal, run_onnxruntime, run_strictly
from tests.support.legality import illegal_nodes
from trtscatter.cli.main import main

SELECT = "at = NonZero(mask)  points = Transpose(at)  rows = GatherND(x, points)"
ROWS = f"g (float[6,2] x, bool[6] mask) => (float[k,2] rows) {{ {SELECT} }}"
X = np.arange(1, 13, dtype=np.float32).reshape(6, 2)
MASK = np.array([0, 1, 1, 0, 0, 1], bool)
INPUTS = {"x": X, "mask": MASK}


def padded(model, **options):
    report = trtscatter.fix(model, **{"target": "rtx", "pad_outputs": True} | options)
    assert (report.ok, report.stage("fixed").status) == (True, "passed"), report
    onnx.checker.check_model(report.fixed_model, full_check=True)
    return report.fixed_model


def outputs(model, inputs=INPUTS):
    return dict(zip((value.name for value in model.graph.output), run_strictly(model, inputs), strict=True))


@pytest.mark.parametrize("target", ["rtx", "8.5", "10.7"])
def test_it_keeps_its_name_and_place_and_gains_a_count(target):
    model = parse(
        f"""g (float[6,2] x, bool[6] mask) => (float[k,2] rows, float total, int64[1,k] at) {{
        {SELECT}  total = ReduceSum<keepdims=0>(rows) }}""",
        opset=17,
    )
    fixed = padded(model, target=target)
    found = outputs(fixed, {"x": np.where(MASK[:, None], X, np.float32("nan")), "mask": MASK})
    assert {name: array.tolist() for name, array in found.items()} == {
        "rows": [[3, 4], [5, 6], [11, 12], [0, 0], [0, 0], [0, 0]],
        "total": 41,
        "at": [[1, 2, 5, 0, 0, 0]],
        "rows_count": 3,
        "at_count": 3,
    }
    assert list(found) == ["rows", "total", "at", "rows_count", "at_count"]
    assert found["rows_count"].dtype == np.int32
    assert [dim.dim_value for dim in fixed.graph.output[0].type.tensor_type.shape.dim] == [6, 2]
    assert not illegal_nodes(fixed, target, model)
    assert padded(fixed, target=target) == fixed


@pytest.mark.parametrize("dtype", ["float16", "int8", "uint8", "bool"])
def test_each_type_builds_with_a_dynamic_length(dtype):
    fixed = padded(parse(ROWS.replace("6", "n").replace("float", dtype)))
    inputs = {"x": X.astype(dtype), "mask": MASK}
    rows, count = run_onnxruntime(fixed, inputs)
    assert (rows.tolist(), count) == ([*inputs["x"][MASK].tolist(), *[[0, 0]] * 3], 3)
    assert rtx_refusal(fixed, {"x": [(1, 2), (6, 2), (99, 2)], "mask": [(1,), (6,), (99,)]}) is None


def test_several_axes_have_a_count_each():
    model = parse(f"""g (float[6,2] x, bool[6] mask) => (float[k,m] y) {{
        {SELECT}  no = Not(mask)  rest = Compress<axis=0>(x, no)  y = Gemm<transB=1>(rows, rest) }}""")
    mask = np.arange(6) < 2
    found = outputs(padded(model), {"x": X, "mask": mask})
    assert found["y_count"].tolist() == [2, 4]
    np.testing.assert_array_equal(found["y"], np.pad(X[:2] @ X[2:].T, [(0, 4), (0, 2)]))


def test_standard_tensorrt_keeps_a_selection_that_sizes_no_output():
    model = parse(
        f"g (float[6,2] x, bool[6] mask) => (float y) {{ {SELECT}  y = ReduceSum<keepdims=0>(rows) }}"
    )
    assert count_nodes(padded(model, target="10.7"), "NonZero") == 1


def test_the_name_of_the_count_is_taken_from_an_inner_tensor_but_not_from_an_input():
    assert outputs(padded(parse(ROWS.replace("points", "rows_count"))))["rows_count"] == 3
    report = trtscatter.fix(parse(ROWS.replace("mask", "rows_count")), target="rtx", pad_outputs=True)
    assert (report.exit_code, report.findings[0].help) == (1, "give that input or output another name")


def test_the_flag_is_not_offered_where_it_would_not_help():
    model = parse(ROWS.replace("rows)", "rows, float[k,2] y)").replace("}", "y = Hardmax<axis=0>(rows) }"))
    (finding,) = trtscatter.check(model, target="rtx", build=False).findings
    assert "node_y" in finding.details[0]


def test_the_commands(tmp_path, capsys):
    source, fixed, engine = (str(tmp_path / name) for name in ("model.onnx", "fixed.onnx", "model.engine"))
    onnx.save(parse(ROWS), source)
    np.savez(tmp_path / "in.npz", **INPUTS)
    np.savez(tmp_path / "out.npz", rows=X[MASK])
    saved = ["--load-inputs", str(tmp_path / "in.npz"), "--load-outputs", str(tmp_path / "out.npz")]
    assert main(["fix", source, "-o", fixed, "--target", "rtx"]) == 1
    assert "--pad-outputs" in capsys.readouterr().out
    flags = ["--target", "rtx", "--pad-outputs", "--require-verify", *saved]
    assert main(["fix", source, "-o", fixed, *flags]) == 0
    assert main(["validate", source, "--fixed", fixed, "--no-build", *flags]) == 0
    pytest.importorskip("tensorrt_rtx", reason="tensorrt-rtx has no wheel for this platform")
    assert main(["convert", source, "-o", engine, *flags]) == 0


@pytest.mark.parametrize(
    ("name", "fault", "said"),
    [
        ("rows", "Identity", None),
        ("rows", "Cos", "past its count of 3"),
        ("rows", "Neg", "differs in"),
        ("rows_count", "Sign", "past its count of 1"),
        ("rows_count", "Neg", "'rows_count' is -3"),
    ],
)
def test_each_comparison_reads_the_rows_the_padding_and_the_count(name, fault, said, tmp_path):
    pytest.importorskip("tensorrt_rtx", reason="tensorrt-rtx has no wheel for this platform")
    model, engine = parse(ROWS), tmp_path / "model.engine"
    fixed = padded(model)
    next(node for node in fixed.graph.node if name in node.output).output[0] = "right"
    fixed.graph.node.append(onnx.helper.make_node(fault, ["right"], [name]))
    engine.write_bytes(RTX_HEADER)
    saved = {"inputs": INPUTS, "outputs": {"rows": X[MASK]}, "generate": False}
    with as_if_with_gpu(runner_of(fixed)):
        report = trtscatter.validate(
            model, fixed=fixed, engine=engine, target="rtx", pad_outputs=True, **saved
        )
    statuses = [report.stage(stage).status for stage in ("expected", "fixed", "engine")]
    assert statuses == ["failed" if said else "passed"] * 3
    assert all(said in finding.message for finding in report.findings if finding.severity == "error")


@pytest.mark.parametrize(
    ("saved", "status"),
    [
        (X[MASK], "passed"),
        (np.pad(X[MASK], [(0, 3), (0, 0)]), "passed"),
        (np.pad(X[MASK], [(0, 1), (0, 0)]), "failed"),
        (X[MASK][:2], "failed"),
        (X[:3], "failed"),
    ],
)
def test_short_saved_outputs_judge_a_padded_file_without_its_original(saved, status):
    fixed = trtscatter.fix(parse(ROWS), target="rtx", pad_outputs=True, verify=False).fixed_model
    report = trtscatter.validate(fixed, inputs=INPUTS, outputs={"rows": saved}, generate=False, build=False)
    assert report.stage("expected").status == status


POOL = """g (float[6] x, int64[6] ids) => (float[k] sums) <int64[1] one = {1}> {
    %s  most = ReduceMax(index)  bins = Add(most, one)  zeros = ConstantOfShape(bins)
    sums = ScatterElements<reduction="add">(zeros, index, x) }"""


@pytest.mark.parametrize(
    ("index", "known", "expected", "count"),
    [
        ("index = Identity(ids)", {"val_range": {"ids": (0, 7)}}, [4, 0, 16, 0, 16, 0, 0, 0], 5),
        ("u, first, index = Unique(ids)", {}, [4, 16, 16, 0, 0, 0], 3),
    ],
)
def test_a_bounded_bin_count_is_padded(index, known, expected, count):
    fixed = padded(parse(POOL % index), **known)
    found = outputs(fixed, {"x": X[:, 0], "ids": np.array([0, 0, 4, 2, 2, 4])})
    assert (found["sums"].tolist(), found["sums_count"]) == (expected, count)
    assert rtx_refusal(fixed) is None


def test_an_unbounded_bin_count_is_named():
    report = trtscatter.fix(
        parse(POOL % "index = Identity(ids)"), target="rtx", pad_outputs=True, verify=False
    )
    (finding,) = [finding for finding in report.findings if finding.code == "TS120"]
    assert (finding.severity, "--val-range" in finding.help) == ("warning", True)


@pytest.mark.full_grid
def test_a_fixed_model_is_built_for_an_index_from_zero():
    pytest.importorskip("tensorrt_rtx", reason="tensorrt-rtx has no wheel for this platform")
    fixed = trtscatter.fix(parse(POOL % "index = Identity(ids)"), target="rtx", verify=False).fixed_model
    (guess,) = [
        finding for finding in trtscatter.check(fixed, target="rtx").findings if finding.code == "TS403"
    ]
    assert "from [0, 0" in guess.details[0]


def test_the_bin_count_of_a_single_index_is_padded_to_its_range():
    model = parse("""g (float[1] new, int64[1] at) => (float[k] out) <int64[1] one = {1}> {
        last = ReduceMax(at)  bins = Add(last, one)  zeros = ConstantOfShape(bins)
        out = ScatterElements<reduction="add">(zeros, at, new) }""")
    fixed = trtscatter.fix(model, target="rtx", val_range={"at": [0, 4]}, pad_outputs=True).fixed_model
    out, count = run_strictly(fixed, {"new": np.ones(1, "f"), "at": np.array([2])})
    assert (out.tolist(), count) == ([0, 0, 1, 0, 0], 3)
