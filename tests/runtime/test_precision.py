"""TF32 and float16 in the builder."""

import enum
import json
from unittest import mock

import onnx
import onnx_ir as ir
import pytest

import trtscatter
from tests.support.cases import ROOT
from tests.support.graphs import parse
from trtscatter.analysis.deciding_products import deciding_products
from trtscatter.cli.main import main
from trtscatter.options import Settings
from trtscatter.passes.base import WorkingCopy
from trtscatter.passes.pipeline import Phase, run_phase
from trtscatter.profiles.profile import Profile
from trtscatter.runtime.precision import allow_float16, float32_layers, network_flags
from trtscatter.target import parse_target

trt = pytest.importorskip("tensorrt_rtx", reason="tensorrt-rtx has no wheel for this platform")

LOOK_UP = "at = Cast<to=7>(y) out = GatherElements(x, at)"
BRANCHES = (
    "then_branch = a () => (float[4,4] p) {{ p = {} }}, else_branch = b () => (float[4,4] q) {{ q = Neg(x) }}"
)
LOOP = """y, z = Loop(two, yes, x, x) <body = b (int64 i, bool c, float[4,4] p, float[4,4] q)
    => (bool d, float[4,4] r, float[4,4] s) {{ d = Identity(c) {} }}>"""
FUNCTIONS = """<domain: "my", opset_import: ["": 18]> Project (a) => (b) { b = MatMul(a, a) }
    <domain: "my", opset_import: ["": 18]> Pick (a, y) => (b)
    { i = Cast<to=7>(y) b = GatherElements(a, i) }"""


def graph(body, functions=""):
    return onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 18, "my": 1]>
        g (float[4,4] x, int64[4,4] index, bool yes) => (float[?,?] out)
        <int64[1] k = {{2}}, int64 two = {{2}}, float zero = {{0}}> {{ {body} }} {functions}""")


@pytest.mark.parametrize(
    ("body", "decides"),
    [
        (f"p = MatMul(x, x) y = Floor(p) {LOOK_UP}", True),
        ("p = Gemm(x, x) at = ArgMax(p) out = GatherElements(x, at)", True),
        ("p = MatMul(x, x) v, at = TopK(p, k) out = GatherElements(x, at)", True),
        ("p = MatMul(x, x) m = Less(p, zero) at = Where(m, index, two) out = GatherElements(x, at)", True),
        (
            "p = MatMul(x, x) s = ReduceSum<keepdims=0>(p, k) m = Less(s, zero) out = Compress<axis=0>(x, m)",
            True,
        ),
        (f"y = If(yes) <{BRANCHES.format('MatMul(x, x)')}> {LOOK_UP}", True),
        (f"m = MatMul(x, x) y = If(yes) <{BRANCHES.format('Abs(m)')}> {LOOK_UP}", True),
        (f"{LOOP.format('r = Abs(q) s = MatMul(q, q)')} {LOOK_UP}", True),
        (f"y = my.Project(x) {LOOK_UP}", True),
        ("p = MatMul(x, x) out = my.Pick(x, p)", True),
        ("p = MatMul(x, x) out = my.Pick(p, x)", False),
        (f"{LOOP.format('r = Abs(p) s = MatMul(q, q)')} {LOOK_UP}", False),
        ('p = MatMul(x, x) out = ScatterElements<reduction="add">(p, index, p)', False),
        ("p = MatMul(x, x) out, unused = TopK(p, k)", False),
        ("p = MatMul(x, x) s = Shape(p) at = Reshape(index, s) out = GatherElements(p, at)", False),
        ("p = MatMul(x, x) m = Less(p, zero) out = Where(m, p, x)", False),
        (f"p = MatMul(x, x) y = CastLike(index, p) {LOOK_UP}", False),
        (f"h = Cast<to=10>(x) y = MatMul(h, h) {LOOK_UP}", False),
    ],
)
def test_whether_a_product_decides_an_index(body, decides):
    model = ir.from_proto(graph(body, FUNCTIONS if "my." in body else ""))
    copy = WorkingCopy(model, model.clone(), Settings(target=parse_target("rtx")), Profile())
    run_phase(Phase.NORMALISE, copy)
    assert len(deciding_products(copy.analysis)) == decides


@pytest.mark.parametrize(
    ("body", "options", "tf32", "severities"),
    [
        (LOOK_UP, {}, False, ["note"]),
        (LOOK_UP, {"tf32": True}, True, ["warning"]),
        (LOOK_UP, {"tf32": False}, False, []),
        (LOOK_UP, {"fp16": True}, False, ["warning"]),
        ("out = Relu(y)", {}, True, []),
    ],
)
def test_the_builders_tf32_flag(tmp_path, body, options, tf32, severities):
    model = parse(f"g (float[4,4] x) => (float[4,4] out) {{ y = MatMul(x, x) {body} }}")
    report = trtscatter.convert(model, tmp_path / "a.engine", target="rtx", verify=False, **options)
    found = [finding for finding in report.findings if finding.code == "TS405"]
    assert (report.engine.tf32, [finding.severity for finding in found]) == (tf32, severities)
    assert all(finding.node == "node_y" for finding in found)


@pytest.mark.parametrize(
    ("setting", "flags", "tf32"),
    [("", ["--noTF32"], False), ("tf32 = false", [], False), ("no-tf32 = true", ["--tf32"], True)],
)
def test_tf32_as_a_flag_and_as_a_setting(tmp_path, monkeypatch, capsys, setting, flags, tf32):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pyproject.toml").write_text(f'[tool.trtscatter]\ntarget = "rtx"\n{setting}')
    model = str(ROOT / "models" / "histogram.onnx")
    assert main(["convert", model, "-o", "a.engine", "--no-verify", "--format", "json", *flags]) == 0
    assert json.loads(capsys.readouterr().out)["engine"]["tf32"] is tf32


def test_tf32_as_a_word_is_refused(tmp_path):
    with pytest.raises(trtscatter.UsageError, match="tf32 must be True, False or None"):
        trtscatter.convert(graph("out = Relu(x)"), tmp_path / "a.engine", tf32="off")


@pytest.mark.parametrize(
    ("members", "flags"),
    [
        pytest.param({"EXPLICIT_BATCH": 0, "EXPLICIT_PRECISION": 1}, 0b1, id="8"),
        pytest.param({"EXPLICIT_BATCH": 0, "EXPLICIT_PRECISION": 1, "STRONGLY_TYPED": 2}, 0b101, id="9"),
        pytest.param({"EXPLICIT_BATCH": 0, "STRONGLY_TYPED": 1}, 0b11, id="10"),
        pytest.param({"STRONGLY_TYPED": 0, "PREFER_AOT_PYTHON_PLUGINS": 1}, 0b1, id="11"),
    ],
)
def test_network_flags_of_each_major_version(members, flags):
    assert network_flags(enum.IntEnum("Flags", members)) == flags


@pytest.fixture
def parsed():
    logger = trt.Logger()
    network = trt.Builder(logger).create_network(network_flags(trt.NetworkDefinitionCreationFlag))
    parser = trt.OnnxParser(network, logger)

    def run(body):
        assert parser.parse(parse(f"g (float[N,4] x) => (float[?,?] out) {{ {body} }}").SerializeToString())
        return network

    return run


MIXED = """h = Cast<to=10>(x) p = MatMul(h, h) f = Cast<to=1>(p) sum = Add(f, x) same = Equal(sum, x)
    size = Shape(sum) chosen = Where(same, sum, x) out = Reshape(chosen, size)"""


def test_only_the_layers_that_the_model_has_in_float32_are_pinned(parsed):
    pinned = {layer.name for layer in float32_layers(trt, parsed(MIXED))}
    assert pinned == {"node_sum", "node_same", "node_chosen", "node_out"}


@pytest.mark.parametrize(("body", "has_float16"), [(MIXED, True), ("out = MatMul(x, x)", False)])
def test_tensorrt_8_gets_its_flag_only_for_float16(parsed, body, has_float16):
    """The parsed network is real. The flags and setters that only weakly typed releases have are recorded."""
    network, config, layer = parsed(body), mock.Mock(), mock.Mock(num_outputs=1)
    layer.get_output.return_value.dtype = trt.float32
    weak = mock.Mock(float16=trt.float16, float32=trt.float32)
    with mock.patch("trtscatter.runtime.precision.float32_layers", lambda *_: [layer]):
        allow_float16(weak, network, config)
    flags = [weak.BuilderFlag.FP16, weak.BuilderFlag.OBEY_PRECISION_CONSTRAINTS]
    assert config.set_flag.call_args_list == list(map(mock.call, flags)) * has_float16
    assert layer.set_output_type.call_args_list == [mock.call(0, trt.float32)] * has_float16
    assert (layer.precision == trt.float32) == has_float16
