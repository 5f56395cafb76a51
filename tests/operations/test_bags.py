"""The loops that both exporters write for `embedding_bag`, against PyTorch."""

import functools

import numpy as np
import onnx
import pytest

import trtscatter
from tests.operations.checking import exported, repaired, torch
from tests.support.graphs import all_nodes, count_nodes
from tests.support.judges import run_onnxruntime, run_strictly
from tests.support.oracle import assert_close

bag = torch.nn.functional.embedding_bag
LARGEST = {"table": [9, 3], "words": [90], "offsets": [12], "weights": [90]}


def sample(seed, words=40, bags=6, dtype=np.float32):
    """The offsets end at the number of words, and leave some bags empty."""
    random = np.random.default_rng(seed)
    inner = np.sort(random.choice(random.integers(0, words + 1, 3), bags - 1))
    return {
        "table": random.normal(size=(9, 3)).astype(dtype),
        "words": random.integers(0, 9, words),
        "offsets": np.array([0, *inner, words]),
        "weights": random.normal(size=words).astype(dtype),
    }


def weighted(table, words, offsets, weights):
    return [bag(words, table, offsets, mode="sum", per_sample_weights=weights)]


def plain(table, words, offsets, weights):
    others = [("mean", False), ("max", False), ("mean", True), ("max", True)]
    found = [bag(words, table, offsets, mode=mode, include_last_offset=last) for mode, last in others]
    return found + weighted(table, words, offsets, weights)


def padded(table, words, offsets, weights):
    return [
        bag(words, table, offsets, mode="mean", padding_idx=2),
        bag(words, table, offsets, mode="max", padding_idx=-1, include_last_offset=True),
        bag(words, table, offsets, mode="sum", padding_idx=0, per_sample_weights=weights),
    ]


@functools.cache
def model_of(function, dynamo, opset=20, dtype=np.float32):
    return exported(function, sample(0, dtype=dtype), dynamo=dynamo, opset=opset, dynamic=True)


@pytest.mark.parametrize(
    ("function", "dynamo", "opset", "target", "dtype"),
    [
        (plain, True, 20, "rtx", np.float32),
        (padded, True, 20, "rtx", np.float32),
        (plain, False, 18, "10.7", np.float16),
        (plain, False, 17, "rtx", np.float32),
        (plain, False, 11, "8.6", np.float32),
    ],
)
@pytest.mark.one_in(2)
def test_it_equals_embedding_bag(function, dynamo, opset, target, dtype):
    built = sample(0) if target == "rtx" else None
    model = model_of(function, dynamo, opset, dtype)
    fixed = repaired(model, target, max_shapes=LARGEST, builds_with=built, verify=opset != 18)
    assert not any(node.op_type == "Loop" or "Sequence" in node.op_type for node in all_nodes(fixed.graph))
    for seed, (words, bags) in enumerate([(90, 11), (2, 5), (30, 1)]):
        arrays = sample(seed, words, bags, dtype)
        tensors = [torch.tensor(x).float() if x.dtype == dtype else torch.tensor(x) for x in arrays.values()]
        for actual, wanted in zip(run_strictly(fixed, arrays), function(*tensors), strict=True):
            assert_close(actual, wanted.numpy().astype(dtype))


@pytest.mark.parametrize(("dynamo", "opset"), [(True, 20), (False, 17)])
def test_weighted_bags_are_one_layer_of_the_plugin(dynamo, opset):
    report = trtscatter.fix(model_of(weighted, dynamo, opset), target="10.7", strategy="plugin")
    fixed, arrays = report.fixed_model, sample(1)
    assert report.ok and report.stage("fixed").status == "passed"
    (layer,) = (node for node in fixed.graph.node if node.domain)
    assert layer.op_type == "TrtScatterMessages"
    assert {n.op_type for n in fixed.graph.node if "table" in n.input} <= {"TrtScatterMessages", "Shape"}
    assert_close(run_onnxruntime(fixed, arrays)[0], weighted(*map(torch.tensor, arrays.values()))[0].numpy())


@pytest.mark.parametrize(
    ("dynamo", "opset", "strategy"), [(True, 20, "native"), (False, 17, "native"), (False, 17, "plugin")]
)
def test_each_bad_word_is_counted_once_and_reads_zeros(dynamo, opset, strategy):
    options = {"strategy": strategy, "max_shapes": LARGEST, "report_bad_indices": True, "verify": False}
    fixed = trtscatter.fix(model_of(weighted, dynamo, opset), target="10.16", **options).fixed_model
    arrays = sample(1)
    arrays["weights"][[0, 17, 39]], clean = 0, arrays["weights"].copy()
    [wanted] = weighted(*map(torch.tensor, arrays.values()))
    arrays["words"][[0, 17, 39]] = 9, -10, 2**32
    arrays["words"][1:9] -= 9
    actual, counts = run_onnxruntime(fixed, arrays | {"weights": clean})
    assert counts.tolist() == [3]
    assert_close(actual, wanted.numpy())


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_batch_of_one_bag(dynamo):
    def one(table, words):
        return bag(words[None], table, mode="max")

    arrays = {name: sample(0)[name] for name in ("table", "words")}
    fixed = repaired(exported(one, arrays, dynamo=dynamo))
    assert count_nodes(fixed, "Loop") == 0
    assert_close(run_strictly(fixed, arrays)[0], one(*map(torch.tensor, arrays.values())).numpy())


def test_generated_offsets_fit_selected_words():
    def selected(table, words, offsets, weights):
        return bag(words[weights > 0], table, offsets, mode="mean")

    arrays = sample(0) | {"offsets": np.array([0, 2, 5])}
    repaired(exported(selected, arrays, dynamo=False, opset=17), "10.7", verify=True)


def test_a_loop_may_carry_its_values_in_the_other_order():
    """The exporter takes their order from a set of strings, so each process has its own."""
    model = onnx.ModelProto.FromString(model_of(padded, True, 20, np.float32).SerializeToString())
    for loop in (node for node in all_nodes(model.graph) if node.op_type == "Loop"):
        body = loop.attribute[0].g
        for values in (loop.input, loop.output, body.input, body.output):
            values.extend([values.pop(), values.pop()])
    fixed, arrays = repaired(model, max_shapes=LARGEST), sample(1)
    assert count_nodes(fixed, "Loop") == 0
    for actual, wanted in zip(
        run_strictly(fixed, arrays), padded(*map(torch.tensor, arrays.values())), strict=True
    ):
        assert_close(actual, wanted.numpy())


def test_the_exported_file_is_not_taken_for_right():
    arrays, model = sample(0), model_of(plain, False, 17)
    saved = plain(*map(torch.tensor, arrays.values()))
    outputs = {value.name: x.numpy() for value, x in zip(model.graph.output, saved, strict=True)}
    report = trtscatter.fix(model, target="10.7", inputs=[arrays], outputs=[outputs], max_shapes=LARGEST)
    assert report.stage("expected").status == "passed"
    assert sum(found.code == "TS314" and found.repaired for found in report.findings) == 4
    assert np.isinf(run_onnxruntime(model, arrays)[1]).any()


@pytest.mark.parametrize(
    ("dynamo", "op_type", "change"),
    [
        (False, "ReduceSum", "ReduceProd"),
        (False, "Mul", "Add"),
        (True, "Equal", "Greater"),
        (True, "Less", "LessOrEqual"),
        (True, "Add", "Mul"),
    ],
)
def test_another_loop_stays(dynamo, op_type, change):
    model = onnx.ModelProto.FromString(model_of(weighted, dynamo, 20 if dynamo else 17).SerializeToString())
    (loop,) = (node for node in model.graph.node if node.op_type == "Loop")
    next(node for node in all_nodes(loop.attribute[0].g) if node.op_type == op_type).op_type = change
    report = trtscatter.fix(model, target="rtx", verify=False)
    assert count_nodes(report.fixed_model, "Loop") == 1
    assert [found.repaired for found in report.findings if found.code == "TS114"] == [False]
