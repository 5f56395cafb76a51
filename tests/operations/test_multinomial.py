"""Drawing classes: each as often as its probability says, and an impossible one never."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from torch.export import Dim

import trtscatter
from tests.operations.checking import exported, repaired, torch
from tests.pytorch.journey import module_of, outputs_of
from tests.support.graphs import parse
from tests.support.judges import rtx_refusal, run_onnxruntime

# Impossible classes lie at both ends, and around the edges of the scan's blocks.
SHARES = np.zeros(50, np.float32)
SHARES[[3, 15, 17, 31, 40]] = [0.1, 0.3, 0.05, 0.35, 0.2]
with np.errstate(divide="ignore"):
    LOGITS = np.log(SHARES) + 90
MODEL = "net (float[n, 50] logits) => (int32[n, 4] drawn) { drawn = Multinomial <sample_size = 4> (logits) }"


def assert_drawn_by_shares(drawn, shares=SHARES):
    found = np.bincount(drawn.ravel(), minlength=len(shares)) / drawn.size
    assert not found[shares == 0].any()
    np.testing.assert_allclose(found, shares, atol=3 / np.sqrt(drawn.size))


@pytest.fixture(scope="module")
def fixed():
    return repaired(parse(MODEL), verify=True, builds_with={"logits": LOGITS[None]})


def test_onnxs_operator(fixed):
    (drawn,) = run_onnxruntime(fixed, {"logits": np.tile(LOGITS, (5000, 1))})
    assert (drawn.shape, drawn.dtype) == ((5000, 4), np.int32)
    assert_drawn_by_shares(drawn)
    assert (drawn[:, 0] != drawn[:, 1]).mean() == pytest.approx(1 - (SHARES**2).sum(), abs=0.05)


def test_the_ends_of_the_uniform_draw_name_possible_classes(fixed):
    class RandomUniformLike(OpRun):
        def _run(self, like, **_):
            return (np.resize(np.float32([0, 1e-30, 1 - 2**-24, 1]), like.shape),)

    with np.errstate(all="ignore"):
        (drawn,) = ReferenceEvaluator(fixed, new_ops=[RandomUniformLike]).run(None, {"logits": LOGITS[None]})
    assert drawn.tolist() == [[3, 3, 40, 40]]


def test_a_row_with_no_possible_class_is_flagged(fixed):
    (drawn,) = run_onnxruntime(fixed, {"logits": np.stack([LOGITS, np.full_like(LOGITS, -np.inf)])})
    assert (drawn == np.iinfo(np.int32).min).all()


def test_the_comparison_sees_a_wrong_draw(fixed):
    wrong = onnx.ModelProto.FromString(fixed.SerializeToString())
    draw = next(node for node in wrong.graph.node if node.op_type == "RandomUniformLike")
    draw.attribute.append(onnx.helper.make_attribute("high", 0.5))
    assert trtscatter.validate(parse(MODEL), fixed=wrong, target="rtx").stage("fixed").status == "failed"


def test_a_draw_whose_exporter_added_replacement_is_refused():
    def draws(p):
        return p.multinomial(3), p.multinomial(3, replacement=True), p.multinomial(1)

    report = trtscatter.check(exported(draws, {"p": SHARES[None]}, dynamo=True), target="rtx")
    details = [" ".join(finding.details) for finding in report.findings if finding.code == "TS110"]
    assert ["without replacement" in each for each in details] == [True, False, False]


def test_pytorchs_operator(tmp_path):
    module = module_of(
        lambda p: (p.multinomial(4, True), torch.multinomial(p, num_samples=2), p[0].multinomial(1))
    )
    weights, path = torch.tensor(7 * SHARES).repeat(5000, 1), tmp_path / "net.onnx"
    shapes = [{0: Dim("n", max=5000)}]
    trtscatter.export(module, weights[:3], path, target="rtx", verify=False, dynamic_shapes=shapes)
    assert rtx_refusal(onnx.load(path), inputs={"p": weights.numpy()}) is None
    repeating, distinct, single = outputs_of(path, p=weights)
    assert_drawn_by_shares(repeating)
    assert single.shape == (1,) and SHARES[single[0]]
    assert (distinct[:, 0] != distinct[:, 1]).all()
    assert_drawn_by_shares(distinct[:, 0])
    odds = SHARES / (1 - SHARES)
    assert_drawn_by_shares(distinct[:, 1], SHARES * (odds.sum() - odds))
    for broken in (-weights[:1], torch.eye(1, 50)):
        assert (outputs_of(path, p=broken)[0] == np.iinfo(np.int64).min).all()
