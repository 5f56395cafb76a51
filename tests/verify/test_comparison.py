import ml_dtypes
import numpy as np
import pytest

import trtscatter
from tests.support.faults import ADD, LINE, model
from trtscatter.verify.compare.comparison import Tolerance, compare
from trtscatter.verify.stages.expected import fullest_bin

NAN, INF = np.nan, np.inf


def differences(actual, expected, tolerance=None):
    return compare(actual, expected, tolerance or Tolerance()).differences


def described(actual, expected, dtype="f", **tolerance):
    found = differences(
        {"y": np.asarray(actual, dtype)}, {"y": np.asarray(expected, dtype)}, Tolerance(**tolerance)
    )
    return found[0].description if found else None


@pytest.mark.parametrize(
    ("actual", "expected", "dtype", "message"),
    [
        ([1000000], [1000005], "q", "1 of 1 elements; the worst, at [0], is 1000000, not 1000005"),
        ([2**62 + 1], [2**62], "q", "1 of 1"),
        ([[1, -9, 3]], [[2, 5, 3]], "b", "2 of 3 elements; the worst, at [0, 1], is -9, not 5"),
        ([True], [False], "?", "is True, not False"),
        ([1, NAN], [1, 2], "f", "is nan, not 2.0"),
        ([INF], [-INF], "f", "is inf, not -inf"),
        ([1.001], [1], "f", "allowed"),
        ([1 + 1e-7], [1], "d", "allowed"),
        ([-1e9] * 9 + [1, 2.01], [-1e9] * 9 + [1, 2], "f", "at [10]"),
        ([1000, 1e-3], [1000, 0], "f", "at [1]"),
        ([1e-8, 2.1e-8], [1e-8, 2e-8], "f", "at [1]"),
        ([1, 2], [[1, 2]], "f", "has shape [2], not [1, 2]"),
        (1.5, 1, "f", "at []"),
    ],
)
def test_differences(actual, expected, dtype, message):
    assert message in described(actual, expected, dtype)


@pytest.mark.parametrize(
    ("actual", "expected", "dtype"),
    [
        ([NAN, INF, -INF, -0.0], [NAN, INF, -INF, 0], "f"),
        ([1.000001, 0], [1, 0], "f"),
        ([1.001], [1], "e"),
        ([1.01], [1], ml_dtypes.bfloat16),
        ([], [], "f"),
    ],
)
def test_equals(actual, expected, dtype):
    assert described(actual, expected, dtype) is None


def test_types_and_missing_outputs_are_named():
    found = differences({"a": np.zeros(1, "i")}, {"a": np.zeros(1, "q"), "b": np.zeros(1)})
    assert [each.description for each in found] == ["has type int32, not int64", "is missing"]


def test_overrides_go_by_output_and_never_loosen_integers():
    assert described([1.05], [1], rtol={"y": 0.1}) is None
    assert described([1.05], [1], atol={"": 0.1}) is None
    assert described([1.05], [1], atol={"": 0.1, "y": 0.01})
    assert described([1.000001], [1], atol={"": 0}, rtol={"": 0})
    assert described([2], [1], "q", atol={"": 5})


def test_the_tolerance_follows_the_fullest_bin():
    def passes(index):
        inputs = {"data": np.zeros(250000, "f"), "index": index, "updates": np.ones(index.size, "f")}
        outputs = {"out": np.bincount(index, minlength=250000) * (1 + 1.5e-4)}
        proto = model(LINE.replace("12", "250000"), ADD)
        report = trtscatter.validate(proto, inputs=inputs, outputs=outputs, generate=False, build=False)
        return report.stage("expected").status == "passed"

    assert passes(np.zeros(250000, int))
    assert not passes(np.arange(250000))


def test_fullest_bin():
    index = np.array([[0, 1], [0, 1], [0, 0], [2, 0]])
    assert [fullest_bin(index, axis) for axis in (0, 1, None)] == [3, 2, 2]
