"""Interval analysis of integer tensors.

Each transfer function must be sound, because an index's guard is dropped on its basis.
"""

import functools
import math
from collections.abc import Callable

import onnx_ir as ir

from trtscatter.analysis.domains import control_flow, float_bounds
from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.domains.interval_math import ZERO, hull, of
from trtscatter.analysis.fact import Fact, Inputs, Interval, Lookup, type_limits
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim
from trtscatter.ir.nodes import attribute, operand, operator, optional_operand, producer_of
from trtscatter.ir.operators import GATHERS, SCATTERS, Trait, having
from trtscatter.ir.tables import ByOperator

_Transfer = Callable[[ir.Node, Inputs], Interval | None]


def infer(node: ir.Node, known: Lookup, position: int, output: Fact) -> Interval | None:
    """Return the bounds of the integer output at `position`, or None if they are unknown or may overflow."""
    op_type, inputs = operator(node), [known(value) for value in node.inputs]
    if output.dtype is None:
        return None
    if output.uniform is not None and op_type not in GATHERS:
        found: Interval | None = Interval(int(output.uniform), int(output.uniform))
    elif op_type == "Where":
        found = hull(_chosen(node, known, branch) for branch in (1, 2))
    elif op_type == "Min":
        found = functools.reduce(im.minimum, (_unless_empty(of(fact), output) for fact in inputs))
    elif (pair := remainder_operands(node, known)) is not None:
        found = im.remainder(*map(of, pair), sign_of_dividend=True)
    elif op_type in ("If", "Loop"):
        found = control_flow.at_exit(node, known, position)
    else:
        found = _RULES[op_type](node, inputs) if op_type in _RULES else None
    return usable(found, output)


def usable(found: Interval | None, output: Fact) -> Interval | None:
    """Return the bounds simplified, or None if the output's type may overflow or says as much."""
    if found is None or output.dtype is None or not im.fits(found := im.simplified(found), output.dtype):
        return None
    return None if found == Interval(*type_limits(output.dtype)) else found


def remainder_operands(node: ir.Node, known: Lookup) -> tuple[Fact, Fact] | None:
    """Return the facts of `a` and `b` if the node is the Sub of `a - a / b * b`, else None."""
    if operator(node) != "Sub" or (product := producer_of(operand(node, 1), "Mul")) is None:
        return None
    if (division := producer_of(operand(product, 0), "Div")) is None:
        return None
    a, b = map(known, division.inputs)
    is_same = (a.number, b.number) == (known(node.inputs[0]).number, known(product.inputs[1]).number)
    return (a, b) if is_same and a.is_integer and b.is_integer else None


def reads_in_range(node: ir.Node, inputs: Inputs) -> bool:
    """Whether every index of a gather is proved valid."""
    data, index = inputs[0].shape, inputs[1]
    if data is None or index.interval is None or index.shape is None:
        return False
    if node.op_type == "GatherND":
        sizes = data[attribute(node, "batch_dims", 0) :][: dims.largest(index.shape[-1])]
    else:
        sizes = (data[attribute(node, "axis", 0)],)
    return all(im.within(index.interval, Interval(-size, size - 1)) for size in sizes)


def _unless_empty(bounds: Interval, output: Fact) -> Interval:
    """Bound an operand where the result has elements: in `min(i, n - 1)` of `n` values, `n` is not 0."""
    if isinstance(bounds.low, int) or dims.at_most(0, bounds.low):
        return bounds
    is_last = any(dims.at_most(size - 1, bounds.low) for size in output.shape or ())
    return Interval(0, bounds.high) if is_last else bounds


def _gathered(node: ir.Node, inputs: Inputs) -> Interval:
    # TensorRT reads a zero where the index is bad, and carries on.
    return of(inputs[0]) if reads_in_range(node, inputs) else im.join(of(inputs[0]), ZERO)


def _scattered(node: ir.Node, inputs: Inputs) -> Interval | None:
    data, index, updates = inputs[0], inputs[1].shape, of(inputs[2])
    reduction = attribute(node, "reduction", "none")
    # TorchScript's exporter writes a sum as Add(data, Scatter(zeros, ...)), which may be repaired.
    may_be_sum = data.uniform == 0 and "Add" in map(operator, node.outputs[0].consumers())
    if reduction in ("max", "min") or (reduction == "none" and not may_be_sum):
        return im.join(of(data), updates)
    if reduction == "mul" or index is None:
        return None
    is_nd = node.op_type == "ScatterND"
    writes = dims.product(index[:-1]) if is_nd else index[attribute(node, "axis", 0)]
    sums = im.add(of(data), im.multiply(Interval(0, writes), updates))
    return im.join(sums, ZERO) if reduction == "mean" else sums


def _position(node: ir.Node, inputs: Inputs) -> Interval:
    shape = inputs[0].shape
    return Interval(0, dims.MAX_SIZE if shape is None else shape[attribute(node, "axis", 0)] - 1)


def _range(_: ir.Node, inputs: Inputs) -> Interval | None:
    start, end, step = (_exactly(fact) for fact in inputs)
    if dims.at_most(0, step.low):
        return Interval(start.low, end.high - 1)
    return Interval(end.low + 1, start.high) if dims.at_most(step.high, 0) else im.join(start, end)


def _exactly(scalar: Fact) -> Interval:
    """Return a scalar's bounds as its own symbol if it has one, which shapes made from it use too."""
    value = im.only_value(scalar)
    return of(scalar) if value is None else Interval(value, value)


def _cast(_: ir.Node, inputs: Inputs) -> Interval | None:
    source = inputs[0]
    if source.is_integer or source.dtype == ir.DataType.BOOL:
        return of(source)
    # A NaN passes through Clip, and becomes any integer.
    low, high, may_be_nan = float_bounds.of(source)
    if may_be_nan or not (math.isfinite(low) and math.isfinite(high)):
        return None
    return Interval(math.trunc(low), math.trunc(high))


def _clip(node: ir.Node, inputs: Inputs) -> Interval:
    result = of(inputs[0])
    for position, limit in ((1, im.maximum), (2, im.minimum)):
        if optional_operand(node, position) is not None:
            result = limit(result, of(inputs[position]))
    return result


def _cumulative(node: ir.Node, inputs: Inputs) -> Interval:
    shape, axis = inputs[0].shape, inputs[1].ints()
    count = dims.MAX_SIZE if shape is None or axis is None else shape[axis[0]]
    terms = Interval(0, count - 1) if attribute(node, "exclusive") else Interval(1, count)
    return im.multiply(terms, of(inputs[0]))


def _reduced_count(node: ir.Node, inputs: Inputs) -> Dim | None:
    shape = inputs[0].shape
    axes = attribute(node, "axes", []) if optional_operand(node, 1) is None else inputs[1].ints()
    if shape is None or axes is None:
        return None
    if not axes:
        return 1 if attribute(node, "noop_with_empty_axes") else dims.product(shape)
    return dims.product(shape[axis] for axis in {axis % len(shape) for axis in axes})


def _sum(node: ir.Node, inputs: Inputs) -> Interval | None:
    count = _reduced_count(node, inputs)
    return None if count is None else im.multiply(Interval(count, count), of(inputs[0]))


def _extreme(node: ir.Node, inputs: Inputs) -> Interval | None:
    # The maximum or minimum over an empty axis is not one of the input's values.
    count = _reduced_count(node, inputs)
    if count is not None and dims.at_most(1, count):
        return of(inputs[0])
    if node.op_type != "ReduceMax" or inputs[0].dtype is None:
        return None
    return Interval(type_limits(inputs[0].dtype)[0], dims.maximum(of(inputs[0]).high, 0))


def _pad(node: ir.Node, inputs: Inputs) -> Interval:
    return im.join(of(inputs[0]), ZERO if optional_operand(node, 2) is None else of(inputs[2]))


def _masked(_: ir.Node, inputs: Inputs) -> Interval | None:
    highs = [found.high for found in map(of, inputs) if dims.at_most(0, found.low)]
    return Interval(0, functools.reduce(dims.minimum, highs)) if highs else None


def _merged_bits(_: ir.Node, inputs: Inputs) -> Interval:
    """Bound BitwiseOr and BitwiseXor, which set no bit above the highest bit of their operands."""
    ends = [end for fact in inputs for end in im.static(of(fact))]
    top = 1 << max(max(end, ~end) for end in ends).bit_length()
    return Interval(-top if min(ends) < 0 else 0, top - 1)


def _shifted(node: ir.Node, inputs: Inputs) -> Interval | None:
    (low, high), (least, most) = (im.static(of(fact)) for fact in inputs)
    if low < 0 or least < 0:
        return None
    if attribute(node, "direction") == "RIGHT":
        return Interval(low >> most, high >> least)
    return Interval(low << least, high << most) if most < 64 else None


_OPPOSITES = {
    "Less": "GreaterOrEqual",
    "GreaterOrEqual": "Less",
    "Greater": "LessOrEqual",
    "LessOrEqual": "Greater",
}
_MAX_CLAUSES = 16


def _chosen(where: ir.Node, known: Lookup, branch: int) -> Interval:
    """Bound one branch of a Where, narrowed by the condition. This handles `where(i < 0, i + n, i)`."""
    value, condition, holds = operand(where, branch), where.inputs[0], branch == 1
    if (dtype := known(value).dtype) is None:
        raise TypeError("the type is unknown")
    if (add := producer_of(value, "Add")) is not None:
        terms = [_given(term, condition, holds, known) for term in add.inputs]
        is_narrower = terms != [of(known(term)) for term in add.inputs]
        if is_narrower and im.fits(total := im.add(*terms), dtype):
            return total
    return _given(value, condition, holds, known)


def _given(value: ir.Value | None, condition: ir.Value | None, holds: bool, known: Lookup) -> Interval:
    """Return the value's bounds at the elements where `condition` equals `holds`."""
    low, high = (start := of(known(value))).low, start.high
    pending = [(condition, holds)]
    for _ in range(_MAX_CLAUSES):
        if not pending:
            break
        condition, holds = pending.pop()
        node = condition.producer() if condition is not None else None
        if node is None:
            continue
        if (op_type := operator(node)) == "Not":
            pending.append((node.inputs[0], not holds))
        elif op_type == ("And" if holds else "Or"):
            pending += [(clause, holds) for clause in node.inputs]
        elif op_type in _OPPOSITES and value in node.inputs:
            relation = op_type if holds else _OPPOSITES[op_type]
            lesser, greater = node.inputs if relation.startswith("Less") else reversed(node.inputs)
            gap = 0 if relation.endswith("Equal") else 1
            if value is lesser:
                high = dims.minimum(high, of(known(greater)).high - gap)
            else:
                low = dims.maximum(low, of(known(lesser)).low + gap)
    return Interval(low, high)


def _on_values(function: Callable[..., Interval | None]) -> _Transfer:
    return lambda _, inputs: function(*map(of, inputs))


def _folding(function: Callable[[Interval, Interval], Interval]) -> _Transfer:
    return lambda _, inputs: functools.reduce(function, map(of, inputs))


_RULES = ByOperator[_Transfer](
    {
        having(Trait.MOVES): lambda _, inputs: inputs[0].interval,
        GATHERS: _gathered,
        SCATTERS - {"TensorScatter"}: _scattered,
        **dict.fromkeys(("ArgMax", "ArgMin"), _position),
        having(Trait.CAST): _cast,
        **dict.fromkeys(("ReduceMax", "ReduceMin"), _extreme),
        "Abs": _on_values(im.absolute),
        "Add": _on_values(im.add),
        "BitShift": _shifted,
        "BitwiseAnd": _masked,
        "BitwiseOr": _merged_bits,
        "BitwiseXor": _merged_bits,
        "Clip": _clip,
        "Concat": _folding(im.join),
        "CumSum": _cumulative,
        "Div": _on_values(im.divide),
        "Max": _folding(im.maximum),
        "Mod": lambda node, inputs: im.remainder(
            *map(of, inputs), sign_of_dividend=attribute(node, "fmod", 0)
        ),
        "Mul": _on_values(im.multiply),
        "Neg": _on_values(im.negate),
        "OneHot": lambda _, inputs: of(inputs[2]),
        "Pad": _pad,
        "Range": _range,
        "ReduceSum": _sum,
        "Relu": _on_values(lambda a: im.maximum(a, ZERO)),
        "Shape": lambda *_: Interval(0, dims.MAX_SIZE),
        "Sign": lambda *_: Interval(-1, 1),
        "Sub": _on_values(im.subtract),
        "TensorScatter": lambda _, inputs: im.join(of(inputs[0]), of(inputs[1])),
        "Trilu": lambda _, inputs: im.join(of(inputs[0]), ZERO),
    }
)
