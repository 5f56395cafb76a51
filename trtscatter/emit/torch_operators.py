"""The table in which a file in `trtscatter.operations` says how PyTorch's operators are exported."""

from collections.abc import Callable
from typing import Any, TypeAlias

from trtscatter.ir.tables import ByOperator

# The module `trtscatter.pytorch.translations.tensors`. It is passed in, since importing it needs PyTorch.
# `t.op` has ONNX's operators, and `t.own` makes a node of one of ours.
Exporter: TypeAlias = Any

# By overload, as in "aten.sort.stable". A function takes the `Exporter`, then that overload's arguments.
FROM_TORCH = ByOperator[Callable[..., Any]]()
# For an overload whose entry only stands in for an operator of ONNX's: the first opset that has that one.
STANDARD_FROM = ByOperator[int]()
