"""With no build, the rules against what TensorRT-RTX said of each exported model."""

import re

import onnx
import pytest

import trtscatter
from tests.support.cases import cases
from tests.support.graphs import all_nodes

pytestmark = pytest.mark.slow

# TensorRT's words, and the codes of which one must foresee them.
REFUSALS = {
    "Unsupported reduction type": "TS101",
    "Attribute reduction": "TS101",
    "Indices dimensions must be less": "TS102",
    "Updates dimensions must be less": "TS102 TS106",
    "SequenceEmpty": "TS110",
    "K exceeds": "TS112",
    "MaxPool": "TS113",
    "makeScopeNodesContiguous": "TS114",
}


def errors_of(case, build=False):
    report = trtscatter.check(case.model, target="rtx", build=build, **case.shape_options)
    return [finding for finding in report.findings if finding.severity == "error"]


@pytest.mark.parametrize("case", cases("builds"))
def test_no_error_on_a_model_that_builds(case):
    assert not errors_of(case)


@pytest.mark.parametrize("case", cases("repairable", "miscompiled", "unrunnable", "nonzero", "foreign"))
@pytest.mark.one_in(2)
def test_each_refusal_is_foreseen(case):
    said, errors = case.facts.get("tensorrt_rtx_error") or "", errors_of(case)
    assert errors or not said
    for words, codes in REFUSALS.items():
        assert words not in said or any(error.code in codes for error in errors)


@pytest.mark.parametrize("case", cases("foreign", share=0))
def test_a_foreign_blocker_is_named_once_with_a_remedy(case):
    said = case.facts["tensorrt_rtx_error"]
    named = re.search(r"with name: (\S+) and|ITopKLayer (\S+):", said)
    loops = [node.name for node in all_nodes(onnx.load(case.model).graph) if node.op_type == "Loop"]
    blocker = (named[1] or named[2]) if named else loops[0]
    errors = errors_of(case, build=True)
    assert [error.code[:3] for error in errors if error.node == blocker and error.help] == ["TS1"]
    assert not [error for error in errors if error.code in ("TS401", "TS402")]
