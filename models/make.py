"""Export the examples with PyTorch's own exporter: `python models/make.py [NAME ...]`.

Each NAME.py has `example()`, which returns a module and its inputs, and may have `DYNAMIC_SHAPES`.
One that shows a fault also has `faulty_inputs()`, which are saved as NAME.npz.
"""

import importlib
import re
import sys
from pathlib import Path

import numpy as np
import torch

FOLDER = Path(__file__).resolve().parent


def export(name: str) -> None:
    torch.manual_seed(0)
    source = importlib.import_module(name)
    module, inputs = source.example()
    dynamic_shapes = getattr(source, "DYNAMIC_SHAPES", None)
    program = torch.onnx.export(
        module.eval(),
        inputs,
        dynamic_shapes=dynamic_shapes,
        output_names=["output"],
        opset_version=20,
        verbose=False,
    )
    for node in program.model.graph.all_nodes():
        if trace := node.metadata_props.get("pkg.torch.onnx.stack_trace"):
            node.metadata_props["pkg.torch.onnx.stack_trace"] = _with_relative_paths(trace)
    program.save(FOLDER / f"{name}.onnx", external_data=False)
    if hasattr(source, "faulty_inputs"):
        pairs = zip(program.model.graph.inputs, source.faulty_inputs(), strict=True)
        np.savez(FOLDER / f"{name}.npz", **{value.name: tensor.numpy() for value, tensor in pairs})


def _with_relative_paths(trace: str) -> str:
    """So that the file is the same on every machine."""
    return re.sub(r'File "[^"]*[/\\](?=(models|torch)[/\\])', 'File "', trace)


if __name__ == "__main__":
    for name in sys.argv[1:] or sorted(path.stem for path in FOLDER.glob("*.onnx")):
        export(name)
