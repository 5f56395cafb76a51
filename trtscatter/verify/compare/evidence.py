"""Whether a comparison could have failed: its tensors varied, and the inputs reached each rewritten site."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.domains.interval_math import only_value
from trtscatter.analysis.fact import Fact
from trtscatter.analysis.sites import Site
from trtscatter.emit.builder import FLOAT, INT64
from trtscatter.ir import dims, hoisting
from trtscatter.ir.nodes import OWN_MARK, all_values, attribute, opset
from trtscatter.ir.upgrade import upgraded
from trtscatter.runtime.cpu import Arrays
from trtscatter.verify.compare.comparison import Difference, Verdict, rounding_of
from trtscatter.verify.cutting import node_maker
from trtscatter.verify.inputs.samples import Sample

# The name of an output with two counts for each site: the elements that it changed or read, and the elements
# that it wrote, changed or not, where a misplaced write would have shown.
COVERAGE = f"{OWN_MARK}coverage"
# The first opset whose Equal takes floats.
_EQUAL_OF_FLOATS = 11


class Evidence:
    """Tracks which of the reference's results have varied, since a constant result can hide a fault."""

    def __init__(self, analysis: Analysis) -> None:
        depends_on, graph = analysis.value_origins, analysis.model.graph
        # These tensors are the same for all inputs, so one comparison settles them.
        made = [value for node in graph for value in node.outputs]
        empty = {v.name for v in (*graph.inputs, *made) if _is_always_empty(analysis.facts[v])}
        self._fixed = {v.name for v in made if depends_on[v] <= empty or _holds_one_number(analysis.facts[v])}
        self._fixed |= graph.initializers.keys() | empty
        self._outputs = {value.name for value in graph.outputs}
        # For each tensor that has not varied: its only finite value, or None if it has held none.
        self._only: dict[str, object] = {}
        self._varied: set[str] = set()
        # The first shape of each integer tensor, for each choice of the inputs' shapes.
        self._shapes: dict[Hashable, tuple[int, ...]] = {}
        self._vouched: set[str | None] = set()
        self.doubts: list[str] = []

    def add(self, sample: Sample, results: Arrays, verdict: Verdict) -> None:
        self.doubts += [cannot_judge(sample, doubt) for doubt in verdict.unjudged]
        for name in [name for name in results if name not in self._varied and name not in self._fixed]:
            if self._varies(name, results[name], sample):
                self._varied.add(name)
                self._only.pop(name, None)

    def vouch_for(self, names: Iterable[str | None]) -> None:
        """Note tensors that are well judged even if they are constant."""
        self._vouched.update(names)

    @property
    def is_empty(self) -> bool:
        """Whether some tensors were compared and none has varied, so that no fault could have shown."""
        return bool(self._only) and not self._varied

    def gaps(self) -> list[str]:
        """Describe each compared tensor that never varied, and so may hide a fault."""
        return [
            f"{'output' if name in self._outputs else 'tensor'} {name!r} "
            + ("held no finite number" if only is None else f"was {only!s} throughout")
            for name, only in self._only.items()
            if only is None or name not in self._vouched
        ]

    def _varies(self, name: str, array: object, sample: Sample) -> bool:
        if not isinstance(array, np.ndarray):
            return True
        # Positions among one candidate are all 0, and then their number is the result.
        key = name, *map(np.shape, sample.arrays.values())
        if array.dtype.kind == "i" and self._shapes.setdefault(key, array.shape) != array.shape:
            return True
        numbers = array[np.isfinite(array)] if rounding_of(array.dtype.name) else array.ravel()
        if self._only.setdefault(name, None) is None and numbers.size:
            self._only[name] = numbers[0]
        # A one-element tensor cannot vary within one set, so a given set is enough for it.
        is_single = array.size == 1 and not sample.is_generated
        return bool(numbers.size) and (is_single or bool((numbers != self._only[name]).any()))


def _holds_one_number(fact: Fact) -> bool:
    return fact.uniform is not None or isinstance(only_value(fact), int)


def _is_always_empty(fact: Fact) -> bool:
    return any(dims.at_most(size, 0) for size in fact.shape or ())


def cannot_judge(sample: Sample, doubt: Difference) -> str:
    return f"cannot judge {sample.name}: {doubt.output!r} {doubt.description}"


def nothing_shown(gaps: Sequence[str]) -> str:
    more = f" (and {len(gaps) - 1} more)" if len(gaps) > 1 else ""
    return f"the comparison could not have failed: {gaps[0]}{more}; give other inputs with --load-inputs"


def worth_covering(
    original: Analysis, fixed: Analysis, inside: Collection[ir.Value], kept: Collection[str]
) -> list[Site]:
    """Return the rewritten sites that some input could exercise, and that the comparison must cover.

    Only sites whose result is in `inside` and is not named in `kept` count.
    """

    def outline(node: ir.Node) -> tuple:
        names = tuple(value and value.name for value in (*node.inputs, *node.outputs))
        return node.op_type, names, attribute(node, "reduction", "none")

    depends_on = original.value_origins
    unchanged = {outline(site.node) for site in fixed.sites}

    def outermost(site: Site) -> Iterable[ir.Value]:
        return [site.node, *(outer for outer, _ in site.enclosing)][-1].outputs

    return [
        site
        for site in original.sites
        if site.is_sound
        and outline(site.node) not in unchanged
        and any(value in inside and value.name not in kept for value in outermost(site))
        and depends_on[site.node.outputs[0]]
        and not dims.at_most(dims.product(site.facts[site.updates or site.node.outputs[0]].shape or ()), 0)
        and site.dtype != ir.DataType.STRING
        and not site.never_runs
        and site.can_hoist(summed=True)
    ]


def with_coverage(model: ir.Model, sites: Sequence[Site]) -> ir.Model:
    """Return a copy of the model with the extra output `COVERAGE`. `sites` belong to another copy of it."""
    model = upgraded(model) if sites and opset(model) < _EQUAL_OF_FLOATS else model.clone()
    known = {value.name: value for value in all_values(model)}
    counts = []
    for position, site in enumerate(sites):
        add = node_maker(known[site.node.outputs[0].name].graph, f"{COVERAGE}_{position}")
        for count in _counts(site, known, add):
            counts.append(add("Reshape", count, add("Constant", value=ir.tensor([1], INT64))))
            counts[-1].dtype = INT64
    hoisting.hoist(model, counts, COVERAGE, INT64, summed=True)
    return model


def _counts(
    site: Site, known: Mapping[str | None, ir.Value], add: Callable[..., ir.Value]
) -> tuple[ir.Value, ir.Value]:
    """Emit the site's two counts for the `COVERAGE` output."""
    result = known[site.node.outputs[0].name]
    if site.updates is None:
        return (count := add("Size", result)), count
    writes = add("Size", known[site.updates.name])
    if site.facts[site.updates].uniform is not None:
        # The updates are constant and may equal the data, so count every write as a change.
        return writes, writes
    work = site.dtype if site.dtype in (INT64, ir.DataType.INT32, ir.DataType.DOUBLE) else FLOAT
    after, before = (add("Cast", value, to=int(work)) for value in (result, known[site.data.name]))
    differs = add("Cast", add("Not", add("Equal", after, before)), to=int(FLOAT))
    changes = add("Cast", add("ReduceSum", differs, keepdims=0), to=int(INT64))
    if site.reduction != "none":
        return changes, changes
    floats = add("Cast", after, to=int(FLOAT))
    varies = add("Less", *(add(extreme, floats, keepdims=0) for extreme in ("ReduceMin", "ReduceMax")))
    return changes, add("Mul", writes, add("Cast", varies, to=int(INT64)))
