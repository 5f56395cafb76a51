"""Calls of local functions that TensorRT's parser binds to the wrong body or to the wrong tensors.

It finds a body by its name alone, after its own operators. It passes operands by entering them, under the
names of the function's inputs, in the one table of tensors that the caller uses too.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

import onnx
import onnx_ir as ir

from trtscatter.ir import plugin
from trtscatter.ir.nodes import subgraphs
from trtscatter.target import Target


def misread_calls(model: ir.Model, target: Target) -> dict[ir.Node, str]:
    """Map each such call to what the target does with it, in words that follow the target's name."""
    functions = plugin.users_functions(model)
    if not functions or not target.takes_local_functions:
        return {}
    bodies = Counter(name for _, name, _ in functions)
    formals = {value.name for function in functions.values() for value in function.inputs}
    visited = set()

    def fault(call: ir.Node, function: ir.Function, scope: set[str | None]) -> str | None:
        if bodies[call.op_type] > 1 and not target.reads_function_overloads:
            return f"gives every call of {call.op_type} the same one of its overloads"
        if onnx.defs.has(call.op_type):
            return f"takes the local function {call.op_type} for ONNX's operator of that name"
        return _misbound(call, function, set() if target.shadows_function_inputs else scope)

    def walk(nodes: Iterable[ir.Node], outer: set[str | None]) -> Iterator[tuple[ir.Node, str]]:
        scope = outer & formals
        for node in nodes:
            for body in subgraphs(node):
                yield from walk(body, scope | _given_names(body))
            if (function := functions.get(node.op_identifier())) is not None:
                inner = scope | {value.name for value in function.inputs}
                if found := fault(node, function, scope):
                    yield node, found
                elif (visit := (node.op_identifier(), frozenset(inner))) not in visited:
                    visited.add(visit)
                    yield from walk(function, inner)
            scope |= {value.name for value in node.outputs} & formals

    # The parser reserves the names of the outputs first.
    return dict(walk(model.graph, _given_names(model.graph) | {value.name for value in model.graph.outputs}))


def _given_names(graph: ir.Graph) -> set[str | None]:
    return {*(value.name for value in graph.inputs), *graph.initializers}


def _misbound(call: ir.Node, function: ir.Function, kept: set[str | None]) -> str | None:
    """Follow the parser as it binds one input after another. It never rebinds a name in `kept`."""
    if len(call.inputs) != len(function.inputs) or None in call.inputs:
        return f"refuses a call of {call.op_type} that leaves out an input"
    rebound = set()
    for formal, given in zip(function.inputs, filter(None, call.inputs), strict=True):
        if formal.name != given.name and (formal.name in kept or given.name in rebound):
            return f"gives {call.op_type} another tensor than {given.name!r} for its input {formal.name!r}"
        rebound |= {formal.name} - {given.name}
    return None
