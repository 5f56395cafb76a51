"""No run contradicts what the analysis claims. Guards and reductions are dropped on its word."""

import math
import os
from collections import Counter

import numpy as np
import onnx_ir as ir
import pytest

from tests.support.grid import by_grid
from tests.support.random_graphs import random_graph, run_nodes
from trtscatter.analysis.facts import Facts
from trtscatter.profiles.profile import Profile, ShapeRange

GRAPHS = int(os.environ.get("TRTSCATTER_GRAPHS", by_grid(80, 160)))
_DERIVED = {"Min": min, "Max": max, "Div": lambda a, b: a // max(b, 1)}


def value_of(dim, values):
    if isinstance(dim, int):
        return dim
    return sum(k * math.prod(symbol_value(s, values) for s in symbols) for symbols, k in dim.ordered_terms())


def symbol_value(symbol, values):
    kind, first, second = symbol.recipe
    if kind in _DERIVED:
        found = _DERIVED[kind](value_of(first, values), value_of(second, values))
    else:
        found = values[first.name].shape[second] if kind == "dim" else int(values[first.name].flat[second])
    assert symbol.low <= found <= symbol.high, symbol.name
    return found


def check_claims(fact, array, values):
    """Yields the kind of each claim that was put to the test."""
    assert fact.dtype is None or fact.dtype.numpy() == array.dtype
    if fact.shape is not None:
        assert tuple(value_of(size, values) for size in fact.shape) == array.shape
        yield "shape"
    if not array.size:
        return
    if fact.tensor is not None:
        np.testing.assert_array_equal(fact.tensor.numpy(), array)
    if fact.uniform is not None:
        np.testing.assert_array_equal(array, fact.uniform)
    if fact.elements is not None:
        assert [value_of(element, values) for element in fact.elements.flat] == array.ravel().tolist()
        yield "elements"
    if fact.interval is not None:
        assert value_of(fact.interval.low, values) <= int(array.min())
        assert value_of(fact.interval.high, values) >= int(array.max())
        yield "interval"
    if fact.float_interval is not None:
        numbers = array[~np.isnan(array)].astype(float)
        assert fact.float_interval.may_be_nan or numbers.size == array.size
        assert ((fact.float_interval.low <= numbers) & (numbers <= fact.float_interval.high)).all()
        yield "reals"
    for value in fact.attained:
        assert value_of(value, values) in array.ravel().tolist()
        yield "reached"
    assert not fact.distinct.everywhere or np.unique(array).size == array.size
    for axis in fact.distinct.axes:
        assert np.diff(np.sort(array, axis), axis=axis).all()
        yield "distinct" if array.shape[axis] > 1 else "trivial"
    assert not fact.order.everywhere or ascends(array.ravel(), 0)
    for axis in fact.order.axes:
        assert ascends(array, axis)
        yield "order" if array.shape[axis] > 1 else "trivial"
    for axis, position, along in fact.order.parts:
        assert ascends(array.take([position], axis), along)


def ascends(array, axis):
    return np.array_equal(array, np.sort(array, axis))


def check_graph(seed):
    proto, shapes, ranges, arrays = random_graph(seed)
    model = ir.from_proto(proto)
    facts = Facts(model, Profile({name: ShapeRange(*ends) for name, ends in shapes.items()}, {}, ranges))
    made = [value for node in model.graph.all_nodes() for value in node.outputs]
    named = {value.name: value for value in [*made, *(v for graph in model.graphs() for v in graph.inputs)]}
    tested = Counter()

    def see(name, values):
        try:
            tested.update(check_claims(facts[named[name]], values[name], values))
        except AssertionError as error:
            node = named[name].producer()
            operands = [values[value.name] for value in (node.inputs if node else ()) if value is not None]
            raise AssertionError(
                f"graph {seed}: {node or name}\n{operands} -> {values[name]!r}\n{facts[named[name]]}"
            ) from error

    run_nodes(proto.graph.node, dict(arrays), see)
    return tested


@pytest.mark.parametrize("part", range(2))
@pytest.mark.one_in(2)
def test_no_run_contradicts_a_fact(part, monkeypatch):
    # These graphs are valid, so an exception is a fault in a transfer function.
    monkeypatch.setattr("trtscatter.analysis.facts.MALFORMED", ())
    tested = sum(map(check_graph, range(part, GRAPHS, 2)), Counter())
    kinds = ("shape", "elements", "interval", "reals", "reached", "distinct", "order")
    assert min(tested[kind] for kind in kinds) > 50
