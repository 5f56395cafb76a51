"""TS606 names the line, and its remedy makes the module export."""

import pytest
import torch
from onnxscript import opset18 as op
from torch.export import Dim

import trtscatter
from tests.pytorch.journey import module_of, travel


def through_numpy(x):
    return torch.from_numpy(x.numpy().astype("f4").view("i4").byteswap())


def missing(x):
    return torch.special.bessel_j0(x * 0) + x


def values():
    return {"x": torch.rand(12) * 2 + torch.arange(12) % 2}


def refusal(function, path):
    with pytest.raises(trtscatter.ExportError) as raised:
        trtscatter.export(module_of(function), values(), path, target="rtx")
    (finding,) = raised.value.report.findings
    assert (finding.code, finding.source.file) == ("TS606", __file__)
    assert finding.source.line == function.__code__.co_firstlineno + 1
    return finding


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (through_numpy, "NumPy cannot be traced"),
        (missing, "torch.ops.prims.bessel_j0.default: function"),
    ],
)
def test_the_remedy_fits_the_cause(function, words, path):
    assert words in refusal(function, path).help


def test_a_translation_of_ones_own_works(path):
    table = {torch.ops.prims.bessel_j0.default: lambda x: op.Cos(x)}
    travel(module_of(missing), values(), [values()], path, custom_translation_table=table)


def test_an_axis_that_forward_fixes(path):
    module, shapes = module_of(lambda x: x + torch.ones(12)), [{0: Dim.DYNAMIC}]
    with pytest.raises(trtscatter.ExportError, match="leave out an axis"):
        trtscatter.export(module, values(), path, target="rtx", dynamic_shapes=shapes)
