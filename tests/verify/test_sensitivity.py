"""At the outputs, each element's tolerance is its own. The saved outputs come from NumPy in float64."""

import ml_dtypes
import numpy as np
import pytest

import trtscatter
from tests.support.engines import RTX_HEADER, as_if_with_gpu, runner_of
from tests.support.faults import ADD, FAULTS, LINE, model, scatter
from tests.support.graphs import parse
from tests.support.heads import variant

DTYPES = {"float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
SUMMING = FAULTS["a lost duplicate"]
SUM = scatter(out="sum")


def expected_stage(proto, inputs, saved):
    outputs = {proto.graph.output[0].name: saved}
    report = trtscatter.validate(proto, inputs=inputs, outputs=outputs, generate=False, build=False)
    return report.stage("expected")


def drawn(dtype=np.float32, count=60, low=-1):
    random = np.random.default_rng(0)
    data, updates = (random.uniform(low, 1, size).astype(dtype) for size in (12, count))
    return {"data": data, "index": random.integers(12, size=count), "updates": updates}


def sums_of(inputs):
    return inputs["data"].astype(float) + np.bincount(inputs["index"], inputs["updates"].astype(float), 12)


@pytest.mark.parametrize("type_name", DTYPES)
def test_boxes_and_fillers_loosen_no_score(type_name):
    proto, inputs = variant(SUMMING, SUMMING.right, type_name, "mixed scales"), drawn(DTYPES[type_name])
    scores = 1 / (1 + np.exp(-sums_of(inputs)))
    for saved, status in ((scores, "passed"), (1 - scores, "failed"), (scores + 0.1, "failed")):
        row = np.concatenate([640 * inputs["data"].astype(float), saved, [-10000] * 3])
        assert expected_stage(proto, inputs, row.astype(DTYPES[type_name])).status == status


def test_an_engine_with_wrong_scores_beside_boxes_fails(tmp_path):
    right, wrong = (
        variant(SUMMING, each, "float16", "mixed scales") for each in (SUMMING.right, SUMMING.wrong)
    )
    (engine := tmp_path / "a.engine").write_bytes(RTX_HEADER)
    for behaviour, status in ((right, "passed"), (wrong, "failed")):
        with as_if_with_gpu(runner_of(behaviour)):
            report = trtscatter.validate(
                right, engine=engine, target="rtx", inputs=drawn(np.float16), generate=False
            )
        assert report.stage("engine").status == status


@pytest.mark.parametrize(
    ("factor", "status"), [(1, "passed"), (1.3, "skipped"), (50, "failed"), (1e6, "failed"), (-1, "failed")]
)
def test_a_long_bfloat16_sum_has_a_cap(factor, status):
    """PyTorch may round after each addition, so a third more is beyond judging, and not equal."""
    proto, inputs = variant(SUMMING, SUMMING.right, "bfloat16", "none"), drawn(ml_dtypes.bfloat16, 12000, 0)
    stage = expected_stage(proto, inputs, (sums_of(inputs) * factor).astype("f"))
    assert stage.status == status
    assert ("cannot judge" in stage.reason) == (status == "skipped")


def test_the_tails_of_a_saturated_sigmoid_are_judged():
    proto = parse("g (float[9] x) => (float[9] y) { y = Sigmoid(x) }")
    x = np.array([-40, -17.5, -17, -16.6, -16, -15.7, -15, -14.5, 40], np.float32)
    scores = (1 / (1 + np.exp(-x.astype(float)))).astype("f")
    assert expected_stage(proto, {"x": x}, scores).status == "passed"
    assert expected_stage(proto, {"x": x}, scores + np.float32(1e-5)).status == "failed"


def test_rounding_that_a_head_magnifies_is_allowed():
    inputs = drawn(count=40000, low=0)
    sums = sums_of(inputs)
    normal = (sums - sums.mean()) / np.sqrt(sums.var() + 1e-5)
    proto = variant(SUMMING, SUMMING.right, "float32", "LayerNorm")
    assert expected_stage(proto, inputs, normal).status == "passed"
    assert expected_stage(proto, inputs, normal + 0.05).status == "failed"


@pytest.mark.parametrize(
    ("result", "head", "either", "wrong"),
    [
        ("int64[1]", "out = ArgMax(sum)", ([0], [1]), [2]),
        ("int64[2]", "k = Constant<value=int64[1]{2}>() best, out = TopK(sum, k)", ([0, 1], [1, 0]), [0, 2]),
        (
            "bool[3]",
            "level = Constant<value=float{1.1}>() out = Greater(sum, level)",
            ([True, False, False], [False, True, False]),
            [True, True, True],
        ),
    ],
)
def test_a_tie_may_fall_either_way(result, head, either, wrong):
    """Bins 0 and 1 get the same terms in another order."""
    proto = model(f"(float[3] data, int64[9] index, float[9] updates) => ({result} out)", SUM + head)
    updates = np.float32([0.1, 0.2, 0.3, 0.5, 0.5, 0.3, 0.2, 0.1, 0.7])
    inputs = {"data": np.zeros(3, "f"), "index": np.repeat([0, 1, 2], [4, 4, 1]), "updates": updates}
    for saved in either:
        assert expected_stage(proto, inputs, np.array(saved)).status != "failed"
    assert expected_stage(proto, inputs, np.array(wrong)).status == "failed"


def test_saved_outputs_cannot_share_the_noise():
    proto, inputs = model(LINE, SUM + "noise = RandomNormalLike(sum) out = Add(sum, noise)"), drawn()
    stage = expected_stage(proto, inputs, sums_of(inputs))
    assert stage.status == "skipped"
    assert "random numbers" in stage.reason


@pytest.mark.parametrize("value", [0, np.nan])
def test_saved_outputs_that_show_nothing_are_not_passed(value):
    inputs = {"data": np.full(12, value, "f"), "index": np.arange(3), "updates": np.zeros(3, "f")}
    stage = expected_stage(model(LINE, ADD), inputs, inputs["data"])
    assert stage.status == "skipped"
    assert "could not have failed" in stage.reason


def test_expected_does_not_repair_a_misread_mask():
    proto = parse("""g (float[3,2] data, bool[3] mask) => (float[3,2] out) {
        column = Constant<value_ints=[-1,1]>()  one = Constant<value_ints=[1]>()
        last = Constant<value_ints=[-1]>()  value = Constant<value_float=7.0>()
        upright = Reshape(mask, column)  at = NonZero(upright)  joint = Add(at, one)  shape = Shape(joint)
        rows = Expand(at, shape)  columns = Expand(one, shape)  updates = Expand(value, shape)
        a = Unsqueeze(rows, last)  b = Unsqueeze(columns, last)  index = Concat<axis=-1>(a, b)
        out = ScatterND(data, index, updates) }""")
    inputs = {"data": np.zeros((3, 2), "f"), "mask": np.array([False, True, False])}
    meant = np.float32([[0, 0], [0, 7], [0, 0]])
    assert expected_stage(proto, inputs, meant).status == "failed"
    assert trtscatter.fix(proto, target="rtx", inputs=inputs, outputs={"out": meant}).ok


@pytest.mark.parametrize("reduction", ["add", "max"])
def test_expected_does_not_cut_updates_to_size(reduction):
    proto = model("(float[2] data, int64[2] index, float[3] updates) => (float[2] out)", scatter(reduction))
    inputs = {"data": np.zeros(2, "f"), "index": np.arange(2), "updates": np.float32([1, 2, 3])}
    assert expected_stage(proto, inputs, np.float32([1, 2])).status == "failed"


def sampled(op_type, image, grid):
    functional = pytest.importorskip("torch").nn.functional
    if op_type == "Resize":
        return functional.interpolate(image, grid.shape[1:3], mode="bilinear")
    return functional.grid_sample(image, grid, align_corners=False)


@pytest.mark.parametrize(
    ("op_type", "body"),
    [
        ("Resize", 'to = Constant<value_ints=[1,1,131,177]>() out = Resize<mode="linear">(image, , , to)'),
        ("GridSample", "out = GridSample(image, grid)"),
    ],
)
def test_rounded_coordinates_are_allowed(op_type, body):
    proto = parse(f"g (float[1,1,96,100] image, float[1,131,177,2] grid) => (float[1,1,H,W] out) {{{body}}}")
    torch, random = pytest.importorskip("torch"), np.random.default_rng(0)
    image = torch.tensor(random.normal(size=(1, 1, 96, 100))).float().relu()
    inputs = {"image": image, "grid": torch.tensor(random.uniform(-1, 1, (1, 131, 177, 2))).float()}
    saved = sampled(op_type, **inputs)
    assert expected_stage(proto, inputs, saved).status == "passed"
    assert expected_stage(proto, inputs, saved * 1.002).status == "failed"


def test_an_operator_that_onnxruntime_lacks_in_a_type_is_no_fault():
    proto = parse("""g (double[1,1,1] x, double[1,4,1] w) => (double[1,1,1,1] out)
        { out = LSTM<hidden_size=1>(x, w, w) }""")
    inputs = {"x": np.ones((1, 1, 1)), "w": np.zeros((1, 4, 1))}
    assert expected_stage(proto, inputs, np.zeros((1, 1, 1, 1))).status != "failed"
