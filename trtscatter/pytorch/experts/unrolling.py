"""Tracing a loop over the experts that were hit, as in `for e in used.nonzero()` or `for e in ids.unique()`.

It is traced as `for e in range(n): if is_hit[e]:`, with each mask in the body cleared unless `is_hit[e]`.
That is a test for an empty selection, so `pytorch.values` proves that a round which is not hit changes
nothing. A loop for which the proof fails is traced as any other, with its length frozen under a check.
"""

import operator
from collections import UserList
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor
from torch.onnx._internal.exporter._capture_strategies import TorchExportNonStrictStrategy
from torch.overrides import TorchFunctionMode

from trtscatter.pytorch.assertions import assume
from trtscatter.pytorch.sizes.expressions import expression
from trtscatter.pytorch.values.following import Follower, Retrace
from trtscatter.pytorch.values.paths import Site, operator_name, storage_of, written_by

_MOST_EXPERTS = 1024
_NONZERO = (torch.nonzero, torch.Tensor.nonzero, torch.argwhere, torch.Tensor.argwhere, torch.where)
_UNIQUE = (torch.unique, torch.Tensor.unique)
_SUBSCRIPTS = (torch.Tensor.__getitem__, torch.Tensor.__setitem__)
# Operators that keep the elements and their order, if the result has as many as the operand.
_KEEPING = {
    *("to", "to_copy", "clone", "detach", "alias", "contiguous"),
    *("view", "reshape", "flatten", "squeeze", "unsqueeze", "select", "slice"),
}
# Operators that give positions along an axis: the place of that axis among their arguments.
_POSITIONS = {"topk": 2, "sort": 1, "argsort": 1, "max": 1, "min": 1, "argmax": 1, "argmin": 1}


@dataclass(frozen=True)
class _Hits:
    """The ascending positions at which `source` is not zero or, with `is_unique`, its distinct values."""

    source: Any
    is_unique: bool
    # The tensor that lists them, with the number of writes to it and to the source at that time.
    listed: Any
    versions: tuple[int, int]

    def flags(self, count: int) -> Any:
        if not self.is_unique:
            return self.source[:count] != 0
        return (self.source.reshape(-1, 1) == torch.arange(count, device=self.source.device)).any(0)

    def lie_below(self, count: int) -> Any:
        return (self.source >= 0) & (self.source < count) if self.is_unique else self.source[count:] == 0


@dataclass
class _Round:
    is_hit: Any
    # Each mask by its identity and version, with its cleared form. PyTorch gives two selections the same
    # length only if they use one tensor.
    masks: dict[tuple[int, int], tuple[Any, Any]] = field(default_factory=dict)

    def cleared(self, mask: Any) -> Any:
        if (key := (id(mask), mask._version)) not in self.masks:
            self.masks[key] = mask, (mask if mask.dtype == torch.bool else mask != 0) & self.is_hit
        return self.masks[key][1]


class _HitList(UserList[Any]):
    """The `tolist()` of hits. Any use but a loop reads it as that of any other tensor."""

    def __init__(self, read: Callable[[], Any], rounds: Callable[[], Iterator[Any] | None]) -> None:
        self._read, self._rounds = read, rounds

    @cached_property
    def data(self) -> Any:  # type: ignore[override]
        return self._read()

    def __iter__(self) -> Iterator[Any]:
        return ("data" not in vars(self) and self._rounds()) or iter(self.data)

    # UserList builds each result with its own class.
    def __getitem__(self, at: Any) -> Any:
        return self.data[at]

    def __add__(self, other: Any) -> Any:
        return self.data + other

    def __radd__(self, other: Any) -> Any:
        return other + self.data


class Unrolling(TorchFunctionMode):
    def __init__(self, follower: Follower, module: torch.nn.Module) -> None:
        super().__init__()
        self._follower, self._module = follower, module
        # By the symbol of their length.
        self._hits: dict[Any, _Hits] = {}
        self._rounds: list[_Round] = []
        # The loop that is in a round, or was left in one, with that round's expert.
        self._unfinished: tuple[tuple[Site, int], int] | None = None

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Enter the mode, and replace the methods that bypass it."""
        iterate, as_list = FakeTensor.__iter__, FakeTensor.tolist
        fail = TorchExportNonStrictStrategy._failure

        def iterated(tensor: Any) -> Any:
            def element(expert: int) -> Any:
                return torch.tensor(_nested(expert, tensor), dtype=tensor.dtype, device=tensor.device)

            return self._loop(self._hits_in(tensor), element) or iterate(tensor)

        def listed(tensor: Any) -> Any:
            if (hits := self._hits_in(tensor)) is None:
                return as_list(tensor)
            return _HitList(lambda: as_list(tensor), lambda: self._loop(hits, lambda e: _nested(e, tensor)))

        def failed(strategy: Any, model: Any, error: Exception) -> None:
            if self._unfinished is not None and isinstance(error, LookupError):
                # A round has found no such expert, as it would not eagerly. The loop ends before it.
                key, expert = self._unfinished
                self._follower.plan.rounds[key] = expert
                raise Retrace
            fail(strategy, model, error)

        with (
            self,
            mock.patch.object(TorchExportNonStrictStrategy, "_failure", failed),
            mock.patch.object(FakeTensor, "__iter__", iterated),
            mock.patch.object(FakeTensor, "tolist", listed),
        ):
            yield

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not self._follower.is_in_forward:
            return function(*args, **(kwargs or {}))
        is_nonzero = function in _NONZERO and len(args) == 1 and {"as_tuple"} >= set(kwargs or ())
        if self._rounds and is_nonzero:
            args = (self._rounds[-1].cleared(args[0]),)
        elif self._rounds and function in _SUBSCRIPTS:
            args = (args[0], self._with_cleared_masks(args[1]), *args[2:])
        result = function(*args, **(kwargs or {}))
        if is_nonzero and args[0].dim() == 1:
            self._note(args[0], False, result[0] if isinstance(result, tuple) else result)
        elif function in _UNIQUE and args and _is_index(result) and result.dim() == 1:
            self._note(args[0], True, result)
        return result

    def _with_cleared_masks(self, index: Any) -> Any:
        if type(index) is tuple:
            return tuple(map(self._with_cleared_masks, index))
        is_mask = torch.is_tensor(index) and index.dtype == torch.bool
        return self._rounds[-1].cleared(index) if is_mask else index

    def _note(self, source: Any, is_unique: bool, listed: Any) -> None:
        if isinstance(listed.shape[0], torch.SymInt) and (is_unique or isinstance(source.shape[0], int)):
            versions = source._version, listed._version
            self._hits[expression(listed.shape[0])] = _Hits(source, is_unique, listed, versions)

    def _hits_in(self, tensor: Any) -> _Hits | None:
        """Return the hits that the tensor lists, one to a row."""
        if not (self._hits and self._follower.is_in_forward and tensor.dim()):
            return None
        length = expression(tensor.shape[0])
        if (hits := self._hits.get(length)) is None or not _is_index(tensor):
            return None
        if hits.versions != (hits.source._version, hits.listed._version) or tensor._version:
            return None
        node, start = self._follower.node_of(tensor), self._follower.node_of(hits.listed)
        while node is not start:
            if operator_name(node) not in _KEEPING or expression(node.meta["val"].numel()) != length:
                return None
            node = node.all_input_nodes[0]
        return hits

    def _loop(self, hits: _Hits | None, element: Callable[[int], Any]) -> Iterator[Any] | None:
        """Return the rounds of a loop over the hits, or None to trace it as any other."""
        if hits is None:
            return None
        plan, site = self._follower.plan, self._follower.callers().site
        proved = _bound(self._follower.node_of(hits.source)) if hits.is_unique else hits.source.shape[0]
        key = site, proved
        if key not in plan.rounds:
            plan.rounds[key] = proved if 0 < proved <= _MOST_EXPERTS else self._likely_count(hits)
        if site in plan.assumed and plan.rounds[key]:
            # The tests inside the loop need proofs on the new path.
            plan.rounds[key], plan.is_settled = 0, False
        if not (count := plan.rounds[key]) or site in plan.doubted:
            return None
        if count != proved:
            assume(hits.lie_below(count), f"each chosen expert is one of the {count} that exist", "index")
        return self._each_round(key, hits.flags(count), element)

    def _each_round(self, key: tuple[Site, int], flags: Any, element: Callable[[int], Any]) -> Iterator[Any]:
        for expert in range(flags.shape[0]):
            is_hit = flags[expert]
            if self._follower.test(is_hit.any()):
                self._unfinished = key, expert
                self._rounds.append(current := _Round(is_hit))
                try:
                    yield element(expert)
                finally:
                    self._rounds = [each for each in self._rounds if each is not current]
        self._unfinished = None

    def _likely_count(self, hits: _Hits) -> int:
        """Return the most experts that the module may hold, or 0 unless the example names only those."""
        parts = self._module.modules()
        counts = [len(each) for each in parts if isinstance(each, torch.nn.ModuleList | torch.nn.ModuleDict)]
        counts += [weight.shape[0] for weight in self._module.parameters() if weight.dim() == 3]
        count = max((each for each in counts if each <= _MOST_EXPERTS), default=0)
        return count if hits.is_unique and self._follower.is_true(hits.lie_below(count).all()) else 0


def _is_index(x: Any) -> bool:
    return torch.is_tensor(x) and x.dtype in (torch.int32, torch.int64)


def _nested(expert: int, hits: Any) -> Any:
    """Return the expert as one row of `hits` has it."""
    row: Any = expert
    for _ in range(hits.dim() - 1):
        row = [row]
    return row


def _bound(node: fx.Node) -> int:
    """Return the length of the axis on which the tensor's values are positions, or 0 if there is none."""
    steps = [node]
    while operator_name(node) in {*_KEEPING, "index", "permute", "transpose", "t"}:
        steps.append(node := node.all_input_nodes[0])
    # A write through another view, as in `ids[:, 1] += 4`, is not among these steps.
    written = {storage_of(each) for writer in node.graph.nodes for each in written_by(writer)}
    if not written.isdisjoint(map(storage_of, steps)):
        return 0
    if node.target is operator.getitem and node.args[1] == 1:
        node = node.all_input_nodes[0]
    elif not operator_name(node).startswith("arg"):
        return 0
    if (place := _POSITIONS.get(operator_name(node))) is None:
        return 0
    given = node.args[place] if len(node.args) > place else node.kwargs.get("dim")
    axis = -1 if given is None and operator_name(node) in ("topk", "sort", "argsort") else given
    length = node.all_input_nodes[0].meta["val"].shape[axis] if isinstance(axis, int) else 0
    return length if isinstance(length, int) else 0
