"""`repeat_interleave` with a tensor of counts, as PyTorch's own exporters write it."""

import io

import numpy as np
import onnx
import pytest

from tests.operations.checking import repaired
from tests.support.judges import run_onnxruntime
from tests.support.plain_export import plain_export

torch = pytest.importorskip("torch", reason="PyTorch is not installed")


class Repeating(torch.nn.Module):
    def __init__(self, axis):
        super().__init__()
        self.axis = axis

    def forward(self, x, counts):
        return x.repeat_interleave(counts, self.axis)


@pytest.mark.parametrize(("axis", "is_dynamic"), [(0, True), (1, True), (1, False)])
def test_torchscripts_form_is_padded(axis, is_dynamic):
    x, counts, file = np.arange(9, dtype="f").reshape(3, 3), np.array([2, 0, 3]), io.BytesIO()
    axes = {"x": {axis: "n"}, "counts": {0: "n"}} if is_dynamic else None
    names = {"input_names": ["x", "counts"], "dynamic_axes": axes, "opset_version": 17}
    plain_export(Repeating(axis), (torch.tensor(x), torch.tensor(counts)), file, dynamo=False, **names)
    inputs, largest = {"x": x, "counts": counts}, {"x": np.where(np.arange(2) == axis, 9, 3), "counts": [9]}
    options = {"pad_outputs": True, "capacity": 12, "max_shapes": largest if is_dynamic else None}
    fixed = repaired(onnx.load_from_string(file.getvalue()), verify=True, builds_with=inputs, **options)
    out, count = run_onnxruntime(fixed, inputs)
    assert count == 5
    np.testing.assert_array_equal(out.take(range(5), axis), x.repeat(counts, axis))
    assert np.isnan(run_onnxruntime(fixed, inputs | {"counts": np.array([2, -1, 3])})[0]).all()
