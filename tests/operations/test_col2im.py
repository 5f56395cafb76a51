"""Col2Im, against PyTorch's `fold` and, in other ranks, against ONNX's reference."""

import math

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from torch.export import Dim

import trtscatter
from tests.operations.checking import repaired, torch
from tests.pytorch.journey import module_of, travel
from tests.support.graphs import parse
from tests.support.grid import by_grid
from tests.support.judges import run_strictly
from tests.support.oracle import assert_close

F = torch.nn.functional


def col2im(image, kernel, dtype="float", **attributes):
    listed, free = ", ".join(f"{name}={value}" for name, value in attributes.items()), ",?" * len(image)
    return parse(f"""g ({dtype}[n,{2 * math.prod(kernel)},l] x) => ({dtype}[n,2{free}] out) {{
        image = Constant<value_ints={image}>()  kernel = Constant<value_ints={kernel}>()
        out = Col2Im<{listed}>(x, image, kernel) }}""")


@pytest.mark.parametrize("seed", range(12))
def test_it_sums_the_patches(seed):
    random, rank = np.random.default_rng(seed), [2, 2, 1, 3, 2, 5][seed % 6]
    kernel, strides, dilations = random.integers(1, [[5], [5], [4]] if rank < 4 else 3, (3, rank))
    before = random.integers(3 if rank < 4 else 1, size=rank)
    after, reach = before if rank == 2 else before[::-1], dilations * (kernel - 1) + 1
    image = reach + random.integers(7 if rank < 3 else 2, size=rank)
    blocks = int(np.prod((image + before + after - reach) // strides + 1))
    window = {"strides": strides, "dilations": dilations, "pads": np.concatenate([before, after])}
    model = col2im(image.tolist(), kernel.tolist(), **{name: each.tolist() for name, each in window.items()})
    x = random.standard_normal((2, 2 * np.prod(kernel), blocks), np.float32)
    x[0, 0, 0] = np.inf
    if rank == 2:
        options = (each.tolist() for each in (image, kernel, dilations, before, strides))
        expected = F.fold(torch.tensor(x), *options).numpy()
    else:
        (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
    fixed = repaired(model, ["rtx", "10.3"][seed // 6], builds_with={"x": x} if seed in (0, 5) else None)
    for count in (2, 0):
        assert_close(run_strictly(fixed, {"x": x[:count]})[0], expected[:count])


def test_half_precision_is_summed_in_float32():
    fixed = repaired(col2im([1, 8191], [1, 4096], "float16", strides=[1, 4095]))
    x = np.random.default_rng(0).standard_normal((1, 8192, 2)).astype(np.float16)
    expected = F.fold(torch.tensor(x).float(), (1, 8191), (1, 4096), stride=(1, 4095)).half().numpy()
    assert_close(run_strictly(fixed, {"x": x})[0], expected)


def test_a_block_shape_that_varies_is_refused_with_its_reason():
    model = parse("""g (float[1,4,9] x, int64[2] kernel) => (float[1,c,4,4] out) {
        image = Constant<value_ints=[4,4]>()  out = Col2Im(x, image, kernel) }""")
    report = trtscatter.fix(model, target="rtx", verify=False)
    assert not report.ok and "its block shape is not constant" in " ".join(report.findings[0].details)


@pytest.mark.parametrize("is_dynamic", by_grid([False], [False, True]))
def test_a_module_folds_a_batch_one_image_and_selected_ones(is_dynamic, tmp_path):
    def forward(x):
        patches, size = F.unfold(x, 3, padding=1, stride=2).tanh(), x.shape[2:]
        kept = patches[x[:, 0, 0, 0] > 0]
        return [F.fold(each, size, 3, padding=1, stride=2).sum(0) for each in (patches, patches[0], kept)]

    def images(*shape):
        return {"x": torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))}

    sizes = {0: Dim("n", max=6), 2: Dim("h", min=4, max=12), 3: Dim("w", min=4, max=12)}
    fresh = [images(2, 2, 4, 11), images(6, 2, 12, 5)]
    sizes, fresh = (sizes, fresh) if is_dynamic else (None, [{"x": -images(3, 2, 7, 8)["x"]}])
    travel(module_of(forward), images(3, 2, 7, 8), fresh, tmp_path / "net.onnx", dynamic_shapes=[sizes])
