"""The table's column for TensorRT-RTX against the real parser and builder, and reading a target's name."""

import onnx
import pytest

from tests.rules.example import (
    cache,
    calling_a_function,
    loop,
    max_pool,
    overloaded,
    scatter,
    scatter_nd,
    top_k,
    unary,
)
from tests.support.graphs import parse
from tests.support.judges import rtx_refusal
from trtscatter.errors import UsageError
from trtscatter.target import RTX, parse_target

ONNX_NAMES = {"float32": "float", "float64": "double", "float8_e5m2": "float8e5m2"}
AXES = "axes = Constant<value=int64[1]{0}>()"
PROBES = {
    "elements reduction": (scatter(reduction="add"), RTX.elements_reduction != "refused"),
    "nd reduction": (scatter_nd(reduction="add"), RTX.nd_reduction != "refused"),
    "spelled none": (scatter_nd(reduction="none"), RTX.takes_spelled_none),
    "long index": (scatter("4", "5"), not RTX.asserts_index_size),
    "cache": (cache("linear"), RTX.has_tensor_scatter),
    "cumsum": (
        unary("axis = Constant<value=int32{0}>()  out = CumSum(x, axis)", "int32[4]", "int32[4]"),
        RTX.has_fast_integer_cumsum,
    ),
    "reduce": (unary(f"{AXES}  out = ReduceMax(x, axes)", "int32[4]", "int32[1]"), RTX.has_integer_reduce),
    "reduce axes": (
        unary(
            f"{AXES}  most = ReduceMax(x, axes)  n = Constant<value=int64[1]{{6}}>()  out = Reshape(most, n)",
            "float[4,6]",
            "float[6]",
        ),
        RTX.reads_reduce_axes_input,
    ),
    "nonzero": (unary("out = NonZero(x)", after="int64[1,n]"), RTX.takes_nonzero),
    "function": (calling_a_function(), RTX.takes_local_functions),
    # It builds only because the second body, which has no layer, is never read.
    "overload": (overloaded("y = Det(x)"), not RTX.reads_function_overloads),
    "varying loop": (loop("part = Slice(x, zero, at)"), RTX.takes_varying_loop_shapes),
    "steady loop": (loop("part = Gather(x, at)"), True),
    "pool indices": (max_pool("out, where"), RTX.has_max_pool_indices),
    "largest k": (top_k(RTX.largest_top_k), True),
    "larger k": (top_k(RTX.largest_top_k + 1), False),
    "opset": (scatter(opset=RTX.highest_opset), True),
}


@pytest.mark.parametrize("probe", PROBES)
def test_rtx_does_what_the_table_says(probe):
    model, builds = PROBES[probe]
    assert (rtx_refusal(model) is None) == builds


@pytest.mark.parametrize(
    "name", sorted(RTX.scatter_types | {"uint8", "int16", "uint32", "string", "float8_e5m2"})
)
def test_rtx_takes_the_types_of_the_table(name):
    dtype = ONNX_NAMES.get(name, name)
    gather = parse(f"g ({dtype}[4] x, int64[3] at) => ({dtype}[3] out) {{ out = GatherElements(x, at) }}")
    assert (rtx_refusal(scatter(dtype=dtype)) is None) == (name in RTX.scatter_types)
    assert (rtx_refusal(gather) is None) == (name in RTX.gather_types)
    cast = unary("out = Cast<to=1>(x)", f"{dtype}[4]")
    assert (rtx_refusal(cast) is None) == (name not in RTX.refused_io_types)


def test_rtx_has_no_importer_for_the_missing_operators():
    trt = pytest.importorskip("tensorrt_rtx")
    log = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(log)
    network = builder.create_network()
    parser = trt.OnnxParser(network, log)
    known = {schema.name for schema in onnx.defs.get_all_schemas_with_history() if schema.since_version <= 29}
    standard = {name for name in known if onnx.defs.has(name)}
    # The importers of these ask for a plugin that TensorRT-RTX lacks.
    plugins = {"CausalConvWithState", "DFT", "LinearAttention", "RoiAlign"}
    assert {
        name for name in standard if not parser.supports_operator(name)
    } | plugins == RTX.missing_operators


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("10.10", "10.10"),
        (" TensorRT-10.7 ", "10.7"),
        ("8.6.1.6", "8.6"),
        ("TensorRT-RTX", "rtx"),
        ("v9.3", "9.3"),
    ],
)
def test_names(text, name):
    assert parse_target(text).name == name


@pytest.mark.parametrize("text", ["8.4", "10", "latest", 10.1])
def test_bad_names(text):
    with pytest.raises(UsageError, match="target"):
        parse_target(text)


def test_an_entry_holds_until_the_next():
    spelled = [parse_target(name).takes_spelled_none for name in ("9.3", "10.0", "10.8", "10.9", "10.10")]
    assert spelled == [True, False, False, True, True]
    assert vars(parse_target("12.4")) == vars(parse_target("11.4")) | {"version": (12, 4)}
