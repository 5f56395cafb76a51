"""Python numbers that float32 cannot hold, where they meet a float64 or an integer tensor."""

import pytest
import torch
import torch.nn.functional as F

import trtscatter
from tests.pytorch.journey import module_of, travel

PLACES = torch.tensor([1, 3])
DOUBLES = torch.tensor([-1.3, 0.7, 2.2, -0.05, 0.3, 1.9], dtype=torch.float64)
INTEGERS = torch.tensor([-3, 1, 2, 0, 5, -1])


def _filled(x, number):
    return (
        x.masked_fill(x > 0, number),
        torch.full_like(x, number),
        x.new_full((3,), number),
        x.clone().fill_(number),
        F.pad(x, (1, 1), value=number),
        x.scatter(0, PLACES, number),
    )


def _computed(x, number):
    return (
        *_filled(x, number),
        torch.where(x > 0, x, number),
        x.clamp(min=number),
        F.hardtanh(x, -number, number),
        torch.sub(x, 2 * x, alpha=number),
        torch.addcmul(x, x, x, value=number),
        torch.arange(3),
        torch.arange(0, 3 * number, number, dtype=x.dtype),
    )


def _of_doubles(x):
    return (
        *_computed(x, 0.1),
        0.1**x,
        x.abs().log2(),
        x.rad2deg(),
        torch.linspace(0.1, 0.7, 5, dtype=x.dtype),
        torch.arange(0.1, x.shape[0], 0.7, dtype=x.dtype),
        x + (x > 0).double() * torch.finfo(x.dtype).min,
    )


CASES = {
    "float64": (_of_doubles, DOUBLES),
    "int64": (lambda x: (*_computed(x, 2**55 + 1), *_filled(x, 1e12 + 1)), INTEGERS),
    "int32": (lambda x: (*_computed(x, 2**24 + 1), *_filled(x, 1e9 + 1)), INTEGERS.int()),
}


@pytest.mark.parametrize(("forward", "x"), CASES.values(), ids=CASES)
def test_a_number_keeps_its_digits(tmp_path, forward, x):
    shapes = {"x": {0: torch.export.Dim("n", min=4, max=16)}}
    fresh = [{"x": torch.cat([x, -x])}]
    travel(module_of(forward), {"x": x}, fresh, tmp_path / "model.onnx", dynamic_shapes=shapes)


def test_a_range_of_floats_has_pytorchs_length(tmp_path):
    module = module_of(lambda x: x + torch.arange(1, 1.3, 0.1))
    trtscatter.export(module, torch.zeros(1), tmp_path / "model.onnx")
    (found,) = trtscatter.load(tmp_path / "model.onnx")(torch.zeros(1)).values()
    torch.testing.assert_close(found, torch.tensor([1, 1.1, 1.2, 1.3]))
