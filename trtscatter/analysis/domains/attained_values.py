"""Values that an integer tensor certainly holds unless it is empty.

An interval only says where values may lie. It takes an attained value to prove an index out of range.
"""

import operator as python

import onnx_ir as ir

from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.fact import Fact, Inputs
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim
from trtscatter.ir.nodes import operator
from trtscatter.ir.operators import Trait, having

_MAX_KEPT = 8
_ARITHMETIC = {"Add": python.add, "Sub": python.sub, "Mul": python.mul}


def of(fact: Fact) -> tuple[Dim, ...]:
    if fact.elements is not None and fact.elements.size <= _MAX_KEPT:
        return tuple(dict.fromkeys([*fact.elements.flat, *fact.attained]))
    return fact.attained


def infer(node: ir.Node, inputs: Inputs, output: Fact) -> tuple[Dim, ...]:
    # An output with an interval did not overflow.
    if output.interval is None:
        return ()
    if output.interval.low == output.interval.high:
        return (output.interval.low,)
    found = dict.fromkeys(value for value in _values(node, inputs, output) if dims.is_simple(value))
    return tuple(found)[:_MAX_KEPT]


def _values(node: ir.Node, inputs: Inputs, output: Fact) -> list[Dim]:
    op_type = operator(node)
    if op_type in having(Trait.KEEPS_ALL | Trait.CAST):
        return list(of(inputs[0]))
    if op_type == "Concat":
        filled = [
            part for part in inputs if part.shape is not None and dims.at_most(1, dims.product(part.shape))
        ]
        return [value for part in filled for value in of(part)]
    if op_type == "Range":
        start, end, step = map(im.only_value, inputs)
        if start is None or end is None or step is None or output.shape is None:
            return []
        return [start, end - step if step in (1, -1) else start + (output.shape[0] - 1) * step]
    if op_type in _ARITHMETIC and _all_pairs_meet(*inputs):
        return [_ARITHMETIC[op_type](a, b) for a in of(inputs[0]) for b in of(inputs[1])]
    return []


def _all_pairs_meet(a: Fact, b: Fact) -> bool:
    if im.only_value(a) is not None or im.only_value(b) is not None:
        return True
    if a.shape is None or b.shape is None:
        return False
    return all(1 in sizes for sizes in zip(reversed(a.shape), reversed(b.shape), strict=False))
