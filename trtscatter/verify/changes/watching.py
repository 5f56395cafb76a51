"""Instrument a copy of a model to tell whether its decisions affect the results on a set of inputs.

The copy counts how often each decision's operand is below, at and above its level. An extra input, the
switch, corrupts the decision's result at the elements of one relation. If no compared tensor changes then,
something later hides the decision.
"""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.fact import Fact
from trtscatter.emit.builder import BOOL, INT64
from trtscatter.ir import hoisting
from trtscatter.ir.editing import take_over
from trtscatter.ir.nodes import OWN_MARK, made_values, operator, opset
from trtscatter.ir.operators import Trait, having
from trtscatter.ir.upgrade import OLDEST_OPSET, upgraded
from trtscatter.runtime.cpu import Arrays, RunError
from trtscatter.verify.changes.decisions import Relation, ThresholdDecision
from trtscatter.verify.changes.goals import Goal
from trtscatter.verify.changes.parts import Side
from trtscatter.verify.compare.exactness import DOUBLE
from trtscatter.verify.cutting import Piece, cut, entry_name, node_maker

_COUNTS, _SWITCH = f"{OWN_MARK}occurrences", f"{OWN_MARK}switch"
_Way: TypeAlias = tuple[ThresholdDecision, Relation]


class WatchedModel:
    """The instrumented copy of one model, for that side's goals.

    `handle` names a shared inner tensor that the copy is fed instead of computing it.
    """

    def __init__(self, side: Side, goals: Sequence[Goal], handle: str | None = None) -> None:
        self._side, self._handle = side, handle
        model, facts = side.judge.model, side.judge.analysis.facts
        model = upgraded(model) if opset(model) < OLDEST_OPSET else model.clone()
        model.graph.inputs.append(switch := ir.val(_SWITCH, INT64, ir.Shape([])))
        nodes, held_by = (
            {value.name: value.producer() for value in made_values(model)},
            hoisting.owners(model),
        )
        self._ways: list[_Way] = []
        counts = []
        for decision in dict.fromkeys(goal.decision for goal in goals):
            node = nodes.get(decision.node.outputs[0].name)
            if node is None or node.op_type != decision.node.op_type:
                continue
            if all(
                operator(outer) in having(Trait.CONTROL_FLOW)
                for outer, _ in hoisting.enclosing(node, held_by)
            ):
                counts += _Instruments(side, decision, node, switch, len(self._ways)).counts()
                self._ways += [(decision, relation) for relation in decision.relations]
        hoisting.hoist(model, counts, _COUNTS, INT64, summed=True)
        results = {side.names[name] for goal in goals for name in goal.results}
        entries = [] if handle is None else [side.names[handle]]
        known, wanted = ({name: facts[side.values[name]] for name in names} for names in (entries, results))
        self._run = Piece(cut(model, known, wanted | {_COUNTS: Fact()}))

    def watch(self, arrays: Arrays) -> "WatchedRun":
        """Run the copy and return what its decisions did. Raises `RunError`.

        `arrays` holds the inputs and the handle, by their names in the original.
        """
        feeds = dict(arrays)
        if self._handle is not None:
            feeds[entry_name(self._side.names[self._handle])] = arrays[self._handle]
        return WatchedRun(self._side, self._ways, self._run, feeds)


class WatchedRun:
    """What a watched model did on one set of inputs."""

    def __init__(self, side: Side, ways: Sequence[_Way], run: Piece, feeds: Arrays) -> None:
        self._side, self._ways, self._run, self._feeds = side, ways, run, feeds
        self._usual = self._with_switch(-1)
        self.counts: Mapping[_Way, int] = dict(zip(ways, self._usual[_COUNTS].tolist(), strict=True))

    def occurs(self, goal: Goal) -> bool:
        return bool(self.counts.get((goal.decision, goal.relation)))

    def acts(self, goal: Goal) -> bool:
        """Return whether the goal's relation occurs at an element that affects one of the goal's results."""
        if not self.occurs(goal) or operator(goal.decision.node) == "If":
            return self.occurs(goal)
        try:
            spoiled = self._with_switch(self._ways.index((goal.decision, goal.relation)))
        except RunError:  # The spoiled result was an index or a size.
            return True
        names = [self._side.names[name] for name in goal.results]
        return not all(_are_same(spoiled[name], self._usual[name]) for name in names)

    def _with_switch(self, number: int) -> Arrays:
        return self._run({**self._feeds, _SWITCH: np.array(number, np.int64)})


def _are_same(first: object, second: object) -> bool:
    if isinstance(first, list) and isinstance(second, list):  # An ONNX sequence.
        return len(first) == len(second) and all(map(_are_same, first, second))
    return np.asarray(first).tobytes() == np.asarray(second).tobytes()


class _Instruments:
    """Adds the counters and switches of one decision. `node` is its node in the watched copy."""

    def __init__(
        self, side: Side, decision: ThresholdDecision, node: ir.Node, switch: ir.Value, first: int
    ) -> None:
        self._facts, self._decision, self._node = side.judge.analysis.facts, decision, node
        self._switch, self._first = switch, first
        assert node.graph is not None
        # The new nodes go between the node and this copy of its result, which the model then reads.
        self._exit = ir.node("Identity", [None], name=f"{_COUNTS}_{first}")
        node.graph.insert_after(node, self._exit)
        take_over(node.outputs[0], self._exit.outputs[0])
        node.outputs[0].name = self._exit.name
        self._exit.replace_input_with(0, node.outputs[0])
        self._add = node_maker(node.graph, f"{_COUNTS}_{first}", before=self._exit)

    def counts(self) -> list[ir.Value]:
        add, found = self._add, []
        for number, relation in enumerate(self._decision.relations, self._first):
            holds = self._test(relation)
            total = add("ReduceSum", add("Cast", holds, to=int(DOUBLE)), keepdims=0)
            found.append(add("Reshape", add("Cast", total, to=int(INT64)), self._constant([1], INT64)))
            found[-1].dtype = INT64
            if operator(self._node) != "If":
                self._spoil(add("And", holds, add("Equal", self._switch, self._constant(number, INT64))))
        return found

    def _test(self, relation: Relation) -> ir.Value:
        add, decision = self._add, self._decision
        operand, level = (self._in_float64(each) for each in (decision.operand, decision.level))
        if relation == "NaN":
            return add("Not", add("Equal", operand, operand))
        if relation in ("at", "infinite"):
            return add("Equal", operand if relation == "at" else add("Abs", operand), level)
        if share := decision.margin(self._facts):
            margin = add("Mul", add("Abs", level), self._constant(share, DOUBLE))
            level = add("Sub" if relation == "below" else "Add", level, margin)
        return add("Less" if relation == "below" else "Greater", operand, level)

    def _in_float64(self, given: ir.Value | float) -> ir.Value:
        if not isinstance(given, ir.Value):
            return self._constant(given, DOUBLE)
        return self._add("Cast", self._node.inputs[self._decision.node.inputs.index(given)], to=int(DOUBLE))

    def _spoil(self, where: ir.Value) -> None:
        """Corrupt the chosen elements of the node's result: zero or false becomes 1, all else 0."""
        add, dtype = self._add, self._facts[self._decision.node.outputs[0]].dtype
        if dtype is None or dtype == ir.DataType.STRING:
            return
        entry = self._exit.inputs[0]
        if dtype == BOOL:
            spoiled = add("Xor", entry, where)
        else:
            wide = INT64 if dtype.is_integer() else DOUBLE
            value = add("Cast", entry, to=int(wide))
            other = add("Cast", add("Equal", value, self._constant(0, wide)), to=int(wide))
            spoiled = add("Cast", add("Where", where, other, value), to=int(dtype))
        self._exit.replace_input_with(0, spoiled)

    def _constant(self, numbers: object, dtype: ir.DataType) -> ir.Value:
        return self._add("Constant", value=ir.tensor(np.array(numbers, dtype.numpy())))
