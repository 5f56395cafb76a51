"""A loop's body as expression trees of nested tuples, for pattern matching.

Nodes that only change the rank or the type of one integer are left out, since exporters differ in those.
"""

from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.fact import INDEX_TYPES
from trtscatter.analysis.facts import Facts, taken_branch
from trtscatter.ir import dims
from trtscatter.ir.nodes import attribute, operand, operator, optional_operand, subgraphs
from trtscatter.ir.operators import RESHAPES

# A tuple of an operator and its operands, a `Dim`, a `LoopVariable`, an `Element`, or a value that is no
# function of the iteration. None stands for an absent operand.
Term = Any


@dataclass(frozen=True)
class LoopVariable:
    """An input of a loop's body, plus the constant `shift`."""

    value: ir.Value
    shift: int = 0


@dataclass(frozen=True)
class Element:
    """`source[at]`, where `source` is a 1-D integer tensor from outside the loop."""

    source: ir.Value
    at: LoopVariable


class LoopTerms:
    """`terms[value]` is the value's expression tree. It is built recursively, so the body must be small."""

    def __init__(self, loop: ir.Node, facts: Facts) -> None:
        self._facts, self._terms = facts, dict[ir.Value, Term]()
        self._graphs = {graph for body in subgraphs(loop) for graph in (body, *body.subgraphs())}

    def is_outside(self, term: Term) -> bool:
        return isinstance(term, ir.Value) and term.graph not in self._graphs

    def __getitem__(self, value: ir.Value | None) -> Term:
        if value is not None and value not in self._terms:
            self._terms[value] = self._term(value)
        return None if value is None else self._terms[value]

    def _term(self, value: ir.Value) -> Term:
        fact, node = self._facts[value], value.producer()
        # Try this first: for a list of one the facts know the element itself, but patterns need the list.
        if node and not self.is_outside(value) and isinstance(element := self._moved(node), Element):
            return element
        if fact.elements is not None and fact.elements.size == 1:
            number = fact.elements.item()
            if all(self.is_outside(symbol.recipe[1]) for symbol in im.roots(number)):
                return number
        if self.is_outside(value) or fact.tensor is not None or fact.uniform is not None:
            return value
        if node is None:
            return LoopVariable(value)
        position = value.index() or 0
        if operator(node) == "If":
            if (taken := taken_branch(node, self._facts[node.inputs[0]])) is not None:
                return self[taken.outputs[position]]
            branches = (attribute(node, name) for name in ("then_branch", "else_branch"))
            return ("If", self[node.inputs[0]], *(self[branch.outputs[position]] for branch in branches))
        if operator(node) == "Loop":
            return ("Loop", node, position)
        if operator(node) in ("Gather", "Slice"):
            return self._picked(node)
        return self._computed(node, [self[each] for each in node.inputs])

    def _moved(self, node: ir.Node) -> Term:
        if operator(node) in RESHAPES:
            return self[optional_operand(node, 0)]
        return self._picked(node) if operator(node) == "Gather" else None

    def _computed(self, node: ir.Node, operands: list[Term]) -> Term:
        op_type, first = operator(node), next(iter(operands), None)
        is_number = isinstance(first, LoopVariable | Element | int | dims.Expr)
        is_cast = op_type in ("Cast", "CastLike")
        stays_whole = self._facts[node.outputs[0]].dtype in INDEX_TYPES
        if op_type == "Identity" or (is_number and (op_type in RESHAPES or (is_cast and stays_whole))):
            return first
        if op_type == "Add" and isinstance(first, LoopVariable) and isinstance(operands[1], int):
            return LoopVariable(first.value, first.shift + operands[1])
        if op_type.startswith("Reduce") or op_type == "Unsqueeze":
            given = optional_operand(node, 1)
            axes = attribute(node, "axes") if given is None else self._facts[given].ints()
            return (op_type, first, tuple(axes or ()), attribute(node, "keepdims", 1))
        return ("Cast", first) if is_cast else (op_type, *operands)

    def _picked(self, node: ir.Node) -> Term:
        """Return the term of a Gather or Slice. Only one on the first axis with step 1 can match."""
        data = operand(node, 0)
        source, rest = data if self.is_outside(data) else self[data], [self[v] for v in node.inputs[1:]]
        is_first_axis = not attribute(node, "axis") and rest[2:3] in ([], [None], [0])
        if not is_first_axis or rest[3:] not in ([], [None], [1]):
            return ("", node)
        is_list = self.is_outside(source) and self._facts[source].is_integer and self._facts[source].rank == 1
        if not is_list or not rest or not isinstance(at := rest[0], LoopVariable):
            return (node.op_type, source, *rest[:2])
        if node.op_type == "Gather" or rest[1:2] == [LoopVariable(at.value, at.shift + 1)]:
            return Element(source, at)
        return (node.op_type, source, *rest[:2])
