"""TS606 names the line, and its remedy makes the module export."""

import pytest
import torch
from onnxscript import opset18 as op
from torch.export import Dim

import trtscatter
from tests.pytorch.journey import module_of, travel


def branch(x):
    return x if x.sum() > 0 else -x


def choice(x):
    return torch.where(x.sum() > 0, x, -x)


def check(x):
    assert (x < 9).all()
    return x * 2


def check_outside_export(x):
    if not torch.compiler.is_exporting():
        assert (x < 9).all()
    return x * 2


def loop(x):
    return sum(x[x.long() == group].sum() ** 2 for group in range(int(x.max()) + 1))


def loop_to_a_bound(x):
    return sum(x[x.long() == group].sum() ** 2 for group in range(3))


def emptiness(x):
    return x[x > 1].sum() if len(x[x > 1]) else x.new_zeros(())


def stated(x):
    chosen = x[x > 1]
    torch._check(chosen.shape[0] > 0)
    return chosen.sum() if len(chosen) else x.new_zeros(())


def count(x):
    return x[x > 1].shape[0]


def named_size(x):
    return x if count(x) else -x


def normalised(x):
    return torch.batch_norm(x[x > 1][:, None], None, None, x[:1], x[:1], False, 0.1, 0.1, False).sum()


def normalised_if_any(x):
    chosen = x[x > 1][:, None]
    torch._check(chosen.shape[0] > 0)
    return torch.batch_norm(chosen, None, None, x[:1], x[:1], False, 0.1, 0.1, False).sum()


def each_row(x):
    return sum(row for row in x[x > 1])


def halving(x):
    while x.max() > 1:
        x = x / 2
    return x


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
        (branch, "torch.where"),
        (check, "is_exporting"),
        (loop, "up to a fixed bound"),
        (emptiness, "torch._check"),
        (named_size, "Drop the test"),
        (normalised, "`batch_norm` tests a size"),
        (each_row, "up to a fixed bound"),
        (halving, "fixed number of steps"),
        (through_numpy, "NumPy cannot be traced"),
        (missing, "torch.ops.prims.bessel_j0.default: function"),
    ],
)
def test_the_remedy_fits_the_cause(function, words, path):
    assert words in refusal(function, path).help


def test_the_remedies_work(path):
    remedied = (choice, check_outside_export, loop_to_a_bound, stated, normalised_if_any, missing)
    table = {torch.ops.prims.bessel_j0.default: lambda x: op.Cos(x)}
    module = module_of(lambda x: [function(x) for function in remedied])
    travel(module, values(), [values()], path, custom_translation_table=table)


def test_an_axis_that_forward_fixes(path):
    module, shapes = module_of(lambda x: x + torch.ones(12)), [{0: Dim.DYNAMIC}]
    with pytest.raises(trtscatter.ExportError, match="leave out an axis"):
        trtscatter.export(module, values(), path, target="rtx", dynamic_shapes=shapes)
