"""Calling a function in a child process, so that a crash in TensorRT becomes a message."""

import logging
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any, TypeVar

from trtscatter import progress
from trtscatter.errors import TrtscatterError

T = TypeVar("T")


class ChildCrash(Exception):
    """The child ended without a result."""


@dataclass(frozen=True)
class Child:
    process: subprocess.Popen[bytes]
    log: IO[bytes]

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call an importable function in the child, relaying its progress and any `TrtscatterError`."""
        assert self.process.stdin is not None and self.process.stdout is not None
        with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
            _send(self.process.stdin, (function, arguments))
            return _receive(self.process.stdout)
        status = self.process.wait()
        self.log.seek(0)
        last_words = self.log.read().decode(errors="replace").strip().splitlines()[-1:]
        how = (
            f"was stopped by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        )
        raise ChildCrash(": ".join([how, *last_words]))


@contextmanager
def start_child() -> Iterator[Child]:
    """Start a child process, which keeps its state from one call to the next and is killed on exit."""
    # `-c` puts the working directory first on the path, where a user's file could shadow a library.
    program = f"import sys; sys.path = list(filter(None, sys.path)); from {__name__} import serve; serve()"
    command = [sys.executable, "-c", program]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path)}  # noqa: PTH100
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, env=environment
        ) as process,
    ):
        assert process.stdin is not None
        try:
            yield Child(process, log)
        finally:
            process.kill()
            with suppress(BrokenPipeError):
                process.stdin.close()


def call_in_child(function: Callable[..., T], *arguments: Any) -> T:
    with start_child() as child:
        return child.call(function, *arguments)


def serve() -> None:
    """The child's main function."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Libraries print to stdout, so the replies get a descriptor of their own.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=[requests], daemon=True).start()
    progress.logger.setLevel(logging.DEBUG)
    progress.logger.addHandler(relay := _Relay(replies))
    while True:
        function, arguments = requests.get()
        try:
            reply = ("result", function(*arguments))
        except TrtscatterError as error:
            reply = ("error", error)
        except Exception:
            traceback.print_exc()
            os._exit(1)
        relay.acquire()
        _send(replies, reply)
        relay.release()


class _Relay(logging.Handler):
    def __init__(self, replies: IO[bytes]) -> None:
        super().__init__()
        self._replies = replies

    def emit(self, record: logging.LogRecord) -> None:
        _send(self._replies, ("progress", (record.levelno, record.getMessage())))


def _listen(requests: queue.SimpleQueue[Any]) -> None:
    """Queue the parent's requests. End the process, even during a call, when the parent is gone."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    except Exception:
        traceback.print_exc()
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
