"""Seeded inputs whose indices are valid for the sites that they feed."""

import itertools
from collections.abc import Hashable, Iterator

import numpy as np
import onnx_ir as ir

from trtscatter.graph import dims
from trtscatter.graph.analysis import Analysis
from trtscatter.graph.dims import Dim, Expr
from trtscatter.graph.intervals import SELECTIONS
from trtscatter.graph.nodes import fed_inputs, operator
from trtscatter.graph.signature import size_key, size_ranges, static_size
from trtscatter.validation.samples import Sample

_SIZES = (7, 37, 5, 11, 3, 13)
_MAX_ELEMENTS = 1 << 28


def generate(analysis: Analysis) -> Iterator[Sample]:
    """Candidates, the most searching first. A model may refuse some of them."""
    inputs = fed_inputs(analysis.model)
    if any(value.shape is None or value.dtype is None for value in inputs.values()):
        return
    limits = index_limits(analysis)
    random = np.random.default_rng(0)
    for number, (sizes, spread) in enumerate(
        itertools.product([_SIZES, (23,), (2,)], ["full", "signed", "zero"]), 1
    ):
        shapes = _shapes(analysis, itertools.cycle(sizes))
        if sum(np.prod(shape, dtype=float) for shape in shapes.values()) > _MAX_ELEMENTS:
            continue
        arrays = {}
        for name, value in inputs.items():
            known = [size for limit in limits.get(name, ()) if (size := _size_at(limit, shapes)) is not None]
            bins = min(known, default=2)
            ends = {"full": (0, bins - 1), "signed": (-bins * bool(known), bins - 1), "zero": (0, 0)}[spread]
            arrays[name] = _values(analysis, value, shapes[name], ends, random)
        yield Sample(f"generated set {number}", arrays)


def index_limits(analysis: Analysis) -> dict[str, list[Dim]]:
    """For each input whose values become indices unchanged, the sizes that they address."""
    limits: dict[str, list[Dim]] = {}
    for site in analysis.sites:
        pending, seen = [site.index] if site.is_sound else [], set()
        while pending:
            if (value := pending.pop()) is None or value in seen:
                continue
            seen.add(value)
            if (node := value.producer()) is None:
                sizes = (
                    [site.bins - site.writes + 1]
                    if site.form == "cache"
                    else [c.size for c in site.coordinates]
                )
                limits.setdefault(value.name or "", []).extend(sizes)
            elif operator(node) in SELECTIONS | {"Cast", "Concat"}:
                pending.extend(node.inputs if node.op_type == "Concat" else node.inputs[:1])
    return limits


def _shapes(analysis: Analysis, wishes: Iterator[int]) -> dict[str, tuple[int, ...]]:
    ranges = size_ranges(analysis.model, analysis.profile)
    chosen: dict[Hashable, int] = {}

    def size_of(value: ir.Value, axis: int) -> int:
        if value.shape is not None and (static := static_size(value.shape[axis])) is not None:
            return static
        key = size_key(value, axis)
        if key not in chosen:
            low, _, high = ranges.get(key, (0, 0, dims.MAX_SIZE))
            chosen[key] = min(max(next(wishes), low), high)
        return chosen[key]

    return {
        name: tuple(size_of(value, axis) for axis in range(len(value.shape or ())))
        for name, value in fed_inputs(analysis.model).items()
    }


def _size_at(size: Dim, shapes: dict[str, tuple[int, ...]]) -> int | None:
    if not isinstance(size, Expr):
        return size
    total = 0
    for symbols, factor in size.ordered_terms():
        for kind, value, axis in (symbol.recipe for symbol in symbols):
            if kind != "dim" or value.name not in shapes:
                return None
            factor *= shapes[value.name][axis]
        total += factor
    return total


def _values(
    analysis: Analysis,
    value: ir.Value,
    shape: tuple[int, ...],
    ends: tuple[int, int],
    random: np.random.Generator,
) -> np.ndarray:
    assert value.dtype is not None
    profile, dtype = analysis.profile, value.dtype.numpy()
    if value.name and value.name in profile.shape_values:
        return np.array(profile.shape_values[value.name].opt, dtype).reshape(shape)
    given = profile.value_ranges.get(value.name or "")
    if value.dtype.is_floating_point():
        least, most = given or (-1, 1)
        return np.asarray(random.uniform(least, most, shape)).astype(dtype)
    low, high = (0, 1) if value.dtype == ir.DataType.BOOL else ends
    if given is not None:
        low, high = (int(np.clip(end, np.ceil(given[0]), np.floor(given[1]))) for end in (low, high))
    return np.asarray(random.integers(low, max(low, high), shape, endpoint=True)).astype(dtype)
