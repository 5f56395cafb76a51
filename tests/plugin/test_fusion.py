"""Message passes under `--strategy plugin`: in stock onnxruntime and in the real layers, against PyTorch."""

import io
from collections import Counter

import numpy as np
import onnx
import pytest
import torch

import trtscatter
from tests.plugin.driver import run_model
from tests.plugin.oracle import assert_same, draw_messages, expected_messages
from tests.plugin.test_strategy import fixed, in_stock_onnxruntime, parsed

ORDER, MESSAGES = "TrtScatterOrder", "TrtScatterMessages"
NAMES = ["data", "indices", "rows", "sources", "weights"]


def layer(reduction="add", kind="float"):
    return parsed(f"""
        ({kind}[n, 6] data, int64[e] indices, {kind}[m, 6] rows, int64[e] sources, {kind}[e, 1] weights)
        => ({kind}[n, 6] output) {{
            gathered = Gather (rows, sources)
            messages = Mul (gathered, weights)
            axes = Constant <value_ints = [1]> ()
            points = Unsqueeze (indices, axes)
            output = ScatterND <reduction = "{reduction}"> (data, points, messages)
        }}""")


def layer_inputs(value_type=np.float32, edges=90):
    arrays = draw_messages(np.random.default_rng(0), 7, 6, 5, edges, (edges, 1), value_type)
    return dict(zip(NAMES, arrays, strict=True))


def operators(model):
    return Counter(node.op_type for node in model.graph.node)


def outputs_of_both(driver, model, inputs):
    return in_stock_onnxruntime(model, inputs), list(run_model(driver, model, inputs).values())


@pytest.mark.parametrize(
    ("reduction", "kind", "value_type"),
    [("add", "float", np.float32), ("add", "float16", np.float16), ("max", "float", np.float32)],
)
def test_bad_and_negative_indices_on_both_sides(host_driver, reduction, kind, value_type):
    model = fixed(layer(reduction, kind), unchecked=True)
    assert (operators(model)[ORDER], operators(model)[MESSAGES], operators(model)["Mul"]) == (1, 1, 0)
    assert not any(node.op_type == "Gather" and "rows" in node.input for node in model.graph.node)
    assert fixed(model) == model
    for edges in (90, 0):
        inputs = layer_inputs(value_type, edges)
        for [output] in outputs_of_both(host_driver, model, inputs):
            assert_same(output, expected_messages(*inputs.values(), reduction=reduction))


def test_an_index_stated_to_be_sorted_is_not_sorted_again(host_driver):
    model = fixed(layer(), sorted_inputs=["indices"], unchecked=True)
    assert (operators(model)[ORDER], operators(model)[MESSAGES]) == (0, 1)
    inputs = layer_inputs()
    inputs["indices"].sort()
    for [output] in outputs_of_both(host_driver, model, inputs):
        assert_same(output, expected_messages(*inputs.values(), reduction="add"))


def test_an_empty_batch_runs_in_onnxruntime():
    model = fixed(
        parsed("""(float[k, 5, 2] x, int64[9] s, float[k, 9, 1] w, int64[1, 9, 1] t)
        => (float[k, 5, 2] output) {
            gathered = Gather <axis = 1> (x, s)
            messages = Mul (gathered, w)
            shape = Shape (messages)
            index = Expand (t, shape)
            output = ScatterElements <axis = 1, reduction = "add"> (x, index, messages)
        }""")
    )
    assert operators(model)[MESSAGES] == 1
    x, w, s = np.zeros((0, 5, 2), "f"), np.zeros((0, 9, 1), "f"), np.arange(9) % 5
    assert_same(in_stock_onnxruntime(model, {"x": x, "s": s, "w": w, "t": s.reshape(1, 9, 1)})[0], x)


def test_bad_sources_are_counted():
    inputs = layer_inputs()
    inputs["indices"] %= 7
    _, counts = in_stock_onnxruntime(fixed(layer(), report_bad_indices=True), inputs)
    assert counts.sum() == np.count_nonzero((inputs["sources"] < -5) | (inputs["sources"] >= 5)) > 0


@pytest.mark.parametrize("target", ["10.3", "11.4"])
def test_a_tensorrt_without_the_library_refuses_it(target):
    trt = pytest.importorskip("tensorrt_rtx")
    logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network()
    parser = trt.OnnxParser(network, logger)
    assert not parser.parse(fixed(layer(), target).SerializeToString())
    words = "load_the_trtscatter_plugin_library" if target == "11.4" else "Plugin not found"
    assert words in str(parser.get_error(0))


def test_a_wrong_layer_does_not_validate():
    wrong = fixed(layer())
    node = next(node for node in wrong.graph.node if node.op_type == MESSAGES)
    next(found for found in node.attribute if found.name == "reduction").s = b"mean"
    assert trtscatter.validate(layer(), fixed=wrong, target="10.16").stage("fixed").status == "failed"


def summed(messages, target, bins, dim=0):
    shape = [1] * messages.dim()
    shape[dim] = -1
    out = messages.new_zeros([bins if d == dim else size for d, size in enumerate(messages.shape)])
    return out.scatter_add(dim, target.view(shape).expand_as(messages), messages)


FIXED_TARGETS = torch.arange(40) * 7 % 9
# x [9, 6], w [40, 2], source and target [40]; then the orders and the message passes that it should take.
MODELS = {
    "no weights": (lambda x, w, s, t: summed(x[s], t, 9), 1, 1),
    "heads": (lambda x, w, s, t: summed(x.view(9, 2, 3)[s] * w[..., None], t, 9), 1, 1),
    "stored rows": (lambda x, w, s, t: summed(w[:, :1] * w.repeat(1, 2), t, 9), 1, 1),
    "a weight for each column": (lambda x, w, s, t: summed(x[s] * w.repeat(1, 3), t, 9), 1, 1),
    "weights of the nodes": (lambda x, w, s, t: summed(x[s] * x[:, :1][t], t, 9), 1, 1),
    "one weight": (lambda x, w, s, t: summed(x[s] * w[:1, :1], t, 9), 1, 1),
    "two lookups": (lambda x, w, s, t: summed(x[t[:20]][s] * w[:, :1], t, 9), 1, 1),
    "batch": (lambda x, w, s, t: summed(x.view(2, 9, 3)[:, s] * w[None, :, :1], t, 9, 1), 1, 1),
    "outer product": (
        lambda x, w, s, t: summed((w[:, 0].view(2, 5, 4, 1) * x[:8].view(2, 1, 4, 6)).view(40, 6), t, 9),
        1,
        1,
    ),
    "constant targets": (lambda x, w, s, t: summed(x[s] * w[:, :1], FIXED_TARGETS, 9) + t[0], 0, 1),
    "three layers": (
        lambda x, w, s, t: summed(summed(summed(x[s], t, 9)[:, :4][s] * w[:, :1], t, 9).relu()[s], t, 9),
        1,
        3,
    ),
    "degrees": (lambda x, w, s, t: summed(x[s], t, 9) * summed(w[:, 0][s], t, 9)[:, None], 1, 2),
    "counts": (lambda x, w, s, t: summed(torch.ones_like(w), t, 9), 0, 0),
    "two whole rows": (lambda x, w, s, t: summed(x[s] * x[t], t, 9), 0, 0),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.one_in(3)
def test_pytorchs_forms(host_driver, name):
    forward, orders, passes = MODELS[name]
    generator = torch.Generator().manual_seed(0)
    floats = [torch.randn(shape, generator=generator) for shape in ((9, 6), (40, 2))]
    arguments = (*floats, *torch.randint(9, (2, 40), generator=generator))
    module = type("Net", (torch.nn.Module,), {"forward": lambda _, *given: forward(*given)})()
    torch.onnx.export(module, arguments, file := io.BytesIO(), input_names=list("xwst"), dynamo=False)
    original = onnx.load_from_string(file.getvalue())
    inputs = dict(zip("xwst", (argument.numpy() for argument in arguments), strict=True))
    inputs = {value.name: inputs[value.name] for value in original.graph.input}

    model = fixed(original, inputs=inputs)
    assert (operators(model)[ORDER], operators(model)[MESSAGES]) == (orders, passes)
    for [output] in outputs_of_both(host_driver, model, inputs):
        np.testing.assert_allclose(output, forward(*arguments), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("deterministic", "layers"), [(False, {"TrtScatter": 2}), (True, {ORDER: 1, MESSAGES: 2})]
)
def test_stored_updates_share_an_order_where_each_would_sort(deterministic, layers):
    model = parsed("""(float[5, 3] data, int64[9, 1] indices, float[9, 3] a, float[9, 3] b)
        => (float[5, 3] output) {
        once = ScatterND <reduction = "add"> (data, indices, a)
        output = ScatterND <reduction = "add"> (once, indices, b)
    }""")
    found = operators(fixed(model, deterministic=deterministic))
    assert {name: count for name, count in found.items() if name.startswith("Trt")} == layers
