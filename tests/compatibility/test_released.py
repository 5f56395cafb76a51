"""What the release fce0cb7 wrote or offered, in `released/`, still works."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import trtscatter
from tests.support.judges import run_onnxruntime
from trtscatter import options
from trtscatter.cli.main import main

RELEASED = Path(__file__).parent / "released"
ORIGINAL, FIXED = RELEASED / "original.onnx", RELEASED / "fixed.onnx"
INTERFACE = json.loads((RELEASED / "interface.json").read_text())


def inputs(index):
    return {
        "data": np.float32([1, 2, 3, 4]),
        "index": np.int64(index),
        "updates": np.ones(len(index), np.float32),
    }


def test_the_legend_of_bad_indices():
    sums, counts = run_onnxruntime(onnx.load(FIXED), inputs([0, 4, 0, -5]))
    assert sums.tolist() == [3, 2, 3, 4]
    with pytest.raises(trtscatter.BadIndexError, match=r"2 at scatter \(ScatterElements"):
        trtscatter.raise_for_bad_indices(counts, FIXED)


def test_the_stored_shapes():
    assert trtscatter.check(FIXED, target="rtx", build=False, inputs=inputs([0] * 8)).ok
    with pytest.raises(trtscatter.UsageError, match=r"made for input 'index' from \[1\] to \[8\]"):
        trtscatter.check(FIXED, target="rtx", build=False, inputs=inputs([0] * 9))


def test_a_fixed_model_with_saved_inputs_and_outputs():
    saved = {"inputs": RELEASED / "inputs.json", "outputs": RELEASED / "outputs.json"}
    report = trtscatter.validate(ORIGINAL, fixed=FIXED, target="rtx", **saved)
    assert [report.stage(name).status for name in ("expected", "fixed", "build")] == ["passed"] * 3


def test_a_fixed_model_needs_no_second_fix():
    assert trtscatter.fix(FIXED, target="rtx").fixed_model.graph.node == onnx.load(FIXED).graph.node


def layout(value, path=""):
    """Each key of a JSON document, with the type of its value."""
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in layout(item, f"{path}.{key}")}
    if isinstance(value, list):
        return {(path, list)} | {found for item in value for found in layout(item, f"{path}[]")}
    return {(path, type(value))}


def test_a_json_report_only_gains_keys(tmp_path, capsys):
    words = ["convert", ORIGINAL, "-o", tmp_path / "sum.engine", "--target", "rtx", "--report-bad-indices"]
    shapes = ["--trt-min-shapes", "index:[1]", "updates:[1]", "--trt-max-shapes", "index:[8]", "updates:[8]"]
    assert main([*map(str, words), *shapes, "--format", "json", "--no-config"]) == 0
    today, then = json.loads(capsys.readouterr().out), json.loads((RELEASED / "report.json").read_text())
    assert today["schema"] == then["schema"]
    assert layout(then) <= layout(today)


def test_the_public_names():
    assert all(hasattr(trtscatter, name) for name in INTERFACE["names"])


@pytest.mark.parametrize("command", INTERFACE["flags"])
def test_the_flags(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert set(INTERFACE["flags"][command].split()) <= set(capsys.readouterr().out.replace(",", " ").split())


@pytest.mark.parametrize("function", INTERFACE["keywords"])
def test_the_keywords(function):
    taken = getattr(options, f"{function.title()}Options").__annotations__
    assert set(INTERFACE["keywords"][function].split()) <= taken.keys()
