"""LSTM, GRU and RNN, which take the real length of each sequence as an input."""

from trtscatter.emit.builder import INT32
from trtscatter.ir.nodes import optional_operand
from trtscatter.passes.padding.counts import Blocked
from trtscatter.passes.padding.padded import Padded
from trtscatter.passes.padding.step import PADDING, Step

_LENGTHS = 4


def _recurrent(s: Step) -> list[Padded]:
    source = s.input(0)
    if s.attribute("layout") or s.padded_axes(source) != [0]:
        raise Blocked("works across the selected rows, in a way that padding would change")
    steps, batch, _ = source.shape
    s.require_at_most(1, steps, "has at least one selected row")
    lengths = optional_operand(s.node, _LENGTHS) or s.b.full((batch,), steps, INT32)
    weights = [optional_operand(s.node, at) for at in range(1, _LENGTHS)]
    results = s.copy([s.cleared(source, 0), *weights, lengths])  # type: ignore[list-item]
    directions = 2 if s.attribute("direction") == "bidirectional" else 1
    state = (directions, batch, s.input(2).shape[-1])
    return [Padded(value, state if at else (steps, *state)) for at, value in enumerate(results)]


PADDING.add(dict.fromkeys(("GRU", "LSTM", "RNN"), _recurrent))
