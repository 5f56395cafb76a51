"""`--fp16` for strongly typed networks: casts around the layers that gain from it, as `torch.autocast` adds.

Everything else keeps its type, so sums over bins and normalisations stay in float32.
"""

import onnx_ir as ir

from trtscatter.analysis.domains.folding import plain_attributes
from trtscatter.analysis.facts import Facts
from trtscatter.emit.builder import FLOAT, Builder
from trtscatter.ir.nodes import operator
from trtscatter.ir.operators import Trait, having
from trtscatter.profiles.profile import Profile


def with_half_matrix_products(original: ir.Model, profile: Profile) -> ir.Model:
    model = original.clone()
    facts = Facts(model, profile)
    b = Builder(model, facts)
    for node in list(model.graph.all_nodes()):
        inputs = [value for value in node.inputs if value is not None]
        if operator(node) in having(Trait.MATRIX_PRODUCT) and all(
            facts[value].dtype == FLOAT for value in inputs
        ):
            b.before(node)
            halves = [b.cast(value, ir.DataType.FLOAT16) for value in inputs]
            b.replace(node.outputs[0], b.cast(b.op(node.op_type, *halves, **plain_attributes(node)), FLOAT))
    b.finish()
    return model
