"""`--sorted-inputs`: the statement is used, checked, stored and counted."""

import json

import numpy as np
import onnx
import pytest

import trtscatter
from tests.support import oracle
from tests.support.graphs import count_nodes, parse
from tests.support.judges import rtx_refusal, run_onnxruntime
from tests.support.legality import illegal_nodes
from trtscatter.cli.main import main

SHAPES = {"max_shapes": {"edges": [2, 30_000]}}


def pooling(shape="2,E", axis=0):
    """Row or column 1 of `edges` is the index."""
    return parse(f"""g (float[500] data, int64[{shape}] edges, float[E] updates) => (float[500] out)
        <int64 one = {{1}}> {{
        index = Gather<axis={axis}>(edges, one)
        out = ScatterElements<reduction="add">(data, index, updates) }}""")


def inputs(targets):
    edges = np.array([np.arange(len(targets))[::-1], targets], np.int64)
    return {"data": np.ones(500, "f"), "edges": edges, "updates": np.arange(len(targets), dtype="f")}


def fixed(**options):
    report = trtscatter.fix(pooling(), **{"target": "rtx", "sorted_inputs": "edges[1]", **SHAPES, **options})
    assert report.ok, report
    return report


def test_a_sorted_index_is_not_sorted_again():
    report = fixed(unchecked=True)
    assert [rewrite.lowering for rewrite in report.rewrites] == ["presorted"]
    assert (report.stage("fixed").status, count_nodes(report.fixed_model, "CumSum")) == ("passed", 0)
    given = inputs([-(2**40), -501, -500, -1, 0, 0, 499, 499, 500, 2**32])
    expected = oracle.scatter_elements(given["data"], given["edges"][1], given["updates"], 0, "add")
    oracle.assert_close(run_onnxruntime(report.fixed_model, given)[0], expected)


@pytest.mark.parametrize(
    ("shape", "axis", "words", "lowering"),
    [
        ("2,E", 0, ["edges[-1]"], "presorted"),
        ("2,E", 0, ["edges[1,", ":]"], "presorted"),
        ("2,E", 0, ["edges[0],edges[1]"], "presorted"),
        ("2,E", 0, ["edges"], "presorted"),
        ("2,E", 0, ["edges[0]"], "sort"),
        ("E,2", 1, ["edges[:, 1]"], "presorted"),
        ("E,2", 1, ["edges"], "sort"),
    ],
)
def test_only_what_is_stated_is_relied_on(shape, axis, words, lowering):
    report = trtscatter.fix(pooling(shape, axis), target="rtx", sorted_inputs=words, verify=False)
    assert [rewrite.lowering for rewrite in report.rewrites] == [lowering]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("edge", "no input 'edge'; did you mean 'edges'"),
        ("updates", "no integer tensor"),
        ("edges[2]", "one row or column"),
        ("edges[:,0]", "one row or column"),
        ("edges[0,:,:]", "one row or column"),
        ("edges[0:1]", "cannot read"),
        ("edges[1", "cannot read"),
        (True, "must be a list"),
    ],
)
def test_a_wrong_statement_is_refused(given, message):
    with pytest.raises(trtscatter.UsageError, match=message):
        trtscatter.fix(pooling(), target="rtx", sorted_inputs=given)


def test_the_statement_is_checked_on_the_inputs_and_travels_with_the_file():
    unsorted, complaint = inputs([0, 7, 3]), r"'edges\[1\]' was stated .* falls from 7 to 3 at \[1, 2\]"
    with pytest.raises(trtscatter.UsageError, match=complaint):
        fixed(inputs=unsorted)
    model = fixed(inputs=inputs([0, 3, 3])).fixed_model
    with pytest.raises(trtscatter.UsageError, match=complaint):
        trtscatter.check(model, target="rtx", build=False, inputs=unsorted)
    with pytest.raises(trtscatter.UsageError, match=complaint):
        trtscatter.validate(pooling(), fixed=model, target="rtx", build=False, inputs=unsorted)
    report = trtscatter.validate(
        pooling(), fixed=model, target="rtx", build=False, max_shapes={"edges": [2, 40]}
    )
    assert report.stage("fixed").status == "passed"
    assert trtscatter.fix(model, target="rtx").fixed_model == model


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[", "damaged"),
        ('{"version": 1, "inputs": [{"name": "edges", "axis": 2, "part": null}]}', "damaged"),
        ('{"version": 2}', "later trtscatter"),
    ],
)
def test_a_stored_statement_that_cannot_be_read_is_not_passed_over(text, message):
    model = pooling()
    model.graph.metadata_props.add(key="trtscatter.sorted_inputs", value=text)
    with pytest.raises(trtscatter.UsageError, match=message):
        trtscatter.check(model, target="rtx", build=False)


@pytest.mark.parametrize("target", ["rtx", "8.6"])
def test_each_fall_is_counted(target):
    model = fixed(report_bad_indices=True, target=target, verify=False).fixed_model
    assert not illegal_nodes(model, target, pooling())
    stored = json.loads({entry.key: entry.value for entry in model.metadata_props}["trtscatter.bad_indices"])
    assert stored["version"] == 1
    assert stored["sites"][-1] == {"node": "edges[1]", "operator": "unsorted input", "source": ""}
    for targets, counts in [([], [0, 0]), ([4, 4, 500], [1, 0]), ([5, 1, 1, 9, 2], [0, 2])]:
        found = run_onnxruntime(model, inputs(targets))[-1]
        assert found.tolist() == counts
    with pytest.raises(trtscatter.BadIndexError, match=r"out of order: 2 at edges\[1\]"):
        trtscatter.raise_for_bad_indices(found, model)
    if target == "rtx":
        assert (
            rtx_refusal(model, {"edges": [(2, 1), (2, 9), (2, 99)], "updates": [(1,), (9,), (99,)]}) is None
        )


@pytest.mark.parametrize("is_flag", [True, False])
def test_the_flag_and_the_setting(is_flag, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(pooling(), "a.onnx")
    (tmp_path / "pyproject.toml").write_text(
        "[tool.trtscatter]\n" + 'sorted-inputs = ["edges[1]"]' * (not is_flag)
    )
    flag = ["--sorted-inputs", "edges[1]"] * is_flag
    assert main(["fix", *flag, "a.onnx", "-o", "b.onnx", "--target", "rtx", "--no-verify"]) == 0
    assert "already sorted" in capsys.readouterr().out
