"""Checks that make the reference raise where PyTorch does and onnxruntime goes on.

A fixed model marks its outputs on such inputs, so they are not compared.
"""

from collections.abc import Callable, Collection

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.axis_indices import unproved_indices
from trtscatter.analysis.doubles import find_double_casts
from trtscatter.analysis.empty_reductions import has_computed_size, raises_on_nothing
from trtscatter.analysis.lengths import Lengths
from trtscatter.analysis.overflow import find_overflows
from trtscatter.emit.builder import INT64, Builder
from trtscatter.ir import dims
from trtscatter.ir.editing import placeholder
from trtscatter.ir.marks import flag_of
from trtscatter.ir.nodes import OWN_MARK, attribute, label, nodes_of, operand, optional_operand
from trtscatter.ir.operators import SELECTORS
from trtscatter.operations.repeats import repeats_in, require_counts, total_of
from trtscatter.passes.checks import narrowing
from trtscatter.passes.checks.indices import check_axis_index
from trtscatter.passes.exporter.floor_division import check_rounding, checked_quotients
from trtscatter.passes.padding.lengths import check_capacity, is_checked

_Requirement = Callable[[Builder, ir.Node], None]


def takes_invalid_inputs(analysis: Analysis) -> bool:
    """Return whether `refuse_invalid_inputs` has any check to add."""
    return flag_of(analysis.model) is not None or bool(
        _forgiving_nodes(analysis) or unproved_indices(analysis)
    )


def refuse_invalid_inputs(analysis: Analysis) -> None:
    """Add checks to `analysis.model` that raise on invalid inputs. No existing node is changed."""
    b = Builder(analysis.model, analysis.facts)
    for each in unproved_indices(analysis):
        b.before(each.node)
        check_axis_index(b, each)
    b = Builder(analysis.model, analysis.facts)
    for node, require in _forgiving_nodes(analysis).items():
        b.before(node)
        require(b, node)
    if (flag := flag_of(analysis.model)) is not None:
        with placeholder(analysis.model.graph, "checks") as end:
            b.before(end)
            b.check(b.op("Not", flag), "the inputs pass the checks that it holds")


def refuse_overflows(analysis: Analysis, checked: Collection[str]) -> None:
    """Add the checks, among those whose messages are in `checked`, that 64-bit results fit in 32 bits."""
    found, whole = find_overflows(analysis), find_double_casts(analysis).unbounded
    b = Builder(analysis.model, analysis.facts)
    narrowing.add_checks(b, analysis, found, whole, lambda assumption: assumption.message in checked)


def refuse_long_lengths(analysis: Analysis, checked: Collection[str]) -> None:
    """Add the checks, among those whose messages are in `checked`, that a length fits its capacity."""
    b, lengths = Builder(analysis.model, analysis.facts), Lengths(analysis)
    for length in [each for each in lengths.all if is_checked(each, checked)]:
        assert length.node.graph is not None
        with placeholder(length.node.graph, label(length.node)) as end:
            b.before(end)
            check_capacity(b, lengths, length, length.value)
    # The length of such a loop's result has no node of its own until the loop is rewritten.
    for node, repeat in repeats_in(analysis).items():
        if (capacity := analysis.profile.capacity) and any(f" {label(node)}{OWN_MARK}" in m for m in checked):
            b.before(node)
            fits = b.op("LessOrEqual", total_of(b, repeat), lengths.size_of(capacity))
            b.check(fits, f"the length of {label(node)} fits its capacity")


def refuse_negative_quotients(analysis: Analysis, checked: Collection[str]) -> None:
    """Add the checks, among those whose messages are in `checked`, that a quotient's rounding is moot."""
    b = Builder(analysis.model, analysis.facts)
    for node in checked_quotients(analysis, checked):
        check_rounding(b, node)


def _forgiving_nodes(analysis: Analysis) -> dict[ir.Node, _Requirement]:
    """Map each node at which onnxruntime is laxer than PyTorch to the function that adds its check.

    onnxruntime takes the maximum of no rows, concatenates an empty selection with a tensor of any shape, and
    ignores a mask's elements past the last row.
    """
    model, facts = analysis.model, analysis.facts
    found: dict[ir.Node, _Requirement] = dict.fromkeys(repeats_in(analysis), require_counts)
    for node in nodes_of(model, "Concat", "ReduceMax", "ReduceMin") if nodes_of(model, *SELECTORS) else ():
        if not any(has_computed_size(value, facts) for value in node.inputs):
            continue
        if raises_on_nothing(node, facts):
            found[node] = _require_rows
        elif node.op_type == "Concat" and (facts[node.outputs[0]].rank or 0) > 1:
            found[node] = _require_equal_sizes
    for node in nodes_of(model, "Compress"):
        data, mask = (facts[value].shape for value in node.inputs)
        if data and mask and not dims.at_most(mask[0], _compressed_rows(node, data)):
            found[node] = _require_selected_rows
    return found


def _compressed_rows(node: ir.Node, shape: dims.Shape) -> dims.Dim:
    axis: int | None = attribute(node, "axis")
    return dims.product(shape) if axis is None else shape[axis % len(shape)]


def _require_selected_rows(b: Builder, node: ir.Node) -> None:
    data, mask = (b.facts[value].sizes for value in node.inputs)
    is_row = b.op("Less", b.arange(mask[0], INT64), _compressed_rows(node, data))
    b.check(b.op("Or", is_row, b.op("Not", operand(node, 1))), f"{label(node)} selects no row past the last")


def _require_rows(b: Builder, node: ir.Node) -> None:
    sizes, given = b.op("Shape", operand(node, 0)), optional_operand(node, 1)
    if axes := attribute(node, "axes") if given is None else b.facts[given].ints():
        sizes = b.op("Gather", sizes, b.constant(axes))
    b.check(b.op("Greater", sizes, 0), f"{label(node)} has at least one selected row")


def _require_equal_sizes(b: Builder, node: ir.Node) -> None:
    rank = len(b.facts[node.outputs[0]].sizes)
    others = b.constant([axis for axis in range(rank) if axis != attribute(node, "axis", 0) % rank])
    first, *rest = (b.op("Gather", b.op("Shape", part), others) for part in filter(None, node.inputs))
    for sizes in rest:
        b.check(b.op("Equal", sizes, first), f"the sizes of the inputs of {label(node)} fit")
