"""The transfer functions that a file in `trtscatter.operations` gives the analysis. Each must be sound."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.fact import Along, Fact, Inputs, Interval
from trtscatter.ir.dims import Dim, PartialShape
from trtscatter.ir.tables import ByOperator

# A tensor's element type and shape, as far as they are known.
Outline: TypeAlias = tuple[ir.DataType | None, PartialShape | None]


@dataclass(frozen=True)
class Properties:
    """What is proved of the values of an integer tensor."""

    interval: Interval | None = None
    distinct: Along = field(default_factory=Along)
    order: Along = field(default_factory=Along)


# The outline of each output. An operator of ONNX's needs none: ONNX's own inference is asked.
OUTLINES = ByOperator[Callable[[ir.Node, Inputs], Sequence[Outline]]]()
# The properties of the integer output at a position, whose fact so far holds its outline.
PROPERTIES = ByOperator[Callable[[ir.Node, Inputs, int, Fact], Properties]]()
# For one of ours with one output: its value, from those of constant operands.
FOLDS = ByOperator[Callable[..., np.ndarray | None]]()
# For an operator that `SELECTS`: the most rows that it gives, if that is not the size of its last input.
MOST_ROWS = ByOperator[Callable[[ir.Node, Inputs], Dim | None]]()
