"""Statements that inputs are sorted. The model's metadata keeps them, since its rewrites rely on them."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from trtscatter.errors import UsageError
from trtscatter.ir.nodes import fed_inputs
from trtscatter.metadata import dumps, loads
from trtscatter.profiles.profile import SortedInput
from trtscatter.profiles.signature import describe, require_known, static_size

# Stored in the graph's metadata: {"version": 1, "inputs": [{"name", "axis", "part"}]}.
METADATA_KEY = "trtscatter.sorted_inputs"
_VERSION = 1

_ITEM = re.compile(r"[^\s,\[]*\[[^\]]*\]|[^\s,]+")
_PART = re.compile(r"(?P<name>.*)\[(?P<before>(?:\s*:\s*,)*)\s*(?P<at>-?\d{1,9})(?:\s*,\s*:)*\s*\]")


def stated(model: ir.Model, words: Sequence[str]) -> tuple[SortedInput, ...]:
    """Return the statements in the model, and those given as `batch`, `edge_index[1]` or `coords[:,0]`."""
    inputs = fed_inputs(model)
    given = [_parsed(item, inputs) for item in _items(words, inputs)]
    return tuple(dict.fromkeys([*_recorded(model), *given]))


def record(model: ir.Model, statements: Sequence[SortedInput]) -> None:
    if statements:
        stored = [{"name": each.name, "axis": each.axis, "part": each.part} for each in statements]
        model.graph.metadata_props[METADATA_KEY] = dumps(_VERSION, inputs=stored)


def require_sorted(statements: Sequence[SortedInput], title: str, arrays: Mapping[str, np.ndarray]) -> None:
    for statement in statements:
        values, axis = arrays[statement.name][_selection(statement)], statement.axis
        lines = np.moveaxis(values, axis, -1)
        if (falls := np.argwhere(lines[..., 1:] < lines[..., :-1])).size:
            *others, last = falls[0].tolist()
            place = [*others[:axis], last + 1, *others[axis:]]
            if statement.part is not None:
                place[statement.part[0]] = statement.part[1]
            raise UsageError(
                f"input {str(statement)!r} was stated to be sorted (--sorted-inputs), but in {title} it "
                f"falls from {lines[tuple(others)][last]} to {lines[tuple(others)][last + 1]} at {place}"
            )


def arranged(statements: Sequence[SortedInput], arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the arrays with each stated input, row or column sorted. The originals are not changed."""
    result = dict(arrays)
    for statement in statements:
        result[statement.name] = array = result[statement.name].copy()
        array[_selection(statement)].sort(statement.axis)
    return result


def with_one_descent(
    statement: SortedInput, arrays: Mapping[str, np.ndarray]
) -> Iterator[dict[str, np.ndarray]]:
    """Yield copies of sorted arrays with two neighbours swapped: the first that differ, then the last."""
    for which in (0, -1):
        array = arrays[statement.name].copy()
        lines = np.moveaxis(array[_selection(statement)], statement.axis, -1)
        if (rises := np.argwhere(lines[..., 1:] > lines[..., :-1])).size:
            *others, at = rises[which].tolist()
            line = lines[tuple(others)]
            line[[at, at + 1]] = line[[at + 1, at]]
            yield {**arrays, statement.name: array}


def _selection(statement: SortedInput) -> tuple[slice, ...]:
    """Return the NumPy index that selects the sorted part of the input and keeps its rank."""
    if statement.part is None:
        return ()
    axis, at = statement.part
    return (*[slice(None)] * axis, slice(at, at + 1))


def _items(words: Sequence[str], inputs: Mapping[str, ir.Value]) -> Iterator[str]:
    """Split words into statements. A name may hold commas and spaces, and a shell may split `x[:, 0]`."""
    rest = []
    for word in words:
        if word in inputs or ((match := _PART.fullmatch(word)) is not None and match["name"] in inputs):
            yield word
        else:
            rest.append(word)
    yield from _ITEM.findall(" ".join(rest))


def _parsed(text: str, inputs: Mapping[str, ir.Value]) -> SortedInput:
    match = None if text in inputs else _PART.fullmatch(text)
    if match is None and text not in inputs and "[" in text:
        raise UsageError(f"cannot read the sorted input {text!r}: write name, name[1] or name[:,0]")
    name = text if match is None else match["name"]
    require_known([name], inputs)
    value = inputs[name]
    if value.dtype is None or not value.dtype.is_integer() or not value.shape:
        raise UsageError(
            f"input {name!r} cannot be stated to be sorted: it is no integer tensor with an axis"
        )
    sizes, part = [static_size(size) for size in value.shape], None
    if match is not None:
        across, at = match["before"].count(":"), int(match["at"])
        size = sizes[across] if 1 < len(sizes) > text.count(",", len(name)) else None
        if size is None or not -size <= at < size:
            raise UsageError(
                f"{text!r} must name one row or column on an axis of fixed size, and input {name!r} is "
                f"{describe(value)}"
            )
        part = (across, at % size)
    free = [axis for axis in range(len(sizes)) if part is None or axis != part[0]]
    return SortedInput(name, max((axis for axis in free if sizes[axis] != 1), default=free[-1]), part)


def _recorded(model: ir.Model) -> list[SortedInput]:
    if (text := model.graph.metadata_props.get(METADATA_KEY)) is None:
        return []
    return loads(METADATA_KEY, text, _VERSION, lambda s: list(_decoded(s["inputs"], fed_inputs(model))))


def _decoded(entries: Iterable[Mapping], inputs: Mapping[str, ir.Value]) -> Iterator[SortedInput]:
    for entry in entries:
        if entry["name"] not in inputs:
            continue
        axes, part = range(len(inputs[entry["name"]].shape or ())), None
        if entry["part"] is not None:
            across, at = entry["part"]
            part = (axes[across], range(static_size((inputs[entry["name"]].shape or ())[across]) or 0)[at])
        yield SortedInput(entry["name"], axes[entry["axis"]], part)
