"""`--report-bad-indices` and `raise_for_bad_indices`."""

import json

import numpy as np
import onnx
import pytest

import trtscatter
from tests.support import oracle
from tests.support.cases import ROOT, cases
from tests.support.graphs import count_nodes, histogram, parse
from tests.support.judges import rtx_refusal, run_onnxruntime
from tests.support.nested import BAD_ROWS, NESTED, SCAN, cache, cache_inputs, nested_inputs
from trtscatter.cli.main import main

STRATEGIES = [("rtx", "native"), ("8.6", "auto"), ("10.7", "auto"), ("10.7", "builtin"), ("10.7", "plugin")]


def counting(model, target="rtx", **options):
    report = trtscatter.fix(model, target=target, report_bad_indices=True, **options)
    assert report.ok, report
    assert report.fixed_model.graph.output[-1].name == "trtscatter_bad_indices"
    return report.fixed_model


def counted_nodes(model):
    stored = json.loads({entry.key: entry.value for entry in model.metadata_props}["trtscatter.bad_indices"])
    assert stored["version"] == 1
    return [site["node"] for site in stored["sites"]]


def gather(data, index):
    return np.where((index >= -len(data)) & (index < len(data)), data[index % len(data)], 0).astype(
        data.dtype
    )


@pytest.mark.parametrize(("target", "strategy"), STRATEGIES)
def test_each_site_is_counted_and_guarded_at_any_depth(target, strategy):
    fixed = counting(NESTED, target, strategy=strategy)
    onnx.checker.check_model(fixed, full_check=True)
    assert counted_nodes(fixed) == ["node_first", "node_summed", "node_written", "node_read"]
    assert run_onnxruntime(fixed, nested_inputs())[-1].tolist() == [0, 0, 0, 0]
    for flag in (True, False):
        inputs = nested_inputs((0, 6, -6, 2), BAD_ROWS, flag)
        first, out, each, counts = run_onnxruntime(fixed, inputs)
        assert (counts.dtype, counts.tolist()) == (np.int32, [1, 3, 3 * flag, 3 * (not flag)])
        state = inputs["data"]
        oracle.assert_close(first, gather(state, inputs["top"]))
        for row, read in zip(inputs["rows"], each, strict=True):
            state = oracle.scatter_elements(state, row, first, reduction="add")
            oracle.assert_close(read, first if flag else gather(state, row))
            state = oracle.scatter_elements(state, row, first) if flag else state
        oracle.assert_close(out, state)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.one_in(3)
def test_counts_equal_numpy(seed):
    random = np.random.default_rng(seed)
    operator = ["Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"][seed % 5]
    target, strategy = STRATEGIES[seed // 5 % 5]
    is_nd, writes = operator.endswith("ND"), int(random.integers(0, 6))
    index_type = "int64" if is_nd or seed % 2 else "int32"
    rows, index = int(random.integers(1, 5)), random.integers(-6, 6, (writes, 2)).astype(index_type)
    inputs = {"data": random.random((rows, 2), "f"), "index": index}
    call, declared = f"{operator}(data, index)", ""
    if "Scatter" in operator:
        inputs["updates"] = random.random(index.shape[: 2 - is_nd], "f")
        call = f'{operator}<reduction="add">(data, index, updates)'
        declared = f", float[k{'' if is_nd else ',2'}] updates"
    result = {"Gather": "k,2,2", "GatherElements": "k,2", "GatherND": "k"}.get(operator, "n,2")
    model = parse(
        f"g (float[n,2] data, {index_type}[k,2] index{declared}) => (float[{result}] out) {{ out = {call} }}"
    )
    sizes = np.array([rows, 2] if is_nd else rows)
    counts = run_onnxruntime(counting(model, target, strategy=strategy, verify=False), inputs)[-1]
    assert counts.tolist() == [((index < -sizes) | (index >= sizes)).sum()]


def test_inside_a_scan():
    inputs = {"data": np.arange(1, 7, dtype="f"), "rows": np.array([[0, 6], [1, 2], [-7, 9]])}
    total, each, counts = run_onnxruntime(counting(SCAN), inputs)
    assert (total.tolist(), each.tolist(), counts.tolist()) == ([3, 3], [[1, 0], [2, 3], [0, 0]], [3])


def test_a_cache_counts_each_position_that_it_drops():
    out, counts = run_onnxruntime(counting(cache()), cache_inputs(-1, 7))
    assert counts.tolist() == [3]
    assert out[:, 0, :, 0].tolist() == [[1, 1, 0, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 0, 0, 1]]


@pytest.mark.parametrize(
    ("model", "inputs", "options"),
    [
        (NESTED, nested_inputs(), {}),
        (SCAN, {}, {}),
        (cache(), cache_inputs(0, 0), {}),
        (histogram(), {}, {"val_range": {"index": [0, 19]}}),
    ],
    ids=["nested", "scan", "cache", "no site"],
)
def test_rtx_builds_it(model, inputs, options):
    assert rtx_refusal(counting(model, verify=False, **options), inputs=inputs) is None


def test_a_proved_site_has_no_count():
    assert counted_nodes(counting(histogram(), val_range={"index": [0, 19]})) == []


@pytest.mark.parametrize(("target", "strategy"), STRATEGIES)
@pytest.mark.one_in(2)
def test_fixing_twice_equals_fixing_once(target, strategy):
    once = counting(NESTED, target, strategy=strategy, verify=False)
    assert counting(once, target, strategy=strategy, verify=False) == once
    assert trtscatter.fix(once, target=target, strategy=strategy, verify=False).fixed_model == once


def test_a_model_fixed_without_counts_is_not_passed_off_as_counted():
    fixed = trtscatter.fix(histogram(), target="rtx").fixed_model
    report = trtscatter.fix(fixed, target="rtx", report_bad_indices=True)
    assert [finding.severity for finding in report.findings if finding.code == "TS208"] == ["warning"]


def test_an_old_opset_is_raised():
    fixed = counting(parse("g (float[4] x, int64[2] i) => (float[2] out) { out = Gather(x, i) }", 11))
    assert run_onnxruntime(fixed, {"x": np.ones(4, "f"), "i": np.array([4, 1])})[-1].tolist() == [1]


def test_a_half_precision_table_is_not_widened():
    fixed = counting(parse("g (float16[4] x, int64[2] i) => (float16[2] out) { out = Gather(x, i) }"))
    assert count_nodes(fixed, "Gather") == 1
    assert [node.op_type for node in fixed.graph.node if "x" in node.input] == ["Gather"]


def test_a_foreign_output_of_that_name_is_refused():
    model = parse("g (int32[1] x) => (int32[1] trtscatter_bad_indices) { trtscatter_bad_indices = Neg(x) }")
    with pytest.raises(trtscatter.UsageError, match="no metadata"):
        trtscatter.fix(model, report_bad_indices=True)


def test_from_the_command_line_to_the_exception(tmp_path):
    path = tmp_path / "fixed.onnx"
    assert main(["fix", str(ROOT / "models" / "unpad.onnx"), "-o", str(path), "--report-bad-indices"]) == 0
    model, inputs = onnx.load(path), dict(np.load(ROOT / "models" / "unpad.npz"))
    trtscatter.raise_for_bad_indices(run_onnxruntime(model, {n: x[:1] for n, x in inputs.items()})[-1], path)
    counts = run_onnxruntime(model, inputs)[-1]
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    for given in (counts, counts.tolist(), {"trtscatter_bad_indices": counts}):
        for source in (path, str(path), model, metadata):
            with pytest.raises(
                IndexError, match=r"2 at node_index_select \(Gather, models/unpad.py:\d+\)"
            ) as caught:
                trtscatter.raise_for_bad_indices(given, source)
            assert caught.value.counts == {"node_index_select": 2}


def test_without_a_model_the_sites_go_by_number():
    with pytest.raises(trtscatter.BadIndexError, match=r"range: 5 at site 1$"):
        trtscatter.raise_for_bad_indices([0, 5])


STORED = '{"version": 1, "sites": [{"node": "a", "operator": "Gather", "source": "", "later": 1}]}'


def test_version_1_stays_readable():
    with pytest.raises(trtscatter.BadIndexError, match=r"3 at a \(Gather\)"):
        trtscatter.raise_for_bad_indices([3], {"trtscatter.bad_indices": STORED})


@pytest.mark.parametrize(
    ("counts", "model", "words"),
    [
        ([1], {}, r"1 at site 0.*no metadata"),
        ([1], {"trtscatter.bad_indices": STORED.replace('n": 1', 'n": 2')}, "version 2"),
        ([1], {"trtscatter.bad_indices": "[]"}, "damaged"),
        ([1, 0], {"trtscatter.bad_indices": STORED}, "2 counts"),
        ([1], "missing.onnx", "cannot read"),
        ([1], __file__, "not an ONNX file"),
        ({"out": [0]}, None, "no output"),
        (np.zeros(2, "f"), None, "integer"),
        ([np.zeros(3), np.zeros(2, "i")], None, "not a list of all outputs"),
    ],
)
def test_mistakes_are_named(counts, model, words):
    with pytest.raises(trtscatter.UsageError, match=words):
        trtscatter.raise_for_bad_indices(counts, model)


@pytest.mark.slow
@pytest.mark.parametrize("case", cases("builds", "duplicates", "repairable", "nonzero", share=0))
@pytest.mark.one_in(3)
def test_valid_inputs_count_nothing_and_keep_their_values(case):
    options = {"inputs": case.input_files, "verify": False, **case.shape_options}
    fixed = trtscatter.fix(case.model, target="rtx", report_bad_indices=True, **options).fixed_model
    for inputs, expected in case.runs():
        *outputs, counts = run_onnxruntime(fixed, inputs)
        assert not counts.any()
        for output, found in zip(fixed.graph.output, outputs, strict=False):
            oracle.assert_close(found, expected[output.name])
