"""Real weights through every command, with no false alarm: `python benchmarks/real_models.py`.

Downloads two models from the Hugging Face Hub.
"""

import tempfile
import time
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModelForCausalLM

import trtscatter


class Logits(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(name)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask, use_cache=False).logits


def distilgpt2(folder: Path) -> Path:
    tokens = torch.randint(1000, (2, 16))
    axes = {0: "batch", 1: "tokens"}
    arguments = (tokens, torch.ones_like(tokens))
    path = folder / "distilgpt2.onnx"
    module = Logits("distilbert/distilgpt2").eval()
    torch.onnx.export(module, arguments, path, dynamic_shapes=(axes, axes), verbose=False)
    return path


def run_all(name: str, model: Path, folder: Path) -> None:
    sizes = {"min_shapes": (1, 1), "opt_shapes": (2, 32), "max_shapes": (4, 128)}
    options = {"target": "rtx"} | {corner: {"input_ids": shape} for corner, shape in sizes.items()}
    commands = {
        "check": lambda: trtscatter.check(model, **options),
        "fix": lambda: trtscatter.fix(model, folder / "fixed.onnx", **options),
        "convert": lambda: trtscatter.convert(model, folder / "model.engine", **options),
        "validate": lambda: trtscatter.validate(model, fixed=folder / "fixed.onnx", **options),
    }
    for command, run in commands.items():
        started = time.perf_counter()
        report = run()
        alarms = [finding.code for finding in report.findings if finding.severity != "note"]
        stages = ", ".join(f"{stage.name} {stage.status}" for stage in report.stages)
        print(f"{name} {command}: {time.perf_counter() - started:.0f} s; {stages}; alarms: {alarms}")
        assert report.ok, report.findings


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run_all(
            "all-MiniLM-L6-v2",
            Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")),
            Path(scratch),
        )
        run_all("distilgpt2", distilgpt2(Path(scratch)), Path(scratch))
