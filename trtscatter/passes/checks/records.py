"""The list of a fixed model's checks, kept in its metadata."""

from collections.abc import Sequence

import onnx_ir as ir

from trtscatter.ir import marks
from trtscatter.ir.checks import Assumption
from trtscatter.metadata import dumps, loads

# In the graph's metadata: {"version": 1, "checks": [{"message", "source"}]}.
METADATA_KEY = "trtscatter.checks"
_VERSION = 1


def recorded(model: ir.Model) -> list[Assumption]:
    """Return the checks that an earlier `fix` recorded; none if another tool removed the outputs' marks."""
    return [] if marks.flag_of(model) is None else listed(model)


def listed(model: ir.Model) -> list[Assumption]:
    """Return the checks that the model's metadata claims, whether or not its graph still has them."""
    if METADATA_KEY not in model.graph.metadata_props:
        return []
    return loads(
        METADATA_KEY,
        model.graph.metadata_props[METADATA_KEY],
        _VERSION,
        lambda stored: [Assumption(str(c["message"]), source=str(c["source"])) for c in stored["checks"]],
    )


def messages(model: ir.Model) -> frozenset[str]:
    """Return what each check of an earlier `fix` says."""
    return frozenset(each.message for each in recorded(model))


def holds_any(model: ir.Model, claim: str) -> bool:
    """Return whether an earlier `fix` has added a check whose message ends in `claim`."""
    return any(message.endswith(claim) for message in messages(model))


def record(model: ir.Model, assumptions: Sequence[Assumption]) -> None:
    model.graph.metadata_props.pop(METADATA_KEY, None)
    if distinct := dict.fromkeys((each.message, each.source) for each in assumptions):
        checks = [{"message": message, "source": source} for message, source in distinct]
        model.graph.metadata_props[METADATA_KEY] = dumps(_VERSION, checks=checks)
