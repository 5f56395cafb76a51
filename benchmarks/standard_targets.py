"""Whole models for standard TensorRT: `python -m benchmarks.standard_targets FOLDER ... [--only NAME ...]`.

A folder holds exported cases, as `TRTSCATTER_CASES` does, or modules, as `benchmarks.zoo` takes them. A model
passes for a release if the judge accepts its fixed file, and onnxruntime gives PyTorch's values from that
file. Nothing is built. A model that does not pass for TensorRT-RTX either is counted apart.
"""

import argparse
import importlib
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import torch

import trtscatter
from benchmarks.engine_cost import print_head, print_row
from benchmarks.zoo import TOLERANCE, largest_error
from tests.support.cases import Case
from tests.support.judges import run_onnxruntime
from tests.support.oracle import assert_close
from trtscatter.findings import Report

TARGETS = ("8.6", "10.3", "11.4")
PASSES, DIFFERS = "passes", "differs from PyTorch"


def refusal(report: Report) -> str:
    errors = [f for f in report.findings if f.severity == "error" and not f.repaired]
    reasons = [f"{f.code} {f.message} at {f.node}" for f in errors]
    reasons += [stage.reason for stage in report.stages if stage.required and stage.status != "passed"]
    return f"refused: {reasons[0]}"


def case_outcome(case: Case, target: str) -> str:
    runs = list(case.runs())
    inputs = [arrays for arrays, _ in runs]
    report = trtscatter.fix(case.model, target=target, verify=False, inputs=inputs, **case.shape_options)
    if not report.ok:
        return refusal(report)
    try:
        for arrays, expected in runs:
            for actual, wanted in zip(
                run_onnxruntime(report.fixed_model, arrays), expected.values(), strict=True
            ):
                assert_close(actual, wanted)
    except Exception:  # onnxruntime's errors have no common base class
        return DIFFERS
    return PASSES


def module_outcome(file: Path, target: str) -> str:
    torch.manual_seed(0)
    source = importlib.import_module(file.stem)
    module, arguments, *options = source.example()
    options = {"pad_outputs": getattr(source, "PAD_OUTPUTS", False), **dict(*options), "target": target}
    # `export` has no option to leave out its own comparison, which takes most of its time.
    uncompared = mock.patch.object(
        sys.modules[trtscatter.export.__module__], "check_against_eager", return_value={}
    )
    with tempfile.TemporaryDirectory() as folder, uncompared:
        try:
            trtscatter.export(module, arguments, path := Path(folder, "model.onnx"), **options)
        except trtscatter.ExportError as error:
            return refusal(error.report)
        return PASSES if largest_error(source, module, path) <= TOLERANCE else DIFFERS


def models_in(folder: Path) -> Iterator[tuple[str, Callable[[str], str]]]:
    """Yield each model's name, and a function from a target to the outcome."""
    sys.path.insert(0, str(folder))
    for path in sorted(folder.glob("*/case.json")):
        yield path.parent.name, partial(case_outcome, Case(path.parent))
    for file in sorted(folder.glob("*.py")):
        yield file.stem, partial(module_outcome, file)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument(
        "--only", nargs="+", default=[""], help="take the models whose names hold one of these"
    )
    parser.add_argument("--targets", nargs="+", default=TARGETS)
    args = parser.parse_args()
    passed, totals = Counter(), Counter()
    for folder in args.folders:
        for name, outcome in models_in(folder):
            if not any(part in name for part in args.only):
                continue
            outcomes = {target: outcome(target) for target in args.targets}
            failures = {target: found for target, found in outcomes.items() if found != PASSES}
            if failures and (for_rtx := outcome("rtx")) != PASSES:
                print(f"{name}, left out: for rtx {for_rtx}; {outcomes}", file=sys.stderr, flush=True)
                continue
            for target, found in failures.items():
                print(f"{name}, {target}: {found}", file=sys.stderr, flush=True)
            totals[folder] += 1
            passed.update((folder, target) for target in outcomes if target not in failures)
    print_head("Models", "Pass for RTX", *args.targets)
    for folder, total in totals.items():
        print_row(folder.name, total, *(passed[folder, target] for target in args.targets))
