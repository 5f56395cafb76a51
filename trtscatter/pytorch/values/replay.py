"""Running a traced graph on real values, as far as a question needs, also while it is still being traced."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import sympy
import torch
from torch import fx
from torch.utils import _pytree as pytree

from trtscatter.pytorch.sizes.expressions import expression
from trtscatter.pytorch.state.snapshot import Snapshot
from trtscatter.pytorch.values.paths import (
    Decision,
    TracedPath,
    bound_by,
    operator_name,
    storage_of,
    written_by,
)

# Operators that read only the shape and the type of their operand.
_LIKES = {f"{name}_like" for name in ("zeros", "ones", "full")} | {"new_zeros", "new_ones", "new_full"}


class UnknownValueError(RuntimeError):
    """The graph does not run on these inputs as far as the value that was asked for."""


class Dependence:
    """Which nodes of a graph depend on the inputs. It catches up with the graph at each question."""

    def __init__(self, path: TracedPath) -> None:
        self._path, self._count = path, 0
        self._varying: set[str] = set()
        # The storages that are written at all, and those that are written with varying values.
        self._written: set[int | None] = set()
        self._tainted: set[int | None] = set()
        self._makers: dict[Any, fx.Node] = {}

    def varies(self, node: fx.Node) -> bool:
        """Return whether the node's value, as it is now, depends on the inputs."""
        self._catch_up()
        return self._varies(node)

    def varied(self, node: fx.Node) -> bool:
        """Return whether the node's value depended on the inputs when it was computed."""
        return node.name in self._varying

    def is_written(self, node: fx.Node) -> bool:
        self._catch_up()
        return storage_of(node) in self._written

    def maker(self, symbol: Any) -> fx.Node | None:
        self._catch_up()
        return self._makers.get(symbol)

    def _varies(self, node: fx.Node) -> bool:
        return node.name in self._varying or storage_of(node) in self._tainted

    def _catch_up(self) -> None:
        if self._count == len(self._path.graph.nodes):
            return
        nodes, inputs = list(self._path.graph.nodes), set(self._path.input_nodes)
        # The last node has no value yet if a question comes from inside its operator.
        end = len(nodes) - (bool(operator_name(nodes[-1])) and "val" not in nodes[-1].meta)
        for node in nodes[self._count : end]:
            written = {storage_of(each) for each in written_by(node)} - {None}
            self._written |= written
            self._makers |= dict.fromkeys(bound_by(node), node)
            if node in inputs or _is_opaque(node) or any(map(self._varies, _read_by(node))):
                self._varying.add(node.name)
                self._tainted |= written
        self._count = end


def _is_opaque(node: fx.Node) -> bool:
    """Return whether the node's result may change from call to call, for all that its operands show."""
    if isinstance(node.target, torch._ops.OpOverload):
        return torch.Tag.nondeterministic_seeded in node.target.tags
    home = getattr(node.target, "__module__", None) or ""
    return isinstance(node.target, torch._ops.HigherOrderOperator) or "_functorch" in home


def _read_by(node: fx.Node) -> list[fx.Node]:
    is_static = operator_name(node) in _LIKES and all(type(n) is int for n in node.meta["val"].shape)
    return node.all_input_nodes[1:] if is_static else node.all_input_nodes


class Replay:
    """An interpreter that keeps its place in the graph.

    It runs in a thread of its own, since PyTorch keeps the modes of a trace for each thread.
    """

    def __init__(
        self,
        path: TracedPath,
        leaves: Sequence[Any],
        snapshot: Snapshot,
        needed: Callable[[], Collection[str]],
        skips: Callable[[fx.Node], bool] = lambda node: False,
    ) -> None:
        """`needed` names the nodes that may still be asked for or get users. `skips` leaves nodes out."""
        self._path, self._snapshot, self._needed, self._skips = path, snapshot, needed, skips
        placeholders = [node.name for node in path.graph.find_nodes(op="placeholder")]
        self._given = dict(zip(placeholders, [*path.weights, *leaves], strict=False))
        self._inputs = {node.name for node in path.input_nodes}
        self._values: dict[str, Any] = {}
        self._done: set[str] = set()
        self._symbols: dict[Any, Any] = {}
        self._is_lost = False
        self._thread = ThreadPoolExecutor(1, initializer=torch.set_grad_enabled, initargs=(False,))

    def tensor(self, name: str) -> Any:
        """Return a copy of the node's value, after every write that the graph has up to that node."""
        self._advance(lambda: name in self._done, name)
        if name not in self._values or self._is_lost:
            raise UnknownValueError(f"the example's value of {name} cannot be computed")
        return self._thread.submit(self._values[name].clone).result()

    def number(self, exact: Any) -> Any:
        """Return the value of a sympy expression, as a Python bool, int or float."""
        self._advance(lambda: exact.free_symbols <= self._symbols.keys(), "")
        with suppress(TypeError, ZeroDivisionError):  # sympy refuses to compare a NaN.
            if not (value := exact.xreplace(self._symbols)).free_symbols and not self._is_lost:
                return bool(value) if value.is_Boolean else int(value) if value.is_Integer else float(value)
        raise UnknownValueError(f"the example's value of {exact} cannot be computed")

    def holds(self, decision: Decision) -> bool:
        if isinstance(decision.condition, str):
            return bool(self._thread.submit(_all, self.tensor(decision.condition)).result())
        return bool(self.number(decision.condition))

    def python(self, convert: Callable[[Any], Any], tensor: Any) -> Any:
        """Return `convert(tensor)` for a real tensor, unseen by the trace."""
        return self._thread.submit(convert, tensor).result()

    def _advance(self, is_enough: Callable[[], bool], asked: str) -> None:
        if not is_enough():
            self._thread.submit(self._run, is_enough, {asked, *self._needed()}).result()

    def _run(self, is_enough: Callable[[], bool], needed: Collection[str]) -> None:
        for node in list(self._path.graph.nodes)[len(self._done) :]:
            if is_enough():
                return
            self._done.add(node.name)
            if not self._skips(node) and not operator_name(node).startswith("assert"):
                self._step(node)
            for each in node.all_input_nodes:
                is_spent = each.name not in needed and all(user.name in self._done for user in each.users)
                if is_spent and each.op == "call_function" and torch.is_tensor(self._values.get(each.name)):
                    # Its sizes may still be read.
                    self._values[each.name] = self._values[each.name].to("meta")

    def _step(self, node: fx.Node) -> None:
        try:
            self._values[node.name] = value = self._computed(node)
        except Exception:  # The trace may be on a side of a test that these inputs do not take.
            if (value := self._empty_result(node)) is not None:
                self._values[node.name] = value
            self._is_lost |= value is None and bool(written_by(node))
            return
        for symbol, place in bound_by(node).items():
            if isinstance(number := pytree.key_get(value, place), int | float):
                self._symbols[symbol] = (
                    sympy.Float(number) if type(number) is float else sympy.Integer(number)
                )
        if node.name in self._inputs:
            self._bind_sizes(node.meta.get("val"), value)

    def _computed(self, node: fx.Node) -> Any:
        if node.op == "placeholder":
            given = self._given[node.name]
            return given.detach().clone() if node.name in self._inputs and torch.is_tensor(given) else given
        if node.op == "get_attr":
            return self._path.attribute(node)
        if node.target is torch._C._set_grad_enabled or not callable(node.target):
            return None
        for each in written_by(node):
            self._snapshot.before_write(self._values[each.name])
        read = _read_by(node)
        args, kwargs = fx.node.map_arg(
            (node.args, node.kwargs), lambda x: self._values[x.name] if x in read else _any_like(x, node)
        )
        return node.target(*args, **kwargs)

    def _empty_result(self, node: fx.Node) -> Any:
        """Return the node's result if it has no elements, for which `reshape(0, -1)` and others raise."""
        if not torch.is_tensor(traced := node.meta.get("val")):
            return None
        with suppress(TypeError, ZeroDivisionError):
            shape = [int(expression(size).xreplace(self._symbols)) for size in traced.shape]
            if min(shape, default=1) == 0:
                return torch.empty(shape, dtype=traced.dtype, device=traced.device)
        return None

    def _bind_sizes(self, traced: Any, value: Any) -> None:
        pairs = zip(traced.shape, value.shape, strict=True) if torch.is_tensor(traced) else [(traced, value)]
        for size, length in pairs:
            exact = size.node._expr if isinstance(size, torch.SymInt) else sympy.true
            if len(unknown := exact.free_symbols - self._symbols.keys()) == 1:
                (symbol,), free = unknown, sympy.Dummy()
                equation = exact.xreplace({**self._symbols, symbol: free}) - length
                self._symbols[symbol] = sympy.solve(equation, free)[0]


def _all(tensor: Any) -> bool:
    return bool(tensor.all())


def _any_like(operand: fx.Node, node: fx.Node) -> Any:
    """Return a stand-in for an operand whose values are not read."""
    traced = operand.meta["val"]
    return torch.empty(node.meta["val"].shape, dtype=traced.dtype, device=traced.device)
