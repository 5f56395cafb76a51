"""The `Builder`, which writes the nodes of a rewrite.

It eliminates common subexpressions, so sites that share an index share the work on it, and it folds
arithmetic on constant indices. Nothing is replaced before `finish`, so the facts of the original values hold
throughout.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.domains import folding, shapes
from trtscatter.analysis.facts import Facts
from trtscatter.ir import checks, dims
from trtscatter.ir.checks import Assumption
from trtscatter.ir.dims import Dim, Shape, Symbol
from trtscatter.ir.editing import placeholder, remove_unused, take_over
from trtscatter.ir.nodes import OWN_MARK, label, nodes_in, operand, opset, producer_of
from trtscatter.ir.operators import RESHAPES, Trait, having
from trtscatter.options import Settings
from trtscatter.profiles.profile import Profile
from trtscatter.target import Target

INT32, INT64, FLOAT, BOOL = ir.DataType.INT32, ir.DataType.INT64, ir.DataType.FLOAT, ir.DataType.BOOL

# A number or a symbolic size takes the element type of the operator's first tensor operand.
Operand: TypeAlias = ir.Value | Dim | float
Emitter: TypeAlias = Callable[["Builder", ir.Node], Sequence[ir.Value]]
# Folding an operator that expands could turn a few bytes of the file into megabytes.
_EXPANDING = having(Trait.EXPANDS)
_END = np.iinfo(np.int64).max


class Builder:
    def __init__(self, model: ir.Model, facts: Facts, settings: Settings | None = None) -> None:
        """Prepare to edit `model`. Without `settings` the nodes are for the CPU, and there is no target."""
        self.model, self.facts, self.opset, self._settings = model, facts, opset(model), settings
        self._anchor: ir.Node | None = None
        self._made: dict[Hashable, ir.Node] = {}
        self._constants: dict[ir.Value, np.ndarray] = {}
        self._results: dict[ir.Value, ir.Value] = {}
        nodes = nodes_in(model.graph)
        self._names = {node.name for node in nodes} | {value.name for node in nodes for value in node.outputs}
        self._serial = itertools.count()
        self._ordinals: dict[Hashable, int] = {}
        # For an original vector, the permutation (1, length) that sorts it stably, where a rewrite has it.
        self.sorted_by: dict[ir.Value, ir.Value] = {}

    @property
    def settings(self) -> Settings:
        assert self._settings is not None
        return self._settings

    @property
    def target(self) -> Target:
        return self.settings.target

    def before(self, node: ir.Node) -> None:
        """Insert the next nodes before `node`, and name them after it. Visit a graph's nodes in order."""
        self._anchor = node

    @contextmanager
    def inside(self, body: ir.Graph) -> Iterator[None]:
        """Emit at the end of a new subgraph, naming the nodes as those outside it."""
        outer = self._anchor
        assert outer is not None
        with placeholder(body, label(outer)) as self._anchor:
            yield
        self._anchor = outer

    def replace(self, old: ir.Value, new: ir.Value) -> None:
        """Schedule `new` to replace `old` at `finish`."""
        maker = new.producer()
        if maker is None or maker.meta.get("anchor") is not self._anchor or maker.meta.get("is_result"):
            new = self.node("Identity", [new], {}, [self.dtype(new)], salt=old)[0]
            maker = new.producer()
        assert maker is not None and self._anchor is not None
        maker.meta["is_result"] = True
        maker.metadata_props.update(self._anchor.metadata_props)
        maker.doc_string = self._anchor.doc_string
        self._results[old] = new

    def current(self, value: ir.Value) -> ir.Value:
        """Return the value that is scheduled to replace `value`, or else `value` itself."""
        return self._results.get(value, value)

    def finish(self) -> None:
        """Apply the scheduled replacements, and remove the nodes that are left unused."""
        replaced = [node for old in self._results if (node := old.producer()) is not None]
        for old, new in self._results.items():
            dtype = new.type
            take_over(old, new)
            new.type = new.type or dtype
        remove_unused([*replaced, *self._made.values()])

    def rewrite(self, nodes: Iterable[ir.Node], emit: Emitter) -> bool:
        """Replace each node's outputs by what `emit` returns, then `finish`. Return whether anything changed.

        `emit` returns no values for a node that is to stay.
        """
        for node in nodes:
            self.before(node)
            for old, new in zip(node.outputs, emit(self, node), strict=False):
                if old.name:
                    self.replace(old, new)
        self.finish()
        return bool(self._results)

    def ordinal(self, key: Hashable) -> int:
        """Number the keys in order of first use: return 0 for the first key, 1 for the next, and so on."""
        return self._ordinals.setdefault(key, len(self._ordinals))

    def dtype(self, value: ir.Value) -> ir.DataType:
        # Only an index can be of unknown type here, and exporters write int64.
        return self.facts[value].dtype or value.dtype or INT64

    def constant_of(self, value: ir.Value) -> np.ndarray | None:
        """Return the array of an integer or boolean constant, or None if the value is not known to be one."""
        if value in self._constants:
            return self._constants[value]
        return self.facts[value].constant() if self.facts[value].is_integer else None

    def node(
        self,
        op_type: str,
        inputs: Sequence[ir.Value],
        attributes: dict[str, Any],
        dtypes: Sequence[ir.DataType],
        *,
        domain: str = "",
        salt: Hashable = None,
    ) -> Sequence[ir.Value]:
        """Add a node, or reuse an identical one, and return its outputs. A new `salt` forces a new node.

        `op_type` may be the name of one of our own operations, which holds its domain.
        """
        if "::" in op_type:
            domain, op_type = op_type.split("::")
        anchor = self._anchor
        assert anchor is not None and anchor.graph is not None
        numbers = tuple(value if (number := self.facts[value].number) is None else number for value in inputs)
        settings = None if op_type == "Constant" else repr(attributes)
        key = (anchor.graph, domain, op_type, numbers, settings, len(dtypes), salt)
        if key not in self._made:
            name = self.new_name(op_type)
            outputs = [
                ir.Value(name=f"{name}_{position}", type=ir.TensorType(dtype))
                for position, dtype in enumerate(dtypes)
            ]
            node = ir.node(op_type, inputs, attributes, domain=domain, outputs=outputs, name=name)
            node.meta["anchor"] = anchor
            self._insert(node, anchor)
            self._made[key] = node
        return self._made[key].outputs

    def op(self, op_type: str, *operands: Operand, **attributes: Any) -> ir.Value:
        """Emit a standard operator with one output, or a constant if it folds."""
        tensors = [found for found in operands[op_type == "Where" :] if isinstance(found, ir.Value)]
        like = self.dtype(tensors[0]) if tensors else INT64
        inputs = [found if isinstance(found, ir.Value) else self.scalar(found, like) for found in operands]
        dtype = shapes.result_type(op_type, attributes, [self.dtype(value) for value in inputs])
        assert dtype is not None
        if (folded := self._fold(op_type, inputs, attributes, dtype)) is not None:
            return self.constant(folded, dtype)
        return self.node(op_type, inputs, attributes, [dtype])[0]

    def constant(self, values: Any, dtype: ir.DataType = INT64) -> ir.Value:
        array = np.array(values, dtype.numpy())
        salt = (dtype, array.shape, array.tobytes())
        attributes = {"value": ir.AttrTensor("value", ir.Tensor(array, dtype))}
        value = self.node("Constant", [], attributes, [dtype], salt=salt)[0]
        if not dtype.is_floating_point():
            self._constants[value] = array
        return value

    def scalar(self, number: Dim | float, dtype: ir.DataType = INT64) -> ir.Value:
        if not isinstance(number, dims.Expr):
            return self.constant(number, dtype)
        terms = []
        for symbols, factor in number.ordered_terms():
            factors = [self._symbol(symbol) for symbol in symbols]
            factors += [] if factor == 1 and symbols else [self.constant(factor)]
            terms.append(self.chain("Mul", factors))
        return self.cast(self.chain("Add", terms), dtype)

    def sizes(self, shape: Sequence[Dim]) -> ir.Value:
        """Emit a symbolic shape as a 1-D int64 tensor."""
        if dims.is_static(shape):
            return self.constant(list(shape))
        return self.op("Concat", *(self.unsqueeze(self.scalar(size), 0) for size in shape), axis=0)

    def cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        return value if self.dtype(value) == dtype else self.op("Cast", value, to=int(dtype))

    def remainder(self, dividend: ir.Value, divisor: Operand) -> ir.Value:
        """Emit the remainder with the dividend's sign. Standard TensorRT gets Mod wrong above 2^24."""
        return self.op("Sub", dividend, self.op("Mul", self.op("Div", dividend, divisor), divisor))

    def floor_divmod(
        self, dividend: ir.Value, divisor: Operand, *, may_be_negative: bool = True
    ) -> tuple[ir.Value, ir.Value]:
        """Emit Python's `divmod` for a positive divisor, correcting Div's rounding toward zero."""
        quotient, rest = self.op("Div", dividend, divisor), self.remainder(dividend, divisor)
        if not may_be_negative:
            return quotient, rest
        borrows = self.op("Less", rest, 0)
        return (
            self.op("Where", borrows, self.op("Sub", quotient, 1), quotient),
            self.op("Where", borrows, self.op("Add", rest, divisor), rest),
        )

    def chain(self, op_type: str, operands: Iterable[ir.Value]) -> ir.Value:
        """Apply a binary operator to any number of operands, from left to right."""
        return functools.reduce(functools.partial(self.op, op_type), operands)

    def flatten(self, value: ir.Value) -> ir.Value:
        return self.op("Reshape", value, self.constant([-1]))

    def is_between(self, value: ir.Value, below: Operand, above: Operand) -> ir.Value:
        """Emit `below < value < above`."""
        return self.op("And", self.op("Greater", value, below), self.op("Less", value, above))

    def from_end(self, index: ir.Value, size: Operand) -> ir.Value:
        """Wrap negative indices by adding `size` to them."""
        return self.op("Where", self.op("Less", index, 0), self.op("Add", index, size), index)

    def reshape(self, value: ir.Value, shape: Sequence[Dim]) -> ir.Value:
        while (earlier := producer_of(value, *RESHAPES)) is not None and self._is_typed(operand(earlier, 0)):
            if earlier.meta.get("is_check"):
                break
            value = operand(earlier, 0)
        if self.facts[value].shape == tuple(shape):
            return value
        return self.op("Reshape", value, self.sizes(shape), allowzero=1)

    def require_shape(self, value: ir.Value, sizes: Sequence[ir.Value]) -> ir.Value:
        """Assert the shape at run time, with a Reshape that `reshape` never bypasses. Return its result."""
        shape = self.op("Concat", *(self.unsqueeze(size, 0) for size in sizes), axis=0)
        checked = self.op("Reshape", value, shape, allowzero=1)
        if (node := checked.producer()) is not None:
            node.meta["is_check"] = True
        return checked

    def check(self, condition: ir.Value, assumption: Assumption | str, elements: Dim | None = None) -> None:
        """Emit a check that fails if any element of `condition` is false. A string says what must hold.

        Pass the condition's exact size as `elements` if the analysis will not see it, to save steps of its
        reduction.
        """
        assert self._anchor is not None
        if isinstance(assumption, str):
            assumption = Assumption.about(self._anchor, assumption)
        if assumption.kind == "value" and self._settings is not None and self._settings.unchecked:
            return
        (result,) = self.node(checks.OP_TYPE, [condition], vars(assumption), [BOOL], domain=checks.DOMAIN)
        result.shape = ir.Shape([])
        if elements is not None and (node := result.producer()) is not None:
            node.meta[checks.ELEMENTS] = elements

    def unsqueeze(self, value: ir.Value, *axes: int) -> ir.Value:
        return self.op("Unsqueeze", value, self.constant(axes)) if axes else value

    def expand(self, value: ir.Value, shape: Shape) -> ir.Value:
        return self.op("Expand", value, self.sizes(shape))

    def full(self, shape: Shape, number: Dim | float, dtype: ir.DataType) -> ir.Value:
        return self.expand(self.scalar(number, dtype), shape)

    def slice(self, value: ir.Value, axis: int, start: Dim, end: Dim = _END) -> ir.Value:
        return self.op("Slice", value, self.sizes([start]), self.sizes([end]), self.constant([axis]))

    def arange(self, count: Dim, dtype: ir.DataType = INT32, start: int = 0) -> ir.Value:
        return self.op("Range", self.scalar(start, dtype), count + start, 1)

    def reduce(self, op_type: str, value: ir.Value, axis: int) -> ir.Value:
        if op_type == "ReduceSum" or self.opset >= 18:
            return self.op(op_type, value, self.constant([axis]), keepdims=0)
        return self.op(op_type, value, axes=[axis], keepdims=0)

    def _insert(self, node: ir.Node, anchor: ir.Node) -> None:
        assert anchor.graph is not None
        anchor.graph.insert_before(anchor, node)

    def _is_typed(self, value: ir.Value) -> bool:
        return (self.facts[value].dtype or value.dtype) is not None

    def _symbol(self, symbol: Symbol) -> ir.Value:
        kind, first, second = symbol.recipe
        if kind == "dim":
            return self.op("Gather", self.op("Shape", first), self.constant(second))
        if kind == "element":
            return self.op("Gather", self.flatten(self.cast(first, INT64)), second)
        return self.op(kind, self.scalar(first), self.scalar(second))

    def _fold(
        self, op_type: str, inputs: Sequence[ir.Value], attributes: dict[str, Any], dtype: ir.DataType
    ) -> np.ndarray | None:
        if op_type not in folding.FOLDABLE or op_type in _EXPANDING or dtype not in (INT32, INT64, BOOL):
            return None
        arrays = list(itertools.takewhile(lambda array: array is not None, map(self.constant_of, inputs)))
        if len(arrays) < len(inputs):
            return None
        long = {array.shape for array in arrays if array is not None and array.size > 1}
        broadcasts = op_type not in folding.MOVES and len(long) > 1
        return None if broadcasts else folding.fold(op_type, attributes, arrays)

    def new_name(self, op_type: str) -> str:
        assert self._anchor is not None
        stem = label(self._anchor).partition(OWN_MARK)[0]
        # An earlier rewrite may have renamed a node and left the name of its output.
        while {name := f"{stem}{OWN_MARK}{op_type}_{next(self._serial)}", f"{name}_0"} & self._names:
            pass
        return name


def rewritten_copy(model: ir.Model, emit: Emitter, profile: Profile | None = None) -> ir.Model:
    """Return a copy rewritten by `emit`, for one run or build, or the model itself if nothing changes."""
    copy = model.clone()
    b = Builder(copy, Facts(copy, profile or Profile()))
    return copy if b.rewrite(nodes_in(copy.graph), emit) else model
