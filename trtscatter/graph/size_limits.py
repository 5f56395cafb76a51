"""The shapes that a model was made for, kept in the file: beyond them its rewrites may be wrong."""

import json
from collections.abc import Mapping
from dataclasses import replace
from itertools import zip_longest

import onnx_ir as ir

from trtscatter.errors import UsageError
from trtscatter.graph.nodes import fed_inputs
from trtscatter.graph.signature import static_size
from trtscatter.profiles import ShapeRange

# Stored in the graph's metadata: a JSON object with the min, opt and max shape of each input.
METADATA_KEY = "trtscatter.shapes"


def record(model: ir.Model, shapes: Mapping[str, ShapeRange]) -> None:
    stored = {n: [s.min if s.is_min_given else [0] * len(s.min), s.opt, s.max] for n, s in shapes.items()}
    if stored:
        model.graph.metadata_props[METADATA_KEY] = json.dumps(stored)


def within_limits(model: ir.Model, given: Mapping[str, ShapeRange]) -> Mapping[str, ShapeRange]:
    """The given profile, which must lie inside the recorded one; without one, the recorded one."""
    limits = _recorded(model)
    for name in given.keys() & limits.keys():
        asked, limit = given[name], limits[name]
        pairs = [*zip(limit.min, asked.min, strict=False), *zip(asked.max, limit.max, strict=False)]
        if any(below > above for below, above in pairs):
            raise UsageError(
                f"the model was made for input {name!r} from {list(limit.min)} to {list(limit.max)}, and may "
                f"be wrong from {list(asked.min)} to {list(asked.max)}: make it again for these shapes"
            )
    return given or {name: _not_empty(limit) for name, limit in limits.items()}


def _recorded(model: ir.Model) -> dict[str, ShapeRange]:
    try:
        stored = json.loads(model.graph.metadata_props.get(METADATA_KEY, "{}"))
        limits = {name: ShapeRange(*(tuple(map(int, s)) for s in shapes)) for name, shapes in stored.items()}
    except (ValueError, TypeError, AttributeError):
        raise UsageError(f"the model's metadata {METADATA_KEY!r} is damaged") from None
    inputs = fed_inputs(model)
    return {name: _with_static_sizes(limit, inputs[name]) for name, limit in limits.items() if name in inputs}


def _with_static_sizes(limit: ShapeRange, value: ir.Value) -> ShapeRange:
    static = [static_size(size) for size in value.shape or ()]
    return replace(limit, min=tuple(size or low for low, size in zip_longest(limit.min, static)))


def _not_empty(limit: ShapeRange) -> ShapeRange:
    """Many layers do not build for an empty tensor."""
    least = tuple(low or min(1, usual) for low, usual in zip(limit.min, limit.opt, strict=False))
    return replace(limit, min=least)
