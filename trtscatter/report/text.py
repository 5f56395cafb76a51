"""A report for people, laid out like a compiler's."""

from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from trtscatter.findings import Engine, Finding, Report, Stage
from trtscatter.names import printable, shell_word
from trtscatter.report.grouping import grouped

_PLACES_SHOWN = 3
_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan", "repaired": "green"}
_STATUS_COLOURS = {"passed": "green", "failed": "red", "skipped": "yellow"}


def render_text(report: Report) -> Text:
    lines = [title(report), Text()]
    for group in grouped(report.findings):
        lines += [*_finding(group[0]), *_others(group[1:]), Text()]
    for summary, count in Counter(rewrite.summary for rewrite in report.rewrites).items():
        lines.append(Text(f"rewrote {count} node{'s' * (count > 1)}: {summary}"))
    lines += map(stage_line, report.stages)
    lines += [Text(printable(f"wrote {path}")) for path in report.written]
    if report.engine is not None:
        about = (f"the engine {where_it_loads(report.engine)}", *_cost(report.engine))
        lines += [Text(printable(line)) for line in about]
    for line in lines:
        line.rstrip()
    return Text("\n").join([*lines, *ending(report)])


def title(report: Report) -> Text:
    return Text(printable(f"{report.model} for target {report.target}"), "bold")


def stage_line(stage: Stage) -> Text:
    status = (f"{stage.status:8}", _STATUS_COLOURS[stage.status])
    return Text.assemble(f"{stage.name:9}", status, printable(stage.reason))


def tag(finding: Finding) -> Text:
    """Return the finding's kind and code, as in `note[TS210]`."""
    kind = "repaired" if finding.repaired else finding.severity
    return Text(f"{kind}[{finding.code}]", f"bold {_COLOURS[kind]}")


def help_line(finding: Finding) -> Text:
    return Text.assemble(("  help: ", "cyan"), printable(finding.help))


def ending(report: Report) -> list[Text]:
    """Return the verdict, and then the trtexec command on a line of its own, ready to be pasted."""
    lines = [_verdict(report)]
    if report.trtexec_notes:
        lines.append(Text(printable(f"# {'; '.join(report.trtexec_notes)}"), "yellow"))
    if report.trtexec is not None:
        lines.append(Text(" ".join(map(shell_word, report.trtexec))))
    return lines


def _finding(finding: Finding) -> Iterator[Text]:
    yield Text.assemble(tag(finding), (f": {printable(finding.message)}", "bold"))
    places = []
    if finding.source is not None:
        places.append(f"{finding.source.file}:{finding.source.line}  {finding.source.code}".rstrip())
    if finding.node is not None:
        places.append(
            f"node {finding.node}" + (f" in {finding.scope}" if finding.scope and not finding.source else "")
        )
    for place in places:
        yield Text.assemble(("  --> ", "blue"), printable(place))
    if not finding.repaired:
        yield from (Text(f"  {printable(detail)}") for detail in finding.details)
        if finding.help:
            yield help_line(finding)


def _others(findings: list[Finding]) -> Iterator[Text]:
    """Yield a line that lists a group's other nodes, one per source line, as the places to edit."""
    if not findings:
        return
    by_line = {finding.source or finding.node: finding for finding in reversed(findings)}
    shown = [finding for finding in findings if by_line[finding.source or finding.node] is finding]
    places = [_place(finding) for finding in shown[:_PLACES_SHOWN]]
    rest = ", ..." if len(places) < len(findings) else ""
    count = f"{len(findings)} more {'node' if findings[0].node else 'line'}{'s' * (len(findings) > 1)}"
    yield Text.assemble((f"  the same at {count}: ", "blue"), printable(", ".join(places) + rest))


def _place(finding: Finding) -> str:
    line = f"{finding.source.file}:{finding.source.line}" if finding.source else ""
    return f"{finding.node} ({line})" if finding.node and line else finding.node or line


def where_it_loads(engine: Engine) -> str:
    if engine.compute_capabilities:
        cards = "SM " + ", ".join(map(str, engine.compute_capabilities))
    else:
        cards = (
            "RTX cards from Ampere on" if engine.runtime == "TensorRT-RTX" else "this machine's kind of GPU"
        )
    return f"loads only in the {engine.runtime} {engine.version} runtime, on {cards}"


def _cost(engine: Engine) -> Iterator[str]:
    counts = [] if engine.kernels is None else [f"has {_kernels(engine.kernels)}"]
    if engine.scratch_bytes is not None:
        counts.append(f"needs {engine.scratch_bytes / 1e6:.1f} MB of scratch memory")
    if counts:
        yield f"it {' and '.join(counts)}"
    if (site := engine.largest_site) is not None:
        place = "" if site.source is None else f" ({site.source.file}:{site.source.line})"
        kernels = "" if site.kernels is None else f", in {_kernels(site.kernels)}"
        yield (
            f"  the node that stores the most is {site.node}{place}: "
            f"an estimated {site.estimated_scratch_bytes / 1e6:.1f} MB{kernels}"
        )
        if site.remedies:
            yield f"  to shrink it: {'; '.join(site.remedies)}"
    if engine.median_seconds is not None:
        yield f"its median time at the opt shapes on this GPU is {engine.median_seconds * 1e3:.3f} ms"


def _kernels(count: int) -> str:
    return f"{count} kernel{'s' * (count != 1)}"


def _verdict(report: Report) -> Text:
    word, colour = {0: ("ok", "green"), 1: ("failed", "red"), 3: ("incomplete", "yellow")}[report.exit_code]
    skipped = [stage.name for stage in report.stages if stage.status == "skipped"]
    return Text.assemble((word, f"bold {colour}"), f"; did not run: {', '.join(skipped)}" if skipped else "")
