"""Make sets of inputs in the shapes of a given set, with values of every usual kind."""

from collections.abc import Iterator, Sequence

import numpy as np

from trtscatter.analysis.analysis import Analysis
from trtscatter.verify.inputs.generation import Generator
from trtscatter.verify.inputs.patterns import PATTERNS, Pattern
from trtscatter.verify.inputs.resizing import Resizer
from trtscatter.verify.inputs.samples import Sample
from trtscatter.verify.request import Request

_USUAL = tuple(each for each in PATTERNS if each.twist is None)
# Also floats past the usual limits of a clamp, and near an epsilon.
WITH_FAR_FLOATS = (*_USUAL, *(Pattern("far", floats=(-end, end), twist="far") for end in (30, 0.01)))


def variations(
    analysis: Analysis, request: Request, patterns: Sequence[Pattern] = _USUAL
) -> Iterator[Sample]:
    """Yield generated sets, each also with the example's integers: a model refuses those more often."""
    resizer = Resizer(Generator(analysis, request.profile, request.settings.seed), request.samples[0])
    if not resizer.can_make({}):
        return
    own = resizer.example.arrays
    integers = {name: array for name, array in own.items() if array.dtype.kind in "iu"}
    for sample in resizer.generated({}, patterns):
        yield Sample("generated inputs", sample.arrays)
        if integers and len(integers) < len(own):
            yield Sample("generated inputs", {**sample.arrays, **integers})


def without_empty_rows(sample: Sample, example: Sample) -> Sample:
    """Keep in each row of a generated mask one true and one false of the example's, if it has them.

    Every way to write attention has its own answer for a query whose keys are all masked.
    """
    arrays = dict(sample.arrays)
    for name, own in example.arrays.items():
        if own.dtype.kind in "biu" and own.ndim > 1 and own.shape[-1] > 2 and np.isin(own, (0, 1)).all():
            arrays[name] = mask = arrays[name].copy()
            for at in (own.argmax(-1, keepdims=True), own.argmin(-1, keepdims=True)):
                np.put_along_axis(mask, at, np.take_along_axis(own, at, -1), -1)
    return Sample(sample.name, arrays)
