"""Sizes such as `math.ceil(0.6 * n)`, which Python computes in float64 and the dynamo exporter in float32."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.facts import Facts
from trtscatter.ir import dims
from trtscatter.ir.dataflow import reachable
from trtscatter.ir.dims import Dim
from trtscatter.ir.nodes import FX_CALL, is_own, operand, operands, operator

_ROUNDING_CALL = re.compile(r"\[target=(math\.(ceil|floor|trunc)|torch\.sym_int|(builtins\.)?round)\]")
_LITERAL = re.compile(r"(?<![\w%.])-?\d+\.?\d*(?:e[-+]?\d+)?")
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "Cast": np.positive,
    "Ceil": np.ceil,
    "Div": np.divide,
    "Floor": np.floor,
    "Identity": np.positive,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Pow": np.power,
    "Round": np.round,
    "Sign": np.sign,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
}
# The most values that are tried, and the limit given to a size that the profile does not bound.
_MOST_VALUES, _WINDOW = 1 << 20, 1 << 16


@dataclass(frozen=True)
class RoundedSize:
    # The cast that makes the integer.
    node: ir.Node
    # Values of the integers that it is computed from, and the two results that they give.
    sizes: Mapping[Dim, int]
    in_python: int
    in_file: int


def find_rounded_sizes(analysis: Analysis) -> Iterator[RoundedSize]:
    """Yield each such size that float32 changes, found by computing it both ways over the profile."""
    facts = analysis.facts
    for cast in analysis.nodes_of("Cast"):
        is_rounding = _ROUNDING_CALL.search(cast.metadata_props.get(FX_CALL, "")) and not is_own(cast)
        if not is_rounding or not facts[cast.outputs[0]].is_integer:
            continue
        if not (leaves := _integers_behind(operand(cast, 0), facts)):
            continue
        tried = _values_to_try(leaves)
        with np.errstate(all="ignore"):
            wide, narrow = (
                np.trunc(_computed(operand(cast, 0), cast, tried, facts, dtype))
                for dtype in (np.float64, np.float32)
            )
        if (places := np.flatnonzero((wide != narrow) & np.isfinite(wide) & np.isfinite(narrow))).size:
            at = places[0]
            sizes = {size: int(values[at]) for size, values in tried.items()}
            yield RoundedSize(cast, sizes, int(wide[at]), int(narrow[at]))


def _integers_behind(value: ir.Value, facts: Facts) -> list[Dim]:
    """Return the integers that a float is computed from, or none unless they and constants are all."""

    def sources(each: ir.Value) -> list[ir.Value]:
        node, fact = each.producer(), facts[each]
        is_computed = fact.dtype == ir.DataType.FLOAT and fact.uniform is None
        return list(operands(node)) if is_computed and node and operator(node) in _ARITHMETIC else []

    ends = [facts[each] for each in reachable([value], sources) if not sources(each)]
    sizes = [im.only_value(fact) if fact.is_integer else None for fact in ends if fact.uniform is None]
    return [] if None in sizes else sorted({size for size in sizes if size is not None}, key=str)


def _values_to_try(sizes: list[Dim]) -> dict[Dim, np.ndarray]:
    """Take every value of one size, or seeded combinations of several."""
    random, tried = np.random.default_rng(0), {}
    for size in sizes:
        low, high = dims.bounds(size)
        low = max(low, -_WINDOW)
        high = min(high, low + _MOST_VALUES) if high < dims.MAX_SIZE // 2 else max(low, 0) + _WINDOW
        is_alone = len(sizes) == 1
        tried[size] = np.arange(low, high + 1) if is_alone else random.integers(low, high + 1, _WINDOW)
    return tried


def _computed(
    value: ir.Value, reader: ir.Node, tried: Mapping[Dim, np.ndarray], facts: Facts, dtype: type[np.floating]
) -> Any:
    fact, node = facts[value], value.producer()
    if fact.uniform is not None:
        return dtype(_as_written(fact.uniform, reader))
    if fact.is_integer and (size := im.only_value(fact)) is not None:
        return tried[size].astype(dtype)
    assert node is not None
    return _ARITHMETIC[node.op_type](*(_computed(v, node, tried, facts, dtype) for v in operands(node)))


def _as_written(number: Any, reader: ir.Node) -> float:
    """Return a constant with all the digits that the call which reads it had."""
    arguments = reader.metadata_props.get(FX_CALL, "").partition("(args = ")[2]
    literals = map(float, _LITERAL.findall(arguments))
    return next((each for each in literals if np.float32(each) == number), float(str(number)))
