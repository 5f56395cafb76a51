"""Making a count of a length that is read from a tensor's values."""

from collections.abc import Collection

import onnx_ir as ir

from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.lengths import Length, Lengths
from trtscatter.emit.builder import INT64, Builder
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim
from trtscatter.ir.nodes import label, operand
from trtscatter.passes.padding.counts import Blocked
from trtscatter.passes.padding.step import Step
from trtscatter.profiles.profile import Capacity

# The end of the message of a length's check.
FITS_CAPACITY = "(--capacity)"
# Past any axis, and small enough to compute with in 32 bits.
_FAR = 1 << 29


def as_count(s: Step, lengths: Lengths, length: Length, held: ir.Value) -> Dim:
    """Return the length, an element of `held`, as a symbolic size that has a capacity."""
    number = _element(s.b, held, length)
    if length.only_cuts:
        return s.clamped(number, max(min(_lowest(s.b, length.value), 0), -_FAR), _FAR)
    if (capacity := lengths.capacity(length)) is None:
        raise Blocked(
            "has no largest value",
            "give the most that it may be with --capacity N (capacity=N), or bound it with a `clamp` in the "
            "model or with --val-range for the input that it comes from",
        )
    check_capacity(s.b, lengths, length, held)
    capacity = s.counts.interval(s.counts.resolve(capacity)).high
    return s.clamped(number, length.least, dims.maximum(capacity, length.least))


def check_capacity(b: Builder, lengths: Lengths, length: Length, held: ir.Value) -> None:
    """Emit the check of the bounds that padding assumes of the length, as far as they are not proved."""
    number, tests, claim = _element(b, held, length), [], "is not negative"
    if _lowest(b, operand(length.node, 0) if length.counts_bins else length.value) < length.least:
        tests.append(b.op("GreaterOrEqual", number, length.least))
        if length.counts_bins:  # The maximum of nothing is the least integer.
            tests = [b.op("Or", tests[0], b.op("Less", number, -dims.MAX_SIZE))]
    if length.proved is None and (capacity := lengths.capacity(length)) is not None:
        tests.append(b.op("LessOrEqual", number, capacity))
        claim = f"is from 0 to {capacity + int(length.counts_bins)}"
    if tests:
        b.check(b.chain("And", tests), f"{_subject(length)}{claim} {FITS_CAPACITY}")


def is_checked(length: Length, messages: Collection[str]) -> bool:
    """Return whether one of these messages of a fixed model's checks is about the length."""
    return any(message.startswith(_subject(length)) for message in messages)


def summary(lengths: Lengths, length: Length, given: Capacity | None) -> str:
    """Say for the report how the length is carried."""
    if length.only_cuts:
        return "a cut at a length read from values, kept at full length with its count"
    capacity = lengths.capacity(length)
    assert capacity is not None
    room, origin = capacity + int(length.counts_bins), "the model's own bound"
    if given is not None and capacity not in (length.proved, length.asserted):
        origin = "chosen from the example; set it with --capacity" if given.is_default else "--capacity"
    return f"a length read from values, with room for {room} ({origin})"


def _subject(length: Length) -> str:
    return f"the length from {label(length.node)} "


def _lowest(b: Builder, value: ir.Value) -> int:
    return im.static(im.of(b.facts[value]))[0]


def _element(b: Builder, held: ir.Value, length: Length) -> ir.Value:
    return b.op("Gather", b.flatten(b.cast(held, INT64)), length.position)
