"""Telling a failed check from a model's own NaN in an engine, which has no output for the flag.

In the copy that is built, every NaN of a marked output carries the run's verdict in its payload: also the
model's own NaN, which then says that all checks held. So an engine that loses payloads says nothing, and is
never misread. The NaN is gathered from a table, so that it stays data and does not become a kernel's literal.
"""

import enum
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from trtscatter.calling.check_errors import failure_among
from trtscatter.calling.manifest import Manifest, NamedCheck
from trtscatter.errors import CheckError
from trtscatter.ir import marks
from trtscatter.ir.dataflow import reachable
from trtscatter.ir.editing import remove_unused
from trtscatter.ir.nodes import OWN_MARK, operand, operator, producer_of
from trtscatter.passes.checks import failures
from trtscatter.runtime.arrays import Array, to_numpy


class _Payload(enum.IntEnum):
    """The six bits below a NaN's quiet bit, which even bfloat16 has. Arithmetic makes them 0 or 63."""

    HELD = 0b010101
    BAD_INDEX = 0b010110
    BROKEN_ASSUMPTION = 0b011001
    FAILED = 0b011010


_PAYLOAD_BITS = 6
_MANTISSA_BITS = {"bfloat16": 7, "float16": 10, "float32": 23, "float64": 52}
# The flag's sum counts each bad index this often, which is more than all other failures together.
_INDEX_WEIGHT = 2.0**64


def with_coded_marks(model: ir.Model) -> ir.Model:
    """Return a copy whose NaNs carry the verdict, or the model itself if it has no marked float output."""
    if not _float_choices(model):
        return model
    model = model.clone()
    choices, flag, graph = _float_choices(model), marks.flag_of(model), model.graph
    assert flag is not None
    row, payloads = _verdict(model, flag)
    plain_marks = [operand(choice, 1).producer() for choice in choices]
    for choice in choices:
        value, dtype = operand(choice, 2), choice.outputs[0].dtype
        assert dtype is not None
        table = _constant(graph, _nans(dtype.numpy(), payloads))
        choice.replace_input_with(0, _append(graph, "Or", flag, _append(graph, "IsNaN", value)))
        choice.replace_input_with(1, _append(graph, "Gather", table, row))
        graph.remove(choice)
        graph.append(choice)
    remove_unused(filter(None, plain_marks))
    return model


def raise_if_marked(manifest: Manifest, outputs: Mapping[str, Array]) -> None:
    """Raise `CheckError` unless an engine's outputs show that its checks held.

    A good run is told by one element of one output, which is all that leaves the device.
    """
    filled = {name: array for name, array in outputs.items() if math.prod(array.shape)}
    shown = [filled[name] for name in manifest.marked if name in filled]
    if manifest.marked and filled and not shown:
        raise CheckError(
            "each output that could show a failed check is empty, so the others cannot be trusted: "
            "convert the model with --report-bad-indices"
        )
    payloads = set()
    for array in shown:
        first = to_numpy(array[(slice(1),) * array.ndim + (...,)])
        payloads.add(_payload(first))
        if not _is_mark(first) or _Payload.HELD in payloads:
            return
    for payload, is_index in ((_Payload.BAD_INDEX, True), (_Payload.BROKEN_ASSUMPTION, False)):
        if payload in payloads:
            raise failure_among([check for check in manifest.checks if check.is_index == is_index])
    if _Payload.FAILED in payloads:
        raise failure_among(manifest.checks)
    if shown and all(_is_mark(to_numpy(array)) for array in shown):
        doubt = (
            "every output is NaN or the least integer, as after a failed check, and the engine says no more"
        )
        raise failure_among(manifest.checks, doubt)


def _float_choices(model: ir.Model) -> list[ir.Node]:
    outputs = [v for v in dict.fromkeys(model.graph.outputs) if v.dtype and v.dtype.is_floating_point()]
    return [node for v in outputs if marks.unmarked(v) is not v and (node := v.producer()) is not None]


def _verdict(model: ir.Model, flag: ir.Value) -> tuple[ir.Value, list[_Payload]]:
    """Emit the run's position in a table of payloads, and return it with that table."""
    graph, tagged = model.graph, failures.tagged(model)
    of_indices = [v for v, group in tagged.items() if any(NamedCheck.of(a, model).is_index for a in group)]
    row, totals = _append(graph, "Cast", flag, to=int(ir.DataType.INT32)), _totals(flag)
    if tagged and len(of_indices) in (0, len(tagged)):
        return row, [_Payload.HELD, _Payload.BAD_INDEX if of_indices else _Payload.BROKEN_ASSUMPTION]
    if not (tagged and totals):
        return row, [_Payload.HELD, _Payload.FAILED]
    for value in of_indices:
        _weigh(value)
    total = totals[0]
    for other in totals[1:]:
        total = _append(graph, "Add", total, other)
    is_index = _append(graph, "Greater", total, _constant(graph, np.array(_INDEX_WEIGHT / 2, np.float32)))
    row = _append(graph, "Add", row, _append(graph, "Cast", is_index, to=int(ir.DataType.INT32)))
    return row, [_Payload.HELD, _Payload.BROKEN_ASSUMPTION, _Payload.BAD_INDEX]


def _totals(flag: ir.Value) -> list[ir.Value]:
    """Return the sums of failures that raise the flag, one for each repair; none if it has another form."""

    def joined(value: ir.Value) -> list[ir.Value | None]:
        return list(node.inputs) if (node := producer_of(value, "Or")) is not None else []

    tests = [value.producer() for value in reachable([flag], joined) if not joined(value)]
    sums = [operand(node, 0) for node in tests if node is not None and operator(node) == "Greater"]
    return sums if len(sums) == len(tests) else []


def _weigh(value: ir.Value) -> None:
    maker, uses = value.producer(), list(value.uses())
    assert maker is not None and maker.graph is not None
    weight = ir.node("Constant", [], {"value": ir.tensor(np.array(_INDEX_WEIGHT, np.float32))})
    product = ir.node("Mul", [value, *weight.outputs])
    for node in (weight, product):
        node.name = node.outputs[0].name = f"{value.name}/weighed_{node.op_type}"
    maker.graph.insert_after(maker, [weight, product])
    for user, position in uses:
        user.replace_input_with(position, product.outputs[0])


def _append(graph: ir.Graph, op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
    node = ir.node(op_type, inputs, attributes, name=f"verdict{OWN_MARK}{op_type}_{len(graph)}")
    node.outputs[0].name = node.name
    graph.append(node)
    return node.outputs[0]


def _constant(graph: ir.Graph, array: np.ndarray) -> ir.Value:
    return _append(graph, "Constant", value=ir.tensor(array))


def _shift(dtype: np.dtype) -> int:
    return _MANTISSA_BITS[dtype.name] - 1 - _PAYLOAD_BITS


def _nans(dtype: np.dtype, payloads: list[_Payload]) -> np.ndarray:
    unsigned = np.dtype(f"u{dtype.itemsize}")
    quiet = np.array(np.nan, dtype).view(unsigned).item()
    return np.array([quiet | payload << _shift(dtype) for payload in payloads], unsigned).view(dtype)


def _payload(element: np.ndarray) -> int | None:
    if element.dtype.name not in _MANTISSA_BITS:
        return None
    return (element.view(f"u{element.itemsize}").item() >> _shift(element.dtype)) % (1 << _PAYLOAD_BITS)


def _is_mark(array: np.ndarray) -> bool:
    return bool((array == np.iinfo(array.dtype).min if array.dtype.kind == "i" else array != array).all())
