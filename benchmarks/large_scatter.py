"""Fix and build 1,000,000 rows of 16 into 100,000 bins: `python benchmarks/large_scatter.py`."""

import tempfile
import time
from pathlib import Path

import onnx

import trtscatter

ROWS, WIDTH, BINS = 1_000_000, 16, 100_000


def model(reductions: list[str]) -> onnx.ModelProto:
    """One site for each reduction, all with one index, as graph networks have."""
    outputs = ", ".join(f"float[bins,{WIDTH}] out{i}" for i in range(len(reductions)))
    sites = "\n".join(
        f'out{i} = ScatterElements<axis=0, reduction="{reduction}">(data{i}, expanded, updates{i})'
        for i, reduction in enumerate(reductions)
    )
    inputs = "".join(
        f", float[bins,{WIDTH}] data{i}, float[rows,{WIDTH}] updates{i}" for i in range(len(reductions))
    )
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 20]>
        large (int64[rows,1] index{inputs}) => ({outputs}) {{
            shape = Shape(updates0)
            expanded = Expand(index, shape)
            {sites}
        }}""")


def measure(title: str, reductions: list[str], folder: Path) -> None:
    smallest = {"index": (1, 1), "data0": (1, WIDTH)}
    largest = {"index": (ROWS, 1), "data0": (BINS, WIDTH)}
    started = time.perf_counter()
    report = trtscatter.convert(
        model(reductions), folder / "large.engine", target="rtx", min_shapes=smallest, max_shapes=largest
    )
    seconds = time.perf_counter() - started
    assert report.ok and report.stage("fixed").status == "passed", report
    engine = report.engine
    print(
        f"| {title} | {seconds:.1f} s | {engine.build_seconds:.1f} s | {engine.scratch_bytes / 1e6:.0f} MB |"
    )


if __name__ == "__main__":
    print("| Sites | `convert` | Of which the builder | Engine's scratch memory |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        measure("One sum", ["add"], Path(scratch))
        measure("One maximum", ["max"], Path(scratch))
        measure("Six sums that share an index", ["add"] * 6, Path(scratch))
