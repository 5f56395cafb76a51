"""Sizes that `forward` computes in Python come out as Python computes them, at every size."""

import itertools
import math
import operator

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import trtscatter
from tests.pytorch.journey import assert_equals_eager, codes, is_flagged, module_of
from tests.support.judges import rtx_refusal
from trtscatter.pytorch.sizes.integers import Integer
from trtscatter.pytorch.sizes.tabulation import evaluated, grid

FORMULAS = [
    lambda n: -(-n // 8),
    lambda n: (40 - n) // 3 + 400,
    lambda n: (40 - n) % 7 + 2,
    lambda n: sum(divmod(n - 50, -6)) + 400,
    lambda n: math.ceil(0.55 * n),
    lambda n: math.floor(n * 0.29) + 2,
    lambda n: math.trunc((n - 30) * 0.1) + 9,
    lambda n: round(n * 0.35) + round(n / 4) + 2,
    lambda n: math.ceil(n / 7) + math.floor(900 / n),
    lambda n: math.ceil(math.sqrt(n)) + math.floor(n ** (1 / 3)),
    lambda n: n**2 // 500 + 2 ** (n // 200),
]


def test_each_size_of_the_profile_is_pythons(path):
    def forward(x):
        n = x.shape[0]
        return *(x.new_ones(formula(n)) for formula in FORMULAS), torch.arange(0, n * 0.1, 0.1), x * 2

    shapes = {"min_shapes": {"x": [1]}, "max_shapes": {"x": [900]}}
    trtscatter.export(module_of(forward), torch.randn(20), path, target="rtx", **shapes)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for n in range(1, 901):
        lengths = [len(y) for y in session.run(None, {"x": np.zeros(n, np.float32)})]
        assert lengths == [len(y) for y in forward(torch.zeros(n))], n
    assert rtx_refusal(onnx.load(path), {"x": ([1], [20], [900])}, {}) is None


def test_floats_that_meet_tensors_fall_on_pythons_side_of_a_threshold(path):
    def forward(x):
        n, first = x.shape[0], x[0].item()
        tests = [first > 0.1, first <= 0.1, first < 0.7, first >= 0.7, first == 0.1, first != 0.7]
        return (
            x + (torch.arange(n) < n * 0.6),
            x * ((5 - n) % 2.5),
            torch.cat([torch.full([1], test) for test in tests]),
        )

    shapes = {"min_shapes": {"x": [1]}, "max_shapes": {"x": [99]}}
    trtscatter.export(module_of(forward), torch.rand(20), path, target="rtx", **shapes)
    for n, first in ((25, 0.1), (45, 0.7), (8, 0.05), (51, 0.9)):
        assert_equals_eager(path, module_of(forward), {"x": torch.full([n], first)})
    assert rtx_refusal(onnx.load(path), {"x": ([1], [20], [99])}, {}) is None


def test_a_size_with_no_limit_is_checked_past_the_sizes_that_were_proved(path):
    module = module_of(lambda x: x[: math.floor(x.shape[0] * 0.7)].sum())
    assert "TS612" in codes(trtscatter.export(module, torch.randn(20), path, dynamic_shapes=[{0: "n"}]))
    assert not is_flagged(path, x=torch.zeros(2**22))
    assert is_flagged(path, x=torch.zeros(2**22 + 1))


@pytest.mark.parametrize(
    "forward",
    [
        lambda x: x.new_ones(math.ceil(x.shape[0] * 0.1 + x.shape[1] * 0.2)),
        lambda x: torch.nn.functional.interpolate(x[None], scale_factor=0.7),
    ],
    ids=["two sizes", "resize"],
)
def test_a_size_with_no_exact_form_is_refused(forward, path):
    with pytest.raises(trtscatter.ExportError, match="TS612"):
        trtscatter.export(
            module_of(forward), torch.randn(9, 8), path, min_shapes={"x": [4, 4]}, max_shapes={"x": [99, 99]}
        )
    assert not path.exists()


@pytest.mark.parametrize("divide", [operator.floordiv, operator.mod])
def test_division_rounds_down_whatever_the_signs(divide):
    for ranges in itertools.product([(0, 9), (-9, 0), (-9, 9), (3, 7), (-7, -3)], repeat=2):
        graph = torch.fx.Graph()
        nodes = [graph.placeholder(name) for name in "ab"]
        end = graph.output(None)
        result = divide(*(Integer(node, *ends, end) for node, ends in zip(nodes, ranges, strict=True)))
        ((a, b),) = grid(ranges)
        a, b = a[b != 0], b[b != 0]
        found = evaluated(result.operand, dict(zip(nodes, (a, b), strict=True)))
        np.testing.assert_array_equal(found, divide(a.astype(int), b.astype(int)))
        assert result.low <= found.min() <= found.max() <= result.high
