"""Each ordinary mistake gives one message that names its cause, exit 2, and leaves earlier files alone."""

import errno
import json
import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import trtscatter
from tests.support.cases import ROOT
from tests.support.graphs import histogram, parse
from tests.support.judges import run_onnxruntime
from trtscatter.cli.main import main
from trtscatter.errors import UsageError
from trtscatter.files import output_path
from trtscatter.ir.inline_weights import Skeleton

DYNAMIC = """g (float[B] data, int64[N] index, float[N] updates) => (float[B] out) {
    out = ScatterElements<reduction="add">(data, index, updates) }"""


@pytest.fixture
def refused(tmp_path, monkeypatch, capsys):
    """Runs `fix model.onnx -o out.onnx` with more words, checks the contract, and returns the message."""
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(DYNAMIC), "model.onnx")
    Path("out.onnx").write_text("earlier")

    def run(*words, command="fix"):
        before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
        assert main([command, "model.onnx", "-o", "out.onnx", *words]) == 2
        assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before
        out, err = capsys.readouterr()
        (message,) = [line for line in err.splitlines() if line.startswith("error:")]
        assert not out
        return message

    return run


def with_weights(path, location="weights.bin"):
    model = parse("""g (int64[9] index, float[9] updates) => (float[1000] out) {
        out = ScatterElements<reduction="add">(data, index, updates) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(1000, dtype=np.float32), "data"))
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")
    model.graph.initializer[0].external_data[0].value = location
    Path(path).write_bytes(model.SerializeToString())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (histogram().SerializeToString()[:100], "cut short"),
        (histogram().SerializeToString()[:2], "not a whole ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"),
        (b"PK\x03\x04" + bytes(60), "PyTorch checkpoint"),
        (pickle.dumps({"weight": 1}), "PyTorch checkpoint"),
        ((20).to_bytes(8, "little") + b'{"__metadata__":{}} ', "safetensors"),
        (b"<!DOCTYPE html><html>", "another kind of file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model(refused, content, cause):
    Path("model.onnx").write_bytes(content)
    assert cause in refused()


def test_an_engine_given_as_the_model(refused, capsys):
    pytest.importorskip("tensorrt_rtx")
    assert main(["convert", str(ROOT / "models/histogram.onnx"), "-o", "model.onnx", "--target", "rtx"]) == 0
    capsys.readouterr()
    assert "a TensorRT engine" in refused()


def test_a_missing_model_or_a_folder(refused):
    Path("model.onnx").unlink()
    assert "No such file" in refused()
    Path("model.onnx").mkdir()
    assert "directory" in refused()


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("gone.bin", "missing"),
        ("../weights.bin", "outside the model's folder"),
        (os.devnull, "outside the model's folder"),
    ],
)
def test_weights_that_cannot_be_read(refused, location, cause):
    with_weights("model.onnx", location)
    assert cause in refused()


def test_weights_that_are_cut_short_or_are_the_output(refused):
    with_weights("model.onnx")
    assert "is an input" in refused("-o", "weights.bin")
    Path("weights.bin").write_bytes(bytes(100))
    assert "cut short" in refused()


def test_weights_behind_a_link_that_leaves_the_folder(refused, tmp_path_factory):
    with_weights("model.onnx")
    Path("weights.bin").symlink_to(
        Path("weights.bin").rename(tmp_path_factory.mktemp("elsewhere") / "secret")
    )
    assert "outside the model's folder" in refused()


def test_weights_that_are_a_hard_link(refused):
    with_weights("model.onnx")
    Path("twin").hardlink_to("weights.bin")
    assert "hard link" in refused()


def test_a_model_and_weights_linked_into_one_store(tmp_path):
    """As in a Hugging Face cache."""
    store, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    store.mkdir(), snapshot.mkdir()
    with_weights(store / "1")
    (snapshot / "model.onnx").symlink_to(store / "1")
    (snapshot / "weights.bin").symlink_to((store / "weights.bin").rename(store / "2"))
    assert (
        main(["fix", str(snapshot / "model.onnx"), "-o", str(tmp_path / "out.onnx"), "--require-verify"]) == 0
    )


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda graph: graph.node[0].input.__setitem__(0, "ghost"), "nothing produces the tensor 'ghost'"),
        (lambda graph: graph.node[0].input.__setitem__(0, "out"), "cycle"),
        (lambda graph: graph.input[0].type.tensor_type.ClearField("elem_type"), "no element type"),
        (
            lambda graph: graph.initializer.add(name="w", data_type=7, dims=[2], raw_data=b"1"),
            "does not match",
        ),
        (lambda graph: setattr(graph.node[0], "op_type", "If"), "lacks its subgraph"),
        (lambda graph: setattr(graph.node[0], "op_type", "Constant"), "exactly one value"),
    ],
)
def test_a_damaged_graph(refused, damage, cause):
    model = parse(DYNAMIC)
    damage(model.graph)
    onnx.save(model, "model.onnx")
    assert cause in refused()


def test_sparse_initializers_and_deep_nesting(refused):
    model = histogram()
    model.graph.sparse_initializer.add().dims.append(1)
    onnx.save(model, "model.onnx")
    assert "sparse" in refused()
    body = "y0 = Identity(x)"
    for depth in range(28):
        other = f"e{depth} () => (float z{depth}) {{ z{depth} = Identity(x) }}"
        branch = f"t{depth} () => (float y{depth}) {{ {body} }}"
        body = f"y{depth + 1} = If(c) <then_branch = {branch}, else_branch = {other}>"
    onnx.save(parse(f"g (float x, bool c) => (float y28) {{ {body} }}"), "model.onnx")
    assert "more than 24 deep" in refused()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--trt-max-shapes index:[1,", "cannot read"),
        ("--trt-min-shapes index:[9] --trt-max-shapes index:[3]", "is above its max"),
        ("--trt-max-shapes indx:[3]", "did you mean 'index'"),
        ("--trt-max-shapes index:[3,3]", "does not fit"),
        ("--trt-max-shapes index:[-3]", "does not fit"),
        ("--trt-max-shapes index:[3] updates:[4]", "shares the dimension"),
        ("--val-range index:[5,1]", "low <= high"),
        ("--val-range index:[0.2,0.7]", "holds none"),
        ("--val-range nothing:[0,1]", "no input 'nothing'"),
        ("--target 7.2", "unknown target"),
        ("--target jetson", "unknown target"),
        ("--strategy fast", "invalid choice"),
        ("--no-such-flag", "unrecognized"),
        ("--no-verify --require-verify", "both required and turned off"),
        ("-o model.onnx", "is an input"),
        ("-o ./x/../model.onnx", "is an input"),
        ("-o .", "is a folder"),
        ("-o new/", "is a folder"),
        ("-o -", "not a regular file"),
        ("--load-inputs ~no-such-user/inputs.npz", "No such file"),
        pytest.param(f"--val-range [0,{10**400}]", "low <= high", id="beyond every float"),
        ("-o model.onnx/out.onnx", "cannot write"),
    ],
)
def test_a_wrong_flag(refused, words, cause):
    assert cause in refused(*words.split())


@pytest.mark.skipif(sys.platform == "win32", reason="has no /dev")
@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1"])
def test_a_link_to_a_stream_is_no_output(name):
    with pytest.raises(UsageError, match="not a regular file"):
        output_path(name)


def test_weights_behind_a_link_to_itself(refused):
    with_weights("model.onnx", "loop")
    Path("loop").symlink_to("loop")
    assert "symbolic links" in refused()


def test_weights_behind_a_link_to_nothing(refused):
    with_weights("model.onnx", "link")
    Path("link").symlink_to("gone")
    assert "weights are missing" in refused()


def test_a_weights_offset_that_is_no_number(refused):
    with_weights("model.onnx")
    model = onnx.load("model.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[1].value = "start"
    Path("model.onnx").write_bytes(model.SerializeToString())
    assert "'start'" in refused()


@pytest.mark.parametrize("text", [b"index", b"NAME", b"TRACE", b"MAKER"])
def test_text_in_the_model_that_is_not_utf8(refused, text):
    model = parse(DYNAMIC)
    model.graph.node[0].name, model.graph.node[0].doc_string, model.producer_name = "NAME", "TRACE", "MAKER"
    Path("model.onnx").write_bytes(model.SerializeToString().replace(text, b"\xe9" + text[1:]))
    assert "not UTF-8" in refused()


def test_a_file_of_a_test_folder_is_an_input(refused):
    folder = Path("data/test_data_set_0")
    folder.mkdir(parents=True)
    for position, dtype in enumerate([np.float32, np.int64, np.float32]):
        onnx.save_tensor(onnx.numpy_helper.from_array(np.zeros(2, dtype)), folder / f"input_{position}.pb")
    assert "is an input" in refused("--load-inputs", "data", "-o", str(folder / "input_0.pb"))


def test_saving_inputs_when_there_are_none(capsys, tmp_path):
    words = ["--no-build", "--no-generate", "--save-inputs", str(tmp_path / "inputs.json")]
    assert main(["validate", str(ROOT / "models/histogram.onnx"), *words]) == 2
    assert "nothing to save" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
def test_weights_at_a_path_that_is_not_utf8(refused, caplog):
    with_weights("model.onnx")
    name = os.fsdecode(b"caf\xe9")
    assert "not UTF-8" in refused("-o", f"{name}.onnx")
    Path(name).mkdir()
    for file in ("model.onnx", "weights.bin"):
        Path(file).rename(Path(name, file))
    assert main(["fix", f"{name}/model.onnx", "-o", f"{name}/out.onnx", "--require-verify"]) == 0
    assert r"Writing caf\udce9/out.onnx" in caplog.messages


def test_an_output_that_is_listed_twice(tmp_path):
    model = parse(DYNAMIC)
    model.graph.output.append(model.graph.output[0])
    onnx.save(model, tmp_path / "model.onnx")
    assert (
        main(["fix", str(tmp_path / "model.onnx"), "-o", str(tmp_path / "a.onnx"), "--require-verify"]) == 0
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [("max_shapes", "index:[3]"), ("val_range", (0, 1)), ("inputs", 3), ("save_repro", True)],
)
def test_a_keyword_of_the_wrong_kind(name, value):
    with pytest.raises(UsageError, match=f"{name} must be"):
        trtscatter.fix(parse(DYNAMIC), **{name: value})


@pytest.mark.parametrize(
    "text",
    [
        "ignore = " + "[" * 3000 + "]" * 3000,
        "ignore = " + "{a = " * 3000 + "1" + "}" * 3000,
        "ignore" + ".a" * 3000 + " = 1",
    ],
    ids=["lists", "tables", "keys"],
)
def test_settings_that_are_nested_too_deeply(refused, text):
    Path("pyproject.toml").write_text(f"[tool.trtscatter]\n{text}\n")
    assert "pyproject.toml" in refused()


@pytest.mark.parametrize("exists", [True, False])
def test_an_output_is_written_through_a_link_and_keeps_its_mode(tmp_path, exists):
    real, link = tmp_path / "store" / "real.onnx", tmp_path / "link.onnx"
    real.parent.mkdir()
    if exists:
        real.touch()
        real.chmod(0o640)
    link.symlink_to(real)
    trtscatter.fix(histogram(), link, target="rtx", verify=False)
    assert link.is_symlink()
    assert onnx.load(real).graph.node
    assert not exists or real.stat().st_mode & 0o777 == 0o640
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["link.onnx", "real.onnx", "store"]


def test_one_name_for_two_outputs(refused):
    assert "two outputs" in refused("--save-onnx", "out.onnx", command="convert")


@pytest.mark.parametrize("words", [["--no-verify"], []])
def test_a_full_disk(refused, monkeypatch, words):
    def half_of_the_chunks(_skeleton):
        yield b"half"
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Skeleton, "chunks", half_of_the_chunks)
    assert "No space left" in refused(*words)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "stop", [signal.SIGINT, signal.SIGTERM, pytest.param(signal.SIGHUP, marks=pytest.mark.full_grid)]
)
def test_an_interrupt_leaves_no_file_and_no_child(stop, tmp_path):
    pytest.importorskip("tensorrt_rtx")
    command = [
        sys.executable,
        "-m",
        "trtscatter",
        "convert",
        ROOT / "models/graph_conv.onnx",
        "-o",
        tmp_path / "a.engine",
        "--no-verify",
        "--verbose",
    ]
    environment = {**os.environ, "TMPDIR": str(tmp_path), "PYTHONPATH": str(ROOT)}
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        env=environment,
        start_new_session=True,
        # A shell's background job ignores SIGINT, and nohup SIGHUP. So would their children.
        preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL),
    ) as process:
        assert any(line.startswith("Building") for line in process.stderr)
        process.send_signal(stop)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 128 + stop
    assert not [*tmp_path.glob("*.engine"), *tmp_path.glob("*trtscatter*")]
    with pytest.raises(ProcessLookupError):
        for _ in range(50):
            os.killpg(process.pid, 0)
            time.sleep(0.1)


@pytest.mark.parametrize(
    "words",
    [
        ["--target", "RTX", "--minShapes=in:put/0:1", "--maxShapes=in:put/0:50"],
        ["--target", "10.16.1.11", "--trt-max-shapes", "in:put/0:[50]"],
    ],
)
def test_what_is_only_spelled_differently(words, tmp_path, capsys):
    model = parse(DYNAMIC)
    model.graph.input[1].name = model.graph.node[0].input[1] = "in:put/0"
    folder = tmp_path / "mes modèles 模型"
    folder.mkdir()
    onnx.save(model, folder / "a b.onnx")
    # The model comes right after a flag that takes a list.
    assert (
        main(
            [
                "fix",
                "-o",
                str(folder / "new" / "ü.onnx"),
                "--format",
                "json",
                *words,
                str(folder / "a b.onnx"),
            ]
        )
        == 0
    )
    assert json.loads(capsys.readouterr().out)["written"] == [str(folder / "new" / "ü.onnx")]


def test_external_weights_arrive_beside_the_output(tmp_path):
    (tmp_path / "in").mkdir()
    with_weights(tmp_path / "in" / "model.onnx")
    assert main(["fix", str(tmp_path / "in" / "model.onnx"), "-o", str(tmp_path / "out" / "fixed.onnx")]) == 0
    (tmp_path / "in" / "weights.bin").unlink()
    inputs = {"index": np.zeros(9, int), "updates": np.ones(9, np.float32)}
    assert run_onnxruntime(onnx.load(tmp_path / "out" / "fixed.onnx"), inputs)[0].tolist() == [
        9,
        *range(1, 1000),
    ]


def test_help_imports_nothing_heavy():
    code = "import sys; from trtscatter.cli.main import make_parser; make_parser(); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True, cwd=ROOT
    ).stdout
    assert not {"numpy", "onnx", "torch", "rich"} & set(loaded.split())
