"""Source lines, from real exports."""

import inspect

import onnx
import onnx_ir as ir
import pytest

import trtscatter
from tests.support.plain_export import plain_export
from trtscatter.ir.source_lines import recorded_source_line, source_line
from trtscatter.report.text import render_text

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore")

CODE = "return torch.zeros(4).scatter_add(0, index, values)"


class Pool(torch.nn.Module):
    def forward(self, index, values):
        return torch.zeros(4).scatter_add(0, index, values)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.pool = Pool()

    def forward(self, index, values):
        return self.pool(index, values.relu()) * 2


LINE = inspect.getsourcelines(Pool.forward)[1] + 1


def exported(path, **how):
    plain_export(Net().eval(), (torch.tensor([0, 1, 1]), torch.ones(3)), path, opset_version=18, **how)
    return onnx.load(path)


def refusal(model):
    report = trtscatter.check(model, target="rtx", build=False, select="TS101")
    (finding,) = report.findings
    return finding, render_text(report).plain


def test_dynamo(tmp_path):
    model = exported(tmp_path / "m.onnx", dynamo=True, verbose=False)
    finding, text = refusal(model)
    assert (finding.source.file, finding.source.line, finding.source.code) == (__file__, LINE, CODE)
    assert f"  --> {__file__}:{LINE}  {CODE}\n" in text
    for node in model.graph.node:
        kept = [entry for entry in node.metadata_props if entry.key != "pkg.torch.onnx.stack_trace"]
        del node.metadata_props[:]
        node.metadata_props.extend(kept)
    finding, text = refusal(model)
    assert finding.source is None and f"  --> node {finding.node} in pool\n" in text


def test_torchscript(tmp_path):
    finding, _ = refusal(exported(tmp_path / "m.onnx", dynamo=False, verbose=True))
    assert (finding.source.file, finding.source.line) == (__file__, LINE)
    finding, _ = refusal(exported(tmp_path / "m.onnx", dynamo=False))
    assert finding.source is None and finding.node.startswith("/pool/")


@pytest.mark.parametrize("file", ["/home/me/torch/net.py", "C:\\work\\net.py"])
def test_the_users_frame_wins_over_one_inside_pytorch(file):
    trace = f'File "{file}", line 5, in forward\n    y = self.embed(x)\n'
    trace += '  File "/env/site-packages/torch/nn/modules/sparse.py", line 190, in forward\n    F.embedding('
    node = ir.node("Gather", [], metadata_props={"pkg.torch.onnx.stack_trace": trace})
    assert source_line(node).file == "net.py"
    found = recorded_source_line(node)
    assert (found.file, found.line, found.code) == (file, 5, "y = self.embed(x)")
