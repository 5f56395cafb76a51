"""The real builder and the real CUDA runtime, on machines that a stand-in for the driver describes."""

import json
import logging
import operator
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import trtscatter
from tests.support.cases import ROOT
from tests.support.engines_process import loaded_runtime
from tests.support.graphs import histogram, parse
from trtscatter.cli.main import main
from trtscatter.runtime import machine as machines
from trtscatter.runtime.build import BuildResult, Complaint
from trtscatter.runtime.child import call_in_child
from trtscatter.runtime.cuda_packages import cuda_runtimes, tensorrt_cuda_major
from trtscatter.runtime.machine import Gpu, Machine, this_machine
from trtscatter.runtime.session import start_cuda, start_runtime
from trtscatter.target import RTX, parse_target

pytest.importorskip("tensorrt_rtx", reason="tensorrt-rtx has no wheel for this platform")
pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and cc"
)

PRODUCT = parse("g (float[8,8] x, float[8,8] w) => (float[8,8] out) { out = MatMul(x, w) }")


@pytest.fixture(scope="session")
def driver_folder(tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("driver"), ROOT / "tests" / "support" / "stand_in_driver.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", folder / "libcuda.so.1"], check=True)
    return folder


@pytest.fixture
def on_machine(driver_folder, monkeypatch):
    def describe(sm, cuda=13000, status=0):
        monkeypatch.setenv("LD_LIBRARY_PATH", str(driver_folder))
        for name, value in {"SM": sm, "CUDA": cuda, "STATUS": status}.items():
            monkeypatch.setenv(f"STAND_IN_{name}", str(value))
        machines._probed.cache_clear()

    yield describe
    machines._probed.cache_clear()


@pytest.fixture
def convert(tmp_path):
    def run(model=None, **options):
        return trtscatter.convert(
            model or histogram(), tmp_path / "a.engine", target="rtx", verify=False, **options
        )

    return run


def test_the_probe_reads_the_driver_and_asks_the_builder(on_machine):
    on_machine(89, cuda=12080)
    machine = this_machine()
    assert (machine.driver, machine.gpu, machine.missing_gpu) == ((12, 8), Gpu("Stand-in", 89), None)
    assert {75, 86} <= set(machine.rtx_capabilities) and 90 not in machine.rtx_capabilities


@pytest.mark.parametrize(
    ("machine", "options", "words", "is_foreseen"),
    [
        ({"sm": 86, "cuda": 12040}, {}, ["12.4", "pip install tensorrt-rtx-cu12"], True),
        ({"sm": 90}, {}, ["SM 90", "trtscatter[tensorrt]"], True),
        ({"sm": 75}, {"compute_capabilities": [86]}, ["for SM 86", "--compute-capabilities 7.5"], True),
        ({"sm": 86}, {}, ["CUDA does not work here", "nvidia-smi", "801"], False),
        ({"sm": 86, "status": 803}, {}, ["CUDA error 803", "nvidia-smi"], False),
    ],
)
def test_convert_keeps_the_engine_where_the_machine_is_the_obstacle(
    on_machine, convert, caplog, tmp_path, machine, options, words, is_foreseen
):
    on_machine(**machine)
    with caplog.at_level(logging.INFO):
        report = convert(**options)
    stage = report.stage("engine")
    assert (report.exit_code, stage.status) == (0, "skipped")
    assert all(word in stage.reason for word in words), stage.reason
    assert (tmp_path / "a.engine").stat().st_size == report.engine.size_bytes
    before_building = caplog.messages[: caplog.messages.index("Parsing with TensorRT-RTX")]
    assert any(stage.reason in message for message in before_building) == is_foreseen


@pytest.mark.parametrize(("sm", "status", "cause"), [(0, 0, "sees no device"), (86, -1, "SIGABRT")])
def test_a_driver_that_sees_nothing_or_crashes(on_machine, sm, status, cause):
    on_machine(sm, status=status)
    assert cause in this_machine().obstacle(RTX)


def test_each_command_gives_the_same_obstacle_and_exits_3_if_the_gpu_is_required(
    on_machine, tmp_path, capsys
):
    on_machine(90)
    model, engine = str(ROOT / "models" / "histogram.onnx"), str(tmp_path / "a.engine")
    for words in (
        ["convert", model, "-o", engine, "--no-verify", "--require-gpu"],
        ["validate", model, "--engine", engine, "--no-generate"],
        ["doctor", "--require-gpu"],
    ):
        assert main([*words, "--target", "rtx", "--format", "json"]) == 3
        printed = capsys.readouterr()
        document = json.loads(printed.out)
        assert document["stages"][-1]["reason"] == this_machine().obstacle(RTX)
        assert ("warning: the engine will not run" in printed.err) == (words[0] == "convert")
    assert document["environment"]["gpu"] == "Stand-in (SM 90)"
    assert document["environment"]["driver"] == "for CUDA up to 13.0"
    assert Path(document["environment"]["cuda-runtime"]).name == "libcudart.so.13"


def test_a_turing_card_is_included_unasked(on_machine, convert):
    on_machine(75)
    assert {75, 80, 86, 89, 120} <= set(convert().engine.compute_capabilities)
    assert 75 in convert(PRODUCT, fp16=True).engine.compute_capabilities


def test_a_model_that_turing_cannot_run_is_built_for_the_other_cards(on_machine, convert):
    on_machine(75)
    report = convert(PRODUCT)
    assert report.ok and report.written and report.engine.compute_capabilities == ()
    assert "SM 75" in report.stage("engine").reason and "--fp16" in report.stage("engine").reason
    asked = convert(PRODUCT, compute_capabilities="7.5")
    assert asked.stage("build").status == "failed" and "--fp16" in asked.findings[-1].help


def test_the_remedies_for_turing_fit_an_old_driver(on_machine, convert):
    on_machine(75, cuda=12040)
    reason = convert(PRODUCT).stage("engine").reason
    assert all(words in reason for words in ("--fp16", "pip install tensorrt-cu12", "tensorrt-rtx-cu12"))


def test_the_real_runtimes_complaint_tells_the_machine_from_the_engine(
    on_machine, convert, monkeypatch, tmp_path
):
    on_machine(86)
    monkeypatch.setattr("trtscatter.runtime.engine.start_cuda", operator.is_)  # as if CUDA had started
    stage, engine = convert().stage("engine"), tmp_path / "a.engine"
    assert stage.status == "skipped" and "deserializeCudaEngine" in stage.reason
    engine.write_bytes(engine.read_bytes()[:1000])
    assert trtscatter.validate(histogram(), engine=engine, target="rtx").stage("engine").status == "failed"


def test_a_runtime_that_does_not_start_is_no_fault_of_the_engine(monkeypatch):
    def refuse(_):
        raise TypeError("pybind11::init(): factory function returned nullptr")

    monkeypatch.setattr("tensorrt_rtx.Runtime", refuse)
    with pytest.raises(trtscatter.UnavailableError, match=r"runtime does not start here.*nvidia-smi"):
        start_runtime(RTX)


@pytest.mark.parametrize(
    ("sm", "driver", "built_for", "remedy"),
    [
        (86, 13, (), None),
        (120, 13, None, None),
        (75, 13, None, None),
        (130, 13, (), None),
        (75, 13, (), "--compute-capabilities 7.5"),
        (120, 13, (86, 89), "--compute-capabilities 12.0"),
        (100, 13, (), "`pip install 'trtscatter[tensorrt]'`"),
        (90, 12, (), "`pip install tensorrt-cu12`"),
        (70, 12, (), "'trtscatter[tensorrt]' 'tensorrt<10.5'"),
        (70, 11, (), "`pip install 'tensorrt-cu11<10.5'`"),
        (61, 11, (), "a driver from r525"),
        (61, 12, (), "tensorrt==8.6"),
        (86, 11, (), ": update the driver to r580"),
        (75, 12, (86,), "or later; and the engine is for SM 86"),
    ],
)
def test_remedies(sm, driver, built_for, remedy):
    machine = Machine(driver=(driver, 0), gpu=Gpu("A", sm), rtx_capabilities=(75, 80, 86, 89, 120, 121))
    obstacle = machine.obstacle(RTX, built_for)
    assert obstacle is None if remedy is None else remedy in obstacle
    assert machine.default_capabilities(parse_target("10.7")) == ()


@pytest.mark.parametrize(
    ("sm", "complaint", "outcome"),
    [
        (
            70,
            "API Usage Error (Target GPU SM 70 is not supported by this TensorRT release.)",
            "tensorrt<10.5",
        ),
        (120, "Target GPU SM 120 is not supported by this TensorRT release", "--upgrade tensorrt-cu13"),
        (90, "Could not find any implementation for node", "refused the model"),
    ],
)
def test_standard_tensorrt_that_does_not_know_the_card_is_no_verdict_on_the_model(
    on_machine, monkeypatch, sm, complaint, outcome
):
    on_machine(sm)
    refusal = BuildResult(builder_errors=[Complaint(complaint)])
    monkeypatch.setattr("trtscatter.engines.building.missing_tensorrt", lambda _: None)
    monkeypatch.setattr("trtscatter.engines.building.call_in_child", lambda *_: refusal)
    stage = trtscatter.check(PRODUCT, target="10.7").stage("build")
    assert outcome in stage.reason and stage.status == ("failed" if sm == 90 else "skipped")


@pytest.mark.parametrize("major", [12, 13])
def test_polygraphy_loads_the_runtime_from_pip_that_the_driver_runs(on_machine, major):
    on_machine(86, cuda=1000 * major)
    assert Path(loaded_runtime()) == cuda_runtimes()[major].resolve()


def install(folder, name, files):
    info = folder / f"{name}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    (info / "RECORD").write_text("".join(f"{path},,{len(text)}\n" for path, text in files.items()))
    for path, text in files.items():
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_text(text)


def test_a_damaged_runtime_names_its_package(tmp_path, monkeypatch):
    install(tmp_path, "nvidia_cuda_runtime_cu12", {"lib/libcudart.so.12": "no library"})
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(trtscatter.UnavailableError, match="reinstall nvidia-cuda-runtime-cu12"):
        call_in_child(start_cuda, RTX, Machine(driver=(12, 4)))


@pytest.mark.parametrize("order", [(12, 13), (13, 12)])
def test_the_wheel_that_was_installed_last_decides_the_cuda_version(tmp_path, monkeypatch, order):
    for major in order:
        files = {"tensorrt_libs/__init__.py": "", "tensorrt_libs/libnvinfer.so.10": "x" * major}
        install(tmp_path, f"tensorrt_cu{major}_libs", files)
    monkeypatch.syspath_prepend(tmp_path)
    assert tensorrt_cuda_major(parse_target("10.7")) == order[-1]


def test_load_tells_why_this_gpu_does_not_run_the_engine(on_machine, convert, tmp_path):
    assert convert().ok
    on_machine(90)
    with pytest.raises(trtscatter.UnavailableError, match=r"TensorRT-RTX does not run on .*SM 90"):
        trtscatter.load(tmp_path / "a.engine")
