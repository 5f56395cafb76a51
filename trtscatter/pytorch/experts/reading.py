"""Questions about the nodes of a traced graph, in PyTorch's functional operators."""

import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import sympy
import torch
from torch import fx
from torch.utils import _pytree as pytree

from trtscatter.pytorch.sizes.expressions import expression
from trtscatter.pytorch.values.paths import operator_name

# The corresponding node of each round of an unrolled loop.
Column: TypeAlias = tuple[fx.Node, ...]

# Operators that keep the elements, their order and their type.
RESHAPES = {
    *("view", "reshape", "unsafe_view", "squeeze", "unsqueeze", "flatten", "unflatten"),
    *("alias", "clone", "detach", "contiguous"),
}
TRANSPOSES = {"permute", "transpose", "t", "numpy_T", "mT"}
CASTS = {"to_copy", "type_as"}
_UNTAGGED_POINTWISE = {*CASTS, "and", "or", "hardswish", "log_sigmoid", "floor_divide"}
_LARGEST_CONSTANT = 4096


class UnlikeRoundsError(Exception):
    """The rounds of a loop cannot be merged, so it stays unrolled."""


def require(condition: Any) -> None:
    if not condition:
        raise UnlikeRoundsError


def shape_of(node: fx.Node) -> tuple[Any, ...]:
    """Return the sizes of the node's tensor, or of its first one, as sympy expressions."""
    first: Any = next(iter(pytree.tree_leaves(node.meta.get("val"))), None)
    return tuple(map(expression, first.shape)) if torch.is_tensor(first) else ()


def volume(sizes: Sequence[Any]) -> Any:
    return sympy.expand(sympy.Mul(*sizes))


def argument(node: fx.Node, name: str) -> Any:
    """Return an operator's argument by its name in the schema, or None if it has no such argument."""
    for at, each in enumerate(getattr(getattr(node.target, "_schema", None), "arguments", ())):
        if each.name == name:
            return node.args[at] if at < len(node.args) else node.kwargs.get(name, each.default_value)
    return None


def operands(nodes: Column, position: int = 0) -> Any:
    return tuple(node.args[position] for node in nodes)


def axes_of(node: fx.Node, rank: int) -> list[int]:
    """Return the axes that the node's `dim` names, or all of them if it names none."""
    given = argument(node, "dim")
    return [axis % rank for axis in ([given] if isinstance(given, int) else given or range(rank))]


def permutation_of(node: fx.Node) -> list[int]:
    """Return the operand's axis for each axis of a transpose."""
    order, name = list(range(len(shape_of(node)))), operator_name(node)
    if name == "permute":
        return [order[axis] for axis in argument(node, "dims")]
    if name in ("t", "numpy_T"):
        return order[::-1]
    one, other = (-2, -1) if name == "mT" else (argument(node, "dim0"), argument(node, "dim1"))
    order[one], order[other] = order[other], order[one]
    return order


def is_pointwise(node: fx.Node) -> bool:
    tags = getattr(node.target, "tags", ())
    is_tagged = torch.Tag.pointwise in tags and torch.Tag.nondeterministic_seeded not in tags
    return is_tagged or operator_name(node) in _UNTAGGED_POINTWISE


def is_reshape(node: fx.Node) -> bool:
    name = operator_name(node)
    if name not in {*RESHAPES, *CASTS, "slice", "expand"}:
        return name == "dropout" and not argument(node, "train")
    source = node.all_input_nodes[0]
    is_same_type = source.meta["val"].dtype == node.meta["val"].dtype
    return is_same_type and (name in RESHAPES or volume(shape_of(source)) == volume(shape_of(node)))


def behind_reshapes(node: fx.Node) -> fx.Node:
    while is_reshape(node):
        node = node.all_input_nodes[0]
    return node


@dataclass(frozen=True)
class Pick:
    """One position along an axis of `source`."""

    source: fx.Node
    axis: int
    position: int


class GraphReader:
    """Value numbers and small constants."""

    def __init__(self, program: Any) -> None:
        lifted = program.graph_signature.inputs_to_lifted_tensor_constants
        self._lifted = {name: program.constants[target] for name, target in lifted.items()}
        self._steps: dict[Hashable, int] = {}
        self._numbers: dict[fx.Node, int] = {}
        self._constants: dict[fx.Node, Any] = {}

    def visit(self, node: fx.Node) -> None:
        """Learn about a node. Its operands must have been visited."""
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if node.op == "call_function" and not is_random:
            step: Hashable = node.target, self.number([node.args, sorted(node.kwargs.items())])
        else:
            step = node.name
        if (constant := self._computed(node)) is not None:
            self._constants[node] = constant
            step = constant.dtype, constant.shape, *constant.flatten().tolist()
        self._numbers[node] = self._steps.setdefault(step, len(self._steps))

    def number(self, x: Any) -> Hashable:
        """Return a key that two arguments share only if they are equal."""
        if isinstance(x, list | tuple):
            return tuple(map(self.number, x))
        return self._numbers.get(x, x) if isinstance(x, fx.Node) else repr(x)

    def is_shared(self, column: Sequence[Any]) -> bool:
        return len(set(map(self.number, column))) == 1

    def integers(self, x: Any) -> list[int] | None:
        """Return the elements of a Python int or of a constant tensor of integers."""
        if isinstance(x, fx.Node):
            return self._constants[x].flatten().tolist() if x in self._constants else None
        return [x] if type(x) is int else None

    def integer(self, x: Any) -> int | None:
        found = self.integers(x) or ()
        return found[0] if len(found) == 1 else None

    def pick(self, node: fx.Node) -> Pick | None:
        """Return the node as `source[..., position, ...]` with any axes of 1, however that is spelled."""
        name, maker, position = operator_name(node), node, None
        if node.target is operator.getitem:
            maker = node.all_input_nodes[0]
            name = operator_name(maker)
        if name not in ("select", "slice", "index", "index_select", "unbind", "split", "split_with_sizes"):
            return None
        source, axis = maker.all_input_nodes[0], argument(maker, "dim")
        if name == "index":
            *skipped, index = argument(node, "indices")
            axis, position = len(skipped), None if any(skipped) else self.integer(index)
        elif name == "slice":
            position = self.integer(argument(node, "start") or 0)
        elif maker is node:
            position = self.integer(argument(node, "index"))
        elif len(maker.meta["val"]) == shape_of(source)[axis]:
            position = self.integer(node.args[1])
        shape = shape_of(source)
        if position is None or not shape[axis].is_Integer or not -shape[axis] <= position < shape[axis]:
            return None
        is_one = volume([*shape_of(node), shape[axis]]) == volume(shape)
        return Pick(source, axis % len(shape), position % int(shape[axis])) if is_one else None

    def _computed(self, node: fx.Node) -> Any:
        value = node.meta.get("val")
        if not torch.is_tensor(value) or value.dtype not in (torch.int32, torch.int64):
            return None
        if not (size := volume(shape_of(node))).is_Integer or size > _LARGEST_CONSTANT:
            return None
        if node.op == "placeholder":
            return self._lifted.get(node.name)
        is_plain = operator_name(node) in {*RESHAPES, *CASTS, "lift_fresh_copy", "arange", "select", "slice"}
        if not is_plain or not all(each in self._constants for each in node.all_input_nodes):
            return None
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), self._constants.__getitem__)
        return node.target(*args, **kwargs)
