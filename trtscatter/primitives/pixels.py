"""Weighted sums of an image's pixels at computed places, of which bilinear sampling is made."""

from collections.abc import Sequence

import onnx_ir as ir

from trtscatter.emit.builder import Builder
from trtscatter.ir import dims
from trtscatter.primitives.blocks import stored


def pixel_table(b: Builder, images: Sequence[ir.Value], groups: int = 1) -> ir.Value:
    """Lay out `images`, each (N, C, ...), channels last, in `groups` rows a pixel, after a row of zeros.

    A gather then reads whole rows, and row 0 stands for every place outside. A weight of zero would not do
    for those: it turns an infinity into NaN.
    """
    width = dims.quotient(b.facts[images[0]].sizes[1], groups) or 0
    parts = [b.full((1, width), 0, b.dtype(images[0]))]
    for image in images:
        batch, channels, *sizes = b.facts[image].sizes
        planes = b.reshape(image, (batch, channels, dims.product(sizes)))
        rows = batch * dims.product(sizes) * groups
        parts.append(b.reshape(b.op("Transpose", planes, perm=[0, 2, 1]), (rows, width)))
    return b.op("Concat", *parts, axis=0)


def blended(
    b: Builder, table: ir.Value, rows: ir.Value, weights: ir.Value, terms: int, combine: str = "Add"
) -> ir.Value:
    """Combine `table[rows[t]] * weights[t]` over the first axis, which has `terms` elements.

    The terms are unrolled, so TensorRT fuses them and no runtime holds them all at once. Without the fusion
    barriers that kernel would compute the rows and weights again for each channel.
    """
    rows, weights = stored(b, rows, 0), b.unsqueeze(stored(b, weights, 0), -1)

    def term(at: int) -> ir.Value:
        pixels = b.op("Gather", table, b.op("Gather", rows, b.constant(at)))
        return b.op("Mul", b.cast(pixels, b.dtype(weights)), b.op("Gather", weights, b.constant(at)))

    return b.chain(combine, map(term, range(terms)))
