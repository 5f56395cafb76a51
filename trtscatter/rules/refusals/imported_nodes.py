"""The nodes that TensorRT's parser looks at, for the rules about operators that are not sites."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.facts import taken_branch
from trtscatter.ir import plugin
from trtscatter.ir.nodes import operator, subgraphs
from trtscatter.rules.rule import Context, Problem


def imported_nodes(analysis: Analysis) -> Iterator[ir.Node]:
    """All but those in a function that nothing calls, or in the dead branch of an If."""
    functions = plugin.users_functions(analysis.model)
    pending: list[Iterable[ir.Node]] = [analysis.model.graph]
    while pending:
        for node in pending.pop():
            yield node
            is_if = operator(node) == "If" and node.inputs
            taken = taken_branch(node, analysis.facts[node.inputs[0]]) if is_if else None
            pending += subgraphs(node) if taken is None else [taken]
            if node.op_identifier() in functions:
                pending.append(functions.pop(node.op_identifier()))


def each_node(check: Callable[[ir.Node, Context], Problem | None]) -> Callable[[Context], Iterator[Problem]]:
    def check_all(context: Context) -> Iterator[Problem]:
        for node in imported_nodes(context.analysis):
            if (problem := check(node, context)) is not None:
                yield replace(problem, node=node)

    return check_all
