"""A product with a matrix gathered for each row becomes a grouped product, which drops no row."""

import numpy as np
import pytest

import trtscatter
from tests.operations.checking import repaired
from tests.support.graphs import parse
from tests.support.judges import run_onnxruntime, run_strictly

EXPERTS, ROWS, SIDE = 5, 2000, 48
# The shapes of x, ids and the output; the nodes; the same in NumPy.
FORMS = {
    "rows first": (
        ("N,1,48", "N", "N,1,56"),
        "own = Gather(w, ids)  out = MatMul(x, own)",
        lambda x, w, ids: x @ w[ids],
    ),
    "matrices first": (
        ("N,56,1", "N,1", "N,48,1"),
        "own = GatherND(w, ids)  out = MatMul(own, x)",
        lambda x, w, ids: w[ids[:, 0]] @ x,
    ),
    "transposed and broadcast": (
        ("N,1,3,56", "N,2", "N,2,3,48"),
        "own = Gather(w, ids)  turned = Transpose<perm=[0,1,3,2]>(own)  out = MatMul(x, turned)",
        lambda x, w, ids: x @ w[ids].swapaxes(2, 3),
    ),
    "summed over the choices": (
        ("N,2,48", "N,2", "56,N"),
        'own = Gather(w, ids)  out = Einsum<equation="taio,tai->ot">(own, x)',
        lambda x, w, ids: np.einsum("taio,tai->ot", w[ids], x),
    ),
}


def sized(shape, rows):
    return [rows if size == "N" else int(size) for size in shape.split(",")]


def model_in(form):
    (x, ids, out), body, _ = FORMS[form]
    return parse(f"g (float[{x}] x, float[5,48,56] w, int64[{ids}] ids) => (float[{out}] out) {{ {body} }}")


def largest(form, rows=ROWS):
    return {name: sized(shape, rows) for name, shape in zip(("x", "ids"), FORMS[form][0], strict=False)}


def inputs(form, rows, draw):
    rng, shapes = np.random.default_rng(rows), largest(form, rows)
    x, w = (rng.normal(size=shape).astype("f") for shape in (shapes["x"], (EXPERTS, SIDE, 56)))
    return {"x": x, "w": w, "ids": rng.choice(draw, shapes["ids"])}


@pytest.mark.parametrize("target", ["rtx", "8.6", "10.7"])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.in_turn("target")
@pytest.mark.one_in(2)
def test_equals_numpy_for_any_routing(form, target):
    built = inputs(form, 70, [0]) if target == "rtx" else None
    fixed = repaired(model_in(form), target, builds_with=built, max_shapes=largest(form))
    for rows in (0, 1, 4, 6, 65, 700):
        for draw in (range(-EXPERTS, EXPERTS), [0], [EXPERTS - 1], [1] * 30 + [0, 2, 3, 4]):
            arrays = inputs(form, rows, draw)
            (found,) = (run_strictly if rows in (6, 65) else run_onnxruntime)(fixed, arrays)
            np.testing.assert_allclose(found, FORMS[form][2](**arrays), atol=1e-4)


def test_a_nan_stays_with_its_expert_and_a_bad_index_is_flagged():
    form = "rows first"
    fixed = repaired(model_in(form), verify=True, max_shapes=largest(form))
    arrays = inputs(form, 90, range(EXPERTS))
    arrays["w"][2], arrays["x"][7] = np.nan, np.nan
    np.testing.assert_allclose(run_onnxruntime(fixed, arrays)[0], FORMS[form][2](**arrays), atol=1e-4)
    for bad in (EXPERTS, -EXPERTS - 1):
        arrays["ids"][3] = bad
        assert np.isnan(run_onnxruntime(fixed, arrays)[0]).all()


def test_a_small_product_is_left_alone():
    model = model_in("rows first")
    report = trtscatter.fix(model, target="rtx", verify=False, max_shapes=largest("rows first", 100))
    assert not report.rewrites
