"""The faults that change values or speed. A stand-in for each is applied to the fixed model."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

import trtscatter
from tests.support.graphs import count_nodes, parse
from tests.support.judges import rtx_refusal, run_onnxruntime


def fixed(model, target, **options):
    report = trtscatter.fix(model, target=target, verify=False, **options)
    assert report.ok, report.findings
    assert not trtscatter.fix(report.fixed_model, target=target, verify=False).rewrites
    return report.fixed_model


class Cast(OpRun):
    def _run(self, x, to=None, **_):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(to)
        return (np.asarray(np.nan_to_num(x) if dtype.kind == "i" else x).astype(dtype),)


class Clip(OpRun):
    def _run(self, x, low, high):
        return (np.fmin(np.fmax(x, low), high),)


class Min(OpRun):
    def _run(self, a, b):
        return (np.fmin(a, b),)


def run_losing_nans(model, x):
    return ReferenceEvaluator(model, new_ops=[Cast, Clip, Min]).run(None, {"x": np.float32(x)})[0]


def lookup(steps, dtype="int64"):
    return parse(
        f"""g (float[3] x) => (float[3] out) <float[4] table = {{10, 11, 12, 13}}, float low = {{0}},
        float high = {{3}}, {dtype} zero = {{0}}, {dtype} three = {{3}}> {{ {steps} }}""",
        17,
    )


@pytest.mark.parametrize("target", ["8.6", "10.16"])
@pytest.mark.parametrize(
    "before", ["y = Floor(x)", "y = Clip(x, low, high)", "m = Min(x, high)  y = Floor(m)"]
)
def test_a_range_test_drops_a_nan(before, target):
    model = lookup(
        f"""{before}  i = Cast<to=6>(y)  inside = GreaterOrEqual(i, zero)  j = Where(inside, i, three)
        out = Gather(table, j)""",
        "int32",
    )
    assert run_losing_nans(model, [1, np.nan, 2]).tolist() != [11, 13, 12] or "Min" in before
    assert run_losing_nans(fixed(model, target), [1, np.nan, 2]).tolist() == [11, 13, 12]


def test_a_nan_index_fails_the_check_of_a_repaired_model():
    model = lookup("""y = Clip(x, low, high)  i = Cast<to=7>(y)
        sums = ScatterElements<reduction="add">(x, i, x)  out = Identity(sums)""")
    model = fixed(model, "9.3")
    assert run_losing_nans(model, [1, 0, 2]).tolist() == [1, 1, 4]
    assert np.isnan(run_losing_nans(model, [1, np.nan, 2])).all()


@pytest.mark.parametrize(
    ("steps", "options"),
    [
        ("i = Cast<to=7>(x)  out = Gather(table, i)", {}),
        ("i = Cast<to=7>(x)  j = Clip(i, zero, three)  out = Gather(table, j)", {}),
        ("i = Cast<to=7>(x)  t = Less(i, zero)  out = Cast<to=1>(t)", {"val_range": {"x": [-5, 5]}}),
    ],
    ids=["an error in PyTorch", "clamped", "no NaN"],
)
def test_a_cast_whose_nan_cannot_matter_is_not_reported(steps, options):
    report = trtscatter.check(lookup(steps), target="10.16", **options)
    assert "TS320" not in [finding.code for finding in report.findings]


def test_twin_sums_get_tensors_of_different_shapes():
    model = parse("""g (bool[n,5] mask) => (float[n,5] a, float[n,5] b, float[n,5] c, float[n,5] d)
        <int64 zero = {0}, int64 one = {1}, int64 last = {-1}> {
        x = Cast<to=1>(mask)  y = Cast<to=1>(mask)  z = Identity(x)  a = CumSum(x, one)  b = CumSum(y, zero)
        c = CumSum<reverse=1, exclusive=1>(z, last)  d = CumSum<exclusive=1>(x, one) }""")
    assert not trtscatter.fix(model, target="10.7", verify=False).rewrites
    model, mask = fixed(model, "10.11"), np.random.default_rng(0).random((4, 5)) < 0.6
    summed = [node.input[0] for node in model.graph.node if node.op_type == "CumSum"]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in summed)
    found = run_onnxruntime(model, {"mask": mask})
    backwards = mask[:, ::-1].cumsum(1)[:, ::-1] - mask
    np.testing.assert_array_equal(
        found[:4], [mask.cumsum(1), mask.cumsum(0), backwards, mask.cumsum(1) - mask]
    )
    assert len({array.shape for array in found[4:]}) == 4


@pytest.mark.parametrize(("dtype", "options"), [("float", ""), ("int64", "<reverse=1, exclusive=1>")])
def test_a_long_sum_is_no_loop_before_10_8(dtype, options):
    model = parse(
        f"g ({dtype}[n,2] x) => ({dtype}[n,2] out) <int64 axis = {{0}}> {{ out = CumSum{options}(x, axis) }}"
    )
    for target, rows in (("10.8", 5000), ("10.7", 1024)):
        assert not trtscatter.fix(model, target=target, verify=False, max_shapes={"x": [rows, 2]}).rewrites
    model = fixed(model, "10.7", max_shapes={"x": [5000, 2]})
    assert not count_nodes(model, "CumSum")
    for rows in (0, 1, 5000):
        x = np.random.default_rng(0).integers(-9, 9, (rows, 2)).astype(dtype.replace("float", "float32"))
        expected = x[::-1].cumsum(0)[::-1] - x if options else x.cumsum(0)
        np.testing.assert_array_equal(run_onnxruntime(model, {"x": x})[0], expected)
    assert rtx_refusal(model, {"x": ([1, 2], [100, 2], [5000, 2])}) is None


def test_8_6_sorts_large_integers_without_top_k():
    model = parse(
        "g (int32[50] x) => (int32[5] best, int64[5] at) <int64[1] k = {5}> { best, at = TopK(x, k) }", 17
    )
    assert count_nodes(fixed(model, "8.6", val_range={"x": [0, 2**24]}), "TopK") == 1
    model, x = fixed(model, "8.6"), np.random.default_rng(0).permutation(50).astype(np.int32) + 2**30
    best, at = run_onnxruntime(model, {"x": x})
    assert not count_nodes(model, "TopK")
    assert (best.tolist(), at.tolist()) == (sorted(x)[::-1][:5], x.argsort()[::-1][:5].tolist())


@pytest.mark.parametrize(("mode", "is_right"), [("DCR", True), ("CRD", False)])
def test_an_attribute_that_is_newer_than_the_parser_is_an_error(mode, is_right):
    body = f'out = SpaceToDepth<blocksize=2, mode="{mode}">(x)'
    model = parse(f"g (float[1,2,2,2] x) => (float[1,8,1,1] out) {{ {body} }}", 28)
    assert trtscatter.check(model, target="11.1").ok == is_right
