"""The second half of `validate --fixed`: compare the weights, and exercise the parts that differ."""

from collections.abc import Callable, Sequence

from trtscatter import progress
from trtscatter.ir.nodes import label
from trtscatter.rules.comparisons.outputs import FIXED_DIFFERS
from trtscatter.rules.rule import Problem
from trtscatter.verify.changes.bench import Agreement, Bench
from trtscatter.verify.changes.edges import try_extremes, try_thresholds
from trtscatter.verify.changes.goals import find_goals
from trtscatter.verify.changes.parts import changed_parts, sides_of
from trtscatter.verify.changes.steering import Steering
from trtscatter.verify.changes.tables import sweep
from trtscatter.verify.changes.weights import WeightComparison
from trtscatter.verify.compare.comparison import Tolerance
from trtscatter.verify.compare.evidence import Evidence
from trtscatter.verify.compare.regions import Regions
from trtscatter.verify.inputs.samples import Sample
from trtscatter.verify.stages.loop import StageEnd
from trtscatter.verify.stages.verifier import Verifier
from trtscatter.verify.trials import Trials


def judge_changes(
    verifier: Verifier,
    regions: Regions,
    trials: Trials,
    evidence: Evidence,
    samples: Sequence[Sample],
    compare: Callable[[Sample, str | None], Agreement],
) -> list[str]:
    """Return the obstacles to a pass that lie in the differing parts. Raises `StageEnd` for a difference.

    `samples` are sets on which the models are already known to agree.
    """
    progress.step("Comparing the parts that differ")
    settings, sides = verifier.request.settings, sides_of(regions)
    parts = list(changed_parts(regions, sides))
    evidence.vouch_for(part.result for part in parts if part.is_respelling)
    weights = WeightComparison(sides, Tolerance(settings.rtol, settings.atol))
    if changed := next(filter(None, map(weights.changed, parts)), None):
        weight = changed.original
        message = f"the weight {weight.value.name!r} of {label(weight.reader)} {changed.description}"
        remedy = "make the fixed model again from this original"
        verifier.tell(FIXED_DIFFERS, Problem("error", message, help=remedy, node=weight.reader))
        raise StageEnd("failed", "its weights differ from the original's")
    bench = Bench(sides, samples, trials.generator, trials.floors, compare)
    try_thresholds(bench)
    try_extremes(bench, [part for part in parts if not part.is_ours])
    tables = dict.fromkeys(table for part in parts for table in weights.replaced_tables(part))
    obstacles = [sweep(bench, table) for table in tables]
    obstacles.append(Steering(bench, find_goals(parts, sides)).obstacle())
    return list(filter(None, obstacles))
