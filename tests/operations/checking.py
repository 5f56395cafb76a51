"""What each model with a replaced operator must pass."""

import io

import numpy as np
import onnx
import pytest

import trtscatter
from tests.support.judges import rtx_refusal, run_strictly
from tests.support.legality import illegal_nodes
from tests.support.plain_export import plain_export

torch = pytest.importorskip("torch", reason="PyTorch is not installed")


def exported(function, arrays, *, dynamo, opset=20, dynamic=False):
    """With `dynamic`, each input has a first axis of its own."""

    class Module(torch.nn.Module):
        def forward(self, tensors):
            return function(*tensors)

    inputs, options = (
        ([*map(torch.tensor, arrays.values())],),
        {"input_names": [*arrays], "opset_version": opset},
    )
    if dynamo:
        shapes = ([{0: torch.export.Dim.AUTO}] * len(arrays),) if dynamic else None
        return plain_export(Module().eval(), inputs, dynamic_shapes=shapes, **options).model_proto
    file, axes = io.BytesIO(), {name: {0: f"{name}_rows"} for name in arrays} if dynamic else None
    plain_export(Module().eval(), inputs, file, dynamo=False, dynamic_axes=axes, **options)
    return onnx.load_from_string(file.getvalue())


def repaired(model, target="rtx", *, verify=False, builds_with=None, **options):
    """The fixed model, which is legal. `builds_with` gives the inputs for whose shapes it is also built."""
    report = trtscatter.fix(model, target=target, verify=verify, **options)
    assert report.ok and report.rewrites, report.findings
    assert not verify or report.stage("fixed").status == "passed", report.stages
    fixed = report.fixed_model
    assert not illegal_nodes(fixed, target, model)
    assert builds_with is None or rtx_refusal(fixed, inputs=builds_with) is None
    return fixed


def assert_exactly(fixed, arrays, expected):
    for actual, wanted in zip(run_strictly(fixed, arrays), expected, strict=True):
        np.testing.assert_array_equal(actual, np.asarray(wanted), strict=True)
