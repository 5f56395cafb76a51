"""float64 inside a module, which TensorRT computes in float32."""

import pytest
import torch

import trtscatter
from tests.pytorch.journey import module_of

LEAST = torch.tensor(torch.finfo(torch.float64).min, dtype=torch.float64)
NOISE = torch.randn(4096, 16, generator=torch.Generator().manual_seed(0))


def _variance(x):
    wide = x.double()
    return ((wide * wide).mean() - wide.mean() ** 2).float()


def _steps(x):
    return x.double().cumsum(0).diff().float()


def _rotated(x):
    places = torch.arange(x.shape[0], dtype=torch.float64)
    angles = places[:, None] * 10000 ** -(torch.arange(16, dtype=torch.float64) / 16)
    return x * angles.cos().float() + x.flip(1) * angles.sin().float()


def _time_steps(x):
    angles = x.double()[:, None] * (-9.21 * torch.arange(128, dtype=torch.float64) / 128).exp()
    return angles.cos().float()


def _normalised(x):
    wide = x.double()
    return (wide * (wide.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()).float()


def _ranked(x):
    return _normalised(x).flatten().argsort(stable=True)


def _masked(x):
    return torch.where(x > 1, LEAST, x.double())


HARMED = {
    "variance": (_variance, 5000 + NOISE[:, 0]),
    "differences of a running sum": (_steps, 100 + NOISE.flatten().repeat(4)),
    "timestamps": (lambda x: (x.double() - x[0].double()).float(), 1_700_000_000 + torch.arange(9)),
    "a threshold": (lambda x: x.double() > 1_700_000_004, 1_700_000_000 + torch.arange(9)),
    "underflow": (lambda x: x.double().sigmoid().prod(0).log().float(), NOISE[:300]),
}
HARMLESS = {
    "rotary table": (_rotated, NOISE),
    "time steps": (_time_steps, torch.arange(0.0, 1000, 37)),
    "norm": (_normalised, 100 * NOISE),
    "centred variance": (_variance, NOISE),
    "ties": (_ranked, NOISE),
    "no limit": (_masked, NOISE),
}


@pytest.mark.parametrize(("forward", "x"), HARMED.values(), ids=HARMED)
def test_float64_that_the_example_needs_is_an_error(tmp_path, forward, x):
    with pytest.raises(trtscatter.ExportError, match=r"TS306.*changes the results\n.*test_doubles\.py"):
        trtscatter.export(module_of(forward), x, tmp_path / "model.onnx")


@pytest.mark.parametrize(("forward", "x"), HARMLESS.values(), ids=HARMLESS)
def test_float64_that_only_rounds_better_passes(tmp_path, forward, x):
    shapes = {"x": {0: torch.export.Dim("rows", max=len(x))}}
    assert trtscatter.export(module_of(forward), x, tmp_path / "model.onnx", dynamic_shapes=shapes).ok


def test_the_given_inputs_decide_for_a_file(tmp_path):
    path, engine = tmp_path / "model.onnx", tmp_path / "model.engine"
    trtscatter.export(module_of(_variance), NOISE, path)
    good, bad = {"x": NOISE.numpy()}, {"x": NOISE.numpy() + 5000}
    assert trtscatter.fix(path, inputs=[good, {"x": torch.full_like(NOISE, 0.1).numpy()}]).ok
    assert trtscatter.fix(path, inputs=[bad], ignore=["TS306"]).ok
    for report in (
        trtscatter.check(path, inputs=[good, bad], build=False),
        trtscatter.fix(path, inputs=[good, bad]),
        trtscatter.convert(path, engine, inputs=[bad], target="rtx"),
    ):
        assert [f.code for f in report.findings if f.severity == "error"] == ["TS306"]
        assert report.exit_code == 1
    assert not engine.exists()
