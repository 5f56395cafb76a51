"""A failed check raises, and a NaN of the model's own does not."""

import ml_dtypes
import numpy as np
import onnx_ir as ir
import pytest
import torch

import trtscatter
from tests.support.graphs import parse
from tests.support.judges import rtx_refusal
from trtscatter.calling.coded_marks import raise_if_marked, with_coded_marks
from trtscatter.calling.manifest import Manifest

TYPES = {"float": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16, "double": np.float64}


def sums(dtype="float", **options):
    model = parse(f"""g ({dtype}[B] data, int64[N] index, {dtype}[N] updates) => ({dtype}[B] out) {{
        out = ScatterElements<reduction="add">(data, index, updates) }}""")
    least, most = {"data": [0], "index": [0]}, {"data": [4], "index": [8]}
    shapes = {"min_shapes": least, "max_shapes": most}
    return trtscatter.fix(model, target="rtx", verify=False, **shapes, **options).fixed_model


def inputs(index, data=(1, 2, 3, 4), dtype=np.float32):
    return np.array(data, dtype), np.int64(index), np.ones(len(index), dtype)


@pytest.mark.parametrize("dtype", TYPES)
def test_a_bad_index_raises_and_the_models_own_nan_does_not(dtype, loaded):
    model, kind = loaded(sums(dtype)), TYPES[dtype]
    out = model(*inputs([0, -1, 0], dtype=kind))["out"]
    assert (out.dtype, out.tolist()) == (kind, [3, 2, 3, 5])
    # onnxruntime selects 16-bit floats through float32, which loses the payload that an engine's graph needs.
    if out.itemsize > 2 or model.runtime != "a stand-in":
        assert np.isnan(model(*inputs([0], [np.nan] * 4, kind))["out"].astype("f")).all()
    for data in ([1, 2, 3, 4], [np.nan] * 4):
        with pytest.raises(trtscatter.BadIndexError, match="the index of node_out is in range"):
            model(*inputs([0, 4], data, kind))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_tensors(dtype):
    model = trtscatter.load(sums(str(dtype).removeprefix("torch.")))
    data, index = torch.arange(8, dtype=dtype, requires_grad=True)[::2], torch.tensor([3, 3, 0])
    expected = data.detach().scatter_add(0, index, data.detach()[:3])
    torch.testing.assert_close(model(data, index, data[:3])["out"], expected)


def test_another_check_is_told_from_a_bad_index(loaded):
    model = loaded(sums(val_range={"updates": (0, 1)}))
    data, index, updates = inputs([0, 1])
    with pytest.raises(trtscatter.CheckError, match=r"'updates' lies in \[0,1\]") as caught:
        model(data, index, updates * 2)
    assert not isinstance(caught.value, IndexError) and "node_out" not in str(caught.value)
    with pytest.raises(trtscatter.BadIndexError, match="node_out") as caught:
        model(data, index + 3, updates)
    assert "updates" not in str(caught.value)


def test_an_index_outside_its_stated_range_is_a_bad_index(loaded):
    with pytest.raises(trtscatter.BadIndexError, match="'index' lies in"):
        loaded(sums(val_range={"index": (0, 3)}))(*inputs([4]))


def test_checks_beside_counts(loaded):
    model = loaded(sums(val_range={"updates": (0, 1)}, report_bad_indices=True))
    data, index, updates = inputs([0, 1])
    assert list(model(data, index, updates)) == ["out"]
    with pytest.raises(trtscatter.CheckError, match="'updates' lies in"):
        model(data, index, updates * 2)
    with pytest.raises(trtscatter.BadIndexError) as caught:
        model(data, index + 4, updates)
    assert caught.value.counts == {"node_out": 2}


def test_a_check_in_a_loop(loaded):
    model = parse("""g (float[4] data, int64[2] index, float[2] updates, float[1] gain) => (float[4] out)
            <int64 three = {3}, bool yes = {1}> {
        sum = Loop(three, yes, data) <body = b (int64 i, bool c, float[4] x) => (bool d, float[4] y) {
            d = Identity(c)  at = Add(index, i)  y = ScatterElements<reduction="add">(x, at, updates) }>
        out = Mul(sum, gain) }""")
    call = loaded(trtscatter.fix(model, target="rtx", verify=False, val_range={"gain": (0, 1)}).fixed_model)
    assert call(*inputs([0, 1]), [1.0])["out"].tolist() == [2, 4, 5, 5]
    with pytest.raises(trtscatter.BadIndexError, match="node_y"):
        call(*inputs([0, 2]), [1.0])
    with pytest.raises(trtscatter.CheckError, match="gain"):
        call(*inputs([0, 1]), [2.0])


def test_an_empty_output_hides_no_failure_in_an_onnx_model():
    model = trtscatter.load(sums())
    assert model(*inputs([], []))["out"].shape == (0,)
    with pytest.raises(trtscatter.BadIndexError):
        model(*inputs([0], []))


def test_a_model_without_checks_is_held_to_its_indices_and_statements():
    model = parse("g (float[4] data, int64[N] index) => (float[N] out) { out = Gather(data, index) }")
    data = np.float32([1, 2, 3, 4])
    with pytest.raises(trtscatter.BadIndexError, match=r"node_out \(Gather\)"):
        trtscatter.load(model)(data, [4])
    stated = trtscatter.load(sums(val_range={"data": (0, 9)}, sorted_inputs="index", unchecked=True))
    assert stated(*inputs([0, 9]))["out"].tolist() == [2, 2, 3, 4]
    with pytest.raises(trtscatter.CheckError, match="sorted"):
        stated(*inputs([1, 0]))
    with pytest.raises(trtscatter.CheckError, match="'data' lies in"):
        stated(*inputs([0], [1, 2, 3, 10]))


def test_an_engine_that_loses_the_payload_is_never_taken_to_have_passed():
    manifest = Manifest.of(ir.from_proto(sums()))
    raise_if_marked(manifest, {"out": np.float32([np.nan, 1])})
    with pytest.raises(trtscatter.CheckError, match="the engine says no more"):
        raise_if_marked(manifest, {"out": np.float32([np.nan, np.nan])})
    with pytest.raises(trtscatter.CheckError, match="cannot be trusted"):
        raise_if_marked(manifest, {"out": np.float32([]), "any": np.array(True)})


@pytest.mark.parametrize("dtype", TYPES)
def test_tensorrt_builds_the_coded_marks(dtype):
    coded = with_coded_marks(ir.from_proto(sums(dtype, val_range={"updates": (0, 1)})))
    profile = {name: [(1,), (4,), (4,)] for name in ("data", "index", "updates")}
    assert rtx_refusal(ir.to_proto(coded), profile) is None
