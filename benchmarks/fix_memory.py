"""Peak memory of `trtscatter fix` for a file with its weights inside, as a multiple of those weights.

    python -m benchmarks.fix_memory [--megabytes 200] [KIND ...]

Each run is a fresh process with the comparison required. The peak resident memory of the same model with
almost no weights is taken off. The benchmark exits 1 if any kind of model passes `LIMIT`.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

LIMIT = 3.0
KINDS = ("table", "constant", "layers", "float-list", "old-opset", "real-inputs", "in-memory")
_WIDTH, _ROWS, _BINS = 256, 200, 100
# A child's peak starts at its parent's, so the parent must be small.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
_IN_MEMORY = "import trtscatter; assert trtscatter.fix('model.onnx', target='rtx', require_verify=True).ok"


def weighted_model(kind: str, megabytes: int) -> onnx.ModelProto:
    """Rows of an embedding table, summed into bins. `layers` has many matrices of 256 kB instead."""
    random = np.random.default_rng(0)
    # Opset 11 has no reduction. The overwrite is rewritten too, since it has more rows than bins.
    scatter = "ScatterND" if kind == "old-opset" else 'ScatterND<reduction="add">'
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": {11 if kind == "old-opset" else 18}]>
        g (int64[{_ROWS}] words, int64[{_ROWS},1] index, float[{_BINS},{_WIDTH}] data)
        => (float[{_BINS},{_WIDTH}] out) {{ out = {scatter}(data, index, rows) }}""")
    layers = 4 * megabytes if kind == "layers" else 0
    table = random.random((_ROWS + (0 if layers else 1024 * megabytes), _WIDTH), np.float32)
    weights = [numpy_helper.from_array(table, "table")]
    if kind == "float-list":
        weights = [helper.make_tensor("table", onnx.TensorProto.FLOAT, table.shape, table)]
    names = [*(f"rows{layer}" for layer in range(layers)), "rows"]
    nodes = [helper.make_node("Gather", ["table", "words"], names[:1])]
    for layer in range(layers):
        rotation = np.eye(_WIDTH, dtype=np.float32)[random.permutation(_WIDTH)]
        weights.append(numpy_helper.from_array(rotation, f"matrix{layer}"))
        nodes.append(helper.make_node("MatMul", [names[layer], f"matrix{layer}"], [names[layer + 1]]))
    if kind == "constant":
        nodes.insert(0, helper.make_node("Constant", [], ["table"], value=weights.pop()))
    model.graph.initializer.extend(weights)
    for position, node in enumerate(nodes):
        model.graph.node.insert(position, node)
    return model


def peak_megabytes(kind: str, megabytes: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(weighted_model(kind, megabytes), Path(folder, "model.onnx"))
        words = [
            "-m",
            "trtscatter",
            "fix",
            "model.onnx",
            "-o",
            "out.onnx",
            "--target=rtx",
            "--require-verify",
        ]
        if kind == "real-inputs":
            rows, data = np.arange(_ROWS), np.zeros((_BINS, _WIDTH), np.float32)
            np.savez(Path(folder, "inputs.npz"), words=rows, index=rows[:, None] % _BINS, data=data)
            words += ["--load-inputs", "inputs.npz"]
        command = [sys.executable, *(["-c", _IN_MEMORY] if kind == "in-memory" else words)]
        kilobytes = subprocess.check_output([sys.executable, "-c", _MEASURE, *command], cwd=folder)
        assert not Path(folder, "out.onnx.data").exists()
    return int(kilobytes) / 1024


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("--megabytes", type=int, default=200)
    given = parser.parse_args()
    if unknown := set(given.kinds) - set(KINDS):
        parser.error(f"unknown kind {min(unknown)!r}")
    ratios = []
    for kind in given.kinds or KINDS:
        tiny, peak = peak_megabytes(kind, 0), peak_megabytes(kind, given.megabytes)
        ratios.append((peak - tiny) / given.megabytes)
        print(
            f"{kind:12} tiny {tiny:.0f} MiB, peak {peak:.0f} MiB: {ratios[-1]:.1f} times the weights",
            flush=True,
        )
    return int(max(ratios) > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
