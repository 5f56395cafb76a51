"""Making a traced graph compute its sizes as Python does.

PyTorch's exporter rounds `//` toward zero, and computes `math.ceil(0.6 * n)` in float32. A double in the
file would not help, since TensorRT has none. So each such step becomes integer arithmetic. Where that is
not exact by construction, it is held against Python at every size, and corrected where the two differ.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch
from torch import fx

from trtscatter.findings import Finding
from trtscatter.ir.dims import MAX_SIZE
from trtscatter.pytorch.assertions import add_check
from trtscatter.pytorch.failures import ExportStopped, finding_at
from trtscatter.pytorch.sizes.floats import meets_a_step, root_operand
from trtscatter.pytorch.sizes.integers import Integer, call_before, power
from trtscatter.pytorch.sizes.ratios import integer_formula, is_short_binary_fraction, ratio_of
from trtscatter.pytorch.sizes.space import SizeSpace
from trtscatter.pytorch.sizes.tabulation import evaluated, grid, steps_of
from trtscatter.pytorch.translations.checks import check
from trtscatter.pytorch.translations.integers import Floats, look_up
from trtscatter.rules.export.modules import INEXACT_SIZE
from trtscatter.rules.rule import Problem

aten = torch.ops.aten

# The most combinations of sizes that are compared with Python, and the limit given to an unbounded size.
_MOST_SIZES, _WINDOW = 1 << 24, 1 << 22
_MOST_CORRECTIONS = 4096
# The same for a float that is looked up in a table.
_MOST_FLOATS, _FLOAT_WINDOW = 1 << 20, 1 << 16
_EXACT_IN_A_DOUBLE = 1 << 52
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
_ON_INTEGERS: dict[Any, Callable[[Integer, Any], Integer]] = {
    operator.floordiv: operator.floordiv,
    operator.mod: operator.mod,
}
_BY_A_CONSTANT: dict[Any, Callable[[Integer, int], Integer]] = {
    operator.pow: power,
    operator.lshift: lambda x, bits: x * (1 << bits),
    operator.rshift: lambda x, bits: x // (1 << bits),
}
# The direction in which `c` may be rounded to float32 without changing `x > c` and so on, for a float32 `x`.
# Nothing equals a constant that is no float32, and nothing equals NaN.
_HARMLESS_DIRECTIONS: dict[Any, float] = {
    **dict.fromkeys((operator.gt, operator.le), -math.inf),
    **dict.fromkeys((operator.ge, operator.lt), math.inf),
    **dict.fromkeys((operator.eq, operator.ne), math.nan),
}


def compute_sizes_exactly(graph: fx.Graph, space: SizeSpace, largest: int, findings: list[Finding]) -> None:
    """Rewrite the graph's arithmetic on sizes in integers, so that it gives Python's results.

    `largest` is the target's largest integer. Raises `ExportStopped` for a size that has no exact form.
    """
    for node in [node for node in graph.nodes if getattr(node.target, "overloadpacket", None) is aten.arange]:
        _count_in_integers(node)
    _remove_unused_arithmetic(graph)
    rewriter = _Rewriter(space, min(largest, _EXACT_IN_A_DOUBLE), findings)
    for node in list(graph.nodes):
        if _is_arithmetic(node) and not _is_float(node):
            rewriter.rewrite(node)
        elif _is_arithmetic(node):
            rewriter.round_once(node)
        elif str(node.target).startswith(("aten.upsample_", "aten._upsample_")):
            _require_same_resized_length(node, space)
    _remove_unused_arithmetic(graph)


def _remove_unused_arithmetic(graph: fx.Graph) -> None:
    for node in reversed(graph.nodes):
        if not node.users and _is_arithmetic(node):
            graph.erase_node(node)


class _Rewriter:
    def __init__(self, space: SizeSpace, largest: int, findings: list[Finding]) -> None:
        self._space, self._largest, self._findings = space, largest, findings
        self._bounds: dict[fx.Node, tuple[int, int]] = {}

    def rewrite(self, node: fx.Node) -> None:
        first, *others = node.args
        if any(map(_is_float, node.args)):
            result = self._from_floats(node)
        elif node.target in _ON_INTEGERS:
            result = _ON_INTEGERS[node.target](self._integer(first, node), self._integer(others[0], node))
        elif node.target in _BY_A_CONSTANT and isinstance(others[0], int):
            result = _BY_A_CONSTANT[node.target](self._integer(first, node), others[0])
        else:
            result = self._tabulated(node, None, 1) if node.target in _BY_A_CONSTANT else None
        if result is None:
            return
        # A node of its own, since the result may be a constant or another node.
        last = operator.gt if isinstance(node.meta["val"], torch.SymBool) else operator.add
        exact = call_before(node, last, result.operand, 0, like=node.meta["val"])
        node.replace_all_uses_with(exact)
        self._bounds[exact] = result.low, result.high

    def round_once(self, node: fx.Node) -> None:
        """Give tensor operators a float such as `n * 0.6` as one division of integers.

        In float32 `25 * 0.6` is above 15, which `torch.arange(n) < n * 0.6` would show.
        """
        users = [user for user in node.users if not _is_arithmetic(user)]
        ratio = ratio_of(node, lambda x: self._integer(x, node), may_approximate=False) if users else None
        if ratio is not None and ratio.is_faithful:
            return
        if ratio is not None and max(ratio.top.peak, ratio.bottom.peak) <= self._largest:
            top = call_before(node, torch.sym_float, ratio.top.operand, like=0.0)
            bottom = call_before(node, torch.sym_float, ratio.bottom.operand, like=0.0)
            exact = call_before(node, operator.truediv, top, bottom, like=node.meta["val"])
        elif meets_a_step(users) and not any(map(_is_float, _leaves(node, is_deep=False))):
            exact = self._root(node) or self._looked_up(node)
        else:
            return
        for user in users:
            user.replace_input_with(node, exact)

    def _root(self, node: fx.Node) -> fx.Node | None:
        """Return the node as a Sqrt, if it is the root of an integer, which float32 rounds only once."""
        if (operand := root_operand(node)) is None:
            return None
        ratio = ratio_of(operand, lambda x: self._integer(x, node), may_approximate=False)
        if ratio is None or ratio.bottom.constant != 1 or ratio.roundings:
            return None
        return call_before(node, torch._sym_sqrt, operand, like=node.meta["val"])

    def _looked_up(self, node: fx.Node) -> fx.Node:
        """Return the float as an entry of a table that has Python's value for every size."""
        groups, sizes = self._sizes_in(node, _FLOAT_WINDOW)
        if math.prod(size.high - size.low + 1 for size in sizes) > _MOST_FLOATS:
            why = "a float that is compared or rounded has too many values for a table"
            _refuse(node, why, "give smaller largest shapes, or compute it from tensors")
        table = [evaluated(node, _given(groups, values)) for values in grid([(s.low, s.high) for s in sizes])]
        place = self._integer(0, node)
        for size in sizes:
            place = place * (size.high - size.low + 1) + (size - size.low)
        return call_before(node, look_up, place.operand, Floats(np.concatenate(table)), like=node.meta["val"])

    def _sizes_in(self, node: fx.Node, window: int) -> tuple[list[list[fx.Node]], list[Integer]]:
        """Return the integers that the node is computed from, and the nodes that hold each."""
        groups = min((_grouped(_leaves(node, is_deep)) for is_deep in (False, True)), key=len)
        sizes = [self._integer(group[0], node) for group in groups]
        if len(sizes) == 1 and sizes[0].magnitude >= MAX_SIZE:
            sizes = [self._within_window(sizes[0], window, node)]
        return groups, sizes

    def _integer(self, x: Any, anchor: fx.Node) -> Integer:
        if isinstance(x, int):
            return Integer(x, x, x, anchor)
        traced = Integer(x, *self._space.bounds(x.meta["val"]), anchor)
        return traced.known_within(*self._bounds[x]) if x in self._bounds else traced

    def _from_floats(self, node: fx.Node) -> Integer | None:
        leaves = _leaves(node, is_deep=False)
        if any(_is_float(leaf) for leaf in leaves):
            # Rounding a tensor's own value loses nothing, nor does comparing it with a float32.
            is_exact = all(_is_scaled_exactly(x) for x in node.args if isinstance(x, fx.Node))
            if not is_exact and not _is_only_checked(node):
                remedy = "compute it on the tensor, as in `int(t * 0.3)` for `int(t.item() * 0.3)`"
                _refuse(node, "it is computed in double precision from a float of a tensor", remedy)
            if node.target in _HARMLESS_DIRECTIONS:
                _compare_with_float32(node)
            return None
        formula, ratio = integer_formula(node, lambda x: self._integer(x, node)) or (None, None)
        if formula is None or ratio is None:
            return self._tabulated(node, None, 1)
        is_unlimited = any(self._integer(leaf, node).magnitude >= MAX_SIZE for leaf in leaves)
        if ratio.is_faithful and (is_unlimited or formula.peak <= self._largest):
            return formula
        return self._tabulated(node, formula, ratio.bottom.constant or 1)

    def _tabulated(self, node: fx.Node, formula: Integer | None, period: int) -> Integer:
        """Evaluate the node as Python does at every size, and return `formula` corrected where it differs.

        `period` is the period that the formula's errors are expected to have.
        """
        groups, sizes = self._sizes_in(node, _WINDOW)
        if math.prod(size.high - size.low + 1 for size in sizes) > _MOST_SIZES:
            _refuse(node, "its sizes have too many values to hold each against Python")
        formula = formula or self._integer(0, node)
        errors = []
        for values in grid([(size.low, size.high) for size in sizes]):
            given = _given(groups, values)
            wanted = evaluated(node, given)
            is_defined = np.isfinite(wanted)
            steps = [evaluated(step, given) for step in _products(formula.operand, given)]
            if max(np.abs(np.where(is_defined, x, 0)).max() for x in [wanted, *steps]) > self._largest:
                _refuse(node, "it takes numbers that are too large for the target's integers")
            errors.append(
                np.where(is_defined, wanted - evaluated(formula.operand, given), 0).astype(np.int64)
            )
        table = np.concatenate(errors)
        if not table.any():
            return formula
        if len(sizes) > 1:
            _refuse(node, "Python's rounding of it depends on several sizes at once")
        return formula + _correction(table, sizes[0], period, node)

    def _within_window(self, size: Integer, window: int, node: fx.Node) -> Integer:
        limited = size.known_within(-window, window)
        message = f"a size that is computed with floats is exact only from numbers up to {window}"
        magnitude = size.maximum(-size)
        add_check(node, call_before(node, operator.le, magnitude.operand, window, like=None), message)
        problem = Problem("note", f"{message}; the engine checks that", help="give the largest shapes")
        if (finding := finding_at(INEXACT_SIZE, problem, node)) not in self._findings:
            self._findings.append(finding)
        return limited


def _compare_with_float32(node: fx.Node) -> None:
    """Round a comparison's constant so that float32 decides as Python does: float32's 0.1 is above 0.1."""
    for position, side in enumerate((-1, 1)):
        constant, direction = node.args[position], side * _HARMLESS_DIRECTIONS[node.target]
        if isinstance(constant, int | float) and (nearest := float(np.float32(constant))) != constant:
            is_harmless = (nearest - constant) * direction > 0
            beyond = float(np.nextafter(np.float32(nearest), np.float32(direction)))
            node.update_arg(position, nearest if is_harmless else beyond)


def _correction(table: np.ndarray, size: Integer, period: int, node: fx.Node) -> Integer:
    """Emit a lookup of `size` in the table of errors, as a step function.

    A Gather would not do, because TensorRT limits the length of a shape tensor.
    """
    # A tie goes to the even neighbour, which doubles the period.
    steps = {each: steps_of(table, each) for each in (1, period, 2 * period) if each <= len(table)}
    period = min(steps, key=lambda each: len(steps[each][0]))
    edges, rises = steps[period]
    if len(edges) > _MOST_CORRECTIONS:
        _refuse(node, f"no short formula in integers gives it from {size.low} to {size.high}")
    place = size - size.low
    if period > 1:
        place = place % period * -(-len(table) // period) + place // period
    # The bounds change nothing, and let the analysis see how small the correction is.
    return place.stepped(edges.tolist(), rises.tolist()).maximum(int(table.min())).minimum(int(table.max()))


def _count_in_integers(node: fx.Node) -> None:
    """Rewrite a float `arange` as a scaled integer one: ONNX's Range computes its length in float32."""
    result = node.meta["val"]
    if isinstance(result.shape[0], int) or not any(map(_is_float, node.args)):
        return
    start, end, step = (0, *node.args, 1) if len(node.args) == 1 else (*node.args, 1)[:3]
    span = end if start == 0 else call_before(node, operator.sub, end, start, like=0.0)
    count = call_before(node, operator.truediv, span, step, like=0.0)
    length = call_before(node, math.ceil, count, like=result.shape[0])
    # A float that is computed from sizes is a float32.
    is_double = result.dtype == torch.float64 and not any(isinstance(n, fx.Node) for n in (start, step))
    with result.fake_mode:
        whole, floats = result.long(), result if is_double else result.float()
    values = call_before(node, aten.arange.default, length, like=whole)
    values = call_before(node, aten._to_copy.default, values, like=floats)
    values.kwargs = {"dtype": floats.dtype}
    for target, operand in ((aten.mul.Tensor, step), (aten.add.Tensor, start)):
        as_float = float(operand) if is_double else call_before(node, torch.sym_float, operand, like=0.0)
        values = call_before(node, target, values, as_float, like=floats)
    node.target, node.args, node.kwargs = aten._to_copy.default, (values,), {"dtype": result.dtype}


def _require_same_resized_length(node: fx.Node, space: SizeSpace) -> None:
    """Refuse an interpolation whose output length would differ in ONNX, where Resize scales in float32."""
    source, size, *rest = node.args
    if size is not None or not isinstance(source, fx.Node):
        return
    for length, scale in zip(source.meta["val"].shape[2:], rest[-1], strict=True):
        if isinstance(scale, float) and not isinstance(length, int) and not is_short_binary_fraction(scale):
            low, high = space.bounds(length)
            lengths = np.arange(low, min(high, _WINDOW) + 1)
            rounded = lengths * float(np.float32(scale))
            wrong = (np.floor([rounded, rounded.astype(np.float32)]) != np.floor(lengths * scale)).any(0)
            if wrong.any():
                why = f"with a scale_factor of {scale}, float32 resizes {lengths[wrong][0]} to another length"
                _refuse(node, why, "give interpolate a `size`, or `recompute_scale_factor=True`")


def _is_arithmetic(node: fx.Node) -> bool:
    """Return whether the node computes a number from numbers, rather than reading one from a tensor."""
    values = [each.meta.get("val") for each in (node, *node.all_input_nodes)]
    return node.op == "call_function" and all(isinstance(value, _NUMBERS) for value in values)


def _is_only_checked(node: fx.Node) -> bool:
    """Return whether the number only feeds checks. A float32 test is as good as the float32 that it reads."""
    return all(
        user.target is check or (_is_arithmetic(user) and _is_only_checked(user)) for user in node.users
    )


def _is_float(x: Any) -> bool:
    return isinstance(x.meta.get("val") if isinstance(x, fx.Node) else x, float | torch.SymFloat)


def _is_scaled_exactly(node: fx.Node) -> bool:
    """Return whether the node is a value read from a tensor, changed at most in sign or by a power of two."""
    if not _is_arithmetic(node):
        return True
    factors = [x for x in node.args if isinstance(x, int | float)]
    is_exact = node.target in (operator.neg, operator.abs, torch.sym_float) or (
        (node.target is operator.mul or (node.target is operator.truediv and factors == [node.args[1]]))
        and any(abs(math.frexp(factor)[0]) == 0.5 for factor in factors)
    )
    return is_exact and all(map(_is_scaled_exactly, node.all_input_nodes))


def _leaves(node: fx.Node, is_deep: bool) -> list[fx.Node]:
    """Return the operands at which the node's float arithmetic starts.

    With `is_deep`, follow integer arithmetic too, back to the values that are read from tensors.
    """
    found: list[fx.Node] = []
    for each in node.all_input_nodes:
        is_inside = _is_arithmetic(each) and (is_deep or _is_float(each))
        found += _leaves(each, is_deep) if is_inside else [each]
    return list(dict.fromkeys(found))


def _grouped(leaves: list[fx.Node]) -> list[list[fx.Node]]:
    """Group the nodes that hold the same symbolic size, so that it is enumerated only once."""
    groups: dict[str, list[fx.Node]] = {}
    for leaf in leaves:
        groups.setdefault(str(leaf.meta["val"]), []).append(leaf)
    return list(groups.values())


def _given(groups: list[list[fx.Node]], values: list[np.ndarray]) -> dict[fx.Node, np.ndarray]:
    return {leaf: each for group, each in zip(groups, values, strict=True) for leaf in group}


def _products(node: Any, given: Any) -> list[fx.Node]:
    """Return the sums and products in a formula, since these can overflow where its result does not."""
    if not isinstance(node, fx.Node) or node in given:
        return []
    earlier = [step for each in node.all_input_nodes for step in _products(each, given)]
    return list(dict.fromkeys([*earlier, *[node] * (node.target in (operator.mul, operator.add))]))


def _refuse(node: fx.Node, why: str, remedy: str = "") -> NoReturn:
    problem = Problem("error", f"a size cannot be computed as Python computes it: {why}", help=remedy)
    raise ExportStopped(finding_at(INEXACT_SIZE, problem, node))
