"""All that `fix` does to a model, in order."""

import enum

from trtscatter.passes import declarations, functions, interface, opset
from trtscatter.passes.base import Pass, WorkingCopy
from trtscatter.passes.exporter import accumulation, empty_bags, mask_indices, wrappers
from trtscatter.passes.operators import bags, bit_operations, casts, flat_choices, pooling, remainders, top_k
from trtscatter.passes.padding import removal
from trtscatter.passes.scatter import counting, rewrite, shape_arithmetic


class Phase(enum.Enum):
    """The rules read the model before each phase but the first, again only if it has changed."""

    # Make the graph say what its author meant. Every command starts here.
    NORMALISE = enum.auto()
    UPGRADE = enum.auto()
    # Replace what is no site. The rules then check the sites that this has made or moved.
    LEGALISE = enum.auto()
    LOWER = enum.auto()


PIPELINE: dict[Phase, tuple[Pass, ...]] = {
    Phase.NORMALISE: (
        functions.INLINE_INDEXING,
        wrappers.UNWRAP,
        mask_indices.RESTORE_MASKS,
        functions.INLINE_OPAQUE,
        accumulation.RESTORE_SUMS,
        empty_bags.ZERO_EMPTY_BAGS,
        declarations.FORGET_STALE,
    ),
    Phase.UPGRADE: (
        opset.RAISE_OPSET,
        declarations.FORGET_STALE,
    ),
    Phase.LEGALISE: (
        bags.REDUCE_BAGS,
        bit_operations.BIT_OPERATIONS.if_asked,
        removal.PAD_SELECTIONS,
        pooling.UNPOOLS.if_asked,
        shape_arithmetic.ONE_HOTS.as_pass,
        remainders.REMAINDERS.as_pass,
        declarations.FORGET_STALE,
    ),
    Phase.LOWER: (
        counting.ADD_COUNTERS,
        rewrite.LOWER_SITES,
        counting.OUTPUT_COUNTS,
        # After the sites, whose lowerings know that a TopK sorts and repeats no position.
        top_k.TOP_K.if_asked,
        pooling.POOL_INDICES.if_asked,
        functions.INLINE_UNREADABLE,
        flat_choices.FLATTEN_CHOICES,
        casts.CASTS.as_pass,  # after every pass that may emit a cast
        interface.DECLARE_PLUGIN,
        interface.RECORD_LIMITS,
        interface.SETTLE_DEFAULTS,
    ),
}


def run_phase(phase: Phase, copy: WorkingCopy, *, as_written: bool = False) -> None:
    """With `as_written`, the model goes on computing what the file says."""
    for each in PIPELINE[phase]:
        if not (as_written and each.reinterprets):
            copy.results[each] = each.run(copy)
