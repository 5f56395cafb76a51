"""Proving that two traces of a module compute the same, by value numbering.

Nodes get the same number if they apply the same operator to the same operands. A step that does nothing at
the sizes in question, as a pad by 0 or a `cumsum` of one element, gets the number of its operand.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate, compress
from typing import Any

import sympy
import torch
from torch import fx
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree
from torch.utils._sympy.functions import Mod, PythonMod

from trtscatter.pytorch.sizes.expressions import expression

# Operators that keep the elements and their order.
_RESHAPES = {"view", "reshape", "_unsafe_view", "squeeze", "unsqueeze", "flatten", "unflatten"}
_COPIES = {"clone", "alias", "contiguous", "detach", "lift_fresh_copy"}
# Operators that are mere reshapes when the result has as many elements as the operand.
_SELECTIONS = {"slice", "select", "narrow", "expand", "repeat", "tile", "sum", "mean", "amax", "amin"}
_ALONG_AN_AXIS = {"cumsum", "cumprod", "flip"}
# Operators whose elements do not depend on leading axes of length 1. The second kind must be given the
# axis -1.
_ON_LAST_AXES = {"linear", "matmul", "layer_norm"}
_ON_NAMED_AXES = {
    "softmax",
    "_softmax",
    "log_softmax",
    "_log_softmax",
    "sum",
    "mean",
    "amax",
    "amin",
    "argmax",
}
# The operand that each of these broadcasts. `x[i] = v` drops the leading axes of `v` that have length 1.
_BROADCAST_OPERAND = {"index_put": 2, "copy": 1, "expand": 0}
_LONGEST_PERIOD = 1024
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def compute_the_same(
    programs: Sequence[tuple[Any, Mapping[Any, Any]]], pinned: Mapping[Any, Any], but_for_unit_axes: bool
) -> bool:
    """Return whether the exported programs are proved to give the same outputs.

    Each program comes with a map from its symbols to shared ones. `pinned` has the value of each expression
    that is constant at the sizes in question.
    """
    numbers: dict[Hashable, int] = {}
    pinned = {**_by_remainders(pinned), **pinned}
    numberings = (_ProgramNumbering(program, names, pinned, numbers) for program, names in programs)
    return len({each.results(but_for_unit_axes) for each in numberings}) == 1


def _by_remainders(pinned: Mapping[Any, Any]) -> dict[Any, Any]:
    """Write a size as `k * q + r` where a pinned expression fixes its remainder, as a padding of 0 does.

    Only then does sympy see that `16 * (n // 16)` is `n`.
    """
    found = {}
    for exact, value in pinned.items():
        divisors = [each.args[1] for each in exact.atoms(Mod, PythonMod) if each.args[1].is_Integer]
        period = math.lcm(*map(int, divisors))
        if len(exact.free_symbols) != 1 or period > _LONGEST_PERIOD or not _is_periodic(exact):
            continue
        (size,) = exact.free_symbols
        with suppress(ZeroDivisionError):  # The remainder may itself be a divisor.
            results = [exact.xreplace({size: sympy.Integer(rest)}) for rest in range(period)]
            if results.count(value) == 1:
                found[size] = period * sympy.Dummy(integer=True, nonnegative=True) + results.index(value)
    return found


def _is_periodic(exact: Any) -> bool:
    """Return whether each symbol enters only through a remainder by a constant."""
    if isinstance(exact, Mod | PythonMod) and exact.args[1].is_Integer:
        parts = sympy.preorder_traversal(exact.args[0])
        if all(each.is_Add or each.is_Mul or each.is_Integer or each.is_Symbol for each in parts):
            return True
    return not exact.is_Symbol and all(map(_is_periodic, exact.args))


class Numbering:
    """The value numbers of one trace. Traces that are to be compared share `numbers`."""

    def __init__(self, names: Mapping[Any, Any], pinned: Any, numbers: dict[Hashable, int]) -> None:
        self._names, self._pinned, self._numbers = dict(names), pinned, numbers
        # For each tensor: the value number of its flattened elements, and its shape.
        self._keys: dict[fx.Node, Any] = {}

    def _key(self, node: fx.Node) -> Any:
        return self._keys[node]

    def _step(self, node: fx.Node) -> Any:
        if (operand := self._unchanged_operand(node)) is not None:
            return self._key(operand)[0], self._shape(node)
        args, kwargs = node.args, dict(node.kwargs)
        if _name(node) == "scaled_dot_product_attention" and self._shape(args[1])[-2] == 1:
            # With a single key a causal mask hides nothing, since every query may see the first key.
            args, kwargs = (*args, *[None, 0.0][len(args) - 3 :])[:5], {**kwargs, "is_causal": False}
        step = (
            node.target,
            getattr(node.meta.get("val"), "dtype", None),
            self._operands(node, args),
            self._operand(sorted(kwargs.items())),
        )
        for position, symbol in enumerate(node.meta.get("unbacked_bindings") or ()):
            number = self._numbers.setdefault((step, position), len(self._numbers))
            self._names[symbol] = sympy.Symbol(f"read{number}", integer=True)
        return self._numbered(step, node)

    def _operands(self, node: fx.Node, args: Any) -> Any:
        return self._operand(args)

    def _numbered(self, step: Hashable, node: fx.Node) -> Hashable:
        return self._numbers.setdefault(step, len(self._numbers)), self._shape(node)

    def _unchanged_operand(self, node: fx.Node) -> Any:
        """The operand whose elements the node only hands on, in the same order, or None."""
        name, (operand, *others) = _name(node), node.args or (None,)
        if name == "cat" and isinstance(operand, list):
            operand, *rest = [part for part in operand if 0 not in self._shape(part)] or [None]
            name = "cat" if rest else "clone"
        values = [x.meta.get("val") if isinstance(x, fx.Node) else None for x in (node, operand)]
        if not all(torch.is_tensor(x) and x.dtype == values[0].dtype for x in values):  # type: ignore[union-attr]
            return None
        before, after = self._shape(operand), self._shape(node)
        if name in _ALONG_AN_AXIS:
            axes = others[0] if isinstance(others[0], list) else others[:1]
            is_same = all(before[axis] == 1 for axis in axes)
        elif name in ("pad", "constant_pad_nd"):
            is_same = all(width == 0 for width in self._operand(others[0]))
        elif name in _SELECTIONS:
            is_same = sympy.expand(sympy.prod(before) - sympy.prod(after)) == 0
        else:
            is_same = name in _RESHAPES | _COPIES
        return operand if is_same else None

    def _operand(self, x: Any) -> Any:
        if isinstance(x, list | tuple):
            return tuple(map(self._operand, x))
        if not isinstance(x, fx.Node):
            return x
        return self._size(x.meta["val"]) if isinstance(x.meta.get("val"), _SYMBOLIC) else self._key(x)

    def _shape(self, node: Any) -> tuple[Any, ...]:
        value: Any = node.meta.get("val") if isinstance(node, fx.Node) else None
        return tuple(map(self._size, value.shape)) if torch.is_tensor(value) else ()

    def _size(self, size: Any) -> Any:
        exact = expression(size)
        # A symbol of unknown origin equals nothing in the other trace.
        for symbol in exact.free_symbols - self._names.keys():
            self._names[symbol] = sympy.Dummy(integer=True)
        exact = exact.xreplace(self._names).xreplace(self._pinned)
        return int(exact) if exact.is_Integer else exact


class _ProgramNumbering(Numbering):
    def __init__(
        self, program: Any, names: Mapping[Any, Any], pinned: Mapping[Any, Any], numbers: dict[Hashable, int]
    ) -> None:
        super().__init__(names, pinned, numbers)
        self._program = program

    def results(self, but_for_unit_axes: bool) -> Hashable:
        nodes = list(self._program.graph.nodes)
        for node, spec in zip(nodes, self._program.graph_signature.input_specs, strict=False):
            self._keys[node] = self._numbered(self._input(spec), node)
        for node in nodes[len(self._keys) : -1]:
            self._keys[node] = self._step(node)
        outputs = pytree.tree_leaves(nodes[-1].args)
        if not but_for_unit_axes:
            return self._operand(outputs)
        return tuple(self._on_axes(x, [size != 1 for size in self._shape(x)]) for x in outputs)

    def _operands(self, node: fx.Node, args: Any) -> Any:
        """Leave out the axes of length 1 that the operator ignores, which `squeeze()` drops on one side."""
        name = _name(node)
        if torch.Tag.pointwise in getattr(node.target, "tags", ()) and torch.is_tensor(node.meta.get("val")):
            return tuple(self._on_axes(x, [size != 1 for size in self._shape(node)]) for x in args)
        axes = pytree.tree_leaves(args[1:2]) if name in _ON_NAMED_AXES else []
        if name in _ON_LAST_AXES or (axes and all(axis == -1 for axis in axes)):
            shape = self._shape(args[0])
            is_inner = accumulate((size != 1 or at == len(shape) for at, size in enumerate(shape, 1)), max)
            return self._on_axes(args[0], list(is_inner)), *self._operand(args[1:])
        if (at := _BROADCAST_OPERAND.get(name)) is not None:
            is_inner = accumulate((size != 1 for size in self._shape(args[at])), max)
            return self._on_axes(args[at], list(is_inner)), self._operand([*args[:at], *args[at + 1 :]])
        return self._operand(args)

    def _on_axes(self, x: Any, is_kept: list[bool]) -> Any:
        """Return the operand's key with only these axes of its shape, aligned as for broadcasting."""
        if not isinstance(x, fx.Node) or not torch.is_tensor(x.meta.get("val")):
            return self._operand(x)
        flat, shape = self._key(x)
        return flat, tuple(compress((1,) * (len(is_kept) - len(shape)) + shape, is_kept))

    def _input(self, spec: Any) -> Hashable:
        if spec.kind != InputKind.CONSTANT_TENSOR:
            return spec.kind, spec.target or spec.arg.name
        tensor = self._program.constants[spec.target].detach().cpu()
        return tensor.dtype, tensor.contiguous().flatten().view(torch.uint8).numpy().tobytes()

    def _step(self, node: fx.Node) -> Any:
        if node.op == "get_attr":
            body = getattr(self._program.graph_module, str(node.target))
            return tuple(part.code for part in body.modules())
        return super()._step(node)


def _name(node: fx.Node) -> str:
    namespace, _, name = getattr(getattr(node.target, "_schema", None), "name", "").partition("::")
    return name if namespace == "aten" else ""
