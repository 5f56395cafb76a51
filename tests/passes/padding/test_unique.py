"""Unique at full length, against PyTorch. NumPy gives the first positions, which PyTorch does not return."""

import numpy as np
import pytest

import trtscatter
from tests.support.graphs import count_nodes, parse
from tests.support.judges import rtx_refusal, run_onnxruntime, run_strictly
from tests.support.legality import illegal_nodes
from tests.support.oracle import assert_close

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

LOOKUP = """g (int64[300] ids, float[1000,8] table) => (float[300,8] y) {
    distinct, first, back = Unique(ids)  rows = Gather(table, distinct)  y = Gather(rows, back) }"""
SPECIAL = [0.0, -0.0, np.inf, -np.inf, 1e-7, -1e-7]


def unique_model(dtype, shape, axis, is_sorted, masked=False):
    """With `masked`, of the rows that a mask selects."""
    attributes = f"sorted={int(is_sorted)}" + ("" if axis is None else f", axis={axis}")
    result = ",".join(["?"] * (1 if axis is None else len(shape)))
    dtype = {"float32": "float", "float64": "double"}.get(dtype, dtype)
    return parse(f"""g ({dtype}[{",".join(map(str, shape))}] x, bool[{shape[axis or 0]}] mask)
        => ({dtype}[{result}] y, int64[?] first, int64[?] inverse, int64[?] counts) {{
        rows = {f"Compress<axis={axis or 0}>(x, mask)" if masked else "Identity(x)"}
        y, first, inverse, counts = Unique<{attributes}>(rows) }}""")


def drawn(dtype, shape, rng):
    """From few values, so that many repeat, and from the whole range of the type."""
    if dtype == "bool":
        return rng.random(shape) < 0.5
    if "float" in dtype:
        pool = np.array([*SPECIAL, *rng.normal(size=20) * 100])
    else:
        limits = np.iinfo(dtype)
        pool = np.array([limits.min, limits.max, 0, *rng.integers(limits.min, limits.max, 20)])
    return rng.choice(rng.permutation(pool)[: 30 if len(shape) == 1 else 2], shape).astype(dtype)


def pytorchs(x, axis, is_sorted):
    found = torch.unique(torch.from_numpy(x), return_inverse=True, return_counts=True, dim=axis)
    y, inverse, counts = found[0].numpy(), found[1].numpy().ravel(), found[2].numpy()
    first = np.unique(inverse, return_index=True)[1]
    order = np.arange(len(first)) if is_sorted else np.argsort(first)
    return np.take(y, order, axis), first[order], np.argsort(order)[inverse], counts[order]


def assert_padded(fixed, inputs, expected, axis, run):
    found = dict(zip((value.name for value in fixed.graph.output), run(fixed, inputs), strict=True))
    for name, wanted, along in zip(
        ("y", "first", "inverse", "counts"), expected, (axis, 0, 0, 0), strict=True
    ):
        count = found.get(f"{name}_count", len(found[name]))
        real, padding = np.split(found[name], [count], along or 0)
        assert_close(real, wanted, name)
        assert not padding.any()


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.one_in(5)
def test_every_output_equals_pytorch(seed):
    rng = np.random.default_rng(seed)
    dtype = ("int64", "float32", "int32", "uint8", "float16", "bool", "int8", "float64")[seed % 8]
    shape, axis = [(["n"], None), (["n", 3], 0), ([2, "n", 3], -2), (["n", 2], None), ([2, "n"], 1)][seed % 5]
    is_sorted, masked, is_dynamic = rng.random(3) < 0.5
    declared = [size if is_dynamic or size != "n" else 90 for size in shape]
    model = unique_model(dtype, declared, axis, is_sorted, masked)
    limits = {"max_shapes": {"x": [200 if size == "n" else size for size in shape]}} if is_dynamic else {}
    report = trtscatter.fix(model, target="rtx", pad_outputs=True, verify=False, **limits)
    assert report.ok, report.findings
    assert not illegal_nodes(report.fixed_model, "rtx", model)
    for rows, density in [(90, 0.6), (90, 0), (90, 1), *[(1, 1), (0, 1), (200, 0.9)] * int(is_dynamic)]:
        x, mask = (
            drawn(dtype, [rows if size == "n" else size for size in shape], rng),
            rng.random(rows) < density,
        )
        expected = pytorchs(np.compress(mask, x, axis or 0) if masked else x, axis, is_sorted)
        run = run_strictly if rows else run_onnxruntime
        assert_padded(report.fixed_model, {"x": x, "mask": mask}, expected, axis, run)


def test_no_nan_equals_another_in_the_fixed_model_and_in_its_reference():
    x = np.float32([np.nan, 2, np.inf, np.nan, 2, -0.0, 0, np.nan])
    inputs = {"x": x, "mask": np.ones(8, bool)}
    report = trtscatter.fix(
        unique_model("float32", [8], None, True), target="rtx", pad_outputs=True, inputs=inputs
    )
    assert report.stage("fixed").status == "passed"
    assert_padded(report.fixed_model, inputs, pytorchs(x, None, True), None, run_strictly)


@pytest.mark.parametrize(("dtype", "shape", "axis"), [("float32", [500], None), ("uint8", [500, 3], 0)])
def test_it_builds_and_is_verified_on_generated_inputs(dtype, shape, axis):
    model = unique_model(dtype, shape, axis, is_sorted=False, masked=True)
    report = trtscatter.fix(model, target="rtx", pad_outputs=True)
    assert report.stage("fixed").status == "passed"
    assert rtx_refusal(report.fixed_model) is None


@pytest.mark.parametrize("target", ["rtx", "8.5", "10.7"])
@pytest.mark.one_in(2)
def test_each_target_loses_it_unasked(target):
    model = parse(LOOKUP, opset=17)
    inputs = {"ids": np.arange(300) ** 2 % 1000, "table": np.arange(8000, dtype=np.float32).reshape(-1, 8)}
    report = trtscatter.fix(model, target=target, inputs=inputs)
    assert (report.ok, report.stage("fixed").status) == (True, "passed")
    assert count_nodes(report.fixed_model, "Unique") == 0
    assert not illegal_nodes(report.fixed_model, target, model)


def test_generated_inputs_repeat_and_fit_what_the_values_index(tmp_path):
    from polygraphy.json import load_json

    model = parse(
        LOOKUP.replace("int64[300] ids", "int64[300] ids, float[300] x").replace("}", "u = Unique(x) }")
    )
    trtscatter.validate(model, target="rtx", build=False, save_inputs=tmp_path / "inputs.json")
    first = load_json(str(tmp_path / "inputs.json"))[0]
    assert 900 < first["ids"].max() < 1000
    assert 100 < len(np.unique(first["x"])) < 250


def test_slices_of_no_fixed_size_are_named():
    report = trtscatter.fix(unique_model("int64", [5, "n"], 0, True), target="10.7", pad_outputs=True)
    (finding,) = [finding for finding in report.findings if finding.code == "TS120"]
    assert (finding.severity, finding.repaired) == ("error", False)
    assert "static" in finding.help


def test_a_count_that_only_a_check_of_selected_rows_reads():
    model = parse(
        """g (int64[9] x, bool[9] keep) => (int64 total) <int64 zero = {0}> {
        rows = Compress(x, keep)  size = Shape(rows)  count = Squeeze(size)
        capped = Min(rows, count)  keys = Max(capped, zero)
        values, firsts, inverse = Unique(keys)  bins = Shape(values)  zeros = Expand(zero, bins)
        sums = ScatterElements<reduction="add">(zeros, inverse, keys)
        each = Gather(sums, inverse)  total = ReduceMax<keepdims=0>(each) }"""
    )
    fixed = trtscatter.fix(model, target="8.6", remove_nonzero=True, verify=False).fixed_model
    x = np.array([3, 3, 9, 1, 3, 2, 0, 3, 1])
    assert run_strictly(fixed, {"x": x, "keep": x > 0}) == [4 * 3]
