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
    from trtscatter.findings import Report

FORMATS = ("text", "json", "sarif", "junit")


def print_report(report: Report, format_name: str) -> int:
    """Print the report to stdout in the given format, and return the exit code."""
    from rich.console import Console

    from trtscatter.report.json_report import render_json
    from trtscatter.report.junit import render_junit
    from trtscatter.report.sarif import render_sarif
    from trtscatter.report.text import render_text

    if format_name == "text":
        # Capture the text, because rich would turn a closed pipe into exit 1 if it wrote it itself.
        console = Console()
        with console.capture() as capture:
            console.print(render_text(report), soft_wrap=True, end="")
        print_result(capture.get())
    else:
        print_result({"json": render_json, "sarif": render_sarif, "junit": render_junit}[format_name](report))
    return report.exit_code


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
def showing_progress() -> Iterator[None]:
    """Show progress on stderr: a spinner with the time taken on a terminal, or else a line per step."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    console = Console(file=sys.stderr)
    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    display = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    task = display.add_task("Starting")

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.levelno >= logging.WARNING:
                console.print(
                    f"warning: {record.getMessage()}", markup=False, highlight=False, soft_wrap=True
                )
                return
            display.update(task, description=record.getMessage())
            if not console.is_terminal and record.levelno >= logging.INFO:
                print(record.getMessage(), file=sys.stderr)

    progress.logger.setLevel(logging.DEBUG)
    progress.logger.addHandler(handler := Handler())
    if console.is_terminal:
        display.start()
    try:
        yield
    finally:
        if console.is_terminal:
            display.stop()
        progress.logger.removeHandler(handler)
