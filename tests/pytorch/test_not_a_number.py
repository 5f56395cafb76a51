"""Extremes, clamps and signs of tensors with a NaN, against eager PyTorch."""

import itertools
import math

import onnx
import pytest
import torch
from torch.nn import functional

import trtscatter
from tests.pytorch.journey import assert_equals_eager, is_flagged, module_of, travel
from tests.support.plan_cost import plan_cost


def _extremes(x):
    return [
        *(
            x.max(),
            x.min(),
            x.argmax(),
            x.argmin(),
            x.amax(),
            x.amin(keepdim=True),
            x.amax(1),
            x.amin(0, keepdim=True),
        ),
        *(*x.max(1), *x.min(1, keepdim=True), *x.aminmax(dim=1), x.argmax(1), x.argmin(1)),
        *(x.sign(), x.clamp(-1, 1), x.clamp(min=0), torch.max(x[:, 0], x[:, 1]), x[:, :1].minimum(x)),
    ]


def _all_rows(dtype):
    """Every row of three from the values that a ranking has to tell apart."""
    largest = torch.finfo(dtype).max
    values = [math.nan, math.inf, -math.inf, largest, -largest, 0.5, -2]
    return torch.tensor(list(itertools.product(values, repeat=3)), dtype=dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64], ids=str)
def test_each_extreme_treats_a_nan_as_pytorch_does(tmp_path, dtype):
    rows = _all_rows(dtype)
    example = torch.randperm(rows.numel(), generator=torch.Generator().manual_seed(0)).view(-1, 3).to(dtype)
    fresh = [{"x": x} for x in (rows, rows.flip(0), rows.nan_to_num(3, math.inf, -math.inf))]
    report = travel(module_of(_extremes), {"x": example}, fresh, tmp_path / "model.onnx")
    assert {rewrite.node for rewrite in report.rewrites} == {"node_argmax", "node_argmin"}


@pytest.mark.parametrize("target", ["rtx", "8.6"])
def test_only_a_nan_in_a_selected_row_counts(tmp_path, target):
    def forward(x, mask):
        rows = x[mask]
        return *rows.max(0), rows.argmin(0), rows.min(), rows.sign().sum(0), rows.clamp(min=0).sum(0)

    module, path = module_of(forward), tmp_path / "model.onnx"
    x, mask = torch.tensor([[1.0, -2], [3, 4], [-5, 6], [7, 0]]), torch.tensor([True, False, True, True])
    trtscatter.export(module, (x, mask), path, target=target)
    for row in (1, 2):
        broken = x.clone()
        broken[row, 0] = math.nan
        assert_equals_eager(path, module, {"x": broken, "mask": mask})


def test_nothing_is_added_for_integers_activations_or_what_is_proved_a_number(tmp_path):
    def forward(x, index):
        pooled = functional.max_pool1d(functional.relu6(x.relu()), 2)
        return pooled, index.max(), index.clamp(min=0), index.float().argmax(), (x > 0).float().amax(1)

    trtscatter.export(module_of(forward), (torch.randn(2, 4), torch.arange(3)), path := tmp_path / "m.onnx")
    assert "IsNaN" not in {node.op_type for node in onnx.load(path).graph.node}


def test_a_stated_range_that_rules_out_a_nan_is_checked(tmp_path):
    module, path = module_of(lambda x: x.amax(0)), tmp_path / "model.onnx"
    trtscatter.export(module, torch.rand(3, 2), path, val_range={"x": (0, 1)})
    assert is_flagged(path, x=torch.tensor([[0, 1], [math.nan, 1], [1, 0]]))


def test_it_takes_no_further_kernel_and_stores_no_keys(tmp_path):
    module, x = module_of(lambda x: (x.max(1)[0], (x * 2).argmax(2))), torch.randn(500, 32, 64)
    trtscatter.export(module, x, path := tmp_path / "model.onnx", target="rtx")
    plain = plan_cost(torch.onnx.export(module, (x,), dynamo=True, verbose=False).model_proto, {})
    cost = plan_cost(onnx.load(path), {})
    assert cost.kernels <= plain.kernels
    assert cost.moved_mb <= 1.1 * plain.moved_mb
