"""What each standard operator does with its elements. Every analysis and pass asks this table.

An operator with logic of its own declares its row in its file in `trtscatter.operations`. One without
a row has no traits, which is always sound. A domain keeps a transfer function of its own
only for an operator that its traits do not describe.
"""

import enum
import functools
from dataclasses import dataclass

from trtscatter.ir.tables import Operators, modules_of

# The domain of trtscatter's own operations, none of which reaches a user's file.
OWN_DOMAIN = "trtscatter"


class Trait(enum.Flag):
    # Each element of each output is an element of the first input.
    MOVES = enum.auto()
    # MOVES, and drops no element unless the output is empty.
    KEEPS_ALL = enum.auto()
    # MOVES by strides alone, so the operator takes any element type.
    VIEW = enum.auto()
    # MOVES, and keeps the elements in row-major order.
    RESHAPE = enum.auto()
    # Reads the first input at an index. TensorRT returns zero for an index out of range.
    GATHER = enum.auto()
    SCATTER = enum.auto()
    # The values of the last input decide how many rows the output has.
    SELECTS = enum.auto()
    # The first output holds input elements, chosen by their values. The other outputs hold positions.
    SORTS = enum.auto()
    # Its first input holds boxes, and what it does depends on how they overlap.
    COMPARES_BOXES = enum.auto()
    # The output can be far larger than the inputs, because their values set its size.
    EXPANDS = enum.auto()
    # Returns sizes of the input.
    MEASURES = enum.auto()

    # Each output element depends on the same position of the first input or, with BROADCASTS, of all inputs.
    ELEMENTWISE = enum.auto()
    BROADCASTS = enum.auto()
    CAST = enum.auto()
    # Works on the bits of integers.
    BITWISE = enum.auto()
    # The output is boolean.
    PREDICATE = enum.auto()
    # A reduction with `axes` and `keepdims`.
    REDUCES = enum.auto()
    # A reduction that can be split: reduce the parts, then reduce their results.
    ASSOCIATIVE = enum.auto()
    # Treats each sample on the first axis independently.
    PER_SAMPLE = enum.auto()
    # Each output element is one sum of products, which may be computed in TF32.
    MATRIX_PRODUCT = enum.auto()
    # A composite layer with matrix products inside.
    HOLDS_PRODUCTS = enum.auto()
    CONTROL_FLOW = enum.auto()
    RANDOM = enum.auto()

    # An integer result may need more bits than any operand.
    OVERFLOWS = enum.auto()
    # A float result is not rounded.
    EXACT = enum.auto()
    # A float result is rounded once, so one that is a whole number is exact.
    ROUNDS_ONCE = enum.auto()
    # A float result accumulates the rounding errors of many terms.
    ACCUMULATES = enum.auto()
    # Results are computed from numbers near 1, so even a tiny result has the absolute rounding error of 1.
    NEAR_ONE = enum.auto()
    # Blends neighbouring elements of the first input, at coordinates that are computed and so rounded.
    INTERPOLATES = enum.auto()
    # The least change of an input can make its output jump.
    DISCONTINUOUS = enum.auto()


@dataclass(frozen=True)
class OperatorTraits:
    traits: Trait
    # The inputs whose values decide the output's shape.
    shape_inputs: tuple[int, ...] = ()
    # The input of which only the shape or the type is read.
    unread_input: int | None = None


_NONE = Trait(0)


def _rows(
    names: str, traits: Trait = _NONE, *, shape: tuple[int, ...] = (), unread: int | None = None
) -> list[tuple[str, OperatorTraits]]:
    return [(name, OperatorTraits(traits, shape, unread)) for name in names.split()]


T = Trait
_MOVE = T.MOVES | T.EXACT
_RESHAPE = _MOVE | T.KEEPS_ALL | T.VIEW | T.RESHAPE
_UNARY = T.ELEMENTWISE
_BINARY = T.ELEMENTWISE | T.BROADCASTS

ROWS = (
    # Moving elements.
    *_rows("Flatten Identity Squeeze Unsqueeze", _RESHAPE),
    *_rows("Reshape", _RESHAPE, shape=(1,)),
    *_rows("Transpose", _MOVE | T.KEEPS_ALL | T.VIEW),
    *_rows("Expand Tile", _MOVE | T.KEEPS_ALL | T.VIEW | T.EXPANDS, shape=(1,)),
    *_rows("Slice", _MOVE | T.VIEW, shape=(1, 2, 3, 4)),
    *_rows("Split", _MOVE | T.VIEW, shape=(1,)),
    *_rows("DepthToSpace SpaceToDepth", _MOVE | T.KEEPS_ALL | T.PER_SAMPLE),
    *_rows("ReverseSequence", _MOVE | T.KEEPS_ALL),
    *_rows("Concat ConcatFromSequence OptionalGetElement SequenceAt Trilu", T.EXACT),
    *_rows("OneHot Pad", T.EXACT, shape=(1,)),
    # Indexing.
    *_rows("Gather GatherElements GatherND", T.GATHER | T.EXACT),
    *_rows("Scatter", T.SCATTER | T.OVERFLOWS | T.EXACT),
    *_rows("ScatterElements ScatterND", T.SCATTER | T.OVERFLOWS),
    *_rows("TensorScatter", T.SCATTER | T.EXACT),
    *_rows("Hardmax", T.EXACT | T.DISCONTINUOUS),
    *_rows("ArgMax ArgMin", T.DISCONTINUOUS),
    # Making and measuring tensors.
    *_rows("Constant", T.EXACT),
    *_rows("ConstantOfShape", T.EXACT | T.EXPANDS, shape=(0,)),
    *_rows("Range", T.EXACT | T.EXPANDS | T.OVERFLOWS, shape=(0, 1, 2)),
    *_rows("EyeLike", T.EXACT, unread=0),
    *_rows("Shape", T.MEASURES, unread=0),
    *_rows("Size", T.MEASURES | T.OVERFLOWS, unread=0),
    *_rows("Bernoulli RandomNormal RandomNormalLike RandomUniform RandomUniformLike", T.RANDOM | T.EXACT),
    # Elementwise, of one tensor.
    *_rows("Cast", _UNARY | T.CAST),
    *_rows("CastLike", _UNARY | T.CAST, unread=1),
    *_rows("Abs Neg", _UNARY | T.EXACT | T.OVERFLOWS),
    *_rows("Clip Dropout Relu", _UNARY | T.EXACT),
    *_rows("Ceil Floor Round Sign ThresholdedRelu", _UNARY | T.EXACT | T.DISCONTINUOUS),
    *_rows("Shrink", _UNARY | T.DISCONTINUOUS),
    *_rows("Reciprocal Sqrt", _UNARY | T.ROUNDS_ONCE),
    *_rows("Celu Cos Elu Erf Gelu HardSigmoid HardSwish Log Mish", _UNARY | T.NEAR_ONE),
    *_rows("Selu Sigmoid Sin Softplus Swish Tanh", _UNARY | T.NEAR_ONE),
    *_rows("Acos Acosh Asin Asinh Atan Atanh Cosh Exp LeakyRelu Sinh Softsign Tan", _UNARY),
    *_rows("BitwiseNot", _UNARY | T.BITWISE),
    *_rows("IsInf IsNaN Not", _UNARY | T.PREDICATE),
    # Elementwise, of several.
    *_rows("Add Mul Pow Sub", _BINARY | T.ROUNDS_ONCE | T.OVERFLOWS),
    *_rows("Div", _BINARY | T.ROUNDS_ONCE),
    *_rows("Mod", _BINARY | T.DISCONTINUOUS),
    *_rows("Max Min Where", _BINARY | T.EXACT),
    *_rows("Sum", _BINARY | T.OVERFLOWS),
    *_rows("BitShift", _BINARY | T.BITWISE | T.OVERFLOWS),
    *_rows("BitwiseAnd BitwiseOr BitwiseXor", _BINARY | T.BITWISE),
    *_rows("Mean PRelu", _BINARY),
    *_rows("And Or Xor", _BINARY | T.PREDICATE),
    *_rows("Equal Greater GreaterOrEqual Less LessOrEqual", _BINARY | T.PREDICATE | T.DISCONTINUOUS),
    # Reductions.
    *_rows("ReduceMax ReduceMin", T.REDUCES | T.ASSOCIATIVE | T.EXACT),
    *_rows("ReduceProd ReduceSum", T.REDUCES | T.ASSOCIATIVE | T.ACCUMULATES | T.OVERFLOWS),
    *_rows("ReduceL1 ReduceL2 ReduceMean ReduceSumSquare", T.REDUCES | T.ACCUMULATES | T.OVERFLOWS),
    *_rows("ReduceLogSum ReduceLogSumExp", T.REDUCES | T.NEAR_ONE),
    *_rows("CumSum", T.ACCUMULATES | T.OVERFLOWS),
    # Layers.
    *_rows("Einsum Gemm MatMul", T.MATRIX_PRODUCT | T.OVERFLOWS),
    *_rows("Conv ConvTranspose", T.MATRIX_PRODUCT | T.PER_SAMPLE),
    *_rows("Attention", T.HOLDS_PRODUCTS),
    *_rows("GRU LSTM RNN", T.HOLDS_PRODUCTS | T.NEAR_ONE),
    *_rows("AveragePool GlobalAveragePool", T.PER_SAMPLE | T.ACCUMULATES),
    *_rows("GlobalMaxPool MaxPool", T.PER_SAMPLE | T.EXACT),
    *_rows("MaxUnpool", T.EXACT, shape=(2,)),
    *_rows("BatchNormalization GroupNormalization InstanceNormalization LRN", T.PER_SAMPLE),
    *_rows("LogSoftmax", T.NEAR_ONE),
    *_rows("DequantizeLinear", T.EXACT),
    *_rows("DynamicQuantizeLinear QuantizeLinear", T.DISCONTINUOUS),
    *_rows("BlackmanWindow HammingWindow HannWindow", shape=(0,)),
    *_rows("AffineGrid CenterCropPad DFT", shape=(1,)),
    *_rows("GridSample", T.INTERPOLATES),
    *_rows("Upsample", T.INTERPOLATES, shape=(1,)),
    *_rows("Resize", T.INTERPOLATES, shape=(1, 2, 3)),
    *_rows("STFT", shape=(1, 3)),
    *_rows("If Loop Scan", T.CONTROL_FLOW),
)
_TABLE = dict(ROWS)
_UNKNOWN = OperatorTraits(_NONE)


def declare(
    name: str, traits: Trait = _NONE, *, shape: tuple[int, ...] = (), unread: int | None = None
) -> str:
    """Give the traits of an operator that has a file in `trtscatter.operations`, and return its name."""
    assert name not in _TABLE, f"{name} has a row already"
    _TABLE[name] = OperatorTraits(traits, shape, unread)
    return name


def declare_own(op_type: str, traits: Trait = _NONE, *, shape: tuple[int, ...] = ()) -> str:
    """Declare one of our own operations, and return the name that `operator` gives its nodes."""
    return declare(f"{OWN_DOMAIN}::{op_type}", traits, shape=shape)


def traits_of(op_type: str) -> OperatorTraits:
    modules_of()
    return _TABLE.get(op_type, _UNKNOWN)


def is_declared(name: str) -> bool:
    return traits_of(name) is not _UNKNOWN


@functools.cache
def having(traits: Trait) -> Operators:
    """Return the operators that have any of these traits."""
    return Operators(lambda: (name for name, row in _TABLE.items() if row.traits & traits))


RESHAPES = having(Trait.RESHAPE)
GATHERS = having(Trait.GATHER)
SCATTERS = having(Trait.SCATTER)
SELECTORS = having(Trait.SELECTS)
# They take the best K along an axis, the last by default, and give their values and their positions.
RANKINGS = having(Trait.SORTS) - SELECTORS
