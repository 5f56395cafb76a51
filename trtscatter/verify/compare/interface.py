"""Whether a caller of the original model can call the fixed one in the same way."""

from collections.abc import Hashable, Iterator

import onnx_ir as ir

from trtscatter.ir.nodes import fed_inputs
from trtscatter.passes.padding.outputs import count_name
from trtscatter.profiles.profile import Profile, SizeRange
from trtscatter.profiles.signature import describe, dynamic_axes, size_key, size_ranges, static_size

# The outputs that `fix` adds, other than the counts of padded outputs, have names that start with this.
_OWN_PREFIX = "trtscatter_"


def interface_changes(original: ir.Model, fixed: ir.Model, profile: Profile) -> list[str]:
    """Describe each difference. Both models must have inputs of the same names, types and ranks."""
    return [
        *_moved_inputs(original, fixed),
        *_changed_outputs(original, fixed),
        *_changed_axes(original, fixed, profile),
    ]


def _moved_inputs(original: ir.Model, fixed: ir.Model) -> Iterator[str]:
    wanted, found = list(fed_inputs(original)), list(fed_inputs(fixed))
    if found != wanted:
        yield f"its inputs are in the order {found}, not {wanted}"


def _changed_outputs(original: ir.Model, fixed: ir.Model) -> Iterator[str]:
    wanted, found = ([value.name or "" for value in model.graph.outputs] for model in (original, fixed))
    counts = set(map(count_name, wanted)) - set(wanted)
    while found and (found[-1] in counts or found[-1].startswith(_OWN_PREFIX)) and found != wanted:
        found.pop()
    if sorted(found) != sorted(wanted):
        yield f"its outputs are {found}, not {wanted}"
    elif found != wanted:
        yield f"its outputs are in the order {found}, not {wanted}"


def _changed_axes(original: ir.Model, fixed: ir.Model, profile: Profile) -> Iterator[str]:
    """Describe each input axis that became static, and each pair that gained or lost a shared name."""
    ranges, own_inputs = size_ranges(original, profile), fed_inputs(fixed)
    # For each dynamic size of the fixed model: the first axis that has it, and that axis's original size.
    first: dict[Hashable, tuple[str, Hashable]] = {}
    # The same from the original's sizes to the fixed model's.
    first_of_original: dict[Hashable, tuple[str, Hashable]] = {}
    for name, value in fed_inputs(original).items():
        own = own_inputs[name]
        if value.shape is None or own.shape is None:
            continue
        for axis in range(len(value.shape)):
            place, size = f"axis {axis} of input {name!r}", static_size(value.shape[axis])
            sizes = ranges.get(size_key(value, axis), SizeRange()) if size is None else SizeRange.only(size)
            if axis in dynamic_axes(own):
                meaning = size_key(value, axis) if size is None else size
                other, other_meaning = first.setdefault(key := size_key(own, axis), (place, meaning))
                if other_meaning != meaning:
                    yield f"{other} and {place} share the name {key!r}, so TensorRT demands equal sizes"
                other, other_key = first_of_original.setdefault(meaning, (place, key))
                if size is None and other_key != key:
                    yield f"{other} and {place} no longer share the name {meaning!r}, so sizes may differ"
            elif not sizes.min == sizes.max == own.shape[axis]:
                yield f"its input {name!r} takes {describe(own)}, not {describe(value)}"
                break
