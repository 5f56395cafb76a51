"""Running products, against PyTorch and NumPy."""

import numpy as np
import pytest
from torch.export import Dim

from tests.operations.checking import assert_exactly, repaired, torch
from tests.pytorch.journey import module_of, travel
from tests.support.graphs import parse


def test_a_module_goes_to_an_engine(tmp_path):
    def forward(x):
        whole = (x * 2).int()
        kept = x[x[:, 0] > 1]
        return x.cumprod(0), whole.cumprod(-1), whole.cumprod(1, dtype=torch.float32), kept.cumprod(0).sum(0)

    def rows(count):
        return {"x": torch.rand(count, 3, generator=torch.Generator().manual_seed(count)) * 0.2 + 0.9}

    fresh = [rows(count) for count in (1, 16, 17, 300)]
    shapes = {"dynamic_shapes": [{0: Dim("n", max=300)}], "max_shapes": {"x": (300, 3)}}
    travel(module_of(forward), rows(9), fresh, tmp_path / "net.onnx", **shapes)


@pytest.mark.parametrize(("target", "exclusive", "reverse"), [("rtx", 1, 0), ("10.3", 0, 1), ("8.6", 1, 1)])
def test_onnxs_operator(target, exclusive, reverse):
    model = parse(
        f"""
        net (int32[2, 40, 3] x) => (int32[2, 40, 3] y) <int64 axis = {{-2}}> {{
            y = CumProd <exclusive = {exclusive}, reverse = {reverse}> (x, axis)
        }}""",
        opset=26,
    )
    x = np.random.default_rng(0).choice(np.int32([1, 1, 1, -1, 2]), (2, 40, 3))
    terms = x[:, ::-1] if reverse else x
    terms = np.concatenate([np.ones_like(x[:, :1]), terms[:, :-1]], 1) if exclusive else terms
    products = terms.cumprod(1, np.int32)
    fixed = repaired(model, target, ignore="TS116")
    assert_exactly(fixed, {"x": x}, [products[:, ::-1] if reverse else products])
