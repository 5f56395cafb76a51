"""What the release fce0cb7 wrote, in `released/`, means the same today."""

import json
from pathlib import Path

import onnx

import trtscatter
from tests.plugin.driver import CHAR, run_model
from tests.plugin.oracle import assert_same, expected
from tests.plugin.test_strategy import fixed, in_stock_onnxruntime, row_inputs, rows

RELEASED = Path(__file__).parent / "released"
INPUTS = row_inputs(bad=2)
MAXIMA, _ = expected(*INPUTS.values(), axis=0, reduction="max")


def test_a_fixed_model(host_driver):
    model = onnx.load(RELEASED / "fixed.onnx")
    assert_same(in_stock_onnxruntime(model, INPUTS)[0], MAXIMA)
    assert_same(run_model(host_driver, model, INPUTS)["output"], MAXIMA)
    assert fixed(model).graph.node == model.graph.node
    assert trtscatter.validate(rows("max"), fixed=model, target="10.16").stage("fixed").status == "passed"


def test_the_fields_of_an_engine(host_driver):
    stored = json.loads((RELEASED / "engine_fields.json").read_text())
    stored = [(name, kind, bytes.fromhex(data)) for name, kind, data in stored]
    layer = [(name, kind, len(data) if kind == CHAR else 1, data) for name, kind, data in stored]
    outcome = host_driver(layer, list(INPUTS.values()))
    assert outcome.stored == stored
    assert_same(outcome.outputs[0], MAXIMA)
