"""What the engine that ships costs: the site that stores the most, and its time on this GPU."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import onnx_ir as ir

from trtscatter import progress
from trtscatter.analysis.analysis import Analysis
from trtscatter.errors import UnavailableError
from trtscatter.findings import SiteCost
from trtscatter.ir.dataflow import Dataflow
from trtscatter.ir.nodes import OWN_MARK, behind, fed_inputs, is_own, nodes_in, operand, operator, origin
from trtscatter.ir.operators import RESHAPES
from trtscatter.ir.plugin import plugin_nodes
from trtscatter.ir.source_lines import source_line
from trtscatter.passes.scatter.sort import sorts_index
from trtscatter.primitives.reduce import REDUCERS
from trtscatter.profiles.profile import Profile
from trtscatter.profiles.signature import static_size
from trtscatter.runtime.build import BuildResult
from trtscatter.runtime.cpu import Arrays
from trtscatter.runtime.engine import EngineRunner
from trtscatter.runtime.engine_file import EngineError
from trtscatter.verify.inputs.generation import Generator, ungenerable
from trtscatter.verify.inputs.patterns import PATTERNS
from trtscatter.verify.inputs.sizes import MAX_BYTES, Point, input_bytes, value_bytes
from trtscatter.verify.stages.verifier import Verifier

# These operators are fusion barriers, so their results are stored.
_STORING = {*REDUCERS.values(), "CumSum", "ScatterElements", "ScatterND"}
# Below this share of the scratch memory, no change to a site is worth advising.
_NOTABLE_SHARE = 0.1


def largest_site(verifier: Verifier, result: BuildResult) -> SiteCost | None:
    """Return the rewritten site that needs the most scratch memory, with ways to shrink it.

    The builder's log gives no dynamic size, so what each rewrite stores is estimated from its shapes.
    """
    if result.engine is None or not any(map(is_own, nodes_in(verifier.model.graph))):
        return None
    analysis, scratch = verifier.shipped.analysis, result.engine.scratch_bytes
    stored = _peak_bytes(analysis, _largest_point(verifier.model, result))
    if not stored or scratch is None:
        return None
    ((site, size),) = stored.most_common(1)
    nodes = [node for node in nodes_in(verifier.model.graph) if origin(node) == site]
    kernels = sum(f"ONNX Layer: {site}{OWN_MARK}" in kernel.description for kernel in result.kernels)
    return SiteCost(
        node=site,
        source=next(filter(None, map(source_line, nodes)), None),
        kernels=kernels if result.kernels else None,
        estimated_scratch_bytes=min(size, scratch),
        remedies=tuple(_remedies(verifier, nodes, result)) if size >= _NOTABLE_SHARE * scratch else (),
    )


def time_engine(verifier: Verifier, engine: EngineRunner) -> None:
    """Add the engine's median run time to the report. Timing is no check, so a failure only warns."""
    if verifier.report.engine is None or engine.time is None:
        return
    progress.step("Timing the engine")
    if (inputs := _inputs_at_opt(verifier, engine.profile)) is None:
        progress.warn("the engine was not timed: give inputs of the opt shapes with --load-inputs")
        return
    try:
        verifier.report.engine = replace(verifier.report.engine, median_seconds=engine.time(inputs))
    except (EngineError, UnavailableError) as error:
        progress.warn(f"the engine was not timed: {error}")


def _inputs_at_opt(verifier: Verifier, profile: Profile) -> Arrays | None:
    request, shapes = verifier.request, {name: each.opt for name, each in profile.shapes.items()}
    for sample in request.samples:
        if sample.shapes == shapes:
            return sample.arrays
    model, point = request.source.model, Point("opt", shapes, "opt")
    if ungenerable(model) is not None or input_bytes(model, point) > MAX_BYTES:
        return None
    promised = replace(request.profile, shape_values={**profile.shape_values, **request.profile.shape_values})
    generator = Generator(verifier.reference.analysis, promised, request.settings.seed)
    point = generator.completed(point)
    return next(generator.tries(point, generator.roles(point), replace(PATTERNS[0], markers=0))).arrays


def _largest_point(model: ir.Model, result: BuildResult) -> Point:
    declared = {
        name: tuple(static_size(size) or 0 for size in value.shape or ())
        for name, value in fed_inputs(model).items()
    }
    return Point("max", declared | {name: shapes.max for name, shapes in result.profile.items()})


def _peak_bytes(analysis: Analysis, point: Point) -> Counter[str]:
    """Return, for each site, the peak number of bytes in its stored tensors that are live at once."""
    nodes = nodes_in(analysis.model.graph)
    owners = _stored_tensors(analysis, nodes)
    first, last = dict[ir.Value, int](), dict[ir.Value, int]()
    # For each value, the stored tensors that the fused kernel computing it reads.
    reads: dict[ir.Value | None, set[ir.Value]] = {}
    for position, node in enumerate(nodes):
        read = {each for value in node.inputs if operator(node) != "Shape" for each in reads.get(value, ())}
        last |= dict.fromkeys(read, position)
        for value in node.outputs:
            if value in owners:
                first[value] = last[value] = position
            reads[value] = {value} if value in owners else read if is_own(node) else set()
    changes = [(first[v], 1, v) for v in owners] + [(last[v] + 1, -1, v) for v in owners]
    held, peak = Counter[str](), Counter[str]()
    for _, sign, value in sorted(changes, key=lambda change: change[:2]):
        held[site := owners[value]] += sign * value_bytes(analysis, value, point)
        peak[site] = max(peak[site], held[site])
    return peak


def _stored_tensors(analysis: Analysis, nodes: Sequence[ir.Node]) -> dict[ir.Value, str]:
    """Map each stored tensor to its site: partial results, and computed tensors that a site gathers from."""
    owners: dict[ir.Value, str] = {}
    for node in nodes:
        if (site := origin(node)) is None:
            continue
        if operator(node) in _STORING:
            owners.setdefault(node.outputs[0], site)
        elif operator(node) == "Gather":
            table = behind(operand(node, 0), *RESHAPES)
            maker = table.producer()
            if maker is not None and origin(maker) != site and analysis.facts[table].tensor is None:
                owners.setdefault(table, site)
    return owners


def _remedies(verifier: Verifier, nodes: Sequence[ir.Node], result: BuildResult) -> Iterator[str]:
    # Look upstream too, because the site may share another site's sort.
    sources = Dataflow(verifier.model).upstream([value for node in nodes for value in node.outputs])
    sorts = any(sorts_index(node) for value in sources if (node := value.producer()) is not None)
    if result.profile:
        yield "a tighter --trt-max-shapes"
    if sorts:
        yield "--sorted-inputs, if its index is a sorted input"
    if any(operator(node) in REDUCERS.values() for node in nodes) and not plugin_nodes(verifier.model):
        has_plugins = verifier.request.settings.target.takes_our_plugin
        yield "--strategy plugin" + ("" if has_plugins else " with standard TensorRT 10.1 or later")
