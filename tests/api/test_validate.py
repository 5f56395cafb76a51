import json
import shlex
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import trtscatter
from tests.support.cases import cases
from tests.support.faults import ADD, FAULTS, LINE, SUM_AND_COUNT, model, scatter
from tests.support.graphs import parse
from trtscatter.cli.main import main

INPUTS = {"data": np.zeros(12, "f"), "index": np.array([3, 3, 0]), "updates": np.array([1, 2, 4], "f")}
SUMS = {"out": np.array([4, 0, 0, 3] + [0] * 8, "f")}
TRACE = 'File "pool.py", line 7, in forward\n    x.scatter_add(0, i, u)'


def finding_of(report, code):
    (found,) = [finding for finding in report.findings if finding.code == code]
    return found


def network(reduction="add"):
    """A scatter between other nodes, with a weight."""
    body = "scaled = Mul(updates, weight)" + scatter(reduction, updates="scaled", out="pooled")
    proto = model(LINE + " <float[1] weight = {2.0}>", body + "soft = Tanh(pooled) out = Add(soft, data)")
    onnx.helper.set_metadata_props(proto.graph.node[1], {"pkg.torch.onnx.stack_trace": TRACE})
    return proto


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(network(), "my model.onnx")
    onnx.save(network("none"), "wrong.onnx")
    return tmp_path


def test_every_stage_is_reported_in_order():
    report = trtscatter.validate(model(LINE, ADD), target="10.7", build=False)
    assert [stage.name for stage in report.stages] == [
        "rules",
        "expected",
        "fixed",
        "indices",
        "build",
        "engine",
    ]
    assert all(stage.status == "skipped" and stage.reason for stage in report.stages[1:])
    assert report.exit_code == 0
    assert (
        trtscatter.validate(model(LINE, ADD), target="10.7", build=False, require_verify=True).exit_code == 3
    )


def test_a_mismatch_names_the_first_node_its_line_and_the_worst_element():
    report = trtscatter.validate(network(), fixed=network("none"), inputs=INPUTS, build=False)
    finding = finding_of(report, "TS501")
    assert (finding.node, finding.source.file, finding.source.line) == ("node_pooled", "pool.py", 7)
    assert "differs in 1 of 12 elements; the worst, at [3], is 4.0, not 6.0" in finding.details[0]


def test_the_command_in_the_report_repeats_the_failure(folder, capsys):
    words = [
        "validate",
        "my model.onnx",
        "--fixed",
        "wrong.onnx",
        "--no-build",
        "--seed",
        "5",
        "--rtol",
        "out:1e-3",
    ]
    words += ["--val-range", "index:[2,9]", "--minShapes=index:3", "--maxShapes=index:50"]
    reports = []
    for _ in range(2):
        assert main([*words, "--format", "json"]) == 1
        reports.append(json.loads(capsys.readouterr().out))
        (finding,) = [each for each in reports[-1]["findings"] if each["code"] == "TS501"]
        words = shlex.split(finding["details"][-1].removeprefix("to repeat: trtscatter "))
    assert reports[0] == reports[1]


@pytest.mark.parametrize("is_external", [False, True])
def test_the_repro_is_the_node_alone_and_fails_again(folder, is_external):
    if is_external:
        proto = network()
        proto.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.array([2], "f"), "weight"))
        onnx.save(proto, "my model.onnx", save_as_external_data=True, size_threshold=0)
    trtscatter.validate("my model.onnx", fixed="wrong.onnx", build=False, save_repro="bug")
    piece = onnx.load("bug/model.onnx")
    onnx.checker.check_model(piece, full_check=True)
    assert [node.name for node in piece.graph.node] == ["node_pooled"]
    data = {"inputs": "bug/inputs.json", "outputs": "bug/outputs.json", "build": False, "generate": False}
    assert trtscatter.validate("bug/model.onnx", **data).stage("expected").status == "passed"
    report = trtscatter.validate("bug/model.onnx", fixed="bug/fixed.onnx", **data)
    assert report.stage("expected").status == report.stage("fixed").status == "failed"


def test_a_nan_that_the_reference_lacks_is_traced():
    tail = "soft = Tanh(mean) out = Add(soft, data)"
    right = model(LINE, SUM_AND_COUNT + "divisor = Max(count, unit) mean = Div(sum, divisor) " + tail)
    wrong = model(LINE, SUM_AND_COUNT + "mean = Div(sum, count) " + tail)
    report = trtscatter.validate(right, fixed=wrong, build=False)
    assert "the NaN first appears in node_mean" in finding_of(report, "TS501").details
    report = trtscatter.validate(wrong, inputs=INPUTS, build=False, target="10.7")
    assert (finding_of(report, "TS506").node, report.exit_code) == ("node_mean", 0)


def test_an_infinity_that_is_meant_or_given_is_no_finding():
    body = "low = Constant<value=float{-inf}>() bad = Less(x, nought) out = Where(bad, low, x)"
    masked = model("(float[9] x) => (float[9] out)", body)
    assert not trtscatter.validate(masked, inputs={"x": np.full(9, np.nan)}, build=False).findings


def lost_mean():
    proto = model(LINE, scatter("none"))
    call = (
        "call_function[target=torch.ops.aten.scatter_reduce.two](args = (%d, 0, %i, %u, mean), kwargs = {})"
    )
    onnx.helper.set_metadata_props(proto.graph.node[0], {"pkg.torch.onnx.fx_node": call})
    return proto


def test_expected_judges_the_file_that_ships():
    data = {"inputs": INPUTS, "outputs": {"out": np.array([2, 0, 0, 1] + [0] * 8, "f")}, "target": "rtx"}
    report = trtscatter.validate(lost_mean(), build=False, **data)
    assert report.stage("expected").status == "failed"
    assert finding_of(report, "TS502").node == "node_out" and "fix" in finding_of(report, "TS502").help
    fixed = trtscatter.fix(lost_mean(), **data)
    assert fixed.ok and fixed.stage("expected").status == "passed"
    assert trtscatter.validate(lost_mean(), fixed=fixed.fixed_model, build=False, **data).ok


@pytest.mark.parametrize("verb", [trtscatter.fix, trtscatter.convert])
def test_nothing_is_written_that_differs_from_the_saved_outputs(verb, tmp_path):
    lossy = FAULTS["a lost duplicate"].wrong
    report = verb(lossy, tmp_path / "out", target="rtx", inputs=INPUTS, outputs=SUMS)
    assert (report.exit_code, report.stage("expected").status) == (1, "failed")
    assert not list(tmp_path.iterdir())


def test_a_model_that_onnxruntime_lacks_is_skipped_loudly():
    proto = parse("g (float[2] x) => (float[2] out) { out = my.Op(x) }", imports=', "my": 1')
    data = {"inputs": {"x": [1, 2]}, "outputs": {"out": [1.0, 2.0]}, "build": False}
    report = trtscatter.validate(proto, fixed=proto, **data)
    assert report.stage("expected").status == report.stage("fixed").status == "skipped"
    assert (report.exit_code, finding_of(report, "TS503").severity) == (3, "warning")
    assert trtscatter.validate(proto, build=False).exit_code == 0


def test_external_weights_are_read_where_they_lie(folder, monkeypatch):
    proto = network()
    proto.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.array([2], "f"), "weight"))
    onnx.save(proto, "external.onnx", save_as_external_data=True, size_threshold=0)
    monkeypatch.setattr("trtscatter.ir.saving.save", lambda *_: pytest.fail("the weights were copied"))
    data = {"inputs": INPUTS, "outputs": {"out": np.tanh(2 * SUMS["out"])}, "build": False}
    assert trtscatter.validate("external.onnx", **data).stage("expected").status == "passed"


def test_a_fixed_model_with_another_plugin_is_skipped_loudly():
    fixed = parse(f"g {LINE} {{ out = my.Scatter(data, index, updates) }}", imports=', "my": 1')
    assert trtscatter.validate(model(LINE, ADD), fixed=fixed, build=False).stage("fixed").status == "skipped"


def test_shapes_of_the_profile_that_the_model_refuses_are_named():
    body = "n = Shape(x) positions = Slice(table, at0, n) out = Add(x, positions)"
    proto = model("(float[S] x, float[512] table) => (float[S] out)", body)
    assert not trtscatter.validate(proto, build=False).findings
    shapes = {"min_shapes": {"x": [1]}, "opt_shapes": {"x": [64]}, "max_shapes": {"x": [513]}}
    finding = finding_of(trtscatter.validate(proto, build=False, **shapes), "TS503")
    assert (finding.node, finding.message) == (
        "node_out",
        "the model does not run on the profile's max shapes",
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--rtol tight", "cannot read the tolerance"),
        ("--atol nan", "atol must be a finite number"),
        ("--atol otu:1", "no output 'otu'; did you mean 'out'"),
        ("--seed -1", "the seed must be"),
        ("--fixed absent.onnx", "cannot read absent.onnx"),
        ("--fixed other.onnx", "other.onnx is not a form of"),
        ("--engine wrong.onnx", "wrong.onnx is not a TensorRT engine"),
        ("--engine absent.engine", "cannot read absent.engine"),
        ("--save-inputs in.npz", "name a .json file"),
        ("--fixed wrong.onnx --save-outputs wrong.onnx", "is an input"),
        ("--save-repro wrong.onnx", "cannot write"),
    ],
)
def test_mistakes(folder, capsys, words, message):
    onnx.save(FAULTS["an ignored mask"].right, "other.onnx")
    assert main(["validate", "my model.onnx", *words.split()]) == 2
    assert message in capsys.readouterr().err


def test_junit_keeps_names_as_text(folder, capsys):
    proto = network()
    proto.graph.node[1].name = '<b a="1">&]]>\x1b[31m\x00é\uffff'
    onnx.save(proto, "marked.onnx")
    words = ["validate", "marked.onnx", "--fixed", "wrong.onnx", "--no-build", "--require-gpu"]
    assert main([*words, "--format", "junit"]) == 1
    suite = ElementTree.fromstring(capsys.readouterr().out.encode()).find("testsuite")
    outcomes = {case.get("name"): [child.tag for child in case] for case in suite.iter("testcase")}
    assert outcomes['TS501 <b a="1">&]]>\\x1b[31m\\x00é\\uffff'] == outcomes["fixed"] == ["failure"]
    assert (outcomes["build"], outcomes["engine"]) == (["skipped"], ["error"])
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["7", "2", "1", "3"]


def test_assert_valid():
    options = {"target": "10.7", "build": False}
    assert trtscatter.assert_valid(network(), fixed=network(), **options).stage("fixed").status == "passed"
    with pytest.raises(AssertionError, match="the first node that differs is node_pooled"):
        trtscatter.assert_valid(network(), fixed=network("none"), **options)


def test_doctor(capsys):
    assert main(["doctor", "--format", "json", "--target", "8.6"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["environment"]["onnx"] == onnx.__version__
    assert [stage["status"] for stage in found["stages"]] == ["passed"] * 4 + ["skipped"] * 2
    assert main(["doctor", "--target", "8.6", "--require-gpu"]) == 3


def validated(case, **options):
    outputs = [path.with_name(path.name.replace("inputs", "expected")) for path in case.input_files]
    data = {"inputs": case.input_files, "outputs": outputs, **case.shape_options}
    return trtscatter.validate(case.model, target="rtx", build=False, **data, **options)


@pytest.mark.slow
@pytest.mark.parametrize("case", cases("miscompiled", share=0))
def test_a_miscompiled_export_fails_against_pytorch(case):
    assert validated(case, generate=False).stage("expected").status == "failed"


@pytest.mark.slow
@pytest.mark.parametrize("case", cases("unrunnable"))
@pytest.mark.one_in(3)
def test_an_unrunnable_export_has_a_finding(case):
    report = trtscatter.validate(case.model, target="10.7", build=False, **case.shape_options)
    assert any(finding.code in ("TS108", "TS503") and finding.node for finding in report.findings)


@pytest.mark.slow
@pytest.mark.parametrize("case", cases("duplicates"))
def test_duplicates_are_reported(case):
    report = validated(case, generate=False)
    assert report.exit_code == 1 and "TS202" in [finding.code for finding in report.findings]


@pytest.mark.slow
@pytest.mark.parametrize("case", cases("builds", "repairable", share=1))
@pytest.mark.one_in(7)
def test_a_right_model_raises_no_alarm(case):
    fixed = trtscatter.fix(case.model, target="rtx", verify=False, **case.shape_options).fixed_model
    report = validated(case, fixed=fixed)
    assert report.ok and not [finding for finding in report.findings if finding.code.startswith("TS5")]
    assert report.stage("expected").status == report.stage("fixed").status == "passed"


def test_the_command_in_the_report_has_each_option_that_was_given_and_saves_nothing(folder):
    np.savez("in.npz", data=np.zeros(12, "f"), index=np.array([3, 3]), updates=np.ones(2, "f"))
    report = trtscatter.validate(
        "my model.onnx",
        fixed="wrong.onnx",
        target="rtx",
        unsafe_fixes=True,
        harden=False,
        max_shapes={"index": [5e1]},
        inputs=iter(["in.npz"]),
        build=False,
        atol=1e-6,
        tf32=False,
        save_inputs="tried.json",
    )
    assert finding_of(report, "TS501").details[-1] == (
        "to repeat: trtscatter validate 'my model.onnx' --target rtx --unsafe-fixes --trt-max-shapes "
        "'index:[50]' --load-inputs in.npz --no-build --atol 1e-06 --no-tf32 --fixed wrong.onnx"
    )


def test_a_fixed_model_whose_input_has_another_rank_is_refused():
    other = network()
    other.graph.input[1].type.tensor_type.shape.dim.add(dim_param="k")
    with pytest.raises(trtscatter.UsageError, match=r"input 'index' is \[\w+, k\]"):
        trtscatter.validate(network(), fixed=other, max_shapes={"index": [20]}, build=False)
