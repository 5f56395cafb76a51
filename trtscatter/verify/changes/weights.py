"""Compare the weights of two models element by element, since the inputs tried may miss a changed one."""

import hashlib
import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.fact import MAX_ELEMENTS
from trtscatter.ir import dims
from trtscatter.ir.dataflow import reachable
from trtscatter.ir.nodes import is_own, operator, subgraphs
from trtscatter.ir.operators import GATHERS, RESHAPES, SCATTERS, Trait, having
from trtscatter.runtime.cpu import RunError
from trtscatter.verify.changes.parts import ChangedPart, Side
from trtscatter.verify.compare.comparison import Tolerance, rounding_of
from trtscatter.verify.compare.matching import constant_of, in_chunks
from trtscatter.verify.cutting import Piece, cut, upstream

# A simplifier may fold one of these into the weights of the node before or after it.
_FOLDED_INTO_WEIGHTS = frozenset(
    ["Add", "BatchNormalization", "Conv", "Div", "Gemm", "MatMul", "Mul", "Neg", "Sub", "Transpose"]
)
_COPIES = having(Trait.MOVES | Trait.GATHER) | {"Concat", "Constant"}
# Two weights count as the same one if _SAMPLED of their elements differ by at most _NEAR of the largest.
_SAMPLED, _NEAR = 256, 1e-2
# Folding a factor or an offset into a weight leaves fewer than this share of its nonzero elements alone.
_UNFOLDED_SHARE = 0.75
_MAX_PERMUTED_RANK = 5


@dataclass(frozen=True)
class ReadConstant:
    """A constant as one node reads it. It is stored in the file, or computed from stored ones."""

    side: Side
    reader: ir.Node
    position: int
    value: ir.Value
    shape: tuple[int, ...]

    @property
    def is_stored(self) -> bool:
        return constant_of(self.value) is not None

    @property
    def is_exact(self) -> bool:
        """Whether its elements are stored in the file, and were at most moved since."""
        facts = self.side.judge.analysis.facts
        floats = [v for v in upstream([self.value]) if not facts[v].is_integer]
        return all(value.producer() is None or operator(value.producer()) in _COPIES for value in floats)

    @property
    def is_users(self) -> bool:
        """Whether `fix` keeps it. A lowering adds constants, and may replace a scatter's data."""
        return not is_own(self.reader) and operator(self.reader) not in SCATTERS

    @property
    def is_table(self) -> bool:
        """Whether the inputs choose which of its elements are read."""
        if operator(self.reader) not in GATHERS or self.position:
            return False
        return bool(self.side.origins[self.reader.inputs[1]])

    def array(self) -> np.ndarray:
        """Return the weight's values, computing them if they are not stored. Raises `RunError`."""
        analysis, name = self.side.judge.analysis, self.value.name or ""
        fact = analysis.facts[self.value]
        if fact.tensor is not None:
            return fact.tensor.numpy()
        return Piece(cut(analysis.model, {}, {name: fact}))({})[name]


@dataclass(frozen=True)
class ChangedWeight:
    original: ReadConstant
    description: str


class WeightComparison:
    """Compares the weights of two models.

    Stored or rearranged weights must be equal, unless the user gave a tolerance. Those computed by arithmetic
    may differ by rounding.
    """

    def __init__(self, sides: tuple[Side, Side], tolerance: Tolerance) -> None:
        self._sides, self._tolerance = sides, tolerance
        self._digests: dict[ir.Value, Hashable] = {}

    def changed(self, part: ChangedPart) -> ChangedWeight | None:
        """Find a weight that both sides use in the same way, and whose values differ."""
        groups = defaultdict[Hashable, tuple[list[ReadConstant], list[ReadConstant]]](lambda: ([], []))
        for number, side in enumerate(self._sides):
            for weight in _weights(side, part.nodes[side]):
                if weight.is_users:
                    groups[_use(weight)][number].append(weight)
        for theirs, own in groups.values():
            lost, new = (self._unmatched(theirs, own), self._unmatched(own, theirs)) if own else ([], [])
            for first, second in zip(lost, new, strict=False):
                if math.prod(first.shape) == 1 and (len(lost), len(new)) != (1, 1):
                    break  # Single numbers may have been combined across the nodes between them.
                if description := self._difference(first, second):
                    return ChangedWeight(first, description)
        return None

    def changed_in_new_layout(self, parts: Sequence[ChangedPart]) -> ChangedWeight | None:
        """Find a weight that the fixed model stores in another layout, and with other values.

        Folding explains a difference only if some other constant of the original is gone, and most elements
        have changed.
        """
        theirs, own = (
            list(
                {
                    w.value: w
                    for part in parts
                    for w in _weights(side, part.nodes[side])
                    if _is_stored_float(w)
                }.values()
            )
            for side in self._sides
        )
        new, changes, has_folded = self._unmatched(own, theirs), [], False
        for weight in self._unmatched(theirs, own):
            wanted = weight.array()
            forms = [(other, form) for other in new for form in _arrangements(other.array(), wanted)]
            near = [(other, form) for other, form in forms if _is_near(form, wanted)]
            found = [self._described(wanted, form, self._limits(weight, other)) for other, form in near]
            has_folded |= not near
            if near and all(found):
                kept = np.count_nonzero((near[0][1] == wanted) & (wanted != 0))
                is_sparse = kept >= _UNFOLDED_SHARE * np.count_nonzero(wanted)
                changes.append((ChangedWeight(weight, found[0]), is_sparse))
        return next((change for change, is_sparse in changes if is_sparse or not has_folded), None)

    def replaced_tables(self, part: ChangedPart) -> list[ReadConstant]:
        """Find the original's tables for which the fixed model has other weights, used in another way."""
        theirs, own = (list(_weights(side, part.nodes[side])) for side in self._sides)
        lost = self._unmatched([weight for weight in theirs if weight.is_table], own)
        stored = [weight for weight in own if weight.is_stored and not is_own(weight.reader)]
        new = self._unmatched(stored, theirs) if lost else []
        return [table for table in lost if any(math.prod(each.shape) >= max(table.shape) for each in new)]

    def _unmatched(
        self, weights: Sequence[ReadConstant], others: Sequence[ReadConstant]
    ) -> list[ReadConstant]:
        def has_equal(weight: ReadConstant) -> bool:
            rivals = [other for other in others if math.prod(other.shape) == math.prod(weight.shape)]
            if any(self._digest(other) == self._digest(weight) for other in rivals):
                return True
            inexact = [other for other in rivals if any(self._limits(weight, other))]
            return any(self._difference(weight, other) == "" for other in inexact)

        return [weight for weight in weights if not has_equal(weight)]

    def _digest(self, weight: ReadConstant) -> Hashable:
        if weight.value not in self._digests:
            try:
                array = np.ascontiguousarray(weight.array()).ravel()
                self._digests[weight.value] = array.dtype, hashlib.sha256(array.view(np.uint8).data).digest()
            except RunError:
                self._digests[weight.value] = weight.value
        return self._digests[weight.value]

    def _limits(self, first: ReadConstant, second: ReadConstant) -> tuple[float, float]:
        """Return the rtol and atol within which two weights count as equal."""
        dtype = first.side.judge.analysis.facts[first.value].dtype
        if not (rounding := rounding_of(dtype.numpy().name) if dtype else 0):
            return 0, 0
        rtol, atol = (
            max(given.values(), default=0) for given in (self._tolerance.rtol, self._tolerance.atol)
        )
        return max(rtol, 0 if first.is_exact and second.is_exact else rounding), atol

    def _difference(self, first: ReadConstant, second: ReadConstant) -> str | None:
        """Describe how the second differs from the first: "" if it does not, None if that is not known."""
        try:
            wanted, found = first.array(), second.array()
        except RunError:
            return None
        return self._described(wanted, found, self._limits(first, second))

    @staticmethod
    def _described(wanted: np.ndarray, found: np.ndarray, limits: tuple[float, float]) -> str:
        (rtol, atol), wrong = limits, []
        for start, expected, actual in in_chunks(wanted, found):
            is_right = actual == expected
            if rounding_of(wanted.dtype.name):
                expected, actual = expected.astype(np.float64), actual.astype(np.float64)
                # A folded sum may cancel, and then keeps an error of its terms' size.
                usual = (
                    np.median(np.abs(expected[np.isfinite(expected)])) if np.isfinite(expected).any() else 0
                )
                is_right = np.isclose(actual, expected, rtol, atol + rtol * float(usual), equal_nan=True)
            if not is_right.all():
                wrong.append((start + int(is_right.argmin()), np.count_nonzero(~is_right)))
        if not wrong:
            return ""
        place = wrong[0][0]
        at = [int(i) for i in np.unravel_index(place, wanted.shape)]
        return (
            f"differs in {sum(count for _, count in wrong)} of {wanted.size} elements; "
            f"the first, at {at}, is {found.flat[place]!s}, not {wanted.flat[place]!s}"
        )


def _is_stored_float(weight: ReadConstant) -> bool:
    tensor = constant_of(weight.value)
    return weight.is_users and tensor is not None and bool(rounding_of(tensor.dtype.numpy().name))


def _arrangements(array: np.ndarray, like: np.ndarray) -> Iterator[np.ndarray]:
    """Yield views of `array` in the shape of `like`: reshaped, and with its axes in each order that fits."""
    if array.size != like.size or array.dtype != like.dtype or array.size < 2:
        return
    yield array.reshape(like.shape)
    array, shape = array.squeeze(), like.squeeze().shape
    orders = itertools.permutations(range(array.ndim)) if array.ndim <= _MAX_PERMUTED_RANK else ()
    for order in itertools.islice(orders, 1, None):
        if (turned := array.transpose(order)).shape == shape:
            yield turned.reshape(like.shape)


def _is_near(first: np.ndarray, second: np.ndarray) -> bool:
    ours, theirs = (array.flat[:: array.size // _SAMPLED | 1].astype(np.float64) for array in (first, second))
    sizes = np.abs(theirs[np.isfinite(theirs)])
    if not sizes.any():  # Zeros do not tell which weight this is.
        return False
    return np.allclose(ours, theirs, 0, _NEAR * sizes.max(), equal_nan=True)


def _weights(side: Side, nodes: Sequence[ir.Node]) -> Iterator[ReadConstant]:
    """Yield the weights that the nodes read.

    Bounds, fill values, indices, sizes and axes are left out: every run exercises them, and each can be
    written in several ways.
    """
    facts, graph = side.judge.analysis.facts, side.judge.analysis.model.graph
    for node in nodes:
        is_folded = not any(side.origins[value] for value in node.outputs)
        for position, value in enumerate(node.inputs):
            fact = facts[value]
            if value is None or fact.dtype in (None, ir.DataType.STRING) or any(subgraphs(node)):
                continue
            is_known = fact.tensor is not None or (value.graph is graph and not side.origins[value])
            if not is_known or value.name in side.judge.noisy or not dims.is_static(fact.shape or (0,)):
                continue
            weight = ReadConstant(side, node, position, value, tuple(map(dims.largest, fact.shape or ())))
            is_index = position == 1 and operator(node) in GATHERS | SCATTERS
            is_float = fact.dtype is not None and fact.dtype.is_floating_point()
            least = 1 if is_float or weight.is_table else MAX_ELEMENTS
            least = 0 if is_float and operator(node) in _FOLDED_INTO_WEIGHTS else least
            if math.prod(weight.shape) > least and not is_index and (weight.is_stored or not is_folded):
                yield weight


def _use(weight: ReadConstant) -> Hashable:
    """Return a key for how a weight is used: its reader, and the neighbours that could be folded into it.

    Only weights with equal keys are compared, since a different use could make up for different values.
    """
    node, side = weight.reader, weight.side

    def makers(user: ir.Node) -> list[ir.Node | None]:
        return [value.producer() for value in user.inputs if value is not None and side.origins[value]]

    before = reachable(makers(node), lambda each: makers(each) if operator(each) in RESHAPES else ())
    after = reachable(node.successors(), lambda each: each.successors() if operator(each) in RESHAPES else ())
    neighbours = tuple(
        tuple(
            sorted(
                each.op_type for each in found if each.op_type in _FOLDED_INTO_WEIGHTS and not is_own(each)
            )
        )
        for found in (before, after)
    )
    attributes = sorted((name, repr(found.value)) for name, found in node.attributes.items())
    dtype = side.judge.analysis.facts[weight.value].dtype
    return node.op_identifier(), tuple(attributes), weight.position, dtype, weight.shape, neighbours
