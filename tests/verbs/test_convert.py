import onnx
import onnx_ir as ir
import pytest

import trtscatter
from tests.support.cases import ROOT
from tests.support.graphs import count_nodes, histogram, parse
from tests.support.judges import rtx_refusal
from trtscatter.lowerings.half_precision import with_half_matrix_products
from trtscatter.profiles import Profile
from trtscatter.runtime.machine import this_machine

pytest.importorskip("tensorrt_rtx", reason="tensorrt-rtx has no wheel for this platform")
without_gpu = pytest.mark.skipif(this_machine().missing_gpu is None, reason="this machine has a GPU")


@pytest.mark.parametrize("name", ["histogram", "graph_conv", "bev_pool"])
def test_the_examples_are_refused_and_then_build(name, tmp_path):
    model = ROOT / "models" / f"{name}.onnx"
    assert trtscatter.check(model, target="rtx").stage("build").status == "failed"
    report = trtscatter.convert(model, tmp_path / "a.engine", target="rtx", save_onnx=tmp_path / "a.onnx")
    assert report.ok, report.findings
    assert (tmp_path / "a.engine").stat().st_size == report.engine.size_bytes > 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.engine", "a.onnx"]
    assert trtscatter.check(tmp_path / "a.onnx", target="rtx").ok


@without_gpu
def test_an_engine_that_did_not_run_is_no_pass(tmp_path):
    report = trtscatter.convert(histogram(), tmp_path / "a.engine", target="rtx", require_gpu=True)
    assert (report.exit_code, report.stage("engine").status) == (3, "skipped")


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
    assert trtscatter.convert(path, tmp_path / "a.engine", target="rtx", fp16=True).ok
    fixed = trtscatter.fix(path, target="rtx").fixed_model
    half = onnx.shape_inference.infer_shapes(
        ir.to_proto(with_half_matrix_products(ir.from_proto(fixed), Profile()))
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
def test_a_million_rows_build_with_no_bound_on_the_sort(reduction, target):
    model = parse(f"""g (float[B,16] data, int64[N,1] index, float[N,16] updates) => (float[B,16] out) {{
        out = ScatterND<reduction="{reduction}">(data, index, updates) }}""")
    fixed = trtscatter.fix(model, target=target, strategy="native", harden=True).fixed_model
    assert count_nodes(fixed, "ScatterElements") >= 2 * 30  # The keys and their order, for each bit.
    widths = {"data": (100_000, 16), "index": (1_000_000, 1), "updates": (1_000_000, 16)}
    assert rtx_refusal(fixed, {name: [(1, most[1]), most, most] for name, most in widths.items()}) is None


def test_the_sort_for_tensorrt_8_builds():
    model = parse("""g (float[200,4] data, int64[9000,1] index, float[9000,4] updates) => (float[200,4] out) {
        out = ScatterND<reduction="add">(data, index, updates) }""")
    report = trtscatter.fix(model, target="8.6")
    assert [rewrite.lowering for rewrite in report.rewrites] == ["sort"]
    assert rtx_refusal(report.fixed_model) is None
