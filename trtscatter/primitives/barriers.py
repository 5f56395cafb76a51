"""The rule for fusion barriers before a tensor is read many times: by comparisons of pairs, or by a search.

TensorRT fuses a tensor's whole elementwise history into such a reader. The builder then takes time in
proportion to that history as a tree, in which a value counts once for each use. An unrolled search uses each
step several times, so its tree is exponential: to sort or search its result would take minutes to build.
"""

import graphlib

import onnx_ir as ir

from trtscatter.emit.builder import Builder
from trtscatter.ir.dataflow import reachable
from trtscatter.ir.nodes import operator
from trtscatter.ir.operators import Trait, having
from trtscatter.primitives.blocks import stored

_FUSED = having(Trait.ELEMENTWISE | Trait.VIEW | Trait.GATHER) | {"Concat"}
# The largest tree that may be fused into a comparison of all pairs of a row.
ALL_PAIRS = 2_000
# The same for the pairs within blocks. It admits the keys of a float32, whose long sort builds in a second.
IN_BLOCKS = 20_000_000
# The same for the probes of a search. It admits the result of `search_sorted` in some 30,000 elements.
BY_PROBES = 10**7


def cheap_to_repeat(b: Builder, value: ir.Value, axis: int, largest_tree: int) -> ir.Value:
    """Return `value`, behind a fusion barrier if TensorRT would fuse too large a tree into its reader."""
    return stored(b, value, axis) if _tree_size(b, value) > largest_tree else value


def _tree_size(b: Builder, root: ir.Value) -> int:
    """Count the paths from `root` back to tensors that are stored."""

    def fused_operands(value: ir.Value) -> list[ir.Value]:
        # Constants and sizes are computed before the kernel runs.
        is_ready = b.facts[value].tensor is not None or b.facts[value].elements is not None
        node = None if is_ready else b.current(value).producer()
        return list(filter(None, node.inputs)) if node is not None and operator(node) in _FUSED else []

    history = {value: fused_operands(value) for value in reachable([root], fused_operands)}
    sizes: dict[ir.Value, int] = {}
    for value in graphlib.TopologicalSorter(history).static_order():
        sizes[value] = 1 + sum(sizes[each] for each in history[value])
    return sizes[root]
