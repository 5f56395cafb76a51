"""Weights in files beside the model."""

import numpy as np
import onnx
import pytest

import trtscatter
from tests.rules.example import calling_a_function


def test_an_external_constant_in_a_local_function_is_refused(tmp_path):
    model = calling_a_function("k = Constant<value=float[1]{1}>()  y = Add(x, k)")
    model.functions[0].node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(np.ones(4, "f"), "k"))
    onnx.save(
        model, tmp_path / "a.onnx", save_as_external_data=True, convert_attribute=True, size_threshold=0
    )
    with pytest.raises(trtscatter.UsageError, match="convert_attribute=False"):
        trtscatter.fix(tmp_path / "a.onnx", tmp_path / "b.onnx", verify=False)
