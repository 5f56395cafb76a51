"""One node as a limit's condition sees it: with its operands' facts, its opset and the target."""

import functools
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.fact import Fact, type_name
from trtscatter.ir import dims
from trtscatter.ir.dataflow import Dataflow
from trtscatter.ir.dims import Shape
from trtscatter.ir.nodes import attribute, fed_inputs, opset, optional_operand, producer_of
from trtscatter.target import Target

_type_name = functools.cache(type_name)


def is_stored(value: ir.Value | None) -> bool:
    """Return whether the parser holds the value as weights. It folds nothing, not even an Identity."""
    return value is not None and (value.const_value is not None or producer_of(value, "Constant") is not None)


@dataclass(frozen=True)
class Use:
    node: ir.Node
    analysis: Analysis
    target: Target

    @property
    def op(self) -> str:
        return self.node.op_type

    @property
    def opset(self) -> int:
        return opset(self.analysis.model)

    @property
    def shape(self) -> Shape:
        """The first operand's shape. Raises `ValueError` if it is unknown, which proves no violation."""
        return self.fact(0).sizes

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def type(self) -> str:
        """The name of the type that the node works on, or "" if it is unknown."""
        return self.type_of(self.operand(int(self.op == "Where")))

    @property
    def result(self) -> Fact:
        return self.analysis.facts[self.node.outputs[0]]

    @property
    def result_type(self) -> str:
        return self.type_of(self.node.outputs[0])

    @property
    def has_further_outputs(self) -> bool:
        return any(value.name for value in self.node.outputs[1:])

    def type_of(self, value: ir.Value | None) -> str:
        dtype = self.analysis.facts[value].dtype
        return _type_name(dtype) if dtype else ""

    def get(self, name: str, default: Any = None) -> Any:
        return attribute(self.node, name, default)

    def operand(self, position: int) -> ir.Value | None:
        return optional_operand(self.node, position)

    def has(self, position: int) -> bool:
        return self.operand(position) is not None

    def fact(self, position: int) -> Fact:
        return self.analysis.facts[self.operand(position)]

    def is_computed(self, position: int) -> bool:
        """Return whether the operand is given, and is neither an initializer nor a Constant."""
        return self.has(position) and not is_stored(self.operand(position))

    def varies(self, position: int) -> bool:
        """Return whether the operand depends on an input's values or dynamic sizes.

        TensorRT's builder folds the rest into what its headers call a build-time constant.
        """
        fact, model = self.fact(position), self.analysis.model
        if not self.has(position) or fact.tensor is not None:
            return False
        elements = [] if fact.elements is None else list(fact.elements.flat)
        if not dims.is_static(elements) and im.is_made_of_input_sizes(*elements):
            return True
        return not Dataflow(model).upstream([self.operand(position)]).isdisjoint(fed_inputs(model).values())
