"""The room for a length that depends on values and that the graph does not bound, and its metadata."""

import onnx_ir as ir

from trtscatter.errors import UsageError
from trtscatter.ir.nodes import fed_inputs
from trtscatter.metadata import dumps, loads
from trtscatter.profiles.profile import Capacity, parse_capacity
from trtscatter.profiles.signature import require_known

# Stored in the graph's metadata: {"version": 1, "capacity": text as for --capacity}.
METADATA_KEY = "trtscatter.capacity"
_VERSION = 1


def record(model: ir.Model, capacity: Capacity | None) -> None:
    if capacity is not None:
        model.graph.metadata_props[METADATA_KEY] = dumps(_VERSION, capacity=str(capacity))


def stated(model: ir.Model, given: Capacity | None) -> Capacity | None:
    """Return the capacity that the user gives or, failing that, the one that the model was fixed for."""
    text = model.graph.metadata_props.get(METADATA_KEY)
    stored = None if text is None else loads(METADATA_KEY, text, _VERSION, _decoded)
    if given is None:
        return stored
    if stored not in (None, given):
        raise UsageError(f"the model was fixed for the capacity {stored}: fix the original again for {given}")
    if given.per_row:
        inputs = fed_inputs(model)
        require_known([given.input], inputs)
        if given.axis >= len(inputs[given.input].shape or ()):
            raise UsageError(f"the capacity {given} names an axis that input {given.input!r} lacks")
    return given


def _decoded(stored: dict[str, object]) -> Capacity:
    return parse_capacity(stored["capacity"])
