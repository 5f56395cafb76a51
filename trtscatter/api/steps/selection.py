"""The options `select` and `ignore`: they decide what is reported, not what is fixed, built or compared.

The exception is `ignore` of TS317. It says how a quotient is meant to round, so the engine need not check it.
"""

import functools
import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ParamSpec

from trtscatter.findings import Finding, Report, Stage
from trtscatter.options import Settings
from trtscatter.rules.catalogue import all_rules, rules_named
from trtscatter.rules.rule import Rule

_Arguments = ParamSpec("_Arguments")


def record_rules(report: Report, findings: Sequence[Finding], settings: Settings) -> None:
    """Add the rules' findings and stage to the report. A hidden error does not fail the stage."""
    hidden = _hidden_codes(settings.select, settings.ignore)
    shown = [finding for finding in findings if finding.code not in hidden]
    errors = sum(finding.severity == "error" and not finding.repaired for finding in shown)
    repaired, ignored = 0 if errors else sum(f.repaired for f in shown), len(findings) - len(shown)
    counts = {"error" + "s" * (errors > 1): errors, "repaired": repaired, "ignored": ignored}
    reason = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    report.findings += shown
    report.stages.append(Stage(name="rules", status="failed" if errors else "passed", reason=reason))


def is_ignored(rule: Rule, settings: Settings) -> bool:
    return rule in rules_named(settings.ignore or ())


@contextmanager
def _rare_garbage_collection() -> Iterator[None]:
    """Graphs and their facts are millions of long-lived objects, which each collection walks in vain."""
    usual = gc.get_threshold()
    gc.set_threshold(usual[0] and max(usual[0], 200_000), *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def selecting(verb: Callable[_Arguments, Report]) -> Callable[_Arguments, Report]:
    """Decorate a command so that `select` and `ignore` also hide the findings of its later stages.

    A hidden error stays if no stage has failed, so that hiding it cannot change the verdict.
    """

    @functools.wraps(verb)
    def run(*args: _Arguments.args, **options: _Arguments.kwargs) -> Report:
        hidden = _hidden_codes(options.get("select"), options.get("ignore"))
        with _rare_garbage_collection():
            report = verb(*args, **options)
        has_failed_stage = any(stage.status == "failed" for stage in report.stages)
        report.findings = [
            finding
            for finding in report.findings
            if finding.code not in hidden or (finding.severity == "error" and not has_failed_stage)
        ]
        return report

    return run


def _hidden_codes(select: Any, ignore: Any) -> set[str]:
    selected = {rule.code for rule in rules_named(select or ()) or all_rules()}
    return {rule.code for rule in all_rules()} - selected | {rule.code for rule in rules_named(ignore or ())}
