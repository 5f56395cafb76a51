"""All that `fix` does to a model, in order."""

import enum

from trtscatter.passes import declarations, functions, interface, opset
from trtscatter.passes.base import Pass, WorkingCopy
from trtscatter.passes.checks import adding, exported, lowering, proofs
from trtscatter.passes.exporter import accumulation, empty_bags, mask_indices, wrappers
from trtscatter.passes.manager import run_pass
from trtscatter.passes.operators import bags, bit_operations, casts, flat_choices, pooling, remainders, top_k
from trtscatter.passes.padding import removal
from trtscatter.passes.scatter import gathers, rewrite, shape_arithmetic


class Phase(enum.Enum):
    """The rules read the model before each phase but the first, again only if it has changed."""

    # Make the graph say what its author meant. Every command starts here.
    NORMALISE = enum.auto()
    UPGRADE = enum.auto()
    # Replace the nodes that are not sites. The rules then check the sites that this has made or moved.
    LEGALISE = enum.auto()
    LOWER = enum.auto()


PIPELINE: dict[Phase, tuple[Pass, ...]] = {
    Phase.NORMALISE: (
        functions.inline_indexing,
        exported.split_checks,
        wrappers.unwrap,
        wrappers.correct_declared_ranks,
        mask_indices.restore_masks,
        functions.inline_opaque,
        accumulation.raise_for_sums,
        accumulation.restore_sums,
        empty_bags.zero_empty_bags,
        proofs.drop_proved,
        declarations.forget_stale,
    ),
    Phase.UPGRADE: (
        opset.raise_for_rewrites,
        declarations.forget_stale,
    ),
    Phase.LEGALISE: (
        bags.REDUCE_BAGS,
        bit_operations.BIT_OPERATIONS,
        removal.pad_selections,
        pooling.UNPOOLS,
        shape_arithmetic.ONE_HOTS,
        remainders.REMAINDERS,
        proofs.drop_proved,
        declarations.forget_stale,
    ),
    Phase.LOWER: (
        adding.check_indices,
        rewrite.lower_sites,
        gathers.wrap_kept_gathers,
        # After the sites, whose lowerings know that a TopK sorts and repeats no position.
        top_k.TOP_K,
        pooling.POOL_INDICES,
        adding.check_inputs,
        lowering.lower_checks,
        functions.inline_unreadable,
        flat_choices.flatten_choices,
        casts.CASTS,  # after every pass that may emit a cast
        interface.import_plugin,
        interface.settle_defaults,
    ),
}


# The passes that change what the file computes, to what its author meant.
REINTERPRETING = (
    mask_indices.restore_masks,
    accumulation.raise_for_sums,
    accumulation.restore_sums,
    empty_bags.zero_empty_bags,
)


def run_phase(phase: Phase, copy: WorkingCopy, *, as_written: bool = False) -> None:
    """Run the passes of a phase in order. With `as_written`, skip those in `REINTERPRETING`."""
    for each in PIPELINE[phase]:
        if not (as_written and each in REINTERPRETING):
            run_pass(each, copy)
