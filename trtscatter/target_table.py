"""What each TensorRT does, and how that is known. `target.py` reads it, and so does docs/targets.md.

These are the behaviours that rules and lowerings ask about. The limits of single operators are in
`legality/table.py`, which refers to these where both need a fact.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

_MINORS = {8: range(5, 7), 9: range(4), 10: range(17), 11: range(5)}
RELEASES = tuple((major, minor) for major, minors in _MINORS.items() for minor in minors)
OLDEST, NEWEST = RELEASES[0], RELEASES[-1]
# The parser's source was read in each release up to this one, and only in parts for later ones.
PARSER_READ_TO = (10, 10)
MAX_RANK = 8


@dataclass(frozen=True)
class Entry:
    value: Any
    evidence: Literal["ran", "read", "inferred"]


@dataclass(frozen=True)
class Behaviour:
    question: str
    # Each release's entry holds until the next one.
    standard: Mapping[tuple[int, int], Entry]
    rtx: Entry


def _row(question: str, standard: Mapping[tuple[int, int], Entry], rtx: Entry) -> Any:
    return field(metadata={"behaviour": Behaviour(question, standard, rtx)})


def _ran(value: Any) -> Entry:
    """Mark a value as observed in TensorRT-RTX's parser or builder, or in a lean runtime."""
    return Entry(value, "ran")


def _read(value: Any) -> Entry:
    """Mark a value as taken from NVIDIA's source, documentation, changelog or issue tracker."""
    return Entry(value, "read")


def _inferred(value: Any) -> Entry:
    return Entry(value, "inferred")


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_TYPES_8 = _names("float16 float32 float64 int8 int32 int64")
_TYPES_9 = _TYPES_8 | {"bfloat16"}
_FOREIGN_TYPES = _names("""
    complex64 complex128 float6_e2m3fn float6_e3m2fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz int2 int16
    string uint2 uint4 uint16 uint32 uint64
""")
# The release from which the parser has each type that the oldest lacks.
_TYPES_SINCE = {
    (9, 0): "bfloat16 float8_e4m3fn",
    (10, 0): "int4",
    (10, 8): "float4_e2m1fn",
    (10, 12): "float8_e8m0fnu",
}
_NEVER_IMPORTED = _names("""
    AffineGrid Bernoulli BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CausalConvWithState
    CenterCropPad Col2Im Compress ConcatFromSequence ConvInteger CumProd DequantizePacked Det
    DynamicQuantizeLinear Expm1 GeGLU GroupedMatMul ImageDecoder LinearAttention Log1p LogCumSumExp
    MatMulInteger MaxRoiPool MaxUnpool MelWeightMatrix Multinomial NegativeLogLikelihoodLoss Optional
    OptionalGetElement OptionalHasElement Pack QLinearConv QLinearMatMul RegexFullMatch SequenceAt
    SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap
    SoftmaxCrossEntropyLoss SplitToSequence StringConcat StringNormalizer StringSplit SwiGLU TfIdfVectorizer
    Unique Unpack
""")
# The release from which the parser imports each operator that the oldest lacks.
_OPERATORS_SINCE = {
    (8, 6): "GroupNormalization IsInf LayerNormalization",
    (9, 1): "CastLike",
    (9, 2): "Hardmax",
    (10, 0): "Gelu Mish",
    (10, 1): "DeformConv",
    (10, 4): "BlackmanWindow HammingWindow HannWindow",
    (10, 5): "STFT",
    (10, 14): "Attention",
    (10, 15): "RMSNormalization RotaryEmbedding",
    (11, 0): "Swish",
    (11, 2): "DFT",
}


def _lacking(never: frozenset[str], since: Mapping[tuple[int, int], str]) -> dict[tuple[int, int], Entry]:
    """Return what each release lacks: what none has, and what only a later one gains."""
    return {
        release: _read(never.union(*(_names(names) for later, names in since.items() if later > release)))
        for release in (OLDEST, *since)
    }


@dataclass(frozen=True, kw_only=True)
class Behaviours:
    """The behaviours that differ between TensorRT releases, one field for each row. None means unknown."""

    elements_reduction: Literal["ignored", "nvidia_plugin", "refused"] = _row(
        "ScatterElements with a reduction",
        {(8, 5): _read("ignored"), (10, 0): _read("nvidia_plugin")},
        _ran("refused"),
    )
    nd_reduction: Literal["ignored", "refused"] = _row(
        "ScatterND with a reduction", {(8, 5): _read("ignored"), (10, 0): _read("refused")}, _ran("refused")
    )
    takes_spelled_none: bool = _row(
        'Takes ScatterND with `reduction="none"`',
        {(8, 5): _read(True), (10, 0): _read(False), (10, 9): _read(True)},
        _ran(True),
    )
    asserts_index_size: bool = _row(
        "Refuses a plain ScatterElements whose index is longer than its data",
        {(8, 5): _read(True), (11, 0): _inferred(True)},
        _ran(True),
    )
    scatter_types: frozenset[str] = _row(
        "Types that it scatters",
        {(8, 5): _read(_TYPES_8), (9, 0): _read(_TYPES_9), (10, 0): _inferred(_TYPES_9)},
        _ran(_TYPES_9 | {"bool"}),
    )
    gather_types: frozenset[str] = _row(
        "Types that it gathers",
        {
            (8, 5): _read(_TYPES_8 | {"bool"}),
            (9, 0): _read(_TYPES_9 | {"bool"}),
            (10, 0): _inferred(_TYPES_9 | {"bool"}),
        },
        _ran(_TYPES_9 | {"bool"}),
    )
    nvidia_plugin_types: frozenset[str] = _row(
        "Types that NVIDIA's reduction plugin takes, with an int64 index only",
        {(8, 5): _read(frozenset()), (10, 0): _read(_TYPES_9 - {"int8"})},
        _ran(frozenset()),
    )
    refused_io_types: frozenset[str] = _row(
        "Types that no tensor may have",
        _lacking(_FOREIGN_TYPES, _TYPES_SINCE),
        _ran(_FOREIGN_TYPES),
    )
    has_int64: bool = _row(
        "Keeps int64 values in 64 bits", {(8, 5): _read(False), (9, 0): _read(True)}, _inferred(True)
    )
    has_strong_typing: bool = _row(
        "Keeps float32 layers in float32 under `--fp16`",
        {(8, 5): _read(False), (9, 0): _read(True)},
        _ran(True),
    )
    trtexec_takes_wildcards: bool = _row(
        "Has a trtexec that takes `*` in an input's name",
        {(8, 5): _read(False), (9, 0): _read(True)},
        _inferred(False),
    )
    has_exact_mod: bool = _row(
        "Computes an integer Mod rightly above 2²⁴",
        {(8, 5): _inferred(False), (10, 7): _read(False)},
        # TensorRT-RTX's builder logs a kernel of integer steps, with no cast.
        _inferred(True),
    )
    cast_types: frozenset[str] = _row(
        "Types that it casts",
        {(8, 5): _read(_TYPES_8 - {"int8"} | {"bool", "uint8"}), (9, 0): _read(_TYPES_9 | {"bool", "uint8"})},
        _ran(_TYPES_9 | {"bool", "uint8"}),
    )
    casts_uint8_freely: bool = _row(
        "Casts uint8 to and from integers and bool",
        {(8, 5): _read(False), (9, 0): _inferred(True), (10, 6): _read(True)},
        _ran(True),
    )
    scatters_shape_tensors: bool = _row(
        "Lets a scatter or a OneHot compute a shape", {(8, 5): _read(False)}, _ran(True)
    )
    largest_shape_tensor: int | None = _row(
        "Most elements of a tensor that a shape is computed from", {(8, 5): _inferred(64)}, _inferred(None)
    )
    largest_volume: int | None = _row(
        "Most elements of a tensor, where a limit is known",
        {(8, 5): _read(2**31 - 1), (10, 10): _read(None)},
        _inferred(None),
    )
    has_tensor_scatter: bool = _row(
        "Has TensorScatter, for a linear 4-D cache", {(8, 5): _read(False), (10, 15): _read(True)}, _ran(True)
    )
    has_fast_integer_cumsum: bool = _row(
        "Has a CumSum layer that takes int32", {(8, 5): _read(False), (10, 8): _inferred(True)}, _ran(True)
    )
    has_integer_reduce: bool = _row(
        "Has ReduceSum, ReduceMax and the like for integers",
        {(8, 5): _read(False), (9, 0): _read(True)},
        _ran(True),
    )
    reads_reduce_axes_input: bool = _row(
        "Reads the `axes` input that ReduceMax and the like have from opset 18",
        {(8, 5): _read(False), (10, 0): _read(True)},
        _ran(True),
    )
    takes_nonzero: bool = _row("Takes NonZero", {(8, 5): _read(True)}, _ran(False))
    scatters_selected_rows: bool = _row(
        "Builds a scatter whose shapes come from NonZero",
        {(8, 5): _read(False), (8, 6): _inferred(True)},
        _ran(False),
    )
    takes_local_functions: bool = _row(
        "Takes local functions", {(8, 5): _read(False), (9, 0): _read(True)}, _ran(True)
    )
    reads_function_overloads: bool = _row(
        "Tells a local function's overloads apart", {(8, 5): _inferred(False)}, _ran(False)
    )
    shadows_function_inputs: bool = _row(
        "Binds a local function's input whose name the caller has given to another tensor",
        {(8, 5): _read(False), (10, 8): _read(True)},
        _ran(True),
    )
    takes_varying_loop_shapes: bool | None = _row(
        "Builds a Loop that computes a shape from its iteration", {(8, 5): _inferred(None)}, _ran(False)
    )
    has_max_pool_indices: bool = _row("Has MaxPool's second output", {(8, 5): _read(False)}, _ran(False))
    largest_top_k: int = _row(
        "Largest K of TopK", {(8, 5): _inferred(3840), (10, 1): _read(3840)}, _ran(3840)
    )
    top_k_types: frozenset[str] = _row(
        "Types of TopK",
        {
            (8, 5): _read(_names("float16 float32 float64")),
            (8, 6): _read(_TYPES_8 - {"int8"}),
            (9, 1): _read(_TYPES_9 - {"int8"}),
        },
        _ran(_TYPES_9),
    )
    top_k_axes: int = _row("How many of the last axes TopK runs along", {(8, 5): _read(4)}, _inferred(8))
    takes_computed_k: bool = _row(
        "Takes a K for TopK that is no constant", {(8, 5): _read(False), (8, 6): _read(True)}, _ran(True)
    )
    has_non_max_suppression: bool = _row("Has a suppression layer", {(8, 5): _read(True)}, _ran(False))
    largest_size_source: int | None = _row(
        "Most integers that it reads back from the GPU to compute a size", {(8, 5): _inferred(None)}, _ran(63)
    )
    takes_our_plugin: bool = _row(
        "Loads trtscatter's plugin",
        {(8, 5): _read(False), (10, 1): _read(True), (10, 16): _ran(True)},
        _ran(False),
    )
    prefers_plugin_to_function: bool = _row(
        "Prefers a plugin to a local function of the same name",
        {(8, 5): _read(False), (10, 7): _read(True)},
        _inferred(True),
    )
    highest_opset: int = _row(
        "Highest opset that it is known to take",
        {
            (8, 5): _read(17),
            (9, 0): _read(19),
            (10, 0): _read(20),
            (10, 6): _read(22),
            (10, 15): _read(24),
        },
        _ran(29),
    )
    missing_operators: frozenset[str] = _row(
        "Operators that it has no layer for",
        _lacking(_NEVER_IMPORTED, _OPERATORS_SINCE) | {(11, 3): _inferred(_NEVER_IMPORTED)},
        _ran(_NEVER_IMPORTED | {"DeformConv", "DFT", "RoiAlign"}),
    )


TABLE: Mapping[str, Behaviour] = {row.name: row.metadata["behaviour"] for row in fields(Behaviours)}
