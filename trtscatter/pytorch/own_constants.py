"""Folding our own operations on constants, which the exporter's constant folding does not know."""

import onnx_ir as ir

from trtscatter.emit.own_operations import own_nodes
from trtscatter.ir.editing import take_over
from trtscatter.ir.nodes import opset
from trtscatter.runtime.cpu import cpu_runner


def fold_own_operations(model: ir.Model) -> bool:
    """Replace each of our nodes that reads only constants by its results. Return whether there was any."""
    is_changed = False
    for node in own_nodes(model):
        tensors = [ir.convenience.get_const_tensor(value) for value in node.inputs if value is not None]
        if None in tensors or node.graph is None:
            continue
        constants = [ir.node("Constant", [], {"value": tensor}) for tensor in tensors]
        operands = [each.outputs[0] for each in constants]
        alone = ir.Node(
            node.domain, node.op_type, operands, node.attributes.values(), num_outputs=len(node.outputs)
        )
        graph = ir.Graph([], alone.outputs, nodes=[*constants, alone], opset_imports={"": opset(model)})
        results = cpu_runner(ir.Model(graph, ir_version=model.ir_version))({})
        for old, array in zip(node.outputs, results.values(), strict=True):
            node.graph.insert_before(node, made := ir.node("Constant", [], {"value": ir.tensor(array)}))
            take_over(old, made.outputs[0])
        node.graph.remove(node, safe=True)
        is_changed = True
    return is_changed
