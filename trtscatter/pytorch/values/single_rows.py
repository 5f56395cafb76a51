"""Broadcasting one row of a selection, as in `rows - rows[:1]` and `x - x[is_best]`.

PyTorch takes no length that depends on values for 1, and would assert that it equals the other operand's. So
the row is repeated before the operator sees it.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true, sym_or

from trtscatter.pytorch.values.following import Follower

_LONG = 1 << 20
# Functions that broadcast all their operands, though PyTorch does not tag them as pointwise.
_BROADCASTING = {
    *("expand_as", "broadcast_tensors", "copy_", "isclose", "dist", "cross", "linalg_cross", "linalg_vecdot"),
    *("cosine_similarity", "pairwise_distance", "mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"),
}


def with_repeated_rows(follower: Follower, function: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """Return the call's arguments, with each such row repeated as often as the function broadcasts it."""
    tensors = [x for x in (*args, *kwargs.values()) if torch.is_tensor(x)]
    if not any(_depends_on_values(size) for x in tensors for size in x.shape):
        return args, kwargs
    name = getattr(function, "__name__", "")
    shapes: list[Any]
    if name == "scaled_dot_product_attention":
        shapes, kept = [(*args[0].shape[:-1], args[1].shape[-2])] if args[1:] else [], args[:3]
    elif name in ("expand", "broadcast_to"):
        sizes = args[1:] or [kwargs["size"]]
        shapes, kept = [sizes[0] if isinstance(sizes[0], Sequence) else sizes], ()
    elif name.strip("_") in ("matmul", "rmatmul", "cdist"):
        shapes, kept = [(*x.shape[:-2], 1, 1) for x in tensors], [kwargs.get("out")]
    elif name in _BROADCASTING or _is_pointwise(name.strip("_")):
        is_in_place = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
        shapes, kept = [x.shape for x in tensors], [kwargs.get("out"), *args[: int(is_in_place)]]
    else:
        return args, kwargs

    def repeated(x: Any) -> Any:
        is_operand = torch.is_tensor(x) and not any(x is each for each in kept)
        return _repeated(follower, x, shapes) if is_operand else x

    return tuple(map(repeated, args)), {key: repeated(x) for key, x in kwargs.items()}


def as_assigned(follower: Follower, tensor: Any, index: Any, value: Any) -> Any:
    """Return the value of `tensor[index] = value`, with each such row repeated to fill the slice.

    An index with tensors needs none of this: its scatter broadcasts at run time.
    """
    parts = index if type(index) is tuple else (index,)
    is_slice = all(
        part is None or part is ... or isinstance(part, slice | int | torch.SymInt) for part in parts
    )
    sizes = filter(_depends_on_values, value.shape if is_slice and torch.is_tensor(value) else ())
    if not any(_is_single(size) or follower.holds_for_example(size == 1) for size in sizes):
        return value
    shape = tensor[index].shape
    while value.dim() > len(shape):  # PyTorch drops leading axes of 1.
        torch._check(value.shape[0] == 1)
        value = value.index_select(0, torch.zeros(1, dtype=torch.int64, device=value.device))[0]
    return _repeated(follower, value, [shape])


def _repeated(follower: Follower, tensor: Any, shapes: Sequence[Sequence[Any]]) -> Any:
    for axis, size in enumerate(tensor.shape, -tensor.dim()):
        others = [shape[axis] for shape in shapes if -axis <= len(shape)] if _depends_on_values(size) else []
        for length in [n for n in others if _is_broadcast(follower, size, n)][:1]:
            if statically_known_true(size <= 1):
                places = torch.zeros(length, dtype=torch.int64, device=tensor.device)
            else:
                torch._check(sym_or(size == 1, size == length))
                places = torch.arange(length, device=tensor.device).clamp(max=size - 1)
            tensor = tensor.index_select(axis, places)
    return tensor


def _is_broadcast(follower: Follower, size: Any, length: Any) -> bool:
    if statically_known_true(length == size) or statically_known_true(length <= 1) or _is_single(length):
        return False
    return _is_single(size) or follower.holds_for_example((size == 1) & (length != 1))


def _depends_on_values(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and bool(free_unbacked_symbols(size))


def _is_single(size: Any) -> bool:
    """Return whether the size depends on values, and is 1 wherever much is selected."""
    if not _depends_on_values(size):
        return False
    exact = size.node.expr
    return bool(statically_known_true(size <= 1) or exact.subs(dict.fromkeys(exact.free_symbols, _LONG)) == 1)


@functools.cache
def _is_pointwise(name: str) -> bool:
    """`name` may be that of one of Python's operators, such as `rsub`, `iand` or `truediv`."""
    names = {name, name.removeprefix("r"), name.removeprefix("i")}
    if names & {"and", "or", "xor", "truediv", "floordiv", "floor_divide", "mod", "max", "min"}:
        return True
    packets = [getattr(torch.ops.aten, each) for each in names if hasattr(torch.ops.aten, each)]
    return any(torch.Tag.pointwise in getattr(p, each).tags for p in packets for each in p.overloads())
