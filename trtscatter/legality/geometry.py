"""The conditions of `table.py` on where a convolution, a pooling or a resize puts its windows."""

from collections.abc import Iterator

from trtscatter.ir import dims
from trtscatter.legality.conditions import is_dynamic
from trtscatter.legality.use import Use

# A product of a size and a float32 scale this close to a whole number was meant to be one.
_ROUNDING = 1e-3


def windows(use: Use) -> Iterator[tuple[dims.Dim, int, int, int, int]]:
    """Yield for each pooled axis its size, the window's size and stride, and the pads at its two ends."""
    kernel = use.get("kernel_shape")
    count = len(kernel)
    strides, pads = use.get("strides", [1] * count), use.get("pads", [0] * 2 * count)
    return zip(use.shape[2:], kernel, strides, pads[:count], pads[count:], strict=True)


def keeps_empty_window(use: Use) -> bool:
    """Return whether rounding up gives, at some size, a window that PyTorch and ONNX leave out."""
    is_plain = use.get("auto_pad", "NOTSET") == "NOTSET" and set(use.get("dilations", ())) <= {1}
    if not (use.get("ceil_mode") and is_plain):
        return False
    for size, kernel, stride, before, after in windows(use):
        overhang = -(size + before + after - kernel) % stride if isinstance(size, int) else stride - 1
        if after < kernel <= after + overhang:
            return True
    return False


def has_dynamic_kernel(use: Use) -> bool:
    """The layer is made with its kernel's size and its number of output channels."""
    first, second, *kernel = use.fact(1).sizes
    return any(map(is_dynamic, [first if use.op == "Conv" else second, *kernel]))


def has_bare_rim(use: Use) -> bool:
    """Return whether the parser pads a ConvTranspose's result after the layer has added a bias."""
    if not use.is_computed(2) or use.fact(2).uniform == 0 or use.get("auto_pad", "NOTSET") != "NOTSET":
        return False
    added = use.get("output_padding", ())
    ends = use.get("pads", [0] * 2 * len(added))[len(added) :]
    return any(more > end for more, end in zip(added, ends, strict=False))


def changes_outer_size(use: Use) -> bool:
    inner = {"linear": 3, "cubic": 2}.get(use.get("mode"), use.rank)
    pairs = list(zip(use.shape, use.result.sizes, strict=True))[:-inner]
    return any(dims.is_static(pair) and pair[0] != pair[1] for pair in pairs)


def has_inexact_scale(use: Use) -> bool:
    """Return whether a scale differs from the ratio of the sizes, which is all that the layer works with."""
    if use.has(3) or use.get("coordinate_transformation_mode") == "align_corners":
        return False
    scales, axes = use.fact(2).constant(), use.get("axes", range(use.rank))
    pairs = zip((use.shape[axis] for axis in axes), () if scales is None else scales, strict=False)
    exact = [size * float(scale) for size, scale in pairs if isinstance(size, int)]
    return any(abs(size - round(size)) > _ROUNDING for size in exact)
