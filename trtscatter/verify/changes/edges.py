"""Sets of inputs at the edges of what two models do: their thresholds, their types and their slices."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.fact import type_limits
from trtscatter.analysis.facts import Facts
from trtscatter.ir import dims
from trtscatter.ir.nodes import is_own, nodes_in, operator, optional_operand
from trtscatter.ir.operators import Trait, having
from trtscatter.verify.changes.bench import MAX_DYNAMIC_SIZES, Bench
from trtscatter.verify.changes.decisions import decisions_of
from trtscatter.verify.changes.parts import ChangedPart
from trtscatter.verify.inputs.constraints import sources
from trtscatter.verify.inputs.generation import ungenerable
from trtscatter.verify.inputs.patterns import FAR_PATTERNS
from trtscatter.verify.inputs.sizes import Point

_MAX_EDGES, _MAX_SLICE_BOUNDS = 24, 4
# Numbers beyond this stand for infinity, as in a mask's filler.
_LARGEST_THRESHOLD = 2.0**31
_QUARTERS = np.arange(-32, 33) / 4
# Each float type holds all whole numbers up to this one.
_LAST_EXACT_INTEGER = {ir.DataType.BFLOAT16: 2**8, ir.DataType.FLOAT16: 2**11, ir.DataType.FLOAT: 2**24}


def try_thresholds(bench: Bench) -> None:
    """Compare on values at and around each number that either model compares an input with."""
    edges: list[tuple[str, float]] = []
    for side in bench.sides:
        analysis = side.judge.analysis
        for node in itertools.filterfalse(is_own, nodes_in(analysis.model.graph)):
            for each in decisions_of(node, analysis.facts) if operator(node) not in ("If", "Where") else ():
                if not isinstance(each.level, ir.Value) and abs(each.level) < _LARGEST_THRESHOLD:
                    edges += [(name, each.level) for name in sorted(sources(analysis, [each.operand]))]
    _try_around(bench, edges)


def try_extremes(bench: Bench, parts: Sequence[ChangedPart]) -> None:
    """Compare on extreme values and sizes, which expose a changed type, remainder, ranking or slice end."""
    if (generator := bench.generator) is None or ungenerable(generator.analysis.model) or not parts:
        return
    point = generator.completed(Point("extreme", bench.start.shapes))
    for pattern in FAR_PATTERNS:
        bench.compare(next(generator.tries(point, generator.roles(point), pattern)), None)
    _try_quarters(bench)
    nodes = [
        (side.judge.analysis, node) for part in parts for side in bench.sides for node in part.nodes[side]
    ]
    bench.renew()
    _try_around(
        bench,
        (
            (name, limit)
            for analysis, node in nodes
            for limit in _limits_of_cast(node, analysis.facts)
            for name in sorted(sources(analysis, [node.inputs[0]]))
        ),
    )
    bounds = {bound for analysis, node in nodes for bound in _bounds_of_slice(node, analysis.facts)}
    for bound, which in itertools.product(sorted(bounds)[-_MAX_SLICE_BOUNDS:], range(MAX_DYNAMIC_SIZES)):
        point = bench.with_one_size(which, bound + 1)
        is_new = all(point.shapes != sample.shapes for sample in bench.samples)
        if is_new and (sample := bench.sample_at(point)) and bench.spend(sample, 3):
            bench.compare(sample, None)


def _try_quarters(bench: Bench) -> None:
    """Compare on multiples of a quarter, which put a remainder, a Floor or a Ceil exactly at its jumps."""
    start = max(bench.samples, key=lambda sample: sum(array.size for array in sample.arrays.values()))
    dials = [
        dial for dial in bench.input_dials(start, list(start.arrays)) if dial.values.dtype.kind not in "biu"
    ]
    arrays = {
        dial.name: dial.set_to(
            np.ones(dial.values.shape, bool), dial.allowed(bench.random(dial.name).permutation(_QUARTERS))
        )
        for dial in dials
    }
    if arrays:
        bench.compare(bench.changed(start, "quarters", arrays), None)


def _try_around(bench: Bench, edges: Iterable[tuple[str, float]]) -> None:
    """Compare on values at and around each edge, which is an input's name and a number."""
    for name, level in list(dict.fromkeys(edges))[:_MAX_EDGES]:
        for dial in bench.input_dials(bench.start, [name]):
            places, numbers = next(dial.places(bench.random(name))), dial.around(level)
            room = max(int(places.sum()), 1)
            for first in range(0, len(numbers), room):
                values = dial.set_to(places, numbers[first : first + room])
                sample = bench.changed(bench.start, f"{name}-near-{level:g}", {name: values})
                if bench.spend(sample, 3):
                    bench.compare(sample, None)


def _limits_of_cast(node: ir.Node, facts: Facts) -> Iterator[float]:
    """Yield the number beyond which a cast changes an integer."""
    source, result = facts[optional_operand(node, 0)], facts[next(iter(node.outputs), None)].dtype
    if operator(node) not in having(Trait.CAST) or not source.is_integer or not source.dtype or not result:
        return
    limit = type_limits(result)[1] if result.is_integer() else _LAST_EXACT_INTEGER.get(result, np.inf)
    if limit < type_limits(source.dtype)[1]:
        yield limit


def _bounds_of_slice(node: ir.Node, facts: Facts) -> Iterator[int]:
    """Yield each size beyond which a Slice with a constant start or end begins to drop elements."""
    for position in (1, 2) if operator(node) == "Slice" else ():
        bounds = facts[optional_operand(node, position)].ints() or ()
        yield from (abs(bound) for bound in bounds if 1 < abs(bound) < dims.MAX_SIZE - 1)
