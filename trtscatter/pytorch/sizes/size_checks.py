"""Writing conditions on the inputs' sizes into a traced graph, as checks."""

import operator
from collections.abc import Mapping
from typing import Any

import sympy
import torch
from torch import fx

from trtscatter.pytorch.assertions import add_check
from trtscatter.pytorch.sizes.expressions import as_node
from trtscatter.pytorch.sizes.space import SizeSpace


def add_size_checks(graph: fx.Graph, space: SizeSpace, messages: Mapping[Any, str]) -> None:
    """Append a check to the graph for each condition in `messages`, with that condition's message."""
    if not messages:
        return
    end, known = graph.output_node(), set(graph.nodes)
    with graph.inserting_before(end):
        symbols = _symbol_nodes(graph, space)
        tests = [(as_node(condition, graph, symbols), message) for condition, message in messages.items()]
    for node in [node for node in graph.nodes if node not in known]:
        args = fx.node.map_arg(node.args, lambda each: each.meta["val"])
        node.meta["val"] = args[0].shape[args[1]] if torch.is_tensor(args[0]) else node.target(*args)
    for test, message in tests:
        add_check(end, test, message)


def _symbol_nodes(graph: fx.Graph, space: SizeSpace) -> dict[Any, fx.Node]:
    """Add nodes that read each symbol from an input's size, solving for it in a size such as `2 * n + 1`."""
    placeholders = {id(node.meta.get("val")): node for node in graph.find_nodes(op="placeholder")}
    axes = [(size, name, axis) for name, sizes in space.shapes.items() for axis, size in enumerate(sizes)]
    nodes: dict[Any, fx.Node] = {}
    for size, name, axis in sorted(axes, key=lambda each: not each[0].is_Symbol):
        if len(size.free_symbols) != 1 or size.free_symbols <= nodes.keys():
            continue
        (symbol,) = size.free_symbols
        node = placeholders[id(space.inputs[name])]
        if torch.is_tensor(space.inputs[name]):
            node = graph.call_function(torch.ops.aten.sym_size.int, (node, axis))
        if not size.is_Symbol:
            factor, offset = map(int, sympy.Poly(size, symbol).all_coeffs())
            node = graph.call_function(
                operator.floordiv, (graph.call_function(operator.sub, (node, offset)), factor)
            )
        nodes[symbol] = node
    return nodes
