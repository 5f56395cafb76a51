"""Attributes, operands and declarations that ONNX lets a model leave out, and the parser does not."""

import numpy as np
import onnx_ir as ir

from trtscatter.emit.builder import Builder
from trtscatter.emit.respelling import set_attributes, set_operand
from trtscatter.ir import dims
from trtscatter.legality.judge import Violation
from trtscatter.legality.use import Use
from trtscatter.passes.restating import restates

_SUMMARY = "a default spelled out"


@restates("default triangle", summary=_SUMMARY, needs_facts=False)
def spell_upper(b: Builder, use: Use) -> None:
    set_attributes(use.node, upper=1)


@restates("sampling ratio", summary=_SUMMARY, needs_facts=False)
def spell_sampling_ratio(b: Builder, use: Use) -> None:
    set_attributes(use.node, sampling_ratio=0)


@restates("channel axis", summary=_SUMMARY, needs_facts=False)
def spell_channel_axis(b: Builder, use: Use) -> None:
    set_attributes(use.node, axis=1)


def _dynamic_width(violation: Violation) -> str | None:
    return None if dims.is_static(violation.use.fact(2).sizes[-1:]) else "the size of its state is not static"


@restates("hidden size", summary=_SUMMARY, obstacle=_dynamic_width)
def spell_hidden_size(b: Builder, use: Use) -> None:
    set_attributes(use.node, hidden_size=use.fact(2).sizes[-1])


def _dynamic_second_operand(violation: Violation) -> str | None:
    shape = violation.use.fact(1).shape
    return None if shape and dims.is_static(shape) else "the shape of its second operand is not static"


@restates("kernel shape", summary=_SUMMARY, obstacle=_dynamic_second_operand, needs_facts=False)
def spell_kernel_shape(b: Builder, use: Use) -> None:
    set_attributes(use.node, kernel_shape=list(use.fact(1).sizes[2:]))


@restates("slice axes", summary=_SUMMARY, obstacle=_dynamic_second_operand, needs_facts=False)
def spell_slice_axes(b: Builder, use: Use) -> None:
    starts = use.fact(1)
    set_operand(
        use.node, 3, b.constant(range(dims.largest(starts.sizes[0])), starts.dtype or ir.DataType.INT64)
    )


@restates("untyped output", summary="the type of its output declared")
def declare_output(b: Builder, use: Use) -> None:
    for value in use.node.outputs:
        if value.is_graph_output() and not value.dtype:
            value.type, shape = ir.TensorType(b.dtype(value)), b.facts[value].shape
            if value.shape is None and shape is not None:
                value.shape = ir.Shape([size if isinstance(size, int) else None for size in shape])


@restates("empty name", summary="its empty names dropped", needs_facts=False)
def drop_empty_names(b: Builder, use: Use) -> None:
    node = use.node
    node.resize_inputs(max(at for at, value in enumerate(node.inputs, 1) if value is not None))
    node.resize_outputs(max(at for at, value in enumerate(node.outputs, 1) if value.name))


@restates("unnamed results", summary="a name for each of its results", needs_facts=False)
def name_results(b: Builder, use: Use) -> None:
    for value in use.node.outputs:
        value.name = value.name or b.new_name("unused")


@restates("absent zero point", summary=_SUMMARY, obstacle=lambda found: _dynamic_scale(found.use))
def spell_zero_point(b: Builder, use: Use) -> None:
    shape = [dims.largest(size) for size in use.fact(1).sizes]
    set_operand(use.node, 2, b.constant(np.zeros(shape), ir.DataType.INT8))


def _dynamic_scale(use: Use) -> str | None:
    return None if dims.is_static(use.fact(1).sizes) else "the shape of its scale is not static"


@restates("valid padding", summary="no pads, which is the default", needs_facts=False)
def drop_auto_pad(b: Builder, use: Use) -> None:
    set_attributes(use.node, auto_pad=None)
