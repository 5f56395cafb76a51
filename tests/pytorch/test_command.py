import json
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from trtscatter.cli.main import main

SOURCE = """
import torch
from .sizes import BINS

class Net(torch.nn.Module):
    def forward(self, index, weights):
        print("running")
        return torch.zeros(BINS).index_add(0, index, weights)

def example():
    return Net().eval(), (torch.tensor([0, 3, 3]), torch.rand(3))

def dynamic():
    return *example(), {"dynamic_shapes": [{0: "count"}] * 2, "target": "10.7"}

def bad():
    return Net().eval(), (torch.tensor([0, 4]), torch.rand(2))

def broken():
    return {}["key"]

def restless():
    import os
    os.system("echo compiling")
    os.chdir("my_nets")
    return example()

def with_path():
    return *example(), {"path": "other.onnx"}

def with_count():
    return *example(), {"input_names": 2}
"""


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    package = tmp_path / "my_nets"
    package.mkdir()
    for name, text in {"__init__": "", "sizes": "BINS = 4", "net": SOURCE}.items():
        (package / f"{name}.py").write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    for name in [name for name in sys.modules if name.startswith("my_nets")]:
        del sys.modules[name]


@pytest.mark.parametrize(
    "function", ["my_nets.net:example", "my_nets/net.py:example", "./my_nets/net:example()"]
)
def test_the_report_alone_is_on_stdout(function, capsys):
    assert main(["export", function, "-o", "out.onnx", "--format", "json"]) == 0
    stages = json.loads(capsys.readouterr().out)["stages"]
    assert [stage["status"] for stage in stages] == ["passed"] * 5
    assert [value.name for value in onnx.load("out.onnx").graph.input] == ["index", "weights"]


def test_the_function_gives_options_and_flags_win(capsys):
    assert main(["export", "my_nets.net:dynamic", "-o", "out.onnx", "--target", "rtx", "--atol", "1e-3"]) == 0
    assert "for target rtx" in capsys.readouterr().out
    assert onnx.load("out.onnx").graph.input[0].type.tensor_type.shape.dim[0].dim_param == "count"


def test_a_list_flag_before_the_function():
    assert (
        main(["export", "--maxShapes", "index:9", "weights:9", "my_nets.net:example", "-o", "out.onnx"]) == 0
    )


def test_a_bad_index_is_a_finding(capsys):
    assert main(["export", "my_nets.net:bad", "-o", "out.onnx"]) == 1
    out = capsys.readouterr().out
    assert "error[TS601]" in out
    assert "net.py:8  return torch.zeros(BINS).index_add(0, index, weights)" in out
    assert not Path("out.onnx").exists()


@pytest.mark.parametrize(
    ("function", "output", "words"),
    [
        ("my_nets.net", "out.onnx", "write MODULE:FUNCTION"),
        ("my_nets.nett:example", "out.onnx", "No module named 'my_nets.nett'"),
        ("absent.py:example", "out.onnx", "no such file"),
        ("my_nets.net:exampel", "out.onnx", "has no 'exampel'"),
        ("my_nets.net:BINS", "out.onnx", "is not a function"),
        ("my_nets.net:Net", "out.onnx", "must return (module, example inputs)"),
        ("my_nets.net:broken", "out.onnx", 'net.py:20  return {}["key"]'),
        ("my_nets.net:example", "my_nets/net.py", "inputs are never changed"),
    ],
)
def test_wrong_usage(function, output, words, capsys):
    assert main(["export", function, "-o", output]) == 2
    assert words in capsys.readouterr().err


def test_without_torch_only_export_is_missing():
    model = Path(__file__).parents[2] / "models" / "histogram.onnx"
    script = f"""
import sys
sys.modules["torch"] = sys.modules["onnxscript"] = None
from trtscatter.cli.main import main
assert main(["fix", {str(model)!r}, "-o", "fixed.onnx"]) == 0
sys.exit(main(["export", "my_nets.net:example", "-o", "out.onnx"]))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert result.returncode == 3
    assert "export needs torch and onnxscript" in result.stderr
    assert "Traceback" not in result.stderr


def test_code_that_starts_a_program_and_changes_the_folder(capfd, tmp_path):
    assert main(["export", "my_nets.net:restless", "-o", "net.onnx", "--format", "json"]) == 0
    out, err = capfd.readouterr()
    assert json.loads(out)["ok"]
    assert "compiling" in err
    assert (tmp_path / "net.onnx").is_file()


@pytest.mark.parametrize(("function", "cause"), [("with_path", "'path'"), ("with_count", "input_names")])
def test_an_option_that_cannot_be_used(function, cause, capsys):
    assert main(["export", f"my_nets.net:{function}", "-o", "net.onnx"]) == 2
    assert cause in capsys.readouterr().err
