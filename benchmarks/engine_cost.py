"""Counts of large engines, from the builder's log: `python -m benchmarks.engine_cost`.

Only the builds are timed. `--operators` counts sorts, pooling and the like instead, `--experts` a
mixture of experts, and `--costs` holds each lowering's `cost` against the log.
"""

import argparse
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import onnx
import onnx_ir as ir

import trtscatter
from tests.support.operator_workloads import OPERATORS
from tests.support.plan_cost import plan_cost
from tests.support.workloads import LARGE, graph_layers, rows_into_bins
from trtscatter.analysis.analysis import analyse
from trtscatter.options import Settings
from trtscatter.passes.lowering import lower_nodes
from trtscatter.passes.scatter.compare import COMPARE
from trtscatter.passes.scatter.lowering import Job, Lowering
from trtscatter.passes.scatter.presorted import PRESORTED
from trtscatter.passes.scatter.sort import SORT
from trtscatter.primitives.cost import KERNEL_LAUNCH
from trtscatter.profiles.profile import Profile, SortedInput, shape_ranges
from trtscatter.target import RTX

_COLUMNS = ("Work", "Kernels", "MB moved", "MB of scratch", "Longest scan", "Build, CPU s")
COSTED = (COMPARE, PRESORTED, SORT)
# The reduction, rows, width and bins.
Problem = tuple[str, int, int, int]
PROBLEMS: list[Problem] = [
    ("add", 4096, 1, 20),
    ("add", 1_000_000, 1, 64),
    ("max", 1_000_000, 16, 8),
    ("add", 1_000_000, 64, 64),
    ("add", 1_000_000, 16, 100_000),
    ("max", 10_000, 64, 500_000),
]


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(*titles: str) -> None:
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_counts(title: str, model: onnx.ModelProto, shapes: dict[str, tuple[int, ...]]) -> None:
    start = time.process_time()
    counted = plan_cost(model, shapes)
    print_row(title, *(f"{count:,.0f}" for count in counted), f"{time.process_time() - start:.1f}")


def counts() -> None:
    from tests.support import torch_workloads as whole

    print_head(*_COLUMNS)
    for title, workload in LARGE.items():
        print_counts(title, workload.fixed(), workload.largest)
    title, workload = next(iter(LARGE.items()))
    print_counts(f"{title}, stated sorted", workload.fixed(sorted_inputs="index"), workload.largest)
    for make in (whole.bev_pool, whole.gcn, whole.gat, whole.pna):
        print_counts(make.__name__, *make())


def operator_counts() -> None:
    print_head(*_COLUMNS)
    for title, workload in OPERATORS.items():
        print_counts(title, workload.fixed(pad_outputs=True), workload.largest)


def expert_counts() -> None:
    from tests.support.torch_workloads import experts

    print_head("Form", *_COLUMNS[1:])
    for form in ("grouped_mm", "batched_mm", "eager"):
        print_counts(form, *experts(form))


def sixteen_layers() -> None:
    model, largest = graph_layers(16, 1_000_000, 64, 100_000)
    before = os.times()
    with tempfile.TemporaryDirectory() as folder:
        smallest = {name: (1, *shape[1:]) for name, shape in largest.items()}
        report = trtscatter.convert(
            model, Path(folder, "a.engine"), target="rtx", min_shapes=smallest, max_shapes=largest
        )
    assert report.ok and report.engine is not None, report
    after = os.times()
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    print(f"\nSixteen layers on one index: the builder's process takes {seconds:.1f} s of CPU time")


def print_cost(problem: Problem, lowering: Lowering) -> None:
    model, largest = rows_into_bins(*problem)
    stated = (SortedInput("index", 0),) * (lowering is PRESORTED)
    analysis = analyse(ir.from_proto(model), Profile(shape_ranges({}, {}, largest), sorted_inputs=stated))
    offers = []

    def noted(job: Job) -> float:
        offers.append(lowering.cost(job))
        return 0

    lower_nodes(analysis, {analysis.sites[0]: True}, Settings(target=RTX), [replace(lowering, cost=noted)])
    if offers[0] is not None:
        found = plan_cost(ir.to_proto(analysis.model), largest)
        logged = found.kernels * KERNEL_LAUNCH + found.moved_mb * 1e6 / 4
        print_row(problem, lowering.name, found.kernels, f"{logged / 1e6:.0f}", f"{offers[0] / 1e6:.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--costs", action="store_true")
    parser.add_argument("--operators", action="store_true")
    parser.add_argument("--experts", action="store_true")
    args = parser.parse_args()
    if args.operators:
        operator_counts()
    elif args.experts:
        expert_counts()
    elif args.costs:
        print_head("Reduction, rows, width, bins", "Lowering", "Kernels", "By the log, millions", "`cost`")
        for problem in PROBLEMS:
            for lowering in COSTED:
                print_cost(problem, lowering)
    else:
        counts()
        sixteen_layers()
