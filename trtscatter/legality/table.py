"""What each TensorRT refuses or misreads, operator by operator. docs/targets.md is written from this table.

A row gives a name, its operators, the releases, the words of its finding, and its condition. Unless it names
another source, it was read in that operator's importer or checker in onnx-tensorrt, in every release up to
`PARSER_READ_TO`. "rtx" was seen in TensorRT-RTX's own parser or builder. An operator without a row is taken
in every form that ONNX allows.

A row whose releases are `BEHAVIOURS` asks `target_table.py`, which holds the facts that lowerings need too.
"""

import functools
from collections.abc import Callable
from typing import Any

from trtscatter.ir import dims
from trtscatter.ir.nodes import behind, operand
from trtscatter.legality import conditions as c
from trtscatter.legality import geometry, value_faults
from trtscatter.legality.limit import FROM_RTX, Effect, Limit, Releases
from trtscatter.legality.use import Use, is_stored
from trtscatter.target_table import NEWEST

BEHAVIOURS = ""
_PARSER, _HEADER, _LIST = "onnx-tensorrt's parser", "NvInfer.h", "NVIDIA's operator list"
_FROM_HEADER: dict[str, Any] = {"source": _HEADER, "read_to": (11, 1)}
_FROM_LIST: dict[str, Any] = {"source": _LIST, "read_to": (11, 1)}
_FROM_PLUGINS: dict[str, Any] = {"source": "NVIDIA's plugins", "read_to": (11, 0)}
_REPORTED = "NVIDIA's issue tracker"
_AS_IN_11: dict[str, Any] = {"read_to": (11, 0)}
_AS_IN_10_15: dict[str, Any] = {"read_to": (10, 15)}


def _row(
    effect: Effect,
    default_code: str,
    name: str,
    operators: str,
    releases: str,
    what: str,
    when: Callable[[Use], object] = lambda _: True,
    **rest: Any,
) -> Limit:
    return Limit(
        name=name,
        operators=frozenset(operators.split()),
        releases=Releases.parse(releases) if releases else None,
        what=what,
        when=when,
        effect=effect,
        **{"code": default_code, "source": _PARSER, **rest},
    )


refuses = functools.partial(_row, Effect.REFUSED, "TS130")
misreads = functools.partial(_row, Effect.MISREAD, "TS320")
doubtful = functools.partial(_row, Effect.DOUBTFUL, "TS320")
slow = functools.partial(_row, Effect.SLOW, "TS321")
unlisted = functools.partial(_row, Effect.UNLISTED, "TS104")


def lacks_types(name: str, operators: str, releases: str, types: str, **rest: Any) -> Limit:
    names = types.split()
    what = f"of {' or '.join(names)}"
    return refuses(
        name, operators, releases, what, lambda u: u.type in names and f"of {u.type}", code="TS104", **rest
    )


def needs_stored(operators: str, releases: str, position: int, role: str, **rest: Any) -> Limit:
    """Return the limit that an operand must be an initializer or a Constant."""
    what, remedy = f"whose `{role}` is no initializer", f"give `{role}` as a constant, and export again"
    when = rest.pop("when", lambda u: u.is_computed(position))
    return refuses("stored operand", operators, releases, what, when, operand=position, remedy=remedy, **rest)


def needs_fixed(operators: str, releases: str, position: int, role: str, **rest: Any) -> Limit:
    """Return the limit that an operand must be known when the engine is built."""
    what, remedy = f"whose `{role}` varies at run time", f"give `{role}` as a constant, and export again"
    return refuses(
        "varying operand", operators, releases, what, lambda u: u.varies(position), remedy=remedy, **rest
    )


ANY = ""
_INTEGERS, _HALVES = "int32 int64", "float16 bfloat16"
_ARITHMETIC = "Abs Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mul Neg Relu Sign Sub"
_ARG = "ArgMax ArgMin"
_SCATTERS = "Scatter ScatterElements ScatterND"
_POOLS, _RECURRENT = "AveragePool LpPool MaxPool", "GRU LSTM RNN"
_QUANTISERS, _RANDOM_LIKE = "DequantizeLinear QuantizeLinear", "RandomNormalLike RandomUniformLike"
# These have had `axes` as an input since opset 18, and the parser reads it from 10.0.
_LATE_REDUCERS = "ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare"
_REDUCERS = f"{_LATE_REDUCERS} ReduceLogSum ReduceSum"
# Given this many operands, each importer takes the last one to be present.
_COUNTING = {
    **dict.fromkeys(["Clip", "Split", "Squeeze", "Trilu"], 2),
    **dict.fromkeys(["Conv", "Dropout", "Gemm", *_QUANTISERS.split()], 3),
    "RotaryEmbedding": 4,
    "Slice": 5,
}
_REFUSED_COORDINATES = ("half_pixel_symmetric", "tf_crop_and_resize")
_SYMMETRIC = "quantise symmetrically, to int8 with a zero point of 0"

# fmt: off
LIMITS = (
    # Every node.
    refuses("missing operator", ANY, BEHAVIOURS, "", c.missing_operator, code="TS110"),
    refuses("rank", ANY, "all", "with a tensor of more than 8 axes", c.high_rank, code="TS131",
            **_FROM_HEADER, remedy="merge neighbouring axes with `reshape` before this step"),
    refuses("volume", ANY, "8.5-10.9", "with a tensor of 2^31 elements or more", c.large_volume, code="TS131",
            source=_HEADER, is_of_builder=True,
            remedy="lower --trt-max-shapes, run on parts of the input, or use TensorRT 10.10 or later"),
    misreads("later attribute", ANY, "8.5-",
             f"with an attribute or operand from after opset {c.LAST_READ_OPSET}", c.later_attribute,
             **_FROM_LIST, remedy=f"export with opset {c.LAST_READ_OPSET} or lower"),
    refuses("untyped output", ANY, "all", "that makes an output without an element type", c.untyped_output,
            code="TS111", remedy="declare the type of that output"),

    # Optional operands and results that are left out by an empty name.
    refuses("empty name", " ".join(_COUNTING), "all", "with an empty name for its last operand",
            lambda u: c.ends_in_empty_name(u) and len(u.node.inputs) == _COUNTING[u.op], **_AS_IN_10_15),
    refuses("empty name", "ConvTranspose", "8.5-10.9", "with an empty name for `B`", c.ends_in_empty_name),
    refuses("empty name", "LayerNormalization", "8.6-9.3", "with an empty name for `B`",
            c.ends_in_empty_name),
    refuses("empty name", "BatchNormalization LayerNormalization MaxPool", "8.5-10.5",
            "with an empty name for its last result", lambda u: not u.node.outputs[-1].name),
    refuses("unnamed results", _RECURRENT, "8.5-10.5", "with an empty result name that its graph has twice",
            c.shares_empty_name),

    # Types.
    refuses("narrow type", ANY, BEHAVIOURS, "", c.foreign_type, code="TS104"),
    refuses("narrow type", ANY, "all", "of uint8", c.uint8_operand, code="TS104"),
    refuses("narrow type", "Cast CastLike Identity", "all", "to a uint8 that is no output of the model",
            c.inner_uint8, code="TS104"),
    refuses("narrow type", "ConstantOfShape", "10.10- rtx", "of uint8", lambda u: u.result_type == "uint8",
            code="TS104"),
    lacks_types("narrow type", f"{_ARITHMETIC} {_ARG} ReduceMax ReduceMin Where", "8.5-", "int8",
                **_FROM_LIST),
    lacks_types("narrow type", "Clip Mod", "all", "int8"),
    refuses("narrow type", "ConstantOfShape", "rtx", "of int8", lambda u: u.result_type == "int8",
            code="TS104", is_of_builder=True),
    refuses("int8 constant", ANY, "rtx", "of an int8 constant", c.stored_int8, code="TS104",
            is_of_builder=True),
    lacks_types("boolean", "ReduceMax ReduceMin", "all", "bool"),
    lacks_types("boolean", "DepthToSpace GridSample Resize SpaceToDepth Upsample", "all", "bool"),
    lacks_types("integer", "Gemm MatMul PRelu ReduceL2 ReduceLogSum ReduceLogSumExp", "all", _INTEGERS),
    lacks_types("integer", "Einsum GridSample Resize", "all", _INTEGERS, **_FROM_LIST),
    lacks_types("integer", "Relu", "all", "int32"),
    lacks_types("integer", "Relu Sign", "8.5-8.6", _INTEGERS),
    lacks_types("integer", _ARG, "8.5", _INTEGERS),
    lacks_types("half", "Range", "all", _HALVES, **_AS_IN_11),
    lacks_types("half", "GlobalLpPool GRU HardSwish LpNormalization LpPool Mish Shrink", "9.0- rtx",
                "bfloat16"),
    lacks_types("half", "InstanceNormalization", "9.0-10.6", "bfloat16"),
    lacks_types("half", "ConvTranspose", "rtx", "bfloat16"),
    lacks_types("half", "STFT", "10.5- rtx", _HALVES, **_AS_IN_11),
    # These importers mix in a float32 constant, which a strongly typed network refuses.
    lacks_types("half", "Celu MeanVarianceNormalization", "9.0- rtx", _HALVES),
    refuses("half", "Gemm", "9.0-", "in half precision with `alpha` or `beta`",
            lambda u: u.type in _HALVES.split() and (u.get("alpha", 1), u.get("beta", 1)) != (1, 1)),
    refuses("half", "IsInf", "9.0-", "in half precision for one sign",
            lambda u: u.type in _HALVES.split() and not (u.get("detect_negative", 1)
            and u.get("detect_positive", 1))),
    refuses("half", "BatchNormalization", "9.0-10.6", "whose parameters have another type than its input",
            lambda u: len({u.type_of(value) for value in u.node.inputs} - {""}) > 1, source="the changelog"),
    refuses("half", "GRU RNN", "9.0-", "in half precision without an initial state",
            lambda u: u.type in _HALVES.split() and not u.has(5), **_AS_IN_10_15),
    refuses("half", "LSTM", "9.0-10.14", "in half precision without both initial states",
            lambda u: u.type in _HALVES.split() and not (u.has(5) and u.has(6))),
    lacks_types("half", "GRU", "9.0-10.1", "float16"),
    misreads("half", "GRU", "10.2-10.3", "in float16: it takes 0 for the 1 of `1 - z`",
             lambda u: u.type == "float16"),
    misreads("half", "Mean", "9.0-", "in half precision: it divides by another number",
             lambda u: u.type in _HALVES.split()),
    refuses("cast", "Cast CastLike", BEHAVIOURS, "", c.refused_cast, code="TS119"),
    unlisted("unlisted", _REDUCERS, BEHAVIOURS, "",
             lambda u: u.fact(0).is_integer and not u.target.has_integer_reduce and f"of {u.type}"),
    unlisted("unlisted", "CumSum", BEHAVIOURS, "",
             lambda u: u.fact(0).is_integer and not u.target.has_fast_integer_cumsum and f"of {u.type}"),

    # Operands that must be constant.
    needs_stored("CumSum", "8.5-10.7", 1, "axis"),
    needs_fixed("CumSum", "10.8-", 1, "axis", **_FROM_HEADER),
    needs_stored("ReduceLogSum ReduceSum", "8.5-", 1, "axes", read_to=(11, 1)),
    needs_stored(_LATE_REDUCERS, "10.0-", 1, "axes", read_to=(11, 1)),
    needs_stored(_REDUCERS, "rtx", 1, "axes",
                 when=lambda u: u.has(1) and not is_stored(behind(operand(u.node, 1), "Identity", "Cast"))),
    needs_stored("Squeeze Unsqueeze", "8.5-10.6", 1, "axes"),
    needs_fixed("Squeeze Unsqueeze", "10.7- rtx", 1, "axes", **_FROM_LIST),
    needs_stored("Slice", "8.5-10.2", 3, "axes"),
    needs_stored("Pad", "10.0-10.3", 3, "axes"),
    needs_stored("TopK", BEHAVIOURS, 1, "K",
                 when=lambda u: u.is_computed(1) and not u.target.takes_computed_k),
    needs_fixed("OneHot", "8.5-", 1, "depth", **_FROM_HEADER),
    misreads("stored operand", "Loop", "9.0-", "with a computed trip count past 2^31: it keeps 32 bits of it",
             lambda u: u.is_computed(0) and (u.fact(0).ints() or [0])[0] > dims.MAX_SIZE, **_AS_IN_10_15),
    needs_stored("Dropout", "all", 2, "training_mode"),
    needs_stored("InstanceNormalization", "8.5-9.3", 1, "scale"),
    needs_stored("InstanceNormalization", "8.5-9.3", 2, "B"),
    needs_stored("STFT", "10.5- rtx", 1, "frame_step", **_AS_IN_11),
    needs_stored("STFT", "10.5- rtx", 2, "window", **_AS_IN_11),
    needs_stored("STFT", "10.5- rtx", 3, "frame_length", **_AS_IN_11),

    # Constants and shapes.
    misreads("integer constant", "Constant", "8.5-9.1",
             "with `value_int` or `value_ints`: it reads them as floats",
             lambda u: u.node.attributes.keys() & {"value_int", "value_ints"}),
    refuses("constant", "Constant", "all", "that is sparse or holds text",
            lambda u: u.node.attributes.keys() & {"sparse_value", "value_string", "value_strings"},
            remedy="store it as a dense tensor of numbers"),
    misreads("partial shape", "Shape", "8.5-9.3", "with `start` or `end`: it gives the whole shape",
             c.partial_shape),
    refuses("bare squeeze", "Squeeze", "8.5-", "of a dynamic shape without `axes`",
            lambda u: c.has_no_axes(u) and any(map(c.is_dynamic, u.shape)),
            remedy="name the axis, as in `x.squeeze(1)`, and export again; or keep each dynamic size above 1 "
            "with --trt-min-shapes"),
    refuses("dynamic eye", "EyeLike", "all", "of a dynamic shape", lambda u: not dims.is_static(u.shape)),
    refuses("read back", ANY, "rtx", "that gives a size from a short part of a long integer tensor",
            c.reads_back_too_much),

    # Moving elements.
    refuses("slice axes", "Slice", "all", "of only the first axes, without `axes`",
            lambda u: u.opset >= 10 and not u.has(3) and u.fact(1).sizes != (u.rank,)
            and dims.is_static(u.fact(1).sizes)),
    refuses("slice axes", "Slice", "8.5-10.8", "with an empty name for `axes`",
            lambda u: len(u.node.inputs) > 3 and not u.has(3)),
    doubtful("far end", "Slice", "10.0- rtx",
             "with an end of -2^63, as `flip` has, on a size like n - 1: their sum overflows",
             c.far_ends, source=FROM_RTX, read_to=NEWEST),
    misreads("uneven split", "Split", "8.5-9.3", "into parts that may be unequal: it drops the remainder",
             c.uneven_split),
    refuses("pad", "Pad", "8.5-10.3", "with negative constant pads", c.negative_pads),
    refuses("pad", "Pad", "8.5-9.3", "with `axes`", lambda u: u.has(3)),
    refuses("pad", "Pad", "8.5-9.3", 'with mode="wrap"', lambda u: u.get("mode") == "wrap"),
    misreads("default triangle", "Trilu", "all", "without `upper`: it keeps the lower triangle",
             lambda u: "upper" not in u.node.attributes, **_AS_IN_11),
    misreads("triangle", "Trilu", "8.5-10.1", "of values that may not be finite: it gives NaN for zero there",
             c.may_not_be_finite),
    lacks_types("triangle", "Trilu", "8.5-10.1", "bool"),
    refuses("triangle", "Trilu", "8.5", "of more than 3 axes", lambda u: u.rank > 3),
    refuses("reverse", "ReverseSequence", "8.5", "of a dynamic batch",
            lambda u: not dims.is_static(u.fact(1).sizes)
            and not dims.is_static([u.shape[u.get("batch_axis", 1)]]),
            remedy="export with a static batch, or use TensorRT 8.6 or later"),

    # Indexing. The rules of these codes say more, and ask for the rewrites.
    refuses("site", _SCATTERS, BEHAVIOURS, "", lambda u: c.reduction(u) == "refused" and "with a reduction",
            code="TS101"),
    misreads("site", _SCATTERS, BEHAVIOURS, "",
             lambda u: c.reduction(u) == "ignored" and "with a reduction: it overwrites", code="TS301"),
    refuses("site", "Scatter ScatterElements", BEHAVIOURS, "with an index longer than the data", c.long_index,
            code="TS102"),
    refuses("site", "ScatterND", BEHAVIOURS, 'with reduction="none"',
            lambda u: u.get("reduction") == "none" and not u.target.takes_spelled_none, code="TS103"),
    refuses("site", _SCATTERS, BEHAVIOURS, "of bool",
            lambda u: u.type == "bool" and u.type not in u.target.scatter_types, code="TS104"),
    refuses("site", "TensorScatter", BEHAVIOURS, "in every form", lambda u: not u.target.has_tensor_scatter,
            code="TS105"),
    refuses("site", _SCATTERS, BEHAVIOURS, "in these types, for NVIDIA's reduction plugin",
            c.refused_by_nvidia_plugin, code="TS109"),
    refuses("coordinates", "GatherND", "all", "whose index has a dynamic last axis",
            lambda u: c.is_dynamic(u.fact(1).sizes[-1]), **_FROM_HEADER,
            remedy="export with the last axis of the index static"),
    refuses("selection", "NonZero", BEHAVIOURS, "in every form", lambda u: not u.target.takes_nonzero,
            code="TS120"),
    refuses("suppression", "NonMaxSuppression", BEHAVIOURS, "in every form",
            lambda u: not u.target.has_non_max_suppression, code="TS140", is_of_builder=True),

    # Ranking.
    refuses("top k", "TopK", BEHAVIOURS, "", c.large_k, code="TS112", is_of_builder=True),
    refuses("top k", "TopK", BEHAVIOURS, "",
            lambda u: u.type not in {"", *u.target.top_k_types} and f"of {u.type}", code="TS112",
            is_of_builder=True),
    refuses("top k", "TopK", BEHAVIOURS, "along an early axis", c.early_axis, code="TS112",
            is_of_builder=True),
    doubtful("rounded top k", "TopK", "8.6", "of integers above 2^24: it ranks them as float32",
             c.rounds_in_float32),
    misreads("integer", _ARG, "8.6-9.2", "of integers that may pass 2^24: it ranks them as float32",
             c.rounds_in_float32),
    refuses("ranked axis", _ARG, "all", "of a tensor with one axis", lambda u: u.rank == 1),
    refuses("ranked axis", _ARG, BEHAVIOURS, "along an early axis", c.early_axis),
    refuses("hardmax", "Hardmax", "9.2- rtx", "of a tensor with one axis",
            lambda u: u.rank == 1 and u.opset >= 13),
    refuses("hardmax", "Hardmax", "9.2-", "along a dynamic axis",
            lambda u: u.opset >= 13 and c.is_dynamic(u.shape[u.get("axis", -1)]), **_FROM_LIST),
    refuses("softmax of a vector", "LogSoftmax Softmax", "rtx", "of a tensor with one axis",
            lambda u: u.rank == 1 and u.opset >= 13),

    # Reductions.
    misreads("axes input", _LATE_REDUCERS, BEHAVIOURS, "with `axes` as an input: it reduces over all axes",
             lambda u: not u.target.reads_reduce_axes_input and c.ignored_axes(u), code="TS307"),
    misreads("no axes", _REDUCERS, "8.5-9.3", "with `noop_with_empty_axes`: it reduces over all axes",
             lambda u: u.get("noop_with_empty_axes") and c.has_no_axes(u)),
    misreads("no axes", "ReduceLogSum ReduceSum", "8.5-9.3", "with empty `axes`: it reduces over none",
             lambda u: u.has(1) and c.has_no_axes(u)),
    misreads("no axes", "ReduceL1 ReduceL2 ReduceLogSum ReduceSumSquare", "10.0- rtx",
             "with `noop_with_empty_axes`: it returns the input as it is",
             lambda u: u.get("noop_with_empty_axes") and len(u.node.inputs) == 1, **_AS_IN_11),
    refuses("no axes", _REDUCERS, "all", "of a scalar",
            lambda u: u.rank == 0 and not u.get("noop_with_empty_axes"), **_FROM_HEADER),
    slow("long loop", "CumSum", "8.5-10.7", f"along more than {value_faults.LONGEST_LOOP:,} elements",
         value_faults.long_loop),
    misreads("twin sums", "CumSum", "10.8-", "of a tensor that another sums differently: it merges the two",
             value_faults.twin_number, source=_REPORTED, read_to=(10, 11)),
    misreads("log sum exp", "ReduceLogSumExp", "10.0-10.14",
             "with `axes` as an input: it reduces over all axes", c.ignored_axes, read_to=(10, 13)),
    misreads("log sum exp", "ReduceLogSumExp", "8.5-",
             "of values that may be large: its exponentials overflow", c.exponential_may_overflow,
             **_AS_IN_11),

    # Arithmetic.
    doubtful("cast of NaN", "Cast CastLike", "8.5-", "of a NaN to an index: it gives 0, which is in range",
             value_faults.casts_nan, source=_REPORTED, read_to=(10, 16)),
    doubtful("dropped NaN", "Clip Max Min", "8.5-", "of a NaN that becomes an index: it drops the NaN",
             value_faults.drops_nan, source=_REPORTED, read_to=(10, 16)),
    refuses("power", "Pow", "8.5-10.7", "with an integer exponent", lambda u: u.fact(1).is_integer),
    refuses("power", "Pow", "8.5-10.11", "of an integer", lambda u: u.fact(0).is_integer,
            source="the changelog", read_to=(10, 11)),
    refuses("power", "Pow", "9.0-10.11", "of two floating-point types",
            lambda u: len({u.type, u.type_of(u.operand(1))} & {"float16", "bfloat16", "float32"}) == 2),
    refuses("infinite bound", "Clip", "8.5-", "with a constant bound that is infinite", c.has_infinite_bound,
            **_FROM_HEADER),
    refuses("floored remainder", "Mod", "all", "of floats without `fmod`",
            lambda u: "float" in u.type and not u.get("fmod")),
    refuses("vector product", "MatMul", "all", "of a vector with a batch of matrices",
            lambda u: u.rank == 1 and any(size != 1 for size in u.fact(1).sizes[:-2][:1])),
    misreads("vector product", "MatMul", "all", "of a vector with a batch of matrices: it drops another axis",
             lambda u: u.rank == 1 and u.fact(1).sizes[0] == 1 and set(u.fact(1).sizes[:-2]) - {1},
             **_AS_IN_10_15),
    refuses("gemm", "Gemm", "all", "of operands that are no matrices",
            lambda u: (u.rank, len(u.fact(1).sizes)) != (2, 2),
            remedy="export with an earlier opset, which writes MatMul"),
    refuses("einsum", "Einsum", "all", "with capital letters",
            lambda u: any(map(str.isupper, u.get("equation")))),
    refuses("einsum", "Einsum", "8.5-8.6", "with an ellipsis or more than two operands",
            lambda u: "." in u.get("equation") or len(u.node.inputs) > 2),
    refuses("einsum", "Einsum", "8.5-10.11", "that takes a diagonal or broadcasts",
            lambda u: c.einsum_diagonal(u) or c.einsum_broadcast(u), source=f"{_LIST} and the changelog",
            read_to=(10, 11)),

    # Convolution and pooling.
    refuses("kernel shape", "Conv", "8.5-10.3", "with computed weights and no `kernel_shape`",
            lambda u: (u.is_computed(1) or u.is_computed(2)) and "kernel_shape" not in u.node.attributes),
    refuses("dynamic kernel", "Conv ConvTranspose", "all", "whose weights have a dynamic shape",
            geometry.has_dynamic_kernel, **_AS_IN_10_15,
            remedy="export with weights of a static shape, or write the step with `unfold` and `matmul`"),
    refuses("uniform bias", "Conv", "rtx", "over one dynamic axis when one number is added to its result",
            c.gets_uniform_bias, is_of_builder=True),
    refuses("spatial axes", f"Conv ConvTranspose {_POOLS}", "all", "over more than 3 axes",
            lambda u: u.rank > 5),
    misreads("output shape", "ConvTranspose", "all",
             "with `output_shape` and `auto_pad`: it ignores the shape", c.ignored_output_shape,
             remedy="give explicit `pads` and `output_padding`"),
    misreads("output shape", "ConvTranspose", "8.5-", "of a dynamic size with `output_shape`: it mispads",
             lambda u: u.get("output_shape") and any(map(c.is_dynamic, u.shape[2:])),
             remedy="give explicit `pads` and `output_padding`"),
    misreads("valid padding", "ConvTranspose", "all",
             'with auto_pad="VALID": it ignores `output_padding` and `output_shape`',
             lambda u: u.get("auto_pad") == "VALID"
             and (any(u.get("output_padding", ())) or u.get("output_shape")), **_AS_IN_10_15),
    misreads("rim bias", "ConvTranspose", "8.5-",
             "with a computed bias and `output_padding`: the added rim gets no bias", geometry.has_bare_rim,
             **_AS_IN_10_15),
    misreads("last window", _POOLS, "all",
             "with `ceil_mode`: it keeps a last window that starts beyond the input",
             geometry.keeps_empty_window, **_FROM_HEADER),
    refuses("pool indices", "MaxPool", BEHAVIOURS, "with indices",
            lambda u: u.has_further_outputs and not u.target.has_max_pool_indices, code="TS113"),
    refuses("window", _POOLS, "all", "with dilations", lambda u: set(u.get("dilations", ())) - {1},
            read_to=(11, 1)),
    refuses("window", "LpPool", "all", "with a `p` other than 1 or 2", lambda u: u.get("p", 2) not in (1, 2)),
    refuses("window", "LpPool", "all", "over one axis", lambda u: u.rank == 3, **_AS_IN_10_15),
    misreads("window", "LpPool", "8.5-9.3", "with `ceil_mode`: it rounds down", lambda u: u.get("ceil_mode")),
    misreads("signed norm", "GlobalLpPool", "8.5-", "with an odd `p`: it takes no absolute values",
             lambda u: u.get("p", 2) % 2 and not c.is_absolute(u)),
    refuses("deformable", "DeformConv", "10.1-", "over 3 axes, or with unequal pads at the two ends",
            lambda u: u.rank > 4 or c.has_unequal_pads(u), read_to=(11, 1)),
    refuses("deformable", "DeformConv", "10.1-", "with a mask and no bias",
            lambda u: u.has(4) and not u.has(3)),
    lacks_types("deformable", "DeformConv", "10.1-", "bfloat16"),
    misreads("deformable", "DeformConv", "10.1-", "over one axis: it reads offsets for two",
             lambda u: u.rank == 3),
    misreads("deformable", "DeformConv", "10.1-",
             "whose strides, pads or dilations differ between the axes: it swaps them",
             lambda u: any(len(set(u.get(name, ()))) > 1 for name in ("strides", "pads", "dilations")),
             **_FROM_PLUGINS),

    # Sampling.
    misreads("sampling mode", "GridSample", "8.5-", "with a mode of opset 20: it samples the nearest element",
             lambda u: u.get("mode") in ("linear", "cubic"), read_to=(11, 1),
             remedy="export with opset_version=19"),
    refuses("volume sampling", "GridSample", "8.5-", "of other than 4 axes", lambda u: u.rank != 4,
            **_FROM_LIST),
    misreads("sampling ratio", "RoiAlign", "8.5-",
             "without `sampling_ratio`: it takes one sample in each bin",
             lambda u: "sampling_ratio" not in u.node.attributes, **_AS_IN_11),
    doubtful("empty region", "RoiAlign", "8.5-",
             "with an adaptive average and `half_pixel`: a box of no area gives NaN",
             c.may_average_no_samples, **_FROM_PLUGINS),
    lacks_types("half", "RoiAlign", "9.0-", "bfloat16", **_FROM_PLUGINS),
    misreads("resize filter", "Resize", "8.5-9.3", "with `antialias`: it does not filter",
             lambda u: u.get("antialias")),
    refuses("resize filter", "Resize", "10.0- rtx", "with `antialias`", lambda u: u.get("antialias"),
            read_to=(11, 1)),
    refuses("resize filter", "Resize", "all", "with this `coordinate_transformation_mode`",
            lambda u: u.get("coordinate_transformation_mode") in _REFUSED_COORDINATES,
            read_to=(11, 1)),
    refuses("resize filter", "Resize Upsample", "all", "that interpolates along an outer axis",
            lambda u: c.resizes_outer_axes(u) or geometry.changes_outer_size(u)),
    doubtful("resize filter", "Resize", "8.5-",
             "by a scale that gives no whole size: it samples by the ratio of the sizes",
             geometry.has_inexact_scale, **_FROM_HEADER,
             remedy="give `size=` or `recompute_scale_factor=True` to `interpolate`"),
    misreads("aspect ratio", "Resize", "8.5-9.3", "with `keep_aspect_ratio_policy`: it stretches",
             lambda u: u.get("keep_aspect_ratio_policy", "stretch") != "stretch",
             remedy="compute the sizes in the model"),
    refuses("aspect ratio", "Resize", "10.0- rtx", "with `keep_aspect_ratio_policy`",
            lambda u: u.get("keep_aspect_ratio_policy", "stretch") != "stretch", read_to=(11, 1),
            remedy="compute the sizes in the model"),
    misreads("resize axes", "Resize", "8.5-9.3", "with `axes`: it ignores them", c.resizes_listed_axes),
    refuses("resize axes", "Resize", "10.0- rtx", "with `axes` and computed scales",
            lambda u: c.resizes_listed_axes(u) and u.is_computed(2) and not u.has(3), read_to=(11, 1)),
    refuses("resize axes", "Resize", "10.0- rtx", "with `axes` and constant sizes, of a dynamic shape",
            c.resizes_beside_dynamic_axis),

    # Normalisation and training.
    refuses("normalisation", "LayerNormalization", "8.6- rtx", "that returns its statistics",
            lambda u: u.has_further_outputs, read_to=(11, 1)),
    misreads("normalisation", "GroupNormalization", "8.6-10.8",
             "of opset 21: it expects a scale for each group", lambda u: u.opset >= 21),
    misreads("normalisation", "InstanceNormalization", "8.5-8.6", "in float16: it reads its scale as float32",
             lambda u: u.type == "float16"),
    refuses("layer rank", "GroupNormalization InstanceNormalization", "all", "of fewer than 3 axes",
            lambda u: u.rank < 3),
    refuses("layer rank", "InstanceNormalization", "8.5-9.3", "of more than 5 axes", lambda u: u.rank > 5),
    refuses("layer rank", "LRN", "all", "of fewer than 4 axes", lambda u: u.rank < 4, **_FROM_HEADER),
    refuses("response window", "LRN", "all", "with a `size` that is even or above 15",
            lambda u: u.get("size") not in range(1, 16, 2), **_FROM_HEADER),
    refuses("training", "BatchNormalization", "all", "in training mode",
            lambda u: u.get("training_mode") or u.has_further_outputs,
            remedy="call `model.eval()` before the export"),
    refuses("training", "Dropout", "all", "in training mode", lambda u: u.fact(2).uniform,
            remedy="call `model.eval()` before the export"),
    refuses("random type", f"RandomNormal RandomUniform {_RANDOM_LIKE}", "all",
            "in other types than float32 and float16", lambda u: u.get("dtype", 1) not in (1, 10),
            remedy="draw in float32, and cast"),
    refuses("random template", _RANDOM_LIKE, "8.5-10.10", "of an initializer",
            lambda u: is_stored(u.operand(0))),

    # Recurrent layers, attention and signals.
    misreads("batch first", _RECURRENT, "all", "with layout=1: it takes the batch for the sequence",
             lambda u: u.get("layout")),
    refuses("hidden size", _RECURRENT, "all", "without `hidden_size`",
            lambda u: u.get("hidden_size") is None),
    refuses("directions", _RECURRENT, "all", "with other activations in each direction",
            c.differing_directions, read_to=(11, 1), remedy="run the two directions as two layers"),
    refuses("activation", _RECURRENT, "all", "with the activation Affine",
            lambda u: "Affine" in u.get("activations", ()), remedy="write the cell as a loop of plain steps"),
    refuses("coupled gates", "LSTM", "all", "with `input_forget`", lambda u: u.get("input_forget"),
            read_to=(11, 1)),
    refuses("elu", "Elu", "rtx", "after a loop or a recurrent layer, with another such Elu or a later loop",
            c.elu_after_loop, is_of_builder=True),
    refuses("attention", "Attention", "10.14- rtx", "with a cache, `softcap`, further outputs or two masks",
            c.unsupported_attention, **_FROM_LIST),
    refuses("attention", "Attention", "rtx", "in float32 or with heads narrower than 16: it has no kernel",
            c.lacks_attention_kernel),
    refuses("attention", "Attention", "10.14-", "in float32: it builds only fused kernels",
            lambda u: u.type == "float32" and c.lacks_attention_kernel(u) and not u.get("TRT_decomposable"),
            source=f"{_HEADER}, with the types that TensorRT-RTX fuses", read_to=(11, 1)),
    misreads("attention", "Attention", "10.14-10.16", "with `nonpad_kv_seqlen`: it attends to the padding",
             lambda u: u.has(6), **_AS_IN_10_15),
    refuses("complex signal", "STFT", "10.5- rtx", "of a complex signal",
            lambda u: u.rank == 3 and u.shape[2] == 2, **_AS_IN_11),
    refuses("window type", "BlackmanWindow HammingWindow HannWindow", "10.4- rtx",
            "in another type than float32", lambda u: u.get("output_datatype", 1) != 1),

    # Quantisation.
    refuses("zero point", _QUANTISERS, "all", "with a zero point other than 0", c.asymmetric, read_to=(11, 1),
            remedy=_SYMMETRIC),
    refuses("zero point", _QUANTISERS, "rtx", "whose zero point varies at run time",
            lambda u: u.varies(2) and u.type_of(u.operand(2)) != "float8_e4m3fn", remedy=_SYMMETRIC),
    misreads("zero point", "QuantizeLinear", "all", "to uint8: it quantises to int8",
             lambda u: u.result_type == "uint8", **_AS_IN_10_15, remedy=_SYMMETRIC),
    refuses("absent zero point", "DequantizeLinear", "8.5-8.6", "without a zero point",
            lambda u: u.type == "int8" and not u.has(2)),
    refuses("quantised bias", "DequantizeLinear", "all", "of int32", lambda u: u.type == "int32",
            **_FROM_HEADER, code="TS104"),
    refuses("scale", _QUANTISERS, "all", "with a scale that is not positive", c.has_unusable_scale,
            **_AS_IN_10_15, remedy="quantise with positive scales; give a channel of zeros any small one"),
    misreads("channel axis", _QUANTISERS, "8.5-10.14", "by channel without `axis`: it takes axis 0",
             c.quantises_rows_for_columns),
    refuses("blocks", _QUANTISERS, "8.5-9.3", "with `block_size`",
            lambda u: u.get("block_size") and u.fact(1).rank != 1 and dims.product(u.fact(1).sizes) != 1,
            remedy="quantise by tensor or by channel, or use TensorRT 10.0 or later"),
    refuses("odd nibbles", _QUANTISERS, "10.6- rtx", "of an odd number of 4-bit values", c.has_odd_nibbles,
            remedy="pad the tensor to an even number of elements"),

    # Control flow.
    refuses("branch ranks", "If", "8.5-10.3", "whose branches differ in rank", c.branches_differ_in_rank,
            source=_LIST, remedy="make both branches return one rank; for `squeeze(1)`, index with `[:, 0]`"),
    refuses("branch ranks", "If", "10.4- rtx", "whose branches differ in rank, on a condition that varies",
            lambda u: c.branches_differ_in_rank(u) and u.varies(0), **_FROM_HEADER,
            remedy="make both branches return one rank; for `squeeze(1)`, index with `[:, 0]`"),
    refuses("branch sizes", "If", "8.5-10.10", "whose branches differ in size",
            lambda u: c.branches_differ_in_size(u) and u.varies(0), source=f"{_LIST} and {_HEADER}",
            remedy="pad the results of both branches to one shape"),
    doubtful("branch order", "If", "8.5-8.6", "with several outputs: it pairs them in no fixed order",
             lambda u: len(u.node.outputs) > 1 and u.is_computed(0),
             remedy="return one tensor from the branches, or use TensorRT 9 or later"),
    refuses("loop counter", "Loop", "all", "that reads its counter and has no trip count",
            lambda u: c.has_no_trip_count(u) and c.reads_body_input(u, 0)),
    refuses("loop condition", "Loop", "all", "that reads its condition and is given none",
            lambda u: not u.has(1) and u.get("body").inputs[1].uses()),
    misreads("scan length", "Loop", "8.5-10.10",
             "that stacks results and has no trip count: it gives 1,024 rows",
             lambda u: c.has_no_trip_count(u) and c.has_scan_outputs(u),
             remedy="give the loop a fixed number of steps"),
    refuses("scan length", "Loop", "10.11- rtx", "that stacks results and has no trip count",
            lambda u: c.has_no_trip_count(u) and c.has_scan_outputs(u), **_FROM_LIST,
            remedy="give the loop a fixed number of steps"),
    doubtful("early exit", "Loop", "8.5-",
             "that stacks results and may stop early: it gives a row for every step",
             lambda u: c.has_scan_outputs(u) and u.has(1) and not (c.has_no_trip_count(u)
             or c.never_stops_early(u)),
             remedy="count the steps in the loop, and cut the result to that length"),
    refuses("scan axes", "Scan", "all", "along a negative axis",
            lambda u: min([0, *u.get("scan_input_axes", ()), *u.get("scan_output_axes", ())]) < 0,
            **_AS_IN_11),
    refuses("stateless scan", "Scan", "all", "without a state",
            lambda u: len(u.node.inputs) == u.get("num_scan_inputs"), **_AS_IN_11,
            remedy="apply the step to the whole tensor at once"),
)
# fmt: on

# For nodes of other domains that the parser does not know. Standard TensorRT may be given a plugin.
_EXPORT_PLAINLY = "export that step with standard operators; a plugin of your own needs standard TensorRT"
OTHER_DOMAINS = (
    refuses(
        "other domain",
        ANY,
        "rtx",
        "from ONNX's domains for classical models and training",
        lambda u: u.node.domain.startswith("ai.onnx."),
        code="TS110",
        remedy=_EXPORT_PLAINLY,
    ),
    _row(
        Effect.PLUGIN,
        "TS110",
        "custom operator",
        ANY,
        "rtx",
        "of a custom domain, and takes none but NVIDIA's",
        lambda u: not u.node.domain.startswith("ai.onnx."),
        remedy=_EXPORT_PLAINLY,
    ),
)
