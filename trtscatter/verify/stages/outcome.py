"""Decide and record the outcome of a comparison that did not cover all that it had to."""

from trtscatter.findings import Status
from trtscatter.verify.stages.verifier import Verifier, coverage
from trtscatter.verify.trials import Trials


def record_comparison(verifier: Verifier, stage: str, outcome: tuple[Status, str]) -> None:
    """Record a comparison on the CPU. Unless --no-verify was given, a skipped one fails the command."""
    (status, reason), is_required = outcome, verifier.request.settings.verify
    if status == "skipped" and is_required and not verifier.thorough:  # `validate` has no such flag.
        reason += "; --no-verify goes on without this comparison"
    verifier.record(stage, (status, reason), is_required)


def shortfall(trials: Trials, compared: list[bool]) -> tuple[Status, str] | None:
    """Return a "skipped" outcome if the stage compared too little to pass, else None.

    It must have compared at least one set, each given set, and each corner of the profile.
    """
    corners = [refusal for refusal in trials.refused_shapes if refusal.is_corner]
    if compared and not trials.refused_given and not corners:
        return None
    refusal = next(iter([*trials.refused_given, *trials.refused_shapes]), None)
    if refusal is None:
        return "skipped", "there are no inputs to compare on; give some with --load-inputs"
    verb = "does not run" if refusal.error else "cannot be tried"
    advice = "" if trials.refused_given else "; give valid inputs with --load-inputs"
    reason = f"the original {verb} on {refusal.what}: {refusal.reason}{advice}"
    if refusal.is_corner:
        reason = f"equal on {coverage(compared, trials)} but {reason} and --no-generate, or another profile"
    return "skipped", reason
