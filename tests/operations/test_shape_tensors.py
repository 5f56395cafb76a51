"""Standard TensorRT computes no shape with a scatter or a OneHot."""

import io
import warnings

import numpy as np
import onnx
import pytest

import trtscatter
from tests.support.graphs import all_nodes, parse
from tests.support.judges import rtx_refusal, run_onnxruntime, run_strictly
from tests.support.legality import illegal_nodes

# Elementwise, select, shuffle, slice, gather and identity layers, which may compute a shape.
ON_THE_HOST = """Add And Cast Concat Constant Div Equal Expand Gather Greater GreaterOrEqual Less
    LessOrEqual Max Min Mul Not Or Reshape Shape Slice Squeeze Sub Transpose Unsqueeze Where"""


def fixed_for(model, target="10.7", **options):
    report = trtscatter.fix(model, target=target, **options)
    assert report.ok, report.findings
    assert {f.repaired for f in report.findings if f.code == "TS118"} == {True}
    nodes = list(all_nodes(report.fixed_model.graph))
    assert not [node.name for node in nodes if node.op_type.startswith(("Scatter", "OneHot", "TrtScatter"))]
    assert {node.op_type for node in nodes if "/trtscatter/" in node.name} <= set(ON_THE_HOST.split())
    assert not illegal_nodes(report.fixed_model, target, model)
    assert trtscatter.check(report.fixed_model, target=target, build=False).ok
    return report.fixed_model


def sized(body, inputs=""):
    """`body` makes the output's two `sizes` from those of `x`."""
    return parse(f"""g (float[h,w] x{inputs}) => (float[a,b] out) {{
        own = Shape(x)  ones = Constant<value_ints=[1, 1]>()  {body}  out = ConstantOfShape(sizes) }}""")


SWAP = "at = Constant<value_ints=[1, 0]>()"
TWICE = "at = Constant<value_ints=[1, -1]>()"
# With the shape that each gives for an input of 3 x 5.
GRAPHS = {
    "elements": (f"{SWAP}  sizes = ScatterElements(ones, at, own)", (5, 3)),
    "nd": ("at = Constant<value=int64[2,1]{1, 0}>()  sizes = ScatterND(ones, at, own)", (5, 3)),
    "last write": (f"{TWICE}  sizes = ScatterElements(ones, at, own)", (1, 5)),
    "sum": (f'{TWICE}  sizes = ScatterElements<reduction="add">(ones, at, own)', (1, 9)),
    "product": (f'{TWICE}  sizes = ScatterElements<reduction="mul">(own, at, own)', (3, 75)),
    "least": (f'{TWICE}  sizes = ScatterElements<reduction="min">(own, at, own)', (3, 3)),
    "computed index": (
        """four = Constant<value_int=4>()  long = Greater(own, four)  at = Cast<to=7>(long)
        sizes = ScatterElements<reduction="add">(ones, at, own)""",
        (4, 6),
    ),
    "chained": (
        f"{SWAP}  half = ScatterElements(ones, at, own)  sizes = ScatterElements(ones, at, half)",
        (3, 5),
    ),
    "computed points": (
        """four = Constant<value_int=4>()  long = Greater(own, four)  flags = Cast<to=7>(long)
        axis = Constant<value_ints=[1]>()  column = Unsqueeze(flags, axis)
        at = Concat<axis=1>(column, column)
        grid = Constant<value=int64[2,2]{1, 1, 1, 1}>()  written = ScatterND(grid, at, own)
        sizes = ReduceSum<keepdims=0>(written, axis)""",
        (4, 6),
    ),
    "one hot": (
        """at = Constant<value_ints=[-2]>()  two = Constant<value_int=2>()  hot = OneHot(at, two, own)
        sizes = Squeeze(hot)""",
        (5, 3),
    ),
}


@pytest.mark.parametrize(("target", "strategy"), [("8.5", "auto"), ("10.7", "builtin"), ("10.7", "plugin")])
@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.one_in(3)
def test_each_form_becomes_shape_arithmetic(name, target, strategy):
    body, shape = GRAPHS[name]
    fixed = fixed_for(sized(body), target, strategy=strategy, max_shapes={"x": [8, 8]})
    assert run_strictly(fixed, {"x": np.ones((3, 5), "f")})[0].shape == shape
    if strategy == "auto":
        assert rtx_refusal(fixed, {"x": [(1, 1), (3, 5), (8, 8)]}) is None


def test_rtx_keeps_it():
    model = sized(GRAPHS["elements"][0])
    assert trtscatter.fix(model, target="rtx").rewrites == []
    assert rtx_refusal(model, {"x": [(1, 1), (3, 5), (8, 8)]}) is None


def test_the_shape_of_a_scatter_is_no_value_of_it():
    model = sized(f"{SWAP}  moved = ScatterElements(ones, at, own)  n = Shape(moved)  sizes = Add(n, ones)")
    assert trtscatter.fix(model, target="10.7").rewrites == []


def test_a_size_from_a_histogram_is_an_error_that_stays():
    body = """zeros = Constant<value_ints=[0, 0]>()
        sizes = ScatterElements<reduction="add">(zeros, bins, weights)"""
    report = trtscatter.fix(sized(body, ", int64[n] bins, int64[n] weights"), target="10.7", verify=False)
    (finding,) = [f for f in report.findings if f.code == "TS118"]
    assert not report.ok and not finding.repaired and "'bins'" in finding.details[-1]


def levels(torch, a, b):
    """As a deformable detection transformer lists its feature maps."""
    sizes = torch.zeros(2, 2, dtype=torch.long)
    for level, image in enumerate((a, b)):
        sizes[level, 0], sizes[level, 1] = image.shape[1], image.shape[2]
    flat = torch.cat([a.flatten(1), b.flatten(1)], 1)
    return flat[:, sizes[0].prod() :].reshape(-1, sizes[1, 0], sizes[1, 1]) * 2


def prompts(torch, a, b):
    """As SAM's decoder repeats its image for each prompt."""
    return a.repeat_interleave(b.shape[1], 0)


@pytest.mark.parametrize("target", ["8.6", "10.7"])
@pytest.mark.parametrize("function", [levels, prompts])
def test_exports_equal_pytorch_at_other_sizes(function, target):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")

    class Net(torch.nn.Module):
        def forward(self, a, b):
            return function(torch, a, b)

    example, file = (torch.ones(3, 8, 6), torch.ones(3, 4, 3)), io.BytesIO()
    axes = {"a": {1: "h", 2: "w"}, "b": {1: "h2", 2: "w2"}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Net(), example, file, dynamo=False, opset_version=17, input_names=["a", "b"], dynamic_axes=axes
        )
    fixed = fixed_for(onnx.load_from_string(file.getvalue()), target)
    a, b = torch.arange(105.0).reshape(3, 5, 7), torch.arange(54.0).reshape(3, 2, 9)
    inputs = {"a": a.numpy(), "b": b.numpy()}
    np.testing.assert_array_equal(run_onnxruntime(fixed, inputs)[0], Net()(a, b))
    assert rtx_refusal(fixed, inputs=inputs) is None
