"""No output replaces a file that the same run reads, whether or not an argument names that file."""

import sys
from pathlib import Path

import onnx
import pytest

from tests.support.graphs import histogram
from trtscatter.cli.main import main

FILES = {
    "pyproject.toml": '[tool.trtscatter]\ntarget = "rtx"\n',
    "protected_layers.py": "import torch\nLAYER = torch.nn.ReLU()\n",
    "width.txt": "4",
    "protected_net.py": """import pathlib, torch, protected_layers
def example():
    return protected_layers.LAYER, (torch.ones(int(pathlib.Path("width.txt").read_text())),)
""",
}


@pytest.mark.parametrize(
    "command",
    [
        "fix model.onnx -o pyproject.toml",
        "fix model.onnx -o link.onnx",
        "fix model.onnx -o out.onnx --save-repro repro",
        "convert model.onnx -o pyproject.toml",
        "convert model.onnx -o out.engine --save-onnx pyproject.toml",
        "validate model.onnx --save-inputs pyproject.toml",
        "validate model.onnx --save-outputs pyproject.toml",
        "export protected_net:example -o pyproject.toml",
        "export protected_net:example -o protected_layers.py",
        "export protected_net:example -o width.txt",
    ],
)
def test_a_file_that_was_read_is_not_replaced(tmp_path, monkeypatch, capsys, command):
    if command.startswith("export"):
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    for name, text in FILES.items():
        Path(name).write_text(text)
    Path("repro").mkdir()
    for link in ("link.onnx", "repro/inputs.json"):
        Path(link).symlink_to(tmp_path / "pyproject.toml")
    onnx.save(histogram(), "model.onnx")
    try:
        assert main(command.split()) == 2
    finally:
        for module in ("protected_net", "protected_layers"):
            sys.modules.pop(module, None)
    assert "is an input" in capsys.readouterr().err
    assert {name: Path(name).read_text() for name in FILES} == FILES


def test_an_earlier_output_is_still_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(histogram(), "model.onnx")
    Path("out.onnx").write_text("earlier")
    assert main(["fix", "model.onnx", "-o", "out.onnx", "--target", "rtx", "--no-verify"]) == 0
    onnx.checker.check_model("out.onnx")
