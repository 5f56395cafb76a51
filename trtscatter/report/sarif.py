"""A report as SARIF 2.1.0, for code scanning."""

import json
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

import trtscatter
from trtscatter.findings import Finding, Report, Stage
from trtscatter.names import printable
from trtscatter.rules.catalogue import all_rules
from trtscatter.rules.rule import Rule

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"


def render_sarif(report: Report) -> str:
    codes = {finding.code for finding in report.findings}
    driver = {
        "name": "trtscatter",
        "version": trtscatter.__version__,
        "rules": [_rule(rule) for rule in all_rules() if rule.code in codes],
    }
    invocation = {
        "executionSuccessful": report.exit_code != 3,
        "exitCode": report.exit_code,
        "toolExecutionNotifications": [_stage(stage) for stage in report.stages if stage.status != "passed"],
    }
    run = {
        "tool": {"driver": driver},
        "invocations": [invocation],
        "results": [_result(finding, report.model) for finding in report.findings],
        "properties": {"model": report.model, "target": report.target},
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2)


def _rule(rule: Rule) -> dict[str, Any]:
    return {
        "id": rule.code,
        "shortDescription": _message(rule.title),
        "fullDescription": _message(" ".join(rule.explanation.split())),
        "help": _message(rule.help),
    }


def _stage(stage: Stage) -> dict[str, Any]:
    level = "error" if stage.status == "failed" or stage.required else "note"
    return {"level": level, "message": _message(f"stage {stage.name} {stage.status}: {stage.reason}")}


def _result(finding: Finding, model: str) -> dict[str, Any]:
    source = finding.source
    place: dict[str, Any] = {"artifactLocation": {"uri": _uri(model if source is None else source.file)}}
    if source is not None and source.line > 0:
        place["region"] = {"startLine": source.line}
    location: dict[str, Any] = {"physicalLocation": place}
    lines = [finding.message, *finding.details]
    if finding.node is not None:
        name = f"{finding.scope}/{finding.node}" if finding.scope else finding.node
        location["logicalLocations"] = [{"name": finding.node, "fullyQualifiedName": name}]
        lines.append(f"node {finding.node}")
    lines += ["repaired"] if finding.repaired else [f"help: {finding.help}"] if finding.help else []
    return {
        "ruleId": finding.code,
        "kind": "pass" if finding.repaired else "fail",
        "level": "none" if finding.repaired else finding.severity,
        "message": _message(*lines),
        "locations": [location],
    }


def _message(*lines: str) -> dict[str, str]:
    """Return a SARIF message, escaped because `[text](target)` is a link and braces are placeholders."""
    text = "\n".join(map(printable, lines))
    if "](" in text:
        text = re.sub(r"[\[\]\\]", r"\\\g<0>", text)
    return {"text": text.replace("{", "{{").replace("}", "}}")}


def _uri(file: str) -> str:
    """Return the file's URI, relative to the working folder if it lies inside, as code scanning wants."""
    path = Path(file.replace("\\", "/"))
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    return path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))
