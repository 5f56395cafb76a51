"""Planted faults and right rewrites, as `validate` and Polygraphy judge them.

Run `python -m benchmarks.planted_faults`. Each fault is tried in each type with ten seeds, and the heads take
turns; `--every-head` tries all six with each seed. The table goes into docs/validation.md.
"""

import argparse
import itertools
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnx
import onnx_ir as ir
from polygraphy.common import TensorMetadata
from polygraphy.comparator import DataLoader, IterationResult, SimpleCompareFunc
from polygraphy.logger import G_LOGGER

import trtscatter
from tests.support.faults import FAULTS
from tests.support.heads import HEADS, TYPES, variant
from trtscatter.analysis.analysis import analyse
from trtscatter.profiles.profile import Profile
from trtscatter.verify.judge import Judge

SEEDS = 10
TOOLS = ("Polygraphy", "Polygraphy, opt shapes", "`validate`")


def judge_of(model: onnx.ModelProto) -> Judge:
    """Both tools get the same help with float16 and bfloat16, which onnxruntime lacks."""
    return Judge(lambda: analyse(ir.from_proto(model), Profile()), as_written=True)


def polygraphy_status(first: Judge, second: Judge, shapes: dict[str, list[int]], seed: int) -> str:
    """With its default data and comparison."""
    inputs, loader = first.model.graph.inputs, DataLoader(seed=seed)
    loader.input_metadata = TensorMetadata()
    for value in inputs:
        dtype = np.float32 if value.dtype == ir.DataType.BFLOAT16 else value.dtype.numpy()
        declared = [size if isinstance(size, int) else -1 for size in value.shape]
        loader.input_metadata.add(value.name, dtype, shapes.get(value.name, declared))
    drawn = loader[0]
    feeds = {value.name: drawn[value.name].astype(value.dtype.numpy()) for value in inputs}
    outputs = [judge.outputs(feeds)["y"] for judge in (second, first)]
    results = [IterationResult({"y": y.astype("f") if y.dtype.name == "bfloat16" else y}) for y in outputs]
    return "passed" if all(SimpleCompareFunc()(*results).values()) else "failed"


def statuses(name: str, type_name: str, head: str, seed: int) -> list[tuple[str, str, str]]:
    """The side, the tool, and what it said. `harden` makes `fix` rewrite a plain scatter too."""
    G_LOGGER.module_severity = G_LOGGER.CRITICAL
    np.seterr(all="ignore")  # Polygraphy divides by outputs that are zero.
    fault, found = FAULTS[name], []
    options = {"target": "rtx", **fault.options}
    right = variant(fault, fault.right, type_name, head)
    others = {
        "fault": variant(fault, fault.wrong, type_name, head),
        "right": trtscatter.fix(right, verify=False, harden=True, **options).fixed_model,
    }
    reference = judge_of(right)
    for side, other in others.items():
        candidate = judge_of(other)
        for tool, shapes in zip(TOOLS, ({}, fault.shapes(1)), strict=False):
            found.append((side, tool, polygraphy_status(reference, candidate, shapes, seed)))
        report = trtscatter.validate(right, fixed=other, build=False, seed=seed, **options)
        found.append((side, TOOLS[-1], report.stage("fixed").status))
    return found


def trials(every_head: bool) -> Iterator[tuple[str, str, str, int]]:
    """Several faults share a right model, so each has seeds of its own."""
    for turn, (position, name), type_name in itertools.product(range(SEEDS), enumerate(FAULTS), TYPES):
        heads = list(HEADS) if every_head else [list(HEADS)[(turn + position) % len(HEADS)]]
        yield from ((name, type_name, head, position * SEEDS + turn) for head in heads)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every-head", action="store_true")
    planned, counts, totals = list(trials(parser.parse_args().every_head)), Counter(), Counter()
    with ProcessPoolExecutor() as pool:
        results = list(pool.map(statuses, *zip(*planned, strict=True)))
    for (name, type_name, head, seed), found in zip(planned, results, strict=True):
        groups = ("All", type_name, head)
        totals.update(groups)
        for side, tool, status in found:
            counts.update((group, side, tool, status) for group in groups)
            if tool == TOOLS[-1] and status != ("failed" if side == "fault" else "passed"):
                print(f"{status}: {side} of {name!r}, {type_name}, {head}, seed {seed}", file=sys.stderr)
    print("| Trials | Of each side |", " | ".join(TOOLS), "|\n| --- | --- |" + " --- |" * len(TOOLS))
    for group in ("All", *TYPES, *HEADS):
        cells = (" / ".join(str(counts[group, s, t, "failed"]) for s in ("fault", "right")) for t in TOOLS)
        print(f"| {group} | {totals[group]} |", " | ".join(cells), "|")
    print("Each cell: faults caught / alarms on right rewrites.")
    for side in ("fault", "right"):
        print(f"Not judged by `validate`, {side}: {counts['All', side, TOOLS[-1], 'skipped']}")


if __name__ == "__main__":
    main()
