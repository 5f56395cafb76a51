"""The report on stdout; progress and errors on stderr."""

from __future__ import annotations

import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from trtscatter import progress
from trtscatter.errors import UsageError
from trtscatter.names import printable

if TYPE_CHECKING:
    from rich.text import Text

    from trtscatter.findings import Report

FORMATS = ("text", "json", "sarif", "junit")


def print_report(report: Report, format_name: str) -> int:
    """Print the report to stdout in the given format, and return the exit code."""
    from trtscatter.report.json_report import render_json
    from trtscatter.report.junit import render_junit
    from trtscatter.report.sarif import render_sarif
    from trtscatter.report.text import render_text

    if format_name == "text":
        print_text(render_text(report))
    else:
        print_result({"json": render_json, "sarif": render_sarif, "junit": render_junit}[format_name](report))
    return report.exit_code


def print_text(text: Text) -> None:
    from rich.console import Console

    # Capture the text, because rich would turn a closed pipe into exit 1 if it wrote it itself.
    console = Console()
    with console.capture() as capture:
        console.print(text, soft_wrap=True, end="")
    print_result(capture.get())


def print_result(text: str) -> None:
    """Print to stdout, escaping any character that its encoding lacks."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        print(text, flush=True)
    except OSError as error:
        # Point stdout at the null device, or Python's flush at exit would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise
        raise UsageError(f"cannot write to stdout: {error.strerror}") from error


def print_error(message: str) -> None:
    print("error:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)


@contextmanager
def redirected(descriptor: int, *, to: int) -> Iterator[None]:
    """Point a file descriptor at another, so that native libraries and subprocesses follow too."""
    kept = os.dup(descriptor)
    os.dup2(to, descriptor)
    try:
        yield
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os.dup2(kept, descriptor)
        os.close(kept)


@contextmanager
def showing_progress(*, lists_steps: bool = True) -> Iterator[list[str]]:
    """Show progress on stderr: a spinner with the time taken on a terminal, or else a line per step.

    Yields a list that collects the warnings, which are always printed.
    """
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    console = Console(file=sys.stderr)
    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    display = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    task = display.add_task("Starting")
    warned: list[str] = []

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.levelno >= logging.WARNING:
                warned.append(f"warning: {record.getMessage()}")
                console.print(warned[-1], markup=False, emoji=False, highlight=False, soft_wrap=True)
                return
            display.update(task, description=record.getMessage())
            if lists_steps and not console.is_terminal and record.levelno >= logging.INFO:
                print(record.getMessage(), file=sys.stderr)

    progress.logger.setLevel(logging.DEBUG)
    progress.logger.addHandler(handler := Handler())
    if console.is_terminal:
        display.start()
    try:
        yield warned
    finally:
        if console.is_terminal:
            display.stop()
        progress.logger.removeHandler(handler)
