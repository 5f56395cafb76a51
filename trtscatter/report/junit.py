"""A report as JUnit XML: a test case for each stage, and one for each error."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from trtscatter.findings import Finding, Report, Stage
from trtscatter.names import printable


def render_junit(report: Report) -> str:
    name = printable(report.model)
    suite = Element("testsuite", name=f"trtscatter: {name} for target {report.target}")
    for stage in report.stages:
        _add_stage(SubElement(suite, "testcase", classname=name, name=stage.name), stage)
    open_findings = [finding for finding in report.findings if not finding.repaired]
    for finding in open_findings:
        if finding.severity == "error":
            _add_error(suite, name, finding)
    if remarks := [_text(finding) for finding in open_findings if finding.severity != "error"]:
        SubElement(suite, "system-out").text = "\n\n".join(remarks)
    paths = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    counts = {key: str(len(suite.findall(path))) for key, path in paths.items()}
    suite.attrib.update(counts)
    root = Element("testsuites", counts)
    root.append(suite)
    indent(root)
    # ASCII with character references is right in any terminal's encoding.
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + tostring(root, "us-ascii").decode()


def _add_stage(case: Element, stage: Stage) -> None:
    reason = printable(stage.reason)
    if stage.status == "failed":
        SubElement(case, "failure", message=reason)
    elif stage.status == "skipped":
        SubElement(case, "error" if stage.required else "skipped", message=reason)
    elif reason:
        SubElement(case, "system-out").text = reason


def _add_error(suite: Element, model: str, finding: Finding) -> None:
    case = SubElement(
        suite, "testcase", classname=model, name=printable(f"{finding.code} {finding.node or ''}").strip()
    )
    if finding.source is not None:
        case.attrib.update(file=printable(finding.source.file), line=str(finding.source.line))
    SubElement(case, "failure", message=printable(finding.message), type=finding.code).text = _text(finding)


def _text(finding: Finding) -> str:
    lines = [f"{finding.severity}[{finding.code}]: {finding.message}"]
    if finding.source is not None:
        lines.append(f"  --> {finding.source.file}:{finding.source.line}  {finding.source.code}")
    if finding.node is not None:
        lines.append(f"  --> node {finding.node}")
    lines += [f"  {detail}" for detail in finding.details]
    return "\n".join(map(printable, [*lines, f"  help: {finding.help}"] if finding.help else lines))
