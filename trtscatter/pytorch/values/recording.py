"""Adding a decision to the path that is being traced, and its assertion to the graph."""

from dataclasses import replace
from typing import Any

import sympy
import torch
from torch import fx
from torch.fx.experimental.proxy_tensor import get_proxy_slot
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from trtscatter.pytorch.values.callers import Callers
from trtscatter.pytorch.values.paths import Decision, DecisionKind, Emptiness, TracedPath, only_value


class Recorder:
    def __init__(self, path: TracedPath, tracer: Any) -> None:
        self._path, self._tracer = path, tracer

    def node_of(self, tensor: Any) -> fx.Node:
        """A tensor that is a plain attribute of the module has no node until an operator reads it."""
        slot = get_proxy_slot(tensor, self._tracer, None)
        node: fx.Node = slot.proxy.node if slot else self.reading(tensor)
        return node

    def reading(self, tensor: Any) -> fx.Node:
        """Add a node that has the tensor's value after every write so far."""
        node: fx.Node = get_proxy_slot(torch.ops.aten.alias(tensor), self._tracer).proxy.node
        return node

    def needed(self) -> set[str]:
        """Return the names of the nodes whose values may still be asked for."""
        tested = (each.condition for each in self._path.decisions if isinstance(each.condition, str))
        return {*(slot.proxy.node.name for slot in list(self._tracer.tensor_tracker.values())), *tested}

    def skip(self, callers: Callers, outcome: bool, condition: Any, emptiness: Emptiness) -> Decision:
        """Record a test for an empty selection. It asserts nothing."""
        condition = self.node_of(condition).name if torch.is_tensor(condition) else condition
        decision = Decision("skip", callers.site, callers.reported(), outcome, condition, emptiness)
        self._path.decisions.append(decision)
        return decision

    def assume(
        self, holds: Any, kind: DecisionKind, callers: Callers, outcome: Any, tested: Any = None
    ) -> None:
        """Assert `holds`, a boolean tensor or a sympy condition. `tested` is what Python had in hand."""
        frames = callers.reported(tested if kind == "required" else None)
        self.assume_at(holds, Decision(kind, callers.site, frames, outcome, None))

    def assume_at(self, holds: Any, like: Decision) -> None:
        is_tensor = torch.is_tensor(holds)
        decision = replace(like, condition=self.node_of(holds).name if is_tensor else holds)
        self._path.decisions.append(decision)
        if is_tensor:
            self._path.causes[text := f"trtscatter's decision {len(self._path.decisions)}"] = decision
            torch._assert_async(holds.all(), text)
        else:
            self.tell(holds, decision)

    def tell(self, condition: Any, cause: Decision | None) -> None:
        """Have PyTorch rely on the condition. It then puts an assertion of it into the graph."""
        environment, before = self._path.environment, self._known_of(condition)
        environment.guard_or_defer_runtime_assert(condition, "")
        for symbol in free_unbacked_symbols(condition):
            assertions = environment.deferred_runtime_asserts.get(symbol, [])
            assertions[:] = [
                replace(each, expr=_as_no_bound(each.expr)) if str(each.expr) not in before else each
                for each in assertions
            ]
        self._path.causes |= dict.fromkeys(self._known_of(condition) - before, cause)

    def _known_of(self, condition: Any) -> set[str]:
        """Return the text of each assertion on the condition's symbols, and the name of each fixed one."""
        environment, found = self._path.environment, list[Any]()
        for symbol in free_unbacked_symbols(condition):
            bounds = environment.var_to_range[symbol]
            found += [each.expr for each in environment.deferred_runtime_asserts.get(symbol, ())]
            found += [f"{symbol} >= {bounds.lower}", f"{symbol} <= {bounds.upper}"]
            found += [symbol] * (only_value(symbol, environment) is not None)
        return set(map(str, found))


def _as_no_bound(condition: Any) -> Any:
    """Spell `n <= 1` otherwise: PyTorch asserts the symbol's range in its place.

    It has no such range for a float, and never lets that of a length end below 2.
    """
    is_bound = isinstance(condition, sympy.Le | sympy.Ge) and all(side.is_Atom for side in condition.args)
    return sympy.Or(condition.strict, sympy.Eq(*condition.args)) if is_bound else condition
