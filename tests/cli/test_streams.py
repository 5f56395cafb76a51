"""The report reaches a stdout of any encoding, and one that fails never reads as a finding."""

import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from tests.support.cases import ROOT
from tests.support.graphs import histogram


@pytest.fixture
def check(tmp_path):
    """Runs a `check` that finds nothing wrong."""
    onnx.save(histogram(), tmp_path / "模型.onnx")

    def run(stdout, *words, **variables):
        command = [sys.executable, "-m", "trtscatter", "check", "模型.onnx", "--no-build", "--ignore", "all"]
        environment = {**os.environ, "PYTHONPATH": str(ROOT), **variables}
        return subprocess.run(
            [*command, *words], stdout=stdout, stderr=subprocess.PIPE, cwd=tmp_path, env=environment
        )

    return run


def test_a_letter_that_the_encoding_lacks(check):
    result = check(subprocess.PIPE, PYTHONIOENCODING="cp1252")
    assert result.returncode == 0
    assert result.stdout.startswith(rb"\u6a21\u578b.onnx for target")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("format_name", ["text", "junit"])
def test_a_report_to_a_full_disk(check, format_name):
    with Path("/dev/full").open("wb") as full:
        result = check(full, "--format", format_name)
    assert result.returncode == 2
    assert result.stderr.endswith(b"No space left on device\n")
    assert b"Traceback" not in result.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="has no SIGPIPE")
def test_a_reader_that_has_left(check):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        result = check(pipe)
    assert result.returncode == 141
    assert b"Error" not in result.stderr
