"""Weights inside the model's file stay there, unchanged, and are held in memory once."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import trtscatter
from benchmarks.fix_memory import LIMIT, peak_megabytes
from tests.support.graphs import all_nodes, parse
from tests.support.judges import run_onnxruntime
from trtscatter.errors import UsageError
from trtscatter.ir import saving
from trtscatter.ir.loading import load
from trtscatter.runtime.cpu import OnnxRuntime, cpu_runner

SHAPE = (600, 16)
NAMES = ("stored", "listed", "default", "constant", "inner", "halves")
RANDOM = np.random.default_rng(0)
WEIGHTS = {name: RANDOM.integers(-9, 9, SHAPE).astype(np.float32) for name in NAMES}
FEEDS = {"words": np.array([0, 599, 7, 7, 30]), "index": np.array([[1], [0], [2], [1], [1]])}


def with_weights_everywhere(opset):
    """The rows of six tables, added up and written to three bins. The last write to a bin wins."""
    model = parse(
        """g (int64[5] words, int64[5,1] index, float[600,16] default) => (float[3,16] out) {
        constant = Constant<value=float{0}>()  yes = Constant<value=bool{1}>()  wide = Cast<to=1>(halves)
        branch = If(yes)<then_branch=a() => (float[600,16] p) { p = Add(inner, stored) },
                         else_branch=b() => (float[600,16] q) { q = Identity(stored) }>
        table = Sum(branch, listed, default, constant, wide)  rows = Gather(table, words)
        out = ScatterND(zeros, index, rows) }""",
        opset,
    )
    tensors = {name: numpy_helper.from_array(array, name) for name, array in WEIGHTS.items()}
    tensors["listed"] = helper.make_tensor("listed", onnx.TensorProto.FLOAT, SHAPE, WEIGHTS["listed"])
    tensors["halves"] = numpy_helper.from_array(WEIGHTS["halves"].astype(ml_dtypes.bfloat16), "halves")
    tensors["zeros"] = numpy_helper.from_array(np.zeros((3, 16), np.float32), "zeros")
    model.graph.node[0].attribute[0].t.CopyFrom(tensors.pop("constant"))
    model.graph.node[3].attribute[0].g.initializer.append(tensors.pop("inner"))
    model.graph.initializer.extend(tensors.values())
    return model


def expected():
    return sum(WEIGHTS.values())[FEEDS["words"][[1, 4, 2]]]


@pytest.mark.parametrize("opset", [13, 18])
def test_each_kind_of_weight_survives_fix_and_stays_inline(tmp_path, opset):
    onnx.save(with_weights_everywhere(opset), tmp_path / "model.onnx")
    report = trtscatter.fix(tmp_path / "model.onnx", tmp_path / "out.onnx", target="rtx", inputs=FEEDS)
    assert report.ok and report.rewrites and report.stage("fixed").status == "passed"
    assert report.written == [tmp_path / "out.onnx"]
    fixed = onnx.load(tmp_path / "out.onnx")
    onnx.checker.check_model(fixed)
    assert any(node.op_type == "If" for node in all_nodes(fixed.graph))
    np.testing.assert_array_equal(run_onnxruntime(fixed, FEEDS)[0], expected())


def test_onnxruntime_takes_the_weights_as_inputs():
    runner = cpu_runner(load(with_weights_everywhere(18)).model)
    assert isinstance(runner, OnnxRuntime)
    np.testing.assert_array_equal(runner(FEEDS)["out"], expected())


def test_the_streamed_file_is_what_protobuf_writes(tmp_path):
    model = load(with_weights_everywhere(18)).model
    saving.save(model, tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").read_bytes() == saving.to_proto(model).SerializeToString()


@pytest.mark.parametrize("length", [0, 400])
def test_a_weight_that_is_cut_short_is_refused(length):
    model = parse("g (int64[5] words) => (float[5] out) { out = Gather(table, words) }")
    model.graph.initializer.add(name="table", data_type=1, dims=[5_000_000], raw_data=bytes(length) or None)
    with pytest.raises(UsageError, match="the data of 'table' does not match"):
        trtscatter.check(model, build=False)


@pytest.mark.slow
def test_fix_stays_below_three_times_the_weights(monkeypatch):
    monkeypatch.delenv("GLIBC_TUNABLES", raising=False)  # With those of scripts/test, freed memory is kept.
    assert peak_megabytes("old-opset", 64) - peak_megabytes("old-opset", 0) < LIMIT * 64
