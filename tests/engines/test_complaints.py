"""What the real parser and builder say, as `check` reports it."""

import re

import onnx_ir as ir
import pytest

import trtscatter
from tests.rules.example import loop, max_pool, scatter, scatter_nd, top_k, unary
from tests.support.graphs import parse
from trtscatter.engines.complaints import read_complaints
from trtscatter.rules.engines.builds import BUILD_FAILURE
from trtscatter.runtime.build import Complaint

pytest.importorskip("tensorrt_rtx")

MATMUL = "g (float[2,3] a, float[4,5] b) => (float[2,5] out) { out = MatMul(a, b) }"
UNFORESEEN = {
    "shapes": (parse(MATMUL), "node_out", "refused MatMul: last dimension of input0 = 3"),
    "custom": (unary("out = my.Warp(x)", imports=', "my": 1'), "node_out", "refused Warp: Plugin not found"),
    "reshape": (
        unary("seven = Constant<value=int64[1]{7}>()  out = Reshape(x, seven)", after="float[7]"),
        "node_out",
        "refused Reshape: reshape changes volume",
    ),
}
FORESEEN = {
    "TS101": scatter(reduction="add"),
    "TS101 nd": scatter_nd(reduction="add"),
    "TS102": scatter("4", "9"),
    "TS104": scatter(dtype="uint8"),
    "TS104 inner": unary("small = Cast<to=2>(x)  out = Cast<to=1>(small)"),
    "TS106": scatter("4", "3", "4"),
    "TS107": scatter("4,2", "3"),
    "TS107 with a reduction": scatter("4,2", "3,5", reduction="add"),
    "TS111": unary("out = Cast<to=1>(x)", "int16[4]"),
    "TS112": top_k(4000),
    "TS113": max_pool("out, where"),
    "TS114": loop("part = Slice(x, zero, at)"),
}


def errors_of(model, **options):
    report = trtscatter.check(model, target="rtx", **options)
    assert report.stage("build").status == "failed" and report.exit_code == 1
    return report, [finding for finding in report.findings if finding.severity == "error"]


@pytest.mark.parametrize("name", UNFORESEEN)
def test_a_message_names_its_node_in_plain_words(name):
    model, node, words = UNFORESEEN[name]
    _, (error,) = errors_of(model)
    assert error.node == node and words in error.message and error.help
    assert not re.search(r"\.cpp|Error Code|&&|Assertion|Cuda", error.message)


def test_a_node_without_a_name_is_found():
    model = parse(MATMUL)
    model.graph.node[0].name = ""
    assert [error.node for error in errors_of(model)[1]] == ["MatMul(out)"]


@pytest.mark.parametrize("name", FORESEEN)
@pytest.mark.one_in(3)
def test_what_a_rule_said_is_not_repeated(name):
    report, errors = errors_of(FORESEEN[name])
    assert [error.code for error in errors] == [name[:5]]
    assert name[:5] in report.stage("build").reason


def test_the_builder_speaks_when_the_rule_is_ignored():
    _, (error,) = errors_of(top_k(4000), ignore="TS112")
    assert (error.code, error.node) == ("TS402", "node_out")
    assert error.message == "TensorRT-RTX's builder refused TopK: K exceeds the maximum value allowed (3840)"


@pytest.mark.parametrize(
    ("message", "node"),
    [
        ("there is a problem", None),
        ("layer /m/Add_1 failed", "/m/Add_1"),
        ("a: wrong", "a"),
        ("/m/Add_12", None),
    ],
)
def test_only_a_whole_name_counts(message, node):
    model = unary("p = Neg(x)  q = Neg(p)  out = Neg(q)")
    for each, name in zip(model.graph.node, ["a", "/m/Add", "/m/Add_1"], strict=True):
        each.name = name
    findings, _ = read_complaints(BUILD_FAILURE, "it", [Complaint(message)], ir.from_proto(model), [])
    assert [finding.node for finding in findings] == [node]
