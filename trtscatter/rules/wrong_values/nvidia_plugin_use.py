from trtscatter.analysis.sites import Site
from trtscatter.findings import Finding
from trtscatter.ir.nodes import is_own
from trtscatter.rules.rule import Context, Problem, Repair, Rule, each_site, reduction_handling

_CALLS = "runs in NVIDIA's reduction plugin"


def note_on_rewrite(site: Site) -> Finding:
    return RULE.finding(_reliance(site, is_rewritten=True))


def is_note(finding: Finding) -> bool:
    return (finding.code, finding.severity) == (RULE.code, "note")


def _reliance(site: Site, is_rewritten: bool) -> Problem:
    """What a site that runs in NVIDIA's plugin needs and assumes."""
    details = [
        "Call init_libnvinfer_plugins before the engine is parsed or loaded. It sums in no fixed order."
    ]
    if not is_rewritten and site.is_sound and not site.is_in_range:
        details.append(
            "It checks no bounds: in a model without checks (TS210), a bad index may write anywhere."
        )
    message = f"the {'replacement' if is_rewritten else 'reduction'} of {site.label} {_CALLS}"
    return Problem("note", message, tuple(details), node=site.node)


@each_site
def _check(site: Site, context: Context) -> Problem | None:
    settings = context.settings
    if site.defect or reduction_handling(site, context.target) != "nvidia_plugin":
        return None
    if not settings.deterministic and settings.strategy not in ("native", "plugin"):
        return _reliance(site, is_own(site.node))
    flag = "--deterministic" if settings.deterministic else f"--strategy {settings.strategy}"
    message = f"the reduction of {site.label} {_CALLS}, which {flag} rules out"
    return Problem("error", message, repair=Repair.SITE)


RULE = Rule(
    code="TS305",
    title="runs in NVIDIA's reduction plugin",
    explanation="""
    From 10.0, standard TensorRT computes ScatterElements with a reduction in a plugin that ships
    with it, and the `builtin` strategy makes use of that. A program that has not initialised
    NVIDIA's plugins fails with "ScatterReduction plugin was not found". The plugin uses atomics, so
    the last bits of a float sum differ from run to run.
    """,
    help="`trtscatter fix --strategy native` or --deterministic uses standard layers only",
    check=_check,
)
