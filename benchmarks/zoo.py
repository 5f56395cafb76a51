"""Whole models from the module to a TensorRT-RTX engine: `python -m benchmarks.zoo FOLDER [NAME ...]`.

Each file of the folder has `example()`, as `trtscatter export` takes it, and `inputs(0)` and `inputs(1)`,
on which the exported file must equal eager PyTorch. `PAD_OUTPUTS = True` in it sets `pad_outputs`.
"""

import argparse
import importlib
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import ModuleType

import numpy as np
import onnx
import torch
from torch.utils import _pytree as pytree

import trtscatter
from benchmarks.engine_cost import print_head, print_row
from tests.support.judges import run_onnxruntime
from trtscatter.findings import Report

# As a share of an output's largest element.
TOLERANCE = 1e-4


def largest_error(source: ModuleType, module: torch.nn.Module, path: Path) -> float:
    model, errors = onnx.load(path), [0.0]
    names = [value.name for value in model.graph.output]
    for arguments in map(source.inputs, (0, 1)):
        inputs = {value.name: x.numpy() for value, x in zip(model.graph.input, arguments, strict=True)}
        found = dict(zip(names, run_onnxruntime(model, inputs), strict=True))
        with torch.no_grad():
            results = [x.detach().numpy() for x in pytree.tree_leaves(module(*arguments))]
        for name, expected in zip(names, results, strict=False):
            actual = found[name][: found[f"{name}_count"]] if f"{name}_count" in found else found[name]
            if actual.shape != expected.shape:
                return np.inf
            errors.append(np.abs(actual - expected).max(initial=0) / np.abs(expected).max(initial=1e-30))
    return float(np.max(errors))


def first_error(report: Report) -> str:
    for finding in report.findings:
        if finding.severity == "error" and not finding.repaired:
            place = finding.source and f" at {Path(finding.source.file).name}:{finding.source.line}"
            print(
                f"{finding.code}: {finding.message}",
                *finding.details,
                finding.help,
                sep="\n",
                file=sys.stderr,
            )
            return f"{finding.code}{place or ''}"
    return "; ".join(stage.reason for stage in report.stages if stage.required and stage.status != "passed")


def travel(file: Path) -> tuple[str, str, str, str]:
    """The outcome of `export`, the largest error of its file, the outcome of `convert` and its build time."""
    sys.path.insert(0, str(file.parent))
    torch.manual_seed(0)
    source = importlib.import_module(file.stem)
    module, arguments, *options = source.example()
    options = {"target": "rtx", "pad_outputs": getattr(source, "PAD_OUTPUTS", False), **dict(*options)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        try:
            compared = trtscatter.export(module, arguments, path, **options).stage("expected")
        except trtscatter.ExportError as error:
            return first_error(error.report), "", "", ""
        distance = largest_error(source, module, path)
        before = os.times()
        built = trtscatter.convert(path, Path(folder, "model.engine"), target="rtx")
        after = os.times()
    # The builder runs in a child process.
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return (
        "equal" if compared.status == "passed" else compared.reason,
        f"{distance:.0e}" + ("" if distance <= TOLERANCE else ", too large"),
        "built" if built.ok else first_error(built),
        f"{seconds:.0f}",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    args = parser.parse_args()
    files = [args.folder / f"{name}.py" for name in args.names] or sorted(args.folder.glob("*.py"))
    print_head("Model", "`export`", "Largest error", "`convert`", "Build, CPU s")
    # A process for each, which gives its memory back.
    for file in files:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print_row(f"`{file.stem}`", *pool.submit(travel, file).result())
