"""--bf16, the workspace limit and the timing cache."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir
import pytest

import trtscatter
from tests.support.engines import RTX_HEADER, as_if_with_gpu, runner_of
from tests.support.graphs import histogram, parse
from trtscatter.cli.main import main
from trtscatter.options import ConvertOptions, settings_from
from trtscatter.passes.half_precision import with_bfloat16_products
from trtscatter.profiles.profile import Profile
from trtscatter.runtime.build import BuildRequest, _config
from trtscatter.target import RTX

trt = pytest.importorskip("tensorrt_rtx", reason="tensorrt-rtx has no wheel for this platform")

SPLAT = """g (float[1,4,8,8] image, float[4,4,1,1] kernel, float[4,4] w, float[64,3] points,
        float[3,1] strides, float[900,4] grid) => (float[900,4] out) <int64[2] rows = {64, 4}> {
    map = Conv(image, kernel)  flat = Reshape(map, rows)  features = MatMul(flat, w)
    place = MatMul(points, strides)  whole = Floor(place)  cell = Cast<to=7>(whole)
    out = ScatterND<reduction="add">(grid, cell, features) }"""


def test_bf16_narrows_the_products_but_no_sum_and_no_index(tmp_path):
    model, engine = parse(SPLAT), tmp_path / "a.engine"
    report = trtscatter.convert(model, engine, target="rtx", bf16=True, verify=False)
    assert report.ok and engine.exists()
    assert [(f.severity, f.node) for f in report.findings if f.code == "TS405"] == [("note", "node_place")]

    fixed = trtscatter.fix(model, target="rtx", verify=False).fixed_model
    graph = with_bfloat16_products(ir.from_proto(fixed), Profile()).graph
    readers = [node.op_type for node in graph if any(v.dtype == ir.DataType.BFLOAT16 for v in node.inputs)]
    assert sorted(readers) == ["Cast", "Cast", "Conv", "MatMul"]


def test_bf16_warns_of_a_product_that_ranks(tmp_path):
    model = parse("g (float[4,8] x, float[8,8] w) => (int64[1,8] out) { p = MatMul(x, w) out = ArgMax(p) }")
    report = trtscatter.convert(model, tmp_path / "a.engine", target="rtx", bf16=True)
    (finding,) = [f for f in report.findings if f.code == "TS405"]
    assert finding.severity == "warning" and "bfloat16" in finding.message


@pytest.mark.parametrize(
    ("options", "factor", "status"),
    [({"bf16": True}, 1, "passed"), ({}, 1, "failed"), ({"bf16": True}, 2, "failed")],
)
def test_validate_allows_a_bf16_engine_its_rounding_and_no_more(tmp_path, options, factor, status):
    """NumPy, rounding as a bfloat16 product does, stands in for the GPU."""
    model = parse("g (float[32,16] x, float[16,32] w) => (float[32,32] out) { out = MatMul(x, w) }")

    def rounded(array):
        return array.astype(ml_dtypes.bfloat16).astype(np.float32)

    def infer(inputs):
        return {"out": factor * rounded(rounded(inputs["x"]) @ rounded(inputs["w"]))}

    (engine := tmp_path / "a.engine").write_bytes(RTX_HEADER)
    with as_if_with_gpu(replace(runner_of(model), infer=infer)):
        report = trtscatter.validate(model, engine=engine, target="rtx", **options)
    assert report.stage("engine").status == status


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"bf16": True, "fp16": True}, "not both"),
        ({"bf16": True, "target": "8.6"}, "has no bfloat16"),
        ({"workspace": "much"}, "cannot read the workspace"),
        ({"workspace": -1}, "cannot read the workspace"),
        ({"workspace": "dlaSRAM:1M"}, "cannot read the workspace"),
    ],
)
def test_mistakes(options, words):
    with pytest.raises(trtscatter.UsageError, match=words):
        settings_from(options, ConvertOptions)


@pytest.mark.parametrize("size", [512, "512", "512M", "512MiB", "workspace:512", "workspace:0.5G", 512 << 20])
def test_the_workspace_reaches_the_builder(size, tmp_path):
    settings = settings_from({"workspace": size}, ConvertOptions)
    request = BuildRequest(target=RTX, model=tmp_path, workspace=settings.workspace)
    config = _config(trt, trt.Builder(trt.Logger()), request, {}, {})
    assert config.get_memory_pool_limit(trt.MemoryPoolType.WORKSPACE) == 512 * 2**20


def test_a_timing_cache_is_made_and_then_read(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text('[tool.trtscatter]\ntiming-cache = "t.cache"\nworkspace = 64')
    (tmp_path / "inner").mkdir()
    monkeypatch.chdir(tmp_path / "inner")
    onnx.save(histogram(), "a.onnx")
    words = ["convert", "a.onnx", "-o", "a.engine", "--target", "rtx", "--no-verify"]
    assert main(words) == 0
    cache = tmp_path / "t.cache"
    cache.write_bytes(fuller := cache.read_bytes() + bytes(99))
    assert main([*words, f"--timingCacheFile={cache}", "--memPoolSize=workspace:1G"]) == 0
    assert cache.read_bytes() == fuller


def test_another_file_is_never_taken_for_a_timing_cache(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("mine")
    engine, options = tmp_path / "a.engine", {"target": "rtx", "verify": False}
    with pytest.raises(trtscatter.UsageError, match="is not a timing cache"):
        trtscatter.convert(histogram(), engine, timing_cache=notes, **options)
    with pytest.raises(trtscatter.UsageError, match="named for two outputs"):
        trtscatter.convert(histogram(), engine, timing_cache=engine, **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
