"""The selections and lengths to pad: those that the target refuses, or that an option asks for."""

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.domains.interval_math import is_made_of_input_sizes, roots
from trtscatter.analysis.extremes import is_selected_count
from trtscatter.analysis.fact import INDEX_TYPES, Fact, type_name
from trtscatter.analysis.host_steps import ON_DEVICE, ON_HOST, static_volume
from trtscatter.analysis.lengths import Length, Lengths
from trtscatter.ir.dataflow import Dataflow
from trtscatter.ir.nodes import fed_inputs, label, operator, shape_operands
from trtscatter.ir.operators import SELECTORS
from trtscatter.options import Settings
from trtscatter.passes.scatter import shape_arithmetic
from trtscatter.target import Target


def refused_selectors(analysis: Analysis, target: Target) -> dict[ir.Node, str]:
    """Map each selection that the target cannot build to a description of what it refuses."""
    nodes, sizing = analysis.nodes_of(*SELECTORS), set()
    if nodes and not target.scatters_selected_rows:
        sizing = _sizing(
            analysis, [v for site in analysis.sites if site.is_scatter for v in site.node.inputs]
        )
    refused = {}
    for node in nodes:
        if node.op_type != "NonZero" or not target.takes_nonzero:
            refused[node] = f"{node.op_type}, whose size depends on the data"
        elif node in sizing:
            refused[node] = "a scatter whose shapes come from NonZero"
    return refused


def unwanted_lengths(lengths: Lengths, analysis: Analysis, settings: Settings) -> list[Length]:
    """Return the lengths that the target refuses, that --pad-outputs may need, or all for a --capacity."""
    if not lengths.all or settings.capacity is not None:
        return lengths.all
    wanted = set(refused_lengths(lengths, analysis, settings))
    if settings.pad_outputs:
        outputs = [each for each in analysis.model.graph.outputs if not _is_selection(analysis.facts[each])]
        wanted.update(lengths.sizing(_sizing(analysis, list(outputs))))
    return [length for length in lengths.all if length in wanted]


def _is_selection(output: Fact) -> bool:
    """Return whether only selections give the output a size that depends on the data.

    A length then only sets their room, and can stay as it is. At their capacities, two lengths can make that
    room vast, as graphs times nodes do in a dense batch.
    """
    if output.shape is None:
        return False
    return all(is_selected_count(each) or is_made_of_input_sizes(each.dim) for each in roots(*output.shape))


def refused_lengths(lengths: Lengths, analysis: Analysis, settings: Settings) -> list[Length]:
    """Return the lengths that the target cannot compute: TS121's, and TS118's from a large scatter."""
    if not lengths.all:
        return []
    found, flow = lengths.sizing(refused_sizes(analysis, settings.target)), Dataflow(analysis.model)
    stuck = {node.outputs[0] for node, why in shape_arithmetic.match(analysis, settings).items() if why}
    return found + [
        each for each in lengths.all if stuck and not stuck.isdisjoint(flow.upstream([each.value]))
    ]


def refused_sizes(analysis: Analysis, target: Target) -> dict[ir.Node, str]:
    """Map each node whose size the builder cannot compute to a description of where that size comes from."""
    found, sized = {}, {*analysis.sized_nodes, *analysis.nodes_of("Loop")}
    for node in analysis.imported_nodes if target.largest_size_source is not None else ():
        if node not in sized:
            continue
        operands = shape_operands(node) + [v for v in node.inputs[:1] if v and operator(node) == "Loop"]
        if (source := _refused_source(operands, analysis, target)) is not None:
            found[node] = source
    return found


def _sizing(analysis: Analysis, values: list[ir.Value | None]) -> set[ir.Node]:
    """Return the nodes from which these tensors may get a data-dependent size."""

    def may_vary(value: ir.Value, *, or_holds_sizes: bool = True) -> bool:
        fact = analysis.facts[value]
        held = fact.elements.flat if or_holds_sizes and fact.elements is not None else ()
        return fact.shape is None or not is_made_of_input_sizes(*fact.shape, *held)

    varying = [value for value in values if value is not None and may_vary(value, or_holds_sizes=False)]
    sources = Dataflow(analysis.model, through_shapes=True).upstream(varying, may_vary)
    return {node for value in sources if (node := value.producer()) is not None}


def _refused_source(operands: list[ir.Value], analysis: Analysis, target: Target) -> str | None:
    """Describe the source of these sizes that the builder refuses, or return None.

    The builder moves each step before a size to the host, as far back as the host can compute it.
    """
    facts, pending, seen = analysis.facts, list(operands), set()
    while pending and (limit := target.largest_size_source) is not None:
        if (value := pending.pop()) in seen or (volume := static_volume(value, facts)) is None:
            continue
        seen.add(value)
        dtype, node = facts[value].dtype, value.producer()
        is_size = dtype in INDEX_TYPES
        if node is None:
            if dtype and not is_size and fed_inputs(analysis.model).get(value.name or "") is value:
                return f"the values of the {type_name(dtype)} input {value.name!r}"
        elif operator(node) in ON_HOST:
            pending += filter(None, node.inputs)
        elif is_size and operator(node) in ON_DEVICE and volume > limit:
            return f"the {volume} integers of {node.op_type} {label(node)}; it reads back at most {limit}"
    return None
