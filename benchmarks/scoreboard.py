"""What each tool gets through TensorRT-RTX: `python -m benchmarks.scoreboard` rewrites docs/evidence.md."""

import importlib
import re
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnxslim
import torch
from onnx.reference import ReferenceEvaluator

import trtscatter
from tests.support.cases import CORPUS, ROOT, Case, onnx_node_tests
from tests.support.judges import rtx_refusal, run_onnxruntime, run_strictly
from tests.support.oracle import assert_close

EXAMPLES = ("histogram", "graph_conv", "bev_pool")
PAGE = ROOT / "docs" / "evidence.md"


@dataclass
class ScoredModel:
    group: str
    name: str
    model: onnx.ModelProto
    # Inputs by name, and the outputs that they should give.
    runs: list[tuple[dict, list]]
    profile: dict | None = None


def entries() -> Iterator[ScoredModel]:
    for name in EXAMPLES:
        torch.manual_seed(0)
        module, tensors = importlib.import_module(f"models.{name}").example()
        model = onnx.load(ROOT / "models" / f"{name}.onnx")
        inputs = {value.name: x.numpy() for value, x in zip(model.graph.input, tensors, strict=True)}
        yield ScoredModel("Example models", name, model, [(inputs, [module(*tensors).detach().numpy()])])
    for test in onnx_node_tests():
        names = [value.name for value in test.model.graph.input]
        runs = [(dict(zip(names, arrays, strict=True)), outputs) for arrays, outputs in test.data_sets]
        yield ScoredModel("ONNX's node tests", test.name, test.model, runs)
    for case in (Case(path.parent) for path in sorted(CORPUS.glob("*/case.json"))):
        runs = [(inputs, list(outputs.values())) for inputs, outputs in case.runs()]
        yield ScoredModel("PyTorch exports", case.folder.name, onnx.load(case.model), runs, case.profile)


def sanitized(entry: ScoredModel) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(entry.model, path := Path(folder, "model.onnx"))
        command = [Path(sys.executable).with_name("polygraphy"), "surgeon", "sanitize", "--fold-constants"]
        subprocess.run([*command, path, "-o", path], capture_output=True, check=True)
        return onnx.load(path)


def fixed(entry: ScoredModel) -> onnx.ModelProto:
    return trtscatter.fix(entry.model, target="rtx", inputs=[inputs for inputs, _ in entry.runs]).fixed_model


TOOLS = {
    "untouched": lambda entry: entry.model,
    "`polygraphy surgeon sanitize`": sanitized,
    "onnxslim": lambda entry: onnxslim.slim(onnx.load_from_string(entry.model.SerializeToString())),
    "trtscatter": fixed,
}


def run_reference(model: onnx.ModelProto, inputs: dict) -> list:
    """onnxruntime cannot load the newest opset."""
    is_newest = max(entry.version for entry in model.opset_import) == onnx.defs.onnx_opset_version()
    return ReferenceEvaluator(model).run(None, inputs) if is_newest else run_onnxruntime(model, inputs)


def equals(run, model: onnx.ModelProto, entry: ScoredModel) -> bool:
    try:
        for inputs, expected in entry.runs:
            for actual, wanted in zip(run(model, inputs), expected, strict=True):
                assert_close(actual, wanted)
    except Exception:
        return False
    return True


def score(entry: ScoredModel, tool: str) -> Counter:
    model = None
    # Where a tool fails, its user still has the original.
    with suppress(Exception):
        model = TOOLS[tool](entry)
    model = model or entry.model
    builds = rtx_refusal(model, entry.profile, entry.runs[0][0]) is None
    is_equal = equals(run_reference, model, entry)
    is_safe = builds and is_equal and equals(run_strictly, model, entry)
    if tool == "trtscatter" and not is_safe:
        print(f"{entry.name}: builds {builds}, equal {is_equal}", file=sys.stderr)
    return Counter(models=1, builds=builds, equals=is_equal, safe=is_safe)


if __name__ == "__main__":
    totals: dict[tuple[str, str], Counter] = defaultdict(Counter)
    for entry in entries():
        for tool in TOOLS:
            totals[entry.group, tool].update(score(entry, tool))
    rows = [
        "| Models | Tool | Builds | Equals the reference | Both, strictly |",
        "| --- | --- | --- | --- | --- |",
    ]
    rows += [
        f"| {group} ({n['models']}) | {tool} | {n['builds']:d} | {n['equals']:d} | {n['safe']:d} |"
        for (group, tool), n in totals.items()
    ]
    print(table := "\n".join(rows))
    PAGE.write_text(
        re.sub(r"\| Models \| Tool \|.*?\n\n", lambda _: table + "\n\n", PAGE.read_text(), flags=re.DOTALL)
    )
