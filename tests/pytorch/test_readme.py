"""The examples of the README and of docs/detectors.md, run as they are written."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from tests.pytorch.journey import assert_equals_eager
from tests.support.judges import run_strictly
from tests.support.pages import ROOT, run_first_block
from trtscatter.cli.main import main

pytestmark = pytest.mark.slow


@pytest.fixture
def converted(tmp_path, monkeypatch):
    """Runs the commands that name a model, and gives its module with the same weights."""
    pytest.importorskip("tensorrt_rtx", reason="tensorrt-rtx has no wheel for this platform")
    (tmp_path / "models").symlink_to(ROOT / "models")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def run(name):
        for command in re.findall(rf"^trtscatter (.*\b{name}\b.*)$", (ROOT / "README.md").read_text(), re.M):
            assert main(shlex.split(command)) == 0
        assert Path(f"{name}.engine").stat().st_size > 0
        return runpy.run_path(f"models/{name}.py")["example"]()[0]

    return run


def test_the_first_example_goes_from_a_module_to_a_result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    script = run_first_block("README.md")
    expected = torch.stack([script["x"][script["group"] == each].mean(0) for each in range(8)])
    torch.testing.assert_close(script["means"], expected)


def test_the_detector_goes_from_a_module_to_boxes(tmp_path, monkeypatch):
    pytest.importorskip("torchvision")
    pytest.importorskip("tensorrt_rtx", reason="tensorrt-rtx has no wheel for this platform")
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    script = run_first_block("docs/detectors.md")
    expected = script["detector"](script["image"])
    assert len(expected["boxes"]) > 1
    torch.testing.assert_close(script["found"], expected)
    assert Path("detector.engine").stat().st_size > 0


@pytest.mark.full_grid
def test_the_graph_network(converted):
    pytest.importorskip("torch_geometric")
    module = converted("graph_classifier")
    seven_graphs = {
        "x": torch.randn(35, 16),
        "edge_index": torch.randint(35, (2, 90)),
        "batch": torch.arange(35) // 5,
    }
    assert_equals_eager("graph_classifier.onnx", module, seven_graphs)


@pytest.mark.full_grid
def test_the_point_cloud(converted):
    module, points = converted("pillars"), torch.randn(300, 4)
    points[::7] *= 100
    expected = module(points)
    cells, features, *counts = run_strictly(onnx.load("pillars.onnx"), {"points": points.numpy()})
    count = len(expected["cells"])
    assert counts == [count, count]
    np.testing.assert_array_equal(cells, np.pad(expected["cells"], (0, 300 - count)))
    np.testing.assert_allclose(features[:count], expected["features"].detach(), atol=1e-4)
