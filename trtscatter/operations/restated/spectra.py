"""The STFT of a real signal, as a strided convolution with the windowed waves of each frequency."""

import numpy as np
import onnx_ir as ir

from trtscatter.emit.builder import FLOAT, Builder
from trtscatter.ir.nodes import operand
from trtscatter.legality.judge import Violation
from trtscatter.legality.use import Use
from trtscatter.passes.restating import restates

# The waves take four bytes for each square of this.
_LONGEST_FRAME = 4096


def _frame_length(use: Use) -> int | None:
    given = use.fact(2).sizes if use.has(2) else use.fact(3).ints()
    return given[0] if given and isinstance(given[0], int) else None


def _obstacle(violation: Violation) -> str | None:
    use = violation.use
    if use.shape[2:] not in ((), (1,)):
        return "its signal is complex"
    if use.fact(1).ints() is None or (length := _frame_length(use)) is None:
        return "the step or the length of its frames is not known before the model runs"
    return f"its frames are longer than {_LONGEST_FRAME}" if length > _LONGEST_FRAME else None


@restates(
    "missing operator", "stored operand", operators={"STFT"}, summary="a convolution", obstacle=_obstacle
)
def convolve_with_waves(b: Builder, use: Use) -> list[ir.Value]:
    signal, length, (batch, samples) = operand(use.node, 0), _frame_length(use) or 0, use.shape[:2]
    bins = length // 2 + 1 if use.get("onesided", 1) else length
    angles = -2 * np.pi * np.outer(np.arange(bins), np.arange(length)) / length
    waves = b.constant(np.stack([np.cos(angles), np.sin(angles)], axis=1).reshape(2 * bins, 1, length), FLOAT)
    if use.has(2):
        waves = b.op("Mul", waves, b.cast(operand(use.node, 2), FLOAT))
    rows = b.reshape(b.cast(signal, FLOAT), (batch, 1, samples))
    frames = b.op(
        "Transpose",
        b.op("Conv", rows, waves, kernel_shape=[length], strides=use.fact(1).ints()),
        perm=[0, 2, 1],
    )
    return [b.cast(b.op("Reshape", frames, b.constant([0, 0, bins, 2])), b.dtype(signal))]
