"""Memory and time at production sizes: `python benchmarks/scale.py [weights|updates|nodes|lint|help ...]`.

Every figure is for a whole command in a fresh process. `weights` needs 10 GiB of free disk.
"""

import hashlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

TOOLS = Path(sys.executable).parent
MODELS = Path(__file__).resolve().parents[1] / "models"
WIDTH = 16


def run(tool: str, *words: object) -> tuple[float, float]:
    """Seconds, and the peak resident memory in MB. Only a checker may exit 1, for its findings."""
    started = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen([TOOLS / tool, *map(str, words)], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        log.seek(0)
        output = log.read().decode()
    assert "Traceback" not in output and os.waitstatus_to_exitcode(status) in (0, "check" in words), output
    return seconds, usage.ru_maxrss / 1e3


def median_seconds(tool: str, *words: object) -> float:
    return statistics.median(run(tool, *words)[0] for _ in range(3))


def save(path: Path, nodes: list, width: int, initializers: list) -> Path:
    inputs = [
        helper.make_tensor_value_info("x0", TensorProto.FLOAT, [1000, width]),
        helper.make_tensor_value_info("index", TensorProto.INT64, [1000, 1]),
    ]
    output = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, [1000, width])
    graph = helper.make_graph(nodes, "scale", inputs, [output], initializers)
    path.write_bytes(
        helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10
        ).SerializeToString()
    )
    return path


def site(position: int, index: str = "index") -> onnx.NodeProto:
    return helper.make_node(
        "ScatterND", [f"x{position}", index, f"x{position}"], [f"x{position + 1}"], reduction="add"
    )


def chain(path: Path, count: int) -> Path:
    """Every hundredth node is a site, with an index of its own."""
    nodes, index = [], "index"
    for position in range(count - count // 100):
        if position % 99 == 98:
            nodes.append(helper.make_node("Neg", [index], [index := f"index{position}"]))
            nodes.append(site(position, index))
        else:
            nodes.append(
                helper.make_node(("Tanh", "Softsign")[position % 2], [f"x{position}"], [f"x{position + 1}"])
            )
    return save(path, nodes, WIDTH, [])


def heavy(path: Path, layers: int = 48, width: int = 4096) -> Path:
    nodes, initializers, random = [], [], np.random.default_rng(0)
    with path.with_name("weights.bin").open("wb") as file:
        for layer in range(layers):
            tensor = TensorProto(name=f"w{layer}", data_type=TensorProto.FLOAT, dims=[width, width])
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in (
                ("location", "weights.bin"),
                ("offset", file.tell()),
                ("length", 4 * width * width),
            ):
                tensor.external_data.add(key=key, value=str(value))
            for _ in range(width):
                file.write((random.standard_normal(width, np.float32) / np.float32(width**0.5)).tobytes())
            initializers.append(tensor)
            nodes.append(helper.make_node("MatMul", [f"x{layer}", f"w{layer}"], [f"x{layer + 1}"]))
    return save(path, [*nodes, site(layers)], width, initializers)


def digests(path: Path) -> dict[str, bytes]:
    found = {}
    for tensor in onnx.load(path, load_external_data=False).graph.initializer:
        place = {entry.key: entry.value for entry in tensor.external_data}
        with path.with_name(place["location"]).open("rb") as file:
            file.seek(int(place["offset"]))
            found[tensor.name] = hashlib.sha256(file.read(int(place["length"]))).digest()
    return found


def weights(folder: Path) -> None:
    model, fixed = heavy(folder / "heavy.onnx"), folder / "elsewhere" / "fixed.onnx"
    for flag in ("--no-verify", "--require-verify"):
        seconds, peak = run("trtscatter", "fix", model, "-o", fixed, "--target", "rtx", flag)
        print(f"fix {flag}, 3 GiB of external weights: {seconds:.0f} s, peak {peak:.0f} MB")
    assert digests(fixed) == digests(model)


def updates(folder: Path) -> None:
    """Static sizes, so the comparison cannot choose small ones. It exits 3 unless that passes."""
    for rows, row, bins in ((10_000_000, "", 100_000), (10_000_000, "", 64), (300_000, ",64", 64)):
        text = f"""<ir_version: 10, opset_import: ["": 20]>
            g (float[{bins}{row}] data, int64[{rows},1] index, float[{rows}{row}] updates)
            => (float[{bins}{row}] out) {{ out = ScatterND<reduction="add">(data, index, updates) }}"""
        onnx.save(onnx.parser.parse_model(text), model := folder / "sum.onnx")
        words = "-o", folder / "fixed.onnx", "--target", "rtx", "--require-verify"
        before, (_, peak), after = os.times(), run("trtscatter", "fix", model, *words), os.times()
        seconds = after.children_user + after.children_system - before.children_user - before.children_system
        print(f"fix, [{rows}{row}] into {bins} bins: {seconds:.0f} s of CPU, peak {peak:.0f} MB", flush=True)


def nodes(folder: Path) -> None:
    for words in (["check", "--no-build"], ["fix", "-o", folder / "fixed.onnx", "--no-verify"]):
        small, large = (
            median_seconds("trtscatter", *words, chain(folder / "chain.onnx", count), "--target", "rtx")
            for count in (5_000, 50_000)
        )
        print(
            f"{words[0]} {words[-1]}: 5,000 nodes {small:.1f} s, "
            f"50,000 nodes {large:.1f} s ({large / small:.1f}x)"
        )


def lint(folder: Path) -> None:
    for model in (MODELS / "histogram.onnx", MODELS / "graph_conv.onnx", chain(folder / "chain.onnx", 5_000)):
        ours = median_seconds("trtscatter", "check", model, "--no-build")
        theirs = median_seconds("polygraphy", "check", "lint", model)
        print(f"{model.name}: check --no-build {ours:.2f} s, polygraphy check lint {theirs:.2f} s")


def usage(_: Path) -> None:
    print(f"--help: {median_seconds('trtscatter', '--help'):.2f} s")


if __name__ == "__main__":
    parts = {"weights": weights, "updates": updates, "nodes": nodes, "lint": lint, "help": usage}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
