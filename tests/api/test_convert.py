import json
from dataclasses import replace

import onnx
import onnx_ir as ir
import pytest

import trtscatter
from tests.support.cases import ROOT
from tests.support.engines import as_if_with_gpu, runner_of
from tests.support.graphs import count_nodes, histogram, parse
from tests.support.grid import by_grid
from tests.support.judges import rtx_refusal
from trtscatter.emit.builder import rewritten_copy
from trtscatter.passes.half_precision import half_matrix_product
from trtscatter.report.json_report import render_json
from trtscatter.report.text import render_text
from trtscatter.runtime.engine_file import EngineError
from trtscatter.runtime.machine import this_machine

pytest.importorskip("tensorrt_rtx", reason="tensorrt-rtx has no wheel for this platform")
without_gpu = pytest.mark.skipif(this_machine().missing_gpu is None, reason="this machine has a GPU")
# With no bound, its sort takes seconds to build.
LARGEST = {"graph_conv": by_grid({"features": [50, 8], "edge_index": [2, 300]}, None)}


@pytest.mark.parametrize("name", ["histogram", "graph_conv", "bev_pool"])
@pytest.mark.one_in(2)
def test_the_examples_are_refused_and_then_build(name, tmp_path):
    model = ROOT / "models" / f"{name}.onnx"
    assert trtscatter.check(model, target="rtx").stage("build").status == "failed"
    report = trtscatter.convert(
        model,
        tmp_path / "a.engine",
        target="rtx",
        save_onnx=tmp_path / "a.onnx",
        max_shapes=LARGEST.get(name),
    )
    assert report.ok, report.findings
    assert (tmp_path / "a.engine").stat().st_size == report.engine.size_bytes > 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.engine", "a.onnx"]
    assert trtscatter.check(tmp_path / "a.onnx", target="rtx").ok


@without_gpu
def test_an_engine_that_did_not_run_is_no_pass(tmp_path):
    report = trtscatter.convert(histogram(), tmp_path / "a.engine", target="rtx", require_gpu=True)
    assert (report.exit_code, report.stage("engine").status) == (3, "skipped")


def test_the_report_tells_what_the_engine_costs(tmp_path):
    model = parse("""g (float[B,1] few, float[B,64] data, int64[N,1] index, float[N,1] ones, float[N,64] rows)
        => (float[B,1] narrow, float[B,64] wide) {
        narrow = ScatterND<reduction="add">(few, index, ones)
        wide = ScatterND<reduction="add">(data, index, rows) }""")
    # The report must not depend on who fixed the model.
    fixed = trtscatter.fix(
        model, target="rtx", verify=False, max_shapes={"data": [50_000, 64], "index": [400_000, 1]}
    )
    report = trtscatter.convert(fixed.fixed_model, tmp_path / "a.engine", target="rtx", verify=False)
    engine = json.loads(render_json(report))["engine"]
    site = engine["largest_site"]
    assert site["node"] == "node_wide"
    assert 0 < site["kernels"] < engine["kernels"]
    assert engine["scratch_bytes"] / 2 < site["estimated_scratch_bytes"] <= engine["scratch_bytes"]
    assert [remedy.split("--")[1].split()[0] for remedy in site["remedies"]] == [
        "trt-max-shapes",
        "sorted-inputs,",
        "strategy",
    ]
    assert (engine["median_seconds"] is None) == (report.stage("engine").status == "skipped")
    text = render_text(report).plain
    assert f"it has {engine['kernels']} kernels and needs " in text
    assert "the node that stores the most is node_wide" in text


@pytest.mark.parametrize("fails", [False, True])
def test_an_engine_that_runs_is_timed_at_the_opt_shapes(fails, tmp_path):
    """onnxruntime and a made-up time stand in for the GPU."""
    model = parse("""g (float[9] data, int64[N] index, float[N] updates) => (float[9] out) {
        out = ScatterElements<reduction="add">(data, index, updates) }""")
    corners = {"min_shapes": 1, "opt_shapes": 20, "max_shapes": 50}
    shapes = {corner: {"data": [9], "index": [n], "updates": [n]} for corner, n in corners.items()}
    timed = []

    def time(inputs):
        timed.append(inputs["index"])
        if fails:
            raise EngineError("it crashed")
        return 0.00125

    with as_if_with_gpu(replace(runner_of(model, **shapes), time=time)):
        report = trtscatter.convert(
            model, tmp_path / "a.engine", target="rtx", sorted_inputs="index", **shapes
        )
    assert (report.exit_code, report.stage("engine").status) == (0, "passed")
    assert [(len(index), list(index) == sorted(index)) for index in timed] == [(20, True)]
    assert report.engine.median_seconds == (None if fails else 0.00125)
    assert ("median time at the opt shapes on this GPU is 1.250 ms" in render_text(report).plain) != fails


def test_compute_capabilities(tmp_path):
    report = trtscatter.convert(
        histogram(), tmp_path / "a.engine", target="rtx", compute_capabilities=["7.5"]
    )
    assert report.engine.compute_capabilities == (75,)
    with pytest.raises(trtscatter.UsageError, match="not for SM 90"):
        trtscatter.convert(histogram(), tmp_path / "b.engine", target="rtx", compute_capabilities=[90])
    assert not (tmp_path / "b.engine").exists()


def test_fp16_halves_the_matrix_products_and_nothing_else(tmp_path):
    path = ROOT / "models" / "graph_conv.onnx"
    options = {"target": "rtx", "max_shapes": LARGEST["graph_conv"]}
    assert trtscatter.convert(path, tmp_path / "a.engine", fp16=True, **options).ok
    fixed = trtscatter.fix(path, verify=False, **options).fixed_model
    half = onnx.shape_inference.infer_shapes(
        ir.to_proto(rewritten_copy(ir.from_proto(fixed), half_matrix_product))
    )
    halves = {
        info.name
        for info in half.graph.value_info
        if info.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
    }
    assert {node.op_type for node in half.graph.node if node.output[0] in halves} == {"Cast", "Gemm"}


def test_a_target_that_is_not_installed(tmp_path):
    with pytest.raises(trtscatter.UnavailableError, match=r"TensorRT 8\.5 is not installed"):
        trtscatter.convert(histogram(), tmp_path / "a.engine", target="8.5")


def test_a_refused_model_leaves_the_earlier_engine(tmp_path):
    (tmp_path / "a.engine").write_text("earlier")
    model = parse("g (float[2] x) => (float[2] out) { out = custom.Op(x) }", imports=', "custom": 1')
    report = trtscatter.convert(model, tmp_path / "a.engine", target="rtx")
    assert (report.exit_code, report.findings[0].node) == (1, "node_out")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_an_index_that_sizes_the_output_gets_values_in_the_profile(tmp_path):
    model = parse("""g (int64[12] batch, float[12] x) => (float[?] out) <int64[1] one = {1}> {
        most = ReduceMax(batch)
        size = Add(most, one)
        zeros = ConstantOfShape(size)
        out = ScatterElements<reduction="add">(zeros, batch, x) }""")
    report = trtscatter.convert(model, tmp_path / "a.engine", target="rtx", val_range={"batch": (0, 3)})
    assert report.ok, report.findings
    assert "TS403" not in {finding.code for finding in report.findings}


@pytest.mark.parametrize(
    ("reduction", "target"), [("add", "rtx"), ("max", "rtx"), ("none", "rtx"), ("add", "10.7")]
)
@pytest.mark.in_turn("reduction", "target")
@pytest.mark.full_grid
def test_a_million_rows_build_with_no_bound_on_the_sort(reduction, target):
    model = parse(f"""g (float[B,16] data, int64[N,1] index, float[N,16] updates) => (float[B,16] out) {{
        out = ScatterND<reduction="{reduction}">(data, index, updates) }}""")
    fixed = trtscatter.fix(model, target=target, strategy="native", harden=True).fixed_model
    assert count_nodes(fixed, "ScatterElements") >= 6  # One for each six bits of an int32.
    widths = {"data": (100_000, 16), "index": (1_000_000, 1), "updates": (1_000_000, 16)}
    assert rtx_refusal(fixed, {name: [(1, most[1]), most, most] for name, most in widths.items()}) is None


@pytest.mark.full_grid  # test_every_target.py builds a shorter one
def test_the_sort_for_tensorrt_8_builds():
    model = parse("""g (float[200,4] data, int64[9000,1] index, float[9000,4] updates) => (float[200,4] out) {
        out = ScatterND<reduction="add">(data, index, updates) }""")
    report = trtscatter.fix(model, target="8.6")
    assert [rewrite.lowering for rewrite in report.rewrites] == ["sort"]
    assert rtx_refusal(report.fixed_model) is None
