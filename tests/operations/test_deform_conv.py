"""DeformConv, against torchvision and, in other ranks, against PyTorch's convolutions."""

import numpy as np
import onnx
import pytest
from torch.export import Dim

import trtscatter
from tests.operations.checking import repaired, torch
from tests.pytorch.journey import assert_equals_eager, travel
from tests.support.graphs import count_nodes, parse
from tests.support.judges import run_strictly
from tests.support.oracle import assert_close

ops = pytest.importorskip("torchvision.ops", reason="torchvision is not installed")


def deform_conv(arrays, **attributes):
    """All sizes are dynamic, but for the channels and the kernel."""

    def declared(name, x):
        sizes = x.shape if name in ("w", "bias") else ["n", x.shape[1], *"?" * (x.ndim - 2)]
        return f"float[{','.join(map(str, sizes))}] {name}"

    inputs = ", ".join(declared(*each) for each in arrays.items())
    operands = ", ".join(name if name in arrays else '""' for name in ("x", "w", "offsets", "bias", "mask"))
    listed = ", ".join(f"{name}={value}" for name, value in attributes.items())
    return parse(f"""g ({inputs}) => (float[n{",?" * (arrays["x"].ndim - 1)}] out) {{
        out = DeformConv<{listed}>({operands.removesuffix(', ""').removesuffix(', ""')}) }}""")


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.one_in(2)
def test_it_equals_torchvision(seed):
    random, (groups, offset_groups) = np.random.default_rng(seed), [(1, 1), (2, 3), (6, 2), (3, 6)][seed // 2]
    kernel, strides, dilations, pads = random.integers([[1], [1], [1], [0]], [[4], [3], [3], [3]], (4, 2))
    size = random.integers(5, 9, 2)
    outputs, taps = (size + 2 * pads - dilations * (kernel - 1) - 1) // strides + 1, kernel.prod()
    shapes = {"x": (2, 6, *size), "w": (6, 6 // groups, *kernel)}
    shapes |= {"offsets": (2, 2 * offset_groups * taps, *outputs)} | ({"bias": (6,)} if seed % 3 else {})
    shapes |= {"mask": (2, offset_groups * taps, *outputs)} if seed % 2 else {}
    arrays = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    arrays["offsets"] *= random.choice(np.float32([0, 1, 1, 4, 1e12, np.inf]), shapes["offsets"])
    arrays["offsets"][1] = np.round(arrays["offsets"][1])
    window = {"strides": strides.tolist(), "pads": pads.tolist(), "dilations": dilations.tolist()}
    attributes = window | {"pads": window["pads"] * 2, "group": groups, "offset_group": offset_groups}
    model = deform_conv(arrays, **attributes)
    fixed = repaired(model, "8.6" if seed % 4 == 2 else "rtx", builds_with=arrays if seed == 3 else None)
    x, w, offsets, bias, mask = (
        torch.tensor(arrays[name]) if name in arrays else None
        for name in ("x", "w", "offsets", "bias", "mask")
    )
    expected = ops.deform_conv2d(x, offsets, w, bias, *window.values(), mask).numpy()
    for count in (2, 0):
        some = {name: each if name in ("w", "bias") else each[:count] for name, each in arrays.items()}
        assert_close(run_strictly(fixed, some)[0], expected[:count])


@pytest.mark.parametrize("rank", [1, 3])
def test_other_ranks_with_one_offset_are_a_convolution_of_the_shifted_image(rank):
    random, functional = np.random.default_rng(rank), torch.nn.functional
    x, w = (random.standard_normal((2, 2, *[side] * rank), np.float32) for side in (5, 2))
    # One more cell of padding after each axis than before it, and a quarter of a cell along the last one.
    padded = functional.pad(torch.tensor(x), [0, 2] + [0, 1] * (rank - 1))
    expected = getattr(functional, f"conv{rank}d")(
        padded[..., :-1].lerp(padded[..., 1:], 0.25), torch.tensor(w)
    )
    offsets = np.zeros((2, 2**rank * rank, *[5] * rank), np.float32)
    offsets[:, rank - 1 :: rank] = 0.25
    arrays = {"x": x, "w": w, "offsets": offsets}
    fixed = repaired(deform_conv(arrays, pads=[0] * rank + [1] * rank))
    assert_close(run_strictly(fixed, arrays)[0], expected.numpy())


class Neck(torch.nn.Module):
    def __init__(self, selects):
        super().__init__()
        self.selects, self.plan = selects, torch.nn.Conv2d(4, 27, 3, padding=1)
        self.conv = ops.DeformConv2d(4, 6, 3, padding=1, groups=2)

    def forward(self, x):
        x = x[x[:, 0, 0, 0] > 0] if self.selects else x
        plan = self.plan(x)
        return self.conv(x, 4 * plan[:, :18], plan[:, 18:].sigmoid()).sum(0)


def images(count):
    return {"x": torch.randn(count, 4, 6, 7, generator=torch.Generator().manual_seed(count))}


@pytest.mark.full_grid
def test_a_module_convolves_selected_images(tmp_path):
    shapes = [{0: Dim("n", max=6)}]
    travel(Neck(selects=True).eval(), images(4), [images(6)], tmp_path / "net.onnx", dynamic_shapes=shapes)


@pytest.mark.parametrize(("target", "kept"), [("8.6", 0), ("10.3", 1)])
def test_a_module_keeps_the_layer_where_the_target_has_it(target, kept, tmp_path):
    module, path = Neck(selects=False).eval(), tmp_path / "net.onnx"
    trtscatter.export(module, images(2), path, target=target)
    assert count_nodes(onnx.load(path), "DeformConv") == kept
    assert_equals_eager(path, module, {"x": -images(2)["x"]})


@pytest.mark.parametrize(("strides", "kept"), [([2, 2], 1), ([1, 2], 0)])
def test_nvidias_plugin_stays_unless_it_would_swap_the_axes(strides, kept):
    shapes = {"x": (1, 2, 5, 5), "w": (2, 2, 1, 1), "offsets": (1, 2, 3, 3)}
    model = deform_conv({name: np.zeros(shape) for name, shape in shapes.items()}, strides=strides)
    report = trtscatter.fix(model, target="10.3", verify=False)
    assert report.ok and count_nodes(report.fixed_model, "DeformConv") == kept
