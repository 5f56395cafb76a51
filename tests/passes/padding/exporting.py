"""Real exports of small functions, and the checks that each fixed model must pass."""

import io

import numpy as np
import onnx
import pytest

import trtscatter
from tests.support.graphs import count_nodes
from tests.support.grid import IS_FULL_GRID
from tests.support.judges import rtx_refusal, run_onnxruntime, run_strictly
from tests.support.oracle import assert_close
from tests.support.plain_export import plain_export

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

ROWS, MOST_ROWS = 12, 64


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, mask, index):
        return self.function(x.clone(), mask, index)


def sample(rows=ROWS, density=0.5, seed=0):
    """Rows of four values, a mask of them, and an index into five bins."""
    generator = torch.Generator().manual_seed(seed)
    mask = torch.rand(rows, generator=generator) < density
    return torch.randn(rows, 4, generator=generator), mask, torch.randint(5, (rows,), generator=generator)


def export(function, exporter, dynamic, inputs=None, opset=20):
    module, inputs, names = Function(function).eval(), inputs or sample(), ["x", "mask", "index"]
    options = {"input_names": names, "opset_version": opset}
    if exporter == "dynamo":
        shapes = [{0: torch.export.Dim("rows")}] * 3 if dynamic else None
        return plain_export(module, inputs, dynamic_shapes=shapes, **options).model_proto
    file, axes = io.BytesIO(), {name: {0: "rows"} for name in names} if dynamic else None
    plain_export(module, inputs, file, dynamo=False, dynamic_axes=axes, **options)
    return onnx.load_from_string(file.getvalue())


def feeds(model, inputs):
    named = dict(zip(["x", "mask", "index"], inputs, strict=True))
    return {value.name: named[value.name].numpy() for value in model.graph.input}


def largest_shapes(model, inputs):
    dynamic = {value.name for value in model.graph.input if value.type.tensor_type.shape.dim[0].dim_param}
    return {name: (MOST_ROWS, *x.shape[1:]) for name, x in feeds(model, inputs).items() if name in dynamic}


def fixed_rightly(model, function, samples, bounded=not IS_FULL_GRID, **options):
    """Fix the model, and hold it against eager PyTorch, the real builder and a second fix."""
    if bounded:  # It keeps each sort short.
        options["max_shapes"] = largest_shapes(model, samples[0])
    report = trtscatter.fix(model, target="rtx", **options)
    assert report.ok, [f for f in report.findings if not f.repaired]
    assert report.stage("fixed").status == "passed", report.stages
    fixed = report.fixed_model
    assert count_nodes(fixed, "NonZero") == 0
    onnx.checker.check_model(fixed)
    for inputs in samples:
        with torch.no_grad():
            expected = np.asarray(Function(function)(*inputs))
        for run in (run_onnxruntime, run_strictly):
            assert_close(run(fixed, feeds(fixed, inputs))[0], expected, run.__name__)
    arrays = feeds(fixed, samples[0])
    profile = {name: [(rows, *x.shape[1:]) for rows in (2, ROWS, MOST_ROWS)] for name, x in arrays.items()}
    assert rtx_refusal(fixed, profile, arrays) is None
    assert trtscatter.fix(fixed, target="rtx", verify=False, **options).fixed_model == fixed
    return report
