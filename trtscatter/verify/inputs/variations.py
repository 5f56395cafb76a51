"""Make sets of inputs in the shapes of a given set, with values of every usual kind."""

from collections.abc import Iterator

from trtscatter.analysis.analysis import Analysis
from trtscatter.verify.inputs.generation import Generator
from trtscatter.verify.inputs.patterns import PATTERNS
from trtscatter.verify.inputs.resizing import Resizer
from trtscatter.verify.inputs.samples import Sample
from trtscatter.verify.request import Request


def variations(analysis: Analysis, request: Request) -> Iterator[Sample]:
    """Yield generated sets, each also with the example's integers: a model refuses those more often."""
    resizer = Resizer(Generator(analysis, request.profile, request.settings.seed), request.samples[0])
    if not resizer.can_make({}):
        return
    own = resizer.example.arrays
    integers = {name: array for name, array in own.items() if array.dtype.kind in "iu"}
    for sample in resizer.generated({}, [each for each in PATTERNS if each.twist is None]):
        yield Sample("generated inputs", sample.arrays)
        if integers and len(integers) < len(own):
            yield Sample("generated inputs", {**sample.arrays, **integers})
