"""`trtscatter doctor`."""

import argparse
import json
from dataclasses import asdict
from typing import Any

import trtscatter
from trtscatter.cli import arguments
from trtscatter.cli.output import print_result
from trtscatter.names import printable
from trtscatter.target import parse_target

_VERDICTS = {"passed": "can run", "skipped": "cannot run", "failed": "is broken"}


def add_parser(subparsers: Any) -> None:
    parser = arguments.add_command(
        subparsers, "doctor", "show the versions, the GPU and which stages can run here"
    )
    parser.add_argument("--target", default=None, help="rtx or a version (default: the installed TensorRT)")
    parser.add_argument("--format", choices=("text", "json"), default="text", type=str.lower)
    parser.add_argument(
        "--require-gpu", action="store_true", default=False, help="exit 3 if no engine can run"
    )
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    from trtscatter.api.doctor import environment, try_stages
    from trtscatter.findings import Report
    from trtscatter.report.json_report import SCHEMA

    target = parse_target(args.target)
    found, stages = environment(trtscatter.__version__), try_stages(target, args.require_gpu)
    report = Report(model="", target=target.name, stages=stages)
    if args.format == "json":
        head = {"schema": SCHEMA, "ok": report.ok, "target": target.name, "environment": found}
        print_result(json.dumps({**head, "stages": list(map(asdict, stages)), "findings": []}, indent=2))
        return report.exit_code
    for name, value in found.items():
        print_result(f"{name:19}{printable(value)}")
    print_result(f"\nstages, tried on a small model for target {target.name}:")
    for stage in stages:
        print_result(f"{stage.name:10}{_VERDICTS[stage.status]:12}{printable(stage.reason)}".rstrip())
    return report.exit_code
