"""`trtscatter plugin selftest`. Without a GPU, its models and its verdict are tested on other runners."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from tests.plugin.driver import run_model
from trtscatter.cli.main import main
from trtscatter.runtime.cpu import cpu_runner
from trtscatter.runtime.machine import this_machine
from trtscatter.runtime.plugin_selftest import compare, profile, selftest_model
from trtscatter.target import installed_standard, parse_target

TARGET = parse_target("10.16")


@pytest.mark.parametrize(
    "dtype", [ir.DataType.BFLOAT16, pytest.param(ir.DataType.INT64, marks=pytest.mark.full_grid)], ids=str
)
def test_the_plugin_passes_in_the_life_cycle_driver(driver, dtype):
    model = selftest_model(dtype, TARGET)
    onnx.checker.check_model(ir.to_proto(model), full_check=True)
    maxima = [shapes.max for shapes in profile().values()]

    def run(inputs):
        for array, most in zip(inputs.values(), maxima, strict=True):
            assert np.less_equal(array.shape, most).all()
        return run_model(driver, ir.to_proto(model), inputs)

    assert compare(model, dtype, run).status == "passed"


@pytest.mark.parametrize(
    "spoilt",
    [
        None,
        "max_include_self_0_deterministic_1",
        "add_include_self_1_deterministic_0_bad",
        "messages_min_include_self_0",
    ],
)
@pytest.mark.one_in(2)
def test_one_wrong_element_fails_it(spoilt):
    model = selftest_model(ir.DataType.FLOAT, TARGET)
    runner = cpu_runner(model)

    def run(inputs):
        outputs = runner(inputs)
        if spoilt:
            outputs[spoilt].flat[-1] += 1
        return outputs

    stage = compare(model, ir.DataType.FLOAT, run)
    assert stage.status == ("failed" if spoilt else "passed")
    assert (spoilt or "").removesuffix("_bad") in stage.reason


def test_without_standard_tensorrt_it_does_not_pass(capsys):
    if installed_standard():
        pytest.skip("standard TensorRT is installed")
    assert main(["plugin", "selftest"]) == 3
    assert "needs standard TensorRT 10.1" in capsys.readouterr().err


def test_in_real_engines(request, monkeypatch):
    if reason := this_machine().missing_gpu or (
        not installed_standard() and "standard TensorRT is not installed"
    ):
        pytest.skip(reason)
    monkeypatch.setenv("TRTSCATTER_PLUGIN_DIR", str(request.getfixturevalue("plugin_folder")))
    assert main(["plugin", "selftest"]) == 0
