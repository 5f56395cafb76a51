"""Selected rows through long sorts and GridSample, against PyTorch, with NaN in the other rows."""

import numpy as np
import pytest

import trtscatter
from tests.support.graphs import count_nodes, parse
from tests.support.judges import rtx_refusal, run_strictly
from tests.support.oracle import assert_close

torch = pytest.importorskip("torch", reason="PyTorch is not installed")


def padded(text):
    report = trtscatter.fix(parse(text), target="rtx", pad_outputs=True, verify=False)
    assert report.ok, report.findings
    return report.fixed_model


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(("dtype", "length"), [("float", 4000), ("int64", 4000), ("uint8", 4000)])
@pytest.mark.in_turn("descending")
def test_a_sort_puts_the_padding_behind_every_value(dtype, length, descending):
    work = "float" if dtype == "float" else "int64"
    fixed = padded(f"""g ({dtype}[{length}] x, bool[{length}] mask) => ({work}[k] values, int64[k] order) {{
        wide = Cast<to={1 if dtype == "float" else 7}>(x)  rows = Compress(wide, mask)  k = Shape(rows)
        values, order = TopK<largest={int(descending)}>(rows, k) }}""")
    assert count_nodes(fixed, "TopK") == 0
    rng = np.random.default_rng(descending)
    if dtype == "float":
        most = np.finfo(np.float32).max
        pool = np.float32([np.nan, np.inf, -np.inf, most, np.nextafter(most, 0), -most, *rng.normal(size=50)])
    else:
        limits = np.iinfo(dtype)
        pool = np.array([limits.min, limits.max, *rng.integers(limits.min, limits.max, 50)], dtype)
    for density in (0, 0.5, 1):
        x, mask = rng.choice(pool, length), rng.random(length) < density
        values, order, count, _ = run_strictly(fixed, {"x": x, "mask": mask})
        expected = torch.from_numpy(x[mask].astype(values.dtype)).sort(stable=True, descending=descending)
        np.testing.assert_array_equal(values[:count], expected.values)
        np.testing.assert_array_equal(order[:count], expected.indices)


@pytest.mark.parametrize(("axis", "mode"), [(0, "bilinear"), (1, "nearest"), (2, "bilinear")])
def test_grid_sample_on_selected_images_or_points(axis, mode):
    images = "Identity(x)" if axis else "Compress<axis=0>(x, mask)"
    fixed = padded(f"""g (float[5,2,4,4] x, float[5,5,5,2] grid, bool[5] mask) => (float[a,2,b,c] y) {{
        points = Compress<axis={axis}>(grid, mask)  images = {images}
        y = GridSample<mode="{mode.removeprefix("bi")}">(images, points) }}""")
    assert rtx_refusal(fixed) is None
    rng = np.random.default_rng(axis)
    for density in (0, 0.5, 1):
        x, grid = (rng.normal(size=shape).astype(np.float32) for shape in [(5, 2, 4, 4), (5, 5, 5, 2)])
        mask = rng.random(5) < density
        np.moveaxis(grid, axis, 0)[~mask] = np.nan
        y, count = run_strictly(fixed, {"x": x, "grid": grid, "mask": mask})
        operands = map(torch.from_numpy, (x if axis else x[mask], np.compress(mask, grid, axis)))
        expected = torch.nn.functional.grid_sample(*operands, mode, align_corners=False)
        assert_close(np.take(y, range(count), axis + (axis > 0)), expected.numpy())


def test_pooling_indices_of_selected_images():
    fixed = padded("""g (float[5,2,4,4] x, bool[5] mask) => (float[k,2,2,2] y, int64[k,2,2,2] places) {
        images = Compress<axis=0>(x, mask)
        y, places = MaxPool<kernel_shape=[2,2], strides=[2,2]>(images) }""")
    x, mask = np.random.default_rng(0).normal(size=(5, 2, 4, 4)).astype(np.float32), np.arange(5) % 2 == 1
    y, places, count, _ = run_strictly(fixed, {"x": x, "mask": mask})
    expected = torch.nn.functional.max_pool2d(torch.from_numpy(x[mask]), 2, return_indices=True)
    np.testing.assert_array_equal(y[:count], expected[0])
    np.testing.assert_array_equal(places[:count], expected[1] + 16 * torch.arange(4).view(2, 2, 1, 1))
