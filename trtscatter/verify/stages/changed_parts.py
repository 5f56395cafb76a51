"""The second half of `validate --fixed`: the weights, the parts that differ, and the file's own checks."""

from collections.abc import Callable, Sequence

from trtscatter import progress
from trtscatter.ir.fingerprint import Provenance, fingerprint, provenance
from trtscatter.ir.nodes import is_own, label
from trtscatter.passes.checks import records
from trtscatter.rules.comparisons.outputs import FIXED_DIFFERS
from trtscatter.rules.rule import Problem
from trtscatter.verify.changes.bench import Agreement, Bench
from trtscatter.verify.changes.edges import try_extremes, try_thresholds
from trtscatter.verify.changes.goals import find_goals
from trtscatter.verify.changes.parts import Side, changed_parts, sides_of
from trtscatter.verify.changes.steering import Steering
from trtscatter.verify.changes.tables import sweep
from trtscatter.verify.changes.weights import WeightComparison
from trtscatter.verify.compare.comparison import Tolerance
from trtscatter.verify.compare.evidence import Evidence
from trtscatter.verify.compare.regions import Regions
from trtscatter.verify.inputs.samples import Sample
from trtscatter.verify.safeguards.audit import Audit, DamagedSafeguard
from trtscatter.verify.stages.diagnosis import circumstances
from trtscatter.verify.stages.loop import StageEnd
from trtscatter.verify.stages.verifier import Verifier
from trtscatter.verify.trials import Trials

_REMEDY = "make the fixed model again from this original"


def judge_changes(
    verifier: Verifier,
    regions: Regions | None,
    trials: Trials,
    evidence: Evidence,
    samples: Sequence[Sample],
    compare: Callable[[Sample, str | None], Agreement],
) -> list[str]:
    """Return the obstacles to a pass that ordinary inputs do not show. Raises `StageEnd` for a difference.

    `samples` are sets on which the models are already known to agree. `regions` is None if the models differ
    at most in their checks and marks.
    """
    whole = Side(verifier.reference, True, {}), Side(verifier.shipped, False, {})
    sides = whole if regions is None else sides_of(regions)
    bench = Bench(sides, samples, trials.generator, trials.floors, compare)
    origin = provenance(verifier.model)
    obstacles = [] if regions is None else _judge_parts(verifier, regions, bench, evidence, origin)
    return obstacles + _judge_safeguards(verifier, regions, bench, origin)


def _judge_parts(
    verifier: Verifier, regions: Regions, bench: Bench, evidence: Evidence, origin: Provenance
) -> list[str]:
    progress.step("Comparing the parts that differ")
    settings, sides = verifier.request.settings, bench.sides
    parts = list(changed_parts(regions, sides))
    evidence.vouch_for(part.result for part in parts if part.is_respelling)
    weights = WeightComparison(sides, Tolerance(settings.rtol, settings.atol))
    if changed := next(filter(None, map(weights.changed, parts)), None) or weights.changed_in_new_layout(
        parts
    ):
        weight = changed.original
        message = f"the weight {weight.value.name!r} of {label(weight.reader)} {changed.description}"
        verifier.tell(FIXED_DIFFERS, Problem("error", message, help=_REMEDY, node=weight.reader))
        raise StageEnd("failed", "its weights differ from the original's")
    try_thresholds(bench)
    try_extremes(bench, [part for part in parts if origin == "edited" or not part.is_ours])
    tables = dict.fromkeys(table for part in parts for table in weights.replaced_tables(part))
    obstacles = [sweep(bench, table) for table in tables]
    obstacles.append(Steering(bench, find_goals(parts, sides)).obstacle())
    return list(filter(None, obstacles))


def _judge_safeguards(
    verifier: Verifier, regions: Regions | None, bench: Bench, origin: Provenance
) -> list[str]:
    """Test the file's guards, checks and marks, unless it is still as `fix` wrote it.

    No input can break some assumptions. So an untested one is an obstacle only in a file that is known to be
    edited, or that lists checks and has lost the fingerprint which `fix` stores with them.
    """
    if origin == "intact" or fingerprint(verifier.model) == fingerprint(verifier.request.source.model):
        return []
    progress.step("Testing the guards and checks")
    is_ours = origin == "edited" or any(map(is_own, verifier.model.graph))
    try:
        untested = Audit(bench, verifier.shipped, regions, is_ours=is_ours).untested()
    except DamagedSafeguard as damage:
        message, details = f"with {damage.sample.name}, {damage}", circumstances(verifier, damage.sample)
        verifier.tell(
            FIXED_DIFFERS, Problem("error", message, tuple(details), help=_REMEDY, node=damage.node)
        )
        raise StageEnd("failed", "its guards, checks or marks are damaged") from None
    if origin != "edited" and not records.listed(verifier.model):
        return []
    return [f"the fixed model was edited after `fix` wrote it, and {each}; {_REMEDY}" for each in untested]
