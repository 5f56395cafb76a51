"""Abstract interpretation of a model: one forward pass that infers a `Fact` for each tensor.

Declared shapes of inner tensors are often stale or wrong, so they only fill in a missing type or
rank. Everything else follows from the inputs and the operators.
"""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from trtscatter.analysis import precision
from trtscatter.analysis.domains import (
    attained_values,
    control_flow,
    distinctness,
    elements,
    float_bounds,
    folding,
    integer_bounds,
    interval_math,
    onnx_inference,
    order,
    shapes,
)
from trtscatter.analysis.fact import INDEX_TYPES, MAX_ELEMENTS, Fact, Inputs, Interval, type_limits
from trtscatter.analysis.precision import Precision
from trtscatter.analysis.transfer import FOLDS, OUTLINES, PROPERTIES, Outline
from trtscatter.ir import dims, plugin
from trtscatter.ir.dims import Dim, PartialShape, Symbol
from trtscatter.ir.nodes import attribute, constant_tensor, fed_inputs, operator, opset, subgraphs
from trtscatter.ir.operators import Trait, having
from trtscatter.ir.weights import MAX_CONSTANT
from trtscatter.profiles.profile import Profile, Shapes
from trtscatter.profiles.signature import input_shapes

# A transfer function raises one of these on a malformed node. Nothing is then known of its output.
MALFORMED = (ArithmeticError, LookupError, TypeError, ValueError)
# Each guess at a loop's invariants visits its body again, so the cost is exponential in the nesting depth.
_MAX_OPTIMISTIC_DEPTH = 3
_MAX_RANK = 8
_COPIES = having(Trait.MOVES | Trait.GATHER)


class Facts:
    """The analysis result: `facts[value]` is the `Fact` of any value in the main graph or its subgraphs."""

    def __init__(
        self,
        model: ir.Model,
        profile: Profile,
        samples: Mapping[str, Shapes] | None = None,
        formats: Precision | None = None,
        corner: str | None = None,
    ) -> None:
        """Analyse the model. `samples` names more sets of input shapes, at which sizes are also evaluated.

        With a `corner`, the facts hold only for the inputs' shapes at that corner.
        """
        self.profile, self.precision = profile, formats or Precision()
        self._model, self._at_corners = model, dict[str, Facts]()
        self._facts: dict[ir.Value, Fact] = {}
        self._small_constants: dict[Hashable, Fact] = {}
        # The fact of each computation seen so far, with the operands' facts, whose ids are in its key.
        self._computations: dict[Hashable, tuple[Fact, Inputs]] = {}
        self._new_symbols = 0
        self._volumes: set[Dim] = set()
        self._numbers: dict[Hashable, int] = {}
        self._counter = itertools.count()
        self._opset = opset(model)
        self._depth = 0
        known, self._named = input_shapes(model, profile, samples or {})
        for name, value in fed_inputs(model).items():
            shape = known[name] if corner is None else _fixed_at(corner, known[name])
            fact = self._outline(value, value.dtype, shape)
            if fact.is_integer and name in profile.value_ranges:
                low, high = profile.value_ranges[name]
                least, most = type_limits(value.dtype or ir.DataType.INT64)
                fact.interval = Interval(max(least, math.ceil(low)), min(most, math.floor(high)))
            elif fact.dtype in float_bounds.TYPES and name in profile.value_ranges:
                fact.float_interval = float_bounds.promised(
                    *profile.value_ranges[name], self._computed_as(fact)
                )
            if fact.shape is not None and (stated := [s for s in profile.sorted_inputs if s.name == name]):
                fact.order = order.promised(stated, fact.shape)
            self._finish(value, fact)
        self._visit_graph(model.graph)

    def __getitem__(self, value: ir.Value | None) -> Fact:
        return self._facts.get(value) or Fact()  # type: ignore[arg-type]

    def at(self, corner: str) -> "Facts":
        """Analyse the model again with the static input shapes of one of the profile's corners."""
        if corner not in self._at_corners:
            self._at_corners[corner] = Facts(self._model, self.profile, None, self.precision, corner)
        return self._at_corners[corner]

    def add(self, nodes: Sequence[ir.Node]) -> None:
        """Infer the facts of new nodes, in order. They must leave every known tensor as it is."""
        for node in nodes:
            self._visit(node)

    def _visit_graph(self, graph: ir.Graph) -> None:
        self._depth += 1
        for value in graph.initializers.values():
            if value.const_value is not None:
                self._set_constant(value, value.const_value)
        for node in graph:
            self._visit(node)
        self._depth -= 1

    def _visit(self, node: ir.Node) -> None:
        op_type = operator(node)
        if op_type == "Constant" and (tensor := constant_tensor(node)) is not None:
            self._set_constant(node.outputs[0], tensor)
            return
        if op_type in ("Scatter", "ScatterElements", "GatherElements"):
            self._share_rank(node)
        if op_type == "ScatterND":
            self._count_coordinates(node)
        inputs = [self[value] for value in node.inputs]
        # A subgraph is visited under guesses that may be taken back, so its facts are not shared.
        if (
            self._depth == 1
            and len(node.outputs) == 1
            and (op_type == "Shape" or op_type in folding.FOLDABLE)
        ):
            self._infer_once(node, inputs)
        else:
            self._infer(node, inputs)

    def _infer_once(self, node: ir.Node, inputs: Inputs) -> None:
        """Let nodes that compute the same share one fact: exporters repeat most of their size arithmetic."""
        operands = inputs[0].shape if node.op_type == "Shape" and inputs else tuple(map(id, inputs))
        key = (node.op_type, folding.attributes_key(node), operands, len(self._volumes))
        if key in self._computations:
            self._facts[node.outputs[0]] = self._computations[key][0]
            return
        symbols = self._new_symbols
        self._infer(node, inputs)
        # A new symbol is named after its own tensor, which the passes go by.
        fact = self[node.outputs[0]]
        if symbols == self._new_symbols and fact.shape is not None and fact.dtype is not None:
            self._computations[key] = fact, inputs

    def _infer(self, node: ir.Node, inputs: Inputs) -> None:
        try:
            outlines = self._outlines(node, inputs)
        except MALFORMED:
            outlines = []
        for position, value in enumerate(node.outputs):
            fact = self._outline(value, *(outlines[position] if position < len(outlines) else (None, None)))
            if (folded := _folded(node, inputs, fact, self.precision)) is not None:
                self._set_constant(value, ir.Tensor(folded))
                continue
            try:
                self._learn_values(node, inputs, position, fact)
            except MALFORMED:
                fact = Fact(fact.dtype, fact.shape)
            if fact.is_integer and operator(node) in folding.FOLDABLE:
                operands = tuple(other.number for other in inputs)
                fact.number = self._number((node.op_type, folding.attributes_key(node), operands))
            self._finish(value, fact)

    def _learn_values(self, node: ir.Node, inputs: Inputs, position: int, fact: Fact) -> None:
        fact.uniform = _uniform(node, inputs, fact, self.precision)
        has_32_bits = fact.is_integer and self._computed_as(fact) != fact.dtype
        if has_32_bits and precision.reads_clamped_value(node, inputs):
            return
        may_wrap = has_32_bits and precision.may_wrap(node, inputs)
        if fact.is_integer and (transfer := PROPERTIES.get(operator(node))):
            proved = transfer(node, inputs, position, fact)
            fact.interval = integer_bounds.usable(proved.interval, fact)
            if fact.shape is not None:
                fact.distinct, fact.order = (
                    each.completed(fact.shape) for each in (proved.distinct, proved.order)
                )
        elif fact.is_integer:
            found = integer_bounds.infer(node, self.__getitem__, position, fact)
            fact.interval = self._unwrapped(found, fact) if may_wrap else found
            fact.attained = attained_values.infer(node, inputs, fact)
            fact.distinct = distinctness.infer(node, inputs, fact)
            fact.order = order.infer(node, self.__getitem__, position, fact)
        elif fact.dtype in float_bounds.TYPES:
            fact.float_interval = float_bounds.infer(node, inputs, fact, self._computed_as(fact))
        if _is_followed(fact) and integer_bounds.remainder_operands(node, self.__getitem__) is None:
            fact.elements = elements.infer(node, inputs, fact)
        if may_wrap and fact.elements is not None:
            kept = [e if e is None or precision.element_fits_int32(e) else None for e in fact.elements.flat]
            fact.elements = elements.as_objects(kept).reshape(fact.elements.shape)

    def _computed_as(self, fact: Fact) -> ir.DataType:
        assert fact.dtype is not None
        return self.precision.computed_as(fact.dtype)

    def _unwrapped(self, interval: Interval | None, fact: Fact) -> Interval | None:
        """Return the interval, or None if it may overflow in an engine that computes int64 in 32 bits."""
        if interval is None or self._computed_as(fact) == fact.dtype:
            return interval
        volumes = [dims.product(fact.shape or ()), *self._volumes]
        return interval if precision.fits_int32(interval, volumes) else None

    def _share_rank(self, node: ir.Node) -> None:
        """Fill in an operand's unknown rank, as after a custom operator. All operands have the same rank."""
        known = [self[value] for value in node.inputs]
        rank = next((fact.rank for fact in known if fact.rank is not None), None)
        dtype = next((fact.dtype for fact in known[::2] if fact.dtype is not None), None)
        for position, (value, fact) in enumerate(zip(node.inputs, known, strict=True)):
            if value is not None and rank is not None and fact.rank is None:
                shared = fact.dtype or (None if position == 1 else dtype)
                self._finish(value, self._outline(value, shared, [None] * rank))

    def _count_coordinates(self, node: ir.Node) -> None:
        """Derive the last size of a ScatterND's index from the ranks, if a custom operator hid it."""
        shapes = [shape for value in node.inputs if (shape := self[value].shape) is not None]
        if len(shapes) == len(node.inputs) == 3 and shapes[1] and not isinstance(shapes[1][-1], int):
            data, index, updates = shapes
            self[node.inputs[1]].shape = (*index[:-1], max(0, len(data) + len(index) - 1 - len(updates)))

    def _outlines(self, node: ir.Node, inputs: Inputs) -> Sequence[Outline]:
        op_type = operator(node)
        if op_type == "If":
            return self._visit_if(node, inputs[0])
        if op_type == "Loop":
            return self._visit_loop(node, inputs)
        if layer := plugin.layer_of(node):
            return plugin.output_outlines(layer, inputs[0].dtype, [fact.shape for fact in inputs])
        if bodies := subgraphs(node):
            for body in bodies:
                self._visit_body(body, [(None, None)] * len(body.inputs))
            return []
        if op_type in OUTLINES:
            return OUTLINES[op_type](node, inputs)
        if op_type in shapes.RULES:
            types = [fact.dtype for fact in inputs]
            dtype = shapes.result_type(op_type, folding.plain_attributes(node), types)
            return [(dtype, shapes.RULES[op_type](node, inputs))]
        return onnx_inference.infer(node, inputs, self._opset) if op_type else []

    def _visit_body(
        self, body: ir.Graph, outlines: Sequence[Outline], bounds: Sequence[Interval | None] = ()
    ) -> list[Fact]:
        for position, (value, outline) in enumerate(zip(body.inputs, outlines, strict=True)):
            fact = self._outline(value, *outline)
            fact.interval = bounds[position] if position < len(bounds) else None
            self._finish(value, fact)
        self._visit_graph(body)
        return [self[value] for value in body.outputs]

    def _visit_if(self, node: ir.Node, condition: Fact) -> list[Outline]:
        results = {body: self._visit_body(body, []) for body in subgraphs(node)}
        if (taken := taken_branch(node, condition)) is None:
            return [(a.dtype, _common(a.shape, b.shape)) for a, b in zip(*results.values(), strict=True)]
        only_renames = all(operator(inner) == "Identity" for inner in taken)
        return [(fact.dtype, fact.shape if only_renames else _outside(fact.shape)) for fact in results[taken]]

    def _visit_loop(self, node: ir.Node, inputs: Inputs) -> list[Outline]:
        """Find loop invariants: assume that carried values keep shape and bounds, then drop what fails."""
        body, starts = attribute(node, "body"), inputs[2:]
        counters: list[Outline] = [(ir.DataType.INT64, None), (ir.DataType.BOOL, None)]
        trips = [control_flow.counter(node, self.__getitem__), None]
        loose = [(fact.dtype, None if fact.shape is None else [None] * len(fact.shape)) for fact in starts]
        kept: list[Outline] = [(fact.dtype, fact.shape) for fact in starts]
        bounds = [fact.interval for fact in starts]
        for _ in range(2 if self._depth <= _MAX_OPTIMISTIC_DEPTH else 0):
            results = self._visit_body(body, counters + kept, trips + bounds)[1:]
            is_stable = all(shape == after.shape for (_, shape), after in zip(kept, results, strict=False))
            held = [
                b if control_flow.holds(b, after) else None for b, after in zip(bounds, results, strict=False)
            ]
            if held == bounds and (is_stable or kept == loose):
                break
            kept, bounds = kept if is_stable else [*loose], held
        else:
            kept, bounds = [*loose], [None] * len(starts)
            results = self._visit_body(body, counters + kept, trips)[1:]
        totals = map(self._unwrapped, control_flow.at_entry(node, self.__getitem__), starts)
        better = [a or b for a, b in zip(bounds, totals, strict=True)]
        if better != bounds and self._depth <= _MAX_OPTIMISTIC_DEPTH:
            results = self._visit_body(body, counters + kept, trips + better)[1:]
        stacked = [(fact.dtype, _outside(fact.shape)) for fact in results[len(kept) :]]
        return [*kept, *((dtype, None if shape is None else [None, *shape]) for dtype, shape in stacked)]

    def _outline(self, value: ir.Value, dtype: ir.DataType | None, shape: PartialShape | None) -> Fact:
        if not isinstance(value.type, ir.TensorType | None):
            return Fact()
        if shape is None and value.shape is not None:
            shape = [None] * len(value.shape)
        if shape is None:
            return Fact(dtype or value.dtype)
        sizes = tuple(
            size if size is not None and dims.is_simple(size) else self._new_size(value, axis, len(shape))
            for axis, size in enumerate(shape)
        )
        return Fact(dtype or value.dtype, sizes)

    def _new_size(self, value: ir.Value, axis: int, rank: int) -> Dim:
        self._new_symbols += 1
        declared = value.shape[axis] if value.shape is not None and len(value.shape) == rank else None
        hint = declared if isinstance(declared, int) else self._named.get(str(declared))
        corners = (
            {} if hint is None else {name: size for name, (size,) in dims.corners(hint).items() if size >= 0}
        )
        return Symbol(("dim", value, axis), f"{value.name}.shape[{axis}]", corners=corners).dim

    def _set_constant(self, value: ir.Value, tensor: ir.TensorProtocol) -> None:
        """Record a constant's fact. Equal small ones share it, since TorchScript writes thousands of them."""
        shape = tensor.shape.numpy()
        if tensor.dtype not in INDEX_TYPES or math.prod(shape) > _MAX_RANK:
            self._learn_constant(value, tensor)
        elif (key := (tensor.dtype, shape, tensor.tobytes())) in self._small_constants:
            self._facts[value] = self._small_constants[key]
        else:
            self._learn_constant(value, tensor)
            self._small_constants[key] = self._facts[value]

    def _learn_constant(self, value: ir.Value, tensor: ir.TensorProtocol) -> None:
        fact = Fact(tensor.dtype, tuple(tensor.shape.numpy()), tensor)
        array = fact.constant(MAX_CONSTANT if tensor.dtype in INDEX_TYPES else MAX_ELEMENTS)
        if array is not None and array.size:
            fact.uniform = array.flat[0] if (array == array.flat[0]).all() else None
            if fact.is_integer:
                fact.attained = (int(array.min()), int(array.max()))
                fact.interval, fact.distinct = Interval(*fact.attained), distinctness.of_constant(array)
            elif fact.dtype in float_bounds.TYPES:
                fact.float_interval = float_bounds.of_constant(array, self._computed_as(fact))
        if array is not None and fact.is_integer:
            fact.order = order.of_constant(array)
        if array is not None and _is_followed(fact):
            fact.elements = array.astype(np.int64 if array.dtype == bool else array.dtype).astype(object)
        self._finish(value, fact)

    def _finish(self, value: ir.Value, fact: Fact) -> None:
        if _is_followed(fact):
            self._name_elements(value, fact)
        if fact.number is None:
            fact.number = next(self._counter)
        if self.precision.integer != ir.DataType.INT64 and self._depth <= 1 and fact.shape:
            self._volumes |= {dims.product(fact.shape)} if not dims.is_static(fact.shape) else set()
        self._facts[value] = fact

    def _name_elements(self, value: ir.Value, fact: Fact) -> None:
        """Give each unknown element a symbol, so that two shapes made from it are known to be equal."""
        assert fact.dtype is not None and fact.shape is not None
        shape = tuple(map(dims.largest, fact.shape))
        found: list[Any] = [None] * math.prod(shape)
        if fact.elements is not None and fact.elements.shape == shape:
            found = list(fact.elements.flat)
        if fact.is_integer and fact.tensor is None and _bound_best(found, fact.interval):
            fact.interval = interval_math.hull(Interval(element, element) for element in found)
        for position in [position for position, element in enumerate(found) if element is None]:
            found[position] = self._new_element(value, position, fact.interval, fact.dtype)
        fact.elements = elements.as_objects(found).reshape(shape)
        if fact.tensor is None and dims.is_static(found):
            self._set_static(fact)
        fact.number = self._number((fact.dtype, shape, tuple(found)))

    def _new_element(
        self, value: ir.Value, position: int, interval: Interval | None, dtype: ir.DataType
    ) -> Dim:
        self._new_symbols += 1
        low, high = type_limits(dtype) if interval is None else interval_math.static(interval)
        return Symbol(("element", value, position), f"{value.name}[{position}]", low, high).dim

    @staticmethod
    def _set_static(fact: Fact) -> None:
        assert fact.elements is not None and fact.dtype is not None
        fact.tensor = ir.Tensor(fact.elements.astype(fact.dtype.numpy()))
        if len(set(fact.elements.flat)) == 1:
            fact.uniform = fact.tensor.numpy().flat[0]

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, next(self._counter))


def _fixed_at(corner: str, shape: dims.Shape | None) -> PartialShape | None:
    return shape and [size if (known := dims.at_corner(size, corner)) is None else known for size in shape]


def _is_followed(fact: Fact) -> bool:
    return (fact.is_integer or fact.dtype == ir.DataType.BOOL) and fact.holds_at_most(MAX_ELEMENTS)


def _bound_best(found: list[Any], interval: Interval | None) -> bool:
    """Return whether a tensor's elements bound it better than its interval, which may be symbolic.

    An element's own symbol has only numeric bounds, so it does not improve on an interval.
    """
    if not 0 < len(found) <= _MAX_RANK or None in found:
        return False
    return interval is None or interval_math.is_made_of_sizes(*found)


def taken_branch(node: ir.Node, condition: Fact) -> ir.Graph | None:
    """Return the branch that an If takes if its condition is constant, else None."""
    known = condition.ints()
    return None if not known else attribute(node, "then_branch" if known[0] else "else_branch")


def _outside(shape: dims.Shape | None) -> PartialShape | None:
    """Keep only the static sizes of a subgraph's result, since its symbols mean nothing outside it."""
    return None if shape is None else [size if isinstance(size, int) else None for size in shape]


def _common(a: dims.Shape | None, b: dims.Shape | None) -> PartialShape | None:
    if a is None or b is None or len(a) != len(b):
        return None
    return [x if x == y else None for x, y in zip(a, b, strict=True)]


def _folded(node: ir.Node, inputs: Inputs, fact: Fact, formats: Precision) -> np.ndarray | None:
    own = FOLDS.get(operator(node))
    if (own is None and operator(node) not in folding.FOLDABLE) or fact.shape is None:
        return None
    limit = MAX_CONSTANT if fact.dtype in INDEX_TYPES or fact.dtype == ir.DataType.BOOL else MAX_ELEMENTS
    given = [found for found, value in zip(inputs, node.inputs, strict=True) if value is not None]
    if any(each.tensor is None for each in given) or not all(f.holds_at_most(limit) for f in (fact, *given)):
        return None
    arrays = [found.constant() for found in inputs]
    result = own(node, *arrays) if own else formats.fold(node.op_type, folding.plain_attributes(node), arrays)
    return result if result is not None and fact.dtype and result.dtype == fact.dtype.numpy() else None


def _uniform(node: ir.Node, inputs: Inputs, fact: Fact, formats: Precision) -> Any:
    op_type = operator(node)
    if op_type == "ConstantOfShape":
        return attribute(node, "value").numpy().flat[0] if "value" in node.attributes else np.float32(0)
    if op_type in having(Trait.CAST) and inputs[0].uniform is not None and fact.dtype is not None:
        cast = formats.fold("Cast", {"to": fact.dtype}, [np.asarray(inputs[0].uniform)])
        return None if cast is None else cast[()]
    return inputs[0].uniform if op_type in _COPIES else None
