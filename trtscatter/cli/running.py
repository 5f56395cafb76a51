"""Running a command that gives a report, and printing as much as `--quiet` and `--verbose` ask for."""

import argparse
import sys
import tempfile
import warnings
from collections.abc import Callable

from trtscatter.cli.output import print_report, print_text, redirected, showing_progress
from trtscatter.errors import UsageError
from trtscatter.findings import Report
from trtscatter.names import printable

# What a good run prints at most, on stdout and stderr together.
_MAX_LINES = 12


def run_and_report(command: Callable[[], Report], args: argparse.Namespace, *, is_summarised: bool) -> int:
    """Run the command, print its report and return the exit code. A run that is not ok is never cut short."""
    if args.quiet and args.verbose:
        raise UsageError("--quiet and --verbose cannot be given together")
    report, lines_printed = (_run_quietly(command), 0) if args.quiet else _run_aloud(command, args)
    if args.verbose or args.format != "text" or not report.ok or not (is_summarised or args.quiet):
        return print_report(report, args.format)
    if not args.quiet:
        from trtscatter.report.summary import render_summary

        print_text(render_summary(report, _MAX_LINES - lines_printed))
    return 0


def _run_aloud(command: Callable[[], Report], args: argparse.Namespace) -> tuple[Report, int]:
    """Return the report, and the number of lines that were left on stderr."""
    if args.settings_file is not None:
        print(printable(f"Using the settings in {args.settings_file}"), file=sys.stderr)
    # Recording hides the libraries' Python warnings, which are for their programmers.
    with (
        showing_progress(lists_steps=args.verbose) as warned,
        warnings.catch_warnings(record=not args.verbose),
    ):
        report = command()
    return report, len(warned) + (args.settings_file is not None)


def _run_quietly(command: Callable[[], Report]) -> Report:
    """Hold back what libraries and the user's code print, and show it only if the run is not ok."""
    report = None
    with tempfile.TemporaryFile("w+", errors="replace") as held:
        try:
            with redirected(2, to=held.fileno()):
                report = command()
        finally:
            if report is None or not report.ok:
                held.seek(0)
                sys.stderr.write(held.read())
    return report
