"""Extremes, rankings, clamps and activations of tensors with a NaN, against eager PyTorch."""

import itertools
import math

import numpy as np
import onnx
import pytest
import torch
from torch.nn import functional

import trtscatter
from tests.pytorch.journey import assert_equals_eager, is_flagged, module_of, travel
from tests.support.judges import run_onnxruntime, run_strictly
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


def test_a_nan_in_float64_outlives_the_engines_narrowing_of_constants(tmp_path):
    x, most = torch.tensor([[1, 2], [math.nan, 3]], dtype=torch.float64), np.finfo(np.float32).max
    trtscatter.export(module_of(lambda x: x.amax(1)), x.nan_to_num(), path := tmp_path / "m.onnx")
    model = onnx.load(path)
    for tensor in (node.attribute[0].t for node in model.graph.node if node.op_type == "Constant"):
        if tensor.data_type == onnx.TensorProto.DOUBLE:
            tensor.raw_data = np.clip(onnx.numpy_helper.to_array(tensor), -most, most).tobytes()
    np.testing.assert_array_equal(run_onnxruntime(model, {"x": x.numpy()})[0], x.amax(1))


def _operators(path):
    return {node.op_type for node in onnx.load(path).graph.node}


def _layers(x):
    activations = [
        functional.relu,
        functional.relu6,
        functional.hardtanh,
        functional.hardsigmoid,
        functional.celu,
    ]
    image = x.view(1, 7, -1, 3)
    return [
        *(activation(x) for activation in activations),
        functional.max_pool1d(x, 2, 1),
        functional.max_pool2d(image, 3, 2, 1, ceil_mode=True),
        functional.max_pool2d(image.relu(), 2, dilation=2),
        functional.max_pool3d(image, 2),
        functional.adaptive_max_pool2d(image, (7, 1)),
        *(x.topk(2)[0], x.topk(2, largest=False)[0], x.sort()[0], x.sort(stable=True, descending=True)[0]),
        x.gather(1, x.topk(1)[1]),
    ]


def _repaired_layers(x, index):
    return torch.zeros(2).index_add(0, index, index.float()), *_layers(x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_the_layers_of_a_repaired_model_keep_a_nan(tmp_path, dtype):
    module, rows, index = module_of(_repaired_layers), _all_rows(dtype), torch.tensor([0, 1, 1])
    example = torch.randperm(rows.numel(), generator=torch.Generator().manual_seed(0)).view(-1, 3) / 64 - 8
    travel(module, {"x": example.to(dtype), "index": index}, [], path := tmp_path / "m.onnx")
    # Few enough that most windows hold none.
    sparse = example.to(dtype).masked_fill(example % 0.5 == 0, math.nan)
    # onnxruntime pools a window of -inf to the least finite number.
    for x, judge in ((rows, run_strictly), (sparse, run_strictly), (sparse, run_onnxruntime)):
        assert_equals_eager(path, module, {"x": x, "index": index}, judge)


@pytest.mark.parametrize("target", ["rtx", "8.6"])
def test_a_nan_ranks_first_among_selected_rows(tmp_path, target):
    def forward(x, mask):
        rows = x[mask].relu()
        return *rows.topk(2), *rows.topk(3, largest=False), rows.sum()

    module, path = module_of(forward), tmp_path / "model.onnx"
    x, mask = torch.tensor([1.0, 9, 3, 7, 5]), torch.tensor([True, False, True, True, False])
    trtscatter.export(module, (x, mask), path, target=target)
    for row in (0, 1):
        broken = x.clone()
        broken[row], broken[2] = math.nan, math.inf
        assert_equals_eager(path, module, {"x": broken, "mask": mask}, run_strictly)


def test_nothing_is_added_for_integers_or_what_is_proved_a_number(tmp_path):
    def forward(x, index):
        ranked = index.max(), index.clamp(min=0), index.float().argmax(), (x > 0).float().amax(1)
        return *ranked, torch.zeros(3).index_add(0, index, (index - 1.0).relu())

    trtscatter.export(module_of(forward), (torch.randn(2, 4), torch.arange(3)), path := tmp_path / "m.onnx")
    assert _operators(path).isdisjoint({"IsNaN", "Tanh"})


def test_layers_stay_in_a_model_that_needs_no_repair_or_is_unchecked(tmp_path):
    def plain(x):
        return functional.max_pool1d(functional.relu6(x.relu()), 4)

    def repaired(x, index):
        return torch.zeros(3, 1).index_add(0, index, plain(x))

    x, path = torch.randn(3, 4), tmp_path / "m.onnx"
    trtscatter.export(module_of(plain), x, path)
    assert _operators(path).isdisjoint({"IsNaN", "Tanh"})
    trtscatter.export(module_of(repaired), (x, torch.arange(3)), path, unchecked=True)
    assert _operators(path).isdisjoint({"IsNaN", "Tanh"})


def test_quantised_layers_stay(tmp_path):
    def forward(x, weight, index):
        x, weight = (torch.fake_quantize_per_tensor_affine(each, 0.1, 0, -128, 127) for each in (x, weight))
        return torch.zeros(3, 2).index_add(0, index, (x @ weight + 1).relu())

    inputs = torch.randn(3, 4), torch.randn(4, 2), torch.arange(3)
    trtscatter.export(module_of(forward), inputs, path := tmp_path / "m.onnx")
    assert "Tanh" not in _operators(path)


def test_an_activation_still_fuses_into_the_layer_before_it(tmp_path):
    weights = torch.randn(16, 16, 3, 3) / 12, torch.randn(16, 16) / 4

    def forward(x, index):
        x = functional.conv2d(functional.conv2d(x, weights[0]).relu(), weights[0]).mean((2, 3))
        return torch.zeros(3, 16).index_add(0, index, functional.relu6(x @ weights[1]) @ weights[1])

    inputs = torch.randn(4, 16, 32, 32), torch.tensor([0, 1, 1, 2])
    trtscatter.export(module_of(forward), inputs, path := tmp_path / "m.onnx", target="rtx")
    kept, plain = onnx.load(path), onnx.load(path)
    tanhs = {node.output[0] for node in kept.graph.node if node.op_type == "Tanh"}
    zeros = {node.output[0] for node in kept.graph.node if tanhs.intersection(node.input)}
    for node in plain.graph.node:
        if zeros.intersection(node.input):
            node.op_type = "Identity"
            del node.input[1]
    assert len(zeros) == 2
    assert plan_cost(kept, {}).kernels == plan_cost(plain, {}).kernels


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
