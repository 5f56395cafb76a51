"""Edits that need no analysis: replacing a tensor, clearing away what is unused, and inlining."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from trtscatter.errors import UsageError
from trtscatter.ir import plugin
from trtscatter.ir.nodes import is_read, is_used, nodes_in, operands, operator, subgraphs


def take_over(old: ir.Value, new: ir.Value) -> None:
    """Replace `old` by `new`, which takes over its name, declared type and shape, metadata and users."""
    name, old.name = old.name, f"{old.name}/replaced"
    new.name, new.type, new.shape, new.doc_string = name, old.type, old.shape, old.doc_string
    new.metadata_props.update(old.metadata_props)
    old.replace_all_uses_with(new, replace_graph_outputs=True)


def remove_unused(candidates: Iterable[ir.Node]) -> None:
    """Remove these nodes where nothing reads them, then whatever only they read."""
    pending = list(candidates)
    while pending:
        node = pending.pop()
        if node.graph is None or not operator(node) or is_read(node):
            continue
        inputs = operands(node)
        for user in (inner for body in subgraphs(node) for inner in nodes_in(body)):
            for position in range(len(user.inputs)):
                user.replace_input_with(position, None)
        node.graph.remove(node, safe=True)
        for value in inputs:
            if (producer := value.producer()) is not None:
                pending.append(producer)
            elif value.is_initializer() and not value.is_graph_input() and not is_used(value):
                assert value.graph is not None and value.name is not None
                del value.graph.initializers[value.name]


@contextmanager
def placeholder(graph: ir.Graph, name: str, *, at_start: bool = False) -> Iterator[ir.Node]:
    """Insert a temporary node at the end or start of the graph, as a `Builder`'s insertion point."""
    node = ir.node("Identity", [], num_outputs=0, name=name)
    if at_start and len(graph):
        graph.insert_before(graph[0], node)
    else:
        graph.append(node)
    yield node
    graph.remove(node)


def inline_functions(model: ir.Model, names: Collection[ir.OperatorIdentifier] | None = None) -> bool:
    """Inline the named local functions, or all of them, and return whether there were any.

    The functions of plugin nodes stay, since they only stand in for the plugin.
    """
    wanted = {name for name in (model.functions if names is None else names) if name[0] != plugin.DOMAIN}
    if not wanted:
        return False
    try:
        InlinePass(lambda function: function.identifier() in wanted)(model)
    except (ir.passes.PassError, ir.passes.InvariantError, ValueError) as error:
        raise UsageError(f"the model's local functions are not valid: {error.__cause__ or error}") from error
    return True
