"""Loop, Scan and the recurrent layers, in the forms that the parser connects rightly."""

import onnx_ir as ir

from trtscatter.emit.builder import BOOL, INT64, Builder
from trtscatter.emit.respelling import copied, set_attributes, set_operand
from trtscatter.ir.nodes import OWN_MARK, label, operand
from trtscatter.legality import conditions
from trtscatter.legality.judge import Violation
from trtscatter.legality.use import Use
from trtscatter.passes.restating import restates

# The sequence, and the first hidden and cell states.
_BATCHED_OPERANDS = (0, 5, 6)


@restates("batch first", summary="transposed to the sequence first and back")
def sequence_first(b: Builder, use: Use) -> list[ir.Value]:
    operands = [
        b.op("Transpose", value, perm=[1, 0, 2]) if value and at in _BATCHED_OPERANDS else value
        for at, value in enumerate(use.node.inputs)
    ]
    steps, *states = copied(
        b, use.node, operands, [b.dtype(operand(use.node, 0))] * len(use.node.outputs), layout=None
    )
    return [
        b.op("Transpose", steps, perm=[2, 0, 1, 3]),
        *(b.op("Transpose", s, perm=[1, 0, 2]) for s in states),
    ]


@restates("elu", summary="a Selu of scale 1", needs_facts=False)
def elu_as_selu(b: Builder, use: Use) -> list[ir.Value]:
    return [b.op("Selu", operand(use.node, 0), alpha=use.get("alpha", 1.0), gamma=1.0)]


def _stacks_results(violation: Violation) -> str | None:
    return "it also stacks results" if conditions.has_scan_outputs(violation.use) else None


@restates(
    "loop counter", summary="its counter as a carried value", obstacle=_stacks_results, needs_facts=False
)
def carry_counter(b: Builder, use: Use) -> None:
    loop, body, name = use.node, use.get("body"), f"{label(use.node)}{OWN_MARK}counter"
    shape = body.inputs[0].shape or ir.Shape([])
    count, one, following = (
        ir.Value(name=f"{name}{part}", type=ir.TensorType(INT64), shape=shape)
        for part in ("", "_step", "_next")
    )
    body.inputs[0].replace_all_uses_with(count, replace_graph_outputs=True)
    body.inputs.append(count)
    step = ir.tensor(1, INT64)
    one.shape = ir.Shape([])
    body.append(ir.node("Constant", [], {"value": step}, outputs=[one], name=one.name))
    body.append(ir.node("Add", [count, one], outputs=[following], name=following.name))
    body.outputs.append(following)
    set_operand(loop, max(len(loop.inputs), 2), b.constant([0] if len(shape) else 0))
    loop.resize_outputs(len(loop.outputs) + 1)
    loop.outputs[-1].name, loop.outputs[-1].type = f"{name}_last", ir.TensorType(INT64)


def _computes_condition(violation: Violation) -> str | None:
    return None if conditions.never_stops_early(violation.use) else "its body computes a condition"


@restates("loop condition", summary="a true condition", obstacle=_computes_condition, needs_facts=False)
def give_condition(b: Builder, use: Use) -> None:
    set_operand(use.node, 1, b.constant(True, BOOL))


def _scanned_ranks(use: Use) -> dict[str, list[int | None]]:
    """Return the rank of each tensor that a Scan runs along, by the attribute that names its axis."""
    states, facts = len(use.node.inputs) - use.get("num_scan_inputs"), use.analysis.facts
    slices = [facts[value].rank for value in use.get("body").outputs[states:]]
    return {
        "scan_input_axes": [facts[value].rank for value in use.node.inputs[states:]],
        "scan_output_axes": [None if rank is None else rank + 1 for rank in slices],
    }


def _unknown_rank(violation: Violation) -> str | None:
    is_known = all(
        all(ranks) for name, ranks in _scanned_ranks(violation.use).items() if violation.use.get(name)
    )
    return None if is_known else "the rank of a scanned tensor is unknown"


@restates("scan axes", summary="its axes counted from the front", obstacle=_unknown_rank, needs_facts=False)
def count_axes_from_front(b: Builder, use: Use) -> None:
    for name, ranks in _scanned_ranks(use).items():
        if axes := use.get(name):
            set_attributes(
                use.node, **{name: [a % (rank or 1) for a, rank in zip(axes, ranks, strict=False)]}
            )
