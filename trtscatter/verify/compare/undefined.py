"""A twin of a model that does the opposite wherever TensorRT promises nothing.

Where the twin's outputs differ from the model's, an engine may differ too and not be at fault.
"""

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.sites import Site
from trtscatter.emit.builder import Builder


def make_contrary(analysis: Analysis, loses_negatives: bool) -> ir.Model:
    """Edit `analysis.model` so that the first of several writes to an element wins, and return it.

    With `loses_negatives`, a negative index also becomes 0.
    """
    b = Builder(analysis.model, analysis.facts)
    for site in analysis.sites:
        if not site.is_sound or site.form == "cache" or site.index is None:
            continue
        b.before(site.node)
        index = site.index
        if loses_negatives and site.may_be_negative and site.facts[index].tensor is None:
            index = b.op("Where", b.op("Less", index, 0), 0, index)
        if site.updates is not None and site.written_reduction == "none" and not site.is_distinct:
            index = _reversed(b, site, index)
            site.node.replace_input_with(2, _reversed(b, site, site.updates))
        site.node.replace_input_with(1, index)
    b.finish()
    return analysis.model


def _reversed(b: Builder, site: Site, value: ir.Value) -> ir.Value:
    axes = list(range(len(site.index_shape) - 1)) if site.form == "nd" else [site.axis]
    if not axes:
        return value
    back, first = (b.constant([number] * len(axes)) for number in (-1, np.iinfo(np.int64).min))
    return b.op("Slice", value, back, first, b.constant(axes), back)
