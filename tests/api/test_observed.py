"""What `--load-inputs` shows of the indices."""

import numpy as np
import pytest

import trtscatter
from tests.support.cases import ROOT, cases
from tests.support.graphs import parse
from tests.support.nested import BAD_ROWS, NESTED, SCAN, cache, cache_inputs, nested_inputs


def check(model, inputs, **options):
    return trtscatter.check(model, target="10.7", build=False, inputs=inputs, **options)


def found(report, code="TS201"):
    return {finding.node: finding for finding in report.findings if finding.code == code}


def test_an_order_built_for_another_length():
    inputs = dict(np.load(ROOT / "models" / "token_reorder.npz"))
    bad = np.argwhere(inputs["order"] >= 16)
    (finding,) = found(check(ROOT / "models" / "token_reorder.onnx", inputs)).values()
    assert finding.message.startswith(
        f"index {inputs['order'][tuple(bad[0])]} is outside [-16, 16) on axis 1"
    )
    assert finding.details[0] == (
        f"{4 * len(bad)} of 112 indices are out of range; the first is input `order` at {bad[0].tolist()}"
    )
    assert "torch.gather(torch.cat([text, image], 1)" in finding.source.code


def test_an_unpadding_that_is_right_only_for_a_batch_of_one():
    model, inputs = ROOT / "models" / "unpad.onnx", dict(np.load(ROOT / "models" / "unpad.npz"))
    assert check(model, {name: x[1:] for name, x in inputs.items()}).stage("indices").status == "passed"
    (finding,) = found(check(model, inputs)).values()
    assert finding.message.startswith("index 25 is outside [-24, 24) on axis 0")
    assert finding.details[0].endswith("is computed from input `kept` at [1, 3], which is 9")


@pytest.mark.parametrize("flag", [True, False])
def test_sites_inside_a_loop_and_its_branches(flag):
    assert check(NESTED, nested_inputs(flag=flag)).stage("indices").status == "passed"
    report = check(NESTED, nested_inputs(rows=BAD_ROWS, flag=flag))
    assert (report.exit_code, report.stage("indices").status) == (1, "failed")
    assert set(found(report)) == {"node_summed", "node_written" if flag else "node_read"}
    for finding in found(report).values():
        assert finding.message.startswith("index 6 is outside [-6, 6)")
        assert finding.details[:2] == (
            "3 of 12 indices are out of range; the first is input `rows` at [1, 2]",
            "that is in run 2 of the 3 that its loop makes",
        )


def test_duplicates_count_within_one_trip_and_are_repaired():
    assert not found(check(NESTED, nested_inputs()), "TS202")
    inputs = nested_inputs(rows=[[0, 1, 2, 3], [0, 1, 2, 3], [4, 1, -2, 0]])
    assert found(check(NESTED, inputs), "TS202")["node_written"].severity == "error"
    report = trtscatter.fix(NESTED, target="rtx", inputs=inputs)
    assert found(report, "TS202")["node_written"].repaired
    assert report.stage("fixed").status == "passed"


@pytest.mark.parametrize(
    ("starts", "message", "detail"),
    [
        ((0, 7), "index 8 is outside [0, 8)", "2 of 6 indices are out of range; the first, at [1] of the"),
        (
            (-1, 2),
            "index -1 is outside [0, 8)",
            "1 of 6 indices are out of range; the first is input `at` at [0]",
        ),
    ],
)
def test_a_cache_write_past_its_ends(starts, message, detail):
    finding = found(check(cache(), cache_inputs(*starts)))["node_out"]
    assert finding.message.startswith(message)
    assert finding.details[0].startswith(detail)


@pytest.mark.parametrize(
    ("model", "starts"), [(cache(), (0, 5)), (cache("circular"), (0, 7)), (cache(starts=False), (9, 9))]
)
def test_a_cache_write_that_fits(model, starts):
    assert check(model, cache_inputs(*starts)).stage("indices").status == "passed"


def test_the_input_is_followed_through_whatever_moves_it():
    model = parse("""g (float[9,9] data, int32[2,3] a, int64[2,3] b) => (float[4] out) {
        two = Constant<value=int64[1]{2}>()  last = Constant<value=int64[1]{9}>()
        wide = Cast<to=7>(a)  both = Concat<axis=0>(wide, b)  turned = Transpose(both)
        left, right = Split<axis=1, num_outputs=2>(turned)  rows = Concat<axis=0>(right, left)
        index = Slice(rows, two, last)  out = GatherND(data, index) }""")
    for name, place in [("a", (1, 2)), ("a", (0, 0)), ("b", (1, 2))]:
        inputs = {"data": np.zeros((9, 9), "f"), "a": np.ones((2, 3), "i"), "b": np.ones((2, 3), "q")}
        inputs[name][place] = 77
        finding = found(check(model, inputs))["node_out"]
        assert f"on axis {place[0]}" in finding.message
        assert finding.details[0].endswith(f"the first is input `{name}` at {list(place)}")


def test_a_constant_index_is_held_against_the_real_size():
    model = parse("g (float[n] x) => (float out) { at = Constant<value=int64{3}>()  out = Gather(x, at) }")
    report = check(model, [{"x": np.zeros(4, "f")}, {"x": np.zeros(3, "f")}, {"x": np.zeros(0, "f")}])
    assert "seen with input set 2 and 1 more of the given sets" in found(report)["node_out"].details


def test_inputs_that_break_a_promised_range_are_caught():
    model = parse("g (float[4] x, int64[1] i) => (float[1] out) { out = Gather(x, i) }")
    report = check(model, {"x": np.zeros(4, "f"), "i": np.array([4])}, val_range={"i": [0, 3]})
    assert list(found(report)) == ["node_out"]


FAILS_LATER = parse("""g (float[4] x, int64[n] i, int64[1] shape) => (float[?] out) {
    early = Gather(x, i)  broken = Reshape(early, shape)  at = Cast<to=7>(broken)  out = Gather(x, at) }""")
FAILS_IN_THE_LOOP = parse("""g (float[4] x, int64[n] i, int64[1] shape) => (float[?] state, float[2,?] out) {
    trips = Constant<value=int64{2}>()
    state, out = Loop(trips, , x)<body=step(int64 t, bool going, float[?] before)
            => (bool on, float[?] after, float[?] each) {
        on = Identity(going)  early = Gather(x, i)  broken = Reshape(early, shape)
        after = Neg(broken)  each = Abs(broken) }> }""")


def failing_inputs(*index):
    return {"x": np.zeros(4, "f"), "i": np.array(index), "shape": np.array([5])}


@pytest.mark.parametrize("model", [FAILS_LATER, FAILS_IN_THE_LOOP], ids=["later", "in the loop"])
def test_a_later_failure_hides_nothing_and_is_loud(model):
    assert list(found(check(model, failing_inputs(0, 4)))) == ["node_early"]
    report = check(model, failing_inputs(0, 3))
    assert (report.exit_code, report.stage("indices").status) == (1, "skipped")
    assert found(report, "TS207")["node_broken"].message == "the model does not run on input set 1"


def test_the_sites_after_a_failure_are_named_and_other_inputs_are_still_watched():
    assert (
        check(FAILS_LATER, failing_inputs(0, 3)).stage("indices").reason.endswith("could not watch node_out")
    )
    runs = failing_inputs(0, 1, 2, 3, 0) | {"x": np.full(4, 9, "f")}
    assert list(found(check(FAILS_LATER, [failing_inputs(0, 3), runs]))) == ["node_out"]


def test_a_model_without_sites_that_does_not_run():
    model = parse("g (float[n] x, float[m] y) => (float[n] out) { out = Add(x, y) }")
    inputs = {"x": np.zeros(2, "f"), "y": np.zeros(3, "f")}
    assert found(check(model, inputs), "TS207")["node_out"].severity == "error"
    report = trtscatter.fix(model, target="rtx", inputs=inputs)
    assert (found(report, "TS207")["node_out"].severity, report.exit_code) == ("error", 1)


def test_sites_before_a_custom_operator_are_watched():
    text = "g (float[4] x, int64[1] i) => (float[1] out) { early = Gather(x, i)  out = my.Op(early) }"
    model, x = parse(text, imports=', "my": 1'), np.zeros(4, "f")
    assert list(found(check(model, {"x": x, "i": np.array([4])}))) == ["node_early"]
    assert [f.severity for f in found(check(model, {"x": x, "i": np.array([3])}), "TS207").values()] == [
        "warning"
    ]


def test_a_site_that_cannot_be_watched_is_no_pass():
    stage = check(SCAN, {"data": np.zeros(6, "f"), "rows": np.zeros((3, 2), "q")}).stage("indices")
    assert (stage.status, stage.reason) == ("skipped", "could not watch node_read")


@pytest.mark.parametrize("opset", [9, 11, 13])
def test_old_opsets(opset):
    model = parse("g (float[4] x, int32[2] i) => (float[2] out) { out = Gather(x, i) }", opset)
    finding = found(check(model, {"x": np.zeros(4, "f"), "i": np.array([1, 4])}))["node_out"]
    assert finding.details[0].endswith("input `i` at [1]")


@pytest.mark.slow
@pytest.mark.parametrize("case", cases("builds", "duplicates", "repairable", "nonzero", "foreign", share=2))
@pytest.mark.one_in(3)
def test_no_false_alarm_where_pytorch_ran(case):
    report = check(case.model, case.input_files, **case.shape_options)
    assert not found(report)
    assert report.stage("indices").status == "passed"
