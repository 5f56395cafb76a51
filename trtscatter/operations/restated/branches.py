"""An If with several outputs, which TensorRT 8 may pair wrongly, as one If for each."""

import onnx_ir as ir

from trtscatter.emit.builder import Builder
from trtscatter.ir.editing import remove_unused
from trtscatter.ir.nodes import OWN_MARK, nodes_in, operand, with_inner_nodes
from trtscatter.ir.randomness import draws_noise
from trtscatter.legality.judge import Violation
from trtscatter.legality.use import Use
from trtscatter.passes.restating import restates

_BRANCHES = ("then_branch", "else_branch")


def _draws_noise(violation: Violation) -> str | None:
    is_random = any(map(draws_noise, with_inner_nodes(violation.node)))
    return "its outputs may share random numbers" if is_random else None


@restates("branch order", summary="one If for each output", obstacle=_draws_noise)
def one_for_each_output(b: Builder, use: Use) -> list[ir.Value]:
    results: list[ir.Value] = []
    for position, output in enumerate(use.node.outputs):
        suffix = f"{OWN_MARK}output_{position}"
        branches = {name: _with_one_output(use.get(name), position, suffix) for name in _BRANCHES}
        results += b.node("If", [operand(use.node, 0)], branches, [b.dtype(output)], salt=output)
    return results


def _with_one_output(branch: ir.Graph, position: int, suffix: str) -> ir.Graph:
    """Return a copy of the branch that computes only this output, under names of its own."""
    copy = branch.clone(allow_outer_scope_values=True)
    kept = copy.outputs[position]
    copy.outputs.clear()
    copy.outputs.append(kept)
    remove_unused(list(copy))
    for graph in (copy, *copy.subgraphs()):
        made = [value for node in graph for value in node.outputs if value.name]
        for value in (*graph.inputs, *graph.initializers.values(), *made):
            value.name = f"{value.name}{suffix}"
    for node in nodes_in(copy):
        node.name = f"{node.name or node.op_type}{suffix}"
    return copy
