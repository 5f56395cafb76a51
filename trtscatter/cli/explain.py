"""`trtscatter explain`."""

import argparse
from typing import Any

from trtscatter.cli import arguments
from trtscatter.cli.output import print_result


def add_parser(subparsers: Any) -> None:
    parser = arguments.add_command(
        subparsers, "explain", "say what a finding's code means, or list all codes"
    )
    parser.add_argument("codes", nargs="*", default=[], metavar="CODE", help="such as TS201")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    from trtscatter.report.explanation import render_explanations, render_index
    from trtscatter.rules.catalogue import rules_named

    rules = rules_named(args.codes)
    print_result(render_explanations(rules) if rules else render_index(rules_named("all")))
    return 0
