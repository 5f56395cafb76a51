"""On the CPU a reduction of nothing gives what PyTorch gives."""

import numpy as np
import pytest

import trtscatter
from tests.support.graphs import parse

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

MODEL = """g (float[N,2] x, int64[1] n) => (float[2] mean, bool[2] some) <int64[1] zero={0}, float low={0}> {
    rows = Slice(x, zero, n, zero)  mean = ReduceMean<keepdims=0>(rows, zero)
    is_set = Greater(rows, low)  ones = Cast<to=7>(is_set)  most = ReduceMax<keepdims=0>(ones, zero)
    some = Cast<to=9>(most) }"""


@pytest.mark.parametrize(("rows", "kept"), [(3, 2), (3, 0), (0, 2)])
def test_a_mean_is_nan_and_any_is_false(rows, kept):
    x = torch.arange(rows * 2.0).reshape(rows, 2)
    outputs = trtscatter.load(parse(MODEL))(x.numpy(), np.array([kept]))
    np.testing.assert_array_equal(outputs["mean"], x[:kept].mean(0))
    np.testing.assert_array_equal(outputs["some"], (x[:kept] > 0).any(0))
