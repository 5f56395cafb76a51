"""The files that `load` takes, and the arguments that its result refuses."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import trtscatter
from tests.support.cases import ROOT
from tests.support.graphs import histogram, parse
from trtscatter.calling.label import label_for, read_label, side_file
from trtscatter.calling.manifest import Manifest, NamedCheck
from trtscatter.ir import carried_state
from trtscatter.ir.carried_state import Carried
from trtscatter.runtime.machine import this_machine

RELEASED = ROOT / "tests" / "compatibility" / "released" / "fixed.onnx"
GOOD = {"data": np.float32([1, 2, 3, 4]), "index": np.int64([0, 3, 0]), "updates": np.ones(3, "f")}
SUMS = """g (float[4] data, int64[N] index, float[N] updates) => (float[4] out) {
    out = ScatterElements<reduction="add">(data, index, updates) }"""


def test_a_file_of_an_earlier_release():
    model = trtscatter.load(RELEASED)
    assert [out.tolist() for out in model(GOOD).values()] == [[3, 2, 3, 5]]
    with pytest.raises(trtscatter.BadIndexError, match="1 at scatter"):
        model(**GOOD | {"index": [0, 4, 0]})


@pytest.mark.parametrize(
    ("args", "changes", "words"),
    [
        ((), {"indx": 1}, "no input 'indx', but one named 'index'"),
        ((GOOD["data"],), {}, "'data' is given twice"),
        ((1, 2, 3, 4), {}, "4 inputs were given"),
        ((), {"index": ...}, "no value was given for input 'index'"),
        ((), {"data": np.zeros(4)}, "'data' is float64, not float32"),
        ((), {"index": [0.5, 1, 2]}, "'index' must be an array of int64"),
        ((), {"index": [[0], [1, 2]]}, "'index' must be an array of int64"),
        ((), {"index": None}, "not this NoneType"),
        ((), {"index": [2**63] * 3}, "does not fit in int64"),
        ((), {"data": np.zeros((4, 1), "f")}, r"shape \[4, 1\], which is outside"),
        ((), {"index": [0] * 9, "updates": [1] * 9}, r"shape \[9\], which is outside"),
        ((), {"updates": [1] * 2}, "is 3 in input 'index'"),
    ],
)
def test_a_wrong_argument_is_told_with_the_profile(args, changes, words):
    arguments = {name: value for name, value in (GOOD | changes).items() if value is not ...}
    with pytest.raises(trtscatter.UsageError, match=words) as caught:
        trtscatter.load(RELEASED)(*args, **arguments)
    assert "data: float32 [4]" in str(caught.value) and "from [1] to [8]" in str(caught.value)


@pytest.mark.parametrize(
    ("target", "strategy"), [("10.3", "plugin"), ("10.16", "plugin"), ("10.7", "builtin")]
)
def test_files_with_plugins_run_on_the_cpu(target, strategy):
    fixed = trtscatter.fix(parse(SUMS), target=target, strategy=strategy, verify=False).fixed_model
    model = trtscatter.load(fixed)
    assert model(**GOOD)["out"].tolist() == [3, 2, 3, 5]
    with pytest.raises(trtscatter.BadIndexError):
        model(**GOOD | {"index": [0, 4, 0]})


def test_external_weights_and_no_import_of_torch(tmp_path):
    model = parse("g (int64[2] index) => (float[2] out) { out = Gather(table, index) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(999, dtype="f"), "table"))
    onnx.save(model, tmp_path / "a.onnx", save_as_external_data=True, location="a.data")
    code = (
        "import sys, trtscatter; "
        "print(trtscatter.load(sys.argv[1])([998, 5])['out'].tolist(), 'torch' in sys.modules)"
    )
    command = [sys.executable, "-c", code, tmp_path / "a.onnx"]
    assert subprocess.check_output(command, cwd=ROOT, text=True) == "[998.0, 5.0] False\n"


def test_random_numbers_are_new_in_each_call():
    model = trtscatter.load(parse("g (float[9] x) => (float[9] out) { out = RandomUniformLike(x) }"))
    assert model(np.zeros(9, "f"))["out"].tolist() != model(np.zeros(9, "f"))["out"].tolist()


def test_an_engine_never_falls_back_to_the_cpu(tmp_path):
    if this_machine().missing_gpu is None:
        pytest.skip("this machine has a GPU")
    pytest.importorskip("tensorrt_rtx")
    engine, fixed = tmp_path / "a.plan", tmp_path / "a.onnx"
    report = trtscatter.convert(histogram(), engine, target="rtx", verify=False, save_onnx=fixed)
    assert report.written == [fixed, engine]
    with pytest.raises(trtscatter.UnavailableError, match="a GPU is needed"):
        trtscatter.load(engine, onnx=fixed)


def test_a_large_first_state_lies_beside_the_engine(tmp_path):
    pytest.importorskip("tensorrt_rtx")
    model = ir.from_proto(parse("g (float[4000] x, float[4000] s) => (float[4000] t) { t = Add(x, s) }"))
    first = np.random.default_rng(0).random(4000, np.float32)
    carried_state.record(model, [Carried("s", "t", first)])
    engine, moved = tmp_path / "a.engine", tmp_path / "b.engine"
    assert trtscatter.convert(model, engine, target="rtx", verify=False).written == [
        side_file(engine),
        engine,
    ]

    name = label_for(Manifest.of(model)).network_name
    np.testing.assert_array_equal(read_label(name, moved).carried[0].initial, first)
    side_file(engine).write_text("{}")
    with pytest.raises(trtscatter.UsageError, match="copy that beside the engine"):
        read_label(name, engine)


def test_an_engine_with_many_checks_needs_no_side_file(tmp_path):
    manifest = Manifest.of(ir.from_proto(trtscatter.fix(histogram(), target="rtx", verify=False).fixed_model))
    assert read_label(label_for(manifest).network_name, tmp_path / "a.engine") == manifest
    numbers = np.random.default_rng(0).random(999)
    name, overflow = label_for(replace(manifest, checks=tuple(NamedCheck(str(n), "", True) for n in numbers)))
    alone = read_label(name, tmp_path / "a.engine")
    assert overflow and len(name) < 4096
    assert (alone.marked, [check.is_index for check in alone.checks]) == (manifest.marked, [True])
    assert read_label("Unnamed Network 0", tmp_path / "a.engine") is None
