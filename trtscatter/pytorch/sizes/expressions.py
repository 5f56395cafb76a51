"""PyTorch's sympy expressions of sizes, as FX nodes and as Python text."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import sympy
import torch
from torch import fx
from torch.utils._sympy.printers import PythonPrinter

# The FX target for each sympy class, by name. It is folded over more than two operands.
_TARGETS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Abs": operator.abs,
    "Max": torch.sym_max,
    "Min": torch.sym_min,
    "And": operator.and_,
    "Or": operator.or_,
    "Not": torch.sym_not,
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
    "ToFloat": torch.sym_float,
    "Identity": operator.pos,
    "RoundToInt": round,
    "RoundDecimal": round,
    "OpaqueUnaryFn_sqrt": torch._sym_sqrt,
    "OpaqueUnaryFn_log2": torch._sym_log2,
    "BitwiseFn_bitwise_and": operator.and_,
    "BitwiseFn_bitwise_or": operator.or_,
    "BitwiseFn_bitwise_xor": operator.xor,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), operator.truediv),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), operator.pow),
    **dict.fromkeys(("FloorToInt", "floor"), math.floor),
    **dict.fromkeys(("CeilToInt", "ceiling"), math.ceil),
    **dict.fromkeys(("TruncToInt", "TruncToFloat"), math.trunc),
}


def expression(size: Any) -> Any:
    """The sympy form of a number, which may be symbolic."""
    return size.node.expr if hasattr(size, "node") else sympy.sympify(size)


def as_node(exact: Any, graph: fx.Graph, nodes: Mapping[Any, fx.Node]) -> Any:
    """Add the steps of an expression to the graph. `nodes` has one for each of its symbols."""
    if exact.is_Symbol:
        return nodes[exact]
    if exact.is_Atom:
        return int(exact) if exact.is_Integer else float(exact) if exact.is_Number else bool(exact)
    if isinstance(exact, sympy.Piecewise):
        (value, test), *others = exact.args
        parts = (test, value, sympy.Piecewise(*others))
        return graph.call_function(torch.sym_ite, tuple(as_node(part, graph, nodes) for part in parts))
    if type(exact).__name__ not in _TARGETS:
        raise NotImplementedError(f"the trace assumes something about {exact}, which cannot be checked")
    target, operands = _TARGETS[type(exact).__name__], [as_node(each, graph, nodes) for each in exact.args]
    if len(operands) == 1:
        return graph.call_function(target, tuple(operands))
    return functools.reduce(lambda a, b: graph.call_function(target, (a, b)), operands)


def as_python(exact: Any) -> str:
    try:
        return str(_Printer().doprint(exact))
    except (AssertionError, NotImplementedError):  # PyTorch's printer refuses a negative power, for one.
        return str(exact)


class _Printer(PythonPrinter):
    def _print_Float(self, number: Any) -> str:
        return repr(float(number))

    def _print_ToFloat(self, expr: Any) -> str:
        return str(self.parenthesize(expr.args[0], sympy.printing.precedence.PRECEDENCE["Atom"] - 0.5))
