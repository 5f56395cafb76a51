"""Scatters that no lowering replaces: those that a statement spares, and those of unknown rank."""

import numpy as np
import onnx
import pytest

import trtscatter
from tests.support import oracle
from tests.support.graphs import parse
from tests.support.judges import run_onnxruntime, run_strictly

SUM = parse("""g (float[4] data, int64[3] index, float[3] new) => (float[4] out) {
    out = ScatterElements<reduction="add">(data, index, new) }""")


@pytest.mark.parametrize("most", [3, 50])
def test_a_range_that_spares_a_repair_is_checked(most):
    """onnxruntime raises at a write past the end, so it also shows that none happens."""
    report = trtscatter.fix(SUM, target="10.7", val_range={"index": [0, most]})
    assert report.ok and [rewrite.lowering for rewrite in report.rewrites] == ["check"]
    inputs = {"data": np.zeros(4, "f"), "index": np.array([3, 0, 3]), "new": np.float32([1, 2, 4])}
    assert run_onnxruntime(report.fixed_model, inputs)[0].tolist() == [2, 0, 0, 5]
    for stray in (-1, 4, 51, 2**32):
        oracle.assert_marked(
            run_onnxruntime(report.fixed_model, {**inputs, "index": np.array([3, stray, 3])})
        )
    assert not trtscatter.fix(report.fixed_model, target="10.7").rewrites
    assert not trtscatter.fix(SUM, target="10.7", val_range={"index": [0, most]}, unchecked=True).rewrites


def after_custom_operators(scatter):
    return parse(
        f"""g (float[4,2] x, int64[a,b] i, float[c,2] u) => (float[4,2] out) {{
        data, index, updates = my.Parts(x, i, u)  out = {scatter}(data, index, updates) }}""",
        imports=', "my": 1',
    )


def without_custom_operators(model):
    nodes = []
    for node in model.graph.node:
        pairs = zip(node.input, node.output, strict=False)
        nodes += [onnx.helper.make_node("Identity", [a], [b]) for a, b in pairs] if node.domain else [node]
    graph = onnx.helper.make_graph(nodes, "g", model.graph.input, model.graph.output)
    return onnx.helper.make_model(graph, opset_imports=model.opset_import[:1])


@pytest.mark.parametrize(("scatter", "width"), [("ScatterND", 1), ("ScatterElements", 2)])
def test_an_overwrite_of_unknown_rank_is_wrapped_and_checked(scatter, width):
    report = trtscatter.fix(after_custom_operators(scatter), target="10.7", verify=False)
    assert [(f.code, f.repaired) for f in report.findings if f.severity != "note"] == [("TS205", True)]
    fixed, x, u = without_custom_operators(report.fixed_model), np.zeros((4, 2), "f"), np.ones((2, 2), "f")

    def run(*rows):
        return run_strictly(fixed, {"x": x, "i": np.repeat(np.array(rows)[:, None], width, 1), "u": u})

    assert run(-1, 1)[0][:, 0].tolist() == [0, 1, 0, 1]
    oracle.assert_marked(run(4, 1))
    oracle.assert_marked(run(-5, 1))
    assert not trtscatter.fix(report.fixed_model, target="10.7", verify=False).rewrites


def test_a_reduction_of_unknown_rank_is_refused():
    report = trtscatter.check(after_custom_operators('ScatterElements<reduction="add">'), target="10.7")
    assert [f.code for f in report.findings if f.severity == "error"] == ["TS205"]
