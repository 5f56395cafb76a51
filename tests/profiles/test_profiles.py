import pytest

from trtscatter import UsageError
from trtscatter.profiles.profile import ShapeRange, parse_shapes, parse_value_ranges, shape_ranges


@pytest.mark.parametrize(
    "words",
    [
        ["a:[1,3]", "b:[4]"],
        ["a:1x3,b:4"],
        ["a:[1,", "3]", "b:[4]"],
        ["'a':1x3,'b':4"],
        ["a:(1, 3) b:(4,)"],
        ["a:[1x3],b:[4]"],
    ],
)
def test_spellings_of_shapes(words):
    assert parse_shapes(words) == {"a": (1, 3), "b": (4,)}


@pytest.mark.parametrize("name", ["onnx::Gather_0", "input:0", "/model/x.1", "a:1x3", "größe", "two words"])
def test_names_with_punctuation(name):
    assert parse_shapes([f"{name}:[2,5]"]) == parse_shapes([f"'{name}':2x5"]) == {name: (2, 5)}


@pytest.mark.parametrize("text", ["a", "a:", "a:[1,", "a:[1,x]", "a:1x", "a:[1.5]", "a:[1] a:[2]"])
def test_malformed_shapes(text):
    with pytest.raises(UsageError):
        parse_shapes([text])


def test_value_ranges():
    found = parse_value_ranges(["[0,1]", "ids:[-5,9007199254740993]", "x:[-0.5,1e3]"])
    assert found == {"": (0, 1), "ids": (-5, 2**53 + 1), "x": (-0.5, 1000.0)}


def test_a_missing_corner_takes_its_neighbours_value():
    assert shape_ranges({"a": [1]}, {}, {"a": [9]}) == {"a": ShapeRange((1,), (9,), (9,))}
    assert shape_ranges({}, {"a": [4]}, {}) == {"a": ShapeRange((4,), (4,), (4,))}
