"""TrtScatterOrder and TrtScatterMessages from creation to enqueue, as in test_life_cycle.py."""

import numpy as np
import pytest

from tests.plugin.driver import CHAR, DATA_TYPES, INT32, as_field
from tests.plugin.oracle import VALUE_TYPES, assert_same, draw_messages, expected_messages, expected_order

ORDER = {"layer": "TrtScatterOrder"}
MESSAGES = {"layer": "TrtScatterMessages"}
ORDER_FIELDS = [as_field("format_version", 1)]


def fields(reduction="add", include_self=1):
    return [*ORDER_FIELDS, as_field("reduction", reduction), as_field("include_self", include_self)]


def zeros(**changes):
    shapes = {
        "data": (4, 6),
        "indices": (5,),
        "order": (5,),
        "rows": (3, 6),
        "sources": (5,),
        "weights": (5, 2),
    }
    arrays = {
        name: np.zeros(shape, "int32" if len(shape) == 1 else "float32") for name, shape in shapes.items()
    }
    changed = {
        name: np.zeros(to, arrays[name].dtype) for name, to in changes.items() if isinstance(to, tuple)
    }
    typed = {name: arrays[name].astype(to) for name, to in changes.items() if isinstance(to, str)}
    return list((arrays | changed | typed).values())


@pytest.mark.parametrize("value_type", VALUE_TYPES[:3])
@pytest.mark.parametrize("reduction", ["add", "mean", "max", "min"])
def test_one_context_serves_every_shape_of_its_profile(driver, value_type, reduction):
    rng = np.random.default_rng([VALUE_TYPES.index(value_type), *reduction.encode()])
    index_type, options = rng.choice([np.int32, np.int64]), {"reduction": reduction}
    options["include_self"] = int(rng.integers(2))
    sizes = [
        (30, 8, 20, 300, (300, 1)),
        (7, 6, 9, 40, (40, 3)),
        (2, 3, 1, 200, (1, 1)),
        (5, 4, 3, 0, (0, 1)),
        (0, 4, 3, 6, (6, 1)),
        (5, 4, 0, 6, (6, 2)),
    ]
    runs = [draw_messages(rng, *each, value_type, index_type) for each in sizes]

    sorting = driver(ORDER_FIELDS, *((np.zeros(len(run[0]), np.int32), run[1]) for run in runs), **ORDER)
    assert (sorting.refused, sorting.log) == (None, "")
    orders = list(zip(sorting.outputs[::2], sorting.outputs[1::2], strict=True))
    for (data, indices, *_), order in zip(runs, orders, strict=True):
        np.testing.assert_array_equal(order, expected_order(indices, len(data)), strict=True)

    inputs = [(run[0], *order, *run[2:]) for run, order in zip(runs, orders, strict=True)]
    outcome = driver(fields(**options), *inputs, **MESSAGES)
    assert (outcome.refused, outcome.log) == (None, "")
    for actual, run in zip(outcome.outputs, runs, strict=True):
        assert_same(actual, expected_messages(*run, **options))


def test_maxima_that_do_not_fit_together_still_size_the_workspace(driver):
    maxima = [(9, 8), (50,), (20,), (3, 6), (7,), (90, 5)]
    outcome = driver(fields(), zeros(), maxima=maxima, **MESSAGES)
    assert (outcome.refused, outcome.outputs[0].shape) == (None, (4, 6))


def test_the_formats_are_linear_with_one_float_type(host_driver):
    assert host_driver(fields(), zeros(), **MESSAGES).formats == {
        tuple((DATA_TYPES[name], 0) for name in (value, index, "int32", value, source, value, value))
        for value in ("float32", "float16", "bfloat16")
        for index in ("int32", "int64")
        for source in ("int32", "int64")
    }


def test_what_an_engine_stores_never_changes(host_driver):
    version = ("format_version", INT32, b"\1\0\0\0")
    assert host_driver(ORDER_FIELDS, zeros()[1:3], **ORDER).stored == [version]
    assert host_driver(fields("mean", 0), zeros(), **MESSAGES).stored == [
        version,
        ("reduction", CHAR, b"mean\0"),
        ("include_self", INT32, b"\0\0\0\0"),
    ]


@pytest.mark.parametrize(
    ("layer", "inputs", "call", "message"),
    [
        (fields()[:2], zeros(), "createPlugin", "'include_self' is missing"),
        (fields(), zeros()[:5], "getOutputDataTypes", "six inputs"),
        (fields(), zeros(data="int32"), "getOutputDataTypes", "data must be float32, float16 or bfloat16"),
        (fields(), zeros(order="int64"), "getOutputDataTypes", "order must be int32"),
        (fields(), zeros(weights="float16"), "getOutputDataTypes", "weights must have the type of data"),
        (fields(), zeros(weights=(5,)), "getOutputShapes", "two dimensions"),
        (fields("mul"), zeros(), "configurePlugin", "add, mean, max or min"),
        (fields(), zeros(sources=(4,)), "configurePlugin", "sources [4]"),
        (fields(), zeros(rows=(3, 5)), "configurePlugin", "as wide as data"),
        (fields(), zeros(weights=(4, 2)), "configurePlugin", "a row for each edge"),
        (fields(), zeros(weights=(5, 4)), "configurePlugin", "must divide"),
    ],
)
def test_a_bad_layer_fails_the_build(host_driver, layer, inputs, call, message):
    outcome = host_driver(layer, inputs, **MESSAGES)
    assert outcome.refused == call
    assert message in outcome.log


def test_an_index_of_two_dimensions_is_not_sorted(host_driver):
    outcome = host_driver(ORDER_FIELDS, (np.zeros(3, np.int32), np.zeros((2, 2), np.int64)), **ORDER)
    assert outcome.refused == "getOutputShapes"
    assert "one dimension" in outcome.log


def test_shapes_that_clash_at_run_time_are_refused(host_driver):
    other = zeros(indices=(2,), order=(2,), sources=(2,), weights=(2, 1))
    outcome = host_driver(fields(), zeros(), other, zeros(order=(2,)), **MESSAGES)
    assert (outcome.refused, len(outcome.outputs)) == ("onShapeChange", 2)
    assert "order [2]" in outcome.log
