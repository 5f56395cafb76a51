"""Emitting a Loop. TensorRT builds one only if no shape in it depends on the round."""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from trtscatter.emit.builder import BOOL, INT64, Builder
from trtscatter.ir.dims import Dim

# Takes the carried values, and returns whether to go on and their next values.
Round = Callable[..., tuple[ir.Value, Sequence[ir.Value]]]


def while_loop(
    b: Builder, most_rounds: Dim, goes_on: ir.Value, starts: Sequence[ir.Value], each_round: Round
) -> Sequence[ir.Value]:
    """Emit a loop that carries values from `starts` on while `goes_on` holds, and return their last values.

    `each_round` emits the body. It may read tensors from outside, but should compute no size.
    """
    dtypes = [b.dtype(value) for value in starts]
    inputs = [
        ir.Value(name=b.new_name("Carried"), type=ir.TensorType(each)) for each in (INT64, BOOL, *dtypes)
    ]
    inputs[0].shape = inputs[1].shape = ir.Shape([])
    body = ir.Graph(inputs, [], nodes=[], name=b.new_name("Body"))
    with b.inside(body):
        condition, results = each_round(*inputs[2:])
        # Each output must be a tensor of its own that the body makes.
        for position, value in enumerate([condition, *results]):
            body.outputs.extend(b.node("Identity", [value], {}, [b.dtype(value)], salt=position))
    return b.node("Loop", [b.scalar(most_rounds), goes_on, *starts], {"body": body}, dtypes, salt=body)
