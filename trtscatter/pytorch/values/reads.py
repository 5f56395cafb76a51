"""The ways in which Python reads a tensor's values, as they work during a trace.

A value that does not depend on the inputs is simply given. Any other number stays symbolic if Python lets
it, and is otherwise the example's, under a check.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn
from unittest import mock

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from trtscatter.pytorch import remedies
from trtscatter.pytorch.failures import ExportStopped, located
from trtscatter.pytorch.identity_tests import IdentityTests
from trtscatter.pytorch.size_texts import SizeUse
from trtscatter.pytorch.values.following import Follower
from trtscatter.pytorch.values.seeded import SeededDraws
from trtscatter.pytorch.values.single_rows import as_assigned, with_repeated_rows
from trtscatter.pytorch.values.splits import Splits
from trtscatter.pytorch.values.views import Views, gathered_views
from trtscatter.rules.export.modules import EXPORT_REFUSED
from trtscatter.rules.rule import Problem

# More floats than this are taken for activations, which no other input would repeat.
_MOST_FROZEN_FLOATS = 8
# The positions of a longer constant mask are left to the graph, since they take eight times its memory.
_LONGEST_LISTED_MASK = 4096
_NUMBERS: dict[Any, Any] = {
    torch.Tensor.__int__: int,
    torch.Tensor.__index__: int,
    torch.Tensor.__float__: float,
}
# Each reduction that raises on no elements, and whether it looks for the largest.
_EXTREMES = {
    getattr(owner, prefix + end): end == "max"
    for owner in (torch, torch.Tensor)
    for prefix in ("", "a", "arg")
    for end in ("max", "min")
}


class Reads(TorchFunctionMode):
    def __init__(self, follower: Follower, identity_tests: IdentityTests) -> None:
        super().__init__()
        self._identity_tests = identity_tests
        self._follower, self._draws, self._views = follower, SeededDraws(follower), Views()
        self._table: dict[Any, Callable[..., Any]] = {
            **dict.fromkeys((torch.Tensor.__bool__, torch.Tensor.is_nonzero, torch.is_nonzero), self._truth),
            **dict.fromkeys((torch.equal, torch.Tensor.equal), self._equal),
            **dict.fromkeys((torch.allclose, torch.Tensor.allclose), self._allclose),
            **{function: partial(follower.frozen, convert=kind) for function, kind in _NUMBERS.items()},
            **{function: partial(self._extreme, function) for function in _EXTREMES},
            **Splits(follower, self._views).table(),
            **self._draws.table(),
            **dict.fromkeys((torch.unbind, torch.Tensor.unbind), self._unbind),
            gathered_views: self._views.gather,
            torch.Tensor.item: self._item,
            torch.Tensor.tolist: self._list,
            torch.Tensor.numpy: self._array,
            torch.Tensor.__array__: lambda tensor, dtype=None: np.asarray(self._array(tensor), dtype),
            torch.Tensor.__contains__: lambda tensor, element: self._truth((tensor == element).any()),
            torch.Tensor.__format__: self._text,
            torch.Tensor.__getitem__: self._index,
            torch.Tensor.__setitem__: self._assign,
        }

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Enter the mode, and replace the methods that bypass it."""
        by_elements = FakeTensor.tolist

        def as_list(tensor: Any) -> Any:
            return self._list(tensor) if self._follower.is_in_forward else by_elements(tensor)

        with self, mock.patch.object(FakeTensor, "tolist", as_list), self._draws.installed():
            yield

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not self._follower.is_in_forward or (path := self._follower.path) is None:
            return function(*args, **(kwargs or {}))
        symbols = path.environment.var_to_range
        if symbols:
            args, kwargs = with_repeated_rows(self._follower, function, args, kwargs or {})
        before = len(symbols)
        result = self._table.get(function, function)(*args, **(kwargs or {}))
        self._views.share_writes()
        if len(symbols) > before:
            self._follower.fix_constants(list(symbols)[before:])
        is_plain = not isinstance(result, torch.Tensor | tuple) or isinstance(result, torch.Size)
        return result if is_plain or not symbols else pytree.tree_map_only(FakeTensor, self._folded, result)

    def _folded(self, tensor: Any) -> Any:
        """Replace a selection from constants by its result, so that no length depends on it."""
        raw = [size.node._expr for size in tensor.shape if isinstance(size, torch.SymInt)]
        if not free_unbacked_symbols(raw) or (real := self._follower.constant(tensor)) is None:
            return tensor
        return torch.ops.aten.lift_fresh_copy(real)

    def _truth(self, input: Any) -> bool:
        return self._follower.test(input)

    def _equal(self, input: Any, other: Any) -> bool:
        if input.dim() != other.dim():
            return False
        sizes = zip(input.shape, other.shape, strict=True)
        return all(self._follower.decide(a == b) for a, b in sizes) and self._truth((input == other).all())

    def _allclose(self, *args: Any, **kwargs: Any) -> bool:
        return self._truth(torch.isclose(*args, **kwargs).all())

    def _item(self, tensor: Any) -> Any:
        if (known := self._follower.constant(tensor, torch.Tensor.item)) is not None:
            return known
        asking = self._follower.callers().own[:1] if tensor.dtype == torch.bool else []
        if any(map(self._identity_tests.may_reach, asking)):
            return self._truth(tensor)
        return self._follower.symbolic(tensor)

    def _list(self, tensor: Any) -> Any:
        if (known := self._follower.constant(tensor, torch.Tensor.tolist)) is not None:
            return known
        self._require_fixed_shape(tensor, "tolist")
        if self._follower.callers().site in self._follower.plan.frozen:
            return self._follower.frozen(tensor, torch.Tensor.tolist)
        return self._nested(tensor)

    def _nested(self, tensor: Any) -> Any:
        return (
            [self._nested(tensor[at]) for at in range(tensor.shape[0])]
            if tensor.dim()
            else self._item(tensor)
        )

    def _array(self, tensor: Any, force: bool = False) -> Any:
        def as_array(real: Any) -> Any:
            array = real.numpy(force=True)
            array.flags.writeable = False  # A write would not reach the tensor.
            return array

        if (known := self._follower.constant(tensor, as_array)) is not None:
            return known
        self._require_fixed_shape(tensor, "numpy")
        if tensor.is_floating_point() and int(tensor.numel()) > _MOST_FROZEN_FLOATS:
            self._refuse("NumPy gets floats that depend on the inputs", remedies.NUMPY)
        return self._follower.frozen(tensor, as_array)

    def _require_fixed_shape(self, tensor: Any, method: str) -> None:
        for size in tensor.shape:
            exact = size.node.expr if isinstance(size, torch.SymInt) else None
            if exact is not None and exact.free_symbols and not free_unbacked_symbols(exact):
                self._refuse(f"`{method}` hands a dynamic axis to Python", remedies.PYTHON_LIST)

    def _refuse(self, why: str, remedy: str) -> NoReturn:
        problem = Problem("error", f"PyTorch cannot export it: {why}", help=remedy)
        raise ExportStopped(located(EXPORT_REFUSED, problem, self._follower.callers().reported()))

    def _text(self, tensor: Any, spec: str) -> str:
        """Text for a log or an error assumes nothing."""
        if tensor.dim():
            return str(torch.Tensor.__format__(tensor, spec))
        if all(SizeUse(frame, None).is_harmless_text() for frame in self._follower.callers().own[:1]):
            return "?"
        return format(self._follower.frozen(tensor, torch.Tensor.item), spec)

    def _index(self, tensor: Any, index: Any) -> Any:
        """Select by a constant mask's positions. The length is then a plain number, and traces far faster."""
        if torch.is_tensor(index) and index.dtype == torch.bool and index.dim() == 1 and tensor.dim():
            sizes = tensor.shape[0], index.shape[0]
            if all(type(size) is int for size in sizes) and sizes[0] == sizes[1] <= _LONGEST_LISTED_MASK:
                places = self._follower.constant(index, lambda mask: mask.nonzero()[:, 0].clone())
                index = index if places is None else torch.ops.aten.lift_fresh_copy(places)
        return tensor[index]

    def _assign(self, tensor: Any, index: Any, value: Any) -> None:
        """Keep the ends of `x[start:end] = value` symbolic. PyTorch does so only for reading."""

        def read(end: Any) -> Any:
            return self._item(end) if torch.is_tensor(end) else end

        def symbolic(part: Any) -> Any:
            return slice(read(part.start), read(part.stop), part.step) if isinstance(part, slice) else part

        index = tuple(map(symbolic, index)) if type(index) is tuple else symbolic(index)
        tensor[index] = as_assigned(self._follower, tensor, index, value)

    def _extreme(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        """Give a maximum or minimum a neutral row, where `forward` would skip it for want of rows."""
        if not args or any(map(torch.is_tensor, [*args[1:], *kwargs.values()])):
            return function(*args, **kwargs)
        tensor, given = args[0], args[1] if args[1:] else kwargs.get("dim", kwargs.get("axis"))
        for axis in [given] if isinstance(given, int) else given or range(tensor.dim()):
            size = tensor.shape[axis] if tensor.dim() else 1
            if not statically_known_true(size > 0) and free_unbacked_symbols(size) & self._follower.emptied:
                shape = list(tensor.shape)
                shape[axis] = 1
                tensor = torch.cat(
                    [tensor, tensor.new_full(shape, _neutral(tensor.dtype, _EXTREMES[function]))], axis
                )
        return function(tensor, *args[1:], **kwargs)

    def _unbind(self, input: Any, dim: int = 0) -> Any:
        """Give a selection a static length before a loop over it. PyTorch cannot fix a length to 0 or 1."""
        if input.dim() and free_unbacked_symbols(input.shape[dim]):
            (input,) = self._views.gather(
                input, dim, [torch.arange(int(input.shape[dim]), device=input.device)]
            )
        return input.unbind(dim)


def _neutral(dtype: Any, is_for_largest: bool) -> Any:
    if dtype == torch.bool:
        return not is_for_largest
    if dtype.is_floating_point:
        return -torch.inf if is_for_largest else torch.inf
    return torch.iinfo(dtype).min if is_for_largest else torch.iinfo(dtype).max
