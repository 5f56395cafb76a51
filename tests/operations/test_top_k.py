"""A TopK that the target refuses becomes PyTorch's stable sort. Any other stays."""

import ml_dtypes
import numpy as np
import pytest

import trtscatter
from tests.operations.checking import assert_exactly, repaired, torch
from tests.support.graphs import count_nodes, parse
from tests.support.hard_values import hard_values
from tests.support.judges import run_strictly

SPELLED = {"float32": "float", "float64": "double"}


def top_k(dtype, shape, k, axis=-1, largest=1, opset=17):
    """A `k` of None is an input."""
    name, sizes = SPELLED.get(dtype, dtype), ",".join(map(str, shape))
    free = ",".join(f"d{at}" for at in range(len(shape)))
    given, made = (", int64[1] k", "") if k is None else ("", f"k = Constant<value=int64[1]{{{k}}}>()")
    return parse(
        f"""g ({name}[{sizes}] x{given}) => ({name}[{free}] values, int64[{free}] order) {{
        {made}  values, order = TopK<axis={axis}, largest={largest}>(x, k) }}""",
        opset,
    )


def in_pytorch(x, k, axis, largest):
    return [
        each.narrow(axis, 0, k)
        for each in torch.tensor(x).sort(dim=axis, descending=bool(largest), stable=True)
    ]


@pytest.mark.parametrize(
    ("dtype", "shape", "k", "axis", "largest", "target"),
    [
        ("float32", (2, 3900), 3850, -1, 1, "rtx"),
        ("float16", (3900, 2), 3900, 0, 0, "rtx"),
        ("int64", (3900,), 3841, 0, 0, "10.7"),
        ("uint8", (2, 90, 3), 7, 1, 1, "rtx"),
        ("int32", (3, 70), 5, 1, 1, "8.5"),
        ("float32", (9, 2, 1, 2, 2), 4, 0, 0, "10.7"),
    ],
)
@pytest.mark.one_in(3)
def test_it_equals_a_stable_sort(dtype, shape, k, axis, largest, target):
    arrays = {"x": hard_values(np.random.default_rng(k), dtype, shape)}
    fixed = repaired(
        top_k(dtype, shape, k, axis, largest), target, builds_with=arrays if target == "rtx" else None
    )
    assert count_nodes(fixed, "TopK") == 0
    assert_exactly(fixed, arrays, in_pytorch(arrays["x"], k, axis, largest))


def test_every_bfloat16_is_in_order():
    x = np.random.default_rng(0).permutation(1 << 16).astype(np.uint16).view(ml_dtypes.bfloat16)
    fixed = repaired(top_k("bfloat16", x.shape, x.size, opset=24))
    expected = in_pytorch(x.astype(np.float32), x.size, 0, 1)[1]
    np.testing.assert_array_equal(run_strictly(fixed, {"x": x})[1], expected)


def test_k_and_the_length_may_change():
    model, random = top_k("float32", ("n", 2), None, axis=0), np.random.default_rng(1)
    example = {"x": np.zeros((5000, 2), np.float32), "k": np.array([4000])}
    fixed = repaired(model, max_shapes={"x": [5000, 2]}, val_range={"k": (0, 5000)}, builds_with=example)
    for length, k in [(1, 1), (70, 0), (300, 299)]:
        x = hard_values(random, "float32", (length, 2))
        assert_exactly(fixed, {"x": x, "k": np.array([k])}, in_pytorch(x, k, 0, 1))
    with pytest.raises(ValueError, match="reshape"):
        run_strictly(fixed, {"x": x, "k": np.array([301])})


def test_an_unsorted_one_is_sorted_and_raises_no_alarm():
    model = parse("""g (float[4000] x) => (float[3900] values) {
        k = Constant<value_ints=[3900]>()  values, order = TopK<sorted=0>(x, k) }""")
    x = np.random.default_rng(0).normal(size=4000).astype(np.float32)
    assert_exactly(repaired(model, verify=True, inputs={"x": x}), {"x": x}, [np.sort(x)[::-1][:3900]])


def test_8_5_takes_no_computed_k():
    model = parse("g (float[n] x) => (float[n] out) { k = Shape(x)  out, order = TopK(x, k) }", 11)
    x = np.float32([2, 7, -1])
    assert_exactly(
        repaired(model, "8.5", verify=True, max_shapes={"x": [99]}), {"x": x}, [np.float32([7, 2, -1])]
    )
    assert trtscatter.fix(model, target="8.6").rewrites == []


@pytest.mark.parametrize("target", ["rtx", "8.5", "10.7"])
def test_one_that_the_target_takes_stays(target):
    assert trtscatter.fix(top_k("float32", (5000,), 3840), target=target).rewrites == []


def test_a_scatter_behind_it_knows_that_its_keys_are_sorted():
    model = parse("""g (int64[5000] key, float[5000] x, float[900] data) => (float[900] out) {
        k = Shape(key)  ascending, order = TopK<largest=0>(key, k)  rows = Gather(x, order)
        out = ScatterElements<reduction="add">(data, ascending, rows) }""")
    report = trtscatter.fix(model, target="rtx", val_range={"key": (0, 899)})
    assert report.ok and [done.lowering for done in report.rewrites] == ["sort", "presorted"]
    assert trtscatter.fix(report.fixed_model, target="rtx", verify=False).rewrites == []


def test_one_of_unknown_type_is_named_and_stays():
    model = parse(
        """g (float[5000] x) => (int64[4000] order) {
        y = my.Custom(x)  k = Constant<value_ints=[4000]>()  values, order = TopK(y, k) }""",
        imports=', "my": 1',
    )
    (found,) = (f for f in trtscatter.fix(model, target="rtx").findings if f.code == "TS112")
    assert not found.repaired and "value_info" in found.details[0]


def test_generated_inputs_have_ties():
    body = "k = Constant<value_ints=[9]>()  {}"
    right = "values, order = TopK(x, k)"
    # The same on distinct values, but the later of two equal ones comes first.
    wrong = """back = Constant<value_ints=[8,7,6,5,4,3,2,1,0]>()  y = Gather(x, back)
        values, at = TopK(y, k)  order = Gather(back, at)"""
    model, other = (
        parse(f"g (float[9] x) => (int64[9] order) {{ {body.format(s)} }}") for s in (right, wrong)
    )
    assert trtscatter.validate(model, fixed=other, target="rtx").stage("fixed").status == "failed"
