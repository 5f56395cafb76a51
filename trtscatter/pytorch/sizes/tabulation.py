"""Python's arithmetic on sizes, evaluated for whole ranges of them at once."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx

from trtscatter.pytorch.translations.integers import step_function, truncated_quotient

_CHUNK = 1 << 18
_PLAIN = ("add", "sub", "mul", "neg", "pos", "abs", "eq", "ne", "lt", "le", "gt", "ge")
# On float64 arrays these give what Python gives for floats, and for integers below 2^53.
_ON_ARRAYS: dict[Any, Callable[..., Any]] = {
    **{getattr(operator, name): getattr(operator, name) for name in _PLAIN},
    operator.truediv: np.true_divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.mod,
    math.floor: np.floor,
    math.ceil: np.ceil,
    math.trunc: np.trunc,
    torch.sym_int: np.trunc,
    torch.sym_float: np.positive,
    torch.sym_min: np.minimum,
    torch.sym_max: np.maximum,
    torch.sym_sum: sum,
    torch.sym_not: np.logical_not,
    torch.sym_ite: np.where,
    torch.sym_sqrt: np.sqrt,
    torch._sym_sqrt: np.sqrt,
    operator.and_: lambda a, b: np.int64(a) & np.int64(b),
    operator.or_: lambda a, b: np.int64(a) | np.int64(b),
    truncated_quotient: lambda a, b: np.trunc(np.true_divide(a, b)),
    step_function: step_function,
}


def grid(ranges: Sequence[tuple[int, int]]) -> Iterator[list[np.ndarray]]:
    """Yield every combination of the numbers in these inclusive ranges, in chunks of one array per range."""
    lengths = [high - low + 1 for low, high in ranges]
    for start in range(0, total := math.prod(lengths), _CHUNK):
        places = np.unravel_index(np.arange(start, min(start + _CHUNK, total)), lengths)
        yield [(place + low).astype(np.float64) for place, (low, _) in zip(places, ranges, strict=True)]


def evaluated(root: Any, given: Mapping[fx.Node, np.ndarray]) -> np.ndarray:
    """Evaluate a node from the `given` values of others. The result is not finite where Python raises."""
    known = dict(given)

    def value(node: fx.Node) -> np.ndarray:
        if node not in known:
            args = fx.node.map_arg(node.args, value)
            known[node] = np.asarray(_on_arrays(node.target, len(args))(*args), np.float64)
        return known[node]

    with np.errstate(all="ignore"):
        return value(root) if isinstance(root, fx.Node) else np.asarray(root, np.float64)


def _on_arrays(target: Any, operands: int) -> Callable[..., Any]:
    if target is round and operands == 1:
        return np.rint
    if target in _ON_ARRAYS:
        return _ON_ARRAYS[target]

    # NumPy's own powers and logarithms can differ from Python's in the last digit.
    def in_python(*numbers: float) -> float:
        try:
            return float(target(*(int(n) if target in _BITWISE else n for n in numbers)))
        except OverflowError:
            return np.finfo(np.float64).max
        except (ArithmeticError, ValueError, TypeError):
            return math.nan

    return np.frompyfunc(in_python, operands, 1)


_BITWISE = (operator.xor, operator.lshift, operator.rshift)


def steps_of(table: np.ndarray, period: int) -> tuple[np.ndarray, np.ndarray]:
    """Return where a table changes and by how much, after grouping its positions by remainder of `period`.

    Position `i` is read as number `i % period * rows + i // period`, with `rows = ceil(len / period)`.
    """
    rows = -(-len(table) // period)
    in_order = np.pad(table, (0, rows * period - len(table))).reshape(rows, period).T.ravel()
    rises = np.diff(in_order, prepend=0)
    edges = np.flatnonzero(rises)
    return edges, rises[edges]
