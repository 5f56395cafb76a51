"""`--select`, `--ignore`, `explain`, and settings in pyproject.toml."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import trtscatter
from tests.rules.example import scatter
from tests.support.graphs import histogram
from trtscatter.cli.main import main
from trtscatter.passes.scatter import rewrite
from trtscatter.passes.scatter.compare import COMPARE
from trtscatter.rules.catalogue import all_rules


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(histogram(), "model.onnx")


@pytest.fixture
def run(capsys):
    def run(*words, settings=None):
        if settings is not None:
            Path("pyproject.toml").write_text(f"[tool.trtscatter]\n{settings}\n")
        code = main([*words, "--format", "json"])
        out, err = capsys.readouterr()
        report = json.loads(out) if out else {"findings": []}
        return report | {
            "exit": code,
            "codes": [found["code"] for found in report["findings"] if found["severity"] != "note"],
            "stderr": err,
        }

    return run


CHECK = ("check", "model.onnx", "--no-build")
FIX = ("fix", "model.onnx", "-o", "out.onnx")


@pytest.mark.parametrize(
    ("flags", "codes", "exit_code"),
    [
        ([], ["TS101", "TS203"], 1),
        (["--ignore", "TS203"], ["TS101"], 1),
        (["--ignore", "ts101,TS203"], [], 0),
        (["--ignore", "TS101", "--ignore", "203"], [], 0),
        (["--select", "TS2"], ["TS203"], 0),
        (["--select", "ALL", "--ignore", "TS2"], ["TS101"], 1),
    ],
    ids=str,
)
def test_flags_choose_the_findings(run, flags, codes, exit_code):
    report = run("check", "--no-build", "--target", "rtx", *flags, "model.onnx")
    assert (report["codes"], report["exit"]) == (codes, exit_code)
    assert ("ignored" in report["stages"][0]["reason"]) == (len(codes) < 2)


def test_an_unknown_code_is_wrong_usage(run):
    report = run(*FIX, "--ignore", "TS999")
    assert report["exit"] == 2 and "TS999" in report["stderr"] and not Path("out.onnx").exists()


def test_ignoring_switches_off_no_repair():
    quiet, loud = (trtscatter.fix(histogram(), target="rtx", ignore=codes) for codes in ("ALL", None))
    assert not quiet.findings and quiet.rewrites and quiet.fixed_model == loud.fixed_model


def test_ignoring_passes_no_failed_build():
    pytest.importorskip("tensorrt_rtx")
    report = trtscatter.check(histogram(), target="rtx", ignore="ALL")
    assert not report.findings and report.exit_code == 1


def test_ignoring_passes_no_failed_comparison(monkeypatch):
    wrong = replace(COMPARE, cost=lambda _: 0, emit=lambda job: job.scatter.data)
    real = rewrite._lower
    monkeypatch.setattr(rewrite, "_lower", lambda *args, **named: real(*args[:-1], [wrong], **named))
    report = trtscatter.fix(histogram(), "out.onnx", target="rtx", ignore="ALL")
    assert (
        report.stage("fixed").status == "failed" and report.exit_code == 1 and not Path("out.onnx").exists()
    )


def test_ignoring_passes_no_bad_index():
    inputs = {"data": np.zeros(4, "f"), "index": np.array([0, 1, 9]), "updates": np.ones(3, "f")}
    assert trtscatter.check(scatter(), target="rtx", build=False, inputs=inputs, ignore="ALL").exit_code == 1


@pytest.mark.parametrize("word", ["TS201", "ts201", "201", "error[TS201]:"])
def test_explain(capsys, word):
    assert main(["explain", word]) == 0
    out = capsys.readouterr().out
    assert out.startswith("TS201: index out of range\n") and "[-size, size)" in out and "help: " in out


def test_explain_lists_every_code_and_refuses_others(capsys):
    assert main(["explain"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == len(all_rules())
    assert main(["explain", "TS999"]) == 2
    assert "unknown code 'TS999'" in capsys.readouterr().err


def test_settings_are_found_from_a_subfolder(run, monkeypatch):
    np.savez(
        "inputs.npz",
        data=np.zeros((1, 20), "f"),
        index=np.full((1, 4096), 20),
        updates=np.ones((1, 4096), "f"),
    )
    run(
        *CHECK, settings='target = "8.6"\nload-inputs = "inputs.npz"\nselect = ["TS201"]\nstrategy = "native"'
    )
    Path("sub").mkdir()
    Path("sub/pyproject.toml").write_text('[project]\nname = "other"\n')
    monkeypatch.chdir("sub")
    report = run("check", "../model.onnx")
    assert (report["target"], report["codes"]) == ("8.6", ["TS201"]) and "pyproject.toml" in report["stderr"]


def test_flags_win(run):
    settings = 'target = "8.6"\nignore = ["TS101"]\nformat = "sarif"\nrequire-verify = true'
    assert run(*CHECK, "--target", "rtx", settings=settings)["codes"] == ["TS203"]
    assert run(*CHECK, "--target", "rtx", "--ignore", "TS203")["codes"] == ["TS101"]
    assert run(*CHECK, "--target", "rtx", "--select", "TS101")["codes"] == ["TS101"]
    assert run(*FIX, "--no-verify")["exit"] == 0
    assert run(*CHECK, "--no-config")["target"] != "8.6"


@pytest.mark.parametrize("setting", ["no-build = true", "build = false", "no_build = true"])
def test_a_switch_under_either_name(run, setting):
    assert "turned off" in run("check", "model.onnx", settings=setting)["stages"][-1]["reason"]


@pytest.mark.parametrize(
    "setting",
    ["val-range = { index = [0, 19] }", 'val-range = "index:[0,19]"', 'val_range = ["index:[0,19]"]'],
)
def test_ranges_as_a_table_or_as_words(run, setting):
    assert run(*CHECK, "--target", "rtx", settings=setting)["codes"] == ["TS101"]


def test_the_format_can_be_set_in_a_file_with_a_byte_order_mark(capsys):
    Path("pyproject.toml").write_text('[tool.trtscatter]\r\nformat = "sarif"\r\n', encoding="utf-8-sig")
    main(list(CHECK))
    assert json.loads(capsys.readouterr().out)["version"] == "2.1.0"


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ('taget = "rtx"', "did you mean 'target'"),
        ("target = 10.10", "in quotes"),
        ('target = "7.0"', "oldest"),
        ('strategy = "fast"', "use one of auto"),
        ('harden = "yes"', "true or false"),
        ('ignore = ["TS999"]', "unknown code"),
        ('trt-max-shapes = "index"', "index"),
        ('output = "x.onnx"', "unknown setting"),
        ("target = [1]", "cannot be"),
        ("target = rtx", "cannot read"),
    ],
)
def test_a_bad_setting_is_wrong_usage(run, setting, cause):
    report = run(*CHECK, settings=setting)
    assert report["exit"] == 2 and cause in report["stderr"] and "pyproject.toml" in report["stderr"]
    assert main(["explain", "TS101"]) == 0
