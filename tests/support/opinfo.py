"""PyTorch's own samples of its operators, from a module to an engine. Many samples share one module."""

import functools
import itertools
import random
from collections import defaultdict

import numpy as np
import onnx
import torch
from torch.utils import _pytree as pytree

import trtscatter
from tests.pytorch.journey import TOLERANCES, array
from tests.support.judges import rtx_refusal, run_onnxruntime

# The length of their results is the largest or the sum of some integers, which padding needs a range for.
_SIZED_BY_VALUES = ("bincount", "nn.functional.one_hot", "repeat_interleave")
# Of equal values, PyTorch's CPU code names whichever its partial or unstable sort happens on.
_ANY_OF_EQUALS = ("kthvalue", "mode", "topk")


@functools.cache
def entries():
    from torch.testing._internal.common_methods_invocations import op_db

    return {entry.full_name: entry for entry in op_db}


def calls_of(name, dtype):
    """Return the entry's samples as functions with their tensors, scalar and empty ones among the first."""
    entry, kinds = entries()[name], defaultdict(list)
    torch.manual_seed(0)
    for sample in entry.sample_inputs("cpu", dtype):
        call = _call(entry, sample)
        kinds[tuple("empty" if not x.numel() else x.dim() == 0 for x in call[1])].append(call)
    for kind in kinds.values():
        random.Random(0).shuffle(kind)
    return [call for turn in itertools.zip_longest(*kinds.values()) for call in turn if call]


def _call(entry, sample):
    leaves, structure = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
    # Importing PyTorch Geometric replaces this function by one that refuses a scalar.
    operator = torch.Tensor.index_select if entry.name == "index_select" else entry

    def function(*tensors):
        given = iter(tensors)
        filled = [next(given) if torch.is_tensor(leaf) else leaf for leaf in leaves]
        args, kwargs = pytree.tree_unflatten(filled, structure)
        result = operator(*args, **kwargs)
        return result[0] if entry.name in _ANY_OF_EQUALS and args[0].dtype != torch.float32 else result

    return function, [leaf.contiguous() for leaf in leaves if torch.is_tensor(leaf)]


class Calls(torch.nn.Module):
    """Calls each function on its share of the inputs, and returns all the results."""

    def __init__(self, calls):
        super().__init__()
        self.calls = [(function, len(tensors)) for function, tensors in calls]

    def forward(self, x):
        given = iter(x)
        return pytree.tree_leaves([f(*itertools.islice(given, count)) for f, count in self.calls])


def export_and_build(name, calls, path):
    """Export the calls as one module, hold the file against eager PyTorch, and build it."""
    module, tensors = Calls(calls).eval(), [x for _, tensors in calls for x in tensors]
    inputs = {f"x_{at}": array(x) for at, x in enumerate(tensors)}
    integers = {key: x for key, x in inputs.items() if x.dtype.kind in "iu" and x.size}
    ranges = {key: [int(x.min()), int(x.max())] for key, x in integers.items() if name in _SIZED_BY_VALUES}
    trtscatter.export(module, (tensors,), path, target="rtx", pad_outputs=True, val_range=ranges)
    model = onnx.load(path)
    assert_equals_eager(model, module, tensors)
    refusal = rtx_refusal(model, inputs=inputs)
    assert refusal is None, refusal


def assert_equals_eager(model, module, tensors):
    """Compare the model's outputs, less their padding, with the module's."""
    inputs = {value.name: array(x) for value, x in zip(model.graph.input, tensors, strict=True)}
    found = dict(
        zip([value.name for value in model.graph.output], run_onnxruntime(model, inputs), strict=True)
    )
    for (name, actual), wanted in zip(found.items(), module([x.clone() for x in tensors]), strict=False):
        if f"{name}_count" in found:
            assert set(found[f"{name}_count"].flat) <= set(wanted.shape), name
            actual = actual[tuple(map(slice, wanted.shape))]
        assert (actual.shape, actual.dtype) == (wanted.shape, array(wanted).dtype), name
        if (limit := TOLERANCES.get(wanted.dtype)) is None:
            np.testing.assert_array_equal(actual, array(wanted), err_msg=name)
        else:
            np.testing.assert_allclose(actual, array(wanted), limit, 4 * limit, err_msg=name)
