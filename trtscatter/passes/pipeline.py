"""All that `fix` does to a model, in order."""

import enum

from trtscatter.passes import (
    broadcasts,
    declarations,
    early_returns,
    flat_choices,
    functions,
    interface,
    lowering,
    opset,
    read_back_sizes,
    restating,
    varying_ranks,
)
from trtscatter.passes.base import Pass, WorkingCopy
from trtscatter.passes.checks import adding, exported, kept, proofs
from trtscatter.passes.checks.lowering import lower_checks
from trtscatter.passes.exporter import (
    accumulation,
    empty_bags,
    flat_indices,
    floor_division,
    mask_indices,
    mean_names,
    row_masks,
    wrappers,
)
from trtscatter.passes.manager import run_pass
from trtscatter.passes.padding import removal
from trtscatter.passes.replacement import Moment, replacements


class Phase(enum.Enum):
    """The rules read the model before each phase but the first, again only if it has changed."""

    # Make the graph say what its author meant. Every command starts here.
    NORMALISE = enum.auto()
    UPGRADE = enum.auto()
    # Replace the nodes that are not sites. The rules then check the sites that this has made or moved.
    LEGALISE = enum.auto()
    LOWER = enum.auto()


# A `Moment` stands for the replacements that the files in `trtscatter.operations` define for it.
PIPELINE: dict[Phase, tuple[Pass | Moment, ...]] = {
    Phase.NORMALISE: (
        functions.inline_indexing,
        exported.split_checks,
        mean_names.recall_means,
        wrappers.unwrap,
        wrappers.correct_declared_ranks,
        floor_division.restore_floors,
        flat_indices.wrap_flat_indices,
        mask_indices.restore_masks,
        row_masks.restore_row_masks,
        functions.inline_opaque,
        restating.inline_illegal,
        varying_ranks.settle_ranks,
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
        Moment.FIRST,
        # Before the other rewrites, whose own nodes may overflow harmlessly.
        adding.check_narrowing,
        adding.check_quotients,
        flat_indices.confine_flat_indices,
        early_returns.open_early_returns,
        Moment.BEFORE_PADDING,
        removal.pad_selections,
        Moment.AFTER_PADDING,
        adding.check_index_operands,
        proofs.drop_proved,
        declarations.forget_stale,
    ),
    Phase.LOWER: (
        adding.check_indices,
        lowering.lower,
        kept.confine_kept_indices,
        Moment.AFTER_LOWERING,
        adding.check_inputs,
        lower_checks,
        functions.inline_unreadable,
        flat_choices.flatten_choices,
        read_back_sizes.read_back_once,
        restating.restate,
        Moment.LAST,
        broadcasts.match_ranks,
        interface.import_plugin,
        interface.settle_defaults,
    ),
}


# The passes that change what the file computes, to what its author meant.
REINTERPRETING = (
    floor_division.restore_floors,
    flat_indices.wrap_flat_indices,
    mask_indices.restore_masks,
    row_masks.restore_row_masks,
    accumulation.raise_for_sums,
    accumulation.restore_sums,
    empty_bags.zero_empty_bags,
)


def run_phase(phase: Phase, copy: WorkingCopy, *, as_written: bool = False) -> None:
    """Run the passes of a phase in order. With `as_written`, skip those in `REINTERPRETING`."""
    for entry in PIPELINE[phase]:
        for each in replacements(entry) if isinstance(entry, Moment) else [entry]:
            if not (as_written and each in REINTERPRETING):
                run_pass(each, copy)
