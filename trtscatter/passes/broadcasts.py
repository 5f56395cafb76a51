"""Giving the scalars that our elementwise nodes read the rank of their result.

TensorRT's parser reshapes an operand of lower rank once for each use, and a reshape takes TensorRT-RTX's
builder as long as five elementwise layers. An unrolled search or a sort uses a few scalars hundreds of times.
"""

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.fact import Fact
from trtscatter.ir.editing import remove_unused
from trtscatter.ir.nodes import constant_tensor, is_own, producer_of
from trtscatter.ir.operators import Trait, having
from trtscatter.passes.base import PassResult, Preserved, WorkingCopy
from trtscatter.passes.lowering import lower


def match_ranks(copy: WorkingCopy) -> PassResult:
    if not copy.result(lower).changed:
        return PassResult()
    facts, raised = copy.analysis.facts, dict[tuple[ir.Value, int], ir.Value]()
    for node in filter(is_own, copy.analysis.nodes_of(*having(Trait.BROADCASTS))):
        if node in copy.inherited:  # An edit would only make it one more part to compare.
            continue
        result = facts[node.outputs[0]]
        # Sizes are computed on the host. The marks on the outputs are recognised by their scalars.
        if not result.rank or result.elements is not None or node.outputs[0].is_graph_output():
            continue
        for position, value in enumerate(node.inputs):
            if value is None or facts[value].rank != 0 or (maker := value.producer()) is None:
                continue
            if _is_beyond_float32(facts[value]):
                continue
            if (value, result.rank) not in raised:
                assert maker.graph is not None
                nodes = _with_rank(value, result.rank, f"{node.name}_operand{position}")
                maker.graph.insert_after(maker, nodes)
                facts.add(nodes)
                raised[value, result.rank] = nodes[-1].outputs[0]
            node.replace_input_with(position, raised[value, result.rank])
    remove_unused(filter(None, (value.producer() for value, _ in raised)))
    return PassResult(preserved=Preserved.ANALYSIS if raised else Preserved.GRAPH)


def _is_beyond_float32(scalar: Fact) -> bool:
    """Return whether it is an integer constant that float32 rounds.

    TensorRT-RTX's builder fails on one that meets a filled tensor of its own rank.
    """
    number = scalar.constant() if scalar.is_integer else None
    return number is not None and int(number.astype(np.float32)) != int(number)


def _with_rank(scalar: ir.Value, rank: int, name: str) -> list[ir.Node]:
    """Return new nodes, the last of which gives the scalar with `rank` axes."""
    maker = producer_of(scalar, "Constant")
    tensor = None if maker is None else constant_tensor(maker)
    if tensor is not None:
        return [_constant(tensor.numpy().reshape((1,) * rank), tensor.dtype, name)]
    axes = _constant(np.arange(rank, dtype=np.int64), ir.DataType.INT64, f"{name}_axes")
    result = ir.Value(name=f"{name}_0", type=scalar.type)
    return [axes, ir.node("Unsqueeze", [scalar, axes.outputs[0]], outputs=[result], name=name)]


def _constant(array: np.ndarray, dtype: ir.DataType, name: str) -> ir.Node:
    result = ir.Value(name=f"{name}_0", type=ir.TensorType(dtype))
    return ir.node("Constant", [], {"value": ir.Tensor(array, dtype)}, outputs=[result], name=name)
