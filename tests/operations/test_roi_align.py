"""RoiAlign, against torchvision and, for the maximum that only ONNX has, against ONNX's reference."""

import numpy as np
import onnx_ir as ir
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

import trtscatter
from tests.operations.checking import repaired, torch
from tests.support.graphs import count_nodes, parse
from tests.support.judges import run_onnxruntime, run_strictly
from tests.support.oracle import assert_close, assert_marked
from trtscatter.analysis.analysis import analyse
from trtscatter.profiles.profile import Profile
from trtscatter.verify.inputs.generation import Generator
from trtscatter.verify.inputs.sizes import Point

ops = pytest.importorskip("torchvision.ops", reason="torchvision is not installed")


def roi_align(attributes, opset=17, dtype="float", sizes="n,2,h,w"):
    listed = ", ".join(f"{name}={value!r}".replace("'", '"') for name, value in attributes.items())
    return parse(
        f"""g ({dtype}[{sizes}] x, {dtype}[r,4] boxes, int64[r] images) => ({dtype}[r,2,p,q] out) {{
        out = RoiAlign<{listed}>(x, boxes, images) }}""",
        opset,
    )


def regions(random, count, scale, shape):
    """Boxes of every kind: small, with no area, on whole cells, over the edges, outside and far larger."""
    reach = np.array(shape[:1:-1]) / scale
    corner = random.uniform(-0.5, 1.2, (count, 2)) * reach
    size = random.random((count, 2)) * reach * random.choice([0, 0.05, 0.5, 1, 2], (count, 2))
    boxes = np.concatenate([corner, corner + size], 1)
    boxes[::3] = np.round(boxes[::3] * scale * 2) / 2 / scale
    boxes[1:2], boxes[2:3] = np.array([-9, -7, 11, 8]) * np.tile(reach, 2), np.tile(reach, 2) * [5, 5, 9, 6]
    x = random.standard_normal(shape, np.float32)
    return {"x": x, "boxes": boxes.astype(np.float32), "images": random.integers(shape[0], size=count)}


def by_torchvision(arrays, *options):
    rois = np.concatenate([arrays["images"][:, None].astype(arrays["x"].dtype), arrays["boxes"]], 1)
    return ops.roi_align(torch.tensor(arrays["x"]), torch.tensor(rois), *options).numpy()


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.one_in(3)
def test_the_average_equals_torchvision(seed):
    random, ratio, is_aligned = np.random.default_rng(seed), [0, 2, 0, 0, 1, 5, 0, 3][seed], seed % 3 != 2
    bins, scale = random.integers(1, 6, 2).tolist(), [1.0, 0.25, 0.3][seed % 3]
    attributes = {"output_height": bins[0], "output_width": bins[1], "spatial_scale": scale}
    attributes |= {"sampling_ratio": ratio} if ratio else {}
    attributes |= {"coordinate_transformation_mode": "output_half_pixel"} if seed == 5 else {}
    shapes = {40: (2, 2, 9, 12), 12: (3, 2, 1, 5), 0: (1, 2, 4, 4)}
    samples = [regions(random, count, scale, shape) for count, shape in shapes.items()]
    model = roi_align(attributes, opset=10 if seed == 2 else 17)
    fixed = repaired(model, builds_with=samples[0] if seed < 2 else None)
    assert count_nodes(fixed, "RoiAlign") == 0
    for arrays in samples:
        assert_close(run_strictly(fixed, arrays)[0], by_torchvision(arrays, bins, scale, ratio, is_aligned))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.one_in(2)
def test_the_maximum_equals_onnxs_reference(seed):
    random, coordinates = np.random.default_rng(seed), ["half_pixel", "output_half_pixel"][seed // 2]
    attributes = {"mode": "max", "output_height": 3, "output_width": 2, "sampling_ratio": 2 * (seed % 2)}
    model = roi_align(attributes | {"coordinate_transformation_mode": coordinates})
    arrays = regions(random, 30, 1, (2, 2, 5, 7))
    # In the second channel the maximum is negative, unless a sample lies outside.
    arrays["x"][:, 1] = -1 - np.abs(arrays["x"][:, 1])
    fixed = repaired(model, builds_with=None if seed else arrays)
    assert_close(run_strictly(fixed, arrays)[0], ReferenceEvaluator(model).run(None, arrays)[0])


@pytest.mark.parametrize("ratio", [0, 2])
def test_a_nan_reaches_only_the_bins_that_sample_it(ratio):
    random = np.random.default_rng(ratio)
    corner = random.uniform(0, 8, (30, 2)).astype(np.float32)
    arrays = regions(random, 30, 1, (1, 2, 12, 12)) | {"boxes": np.concatenate([corner, corner * 1.2 + 2], 1)}
    arrays["x"][0, 0, 5, 6], arrays["x"][0, 1, 7, 3] = np.nan, np.inf
    fixed = repaired(roi_align({"output_height": 2, "output_width": 2, "sampling_ratio": ratio}))
    assert_close(run_strictly(fixed, arrays)[0], by_torchvision(arrays, 2, 1, ratio, True))


def test_half_precision_computes_its_coordinates_in_float32():
    arrays = regions(np.random.default_rng(0), 20, 0.25, (2, 2, 6, 200))
    halves = {name: x.astype(np.float16) if name != "images" else x for name, x in arrays.items()}
    arrays |= {name: halves[name].astype(np.float32) for name in ("x", "boxes")}
    model = roi_align({"output_width": 7, "spatial_scale": 0.25, "sampling_ratio": 2}, dtype="float16")
    (found,) = run_strictly(repaired(model, builds_with=halves), halves)
    assert_close(found, by_torchvision(arrays, (1, 7), 0.25, 2, True).astype(np.float16))


@pytest.mark.parametrize("image", [-1, 2, 2**32])
def test_a_batch_index_out_of_range_marks_the_output(image):
    arrays = regions(np.random.default_rng(0), 5, 1, (2, 2, 4, 4))
    arrays["images"][3] = image
    assert_marked(run_onnxruntime(repaired(roi_align({"sampling_ratio": 1})), arrays))


def test_selected_regions_are_pooled_at_full_length():
    model = parse("""g (float[2,2,6,6] x, float[r,4] boxes, int64[r] images, bool[r] mask)
        => (float[k,2,2,3] out) {
        kept = Compress<axis=0>(boxes, mask)  from = Compress<axis=0>(images, mask)
        out = RoiAlign<output_height=2, output_width=3>(x, kept, from) }""")
    random = np.random.default_rng(0)
    arrays = regions(random, 12, 1, (2, 2, 6, 6))
    fixed = repaired(model, verify=True, pad_outputs=True, max_shapes={"mask": (12,)})
    for mask in (random.random(12) < 0.5, np.zeros(12, bool)):
        expected = by_torchvision(arrays, (2, 3), 1, 0, True)[mask]
        unread = {"images": np.where(mask, arrays["images"], 7), "mask": mask}
        out, count = run_strictly(fixed, arrays | unread)
        assert count == len(expected) and not out[len(expected) :].any()
        assert_close(out[: len(expected)], expected)


def test_a_standard_target_keeps_its_plugin_and_gets_zeros_for_empty_boxes():
    class RoiAlign(OpRun):
        """Divides by zero samples, as NVIDIA's plugin does."""

        def _run(self, x, boxes, images, **_):
            pooled = by_torchvision({"x": x, "boxes": boxes, "images": images}, (2, 1), 0.25, 0, True)
            pooled[(boxes[:, 2:] == boxes[:, :2]).any(1)] = np.nan
            return (pooled,)

    attributes = {"output_height": 2, "spatial_scale": 0.25}
    assert not trtscatter.fix(roi_align(attributes | {"sampling_ratio": 2}), target="10.3").rewrites
    arrays = regions(np.random.default_rng(0), 30, 0.25, (2, 2, 6, 6))
    fixed = repaired(roi_align(attributes | {"sampling_ratio": 0}), "8.6")
    assert count_nodes(fixed, "RoiAlign") == 1
    (found,) = ReferenceEvaluator(fixed, new_ops=[RoiAlign]).run(None, arrays)
    assert_close(found, by_torchvision(arrays, (2, 1), 0.25, 0, True))


def test_generated_regions_are_valid_and_lie_on_the_map():
    model = parse("""g (float[3,2,8,12] x, float[50,5] rois) => (float[50,2,2,2] out)
        <int64 zero = {0}, int64[1] one = {1}, int64[1] five = {5}> {
        first = Gather<axis=1>(rois, zero)  images = Cast<to=7>(first)  boxes = Slice(rois, one, five, one)
        out = RoiAlign<output_height=2, output_width=2, spatial_scale=0.25>(x, boxes, images) }""")
    generator = Generator(analyse(ir.from_proto(model), Profile()), Profile(), seed=0)
    point = Point("static", {"x": (3, 2, 8, 12), "rois": (50, 5)})
    roles, seen = generator.roles(point), set()
    for pattern in generator.patterns(roles):
        rois = next(generator.tries(point, roles, pattern)).arrays["rois"]
        seen |= set(np.floor(rois[:, 0]))
        assert (rois[:, 1:3] < rois[:, 3:]).all()
        assert pattern.twist == "outside" or ((rois[:, 1:] >= 0) & (rois[:, 1:] <= [48, 32] * 2)).all()
    assert seen == {0, 1, 2}
