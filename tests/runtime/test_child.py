import ctypes
import logging
import os
import subprocess
import sys

import pytest

from trtscatter import UsageError, progress
from trtscatter.profiles.profile import parse_shapes
from trtscatter.runtime.child import ChildCrash, call_in_child


def test_the_call_runs_in_another_process():
    assert call_in_child(os.getppid) == os.getpid()


def test_printing_does_not_garble_the_result():
    assert call_in_child(os.write, 1, b"noise") == 5


@pytest.mark.parametrize(
    ("call", "cause"),
    [((os.abort,), "SIGABRT"), ((ctypes.string_at, 0), "SIGSEGV"), ((int, "x"), "ValueError")],
)
def test_a_crash_becomes_a_message(call, cause):
    with pytest.raises(ChildCrash, match=cause):
        call_in_child(*call)


def test_our_errors_and_progress_arrive(caplog):
    with pytest.raises(UsageError, match="cannot read"):
        call_in_child(parse_shapes, ["nonsense"])
    with caplog.at_level(logging.INFO):
        call_in_child(progress.step, "Building")
    assert caplog.messages == ["Building"]


def test_the_processes_that_build_and_run_an_engine_start_without_onnx():
    code = "import sys; from trtscatter.runtime import build, engine_process; print('onnx' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
