"""The trtexec command of `fix` and `export`. The expected words follow trtexec's source, which is not run."""

import json
import os
import shutil
import subprocess

import onnx
import pytest

import trtscatter
from tests.support.graphs import histogram, parse
from trtscatter.cli.main import main

PROJECTION = """g (float[9,3] points, float[3] axis, float[4] table) => (float[9] out) {
    depth = MatMul(points, axis) index = Cast<to=7>(depth) out = Gather(table, index) }"""
SIZED = """g (float[1] x, int64[2] size, int64 length, int64[2] other)
    => (float[A,B] a, int64[C] b, int64[2] c) {
    zero = Constant<value=int64{0}>() one = Constant<value=int64{1}>()
    a = Expand(x, size) b = Range(zero, length, one) c = Neg(other) }"""
FILES = ["trtexec", "--onnx=out.onnx", "--saveEngine=out.engine"]


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fix(model, target="10.3", **options):
    return trtscatter.fix(model, "out.onnx", target=target, verify=False, **options)


def with_inputs(*names):
    model = parse("g (float[N] a, float[N] b) => (float[N] out) { out = Add(a, b) }", 17)
    for position, name in enumerate(names):
        model.graph.input[position].name = model.graph.node[0].input[position] = name
    return model


@pytest.mark.parametrize(
    ("target", "is_typed"), [("8.5", False), ("8.6", False), ("9.0", True), ("11.1", True)]
)
def test_a_static_model_gets_no_profile(target, is_typed):
    report = fix(histogram(), target, max_shapes={"index": [1, 4096]})
    assert (report.trtexec, report.trtexec_notes) == (FILES + ["--stronglyTyped"] * is_typed, [])


def test_there_is_none_for_rtx_or_without_a_file_that_builds():
    assert fix(histogram(), "rtx").trtexec is None
    assert trtscatter.fix(histogram(), target="10.3", verify=False).trtexec is None
    refused = fix(parse("g (string[2] x) => (string[2] y) { y = Identity(x) }"))
    assert not refused.ok and refused.trtexec is None


def test_the_profile_covers_inputs_that_share_a_dimension():
    shapes = {"min_shapes": {"index": [1, 1]}, "opt_shapes": {"index": [1, 64]}}
    report = fix(histogram(values="N"), max_shapes={"index": [1, 8192]}, **shapes)
    assert report.trtexec[4:] == [
        "--minShapes=index:1x1,updates:1x1",
        "--optShapes=index:1x64,updates:1x64",
        "--maxShapes=index:1x8192,updates:1x8192",
    ]
    assert not report.trtexec_notes


def test_a_guessed_profile_is_called_one():
    report = fix(with_inputs())
    assert "--maxShapes=a:256,b:256" in report.trtexec
    assert "'a', 'b' is a guess" in report.trtexec_notes[0]


def test_an_input_that_decides_a_shape_is_given_by_its_values():
    report = fix(parse(SIZED), max_shapes={"size": [3, 5]}, val_range={"length": [2, 70]})
    assert report.trtexec[4::2] == ["--minShapes=size:3x5,length:2", "--maxShapes=size:3x5,length:70"]
    assert not report.trtexec_notes


def test_tf32_is_off_where_a_product_decides_an_index():
    assert "--noTF32" in fix(parse(PROJECTION)).trtexec


def test_float16_in_tensorrt_8_keeps_the_layers_in_float32():
    model = parse("g (float[2] x) => (float[2] y) { half = Cast<to=10>(x) y = Cast<to=1>(half) }", 17)
    assert fix(model, "8.6").trtexec[3:] == [
        "--fp16",
        "--precisionConstraints=obey",
        "--layerPrecisions=*:fp32",
    ]
    assert fix(model, "10.3").trtexec[3:] == ["--stronglyTyped"]


def test_the_plugin_library(monkeypatch, tmp_path):
    monkeypatch.setenv("TRTSCATTER_PLUGIN_DIR", str(tmp_path))
    assert fix(histogram(), strategy="plugin").trtexec[-1] == f"--dynamicPlugins={tmp_path}/libtrtscatter.so"


@pytest.mark.parametrize(
    ("names", "target", "profile"),
    [
        (("onnx::Add_0", "x:0"), "8.6", "onnx::Add_0:4,x:0:4"),
        (("it's, x", "b"), "10.3", "it* x:4,b:4"),
        (("a,b", "b"), "8.6", None),
        (("a,b", "a_b"), "10.3", None),
    ],
)
def test_names_that_trtexec_takes_apart(names, target, profile):
    report = fix(with_inputs(*names), target, max_shapes={names[0]: [4]})
    if profile is None:
        assert report.trtexec is None and repr(names[0]) in report.trtexec_notes[0]
    else:
        assert report.trtexec[-1] == f"--maxShapes={profile}"


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("name", ['a b; "$(echo c)" `echo d` \\ *', "é\n\x1b[2J\\n"])
def test_a_shell_reads_the_last_line_as_the_list_in_the_json_report(name, capsys):
    onnx.save(with_inputs(name), "in.onnx")
    words = ["fix", "in.onnx", "-o", "Bob's model.onnx", "--target", "10.3"]
    assert main([*words, "--format", "json"]) == 0
    listed = json.loads(capsys.readouterr().out)["trtexec"]
    assert listed[-1] == f"--maxShapes={name}:256,b:256"
    assert main(words) == 0
    line = capsys.readouterr().out.splitlines()[-1]
    read = subprocess.run(["bash", "-c", rf"printf '%s\0' {line}"], capture_output=True, check=True).stdout
    assert line.isprintable() and os.fsdecode(read).split("\0")[:-1] == listed
