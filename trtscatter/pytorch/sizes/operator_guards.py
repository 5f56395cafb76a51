"""What PyTorch's own operators assume about sizes during a trace.

Most such tests only choose a memory layout, which ONNX does not have. The others choose the steps, as when
adaptive pooling finds that its windows are equal, and the graph may then be wrong where they do not hold.
"""

import inspect
from collections.abc import Iterator
from typing import Any

import sympy
from torch.utils._sympy.functions import IsNonOverlappingAndDenseIndicator

from trtscatter.pytorch.sizes.expressions import expression

OPERATION_FRAMES = ("__torch_function__", "__torch_dispatch__")
# Operators that only decide whether to copy their operand.
_COPYING = {"contiguous", "reshape", "reshape_as", "flatten", "clone", "to", "_to_copy"}
# Operators that compare sizes with 1 to pick a memory format, or to fold a batch into one product.
_WITH_FORMATS = ("conv", "matmul", "linear", "batch_norm", "group_norm", "native_group_norm", "multi_head")


def is_about_layout(condition: Any) -> bool:
    """Return whether the operator that is running has tested this only to choose a memory layout."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name not in OPERATION_FRAMES:
        frame = frame.f_back
    # Both protocols take the operator after `self`.
    operator = frame and frame.f_locals.get(frame.f_code.co_varnames[1])
    name = getattr(operator, "__name__", "").partition(".")[0]
    is_no_requirement = isinstance(condition, sympy.Ne) or sympy.Integer(1) in condition.args
    return name in _COPYING or (name.startswith(_WITH_FORMATS) and is_no_requirement)


def operator_conditions(graph: Any, environment: Any, layouts: list[Any]) -> Iterator[Any]:
    """Yield the conditions on which the steps of the graph may depend. `layouts` chose its memory layouts."""
    for recorded in [*environment.guards, *environment.deferred_runtime_asserts.get(None, ())]:
        if not recorded.expr.has(IsNonOverlappingAndDenseIndicator):
            yield environment.replace(recorded.expr)
    for node in graph.nodes:
        if str(node.target).startswith("aten.squeeze") and node.args[1:] == ():  # It leaves no guard.
            sizes = map(expression, node.args[0].meta["val"].shape)
            yield from (sympy.Ne(size, 1) for size in sizes if size.free_symbols)
    if any(str(node.target).startswith("aten.as_strided") for node in graph.nodes):
        yield from layouts
