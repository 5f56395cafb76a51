"""Names, options, and what stays as it was."""

import copy

import onnx
import pytest
import torch
from onnxscript import opset18

import trtscatter
from tests.pytorch.journey import assert_equals_eager, codes, module_of, shape, travel


def signature(path):
    graph = onnx.load(path).graph
    return [value.name for value in graph.input], [value.name for value in graph.output]


def test_inputs_keep_the_names_of_forward(path):
    def forward(input, edgeIndex, scale, pair, *rest, extras=None):
        total = input[edgeIndex] * scale + pair[0] - pair[1] + rest[0] * extras["bias"]
        return {"total": total, "input": input, "again": total, "nothing": None}

    x, one = torch.randn(3), torch.randn(1)
    args = (x, torch.tensor([2, 0]), 2.0, (one, one), one + 1)
    trtscatter.export(module_of(forward), args, path, kwargs={"extras": {"bias": one}})
    inputs = ["input", "edgeIndex", "pair_0", "pair_1", "rest_0", "extras_bias"]
    assert signature(path) == (inputs, ["total", "input_out", "again"])


def test_a_last_dict_is_keywords_only_if_it_names_arguments(path):
    x = torch.randn(2)
    trtscatter.export(module_of(lambda batch: batch["a"] + 1), ({"a": x},), path)
    assert signature(path) == (["batch_a"], ["output"])
    trtscatter.export(module_of(lambda a, b=None, c=None: (a - b, c * 2)), (x, {"c": x, "b": x}), path)
    assert signature(path) == (["a", "b", "c"], ["output_0", "output_1"])


def test_one_tensor_given_twice_makes_two_inputs(path):
    x, module = torch.randn(4), module_of(lambda a, b: a - 2 * b)
    trtscatter.export(module, (x, x), path)
    assert_equals_eager(path, module, {"a": torch.randn(4), "b": torch.randn(4)})


def test_the_exporters_options_pass_through(path):
    calls = []

    def relu(x):
        calls.append(x)
        return opset18.Relu(x)

    report = trtscatter.export(
        torch.nn.Sequential(torch.nn.Linear(30, 40), torch.nn.ReLU()).eval(),
        torch.randn(2, 30),
        path,
        input_names=["features"],
        output_names=["scores"],
        dynamic_shapes=({0: "batch"},),
        opset_version=21,
        external_data=True,
        custom_translation_table={torch.ops.aten.relu.default: relu},
        dynamo=True,
    )
    assert (signature(path), shape(path), len(calls)) == ((["features"], ["scores"]), ["batch", 30], 1)
    assert onnx.load(path).opset_import[0].version == 21
    assert report.written == [path.with_name("model.onnx.data"), path]


class Restless(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(5, 3, max_norm=0.5)
        self.norm, self.dropout = torch.nn.BatchNorm1d(3), torch.nn.Dropout()
        self.register_buffer("total", torch.ones(5, 3))
        self.calls, self.history = 0, []

    def forward(self, x, index):
        self.calls += 1
        self.history.append("called")
        self.total.index_add_(0, index, self.dropout(self.norm(x.mul_(2))))
        self.table.weight.data[0].clamp_(min=5) if x.shape[0] == 3 else None
        return self.total


@pytest.mark.parametrize("rows", [4, 3], ids=["buffers", "weights"])
@pytest.mark.parametrize("last", [1, 5], ids=["exported", "refused"])
def test_module_and_inputs_come_back_unchanged(rows, last, path):
    module, x, index = Restless(), torch.randn(rows, 3), torch.tensor([1, 0, 1, last][-rows:])
    module.dropout.eval()
    before, x_before, random_state = copy.deepcopy(module), x.clone(), torch.get_rng_state()
    try:
        report = trtscatter.export(module, (x, index), path)
    except trtscatter.ExportError as error:
        report = error.report
    assert ("TS601" in codes(report)) == (last == 5)
    torch.testing.assert_close(module.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert [part.training for part in module.modules()] == [True, True, True, False]
    assert (module.calls, module.history, vars(module).keys()) == (0, [], vars(before).keys())
    assert torch.equal(x, x_before)
    assert torch.equal(torch.get_rng_state(), random_state)
    if (rows, last) == (4, 1):
        assert (codes(report).count("TS609"), codes(report).count("TS610")) == (2, 1)
        assert signature(path) == (["x", "index", "total"], ["output", "total_out", "x_out"])


@pytest.mark.parametrize("include_self", [True, False])
def test_a_mean_is_not_repaired_again_and_keeps_its_source_line(include_self, path, tmp_path):
    def forward(x, index, src):
        return x.scatter_reduce(0, index, src, "mean", include_self=include_self)

    inputs = {"x": torch.randn(4), "index": torch.tensor([0, 0, 2, 2, 2]), "src": torch.randn(5)}
    for target in ("rtx", "10.7"):
        report = trtscatter.export(module_of(forward), inputs, path, target=target)
        line = forward.__code__.co_firstlineno + 1
        assert {finding.source.line for finding in report.findings if finding.source} == {line}
        again = trtscatter.fix(path, tmp_path / "again.onnx", target=target)
        assert "TS303" not in codes(report) + codes(again)
        assert_equals_eager(tmp_path / "again.onnx", module_of(forward), inputs)
        traces = [entry.value for node in onnx.load(path).graph.node for entry in node.metadata_props]
        assert any(f'test_export.py", line {line}' in trace for trace in traces)


def test_what_the_exporters_optimizer_would_lose(path):
    def forward(x, rows):
        return x.index_put([torch.arange(3)], rows, accumulate=True), x / (x.abs() + 1e-9)

    def draw(x):
        return {"x": x, "rows": torch.randn(3, 2)}

    travel(module_of(forward), draw(torch.randn(3, 2)), [draw(torch.zeros(3, 2))], path)


def test_sequences_and_branches_reach_an_engine(path):
    def forward(x, index):
        a, b = (part + 1 for part in x.chunk(2, 1))
        c, d = (part + 1 for part in x.split([1, 3], 1))
        return torch.cond(x.sum() > 0, lambda: a.index_add(0, index, b), lambda: a * c + d[:, :2])

    def draw(sign):
        return {"x": torch.rand(3, 4) * sign, "index": torch.randint(3, [3])}

    travel(module_of(forward), draw(1), [draw(1), draw(-1)], path, strictly=False)


def test_scalars_empty_indices_and_odd_masks(path):
    def forward(x, value, at, mask, labels):
        zero, none = at * 0, labels[:0]
        picked, doubled = x.clone(), x.clone()
        picked[mask, labels[mask]] = 7
        doubled[mask] = x[mask] * 2
        return [
            value.scatter_add(0, zero, value),
            value.index_add(0, zero, value),
            value.masked_scatter(mask[0], x),
            x[0].scatter(0, at, value),
            x[0].index_fill(0, at, 3),
            x.scatter_add(0, none.view(0, 1), x),
            x.index_add(0, none, x[:0]),
            x.index_put([mask], x[:1]),
            x[:1].masked_scatter(mask[:, None], x),
            picked,
            doubled,
        ]

    def draw(share):
        return {
            "x": torch.randn(5, 3),
            "value": torch.randn(()),
            "at": torch.randint(3, ()),
            "mask": torch.rand(5) < share,
            "labels": torch.randint(3, [5]),
        }

    travel(module_of(forward), draw(0.5), [draw(share) for share in (0, 0.5, 1)], path)


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8])
@pytest.mark.one_in(2)
def test_small_integers_overflow_as_in_pytorch(dtype, path):
    def forward(x, index, src, mask):
        return [
            x.scatter_reduce(0, index, src, "mean", include_self=False),
            x.index_add(0, index, src, alpha=3),
            x.masked_scatter(mask, src),
            x.index_put([mask], src[0], accumulate=True),
        ]

    def draw():
        x, src = (torch.randint(256, [size]).to(dtype) for size in (6, 9))
        return {"x": x, "index": torch.randint(6, [9]), "src": src, "mask": torch.rand(6) < 0.7}

    travel(module_of(forward), draw(), [draw(), draw()], path)


@pytest.mark.full_grid
def test_put_and_an_index_wrapped_by_a_dynamic_size(path):
    def forward(x, index):
        return x.put(index % x.numel(), x[index % x.shape[0], 0], accumulate=True)

    def draw(rows):
        return {"x": torch.randn(rows, 2), "index": torch.randint(-50, 50, [3, 2])}

    travel(module_of(forward), draw(4), [draw(2), draw(7)], path, dynamic_shapes={"x": {0: "rows"}})


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.int8, torch.float32])
@pytest.mark.parametrize("mode", ["trunc", "floor", None])
@pytest.mark.in_turn("mode")
def test_division_of_large_indices_is_exact(mode, dtype, path):
    def forward(x, by):
        return [
            torch.div(x, by, rounding_mode=mode),
            x.clone().div(3, rounding_mode=mode),
            torch.div(100, by, rounding_mode=mode),
            torch.divide(x, -2.5, rounding_mode=mode),
        ]

    def draw():
        most = 100 if dtype in (torch.int8, torch.float32) else 2**30
        by = torch.randint(1, 9, [40]) * torch.tensor([1, -1]).repeat(20)
        return {"x": torch.randint(-most, most, [40]).to(dtype), "by": by.to(dtype)}

    travel(module_of(forward), draw(), [draw()], path)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_point_on_a_cells_edge_falls_as_in_pytorch(dtype, path):
    def forward(x, by):
        cells = torch.div(x, 0.1, rounding_mode="floor"), x // -0.3, x // by
        return [*(cell.long() for cell in cells), x % 0.1, x % by]

    def draw(start):
        by = torch.tensor([0.05, -0.2, 0.7, 0.16], dtype=dtype).repeat(500)
        return {"x": (torch.arange(start, start + 2000) / 100).to(dtype), "by": by}

    # PyTorch's own quotients of halves are inexact from about 1,000 on.
    far = [draw(500_000)] if dtype == torch.float32 else []
    travel(module_of(forward), draw(0), [draw(-1000), *far], path)


def test_bincount_without_a_length_grows_as_in_pytorch(path):
    module = module_of(lambda values: values.bincount())
    report = trtscatter.export(module, torch.tensor([1, 3, 3]), path, target="10.7")
    assert {finding.source.file for finding in report.findings if finding.source} == {__file__}
    assert_equals_eager(path, module, {"values": torch.tensor([9, 0, 9])})


def test_nan_reaches_a_maximum_as_in_pytorch(path):
    module = module_of(lambda x, index, src: x.scatter_reduce(0, index, src, "amax", include_self=False))
    inputs = {"x": torch.randn(3), "index": torch.tensor([0, 0, 0, 2]), "src": torch.randn(4)}
    special = torch.tensor([1, torch.nan, 2, -torch.inf])
    travel(module, inputs, [{**inputs, "src": special}], path)


def test_padded_attention_in_inference_mode(path):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    module, padding = (
        torch.nn.TransformerEncoder(layer, 1).eval(),
        torch.arange(4) >= torch.tensor([[4], [2]]),
    )
    with torch.inference_mode():
        inputs = {"src": torch.randn(2, 4, 8), "src_key_padding_mask": padding}
        assert trtscatter.export(module, inputs, path).ok
    assert torch.backends.mha.get_fastpath_enabled()


@pytest.mark.parametrize(("target", "strategy"), [("8.6", "auto"), ("10.7", "auto"), ("10.7", "plugin")])
def test_other_targets(target, strategy, path):
    def forward(x, index, mask):
        return x.index_reduce(0, index, x, "mean", include_self=False).masked_scatter(mask, x)

    inputs = {"x": torch.randn(5, 2), "index": torch.randint(5, [5]), "mask": torch.rand(5, 2) < 0.5}
    report = trtscatter.export(module_of(forward), inputs, path, target=target, strategy=strategy)
    assert (report.target, report.stage("expected").status) == (target, "passed")
    assert trtscatter.check(path, target=target, build=False).ok


def test_weighted_bags_are_one_layer_that_needs_no_sort(path):
    def forward(table, words, offsets, weights):
        return torch.nn.functional.embedding_bag(
            words, table, offsets, mode="sum", per_sample_weights=weights
        )

    def draw(words, offsets):
        tensors = torch.randn(9, 3), torch.randint(9, (words,)), torch.tensor(offsets), torch.randn(words)
        return dict(zip(("table", "words", "offsets", "weights"), tensors, strict=True))

    module, shapes = module_of(forward), [{0: torch.export.Dim.DYNAMIC}] * 4
    options = {"dynamic_shapes": shapes, "target": "10.16", "strategy": "plugin", "verify": False}
    trtscatter.export(module, tuple(draw(20, [0, 4, 11]).values()), path, **options)
    nodes = onnx.load(path).graph.node
    assert "TrtScatterOrder" not in {node.op_type for node in nodes}
    assert {node.op_type for node in nodes if "table" in node.input} - {"Shape"} == {"TrtScatterMessages"}
    assert_equals_eager(path, module, draw(30, [0, 0, 7, 7, 30]))


def test_as_strided_reads_the_storage_of_a_view(path):
    def windows(x):
        y = x * 2
        turned, cut = y.T.as_strided((4, 3, 4), (1, 8, 4)), y[1:, 1:3].as_strided((3, 3), (4, 1))
        inner = torch.nn.functional.linear(x.view(2, 4, 4), x, x[:, 0]).mT.as_strided((3, 2), (8, 1))
        return turned, cut, inner, y[2:].as_strided((2, 2), (1, 1), 3), (x.T + 1).as_strided((5,), (2,))

    travel(module_of(windows), {"x": torch.rand(8, 4)}, [{"x": torch.rand(8, 4)}], path)
