"""Calling a function in a child process, so that a crash in TensorRT becomes a message."""

import logging
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, TypeVar

from trtscatter import progress
from trtscatter.errors import TrtscatterError

T = TypeVar("T")


class ChildCrash(Exception):
    """The child ended without a result."""


def call_in_child(function: Callable[..., T], *arguments: Any) -> T:
    """The function must be importable. Its progress and its `TrtscatterError` arrive here."""
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path)}  # noqa: PTH100
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, env=environment
        ) as child,
    ):
        assert child.stdin is not None and child.stdout is not None
        try:
            with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
                _send(child.stdin, (function, arguments))
                return _receive(child.stdout)
            status = child.wait()
        finally:
            child.kill()
            with suppress(BrokenPipeError):
                child.stdin.close()
        log.seek(0)
        last_words = log.read().decode(errors="replace").strip().splitlines()[-1:]
        how = (
            f"was stopped by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        )
        raise ChildCrash(": ".join([how, *last_words]))


def serve() -> None:
    """The child's main function."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Libraries print to stdout, so the replies get a descriptor of their own.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    function, arguments = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    progress.logger.setLevel(logging.DEBUG)
    progress.logger.addHandler(relay := _Relay(replies))
    try:
        reply = ("result", function(*arguments))
    except TrtscatterError as error:
        reply = ("error", error)
    except Exception:
        traceback.print_exc()
        os._exit(1)
    relay.acquire()
    _send(replies, reply)
    os._exit(0)


class _Relay(logging.Handler):
    def __init__(self, replies: IO[bytes]) -> None:
        super().__init__()
        self._replies = replies

    def emit(self, record: logging.LogRecord) -> None:
        _send(self._replies, ("progress", (record.levelno, record.getMessage())))


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def _send(pipe: IO[bytes], message: Any) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> Any:
    while True:
        kind, content = pickle.load(pipe)
        if kind == "result":
            return content
        if kind == "error":
            raise content
        progress.logger.log(*content)
