"""Making an empty bag give zeros, as in `embedding_bag`. TorchScript's loop reduces an empty slice."""

import onnx_ir as ir

from trtscatter.analysis.bags import find_bags
from trtscatter.emit.builder import Builder
from trtscatter.ir.nodes import OWN_MARK, attribute, label, operand
from trtscatter.passes.base import PassResult, WorkingCopy, rewritten


def zero_empty_bags(copy: WorkingCopy) -> PassResult:
    found = find_bags(copy.model, copy.analysis.facts)
    if not (spoilt := [bags for bags in found if bags.unguarded is not None]):
        return PassResult()
    b = Builder(copy.model, copy.analysis.facts)
    for bags in spoilt:
        assert bags.unguarded is not None
        body = attribute(bags.loop, "body")
        row = body.outputs[1]
        end = ir.node("Identity", [row], name=f"{label(bags.loop)}{OWN_MARK}row")
        body.append(end)
        body.outputs[1] = end.outputs[0]
        end.outputs[0].name, end.outputs[0].type, end.outputs[0].shape = end.name, row.type, row.shape
        b.before(end)
        is_filled = b.op("Less", operand(bags.unguarded, 1), operand(bags.unguarded, 2))
        b.replace(end.outputs[0], b.op("Where", is_filled, row, 0))
    b.finish()
    return rewritten([bags.loop for bags in spoilt], "zeros", "an empty bag gives zeros")
