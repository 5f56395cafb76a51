import json
import os
import pickle
import subprocess
import sys

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from polygraphy.comparator import IterationResult, RunResults
from polygraphy.json import save_json

import trtscatter
from tests.support.faults import ADD, LINE, model
from trtscatter.verify.inputs.samples import load_samples

PROTO = model(LINE, ADD)
INPUTS = {"data": np.zeros(12, "f"), "index": np.array([3, 3, 0]), "updates": np.array([1, 2, 4], "f")}
OUTPUTS = {"out": np.bincount(INPUTS["index"], INPUTS["updates"], 12).astype("f")}


def load(inputs, outputs=()):
    return load_samples([inputs], ir.from_proto(PROTO), [outputs] if outputs else [])


def assert_loaded(samples, count=1):
    assert len(samples) == count
    for sample in samples:
        for found, wanted in ((sample.arrays, INPUTS), (sample.expected, OUTPUTS)):
            assert found.keys() == wanted.keys()
            for name in wanted:
                np.testing.assert_array_equal(found[name], wanted[name], strict=True)


def test_npz_with_and_without_names(tmp_path):
    np.savez(tmp_path / "é i.npz", **INPUTS)
    np.savez_compressed(tmp_path / "o.npz", **OUTPUTS)
    assert_loaded(load(tmp_path / "é i.npz", tmp_path / "o.npz"))
    np.savez(tmp_path / "i.npz", *INPUTS.values())
    np.save(tmp_path / "o.npy", OUTPUTS["out"])
    assert_loaded(load(tmp_path / "i.npz", tmp_path / "o.npy"))


def test_polygraphy_json(tmp_path):
    save_json([INPUTS, INPUTS], str(tmp_path / "i.json"))
    runs = {"trt-runner-N0": {"out": np.ones(12, "f")}, "onnxrt-runner-N0": OUTPUTS}
    results = RunResults([(name, [IterationResult(each)] * 2) for name, each in runs.items()])
    results.save(str(tmp_path / "o.json"))
    assert_loaded(load(tmp_path / "i.json", tmp_path / "o.json"), 2)


@pytest.mark.parametrize("is_named", [True, False])
def test_onnx_test_folders(tmp_path, is_named):
    for number in range(2):
        (folder := tmp_path / f"test_data_set_{number}").mkdir()
        for side, arrays in (("input", INPUTS), ("output", OUTPUTS)):
            for position, (name, array) in enumerate(arrays.items()):
                tensor = onnx.numpy_helper.from_array(array, name * is_named)
                onnx.save_tensor(tensor, folder / f"{side}_{position}.pb")
    assert_loaded(load(folder, folder))
    assert_loaded(load(tmp_path, tmp_path), 2)


def test_plain_conversions_and_torch_tensors():
    inputs = {
        "data": [0.0] * 12,
        "index": INPUTS["index"].astype("i"),
        "updates": INPUTS["updates"].astype("d"),
    }
    assert_loaded(load(inputs, {"out": OUTPUTS["out"].astype("d")}))
    torch = pytest.importorskip("torch")
    tensors = {name: torch.tensor(array) for name, array in INPUTS.items()}
    tensors["data"].requires_grad_()
    tensors["updates"] = tensors["updates"].bfloat16()
    assert_loaded(load(tensors, {"out": torch.tensor(OUTPUTS["out"], requires_grad=True)}))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"indx": [0]}, "no input 'indx'; did you mean 'index'"),
        ({"data": np.zeros(11)}, r"input 'data' has shape \[11\], but the model takes \[12\]"),
        ({"index": [0.5, 1, 2]}, "input 'index' is float64, and its values do not fit the model's int64"),
        ({"updates": [1e300, 1, 2]}, "do not fit the model's float32"),
        ({"updates": ["a", "b", "c"]}, "do not fit"),
        ({"updates": [[1], [1, 2]]}, "input 'updates' is not an array"),
        ({"updates": [1.0, 2.0]}, "the dimension 'N' is 3 in input 'index' but 2 in input 'updates'"),
    ],
)
def test_wrong_inputs(change, message):
    with pytest.raises(trtscatter.UsageError, match=message):
        load(INPUTS | change)


def test_wrong_outputs():
    with pytest.raises(trtscatter.UsageError, match="no output 'logits'; it has 'out'"):
        load(INPUTS, {"logits": OUTPUTS["out"]})
    with pytest.raises(trtscatter.UsageError, match="gives 1 set and --load-inputs 0"):
        trtscatter.validate(PROTO, outputs=OUTPUTS)
    with pytest.raises(trtscatter.UsageError, match="a path or a dict"):
        trtscatter.validate(PROTO, inputs=tuple(INPUTS.values()))


class MakesFolder:
    """Shows whether it was unpickled."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_nothing_is_unpickled(tmp_path):
    torch = pytest.importorskip("torch")
    witness = MakesFolder(tmp_path / "unpickled")
    np.savez(tmp_path / "a.npz", data=np.array([witness]))
    (tmp_path / "b.npz").write_bytes(pickle.dumps(witness))
    torch.save({"data": witness}, tmp_path / "c.pt")
    save_json([{"data": torch.zeros(12)}], str(tmp_path / "d.json"))
    for name in ("a.npz", "b.npz", "c.pt", "d.json"):
        with pytest.raises(trtscatter.UsageError, match=r"pickle.* never loaded"):
            load(tmp_path / name)
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"PK\x03\x04cut", "is damaged"),
        (b'[{"data": ', "is damaged"),
        (b"[1, 2]", "is damaged"),
        (b"[]", "holds no inputs"),
        (b"\x08\x09\xff\xfe", "is damaged"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (
            json.dumps([{"data": {"polygraphy_class": "ndarray", "array": "AAAA"}}]).encode(),
            "is damaged|pickle",
        ),
    ],
)
def test_unreadable_files(tmp_path, content, message):
    (tmp_path / "data").write_bytes(content)
    with pytest.raises(trtscatter.UsageError, match=message):
        load(tmp_path / "data")


@pytest.mark.parametrize(
    ("field", "value", "message"), [(6, 1, "locked with a password"), (8, 9, "is damaged")]
)
def test_an_archive_that_is_locked_or_packed_in_another_way(tmp_path, field, value, message):
    """The flags and the method of the first member, in its own header and in the directory."""
    np.savez_compressed(path := tmp_path / "a.npz", **INPUTS)
    content = bytearray(path.read_bytes())
    content[field] = content[content.index(b"PK\1\2") + field + 2] = value
    path.write_bytes(content)
    with pytest.raises(trtscatter.UsageError, match=message):
        load(path)


@pytest.mark.parametrize("suffix", ["npy", "npz"])
def test_any_damaged_byte_gives_a_message_or_an_array(tmp_path, suffix):
    path, refusals = tmp_path / f"a.{suffix}", 0
    (np.save if suffix == "npy" else np.savez_compressed)(path, INPUTS["data"])
    whole, proto = path.read_bytes(), ir.from_proto(model("(float[12] x) => (float[12] y)", "y = Neg(x)"))
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 9]) + whole[at + 1 :])
        try:
            assert load_samples([path], proto)[0].arrays["x"].shape == (12,)
        except trtscatter.UsageError:
            refusals += 1
    assert refusals > len(whole) // 3


@pytest.mark.parametrize(("dtype", "values"), [("bfloat16", [1.5, 2.0]), ("string", ["a", "é"])])
def test_types_that_numpy_lacks_are_saved_and_read_back(tmp_path, dtype, values):
    proto = model(f"({dtype}[2] x) => ({dtype}[2] out)", "out = Identity(x)")
    paths = tmp_path / "i.json", tmp_path / "o.json"
    options = {"build": False, "generate": False}
    trtscatter.validate(proto, inputs={"x": values}, save_inputs=paths[0], save_outputs=paths[1], **options)
    report = trtscatter.validate(proto, inputs=paths[0], outputs=paths[1], **options)
    assert report.stage("expected").status == "passed", report.findings


def test_polygraphy_runs_on_what_is_saved(tmp_path):
    onnx.save(PROTO, tmp_path / "m.onnx")
    shapes = {"min_shapes": {"index": [1]}, "max_shapes": {"index": [9]}}
    saving = {"save_inputs": tmp_path / "i.json", "save_outputs": tmp_path / "o.json"}
    trtscatter.validate(PROTO, build=False, val_range={"": (0, 11)}, **shapes, **saving)
    assert len(load(tmp_path / "i.json", tmp_path / "o.json")) > 10
    words = ["run", "m.onnx", "--onnxrt", "--load-inputs", "i.json", "--load-outputs", "o.json"]
    command = [sys.executable, "-c", "import polygraphy.tools as t; raise SystemExit(t.main())", *words]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0 and "PASSED" in result.stdout, result.stdout[-2000:]
