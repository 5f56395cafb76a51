"""The plugin from creation to enqueue: over the host's kernels under ASan and UBSan, and on a GPU."""

import numpy as np
import pytest

from tests.plugin.driver import CHAR, DATA_TYPES, FLOAT32, INT32, INT64, as_field, fields
from tests.plugin.oracle import REDUCTIONS, VALUE_TYPES, assert_same, draw, expected


def zeros(data=(4, 3), indices=(5, 3), updates=(5, 3), types=("float32", "int64", "float32")):
    return [np.zeros(shape, dtype) for shape, dtype in zip((data, indices, updates), types, strict=True)]


def check(driver, runs, *, maxima=None, deterministic=0, **options):
    outcome = driver(
        fields(count_bad_indices=1, deterministic=deterministic, **options), *runs, maxima=maxima
    )
    assert (outcome.refused, outcome.log) == (None, "")
    wanted = [array for inputs in runs for array in expected(*inputs, **options)]
    for actual, array in zip(outcome.outputs, wanted, strict=True):
        assert_same(actual, array)


def test_the_example_that_nvidias_plugin_misplaces(driver):
    inputs = np.zeros((3, 3), np.float32), np.array([[1, 2]]), np.array([[10, 20]], np.float32)
    [output] = driver(fields(), inputs).outputs
    assert output.tolist() == [[0, 0, 0], [10, 0, 0], [0, 20, 0]]


@pytest.mark.parametrize("value_type", VALUE_TYPES)
@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("include_self", [0, 1])
@pytest.mark.in_turn("include_self")
def test_one_context_serves_every_shape_of_its_profile(driver, value_type, reduction, include_self):
    rng = np.random.default_rng([VALUE_TYPES.index(value_type), REDUCTIONS.index(reduction), include_self])
    rank = int(rng.integers(1, 5))
    axis = int(rng.integers(-rank, rank))
    index_type = rng.choice([np.int32, np.int64])
    runs = []
    for _ in range(4):
        data = rng.integers(1, 6, rank)
        updates = rng.integers(1, data + 1)
        updates[axis] = rng.integers(1, 12)
        indices = np.where(rng.random(rank) < 0.3, 1, updates)
        runs.append(draw(rng, (data, indices, updates), axis, value_type, index_type, bad=1))
    options = {"axis": axis, "reduction": reduction, "include_self": include_self}
    check(driver, runs, deterministic=int(rng.integers(2)), **options)


@pytest.mark.parametrize("deterministic", [0, 1])
@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_the_workspace_of_the_maxima_serves_smaller_problems_of_another_form(
    driver, reduction, deterministic
):
    rng = np.random.default_rng(1)
    shapes = [
        ((300, 16), (700, 16), (700, 16)),
        ((300, 16), (700, 1), (700, 16)),
        ((2, 1), (700, 1), (700, 1)),
        ((300, 16), (1, 1), (3, 5)),
        ((300, 16), (0, 16), (0, 16)),
        ((0, 16), (4, 1), (4, 16)),
        ((5, 0), (4, 0), (4, 0)),
    ]
    runs = [draw(rng, each, 0, np.float16) for each in shapes]
    check(driver, runs, axis=0, reduction=reduction, deterministic=deterministic)


def test_maxima_that_do_not_fit_together_still_size_the_workspace(driver):
    runs = [draw(np.random.default_rng(2), ((6, 4), (9, 4), (9, 4)), 0)]
    check(driver, runs, maxima=[(8, 4), (50, 7), (20, 9)], axis=0, reduction="mean", deterministic=1)


def test_eight_dimensions(driver):
    shape = (2, 1, 2, 1, 2, 1, 2, 3)
    check(driver, [draw(np.random.default_rng(3), [shape] * 3, -8)], axis=-8, reduction="max")


def test_half_precision_is_summed_in_float32(driver):
    inputs = np.zeros(2, np.float16), np.zeros(4096, np.int64), np.ones(4096, np.float16)
    assert driver(fields(), inputs).outputs[0].tolist() == [4096, 0]


@pytest.mark.parametrize("counts", [0, 1])
def test_the_formats_are_linear_with_one_value_type(host_driver, counts):
    def linear(*names):
        return tuple((DATA_TYPES[name], 0) for name in names)

    assert host_driver(fields(count_bad_indices=counts), zeros()).formats == {
        linear(value, index, value, value, *["int32"] * counts)
        for value in ("float32", "float16", "bfloat16", "int32", "int64")
        for index in ("int32", "int64")
    }


def test_what_an_engine_stores_never_changes(host_driver):
    layer = fields(axis=-2, reduction="mean", include_self=0, deterministic=1, count_bad_indices=1)
    assert host_driver(layer, zeros()).stored == [
        ("format_version", INT32, b"\1\0\0\0"),
        ("axis", INT32, b"\xfe\xff\xff\xff"),
        ("reduction", CHAR, b"mean\0"),
        ("include_self", INT32, b"\0\0\0\0"),
        ("deterministic", INT32, b"\1\0\0\0"),
        ("count_bad_indices", INT32, b"\1\0\0\0"),
    ]


def test_each_field_changes_the_timing_cache_id(host_driver):
    changes = [{}, {"axis": -2}, {"reduction": "max"}, {"include_self": 0}, {"deterministic": 1}]
    assert len({host_driver(fields(**change), zeros()).timing_cache_id for change in changes}) == len(changes)


def test_fields_as_the_python_api_gives_them(host_driver):
    typed = [("reduction", CHAR, 3, b"max"), ("axis", INT64, 1, np.int64(-2).tobytes()), as_field("other", 7)]
    outcome = host_driver([*typed, *fields(reduction=None, axis=None)], zeros())
    assert outcome.stored == host_driver(fields(reduction="max", axis=-2), zeros()).stored != []


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        *[(fields(**{name: None}), f"'{name}' is missing") for name, *_ in fields()],
        ([], "'format_version' is missing"),
        (fields(format_version=2), "build it from a newer trtscatter"),
        (fields(format_version=0), "'format_version' is 0"),
        (fields(axis=8), "'axis' is 8"),
        (fields(axis="0"), "'axis' must be one integer"),
        (fields(include_self=2), "'include_self' is 2"),
        (fields(deterministic=-1), "'deterministic' is -1"),
        (fields(reduction="sum"), "none, add, mul, max, min, mean"),
        (fields(reduction="add\0x"), "none, add, mul, max, min, mean"),
        (fields(reduction=1), "none, add, mul, max, min, mean"),
        ([*fields(), as_field("axis", 1)], "'axis' is given twice"),
        ([*fields(axis=None), ("axis", FLOAT32, 1, bytes(4))], "'axis' must be one integer"),
        ([*fields(axis=None), ("axis", INT32, 2, bytes(8))], "'axis' must be one integer"),
        ([*fields(axis=None), ("axis", INT32, 0, b"")], "'axis' is missing"),
        ([*fields(axis=None), ("axis", INT64, 1, np.int64(2**32).tobytes())], "'axis' is 4294967296"),
    ],
)
def test_bad_fields_are_refused_by_name(host_driver, layer, message):
    outcome = host_driver(layer, zeros())
    assert outcome.refused == "createPlugin"
    assert message in outcome.log
    assert "the_layer_of_this_script" in outcome.log


@pytest.mark.parametrize(
    ("inputs", "call", "message"),
    [
        (zeros()[:2], "getOutputDataTypes", "three inputs"),
        (zeros(types=("int8", "int64", "int8")), "getOutputDataTypes", "data must be float32"),
        (zeros(types=("float32", "float32", "float32")), "getOutputDataTypes", "indices must be int32"),
        (zeros(types=("float32", "int64", "float16")), "getOutputDataTypes", "the type of data"),
        (zeros(indices=(5,)), "getOutputShapes", "one rank"),
        (zeros((), (), ()), "getOutputShapes", "1 to 8 dimensions"),
        (
            zeros(indices=(5, 4), updates=(5, 4)),
            "configurePlugin",
            "data [4,3], indices [5,4], updates [5,4]",
        ),
        (zeros(indices=(2, 3)), "configurePlugin", "indices [2,3], updates [5,3]"),
    ],
)
def test_bad_inputs_fail_the_build(host_driver, inputs, call, message):
    outcome = host_driver(fields(), inputs)
    assert outcome.refused == call
    assert message in outcome.log


def test_an_axis_beyond_the_rank_fails_the_build(host_driver):
    outcome = host_driver(fields(axis=2), zeros())
    assert outcome.refused == "getOutputShapes"
    assert "axis is outside the rank" in outcome.log


@pytest.mark.parametrize("bad", [zeros(indices=(2, 3)), zeros(data=(4, 2))])
def test_shapes_that_clash_at_run_time_are_refused(host_driver, bad):
    outcome = host_driver(fields(), zeros(), zeros((2, 2), (2, 2), (2, 2)), bad)
    assert (outcome.refused, len(outcome.outputs)) == ("onShapeChange", 2)
    assert "updates [5,3]" in outcome.log


def test_a_profile_too_large_to_address_fails_the_build(host_driver):
    outcome = host_driver(fields(reduction="mean"), zeros(), maxima=[(2**40, 2**40)] * 3)
    assert outcome.refused == "getWorkspaceSize"
    assert "reduction=mean" in outcome.log
