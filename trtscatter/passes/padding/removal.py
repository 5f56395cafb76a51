"""The padding pass: follow each selection or length until no size depends on it, and replace that region."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from trtscatter import progress
from trtscatter.analysis.analysis import Analysis, analyse
from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.lengths import Length, Lengths
from trtscatter.emit.builder import BOOL
from trtscatter.emit.draft import DraftBuilder
from trtscatter.findings import Rewrite
from trtscatter.ir import dims
from trtscatter.ir.checks import discard, is_check
from trtscatter.ir.dataflow import reachable
from trtscatter.ir.dims import Dim, Symbol
from trtscatter.ir.editing import remove_unused
from trtscatter.ir.nodes import (
    OWN_MARK,
    label,
    operand,
    operator,
    opset,
    producer_of,
    shape_operands,
    subgraphs,
)
from trtscatter.ir.operators import SELECTORS
from trtscatter.ir.source_lines import source_line
from trtscatter.ir.tables import modules_of
from trtscatter.ir.upgrade import OLDEST_OPSET, upgraded
from trtscatter.options import Settings
from trtscatter.passes.base import PassResult, Preserved, WorkingCopy, rewritten
from trtscatter.passes.padding import arithmetic, elementwise, lost_broadcast, selection
from trtscatter.passes.padding.counts import Blocked
from trtscatter.passes.padding.lengths import as_count, summary
from trtscatter.passes.padding.outputs import PaddedOutput, count_name, declare, padded_output
from trtscatter.passes.padding.padded import Padded
from trtscatter.passes.padding.sources import refused_lengths, refused_selectors, unwanted_lengths
from trtscatter.passes.padding.step import PADDING, State, Step, own_symbol
from trtscatter.profiles import capacities

# An invalid node makes a handler fail in one of these ways.
_MALFORMED = (LookupError, ValueError)


@dataclass(frozen=True)
class Obstacle:
    node: ir.Node
    reason: str
    remedy: str

    def __str__(self) -> str:
        source = source_line(self.node)
        place = "" if source is None else f", {source.file}:{source.line}"
        return f"{label(self.node)} ({self.node.op_type}{place}) {self.reason}"


@dataclass(eq=False)
class _Region:
    """Nodes that share a count. They are rewritten together or not at all."""

    nodes: list[ir.Node] = field(default_factory=list)
    exits: list[tuple[ir.Value, ir.Value]] = field(default_factory=list)
    obstacle: Obstacle | None = None
    outputs: list[PaddedOutput] = field(default_factory=list)
    # Whether an output's size depends on the count, even through a node that cannot be padded.
    is_returned: bool = False


@dataclass(frozen=True)
class PaddingPlan:
    # The analysis of the model that the nodes below belong to.
    analysis: Analysis
    # Each selection or source of a length that should be removed, with the obstacle that prevents it, if any.
    selectors: dict[ir.Node, Obstacle | None]
    # The regions that have no obstacle. `draft` holds the nodes that are to replace them.
    regions: list[_Region]
    draft: DraftBuilder
    state: State
    lengths: Lengths
    # The lengths that each of `selectors` gives, if it is no selection.
    read: dict[ir.Node, list[Length]]

    @property
    def outputs(self) -> list[PaddedOutput]:
        """The padded outputs, in the order of the model's outputs."""
        found = {output.name: output for region in self.regions for output in region.outputs}
        return [found[value.name] for value in self.analysis.model.graph.outputs if value.name in found]


def match(analysis: Analysis, settings: Settings) -> PaddingPlan | None:
    """Draft the padded form without editing the graph. Return None if nothing should be removed."""
    lengths, read = Lengths(analysis), defaultdict[ir.Node, list[Length]](list)
    for length in unwanted_lengths(lengths, analysis, settings):
        read[length.node].append(length)
    nodes = [node for node in analysis.nodes if operator(node) in SELECTORS or node in read]
    unwanted = set(refused_selectors(analysis, settings.target))
    unwanted |= {node for node in nodes if settings.remove_nonzero and node not in read}
    if not unwanted and not read and not (nodes and settings.pad_outputs):
        return None
    # Match at the opset to which the model is raised before this pass runs.
    if opset(analysis.model) < OLDEST_OPSET:
        raised = analyse(upgraded(analysis.model), analysis.profile, precision=analysis.facts.precision)
        return match(raised, settings)
    draft = DraftBuilder(analysis.model, analysis.facts, settings)
    walk = _Walk(State(draft, analysis.site_at), analysis, lengths, dict(read))
    modules_of(__package__)  # each adds its handlers to `PADDING`
    for node in analysis.nodes:
        walk.visit(node)
    unwanted |= (
        set(read) if settings.capacity else {n.node for n in refused_lengths(lengths, analysis, settings)}
    )
    if settings.pad_outputs:
        unwanted |= {node for node in nodes if walk.regions[node].is_returned}
    wanted = {walk.regions[node] for node in unwanted}
    regions = {
        node: walk.regions[node]
        for node in nodes
        if node in unwanted or (node in read and walk.regions[node] in wanted)
    }
    for region in dict.fromkeys(regions.values()):
        region.obstacle = (
            region.obstacle or _leftover(region, draft, walk.state) or _unasked(region, settings)
        )
    draft.set_aside()
    cleared = [region for region in dict.fromkeys(regions.values()) if region.obstacle is None]
    selectors = {node: region.obstacle for node, region in regions.items()}
    return PaddingPlan(analysis, selectors, cleared, draft, walk.state, lengths, dict(read))


def _unasked(region: _Region, settings: Settings) -> Obstacle | None:
    """Return an obstacle if the region pads an output without --pad-outputs: that changes the interface."""
    if not region.outputs or settings.pad_outputs:
        return None
    name = region.outputs[0].name
    return Obstacle(
        region.outputs[0].maker,
        f"returns them as the output {name!r}, whose size depends on the data",
        f"give --pad-outputs (pad_outputs=True): {name!r} then comes at its largest length, filled up with "
        f"zeros, and a new output {count_name(name)!r} holds its real length",
    )


def pad_selections(copy: WorkingCopy) -> PassResult:
    if (plan := copy.matched(match)) is None:
        return PassResult()
    outputs, capacity = plan.outputs, copy.profile.capacity
    carried = [each for node, why in plan.selectors.items() if not why for each in plan.read.get(node, ())]
    said = dict.fromkeys((label(each.node), summary(plan.lengths, each, capacity)) for each in carried)
    if not all(each.is_bounded for each in carried):
        capacities.record(copy.model, capacity)
    if plan.regions:
        progress.step("Keeping selected rows at full length")
        assert plan.analysis is copy.analysis
        b = plan.draft
        replaced = {node for region in plan.regions for node in region.nodes}
        stale = [n for n in replaced if is_check(n) and n.inputs[0] in plan.state.tensors]
        stale += [check for check, anchor in b.checks() if anchor not in replaced]
        b.attach()
        for check in stale:
            discard(check)
        for output in outputs:
            declare(copy.model.graph, output)
        for old, new in (pair for region in plan.regions for pair in region.exits):
            if _producer(old).graph is not None:  # Else only a stale check read it.
                b.before(_producer(old))
                b.replace(old, new)
        b.finish()
        remove_unused(node for region in plan.regions for node in region.nodes)
        copies = _name_copies(plan.state.copies)
        copy.overwrites |= {label(node) for node in copies if node in plan.state.overwrites}
    removed = [node for node in plan.selectors if node.graph is None and node not in plan.read]
    refused = {node: f"{label(why.node)} {why.reason}" for node, why in plan.selectors.items() if why}
    result = rewritten(removed, "mask", "rows kept at full length, with their count", refused)
    rewrites = [Rewrite(node=name, lowering="length", summary=text) for name, text in said]
    rewrites = [*result.rewrites, *rewrites, *(output.rewrite for output in outputs)]
    return replace(result, rewrites=rewrites, preserved=Preserved.TYPES if plan.regions else Preserved.GRAPH)


def _producer(value: ir.Value) -> ir.Node:
    node = value.producer()
    assert node is not None
    return node


def _leftover(region: _Region, draft: DraftBuilder, state: State) -> Obstacle | None:
    """Return an obstacle if a drafted node still reads an unpadded original, which keeps the selection."""

    def drafted_from(value: ir.Value) -> Sequence[ir.Value | None]:
        return node.inputs if (node := value.producer()) is not None and node.graph is None else ()

    members = set(region.nodes)
    conditions = [check.inputs[0] for check, anchor in draft.checks() if anchor in members]
    for value in reachable([*(new for _, new in region.exits), *conditions], drafted_from):
        if value in state.tensors:
            return Obstacle(_producer(value), "gives a result that is still needed at its own size", "")
    return None


def _name_copies(copies: dict[ir.Node, ir.Node]) -> list[ir.Node]:
    """Name each surviving copy after its original, and return those copies.

    The names lack `OWN_MARK`, so the rules still treat the copies as the user's nodes.
    """
    kept = [made for made in copies if made.graph is not None]
    taken: set[ir.Node] = set()
    for made in kept:
        original = copies[made]
        is_free = original.name and original.graph is None and original not in taken
        made.name = original.name if is_free else (made.name or "").replace(OWN_MARK, "/padded/")
        made.doc_string = original.doc_string
        made.metadata_props.update(original.metadata_props)
        taken.add(original)
    return kept


class _Walk:
    def __init__(
        self, state: State, analysis: Analysis, lengths: Lengths, read: dict[ir.Node, list[Length]]
    ) -> None:
        self._analysis, self._lengths, self._read = analysis, lengths, read
        self.state, self.facts, self.counts = state, state.builder.facts, state.counts
        self.regions: dict[ir.Node, _Region] = {}
        # Values that depend on a count past a node that could not be rewritten.
        self._lost: set[ir.Value] = set()

    def visit(self, node: ir.Node) -> None:
        followed = [value for value in node.inputs if value is not None and self._is_followed(value)]
        summed = self._summed_mask(node)
        if not followed and summed is None and operator(node) not in SELECTORS and node not in self._read:
            return
        region = self._join(node, followed)
        self.state.builder.before(node)
        if any(value in self._lost for value in followed):
            self._lose(node)
            return
        try:
            self._rewrite(Step(self.state, node), region, summed)
        except Blocked as blocked:
            region.obstacle = region.obstacle or Obstacle(node, blocked.reason, blocked.remedy)
            self._lose(node)
        except _MALFORMED:
            region.obstacle = region.obstacle or Obstacle(node, "has inputs that do not fit it", "")
            self._lose(node)

    def _is_followed(self, value: ir.Value) -> bool:
        return value in self.state.tensors or value in self.counts.derived or value in self._lost

    def _lose(self, node: ir.Node) -> None:
        """Give up on the node, and mark each output that may still depend on the count.

        That includes any output with a size of unknown origin.
        """
        for value in node.outputs:
            self.state.tensors.pop(value, None)
            fact = self.facts[value]
            sizes = [*(fact.shape or ()), *(() if fact.elements is None else fact.elements.flat)]
            sources = [symbol.recipe[1] for symbol in im.roots(*sizes)]
            if fact.shape is None or value in sources or any(map(self._is_followed, sources)):
                self._lost.add(value)
                self.regions[node].is_returned |= value.is_graph_output()

    def _join(self, node: ir.Node, followed: list[ir.Value]) -> _Region:
        joined = list(dict.fromkeys(self.regions[_producer(value)] for value in followed))
        region = max(joined, key=lambda found: len(found.nodes), default=_Region())
        for other in joined:
            if other is not region:
                region.nodes += other.nodes
                region.exits += other.exits
                region.outputs += other.outputs
                region.is_returned |= other.is_returned
                region.obstacle = region.obstacle or other.obstacle
                self.regions.update(dict.fromkeys(other.nodes, region))
        region.nodes.append(node)
        self.regions[node] = region
        return region

    def _summed_mask(self, node: ir.Node) -> ir.Value | None:
        """Return the mask whose true elements the node counts, as exporters do for `x[mask] = v`."""
        if operator(node) != "ReduceSum" or not node.inputs or node.inputs[0] is None:
            return None
        cast, elements = producer_of(node.inputs[0], "Cast"), self.facts[node.outputs[0]].elements
        if cast is None or elements is None or elements.size != 1 or isinstance(elements.item(), int):
            return None
        return operand(cast, 0) if self.facts[cast.inputs[0]].dtype == BOOL else None

    def _rewrite(self, s: Step, region: _Region, summed: ir.Value | None) -> None:
        node, op_type = s.node, operator(s.node)
        sized = shape_operands(node)
        is_padded = any(value in self.state.tensors for value in node.inputs)
        if is_check(node):
            if is_padded:
                elementwise.checked_rows(s)
        elif summed is not None:
            self._count(s, region, summed, is_padded)
        elif node in self._read:
            self._read_lengths(s, region, is_padded)
        elif op_type in ("Shape", "Size") and is_padded:
            shape = s.input(0).shape
            part = shape[s.attribute("start") : s.attribute("end")]
            self._give_sizes(s, region, list(part) if op_type == "Shape" else [dims.product(shape)])
        elif is_padded or op_type in SELECTORS or any(value in self.counts.derived for value in sized):
            for old, new in zip(node.outputs, _padded_results(s), strict=True):
                self._give(s, region, old, new)
        else:
            self._compute_on_count(s, region)

    def _count(self, s: Step, region: _Region, mask: ir.Value, is_padded: bool) -> None:
        result, count = s.node.outputs[0], selection.count_of(s, mask)
        self.counts.define(Symbol(("element", result, 0), ""), count)
        if is_padded:
            self._give_sizes(s, region, [count])
        self.counts.derived.add(result)

    def _read_lengths(self, s: Step, region: _Region, is_padded: bool) -> None:
        """Emit the node again, since its results must exist before the counts that are made of them."""
        node = s.node
        if subgraphs(node):
            raise Blocked("gives the length out of a branch or a loop", "compute the length after it")
        results = _padded_results(s) if is_padded else s.results(s.copy([operand(node, 0)]), {})
        for length in self._read[node]:
            held = results[node.outputs.index(length.value)].value
            self.counts.define(length.symbol, as_count(s, self._lengths, length, held))
            self.counts.derived.add(length.value)
        for old, new in zip(node.outputs, results, strict=True):
            self._give(s, region, old, new)

    def _give(self, s: Step, region: _Region, old: ir.Value, new: Padded) -> None:
        for size in new.shape:
            s.require_at_most(0, size, "has no size below zero")
        # Give each complex size a symbol of its own; in a deep graph the expressions would grow without end.
        new = replace(new, shape=tuple(size if dims.is_simple(size) else s.named(size) for size in new.shape))
        for axis, size in enumerate(new.shape):
            self.counts.define(own_symbol(old, axis), size)
        if not s.padded_axes(new):
            region.exits.append((old, new.value))
            return
        self.state.tensors[old] = new
        if old.is_graph_output():
            region.outputs.append(output := padded_output(s, old, new))
            region.exits.append((old, output.value))
            region.is_returned = True

    def _give_sizes(self, s: Step, region: _Region, sizes: list[Dim]) -> None:
        old, b = s.node.outputs[0], s.b
        shape = self.facts[old].shape or ()
        value = s.reshaped(b.sizes(sizes), shape) if shape else b.scalar(sizes[0])
        region.exits.append((old, b.cast(value, b.dtype(old))))
        if any(map(self.counts.varies, sizes)):
            self.counts.derived.add(old)

    def _compute_on_count(self, s: Step, region: _Region) -> None:
        """Handle a node that reads a count as data. It stays, unless it yields sizes free of any count."""
        node = s.node
        if len(node.outputs) == 1:
            arithmetic.define_results(s, are_sizes=node.outputs[0] in self._analysis.shape_tensors)
        known = [self.facts[value] for value in node.inputs if value not in self.counts.derived and value]
        if len(node.outputs) == 1 and (sizes := self._whole_sizes(node.outputs[0])) is not None:
            # TensorRT computes shapes on the host: they may not pass through a tensor with a count.
            self._give_sizes(s, region, sizes)
        elif all(fact.tensor is not None or fact.elements is not None for fact in known):
            if not all(_is_fixed(self.facts[value].shape) for value in node.outputs):
                raise Blocked("may take a size from their count")
            self.counts.derived.update(node.outputs)

    def _whole_sizes(self, value: ir.Value) -> list[Dim] | None:
        if (elements := self.facts[value].elements) is None:
            return None
        symbols = [s for size in elements.flat if isinstance(size, dims.Expr) for s in size.symbols]
        if any(
            each.recipe[:2] == ("element", value) and not self.counts.is_defined(each) for each in symbols
        ):
            return None
        try:
            sizes = [self.counts.resolve(size) for size in elements.flat]
        except Blocked:
            return None
        return None if any(map(self.counts.varies, sizes)) else sizes


def _padded_results(s: Step) -> Sequence[Padded]:
    if operator(s.node) not in PADDING:
        raise Blocked("is not known to work on each row by itself")
    return lost_broadcast.repaired(s) or PADDING[operator(s.node)](s)


def _is_fixed(shape: dims.Shape | None) -> bool:
    return shape is not None and dims.is_static(shape)
