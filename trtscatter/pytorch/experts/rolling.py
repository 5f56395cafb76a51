"""Finding the unrolled rounds of a loop over experts in a traced graph, and replacing them by one.

Rounds that cannot be merged stay. They are right, but padding gives each of them room for all rows.
"""

import copy
import itertools
import operator
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from trtscatter.pytorch.experts.combining import RoundScatter, combined
from trtscatter.pytorch.experts.merging import RowMerger
from trtscatter.pytorch.experts.reading import UnlikeRoundsError, argument, behind_reshapes, shape_of
from trtscatter.pytorch.experts.routing import Routing
from trtscatter.pytorch.experts.writing import GraphWriter
from trtscatter.pytorch.sizes.expressions import expression
from trtscatter.pytorch.translations.checks import check

aten = torch.ops.aten


@contextmanager
def with_rolled_loops(program: Any) -> Iterator[None]:
    """Lend the program a graph with the loops rolled up. Its own is later compared with other traces."""
    module, traced = program.graph_module, program.graph
    if not _loops(traced):
        yield
        return
    graph = copy.deepcopy(traced)
    for new, old in zip(graph.nodes, traced.nodes, strict=True):
        new.name = old.name
    w = GraphWriter(program, graph)
    for ends in _loops(graph):
        w.move_to(ends[-1])
        with suppress(UnlikeRoundsError):
            _roll(w, ends)
    module.graph = graph
    graph.eliminate_dead_code()
    try:
        yield
    finally:
        module.graph = traced


def _loops(graph: fx.Graph) -> list[list[fx.Node]]:
    """Return the scatters that end the rounds of each loop, in graph order. Each reads the one before."""
    chains: dict[fx.Node, list[RoundScatter]] = {}
    loops: list[list[fx.Node]] = []
    for node in graph.nodes:
        if (scatter := RoundScatter.of(node)) is not None and _mask_of(scatter) is not None:
            earlier = behind_reshapes(scatter.before)
            chains[node] = chains.pop(earlier, []) if shape_of(earlier) == shape_of(node) else []
            chains[node].append(scatter)
    for chain in chains.values():
        alike = ([each.node for each in run] for _, run in itertools.groupby(chain, _outline))
        loops += [run for run in alike if len(run) > 1]
    places = {node: at for at, node in enumerate(graph.nodes)}
    return sorted(loops, key=lambda ends: places[ends[-1]])


def _body(last: fx.Node) -> Iterator[fx.Node]:
    """Yield `last` and the nodes before it that have its rows, back to where a mask selects them."""
    waiting, seen, lengths = [last], set(), free_unbacked_symbols(shape_of(last)[:1])
    while waiting:
        if (node := waiting.pop()) not in seen and lengths & free_unbacked_symbols(shape_of(node)):
            seen.add(node)
            yield node
            waiting += [] if _selecting_mask(node) else node.all_input_nodes


def _outline(scatter: RoundScatter) -> Hashable:
    """Return a key that rounds share if they do the same with weights of the same shapes."""
    steps = (
        (node.target, *(size for size in shape_of(node) if size.is_Integer)) for node in _body(scatter.rows)
    )
    return scatter.node.target, *steps


def _selecting_mask(node: fx.Node) -> fx.Node | None:
    if node.target is aten.nonzero.default:
        return node.all_input_nodes[0]
    indices = argument(node, "indices") if node.target is aten.index.Tensor else ()
    return next((each for each in indices if each and each.meta["val"].dtype == torch.bool), None)


def _mask_of(scatter: RoundScatter) -> fx.Node | None:
    """Return the mask that selects the scatter's rows."""
    if (index := scatter.indices[0]).meta["val"].dtype == torch.bool:
        return index
    return next(filter(None, map(_selecting_mask, _body(index))), None)


def _roll(w: GraphWriter, ends: Sequence[fx.Node]) -> None:
    scatters = [each for node in ends if (each := RoundScatter.of(node, w.read))]
    routing = Routing.of(w, tuple(mask for each in scatters if (mask := _mask_of(each))))
    merger, last = RowMerger(routing), ends[-1]
    result = combined(routing, merger, scatters)
    # The node keeps its name, which the program's signature may have.
    last.target, last.args, last.kwargs = aten.alias.default, (result,), {}
    _drop_length_checks(last.graph, merger.lengths)


def _drop_length_checks(graph: fx.Graph, rounds: dict[Any, int]) -> None:
    """Drop the checks that two selections by one round's mask are equally long. They would keep it alive."""
    for node in graph.find_nodes(op="call_function", target=check):
        test = node.args[0]
        if isinstance(test, fx.Node) and test.target is operator.eq and len(test.all_input_nodes) == 2:
            sizes = [each.meta.get("val") for each in test.all_input_nodes]
            owners = {rounds.get(expression(size)) for size in sizes if isinstance(size, torch.SymInt)}
            if (
                all(isinstance(size, torch.SymInt) for size in sizes)
                and len(owners) == 1
                and None not in owners
            ):
                graph.erase_node(node)
