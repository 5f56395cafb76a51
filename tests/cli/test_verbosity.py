"""How much a command prints: a summary of a good run, all of a bad one, and `--quiet` and `--verbose`."""

import json
import sys
from pathlib import Path

import onnx
import pytest

from tests.support.graphs import histogram, parse
from trtscatter.cli.main import main
from trtscatter.findings import Finding, Report, Rewrite, SourceLine, Stage
from trtscatter.report.summary import render_summary
from trtscatter.rules.catalogue import all_rules

FIX = ["fix", "model.onnx", "-o", "out.onnx", "--target", "rtx"]


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """Gives the exit code and the lines of both streams."""
    monkeypatch.chdir(tmp_path)
    onnx.save(histogram(values=30), "model.onnx")
    return lambda *words: (main(words), "".join(capfd.readouterr()).splitlines())


def branch(line):
    source = SourceLine(file="net.py", line=line, code="if x.any():")
    return Finding(code="TS611", severity="note", message=f"branch {line} is assumed", source=source)


def summary(findings, max_lines=12, **fields):
    report = Report(model="m.onnx", target="rtx", findings=findings, written=[Path("out.onnx")], **fields)
    return render_summary(report, max_lines).plain.splitlines()


def test_a_good_convert_of_many_nodes(run):
    pytest.importorskip("tensorrt_rtx", reason="tensorrt-rtx has no wheel for this platform")
    steps = [f'x{n + 1} = ScatterElements<reduction="add">(x{n}, index, updates)' for n in range(13)]
    header = "g (float[3] x0, int64[5] index, float[5] updates) => (float[3] x13)"
    onnx.save(parse(f"{header} {{ {' '.join(steps)} }}"), "model.onnx")
    code, lines = run("convert", "model.onnx", "-o", "out.engine", "--target", "rtx")
    assert code == 0 and len(lines) <= 12
    (repair,) = [line for line in lines if "TS101" in line]
    assert "(and 12 more)" in repair
    for words in ("the engine checks", "in onnxruntime", "wrote out.engine", "did not run: indices"):
        assert any(words in line for line in lines), words


def test_verbose_has_the_steps_and_the_advice(run):
    for flags in ([], ["--verbose"]):
        lines = run(*FIX, *flags)[1]
        assert ("Reading the model" in lines) == any("--unchecked" in line for line in lines) == bool(flags)


def test_a_terminal_shows_the_steps(run, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert any("Writing out.onnx" in line for line in run(*FIX)[1])


def test_quiet_hides_a_good_run_but_no_document_and_no_failure(run):
    Path("pyproject.toml").write_text("[tool.trtscatter]\nquiet = true\n")
    assert run(*FIX) == (0, [])
    assert json.loads("".join(run(*FIX, "--format", "json")[1]))["ok"]
    assert run(*FIX, "--verbose")[1]
    code, lines = run("check", "model.onnx", "--target", "rtx", "--no-build")
    assert code == 1 and any(line.startswith("error[TS101]") for line in lines)
    assert run(*FIX, "-q", "-v")[0] == 2


def test_quiet_shows_what_the_users_code_printed_only_after_a_failure(run, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("chatty_net.py").write_text(
        "import os, torch\n"
        "def broken(): os.write(1, b'loading weights\\n')\n"
        "def example(): return broken() or (torch.nn.ReLU().eval(), (torch.ones(2),))\n"
    )
    assert run("export", "chatty_net:example", "-o", "out.onnx", "--quiet") == (0, [])
    code, lines = run("export", "chatty_net:broken", "-o", "out.onnx", "--quiet")
    assert code == 2 and lines[0] == "loading weights"


@pytest.mark.parametrize("max_lines", [8, 9, 12])
def test_no_code_is_lost_however_many_there_are(max_lines):
    findings = [
        Finding(code=rule.code, severity=severity, message="a\nb", node=f"n{n}", help="c", repaired=n > 1)
        for rule in all_rules()
        for n, severity in enumerate(["warning", "note", "error", "error"])
    ]
    rewrites = [Rewrite(node=f"n{n}", lowering="", summary=f"way {n}") for n in range(99)]
    stages = [Stage(name=name, status="skipped") for name in ("expected", "fixed", "engine")]
    lines = summary(findings, max_lines, rewrites=rewrites, stages=stages)
    assert len(lines) == max_lines
    assert all("".join(lines).count(f"[{rule.code}]") == 3 for rule in all_rules())


def test_a_list_of_assumptions_keeps_its_source_lines_in_any_room():
    details = tuple(
        f"`scores.max() > threshold[{line}]` is true, as in the example  net.py:{line}" for line in range(5)
    )
    listing = Finding(code="TS210", severity="note", message="the engine checks 5", details=details)
    assert summary([listing])[2:7] == [f"  {detail}" for detail in details]
    for max_lines in (4, 5, 6):
        lines = summary([listing], max_lines)
        assert len(lines) == max_lines and all(f"net.py:{line}" in "".join(lines) for line in range(5))


def test_assumptions_about_source_lines_get_a_line_each_until_they_are_too_many():
    assert summary([branch(3), branch(7)])[1:3] == [
        "note[TS611]: branch 3 is assumed  --> net.py:3",
        "note[TS611]: branch 7 is assumed  --> net.py:7",
    ]
    folded = summary([branch(line) for line in range(1, 31)])[1]
    assert folded.startswith("note[TS611]: branch 1 is assumed (and 29 more)  --> net.py:1, net.py:2, ")
