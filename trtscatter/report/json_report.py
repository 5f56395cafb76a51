"""A report as JSON. Within one `schema`, keys are only ever added."""

import json
from dataclasses import asdict

from trtscatter.findings import Report

SCHEMA = 1


def render_json(report: Report) -> str:
    document = {
        "schema": SCHEMA,
        "ok": report.ok,
        "model": report.model,
        "target": report.target,
        "stages": [asdict(stage) for stage in report.stages],
        "findings": [asdict(finding) for finding in report.findings],
        "rewrites": [asdict(rewrite) for rewrite in report.rewrites],
        "written": [str(path) for path in report.written],
        "engine": None if report.engine is None else asdict(report.engine),
        "trtexec": report.trtexec,
        "trtexec_notes": report.trtexec_notes,
    }
    return json.dumps(document, indent=2)
