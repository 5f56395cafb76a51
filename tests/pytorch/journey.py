"""From a module to a built engine, judged by eager PyTorch on inputs that the export never saw."""

import numpy as np
import onnx
import onnx_ir as ir
import torch
from torch.utils import _pytree as pytree

import trtscatter
from tests.support.judges import rtx_refusal, run_onnxruntime, run_strictly

TOLERANCES = {torch.float16: 4e-3, torch.bfloat16: 4e-2, torch.float32: 2e-5, torch.float64: 1e-10}


def module_of(function):
    """A module whose `forward` has the function's arguments."""
    # PyTorch records a node's stack only from a frame of that name on.
    function.__code__ = function.__code__.replace(co_name="forward")
    return type("Net", (torch.nn.Module,), {"forward": staticmethod(function)})().eval()


def array(tensor):
    if tensor.dtype == torch.bfloat16:
        return tensor.float().numpy().astype(ir.DataType.BFLOAT16.numpy())
    return tensor.detach().numpy()


def assert_equals_eager(path, module, inputs, judge=run_onnxruntime, **constants):
    model = onnx.load(path)
    with torch.set_grad_enabled(getattr(module, "needs_gradients", False)):
        expected = pytree.tree_leaves(module(**{name: x.clone() for name, x in inputs.items()}, **constants))
    expected = [leaf for leaf in expected if leaf is not None]
    actual = judge(model, {name: array(x) for name, x in inputs.items()})
    for output, found, wanted in zip(model.graph.output, actual, expected, strict=True):
        assert (found.shape, found.dtype) == (tuple(wanted.shape), array(wanted).dtype), output.name
        if wanted.is_floating_point():
            limit = TOLERANCES[wanted.dtype]
            np.testing.assert_allclose(
                found.astype(np.float64), array(wanted.double()), limit, 4 * limit, err_msg=output.name
            )
        else:
            np.testing.assert_array_equal(found, wanted.numpy(), err_msg=output.name)


def outputs_of(path, **inputs):
    return run_onnxruntime(onnx.load(path), {name: np.asarray(x) for name, x in inputs.items()})


def is_flagged(path, **inputs):
    """Whether a check in the file fails on these inputs, so that every output is NaN."""
    return all(output.size and np.isnan(output).all() for output in outputs_of(path, **inputs))


def travel(module, example, fresh, path, constants=None, strictly=True, **options):
    """Export with `example`, build for all the inputs' shapes, and compare on each of `fresh`."""
    constants = constants or {}
    report = trtscatter.export(module, {**example, **constants}, path, target="rtx", **options)
    assert report.stage("expected").status == "passed"
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert [value.name for value in model.graph.input] == list(example)
    profile = {}
    for name, x in example.items():
        shapes = np.array([inputs[name].shape for inputs in [example, *fresh]], np.int64)
        profile[name] = (shapes.min(0).tolist(), list(x.shape), shapes.max(0).tolist())
    assert rtx_refusal(model, profile, {name: array(x) for name, x in example.items()}) is None
    has_bfloat16 = any(x.dtype == torch.bfloat16 for x in example.values())
    for inputs in fresh:
        for judge in [run_onnxruntime] * (not has_bfloat16) + [run_strictly] * strictly:
            assert_equals_eager(path, module, inputs, judge, **constants)
    return report


def assert_translated(module, example, fresh, path, shapes=None):
    """The file equals the module on each of `fresh`, whether or not TensorRT takes all of it."""
    try:
        report = trtscatter.export(module, example, path, target="rtx", dynamic_shapes=shapes)
    except trtscatter.ExportError as error:
        if not error.report.written:
            raise
        report = error.report
    assert report.stage("expected").status == "passed"
    onnx.checker.check_model(path, full_check=True)
    for inputs in fresh:
        assert_equals_eager(path, module, inputs)


def shape(path, position=0):
    dims = onnx.load(path).graph.input[position].type.tensor_type.shape.dim
    return [dim.dim_param or dim.dim_value for dim in dims]


def codes(report):
    return [finding.code for finding in report.findings]
