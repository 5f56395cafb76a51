"""The nodes of a model that draw random numbers."""

import zlib
from collections.abc import Iterable

import onnx_ir as ir

from trtscatter.ir.nodes import every_node, is_own, operator, optional_operand
from trtscatter.ir.operators import Trait, having


def draws_noise(node: ir.Node) -> bool:
    if operator(node) != "Dropout" or (training := optional_operand(node, 2)) is None:
        return operator(node) in having(Trait.RANDOM)
    constant = ir.convenience.get_const_tensor(training)
    return constant is None or bool(constant.numpy())


def random_nodes(model: ir.Model) -> list[ir.Node]:
    """Return the user's nodes that draw random numbers, in order, without those that a rewrite added."""
    return [node for node in every_node(model) if draws_noise(node) and not is_own(node)]


def set_seeds(nodes: Iterable[ir.Node], series: int = 0) -> None:
    """Seed each node by its position, so that two forms of a model draw alike whatever the nodes' names."""
    for position, node in enumerate(nodes):
        seed = zlib.crc32(f"{series} {position}".encode()) >> 8  # 24 bits, exact in a float32 attribute
        node.attributes["seed"] = (
            ir.AttrInt64("seed", seed) if node.op_type == "Dropout" else ir.AttrFloat32("seed", seed)
        )
