"""Proving that work on an empty selection changes nothing, by value numbering.

Two traces, one on each side of a test, are numbered as if the selection were empty. A scatter of no rows then
gets the number of its destination, a sum of no rows is a tensor of zeros, and so on. If the results get the
same numbers, the side with the work is right for both.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch import fx

from trtscatter.pytorch.sizes.equivalence import Numbering
from trtscatter.pytorch.sizes.expressions import expression
from trtscatter.pytorch.values.emptiness import READS
from trtscatter.pytorch.values.paths import (
    Decision,
    Emptiness,
    TracedPath,
    bound_by,
    operator_name,
    storage_of,
    written_by,
)

_CREATED = {"zeros": 0, "ones": 1}
# Operators each of whose elements is one of the first operand's.
_MOVES = {
    *("to", "to_copy", "type_as", "expand", "expand_as", "view_as", "repeat", "permute", "transpose", "t"),
    *("slice", "select", "narrow", "index", "index_select", "gather", "flip", "unsqueeze"),
}
_SUMS = {"sum", "nansum", "any", "count_nonzero", "cumsum"}
_JOINS = {"cat", "concat", "concatenate"}
_PRODUCTS = {"mm", "bmm", "matmul", "dot"}
_AND, _OR = {"mul", "and", "iand", "bitwise_and", "logical_and"}, {"or", "ior", "bitwise_or", "logical_or"}
_ELEMENTWISE = {*_AND, *_OR, "invert", "rsub", "where"}
# Operators that leave their first operand as it is when the index is empty, or the mask all false.
_SCATTERS = {
    *("index_put", "index_add", "index_copy", "index_fill", "index_reduce", "put"),
    *("scatter", "scatter_add", "scatter_reduce", "masked_fill", "masked_scatter"),
}
_BY_A_MASK = {"nonzero", "nonzero_numpy", "argwhere", "where", "masked_select", "index"}
_LARGEST_COMPARED = 1 << 16


@dataclass(frozen=True)
class _Uniform:
    """Stands in for the value number of a tensor whose elements are all equal."""

    value: Any
    dtype: Any


@dataclass
class _Known:
    """What follows from the selections being empty. It is about value numbers, so it holds in any trace."""

    numbers: dict[Hashable, int] = field(default_factory=dict)
    uniform: dict[Hashable, _Uniform] = field(default_factory=dict)
    symbols: dict[Any, Any] = field(default_factory=dict)
    # The operator and the tensor operands behind each number.
    steps: dict[Hashable, tuple[str, list[tuple[Hashable, Any]]]] = field(default_factory=dict)
    # The index that each histogram counts; the index and the value behind each of its bins; the empty bins.
    histograms: dict[Hashable, Hashable] = field(default_factory=dict)
    bins: dict[Hashable, tuple[Hashable, int]] = field(default_factory=dict)
    absent: set[tuple[Hashable, Any]] = field(default_factory=set)
    # The length of each `arange(n)`, also where it is repeated along later axes.
    row_numbers: dict[Hashable, Any] = field(default_factory=dict)
    # Numbers that may hold a NaN only because of the emptiness, as the mean of no rows does.
    undefined: set[Hashable] = field(default_factory=set)


@dataclass(frozen=True)
class Agreement:
    """How the trace that skips the work compares with the one that does it."""

    is_same: bool
    # The decisions of the first for which the second has no counterpart.
    new: Sequence[Decision] = ()
    # Whether the second assumes something that is then false, so that the engine marks its outputs anyway.
    is_marked: bool = False


def agreement(working: TracedPath, skipping: TracedPath, empty: Sequence[Decision]) -> Agreement:
    """Compare two traces where the tests in `empty`, which are decisions of the second, find nothing."""

    def compared() -> Agreement:
        known = _Known()
        theirs, ours = _settled(skipping, empty, known), _EmptyNumbering(working, (), known)
        made = {*map(ours.condition, working.decisions), True, False}
        others = [each for each in skipping.decisions if each not in empty and each.kind != "required"]
        return Agreement(
            ours.results() == theirs.results(),
            [each for each in others if theirs.condition(each) not in made],
            any(ours.condition(each) is False for each in working.decisions if each.kind == "branch"),
        )

    return _untraced(compared)


def emptied_lengths(path: TracedPath, empty: Sequence[Decision]) -> set[Any]:
    """Return the symbols that are 0 where these tests for an empty selection find nothing."""
    return set(_untraced(lambda: _settled(path, empty, _Known()).zeros())) if empty else set()


def _untraced(function: Any) -> Any:
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


def _settled(path: TracedPath, empty: Sequence[Decision], known: _Known) -> "_EmptyNumbering":
    """Number the path until nothing more is learnt: a mask may be used before the test that tells of it."""
    while True:
        before = len(known.uniform), len(known.symbols)
        numbering = _EmptyNumbering(path, [each.emptiness for each in empty if each.emptiness], known)
        if before == (len(known.uniform), len(known.symbols)):
            return numbering


class _EmptyNumbering(Numbering):
    def __init__(self, path: TracedPath, empty: Sequence[Emptiness], known: _Known) -> None:
        backed = path.environment.var_to_range.keys() - {s for n in path.graph.nodes for s in bound_by(n)}
        super().__init__({symbol: symbol for symbol in backed}, known.symbols, known.numbers)
        self._path, self._known = path, known
        self._lengths = {symbol for each in empty for symbol in each.lengths}
        self._filled = dict(operand for each in empty for operand in each.operands)
        # The writes to each storage so far, and how many of them came before each node.
        self._writes: dict[int | None, list[Hashable]] = defaultdict(list)
        self._seen: dict[fx.Node, int] = {}
        self._named = {node.name: node for node in path.graph.nodes}
        for node in path.graph.nodes:
            self._visit(node)

    def results(self) -> list[Hashable]:
        """Results with no elements count as equal, although one side often gives them another rank."""
        keys = [self._operand(x) if isinstance(x, fx.Node) else self._scalar(x) for x in self._path.results]
        pairs = zip(self._path.results, keys, strict=True)
        return ["empty" if isinstance(x, fx.Node) and self._is_empty(x) else key for x, key in pairs]

    def condition(self, decision: Decision) -> Hashable:
        if not isinstance(decision.condition, str):
            exact = self._size(self._path.environment.replace(decision.condition))
            return bool(exact) if exact in (sympy.true, sympy.false) else exact
        flat = self._key(self._named[decision.condition])[0]
        return bool(flat.value) if isinstance(flat, _Uniform) else flat

    def zeros(self) -> list[Any]:
        return [symbol for symbol, name in self._names.items() if self._pinned.get(name) == 0]

    def _scalar(self, x: Any) -> Any:
        return self._size(x) if isinstance(x, torch.SymInt | torch.SymFloat | torch.SymBool) else x

    def _size(self, size: Any) -> Any:
        try:
            return super()._size(size)
        except (ZeroDivisionError, AssertionError):
            return sympy.Dummy()

    def _key(self, node: fx.Node) -> Any:
        flat, shape = self._keys[node]
        if later := self._writes[storage_of(node)][self._seen[node] :]:
            flat = self._number((flat, self._layout(node), *later))
        return self._known.uniform.get(flat, flat), shape

    def _number(self, step: Hashable) -> int:
        return self._numbers.setdefault(step, len(self._numbers))

    def _layout(self, node: fx.Node) -> Hashable:
        value = node.meta["val"]
        return tuple(map(self._size, (*value.shape, *value.stride(), value.storage_offset())))

    def _visit(self, node: fx.Node) -> None:
        operand: Any = next(iter(node.args), None)
        if node.name in self._filled:
            self._fill(self._key(operand)[0], self._filled[node.name], operand.meta["val"].dtype)
        flat = self._leaf(node) if node.op in ("placeholder", "get_attr") else self._computed(node)
        for target in written_by(node):
            if flat != self._key(target)[0] and not self._is_empty(target):
                self._writes[storage_of(target)].append((flat, self._layout(target)))
        self._keys[node] = flat, self._shape(node)
        self._seen[node] = len(self._writes[storage_of(node)])

    def _leaf(self, node: fx.Node) -> Hashable:
        if node.op == "placeholder":
            return self._number(node.name)
        value = self._path.attribute(node)
        if isinstance(value, fx.GraphModule):
            return self._number(tuple(part.code for part in value.modules()))
        if not torch.is_tensor(value) or type(value) is not torch.Tensor or value.numel() > _LARGEST_COMPARED:
            return self._number(("object", id(value)))
        elements = value.flatten().tolist()
        if len(set(elements)) <= 1:
            return _Uniform(next(iter(elements), 0), value.dtype)
        return self._number((value.dtype, *elements))

    def _computed(self, node: fx.Node) -> Hashable:
        name, value = operator_name(node), node.meta.get("val")
        flat = self._step(node)[0]
        for symbol in bound_by(node):
            self._bind(node, name, symbol)
        if not torch.is_tensor(value):
            return flat
        if self._is_empty(node):
            return _Uniform(0, value.dtype)
        if node.args and (simpler := self._simplified(node, name)) is not None:
            return simpler
        tensors = _tensors_of(node)
        if self._unchanged_operand(node) is None:
            self._known.steps[flat] = name, [(self._key(x)[0], x.meta["val"].dtype) for x in tensors]
        self._note_counts(node, name, flat)
        if self._numbers_rows(node, name):
            self._known.row_numbers[flat] = self._shape(node)[0]
        is_by_zero = name in ("div", "reciprocal") and self._constant(node.args[name == "div"]) == 0
        if is_by_zero or any(self._is_empty(x) or self._is_undefined(x) for x in tensors):
            self._known.undefined.add(flat)
        return flat

    def _numbers_rows(self, node: fx.Node, name: str) -> bool:
        """Return whether each element is its own position on the first axis."""
        if name == "arange":
            return not node.meta["val"].is_floating_point() and node.args[:-1] in ((), (0,))
        if name not in ("expand", "expand_as") or not self._shape(node):
            return False
        column, shape = _tensors_of(node)[0], self._shape(node)
        is_column = self._shape(column) == (shape[0], *[1] * (len(shape) - 1))
        return is_column and self._known.row_numbers.get(self._key(column)[0]) == shape[0]

    def _adds_each_row_to_itself(self, node: fx.Node, name: str) -> bool:
        """Return whether the node sums into zeros with one row to a bin, as `coalesce` may."""
        if name not in ("scatter_add", "index_add") or len(node.args) != 4 or node.kwargs:
            return False
        args: Any = node.args
        zeros, axis, index, rows = args
        shape = self._shape(node)
        # `arange(n).view(a, b)` has the same number, so the index must not be cut into other rows.
        is_whole = self._shape(index) == (shape if name == "scatter_add" else shape[:1])
        is_in_order = self._known.row_numbers.get(self._key(index)[0]) == shape[0]
        return (axis, self._constant(zeros), self._shape(rows)) == (0, 0, shape) and is_whole and is_in_order

    def _note_counts(self, node: fx.Node, name: str, flat: Hashable) -> None:
        """Link `bincount(index)[i]` to `index == i`, which selects nothing where that count is 0."""
        args: Any = node.args
        if name in ("index_add", "scatter_add") and len(self._shape(node)) == 1 and not node.kwargs:
            if (self._constant(args[0]), self._constant(args[3])) == (0, 1):
                self._known.histograms[flat] = self._key(args[2])[0]
        elif name == "select" and not self._shape(node):
            index = self._known.histograms.get(self._key(args[0])[0])
            if index is not None and isinstance(args[2], int) and args[2] >= 0:
                self._known.bins[flat] = index, args[2]

    def _bind(self, node: fx.Node, name: str, symbol: Any) -> None:
        """Learn the value of a symbol from the node that makes it, or the mask from a length of 0."""
        tensors = _tensors_of(node)
        masks = [x for x in tensors[name in ("index", "masked_select") :] if name != "index" or _is_mask(x)]
        mask = masks[0] if name in _BY_A_MASK and len(masks) == 1 else None
        if symbol in self._lengths and mask is not None:
            self._fill(self._key(mask)[0], False, mask.meta["val"].dtype)
        if name in READS:
            number = self._constant(node.args[0])
            if number is not None and math.isfinite(number):
                self._pinned[self._names[symbol]] = sympy.sympify(number + 0)
        elif self._selects_everything(node, name):
            self._pinned[self._names[symbol]] = sympy.prod(self._shape(masks[0]), sympy.Integer(1))
        elif (
            symbol in self._lengths
            or (mask is not None and self._constant(mask) == 0)
            or (name == "slice" and self._slices_nothing(node))
            or (_selects_rows(node) and self._is_empty(tensors[0]))
        ):
            self._pinned[self._names[symbol]] = sympy.Integer(0)

    def _selects_everything(self, node: fx.Node, name: str) -> bool:
        """Return whether the node is `x[mask]` or `x[:, mask]` for a mask that is all true."""
        indices = _tensors_of(node)[1:] if name == "index" else []
        return len(indices) == 1 and _is_mask(indices[0]) and self._constant(indices[0]) == 1

    def _slices_nothing(self, node: fx.Node) -> bool:
        axis, start, end = (list(self._operand(node.args[1:])) + [None] * 2)[:3]
        return bool(self._shape(node.args[0])[axis] == 0 or (end is not None and end == (start or 0)))

    def _fill(self, flat: Hashable, value: bool, dtype: Any) -> None:
        """Note that a tensor is all true or all false, and what that says of its operands."""
        if isinstance(flat, _Uniform):
            return
        self._known.uniform[flat] = _Uniform(value, dtype)
        if flat in self._known.bins and not value:
            self._known.absent.add(self._known.bins[flat])
        name, operands = self._known.steps.get(flat, ("", []))
        is_negation = name in ("logical_not", "bitwise_not", "invert")
        is_kept = name in (_AND | {"all"} if value else _OR | {"any"})
        if is_negation or is_kept or name in ("to", "to_copy", "permute", "transpose", "t"):
            for each, kind in operands:
                if kind == torch.bool and (dtype == torch.bool or not (is_negation or is_kept)):
                    self._fill(each, value != is_negation, kind)

    def _simplified(self, node: fx.Node, name: str) -> Hashable | None:
        """Return the number of a tensor that has elements, if an operand or a constant has it too."""
        first, dtype = node.args[0], node.meta["val"].dtype
        own = self._constant(first) if isinstance(first, fx.Node) else None
        kind = name.removeprefix("new_").removesuffix("_like")
        if kind in _CREATED:
            return _Uniform(_CREATED[kind], dtype)
        if kind in ("full", "scalar_tensor") and (number := self._constant(node.args[-1])) is not None:
            return _uniform(number, dtype)
        if name in _JOINS:
            return self._joined(node)
        if name == "eq" and (self._key(first)[0], self._constant(node.args[1])) in self._known.absent:
            return _Uniform(False, dtype)
        if self._selects_everything(node, name):
            whole: Hashable = self._key(first)[0]
            return whole
        if self._adds_each_row_to_itself(node, name):
            rows: Hashable = self._key(_tensors_of(node)[-1])[0]
            return rows
        if name in _SCATTERS:
            return self._key(first)[0] if self._scatters_nothing(node, name) else None
        if (name in _SUMS and own == 0) or (name == "all" and own is not None):
            return _Uniform(name == "all" and (bool(own) or self._is_empty(first)), dtype)
        if name in _PRODUCTS and self._is_empty(first):
            return _Uniform(0, dtype)
        is_move = name in _MOVES or node.target is torch.ops.aten.repeat_interleave.self_int
        if is_move and own is not None and not self._is_empty(first):
            return _uniform(own, dtype)
        if name in _ELEMENTWISE or torch.Tag.pointwise in getattr(node.target, "tags", ()):
            return self._evaluated(node) or self._absorbed(node, name)
        return None

    def _joined(self, node: fx.Node) -> Hashable:
        """Number a concatenation by its parts that have elements."""
        parts = [each for each in _tensors_of(node) if not self._is_empty(each)]
        if len(parts) == 1 and parts[0].meta["val"].dtype == node.meta["val"].dtype:
            only: Hashable = self._key(parts[0])[0]
            return only
        options = node.args[1:], *node.kwargs.items(), node.meta["val"].dtype
        flat = self._number((node.target, *map(self._key, parts), options))
        if any(map(self._is_undefined, parts)):
            self._known.undefined.add(flat)
        return flat

    def _scatters_nothing(self, node: fx.Node, name: str) -> bool:
        index: Any = node.args[1 if name in ("index_put", "put") or name.startswith("masked") else 2]
        parts = [each for each in (index if isinstance(index, list | tuple) else [index]) if each is not None]
        return any(self._is_empty(x) or (_is_mask(x) and self._constant(x) == 0) for x in parts)

    def _evaluated(self, node: fx.Node) -> _Uniform | None:
        """Return the result of an elementwise operator if all its operands are uniform."""
        if any(self._constant(x) is None for x in node.all_input_nodes):
            return None

        def sample(x: fx.Node) -> Any:
            traced, number = x.meta["val"], self._constant(x)
            return (
                torch.full([1] * traced.dim(), number, dtype=traced.dtype)
                if torch.is_tensor(traced)
                else number
            )

        args, kwargs = fx.node.map_arg((node.args, node.kwargs), sample)
        with suppress(RuntimeError, ZeroDivisionError):
            return _Uniform(node.target(*args, **kwargs).item(), node.meta["val"].dtype)
        return None

    def _absorbed(self, node: fx.Node, name: str) -> Hashable | None:
        """Apply `x + 0 = x`, `x * 0 = 0`, `where(False, y, x) = x` and their like."""
        if name == "where":
            chooser = self._constant(node.args[0])
            return None if chooser is None else self._as_result(node.args[1 if chooser else 2], node)
        if len(node.args) != 2 or node.kwargs:
            return None
        for one, other in (node.args, node.args[::-1])[: 1 if name == "sub" else 2]:
            number = self._constant(other)
            if name in _AND and number == 0 and not self._is_undefined(one):
                return _Uniform(0, node.meta["val"].dtype)
            is_logical = node.meta["val"].dtype == torch.bool
            if (number == 0 and (name in ("add", "sub") or name in _OR)) or (
                number == 1 and name in _AND and (is_logical or name == "mul")
            ):
                return self._as_result(one, node)
        return None

    def _as_result(self, operand: Any, node: fx.Node) -> Hashable | None:
        dtype = node.meta["val"].dtype
        if (number := self._constant(operand)) is not None:
            return _uniform(number, dtype)
        is_tensor = operand in _tensors_of(node)
        is_alike = (
            is_tensor and operand.meta["val"].dtype == dtype and self._shape(operand) == self._shape(node)
        )
        return self._key(operand)[0] if is_alike else None

    def _constant(self, x: Any) -> Any:
        """Return the number that an operand is, or that all its elements are, or None."""
        if isinstance(x, fx.Node) and torch.is_tensor(x.meta.get("val")):
            return flat.value if isinstance(flat := self._key(x)[0], _Uniform) else None
        number = self._operand(x)
        return number if isinstance(number, int | float) else None

    def _is_empty(self, node: Any) -> bool:
        return 0 in self._shape(node)

    def _is_undefined(self, x: Any) -> bool:
        if (number := self._constant(x)) is not None:
            return not math.isfinite(number)
        if not torch.is_tensor(x.meta.get("val")):
            return not expression(x.meta["val"]).is_integer
        return self._key(x)[0] in self._known.undefined


def _uniform(number: Any, dtype: Any) -> _Uniform:
    exact = torch.tensor(number, dtype=torch.float64 if isinstance(number, float) else None)
    return _Uniform(exact.to(dtype).item(), dtype)


def _tensors_of(node: fx.Node) -> list[fx.Node]:
    operands: list[fx.Node] = []
    fx.node.map_arg((node.args, node.kwargs), operands.append)
    return [each for each in operands if torch.is_tensor(each.meta.get("val"))]


def _is_mask(node: fx.Node) -> bool:
    return node.meta["val"].dtype in (torch.bool, torch.uint8)


def _selects_rows(node: fx.Node) -> bool:
    """Return whether the node's data-dependent length is 0 when its first operand has no elements."""
    return any(word in str(node.target) for word in ("unique", "nms", "repeat_interleave"))
