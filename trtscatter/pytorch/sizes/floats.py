"""A float of sizes that is no fraction, such as `math.sqrt(n) * math.pi`, on its way into a tensor.

TensorRT rounds each step to float32, where Python rounds the result once. That is noise like any other,
unless a comparison or a rounding follows.
"""

import operator
from typing import Any

import torch
from torch import fx

_STEPS = {
    *("eq", "ne", "lt", "le", "gt", "ge", "floor", "ceil", "round", "trunc", "frac", "sign"),
    *("floor_divide", "remainder", "fmod", "bucketize", "searchsorted"),
}
_MOVES = {"full", "full_like", "new_full", "scalar_tensor", "_to_copy", "view", "expand", "unsqueeze", "fill"}


def meets_a_step(users: list[fx.Node]) -> bool:
    """Return whether these nodes compare or round their operand, directly or after elementwise arithmetic."""
    found = list(users)
    for node in found:
        name = getattr(node.target, "__name__", "").partition(".")[0]
        value: Any = node.meta.get("val")
        is_elementwise = name in _MOVES or torch.Tag.pointwise in getattr(node.target, "tags", ())
        if (
            name in _STEPS
            or node.kwargs.get("rounding_mode")
            or (is_elementwise and not value.is_floating_point())
        ):
            return True
        found += [user for user in node.users if is_elementwise and user not in found]
    return False


def root_operand(node: fx.Node) -> Any:
    """Return what the node takes the square root of, or None."""
    is_root = node.target in (torch._sym_sqrt, torch.sym_sqrt)
    return node.args[0] if is_root or (node.target is operator.pow and node.args[1] == 0.5) else None
