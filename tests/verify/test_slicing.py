"""What TensorRT fuses is run in slices, whatever its nodes are."""

import numpy as np
import onnx_ir as ir
import pytest

import trtscatter
from tests.support.faults import model
from tests.support.graphs import parse
from trtscatter.analysis.analysis import analyse
from trtscatter.profiles.profile import Profile
from trtscatter.verify import slicing, trials
from trtscatter.verify.inputs.sizes import Point
from trtscatter.verify.judge import Judge

ROWS, BINS, WIDTH = 301, 24, 10
RANDOM = np.random.default_rng(0)
INPUTS = {
    "keys": RANDOM.integers(BINS, size=ROWS),
    "bins": np.arange(BINS)[:, None],
    "rows": RANDOM.standard_normal((ROWS, WIDTH), "f"),
}
CHOSEN = np.where((INPUTS["keys"] == INPUTS["bins"])[..., None], INPUTS["rows"], 0)
UNSQUEEZED = "last = Constant<value_ints=[2]>() mask = Unsqueeze(own, last) "
WHERE = "chosen = Where(mask, rows, zero) "
# Each makes `terms` from `own`, which says for each bin and row whether they meet.
FORMS = {
    "unsqueezed": (UNSQUEEZED + "terms = Where(mask, rows, zero)", CHOSEN),
    "expanded": (
        UNSQUEEZED + f"shape = Constant<value_ints=[1,1,{WIDTH}]>() wide = Expand(mask, shape) "
        "terms = Where(wide, rows, zero)",
        CHOSEN,
    ),
    "reshaped": (
        UNSQUEEZED + WHERE + "shape = Constant<value_ints=[0,-1,5,2]>() terms = Reshape(chosen, shape)",
        CHOSEN.reshape(BINS, ROWS, 5, 2),
    ),
    "transposed": (UNSQUEEZED + WHERE + "terms = Transpose<perm=[2,0,1]>(chosen)", CHOSEN.transpose(2, 0, 1)),
    "joined": (UNSQUEEZED + WHERE + "terms = Concat<axis=-1>(chosen, chosen)", np.tile(CHOSEN, 2)),
    "gathered": ("at = Cast<to=7>(own) terms = Gather(rows, at)", INPUTS["rows"][1 * CHOSEN.any(2)]),
}


@pytest.fixture(autouse=True)
def small_memory(monkeypatch):
    monkeypatch.setattr(slicing, "LARGE_BYTES", 32_000)
    monkeypatch.setattr(slicing, "_SLICE_BYTES", 32_000)
    monkeypatch.setattr(trials, "MAX_BYTES", 100_000)


@pytest.mark.parametrize(("op_type", "reduce"), [("ReduceSum", np.sum), ("ReduceMax", np.max)])
@pytest.mark.parametrize("form", FORMS)
def test_slices_give_the_whole_result_and_store_nothing_large(form, op_type, reduce):
    body, terms = FORMS[form]
    axis, keeps = terms.shape.index(ROWS), op_type == "ReduceMax"
    expected = reduce(terms, axis, keepdims=keeps)
    proto = parse(f"""g (int64[{ROWS}] keys, int64[{BINS},1] bins, float[{ROWS},{WIDTH}] rows)
        => (float{list(expected.shape)} out) {{
        zero = Constant<value_float=0.0>()  own = Equal(keys, bins)  {body}
        axes = Constant<value_ints=[{axis}]>()  out = {op_type}<keepdims={int(keeps)}>(terms, axes) }}""")
    judge = Judge(lambda: analyse(ir.from_proto(proto), Profile()), as_written=True)
    assert slicing.largest_stored(judge.analysis, Point("", {})) < 32_000
    assert judge.model_for(INPUTS) is not judge.model
    np.testing.assert_allclose(judge.outputs(INPUTS)["out"], expected, 1e-4, 1e-5)


def test_a_rewrite_that_is_too_large_to_store_is_still_judged():
    def reducing(reduction):
        inputs = f"float[{BINS},{WIDTH}] data, int64[{ROWS},1] index, float[{ROWS},{WIDTH}] updates"
        body = f'out = ScatterND<reduction="{reduction}">(data, index, updates)'
        return model(f"({inputs}) => (float[{BINS},{WIDTH}] out)", body)

    report = trtscatter.fix(reducing("add"), target="rtx")
    assert ([each.lowering for each in report.rewrites], report.stage("fixed").status) == (
        ["compare"],
        "passed",
    )
    other = trtscatter.validate(reducing("max"), fixed=report.fixed_model, build=False)
    assert other.stage("fixed").status == "failed"
