"""Draw random values for one input, according to what the model does with it."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import onnx_ir as ir
from numpy.random import Generator

from trtscatter.analysis.fact import type_limits
from trtscatter.profiles.profile import Shape
from trtscatter.verify.inputs.constraints import Constraint
from trtscatter.verify.inputs.patterns import Pattern, draw_bins, draw_mask

_MAX_COLUMNS = 16
Use = Literal[
    "payload",  # a scatter's data or updates, so that any value is valid
    "factor",  # a scatter multiplies by it
    "ranked",  # a sort, `unique` or a pooling must tell its equal values apart by their places
    "bits",  # a bit operation reads it, so that its high bits matter
    "boxes",  # they reach a suppression, which does nothing unless they overlap
]


@dataclass(frozen=True)
class Offsets:
    """Marks an input as the offsets of an `embedding_bag`: where each bag starts among `rows` rows."""

    rows: int
    includes_end: bool


@dataclass(frozen=True)
class Role:
    """What is known about one input and its uses, which decides the values that are drawn for it."""

    name: str
    dtype: ir.DataType
    shape: Shape
    constraints: Sequence[Constraint]
    # From --val-range.
    allowed: tuple[float, float] | None
    uses: Collection[Use]
    # The largest integer that the target supports.
    largest: int
    # The integers that the model tests the input for, such as an image token.
    markers: Collection[int] = ()
    offsets: Offsets | None = None

    @property
    def is_float(self) -> bool:
        return self.dtype.is_floating_point()

    @property
    def is_mask(self) -> bool:
        return self.dtype == ir.DataType.BOOL or ("mask" in self.name.lower() and "payload" not in self.uses)

    @property
    def valid_markers(self) -> list[int]:
        if self.is_mask or self.offsets or not self.dtype.is_integer():
            return []
        least, most = type_limits(self.dtype)
        low, high = self.allowed or (least, most)
        return sorted(n for n in self.markers if max(low, least) <= n <= min(high, most, self.largest))

    def takes(self, twist: str | None) -> bool:
        """Return whether a pattern with this twist changes the values drawn for the input."""
        if twist == "negative":
            is_allowed = self.dtype.is_signed() and (self.allowed is None or self.allowed[0] < 0)
            return is_allowed and bool(self.constraints) and all(c.is_direct for c in self.constraints)
        if twist == "outside":
            return bool(self.constraints) and (
                self.is_float or all(each.is_guarded for each in self.constraints)
            )
        if self.constraints or self.allowed is not None or {"payload", "bits"}.isdisjoint(self.uses):
            return False
        return self.dtype.is_integer() if twist == "wide" else twist == "infinite" and self.is_float


def draw(role: Role, pattern: Pattern, is_cautious: bool, random: Generator) -> np.ndarray:
    """Draw one input's values in the given pattern.

    A cautious draw keeps integers of unknown meaning to 0 and 1, and sets few elements of a mask.
    """
    if role.offsets is not None:
        values = _offsets(role.offsets, role.shape, pattern, random)
    elif "boxes" in role.uses and role.is_float and role.shape[-1:] == (4,):
        values = _boxes(role, pattern, random)
    elif role.constraints:
        values = _indices(role, pattern, random)
    elif role.is_mask:
        sparse = replace(pattern, density=min(pattern.density, 2 / (math.prod(role.shape) + 2)))
        values = _mask(role, sparse if is_cautious else pattern, random)
    elif "factor" in role.uses and role.allowed is None:
        values = _factors(role, random)
    elif role.is_float:
        values = _floats(role, pattern, random)
    else:
        values = _integers(role, pattern, is_cautious, random)
    if "ranked" in role.uses and math.prod(role.shape) > 1 and pattern.spread != "distinct":
        values = _with_repeats(values, pattern, random)
    return np.asarray(values).astype(role.dtype.numpy(), order="C", copy=False)


def marked(role: Role, values: np.ndarray, share: float, random: Generator) -> np.ndarray:
    """Return `values` with the input's markers in `share` of the elements, and in at least one."""
    if not role.valid_markers or not values.size:
        return values
    places = random.choice(values.size, max(int(share * values.size), 1), replace=False)
    result = values.copy()
    result.flat[places] = np.resize(
        random.permutation(np.array(role.valid_markers, values.dtype)), len(places)
    )
    return result


def _with_repeats(values: np.ndarray, pattern: Pattern, random: Generator) -> np.ndarray:
    """Repeat slices of `values` to make ties: chance gives no two equal floats, and seldom two equal rows."""
    axis = int(np.argmax(values.shape))
    length = values.shape[axis]
    return np.take(values, draw_bins(pattern.spread, [length], (length,), random)[0], axis)


def _offsets(offsets: Offsets, shape: Shape, pattern: Pattern, random: Generator) -> np.ndarray:
    """Draw bag offsets that ascend from 0, as PyTorch demands."""
    starts = np.sort(draw_bins(pattern.spread, [offsets.rows + 1], (math.prod(shape),), random)[0])
    starts[-1:] = offsets.rows if offsets.includes_end else starts[-1:]
    starts[:1] = 0
    return starts.reshape(shape)


def _mask(role: Role, pattern: Pattern, random: Generator) -> np.ndarray:
    if role.allowed is not None and role.dtype != ir.DataType.BOOL and tuple(role.allowed) != (0, 1):
        return _floats(role, pattern, random) if role.is_float else _integers(role, pattern, False, random)
    mask = draw_mask(pattern, role.shape, "att" in role.name.lower(), random)
    return mask if role.allowed is None else np.clip(mask, math.ceil(role.allowed[0]), role.allowed[1])


def _floats(role: Role, pattern: Pattern, random: Generator) -> np.ndarray:
    low, high = role.allowed or pattern.floats
    unit = random.random(role.shape, np.float64 if role.dtype == ir.DataType.DOUBLE else np.float32)
    values = np.asarray(np.clip(low * (1 - unit) + high * unit, low, high))
    if pattern.twist == "infinite" and role.takes("infinite") and values.size:
        values.flat[random.integers(values.size)] = np.inf
    return values


def _boxes(role: Role, pattern: Pattern, random: Generator) -> np.ndarray:
    """Draw boxes in crowds, within which they overlap by any share.

    They are corners. Read as centres and sizes they are valid too, and overlap more.
    """
    low, high = role.allowed or (0, 100)
    count = math.prod(role.shape[:-1])
    crowds = count // 8 + 1
    side = (high - low) / (2 + math.sqrt(crowds))
    crowd = draw_bins(pattern.spread, [crowds], (count,), random)[0]
    corner = random.uniform(low, high - 1.5 * side, (crowds, 2))[crowd]
    boxes = np.concatenate([corner, corner + side], 1) + random.uniform(0, side / 2, (count, 4))
    return boxes.reshape(role.shape)


def _factors(role: Role, random: Generator) -> np.ndarray:
    """Draw factors whose long product neither vanishes nor overflows, which would hide a lost factor."""
    if not role.is_float:
        return np.asarray(random.choice([-1, 1, 3] if role.dtype.is_signed() else [1, 3], role.shape))
    spread = min(0.5, 2 / math.sqrt(math.prod(role.shape) + 1))
    return np.asarray(
        random.choice([-1, 1], role.shape) * np.exp(random.uniform(-spread, spread, role.shape))
    )


def _integers(role: Role, pattern: Pattern, is_cautious: bool, random: Generator) -> np.ndarray:
    least, most = type_limits(role.dtype)
    if role.allowed is not None:
        low, high = math.ceil(role.allowed[0]), math.floor(role.allowed[1])
        if "payload" not in role.uses and max(-low, high) < 2**61:  # It may be an index that was not traced.
            return _indices(
                replace(role, constraints=[Constraint(low, high, 1, is_direct=False)]), pattern, random
            )
    elif pattern.twist == "wide" and "bits" in role.uses and not is_cautious:
        low, high = -role.largest - 1, role.largest
    elif pattern.twist == "wide" and role.takes("wide"):
        # As large as can be while no sum overflows.
        high = max(min(most, role.largest) // (2 * math.prod(role.shape) + 2), 1)
        low = -high
    elif is_cautious:
        low, high = 0, int(pattern.spread != "first")
    else:
        low, high = (int(9 * end) for end in pattern.floats) if "payload" in role.uses else (0, 7)
        low, high = map(int, pattern.floats) if pattern.twist == "far" else (low, high)
    low = min(max(low, least), most)
    return random.integers(low, min(max(low, high), most), role.shape, role.dtype.numpy(), endpoint=True)


def _indices(role: Role, pattern: Pattern, random: Generator) -> np.ndarray:
    axis = next((constraint.column[0] for constraint in role.constraints if constraint.column), 0)
    if not 0 < -axis <= len(role.shape) or not 0 < role.shape[axis] <= _MAX_COLUMNS:
        return _columns(role, [role.constraints], role.shape, pattern, random)[0]
    width = role.shape[axis]
    columns = [
        [c for c in role.constraints if not c.column or c.column[0] != axis or c.column[1] % width == at]
        for at in range(width)
    ]
    rest = tuple(np.delete(role.shape, axis).tolist())
    return np.stack(
        _columns(role, [each or role.constraints for each in columns], rest, pattern, random), axis
    )


def _columns(
    role: Role, columns: Sequence[Sequence[Constraint]], shape: Shape, pattern: Pattern, random: Generator
) -> list[np.ndarray]:
    spans = [_span(role, constraints, pattern) for constraints in columns]
    drawn = draw_bins(pattern.spread, [cells for _, _, cells in spans], shape, random)
    # Floats stay clear of a cell's edges, where a GPU may round the other way.
    values = [
        low + (bins + random.uniform(0.1, 0.9, shape)) * (high - low) / cells if role.is_float else low + bins
        for bins, (low, high, cells) in zip(drawn, spans, strict=True)
    ]
    if pattern.spread == "sorted" and shape:  # Inside each cell too, for a model that subtracts times.
        return [np.sort(each, int(np.argmax(shape))) for each in values]
    return values


def _span(role: Role, constraints: Sequence[Constraint], pattern: Pattern) -> tuple[float, float, int]:
    """Return the least and greatest value to draw, and how many different indices lie between them."""
    low, high = max(each.low for each in constraints), min(each.high for each in constraints)
    if low > high:
        low, high = constraints[0].low, constraints[0].high
    cells = min(constraint.cells for constraint in constraints)
    if pattern.twist == "negative" and role.takes("negative"):
        low = -high - 1
    elif pattern.twist == "outside" and role.takes("outside"):
        below, above = ((cells // 4 + 1) * all(c.may_leave[end] for c in constraints) for end in (0, 1))
        step = (high - low) / cells if role.is_float else 1
        low, high, cells = low - below * step, high + above * step, cells + below + above
    if role.allowed is not None:
        least, most = role.allowed
        low, high = (max(low, least), min(high, most)) if low <= most and least <= high else role.allowed
    if role.is_float:
        return low, high, cells
    least, most = type_limits(role.dtype)
    low = min(max(math.ceil(low), least, -(2**61)), most)
    high = max(min(math.floor(high), most, 2**61), low)
    return low, high, high - low + 1
