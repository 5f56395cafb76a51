"""Examples of the findings of `export`. PyTorch is imported only when one runs."""

import functools
import tempfile
from pathlib import Path

import pytest

import trtscatter
from tests.rules.example import Example


def exported(forward, *index, training=False, most=None):
    """`forward` takes four floats and the index."""

    def run():
        torch = pytest.importorskip("torch")

        class Net(torch.nn.Module):
            def forward(self, x, index):
                return forward(x, index)

        torch.manual_seed(0)
        arguments = (torch.arange(4.0), torch.tensor(index or (0, 3)))
        shapes = most and {"x": None, "index": {0: torch.export.Dim("n", max=most)}}
        with tempfile.TemporaryDirectory() as folder:
            path, net = Path(folder, "net.onnx"), Net().train(training)
            try:
                return trtscatter.export(net, arguments, path, target="rtx", dynamic_shapes=shapes)
            except trtscatter.ExportError as error:
                return error.report

    return run


def gather(x, index):
    return x.gather(0, index)


def gather_elsewhere(x, index):
    return x.gather(0, index.to("meta"))


def copy_all(x, index):
    return x.index_copy(0, index, x)


def gather_halves(x, index):
    return x.gather(0, index / 2)


def add_unequal(x, index):
    return x + index


def branch_on_values(x, index):
    return x[index] if x.sum() > 0 else -x[index]


def differ_in_export(x, index):
    import torch

    return x[index] + torch.compiler.is_compiling()


def count(x, index):
    return x * index.bincount(minlength=4)


def write_in_place(x, index):
    x[index] = 1.0
    return x.sum()


def scale_by_a_value(x, index):
    import math

    return x.new_ones(math.ceil(x.sum().item() * 0.7)).sum() + x[index]


def without_translation(x, index):
    import torch

    return torch.special.bessel_j0(x[index])


PLAIN = functools.cache(exported(gather))

EXAMPLES = {
    "TS601": Example(exported(gather, 0, 4), PLAIN),
    "TS602": Example(exported(gather_elsewhere), PLAIN),
    "TS603": Example(exported(copy_all), exported(copy_all, 3, 2, 1, 0)),
    "TS604": Example(exported(gather_halves), PLAIN),
    "TS605": Example(exported(add_unequal), PLAIN),
    "TS606": Example(exported(without_translation), PLAIN),
    "TS607": Example(exported(differ_in_export), PLAIN),
    "TS608": Example(exported(count), PLAIN),
    "TS609": Example(exported(write_in_place), PLAIN),
    "TS610": Example(exported(gather, training=True), PLAIN),
    "TS611": Example(exported(gather, most=8), PLAIN),
    "TS612": Example(exported(scale_by_a_value), PLAIN),
    "TS613": Example(exported(branch_on_values), PLAIN),
}
