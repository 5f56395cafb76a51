"""The If nodes that TorchScript's exporter puts around `scatter_reduce`.

They test whether the data is a scalar. That is known at export, and their branches differ in rank.
"""

from dataclasses import replace

import onnx_ir as ir

from trtscatter.analysis.facts import Facts, taken_branch
from trtscatter.ir.editing import remove_unused, take_over
from trtscatter.ir.nodes import OWN_MARK, label, made_values, nodes_of, operand, operator, subgraphs
from trtscatter.passes.base import PassResult, Preserved, WorkingCopy, rewritten
from trtscatter.profiles.profile import Profile

_WRAPPING = {"Constant", "Identity", "Reshape", "Squeeze"}


def unwrap(copy: WorkingCopy) -> PassResult:
    """Replace each wrapper by the branch that it takes."""
    model = copy.model
    candidates = list(filter(_wraps_a_scatter, nodes_of(model, "If")))
    if not candidates:
        return PassResult()
    # Without the profile: the branch must be the same at every shape.
    facts = Facts(model, Profile())
    removed = []
    for node in candidates:
        if (branch := taken_branch(node, facts[node.inputs[0]])) is not None and not branch.initializers:
            splice(node, branch, label(node) + OWN_MARK)
            removed.append(node)
    remove_unused(removed)
    result = rewritten(removed, "unwrap", "removed")
    return replace(result, preserved=Preserved.NOTHING) if removed else result


def _wraps_a_scatter(node: ir.Node) -> bool:
    inner = [inner for body in subgraphs(node) for inner in body]
    neighbours = [*node.successors(), *(other for each in inner for other in each.predecessors())]
    return {operator(each) for each in inner} <= _WRAPPING and "ScatterElements" in map(operator, neighbours)


def splice(node: ir.Node, branch: ir.Graph, prefix: str) -> None:
    """Move the branch out of the If, whose results are left unread. The new names start with `prefix`."""
    assert node.graph is not None
    inner, results = list(branch), list(branch.outputs)
    branch.outputs.clear()
    branch.remove(inner)
    for position, value in enumerate([*branch.initializers.values()]):
        constant = ir.Value(name=f"{prefix}constant_{position}", type=value.type, shape=value.shape)
        assert value.const_value is not None
        constant.const_value = ir.Tensor(
            value.const_value.numpy(), value.const_value.dtype, name=constant.name
        )
        node.graph.register_initializer(constant)
        value.replace_all_uses_with(constant)
        results = [constant if result is value else result for result in results]
    for position, each in enumerate(inner):
        each.name = f"{prefix}{each.op_type}_{position}"
        for value in filter(lambda value: value.name, each.outputs):
            value.name, value.shape = each.name + (f"_{value.index()}" if value.index() else ""), None
    copies = [ir.node("Identity", [value], name=f"{prefix}result_{i}") for i, value in enumerate(results)]
    node.graph.insert_before(node, [*inner, *copies])
    for old, copy in zip(node.outputs, copies, strict=True):
        take_over(old, copy.outputs[0])
    _bypass([each for each in [*inner, *copies] if operator(each) == "Identity"])


def _bypass(identities: list[ir.Node]) -> None:
    """Remove the Identity nodes, so that a scatter that clears the data feeds the next scatter directly."""
    for node in identities:
        if not node.outputs[0].is_graph_output():
            node.outputs[0].replace_all_uses_with(operand(node, 0))
            assert node.graph is not None
            node.graph.remove(node, safe=True)


def correct_declared_ranks(copy: WorkingCopy) -> None:
    """Correct the ranks declared after a removed wrapper: the exporter took them from the untaken branch."""
    for value in made_values(copy.model) if copy.result(unwrap).changed else ():
        shape = copy.analysis.facts[value].shape
        if shape is not None and value.shape is not None and len(value.shape) != len(shape):
            value.shape = ir.Shape([size if isinstance(size, int) else None for size in shape])
