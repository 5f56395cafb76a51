"""The shapes that inputs are generated at, and the sizes of a model's tensors at those shapes."""

import itertools
import math
import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim, Symbol
from trtscatter.ir.nodes import fed_inputs, made_values
from trtscatter.profiles.profile import Profile, Shape, SizeRange
from trtscatter.profiles.signature import dynamic_axes, size_ranges

# The most that one set of generated inputs, or one tensor inside a model on the CPU, may take.
MAX_BYTES = 4 << 30

Corner = Literal["min", "opt", "max"]
CORNERS: tuple[Corner, ...] = ("min", "opt", "max")
# Chooses a value for a dynamic size, given that size's number and its range if the profile has one.
_Wish = Callable[[int, SizeRange | None], int]

_SMALL = (7, 37, 5, 11, 3, 13)
# Primes: one within the 512 positions of most transformers, and one where a float16 sum has stalled.
_LONG = {"long": 509, "longer": 4099}


@dataclass(frozen=True)
class Point:
    """One choice of input shapes."""

    name: str
    shapes: Mapping[str, Shape]
    # Which of the profile's shapes it is, if any. The model must take these; others are only tried.
    corner: Corner | None = None
    # The values of the inputs that hold sizes.
    values: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def is_empty(self) -> bool:
        """Whether some input has no elements."""
        return any(0 in shape for shape in self.shapes.values())

    def size(self, size: Dim) -> int | None:
        """Evaluate a symbolic size at these shapes. Return None if it depends on data."""
        return dims.evaluated(size, self._symbol)

    def _symbol(self, symbol: Symbol) -> int | None:
        kind, value, at = symbol.recipe
        if kind == "dim" and value.name in self.shapes:
            return self.shapes[value.name][at]
        is_given = kind == "element" and value.name in self.values
        return int(self.values[value.name].flat[at]) if is_given else None


def points(model: ir.Model, profile: Profile, thorough: bool) -> list[Point]:
    """Return the shapes to try, small ones first, so that a fault shows on the smallest inputs."""
    wishes: dict[str, _Wish] = {
        "small": lambda number, _: _SMALL[number % len(_SMALL)],
        "min": lambda _, known: known.min if known else 1,
        # Sizes that must be equal do not always share a name.
        "equal": lambda *_: 23,
    }
    ranges = size_ranges(model, profile)
    if thorough:
        wishes["opt"] = lambda _, known: known.opt if known else 16
        wishes["odd"] = lambda number, known: (known.opt + known.max) // 2 | 1 if known else 3 + 2 * number
        for (title, size), which in itertools.product(_LONG.items(), range(3)):
            wishes[f"{title}{which + 1}"] = _one_apart(which, size)
        wishes["max"] = lambda _, known: known.max if known else 2
    found: dict[Hashable, Point] = {}
    for name, wish in wishes.items():
        shapes = _shapes(model, ranges, wish)
        corner = next((each for each in CORNERS if each == name and (ranges or profile.shape_values)), None)
        key = (tuple(shapes.values()), corner if profile.shape_values else None)
        if key not in found or (corner and not found[key].corner):
            found[key] = Point(name, shapes, corner)
    if len(found) == 1 and not ranges:
        return [Point("static", point.shapes) for point in found.values()]
    return list(found.values())


def points_below(model: ir.Model, profile: Profile, floors: Mapping[Hashable, int]) -> list[Point]:
    """Return shapes below the profile's, for dynamic sizes that may be as small as their `floors`."""
    ranges = _down_to(floors, size_ranges(model, profile))
    wishes: dict[str, _Wish] = {
        "small": lambda number, _: _SMALL[number % len(_SMALL)],
        "least": lambda *_: 1,
        "equal": lambda *_: 23,
        "empty": lambda *_: 0,
        "half": lambda number, known: known.max // 2 | 1 if known else 3 + 2 * number,
    }
    for (title, size), which in itertools.product({"single": 1, "empty": 0, **_LONG}.items(), range(3)):
        wishes[f"{title}{which + 1}"] = _one_apart(which, size)
    return [Point(f"below-{name}", _shapes(model, ranges, wish)) for name, wish in wishes.items()]


def with_one_size(
    model: ir.Model, profile: Profile, floors: Mapping[Hashable, int], which: int, size: int
) -> Point:
    """Return small shapes in which dynamic size number `which` is as near to `size` as is allowed."""
    ranges = _down_to(floors, size_ranges(model, profile))
    return Point(f"size{which + 1}-{size}", _shapes(model, ranges, _one_apart(which, size)))


def last_resorts(model: ir.Model, profile: Profile) -> Iterator[Point]:
    """Yield shapes for a model that refuses all `points`, because it needs tiny sizes or whole blocks."""
    for size in (2, 16, 64):
        shapes = _shapes(model, size_ranges(model, profile), lambda *_, size=size: size)
        yield Point(f"all-{size}", shapes)


def input_bytes(model: ir.Model, point: Point) -> int:
    return sum(
        math.prod(point.shapes[name]) * math.ceil(value.dtype.itemsize if value.dtype else 1)
        for name, value in fed_inputs(model).items()
    )


def value_bytes(analysis: Analysis, value: ir.Value, point: Point) -> int:
    dtype = analysis.facts[value].dtype
    is_sized = dtype is not None and dtype != ir.DataType.STRING
    return _elements(analysis, value, point) * (math.ceil(dtype.itemsize) if dtype and is_sized else 4)


def largest_bytes(analysis: Analysis, point: Point) -> int:
    return max((value_bytes(analysis, value, point) for value in made_values(analysis.model)), default=0)


def work_at(analysis: Analysis, point: Point) -> int:
    """Estimate a run's cost as the elements of all computed tensors, plus a share of the weights."""
    # Of an embedding table only a few rows are read.
    weights = analysis.model.graph.initializers.values()
    read = [weight for weight in weights if any(user.op_type != "Gather" for user in weight.consumers())]
    made = sum(_elements(analysis, value, point) for value in made_values(analysis.model))
    return made + sum(_elements(analysis, weight, point) for weight in read) // 8


def _elements(analysis: Analysis, value: ir.Value, point: Point) -> int:
    sizes = map(point.size, analysis.facts[value].shape or ())
    return math.prod(1 if size is None else max(size, 0) for size in sizes)


def _down_to(
    floors: Mapping[Hashable, int], ranges: Mapping[Hashable, SizeRange]
) -> dict[Hashable, SizeRange]:
    return {key: sizes._replace(min=floors.get(key, sizes.min)) for key, sizes in ranges.items()}


def _one_apart(which: int, size: int) -> _Wish:
    return lambda number, _: size if number == which else 3


def _shapes(model: ir.Model, ranges: Mapping[Hashable, SizeRange], wish: _Wish) -> dict[str, Shape]:
    axes = {
        name: list((dict(enumerate(value.shape or ())) | dynamic_axes(value)).values())
        for name, value in fed_inputs(model).items()
    }
    keys = dict.fromkeys(key for key in itertools.chain(*axes.values()) if not isinstance(key, int))
    chosen: dict[Hashable, int] = {}
    for number, key in enumerate(sorted(keys, key=lambda key: isinstance(key, str) and "+" in key)):
        derived = _sum_named(key, chosen)
        chosen[key] = ranges.get(key, SizeRange()).nearest(
            wish(number, ranges.get(key)) if derived is None else derived
        )
    return {
        name: tuple(key if isinstance(key, int) else chosen[key] for key in keys)
        for name, keys in axes.items()
    }


def _sum_named(key: Hashable, chosen: Mapping[Hashable, int]) -> int | None:
    """Evaluate a size that an exporter named by a formula, such as `past + sequence` or `2*n + 1`.

    Return None if the name is no such formula, or uses a size that is not chosen yet.
    """
    if not isinstance(key, str) or not re.search(r"[+*]", key):
        return None
    terms = [[word.strip() for word in term.split("*")] for term in key.split("+")]
    if not all(word.isdecimal() or word in chosen for term in terms for word in term):
        return None
    return sum(math.prod(int(word) if word.isdecimal() else chosen[word] for word in term) for term in terms)
