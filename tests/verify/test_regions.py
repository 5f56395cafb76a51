"""The `fixed` stage: a rewrite is judged where it was made, and only if it could have failed."""

import itertools

import numpy as np
import pytest
from onnx import numpy_helper

import trtscatter
from tests.support.faults import ADD, FAULTS, LINE, model, scatter
from tests.support.graphs import parse
from tests.support.heads import HEADS, TYPES, variant
from trtscatter.verify.inputs.data_files import read_sets

GRID = list(itertools.product(TYPES, HEADS))
SUM = scatter(out="sum")


def fixed_stage(original, fixed, **options):
    return trtscatter.validate(original, fixed=fixed, build=False, target="rtx", **options).stage("fixed")


def renamed(proto):
    """As another tool would leave it: only the inputs and outputs keep their names."""
    graph = proto.graph
    kept = {value.name for value in (*graph.input, *graph.output, *graph.initializer)}
    for node in graph.node:
        node.name = ""
        for names in (node.input, node.output):
            names[:] = [name if name in kept or not name else f"other_{name}" for name in names]
    return proto


@pytest.mark.parametrize(("name", "cell"), list(zip(FAULTS, itertools.cycle(GRID[::-1]))))
@pytest.mark.one_in(3)
def test_no_head_hides_a_fault(name, cell):
    fault = FAULTS[name]
    right, wrong = (variant(fault, each, *cell) for each in (fault.right, fault.wrong))
    assert fixed_stage(right, wrong, **fault.options).status == "failed"


@pytest.mark.parametrize(("type_name", "head"), GRID)
@pytest.mark.one_in(3)
def test_no_head_turns_rounding_into_an_alarm(type_name, head):
    fault = FAULTS["a lost duplicate"]
    right = variant(fault, fault.right, type_name, head)
    fixed = trtscatter.fix(right, target="rtx", verify=False, max_shapes={"index": [20000]}).fixed_model
    assert fixed_stage(right, fixed).status == "passed"


@pytest.mark.parametrize("head", ["softmax", "threshold", "top-k"])
def test_a_file_with_other_names_is_judged_as_well(head):
    fault = FAULTS["values rounded to float16"]
    right, wrong = (variant(fault, each, "float32", head) for each in (fault.right, fault.wrong))
    fixed = trtscatter.fix(right, target="rtx", verify=False, **fault.options).fixed_model
    assert fixed_stage(right, renamed(wrong), **fault.options).status == "failed"
    assert fixed_stage(right, renamed(fixed)).status == "passed"


def test_one_name_with_two_meanings_is_no_fault():
    original = model(LINE, SUM + "step = Neg(sum) out = Relu(step)")
    other = model(LINE, SUM + "step = Min(sum, nought) out = Neg(step)")
    assert fixed_stage(original, other).status == "passed"


def test_a_changed_weight_behind_the_site_is_a_fault():
    def scaled(factor):
        proto = model(LINE, SUM + "out = Mul(sum, weight)")
        proto.graph.initializer.append(numpy_helper.from_array(np.float32([640] * 11 + [factor]), "weight"))
        return proto

    assert fixed_stage(scaled(1), scaled(1.01)).status == "failed"


@pytest.mark.parametrize("noise", ["RandomNormalLike", "RandomUniformLike"])
@pytest.mark.one_in(2)
def test_both_sides_draw_the_same_noise(noise):
    def noisy(reduction):
        body = f"before = {noise}(updates) moved = Add(updates, before)"
        body += scatter(reduction, updates="moved", out="sum")
        return model(LINE, body + f"after = {noise}(sum) out = Add(sum, after)")

    for options in ({}, {"rtol": 1e-4}):
        assert trtscatter.fix(noisy("add"), target="rtx", **options).stage("fixed").status == "passed"
        assert fixed_stage(noisy("add"), noisy("max"), **options).status == "failed"


def gated(threshold, body=None):
    gate = f"top = Constant<value=float{{{threshold}}}>() on = Greater(updates, top) "
    return model(LINE, gate + "kept = Where(on, updates, nought)" + (body or scatter(updates="kept")))


def test_other_inputs_are_tried_until_the_site_is_reached():
    assert fixed_stage(gated(10.0), gated(10.0, "out = Identity(data)")).status == "failed"
    assert trtscatter.fix(gated(10.0), target="rtx").stage("fixed").status == "passed"


def test_a_site_that_no_set_reaches_is_not_passed():
    report = trtscatter.fix(gated(1e20), target="rtx", require_verify=True)
    assert (report.stage("fixed").status, report.exit_code) == ("skipped", 3)
    assert "no set of inputs reached node_out" in report.stage("fixed").reason


def test_given_inputs_that_show_nothing_are_not_enough():
    zeros = {"data": np.zeros(12, "f"), "index": np.zeros(3, int), "updates": np.zeros(3, "f")}
    stage = trtscatter.fix(model(LINE, ADD), target="rtx", inputs=zeros).stage("fixed")
    assert stage.status == "passed"
    assert "1 given and 1 generated" in stage.reason
    assert fixed_stage(
        model(LINE, ADD), model(LINE, scatter("max")), inputs=zeros, generate=False
    ).status == ("skipped")


def test_outputs_without_a_number_are_not_passed():
    def of_negatives(function):
        return parse(f"g (float[8] x) => (float[8] y) {{ a = Exp(x) b = Neg(a) y = {function}(b) }}")

    stage = fixed_stage(of_negatives("Log"), of_negatives("Sqrt"), val_range={"x": [-5, 5]})
    assert stage.status == "skipped"
    assert "held no finite number" in stage.reason


def test_an_index_in_another_spelling_is_judged_by_what_it_reads():
    def lookup(at):
        body = at + " column = Unsqueeze(at, at0) out = Gather(data, column)"
        return model("(float[12] data, int32[N] index) => (float[1,N] out)", body)

    def moved(offset):
        return lookup(f"by = Constant<value_int={offset}>() wide = Cast<to=7>(index) at = Add(wide, by)")

    options = {"val_range": {"index": [0, 5]}}
    assert fixed_stage(lookup("at = Cast<to=7>(index)"), lookup("at = Cast<to=6>(index)")).status == "passed"
    assert fixed_stage(moved(-6), moved(6), **options).status == "passed"
    assert fixed_stage(moved(-6), moved(5), **options).status == "failed"


def test_a_frozen_input_that_no_region_reads_is_a_fault():
    def negated(size, tail):
        return parse(f"g (float[{size}] x) => (float[M] y) {{ a = Exp(x) {tail} }}")

    frozen = negated(7, "b = Neg(a) y = Identity(b)")
    assert fixed_stage(negated("N", "y = Neg(a)"), frozen).status == "failed"


@pytest.mark.parametrize(
    "promise",
    [{"sorted_inputs": ["index"]}, {"val_range": {"index": [0, 11]}}, {"max_shapes": {"index": [9]}}],
)
def test_the_limits_of_the_original_hold_when_the_other_file_has_none(promise, tmp_path):
    limited, fixed = model(LINE, ADD), trtscatter.fix(model(LINE, ADD), target="rtx", verify=False, **promise)
    limited.graph.metadata_props.extend(fixed.fixed_model.graph.metadata_props)
    assert fixed_stage(limited, model(LINE, ADD), save_inputs=tmp_path / "in.json").status == "passed"
    indices = [each["index"] for each in read_sets(tmp_path / "in.json", "input")]
    assert "sorted_inputs" not in promise or all((np.diff(index) >= 0).all() for index in indices)
    assert "val_range" not in promise or all(((index >= 0) & (index <= 11)).all() for index in indices)
    assert "max_shapes" not in promise or max(map(len, indices)) == 9


@pytest.mark.parametrize("promise", [{"val_range": {"index": [0, 11]}}, {"max_shapes": {"index": [4]}}])
def test_inputs_that_break_a_promise_are_named_as_the_cause(promise):
    inputs = {"data": np.zeros(12, "f"), "index": -np.arange(7), "updates": np.ones(7, "f")}
    report = trtscatter.fix(model(LINE, ADD), target="rtx", inputs=inputs, **promise)
    assert report.stage("fixed").status == "failed"
    assert any("the rewrites rely on" in line for each in report.findings for line in each.details)
