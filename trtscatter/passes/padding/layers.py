"""Matrix products, and layers that treat each row by itself."""

from collections.abc import Hashable, Sequence

import onnx_ir as ir

from trtscatter.ir.dims import Dim
from trtscatter.ir.operators import Trait, having
from trtscatter.ir.products import Labels, product_labels
from trtscatter.passes.padding.counts import Blocked
from trtscatter.passes.padding.elementwise import common_sizes, stretched
from trtscatter.passes.padding.normalisations import OVER_EACH_SAMPLE, over_padded_axes
from trtscatter.passes.padding.padded import Padded
from trtscatter.passes.padding.step import PADDING, Step
from trtscatter.passes.padding.windows import WINDOWED, along_padded_axes


def _contract(
    s: Step, tensors: list[Padded], labels: Sequence[Labels], output: Labels
) -> tuple[list[ir.Value], dict[int, Dim]]:
    """Prepare the operands of a contraction whose axes are labelled as in Einsum.

    Axes that share a label get one size, and the padding of summed axes is zeroed in every operand. Return
    the operands, and the sizes of the output's padded axes.
    """
    sizes: dict[Hashable, Dim] = {}
    for label in dict.fromkeys(label for found in labels for label in found):
        places = [
            (i, axis) for i, found in enumerate(labels) for axis, each in enumerate(found) if each == label
        ]
        for size in common_sizes(s, [(tensors[i].shape[axis],) for i, axis in places]).values():
            sizes[label] = size
            for i, axis in places:
                # Only Einsum broadcasts an axis that it sums over.
                if label not in output and s.node.op_type != "Einsum":
                    s.require_equal(tensors[i].shape[axis], size)
                tensors[i] = stretched(s, tensors[i], {axis - tensors[i].rank: size})
    values = []
    for tensor, found in zip(tensors, labels, strict=True):
        shape = tuple(sizes.get(label, 1) if label not in output else 1 for label in found)
        values.append(s.cleared(Padded(tensor.value, shape), 0))
    return values, {axis: sizes[label] for axis, label in enumerate(output) if label in sizes}


def _product(s: Step) -> list[Padded]:
    tensors = s.inputs()
    values, sizes = _contract(s, tensors, *product_labels(s.node, [tensor.rank for tensor in tensors]))
    return s.results(s.copy(values), sizes)


def _gemm(s: Step) -> list[Padded]:
    tensors = s.inputs()
    labels = ["ki" if s.attribute("transA") else "ik", "jk" if s.attribute("transB") else "kj"]
    labels += ["ij"[2 - bias.rank :] for bias in tensors[2:]]
    values, sizes = _contract(s, tensors, labels, "ij")
    return s.results(s.copy(values), sizes)


def _per_sample(s: Step) -> list[Padded]:
    source = s.input(0)
    # MaxPool's indices count from the first sample, so padding behind the last one moves none.
    if s.attribute("training_mode") or (len(s.node.outputs) > 1 and s.node.op_type != "MaxPool"):
        raise Blocked("has results that depend on the whole batch")
    op_type, sizes = s.node.op_type, {axis: source.shape[axis] for axis in s.padded_axes(source)}
    s.require_whole(source, range(1, source.rank)[:1])
    if op_type in ("BatchNormalization", "LRN") or (op_type == "Conv" and _is_pointwise(s)):
        return s.results(s.copy([source.value]), sizes)
    if op_type == "DepthToSpace":
        sizes = {axis: size * (s.attribute("blocksize") if axis else 1) for axis, size in sizes.items()}
    elif max(sizes, default=0) > 1 and op_type in WINDOWED:
        return along_padded_axes(s)
    elif max(sizes, default=0) > 1 and op_type in OVER_EACH_SAMPLE:
        return over_padded_axes(s)
    else:
        s.require_whole(source, range(1, source.rank))
    return s.results(s.copy([source.value]), sizes)


def _is_pointwise(s: Step) -> bool:
    ones = [*s.input(1).shape[2:], *s.attribute("strides", ())]
    return all(size == 1 for size in ones) and not any(s.attribute("pads", ()))


def _one_hot(s: Step) -> list[Padded]:
    source = s.input(0)
    if s.node.inputs[1] in s.counts.derived:
        raise Blocked("takes their count as its depth")
    axis = s.axis(source.rank + 1, -1)
    return s.results(s.copy([s.cleared(source, 0)]), (*source.shape[:axis], 1, *source.shape[axis:]))


PADDING.add(
    {
        having(Trait.PER_SAMPLE): _per_sample,
        "Einsum": _product,
        "Gemm": _gemm,
        "MatMul": _product,
        "OneHot": _one_hot,
    }
)
