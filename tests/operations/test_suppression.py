"""Non-maximum suppression, against torchvision and onnxruntime's own."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from torch.export import Dim

import trtscatter
from tests.operations.checking import exported, repaired, torch
from tests.pytorch.journey import module_of
from tests.support.graphs import count_nodes, parse
from tests.support.judges import rtx_refusal, run_onnxruntime, run_strictly
from tests.support.legality import illegal_nodes

torchvision = pytest.importorskip("torchvision", reason="torchvision is not installed")


def crowd(count, seed):
    """Boxes on a coarse grid, so that many are equal, have no area, or overlap by exactly a half."""
    random = np.random.default_rng(seed)
    corner = random.integers(-3, 4 + count // 30, (count, 2))
    boxes = np.concatenate([corner, corner + random.integers(0, 5, (count, 2))], 1)
    return boxes.astype(np.float32), random.integers(-3, 9, count).astype(np.float32)


def chain(count):
    """Each box overlaps only its neighbours, so whether the last is kept depends on every other."""
    left = np.arange(count, dtype=np.float32)
    return np.stack([left, 0 * left, left + 4, 0 * left + 1], 1), -left


def cut(outputs):
    half = len(outputs) // 2
    return [found[:count] for found, count in zip(outputs[:half], map(int, outputs[half:]), strict=True)]


@pytest.fixture(scope="module")
def two_stages(tmp_path_factory):
    def forward(boxes, scores, classes):
        first = torchvision.ops.nms(boxes, scores, 0.5)
        by_class = torchvision.ops.batched_nms(boxes, scores, classes, 0.3)
        good = by_class[scores[by_class] > 0][:40]
        return first, by_class, good[torchvision.ops.nms(boxes[good] * 2, -scores[good], 0.1)]

    module, path, rows = module_of(forward), tmp_path_factory.mktemp("nms") / "net.onnx", Dim("n", max=1100)
    example = (*map(torch.tensor, crowd(30, 0)), torch.arange(30) % 3)
    trtscatter.export(module, example, path, target="rtx", pad_outputs=True, dynamic_shapes=[{0: rows}] * 3)
    return module, path


# `batched_nms` changes its method past 1,000 boxes.
@pytest.mark.parametrize("make", [crowd, lambda count, _: chain(count)], ids=["crowd", "chain"])
@pytest.mark.parametrize("count", [0, 1, 9, 256, 300, 1001])
@pytest.mark.in_turn("make")
def test_equals_torchvision(two_stages, make, count):
    module, path = two_stages
    boxes, scores = make(count, count)
    if count > 1000:  # That method ends in a sort that leaves the order of ties open.
        scores = scores + np.linspace(0, 0.5, count, dtype=np.float32)
    inputs = {"boxes": boxes, "scores": scores, "classes": np.arange(count) // 7 % 3}
    expected = module(*map(torch.tensor, inputs.values()))
    judge = run_strictly if count <= 256 else run_onnxruntime
    for found, wanted in zip(cut(judge(onnx.load(path), inputs)), expected, strict=True):
        np.testing.assert_array_equal(found, wanted.numpy())


@pytest.mark.full_grid
def test_several_suppressions_build(two_stages, tmp_path):
    assert trtscatter.convert(two_stages[1], tmp_path / "net.engine", target="rtx", verify=False).ok


def test_a_padded_detector_is_called_like_the_module(two_stages):
    module, path = two_stages
    inputs = (*map(torch.tensor, crowd(80, 1)), torch.arange(80) % 2)
    for found, wanted in zip(trtscatter.load(path)(*inputs).values(), module(*inputs), strict=True):
        assert torch.equal(found, wanted)


def suppression(shape=(1, 1, 40), most=30, overlap=0.5, least=0.0, centres=0):
    images, classes, count = shape
    limits = "most, overlap" + ("" if least is None else ", least")
    model = parse(
        f"""g (float[{images},{count},4] boxes, float[{images},{classes},{count}] scores)
        => (int64[k,3] kept)
        {{ kept = NonMaxSuppression<center_point_box={centres}>(boxes, scores, {limits}) }}""",
        opset=17,
    )
    given = {"most": np.int64([most]), "overlap": np.float32([overlap]), "least": np.float32([least or 0])}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in given.items())
    return model


@pytest.mark.in_turn("target")
@pytest.mark.parametrize("target", ["rtx", "8.6", "10.3", "11.1"])
@pytest.mark.parametrize(
    "options",
    [
        {"shape": (2, 3, 40), "most": 4},
        {"shape": (2, 2, 300), "most": 2**63 - 1, "least": None, "overlap": 0.25},
        {"shape": (1, 2, 300), "most": 9, "centres": 1, "overlap": 0},
        {"shape": (1, 2, 9), "most": 1},
        {"shape": (1, 1, 9), "least": 99.0},
    ],
)
@pytest.mark.one_in(2)
def test_equals_onnxs_operator(options, target):
    model, (images, classes, count) = suppression(**options), options["shape"]
    boxes = np.stack([crowd(count, seed)[0] for seed in range(images)])
    # ONNX takes any two opposite corners.
    boxes[:, ::3] = boxes[:, ::3][..., [2, 1, 0, 3]]
    scores = np.stack([crowd(count, seed)[1] for seed in range(images * classes)])
    inputs = {"boxes": boxes, "scores": scores.reshape(images, classes, count)}
    fixed = repaired(model, target, pad_outputs=True, builds_with=inputs if target == "rtx" else None)
    np.testing.assert_array_equal(*cut(run_strictly(fixed, inputs)), *run_onnxruntime(model, inputs))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shape": (2, 1, 5000)}, None),
        ({"shape": (1, 1, 5001)}, "there can be 5,001"),
        ({"shape": (1, 1, "n")}, "nothing bounds their number"),
        ({"shape": (1, 80, 100)}, "there can be 8,000"),
        ({"shape": (1, 2, 100)}, "orders them by class first"),
        ({"least": None}, "no score threshold"),
    ],
)
@pytest.mark.one_in(3)
def test_standard_tensorrts_layer_stays_only_where_it_is_exact(options, cause):
    model = suppression(**options)
    report = trtscatter.fix(model, target="10.7", verify=False)
    assert report.ok and count_nodes(report.fixed_model, "NonMaxSuppression") == (cause is None)
    assert cause is None or any(cause in finding.message for finding in report.findings)
    assert not illegal_nodes(report.fixed_model, "10.7", model)


def test_rtx_asks_for_padded_outputs():
    report = trtscatter.fix(suppression(), target="rtx", verify=False)
    (error,) = [finding for finding in report.findings if "--pad-outputs" in finding.help]
    assert not report.ok and "suppression" in error.message and "NonZero" not in error.message


def test_a_limit_of_no_boxes_is_verified():
    fixed = repaired(suppression(most=0), verify=True, pad_outputs=True)
    boxes, scores = crowd(40, 0)
    assert trtscatter.load(fixed)(boxes[None], scores[None, None])["kept"].shape == (0, 3)
    assert rtx_refusal(fixed) is None


@pytest.mark.parametrize("by_class", [False, True], ids=["nms", "batched_nms, in an If"])
@pytest.mark.one_in(2)
def test_thresholded_boxes_in_a_file_from_torchscript(by_class):
    def detect(boxes, scores, classes):
        boxes, scores, classes = (each[scores > 2] for each in (boxes, scores, classes))
        if by_class:
            return boxes[torchvision.ops.batched_nms(boxes, scores, classes, 0.3)[:9]]
        return classes[torchvision.ops.nms(boxes, scores, 0.3)]

    boxes, scores = crowd(40, 0)
    inputs = {"boxes": boxes, "scores": scores, "classes": np.arange(40) % 3}
    model = exported(detect, inputs, dynamo=False, opset=17 if by_class else 11)
    assert count_nodes(model, "If") == by_class
    call = trtscatter.load(repaired(model, verify=by_class, pad_outputs=True, builds_with=inputs))
    for given in (scores, np.minimum(scores, 0), np.where(np.arange(40) == 7, 5, 0).astype("f")):
        tensors = [*map(torch.tensor, (inputs | {"scores": given}).values())]
        assert torch.equal(*call(*tensors).values(), detect(*tensors))
    checked = trtscatter.check(model, target="rtx", pad_outputs=True, build=False)
    masks = [finding for finding in checked.findings if finding.code == "TS120"]
    assert len(masks) == count_nodes(model, "NonZero") and all("fix` keeps" in each.help for each in masks)
    unpadded = trtscatter.fix(model, target="rtx", verify=False)
    masks = [finding for finding in unpadded.findings if finding.code == "TS120"]
    assert masks and all(not each.repaired and "--pad-outputs" in each.help for each in masks)


def test_an_early_return_keeps_no_rows_whatever_it_tests():
    model = parse(
        """g (float[1,40,4] boxes, float[1,1,40] scores, bool wanted) => (int64[k,3] kept)
        <int64[1] most = {9}, float[1] half = {0.5}> {
        kept = If(wanted)<then_branch=a() => (int64[k,3] some) {
            some = NonMaxSuppression(boxes, scores, most, half) },
        else_branch=b() => (int64[0,3] none) { none = Constant<value=int64[0,3]{}>() }> }""",
        opset=17,
    )
    call = trtscatter.load(repaired(model, pad_outputs=True))
    boxes, scores = crowd(40, 0)
    for wanted in (True, False):
        inputs = {"boxes": boxes[None], "scores": scores[None, None], "wanted": np.array(wanted)}
        np.testing.assert_array_equal(call(inputs)["kept"], *run_onnxruntime(model, inputs), strict=True)


@pytest.mark.parametrize("centres", [0, 1])
@pytest.mark.one_in(2)
def test_generated_boxes_show_a_wrong_threshold(centres):
    model = suppression(least=-9.0, centres=centres)
    right = trtscatter.fix(model, target="rtx", pad_outputs=True)
    assert right.ok and right.stage("fixed").status == "passed"
    assert rtx_refusal(right.fixed_model) is None
    planted = suppression(least=-9.0, centres=centres, overlap=0.55)
    wrong = trtscatter.fix(planted, target="rtx", pad_outputs=True, verify=False).fixed_model
    assert (
        trtscatter.validate(model, fixed=wrong, target="rtx", build=False).stage("fixed").status == "failed"
    )
