"""The output that counts bad indices, and the model's record of which site each count belongs to."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import TYPE_CHECKING, Any

from trtscatter.errors import BadIndexError, UsageError
from trtscatter.files import PathLike, reading, user_path
from trtscatter.metadata import dumps, loads

if TYPE_CHECKING:
    import onnx

OUTPUT = "trtscatter_bad_indices"
METADATA_KEY = "trtscatter.bad_indices"
_VERSION = 1
# Stored as a site's operator when its count is of the descents in an input that was stated to be sorted.
UNSORTED = "unsorted input"
# Stored as the name of a count that is always zero, and only carries the mark of the other checks.
SPARE = "the other checks"


@dataclass(frozen=True)
class CountedSite:
    node: str
    operator: str
    # "file:line", or "".
    source: str


def encoded(sites: Sequence[CountedSite]) -> str:
    return dumps(_VERSION, sites=[asdict(site) for site in sites])


def decoded(metadata: Mapping[str, str]) -> list[CountedSite]:
    """Read the counted sites from metadata. Unknown keys are ignored, so adding one needs no new version."""
    if METADATA_KEY not in metadata:
        raise UsageError(
            f"the model has no metadata {METADATA_KEY!r}: give the one that --report-bad-indices wrote"
        )
    keys = [key.name for key in fields(CountedSite)]

    def decode(stored: Any) -> list[CountedSite]:
        return [CountedSite(*(str(site[key]) for key in keys)) for site in stored["sites"]]

    return loads(METADATA_KEY, metadata[METADATA_KEY], _VERSION, decode)


def raise_for_bad_indices(
    counts: Any, model: PathLike | onnx.ModelProto | Mapping[str, str] | None = None
) -> None:
    """Raise `BadIndexError` if the output `trtscatter_bad_indices` has a count that is not zero.

    `counts` is that output as a list, an array or a tensor, or a mapping of outputs that holds it.
    `model` names the sites: the fixed ONNX file, its ModelProto, or its metadata. It is read only when
    there is something to report. Without it the sites go by number.
    """
    numbers = _numbers(counts)
    if not any(numbers):
        return
    if min(numbers) < 0:
        raise BadIndexError("a check other than on an index failed, so no output of this run is valid", {})
    names = places = [f"site {position}" for position in range(len(numbers))]
    found = ", ".join(f"{count} at {name}" for name, count in zip(names, numbers, strict=True) if count)
    sites: list[CountedSite] = []
    if model is not None:
        try:
            sites = decoded(_metadata(model))
            if len(sites) != len(numbers):
                raise UsageError(
                    f"there are {len(numbers)} counts, but the model has {len(sites)} counted sites"
                )
        except UsageError as error:
            raise UsageError(
                f"indices were out of range ({found}) at sites without a name: {error}"
            ) from None
        names = [site.node for site in sites]
        places = [f"{s.node} ({', '.join(filter(None, [s.operator, s.source]))})" for s in sites]
    bad = [position for position, count in enumerate(numbers) if count]
    by_name: dict[str, int] = {}
    for position in bad:
        by_name[names[position]] = by_name.get(names[position], 0) + numbers[position]
    found = ", ".join(f"{numbers[position]} at {places[position]}" for position in bad)
    faults = {"order" if sites and sites[position].operator == UNSORTED else "range" for position in bad}
    raise BadIndexError(f"indices out of {' or '.join(sorted(faults, reverse=True))}: {found}", by_name)


def raise_if_counted(outputs: Mapping[str, Any], legend: str | None) -> None:
    """Raise `BadIndexError` if the outputs have counts and one is not zero. `legend` is from `encoded`."""
    if OUTPUT in outputs:
        raise_for_bad_indices(outputs, None if legend is None else {METADATA_KEY: legend})


def _numbers(counts: Any) -> list[int]:
    if isinstance(counts, Mapping):
        if OUTPUT not in counts:
            raise UsageError(f"there is no output {OUTPUT!r}: fix the model with --report-bad-indices")
        counts = counts[OUTPUT]
    listed = counts.tolist() if hasattr(counts, "tolist") else counts
    if not isinstance(listed, list | tuple) or not all(hasattr(count, "__index__") for count in listed):
        raise UsageError(f"the counts must be the one-dimensional integer output {OUTPUT!r}")
    try:
        return [count.__index__() for count in listed]
    except TypeError:
        raise UsageError(f"give only the output {OUTPUT!r}, not a list of all outputs") from None


def _metadata(model: PathLike | onnx.ModelProto | Mapping[str, str]) -> Mapping[str, str]:
    if isinstance(model, Mapping):
        return model
    import onnx
    from google.protobuf.message import DecodeError

    if isinstance(model, str | os.PathLike):
        path = user_path(model)
        try:
            with reading(path):
                model = onnx.load(path, "protobuf", load_external_data=False)
        except DecodeError as error:
            raise UsageError(f"{path} is not an ONNX file; --save-onnx keeps an engine's") from error
    if not isinstance(model, onnx.ModelProto):
        raise UsageError(
            f"the model must be a path, a ModelProto or its metadata, not {type(model).__name__}"
        )
    return {entry.key: entry.value for entry in model.metadata_props}
