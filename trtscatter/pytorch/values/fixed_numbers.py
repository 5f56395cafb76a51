"""Writing into the graph each number that the trace has fixed, with a check that the real one equals it.

After `torch._check(n == 3)` PyTorch knows `n`, but its graph still computes with the number that it reads,
and so has shapes that depend on values.
"""

import operator
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from trtscatter.pytorch.assertions import add_check, add_decision_check
from trtscatter.pytorch.sizes.integers import call_before
from trtscatter.pytorch.values.paths import TracedPath, bound_by, only_value, operator_name

aten = torch.ops.aten

_SELECTIONS = {"nonzero", "index", "masked_select"}
_SYMBOLIC = (torch.SymInt, torch.SymBool)


def write_fixed_numbers(graph: fx.Graph, path: TracedPath) -> None:
    writer = _Writer(path)
    for node in list(graph.nodes):
        value = node.meta.get("val")
        if node.op != "call_function":
            continue
        if isinstance(value, _SYMBOLIC):
            writer.number(node, value)
        elif torch.is_tensor(value):
            writer.lengths(node, value)
            _spell_out_last_size(node, value)
    if writer.checked:
        graph.eliminate_dead_code()


def _spell_out_last_size(node: fx.Node, value: Any) -> None:
    """Replace the -1 of `reshape(n, -1)`, which says nothing where a data-dependent `n` is 0."""
    if operator_name(node) in ("view", "reshape", "unsafe_view") and free_unbacked_symbols(value.shape):
        sizes: Any = node.args[1]
        if isinstance(sizes, list | tuple):
            pairs = zip(sizes, value.shape, strict=True)
            node.update_arg(1, [n if size == -1 and type(n) is int else size for size, n in pairs])


class _Writer:
    def __init__(self, path: TracedPath) -> None:
        self._path, self._environment = path, path.environment
        self.checked: set[Any] = set()

    def number(self, node: fx.Node, value: Any) -> None:
        symbols = self._exact(value).free_symbols
        if (constant := self._fixed(value)) is None:
            return
        users = list(node.users)
        if symbols == bound_by(node).keys():
            self._check(node.next, node, constant, *symbols)
        if symbols <= self.checked:
            for user in users:
                if user.op != "output":
                    user.args, user.kwargs = fx.node.map_arg(
                        (user.args, user.kwargs), lambda each: constant if each is node else each
                    )

    def lengths(self, node: fx.Node, value: Any) -> None:
        """Cut a selection to its fixed length, and give the tensors that follow from it static shapes."""
        is_selection = operator_name(node) in _SELECTIONS and _has_own_length(node)
        users, end, result = list(node.users), node.next, node
        shape = list(value.shape)
        for axis, size in enumerate(value.shape):
            if not isinstance(size, torch.SymInt) or (length := self._fixed(size)) is None:
                continue
            exact = self._exact(size)
            is_new = exact.is_Symbol and exact not in self.checked
            if is_new:
                self._check(end, call_before(end, aten.sym_size.int, node, axis, like=size), length, exact)
            if exact.free_symbols <= self.checked:
                shape[axis] = length
            if is_new or (is_selection and exact in self.checked):
                with value.fake_mode:
                    rows, cut = torch.arange(length), value.new_empty(shape)
                index = call_before(end, aten.arange.default, length, like=rows)
                result = call_before(end, aten.index_select.default, result, axis, index, like=cut)
        if result is not node:
            for user in users:
                user.replace_input_with(node, result)
        elif any(type(new) is not type(old) for new, old in zip(shape, value.shape, strict=True)):
            with value.fake_mode:
                node.meta["val"] = value.new_empty(shape)

    def _fixed(self, number: Any) -> Any:
        """Return the number if it depends on values, and the trace has left it only one."""
        exact = self._exact(number)
        values = {symbol: only_value(symbol, self._environment) for symbol in exact.free_symbols}
        is_fixed = values and all(value is not None for value in values.values())
        return number.node.pytype(exact.xreplace(values)) if is_fixed else None

    def _exact(self, number: Any) -> Any:
        """Return the number's expression before PyTorch put in what it knows, in the first trace's names."""
        return number.node._expr.xreplace(self._environment.unbacked_renamings)

    def _check(self, anchor: fx.Node, number: fx.Node, constant: Any, symbol: Any) -> None:
        self.checked.add(symbol)
        if (cause := self._path.causes.get(str(symbol), "PyTorch")) is None:
            return
        holds = number if constant is True else call_before(anchor, operator.eq, number, constant, like=True)
        if isinstance(cause, str):
            check = add_check(anchor, holds, f"a size that depends on the values is {constant}")
            check.meta["stack_trace"] = number.stack_trace or anchor.stack_trace or ""
        else:
            add_decision_check(anchor, holds, cause)


def _has_own_length(node: fx.Node) -> bool:
    masks = [each for each in node.all_input_nodes[1:] if each.meta["val"].dtype == torch.bool]
    return operator_name(node) != "index" or bool(masks)
