"""Pairs of a right model and one with a planted fault of a kind that kernels and rewrites have."""

from dataclasses import dataclass

from tests.support.graphs import parse

_CONSTANTS = {
    **{name: f"int64{{{n}}}" for name, n in {"zero": 0, "one": 1, "two": 2, "last": 11, "bins": 12}.items()},
    **{name: f"int64[1]{{{n}}}" for name, n in {"at0": 0, "at1": 1, "flat": -1, "end": 2**40}.items()},
    **{name: f"float{{{n}}}" for name, n in {"nought": 0.0, "unit": 1.0}.items()},
}
ROWS = "(float[12,4] data, int64[N,4] index, float[N,4] updates) => (float[12,4] out)"
LINE = "(float[12] data, int64[N] index, float[N] updates) => (float[12] out)"
BATCHED = "(float[B,12] data, int64[B,N] index, float[B,N] updates) => (float[B,12] out)"
WIDE = "(float[3000] data, int64[N] index, float[N] updates) => (float[3000] out)"
COUNTS = "(int64[12] data, int64[N] index, int64[N] updates) => (int64[12] out)"
HALVES = "(float16[12] data, int64[N] index, float16[N] updates) => (float16[12] out)"
GRID = "(float[5,9] data, int64[N,2] index, float[N] updates) => (float[5,9] out)"
NARROW = "(float[6,6] data, int64[3,4] index, float[3,4] updates) => (float[6,6] out)"
LOOKUP = "(float[B,12] data, int64[B,N] index) => (float[B,N] out)"
POINTS = "(float[12] data, float[N] x, float[N] updates) => (float[12] out)"
MASKED = "(float[12] data, int64[N] index, float[N] updates, bool[N] keep) => (float[12] out)"
PROFILE = {"N": (1, 40, 2048), "B": (1, 2, 4)}


@dataclass(frozen=True)
class Fault:
    signature: str
    right_body: str
    wrong_body: str
    # Whether TensorRT leaves the case open, so that an engine which has it is not at fault.
    is_undefined: bool = False
    # Whether the fault lies in the site's own type, so that only a head can have another.
    keeps_type: bool = False

    @property
    def right(self):
        return model(self.signature, self.right_body)

    @property
    def wrong(self):
        return model(self.signature, self.wrong_body)

    def shapes(self, corner):
        return {
            value.name: [PROFILE[d.dim_param][corner] if d.dim_param else d.dim_value for d in dims]
            for value in self.right.graph.input
            if (dims := value.type.tensor_type.shape.dim)
        }

    @property
    def options(self):
        return {f"{name}_shapes": self.shapes(i) for i, name in enumerate(("min", "opt", "max"))}


def model(signature, body):
    words = set(body.replace("(", " ").replace(")", " ").replace(",", " ").split())
    constants = " ".join(f"{name} = Constant<value={v}>()" for name, v in _CONSTANTS.items() if name in words)
    return parse(f"g {signature} {{ {constants} {body} }}")


def scatter(reduction="add", data="data", index="index", updates="updates", out="out", axis=0):
    return f' {out} = ScatterElements<axis={axis}, reduction="{reduction}">({data}, {index}, {updates}) '


def dropping(condition, axis=0):
    """A sum that loses the updates for which `condition` makes `lost` true."""
    return condition + " kept = Where(lost, nought, updates)" + scatter(updates="kept", axis=axis)


def through(type_number, back):
    """The sum, taken in another type."""
    casts = " ".join(f"{x}2 = Cast<to={type_number}>({x})" for x in ("data", "updates"))
    return casts + scatter(data="data2", updates="updates2", out="sum") + f"out = Cast<to={back}>(sum)"


ADD, ADD_1 = scatter(), scatter(axis=1)
POSITIONS = "n = Size(index) position = Range(zero, n, one) "
ZEROS = "shape = Shape(data) zeros = Expand(nought, shape) "
COUNTED = ZEROS + "ones_shape = Shape(updates) ones = Expand(unit, ones_shape) "
SUM_AND_COUNT = (
    COUNTED + scatter(data="zeros", out="sum") + scatter(data="zeros", updates="ones", out="count")
)
MEAN = SUM_AND_COUNT + "divisor = Max(count, unit) out = Div(sum, divisor)"
WRAPPED = "wrapped = Mod(index, bins) "
ONE_HOT = WRAPPED + "all = Range(zero, bins, one) column = Unsqueeze(all, at1) hit = Equal(column, wrapped) "
ADD_ND = 'out = ScatterND<reduction="add">(data, {}, updates)'
VOXELS = (
    "width = Constant<value=float{{0.25}}>() cell = Div(x, width) whole = {}(cell) at = Cast<to=7>(whole) "
)
VOXELS += "index = Clip(at, zero, last)" + ADD

FAULTS = {
    "a lost duplicate": Fault(
        LINE, ADD, ZEROS + scatter("none", "zeros", out="written") + "out = Add(data, written)"
    ),
    "an ignored reduction": Fault(ROWS, ADD, scatter("none")),
    "max in place of min": Fault(LINE, scatter("min"), scatter("max")),
    "strides from the wrong tensor": Fault(
        NARROW,
        ADD,
        """width = Constant<value=int64{4}>() six = Constant<value=int64{6}>()
        columns = Range(zero, width, one)
        row = Mod(index, six) start = Mul(row, width) offsets = Add(start, columns) line = Reshape(data, flat)
        at = Reshape(offsets, flat) values = Reshape(updates, flat) shape = Shape(data)"""
        + scatter("add", "line", "at", "values", "sum")
        + "out = Reshape(sum, shape)",
    ),
    "an unwrapped negative": Fault(LINE, ADD, dropping("lost = Less(index, zero)"), is_undefined=True),
    "a negative wrapped by one too few": Fault(
        LINE,
        ADD,
        "below = Less(index, zero) up = Add(index, last) at = Where(below, up, index)" + scatter(index="at"),
        is_undefined=True,
    ),
    "a lost last bin": Fault(ROWS, ADD, dropping("lost = Equal(index, last)")),
    "a lost first bin": Fault(LINE, ADD, dropping("lost = Equal(index, zero)")),
    "values narrowed to int32": Fault(COUNTS, ADD, through(6, 7), keeps_type=True),
    "integers summed as float32": Fault(COUNTS, ADD, through(1, 7), keeps_type=True),
    "an index narrowed to int8": Fault(
        WIDE, ADD, "small = Cast<to=3>(index) at = Cast<to=7>(small)" + scatter(index="at")
    ),
    "an index carried as float16": Fault(
        WIDE,
        ADD,
        "top = Constant<value=int64{2999}>() half = Cast<to=10>(index) "
        "back = Cast<to=7>(half) at = Min(back, top)" + scatter(index="at"),
    ),
    "values rounded to float16": Fault(
        LINE,
        ADD,
        "half = Cast<to=10>(updates) rounded = Cast<to=1>(half)" + scatter(updates="rounded"),
        keeps_type=True,
    ),
    "float16 accumulation": Fault(
        HALVES,
        ADD,
        """n = Size(index) go = Constant<value=bool{1}>()
        out = Loop(n, go, data)<body=step(int64 i, bool going, float16[12] before)
            => (bool on, float16[12] after) {
            on = Identity(going) row = Unsqueeze(i, at0) at = Gather(index, row) old = Gather(before, at)
            value = Gather(updates, row) new = Add(old, value) after = ScatterElements(before, at, new) }>""",
        keeps_type=True,
    ),
    "every batch uses the first one's index": Fault(
        BATCHED,
        ADD_1,
        "first = Slice(index, at0, at1) shape = Shape(index) at = Expand(first, shape)"
        + scatter(index="at", axis=1),
    ),
    "a gather that reads only the first batch": Fault(
        LOOKUP,
        "out = GatherElements<axis=1>(data, index)",
        "first = Gather(data, zero) out = Gather(first, index)",
    ),
    "a gather clamped one short": Fault(
        LOOKUP,
        "out = GatherElements<axis=1>(data, index)",
        "top = Sub(last, one) at = Min(index, top) out = GatherElements<axis=1>(data, at)",
    ),
    "updates lost beyond 1,024": Fault(
        LINE, ADD, dropping(POSITIONS + "top = Constant<value=int64{1023}>() lost = Greater(position, top)")
    ),
    "a lost tail after blocks of four": Fault(
        LINE,
        ADD,
        dropping(
            POSITIONS + "four = Add(two, two) tail = Mod(n, four) whole = Sub(n, tail) "
            "lost = GreaterOrEqual(position, whole)"
        ),
    ),
    "a fault only with a single update": Fault(LINE, ADD, dropping("n = Size(index) lost = Equal(n, one)")),
    "a count that wraps at 256": Fault(
        LINE,
        MEAN,
        SUM_AND_COUNT + "whole = Cast<to=7>(count) byte = Cast<to=2>(whole) back = Cast<to=1>(byte) "
        "divisor = Max(back, unit) out = Div(sum, divisor)",
    ),
    "an empty bin divided by zero": Fault(LINE, MEAN, SUM_AND_COUNT + "out = Div(sum, count)"),
    "a mean that counts one too many": Fault(
        LINE, MEAN, SUM_AND_COUNT + "divisor = Add(count, unit) out = Div(sum, divisor)"
    ),
    "zero as the identity of max": Fault(
        LINE, scatter("max"), ZEROS + scatter("max", "zeros", out="most") + "out = Max(data, most)"
    ),
    "the data left out": Fault(LINE, ADD, ZEROS + scatter(data="zeros")),
    "the first write wins": Fault(
        LINE,
        scatter("none"),
        "stop = Neg(end) at = Slice(index, flat, stop, at0, flat) "
        "values = Slice(updates, flat, stop, at0, flat)" + scatter("none", index="at", updates="values"),
        is_undefined=True,
    ),
    "indices taken to be sorted": Fault(
        LINE,
        ADD,
        WRAPPED + "n = Shape(index) at, order = TopK<largest=0>(wrapped, n)" + scatter(index="at"),
    ),
    "swapped coordinates": Fault(
        GRID,
        ADD_ND.format("index"),
        "order = Constant<value=int64[2]{1,0}>() sizes = Shape(data) swapped = Gather<axis=1>(index, order) "
        "at = Mod(swapped, sizes) " + ADD_ND.format("at"),
    ),
    "a column checked against the rows' size": Fault(
        GRID,
        ADD_ND.format("index"),
        "top = Add(two, two) at = Min(index, top) " + ADD_ND.format("at"),
    ),
    "an infinity spread by a one-hot product": Fault(
        LINE, ADD, ONE_HOT + "weights = Cast<to=1>(hit) sum = MatMul(weights, updates) out = Add(data, sum)"
    ),
    "a voxel rounded, not floored": Fault(POINTS, VOXELS.format("Floor"), VOXELS.format("Round")),
    "a lost factor in a long product": Fault(
        LINE,
        scatter("mul"),
        POSITIONS + "top = Constant<value=int64{2000}>() lost = Equal(position, top) "
        "kept = Where(lost, unit, updates)" + scatter("mul", updates="kept"),
    ),
    "an ignored mask": Fault(MASKED, dropping("lost = Not(keep)"), ADD),
}
