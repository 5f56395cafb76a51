from collections.abc import Iterator

from trtscatter.analysis.sites import Site
from trtscatter.ir import dims
from trtscatter.ir.nodes import label
from trtscatter.passes.exporter.accumulation import lost_accumulations, restore_sums
from trtscatter.rules.rule import Context, Problem, Repair, Rule

_ORIGIN = "TorchScript exports index_add and index_put(accumulate=True) so, which loses repeated indices."


def _check(context: Context) -> Iterator[Problem]:
    for node in context.copy.result(restore_sums).changed:
        message = f"{label(node)} overwrote zeros that are then added to a tensor, and is taken to be a sum"
        yield Problem("warning", message, (_ORIGIN,), Repair.DONE, "--unsafe-fixes makes it a sum", node)
    for site in lost_accumulations(context.analysis.sites):
        message = f"{site.label} overwrites zeros that are then added to a tensor, and may be meant as a sum"
        loss = next(_losses(site, context), None)
        details = (_ORIGIN,) if loss is None else (_ORIGIN, loss)
        yield Problem("warning" if loss is None else "error", message, details, node=site.node)


def _losses(site: Site, context: Context) -> Iterator[str]:
    """Why a sum would surely have lost values."""
    for seen in context.seen(site):
        if seen.repeats:
            yield f"{seen.repeats} of its writes repeat an index."
    for corner, (writes, bins) in dims.corners(site.writes, site.bins).items():
        if writes > bins:
            where = corner and f" at {corner}"
            yield f"It writes {writes} times into {bins} places{where}, so an index repeats."


RULE = Rule(
    code="TS310",
    title="sum that may have become an overwrite",
    explanation="""
    TorchScript's exporter writes `index_add` and `index_put(..., accumulate=True)` as
    `Add(data, Scatter(zeros, index, values))`, and below opset 16 also `scatter_add`. Where an index
    repeats, one value survives in place of the sum, in every runtime. `data + zeros.scatter(...)` gives
    the same graph and means the overwrite, so the repair is made only under --unsafe-fixes. The fixed
    model is then compared with the original plus this repair, which cannot show that it was meant.
    It is an error where an index is seen to repeat, or must because there are more writes than places.
    If the overwrite is meant, say so with --ignore TS310.
    """,
    help="if the model accumulates here, use --unsafe-fixes, or export it with `trtscatter export`",
    check=_check,
)
