"""`--fp16` for strongly typed networks: casts around the layers that gain from it, as `torch.autocast` adds.

Everything else keeps its type, so sums over bins and normalisations stay in float32.
"""

import onnx_ir as ir

from trtscatter.analysis.domains.folding import plain_attributes
from trtscatter.emit.builder import FLOAT, Builder
from trtscatter.ir.nodes import operator
from trtscatter.ir.operators import Trait, having


def half_matrix_product(b: Builder, node: ir.Node) -> list[ir.Value]:
    inputs = [value for value in node.inputs if value is not None]
    if operator(node) not in having(Trait.MATRIX_PRODUCT) or any(b.facts[v].dtype != FLOAT for v in inputs):
        return []
    halves = [b.cast(value, ir.DataType.FLOAT16) for value in inputs]
    return [b.cast(b.op(node.op_type, *halves, **plain_attributes(node)), FLOAT)]
