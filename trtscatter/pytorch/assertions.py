"""What a trace asserts about values, as checks that reach the engine. PyTorch's exporter would erase it."""

import re
import traceback
from collections.abc import Mapping
from typing import Any

import sympy
import torch
from torch import fx

from trtscatter.ir import checks
from trtscatter.ir.dims import MAX_SIZE
from trtscatter.pytorch.sizes.expressions import as_python
from trtscatter.pytorch.sizes.integers import call_before
from trtscatter.pytorch.sizes.space import SizeSpace
from trtscatter.pytorch.translations.checks import OF_AN_INDEX, check
from trtscatter.pytorch.values.paths import Decision

aten = torch.ops.aten

_ON_TENSORS = (aten._assert_async.default, aten._assert_async.msg)
_OF_ALL_ELEMENTS = (aten.all.default, aten._is_all_true.default)
_ON_NUMBERS = aten._assert_scalar.default
_PYTORCHS_WORDS = "Runtime assertion failed"


def assume(condition: Any, message: str, kind: checks.Kind = "value") -> None:
    """In traced code: have the engine check that the whole tensor is true. `message` says what holds."""
    torch._assert_async(condition.all(), OF_AN_INDEX * (kind == "index") + message)


def add_check(anchor: fx.Node, condition: Any, message: str) -> fx.Node:
    return call_before(anchor, check, condition, message, like=None)


def add_decision_check(anchor: fx.Node, condition: Any, decision: Decision) -> None:
    """Add a check with the line of the decision. PyTorch records only the frames that are named `forward`."""
    node = add_check(anchor, condition, decision.message)
    if decision.frames:
        node.meta["stack_trace"] = "".join(traceback.format_list(list(decision.frames)))


def keep_assertions(module: fx.GraphModule, space: SizeSpace, causes: Mapping[str, Decision | None]) -> None:
    """Turn the graph's assertions into checks.

    One on input sizes alone is dropped here: `TraceAssumptions` settles it as a guard.
    `causes` has the decision behind each assertion that one of the model's tests has left.
    """

    def keep(node: fx.Node, condition: Any, text: str, message: str) -> None:
        if text not in causes:
            add_check(node, condition, message)
        elif (decision := causes[text]) is not None:
            add_decision_check(node, condition, decision)

    seen = set()
    for node in list(module.graph.nodes):
        if node.target in _ON_TENSORS:
            tested: Any = node.args[0]
            # A check takes a whole tensor, and also one with no elements.
            tested = tested.args[0] if tested.target in _OF_ALL_ELEMENTS and len(tested.args) == 1 else tested
            message = str(node.args[1]) if node.args[1:] else "an assertion in forward holds"
            keep(node, tested, message, message)
        elif node.target is _ON_NUMBERS:
            asserted: Any = node.args[0]
            value = asserted.meta["val"] if isinstance(asserted, fx.Node) else asserted
            # `expr` would be True already, for a symbol that the assertion has fixed.
            condition = value.node._expr if isinstance(value, torch.SymBool) else None
            is_guard = condition is not None and all(s.name.startswith("s") for s in condition.free_symbols)
            if (
                condition is not None
                and not is_guard
                and condition not in seen
                and not space.holds(condition)
            ):
                seen.add(condition)
                message = str(node.args[1])
                text = message.removeprefix(f"{_PYTORCHS_WORDS} for expression ").partition(" on node ")[0]
                keep(node, asserted, text, _in_users_words(message, condition))
        else:
            continue
        module.graph.erase_node(node)


def _in_users_words(message: str, condition: Any) -> str:
    if not message.startswith(_PYTORCHS_WORDS):
        return message
    symbols = sorted(condition.free_symbols, key=str)
    names = {s: sympy.Symbol(f"n{at or ''}", integer=s.is_integer) for at, s in enumerate(symbols)}
    with sympy.evaluate(False):
        return f"{as_python(condition.xreplace(names))}, for a size or number that depends on the values"


def bounds_of_read_symbols(module: fx.GraphModule, space: SizeSpace) -> dict[Any, tuple[int, int]]:
    """Return the bounds of each data-dependent (unbacked) symbol that hold without any assertion."""
    found: dict[Any, tuple[int, int]] = {}
    for part in module.modules():
        for node in part.graph.nodes:
            for symbol in node.meta.get("unbacked_bindings") or ():
                known = SizeSpace(space.inputs, space.limits, read=found)
                if symbol.is_integer and (bounds := _natural_bounds(node, known)) is not None:
                    found[symbol] = bounds
    return found


def _natural_bounds(node: fx.Node, space: SizeSpace) -> tuple[int, int] | None:
    source: Any = node.all_input_nodes[0].meta.get("val") if node.all_input_nodes else None
    if not torch.is_tensor(source):
        return None
    if isinstance(node.meta["val"], torch.SymInt | torch.SymBool | int):
        return (0, 1) if source.dtype == torch.bool else None
    name = str(node.target)
    if not re.search("nonzero|unique|masked_select|index|slice", name):
        return 0, MAX_SIZE
    axis = (
        node.args[1]
        if "unique_dim" in name
        else node.args[3]
        if "consecutive" in name and node.args[3:]
        else None
    )
    if node.target is aten.index.Tensor:
        masks = [x.meta["val"] for x in node.all_input_nodes[1:] if x.meta["val"].dtype == torch.bool]
        source = masks[0] if masks else source
    return 0, min(space.bounds(source.numel() if axis is None else source.shape[axis])[1], MAX_SIZE)
