"""The default capacity of `export`, from the lengths that the example inputs give."""

import math
from dataclasses import replace

from trtscatter.analysis.lengths import Lengths
from trtscatter.ir import dims
from trtscatter.ir.nodes import fed_inputs
from trtscatter.passes.padding.sources import unwanted_lengths
from trtscatter.profiles.profile import Capacity
from trtscatter.runtime.cpu import RunError
from trtscatter.verify.judge import Judge
from trtscatter.verify.probing import probe
from trtscatter.verify.request import Request

# The default is this many times the longest length that was seen, and at least `_LEAST`.
HEADROOM, _LEAST = 4, 128
# A bound that the model asserts is the capacity if it is at most this many times as long. Else it caps it.
_TIGHT = 16


def with_default_capacity(request: Request) -> Request:
    """Choose a capacity if a length needs one and the user gave none. It grows with a dynamic axis."""
    if request.profile.capacity is not None:
        return request
    analysis = request.analyse(request.source.model)
    lengths = Lengths(analysis)
    needy = [each for each in unwanted_lengths(lengths, analysis, request.settings) if not each.is_bounded]
    if not needy:
        return request
    judge, longest = Judge(lambda: analysis, False), []
    try:
        for sample in request.samples:
            seen = probe(judge, [each.value.name or "" for each in needy], sample)
            numbers = [int(seen[each.value.name or ""].flat[each.position]) for each in needy]
            longest.append(max(1, *(n + each.counts_bins for n, each in zip(numbers, needy, strict=True))))
    except (RunError, KeyError):  # The finding then asks for the option.
        return request
    if all(each.asserted and dims.largest(each.asserted) <= _TIGHT * max(_LEAST, *longest) for each in needy):
        return request
    names = sorted(frozenset().union(*map(lengths.inputs_of, needy)))
    shapes = {name: analysis.facts[fed_inputs(analysis.model)[name]].sizes for name in names}
    axes = [(name, at) for name in names for at, size in enumerate(shapes[name]) if not isinstance(size, int)]
    if axes:
        name, axis = max(axes, key=lambda each: request.samples[0].shapes[each[0]][each[1]])
        rows = [max(sample.shapes[name][axis], 1) for sample in request.samples]
        per_row = max(math.ceil(HEADROOM * n / count) for n, count in zip(longest, rows, strict=True))
        capacity = Capacity(_LEAST, per_row, name, axis, is_default=True)
    else:
        capacity = Capacity(max(_LEAST, 1 << (HEADROOM * max(longest) - 1).bit_length()), is_default=True)
    return replace(request, profile=replace(request.profile, capacity=capacity))
