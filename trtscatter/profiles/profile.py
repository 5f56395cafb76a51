"""Shape profiles and value ranges, as users type them."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from trtscatter.errors import UsageError
from trtscatter.ir.dims import MAX_SIZE

Shape = tuple[int, ...]
Shapes = Mapping[str, Sequence[int]]
# The shape of each tensor, and the value of each input that is a Python int.
InputSizes = Mapping[str, Shape | int]
T = TypeVar("T")

# A name may hold colons, so the value decides where the name ends.
_ITEM = re.compile(r"(?P<name>.*?):\s*(?P<value>\[[^\]]*\]|\([^)]*\)|\d+(?:[xX]\d+)*|scalar)(?:[,\s]+|$)")


class SizeRange(NamedTuple):
    """The sizes of one axis. A max of `MAX_SIZE` is no limit."""

    min: int = 0
    opt: int = 0
    max: int = MAX_SIZE

    @staticmethod
    def only(size: int) -> "SizeRange":
        return SizeRange(size, size, size)

    @property
    def is_limited(self) -> bool:
        return self.max < MAX_SIZE

    def nearest(self, size: int) -> int:
        return min(max(size, self.min), self.max)

    def covers(self, other: "SizeRange") -> bool:
        return self.min <= other.min and min(other.max, MAX_SIZE) <= self.max

    def narrowed(self, other: "SizeRange") -> "SizeRange":
        """Return the intersection of the two ranges, with the opt size of `other`."""
        return SizeRange(max(self.min, other.min), other.opt, min(self.max, other.max))


@dataclass(frozen=True)
class ShapeRange:
    min: Shape
    opt: Shape
    max: Shape
    # False if the min was filled in by default. It then serves the build, but is no promised lower bound.
    is_min_given: bool = field(default=True, compare=False, kw_only=True)

    @staticmethod
    def of(axes: Sequence[SizeRange], *, is_min_given: bool = True) -> "ShapeRange":
        least, usual, most = (tuple(axis[corner] for axis in axes) for corner in range(3))
        return ShapeRange(least, usual, most, is_min_given=is_min_given)

    @property
    def axes(self) -> list[SizeRange]:
        return list(map(SizeRange, self.min, self.opt, self.max))

    def takes(self, shape: Shape) -> bool:
        return len(shape) == len(self.min) and tuple(map(SizeRange.nearest, self.axes, shape)) == tuple(shape)


@dataclass(frozen=True)
class SortedInput:
    """The user's statement that an input, or one row or column of it, is in non-decreasing order."""

    name: str
    # The axis along which the values are sorted.
    axis: int
    # (another axis, a position on it), if only that row or column is sorted.
    part: tuple[int, int] | None = None

    def __str__(self) -> str:
        return self.name if self.part is None else f"{self.name}[{':,' * self.part[0]}{self.part[1]}]"


@dataclass(frozen=True)
class Capacity:
    """The room for a length read from values: `rows`, plus `per_row` for each row of an input's axis."""

    rows: int
    per_row: int = 0
    input: str = ""
    axis: int = 0
    # Whether `export` chose it from the example.
    is_default: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        growth = f"{self.per_row}*{self.input}[{self.axis}]"
        return f"{self.rows}+{growth}".removeprefix("0+") if self.per_row else str(self.rows)


@dataclass(frozen=True)
class Profile:
    """What the user promised about the inputs. An input that is absent is unbounded."""

    shapes: Mapping[str, ShapeRange] = field(default_factory=dict)
    # Inputs whose values, not shapes, the profile gives: TensorRT's shape tensors.
    shape_values: Mapping[str, ShapeRange] = field(default_factory=dict)
    value_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    sorted_inputs: tuple[SortedInput, ...] = ()
    capacity: Capacity | None = None


def sizes_title(sizes: InputSizes) -> str:
    words = (f"{name}={s}" if isinstance(s, int) else f"{name}:{list(s)}" for name, s in sizes.items())
    return "inputs " + " ".join(words)


def parse_shapes(words: Iterable[str]) -> dict[str, Shape]:
    """Parse shapes in Polygraphy's syntax, `a:[1,3] b:[4]`, or in trtexec's, `a:1x3,b:4`."""
    return _parse_items(" ".join(words), _shape, "name:[1,3] or name:1x3")


def parse_value_ranges(words: Iterable[str]) -> dict[str, tuple[float, float]]:
    """Parse ranges written as `name:[low,high]`, ends included. One with no name covers all other inputs."""
    text = re.sub(r"(^|(?<=\])\s+)\[", r"\1:[", " ".join(words).strip())
    return _parse_items(text, _value_range, "name:[low,high]")


def parse_capacity(given: object) -> Capacity:
    """Parse a number of rows, as `2000`, or one that grows with an input's axis, as `128+8*tokens[1]`."""
    growing = r"(?:(\d{1,10}) *\+ *)?(\d{1,10}) *\* *(.+)\[(\d)\]"
    if re.fullmatch(r"\d{1,10}", text := str(given).strip()):
        capacity = Capacity(int(text))
    elif match := re.fullmatch(growing, text):
        capacity = Capacity(int(match[1] or 0), int(match[2]), match[3], int(match[4]))
    else:
        raise UsageError(f"cannot read the capacity {given!r}: write 2000, or 128+8*NAME[AXIS] for an input")
    if not 0 < capacity.rows + capacity.per_row <= MAX_SIZE:
        raise UsageError(f"the capacity must be from 1 to {MAX_SIZE}, not {given}")
    return capacity


def shape_ranges(low: Shapes, usual: Shapes, high: Shapes) -> dict[str, ShapeRange]:
    """Combine the min, opt and max shapes by input. As in Polygraphy, a missing one copies its neighbour."""
    ranges = {}
    for name in {**low, **usual, **high}:
        given = [checked_shape(name, each[name]) if name in each else None for each in (low, usual, high)]
        middle = next(shape for shape in (given[1], given[2], given[0]) if shape is not None)
        least, most = (middle if shape is None else shape for shape in (given[0], given[2]))
        if not len(least) == len(middle) == len(most):
            raise UsageError(f"the min, opt and max shapes of input {name!r} differ in rank")
        for below, above, words in (
            (least, most, "min shape {} is above its max shape {}"),
            (least, middle, "min shape {} is above its opt shape {}"),
            (middle, most, "opt shape {} is above its max shape {}"),
        ):
            if any(a > b for a, b in zip(below, above, strict=True)):
                raise UsageError(f"input {name!r}: its {words.format(list(below), list(above))}")
        ranges[name] = ShapeRange(least, middle, most, is_min_given=name in low)
    return ranges


def checked_value_range(name: str, bounds: Sequence[float]) -> tuple[float, float]:
    try:
        low, high = bounds
        ordered = math.isfinite(low) and math.isfinite(high) and low <= high
    except (TypeError, ValueError, OverflowError):
        ordered = False
    if not ordered:
        raise UsageError(f"the value range of {name!r} must be [low,high] with low <= high, not {bounds}")
    return low, high


def checked_shape(name: str, shape: Sequence[int]) -> Shape:
    try:
        if all(size == int(size) for size in shape):
            return tuple(int(size) for size in shape)
    except (TypeError, ValueError):
        pass
    raise UsageError(f"the shape of input {name!r} must be whole numbers, not {shape!r}")


def _parse_items(text: str, parse: Callable[[str], T], example: str) -> dict[str, T]:
    items: dict[str, T] = {}
    rest = text.strip()
    while rest:
        match = _ITEM.match(rest)
        try:
            if not match:
                raise ValueError(rest)
            name, value = match["name"].strip("'\""), parse(match["value"])
        except ValueError:
            raise UsageError(f"cannot read {rest!r}: write {example}") from None
        if items.setdefault(name, value) != value:
            raise UsageError(f"input {name!r} is given twice, with different values")
        rest = rest[match.end() :]
    return items


def _numbers(text: str) -> list[str]:
    inner = text.strip("[]() ").removesuffix(",")
    return re.split(r"\s*[,xX]\s*|\s+", inner) if inner else []


def _shape(text: str) -> Shape:
    return () if text == "scalar" else tuple(int(number) for number in _numbers(text))


def _value_range(text: str) -> tuple[float, float]:
    low, high = (int(n) if re.fullmatch(r"[-+]?\d+", n) else float(n) for n in _numbers(text))
    return low, high
