"""A good run in a few lines: what was repaired, what is assumed, what was compared, what was written."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from rich.text import Text

from trtscatter.findings import Finding, Report
from trtscatter.names import printable
from trtscatter.report.grouping import by_code
from trtscatter.report.text import ending, help_line, stage_line, tag, title, where_it_loads
from trtscatter.rules.catalogue import all_rules

_COMPARISONS = ("expected", "fixed", "engine")
# The characters that a list within a line may take before its other items are left out.
_LIST_WIDTH = 110
# A detail that states an assumption ends with its source line.
_ENDING_PLACE = re.compile(r"(?<=  )\S+:\d+$")

# The findings of one code and severity.
_Group = Sequence[Finding]


def render_summary(report: Report, max_lines: int) -> Text:
    """Render a report that is ok. Its findings are folded as far as `max_lines` demands."""
    outcome = [
        *_rewrites(report),
        *(stage_line(stage) for stage in report.stages if stage.name in _COMPARISONS),
        *_written(report),
        *ending(report),
    ]
    heading = Text.assemble(title(report), (" (--verbose has the rest)", "dim"))
    return Text("\n").join([heading, *_findings(report.findings, max_lines - 1 - len(outcome)), *outcome])


def _findings(findings: Iterable[Finding], room: int) -> list[Text]:
    """Share out the lines: one for the repairs, then to what is assumed, each repair, details and advice."""
    groups = by_code(findings)
    repaired = [group for group in groups if group[0].repaired]
    assumed = [group for group in groups if not group[0].repaired]
    spare = room - bool(repaired) - len(assumed)
    if room < 2:
        return _fitted([*repaired, *assumed], 1)
    if spare < 0:
        return [*_fitted(repaired, 1), *_fitted(assumed, room - bool(repaired))]

    blocks = [[_folded(group)] for group in assumed]
    for block, group in zip(blocks, assumed, strict=True):
        if 1 < len(statements := _statements(group)) <= spare + 1:
            block[:] = [Text.assemble(tag(each), ": ", _sentence(each), _at([each])) for each in statements]
            spare -= len(block) - 1
    repairs = _fitted(repaired, spare + 1)
    spare -= len(repairs) - bool(repaired)
    for block, (first, *others) in zip(blocks, assumed, strict=True):
        if spare and not others and _located(first.details):
            block[:] = _with_details(first, spare)
            spare -= len(block) - 1
    for block, (first, *_) in zip(blocks, assumed, strict=True):
        if spare and first.severity == "warning" and first.help:
            block.append(help_line(first))
            spare -= 1
    return [*repairs, *(line for block in blocks for line in block)]


def _statements(group: _Group) -> list[Finding]:
    """Return the findings if each is about a line of the module, and so no repeat of another for a node."""
    return list(group) if all(each.source and not each.node for each in group) else []


def _located(details: Sequence[str]) -> list[str]:
    """Return the source lines that these details end with."""
    return list(dict.fromkeys(found[0] for found in map(_ENDING_PLACE.search, details) if found))


def _with_details(finding: Finding, room: int) -> list[Text]:
    """Give each detail a line below the finding. The last line that there is room for takes the rest."""
    head = Text.assemble(tag(finding), ": ", _sentence(replace(finding, details=())))
    own, rest = finding.details[: room - 1], finding.details[room - 1 :]
    return [head, *(Text(f"  {printable(line)}") for line in (*own, _details(rest)) if line)]


def _details(details: Sequence[str]) -> str:
    """List the details in a line. Of those that do not fit, the source lines are kept."""
    listed = _listed(details) if details else ""
    places = _located([detail for detail in details if detail not in listed])
    return f"{listed} at {_listed(places, ', ')}" if places else listed


def _fitted(groups: Sequence[_Group], room: int) -> list[Text]:
    """Give each group a line. If they are too many, the last line names the rest."""
    if len(groups) <= room:
        return [_folded(group) for group in groups]
    whole = max(room - 1, 0)
    return [*map(_folded, groups[:whole]), Text("; ").join(map(_named, groups[whole:]))]


def _folded(group: _Group) -> Text:
    more = f" (and {len(group) - 1} more)" if len(group) > 1 else ""
    return Text.assemble(tag(group[0]), ": ", _sentence(group[0]), more, _at(group))


def _named(group: _Group) -> Text:
    name = next((rule.title for rule in all_rules() if rule.code == group[0].code), "")
    count = f" ({len(group)})" if len(group) > 1 else ""
    return Text.assemble(tag(group[0]), f": {name}{count}", _at(_statements(group)))


def _sentence(finding: Finding) -> str:
    # The details of a note on one node are left to the whole report.
    is_brief = finding.repaired or (finding.severity == "note" and finding.node)
    is_detailed = finding.details and not is_brief
    return printable(f"{finding.message}: {_details(finding.details)}" if is_detailed else finding.message)


def _at(group: _Group) -> Text:
    """Return the findings' source lines, or else the first one's node."""
    lines: dict[str, dict[int, None]] = {}
    for source in filter(None, (each.source for each in group)):
        lines.setdefault(source.file.rpartition("site-packages/")[2], {})[source.line] = None
    places = [f"{file}:{line}" for file, numbers in lines.items() for line in numbers]
    if group and group[0].node and not places:
        places = [f"node {group[0].node}"]
    if group and not group[0].node and all(place in _sentence(group[0]) for place in places):
        return Text()
    shown = places[:1] if group and group[0].node else places
    return Text.assemble(("  --> ", "blue"), printable(_listed(shown, ", "))) if shown else Text()


def _listed(items: Sequence[str], separator: str = "; ") -> str:
    count = max(n for n in range(1, min(len(items), 20) + 1) if n == 1 or _fits(items[:n]))
    return separator.join([*items[:count], *["..."] * (count < len(items))])


def _fits(items: Sequence[str]) -> bool:
    return sum(map(len, items)) <= _LIST_WIDTH


def _rewrites(report: Report) -> list[Text]:
    counts = Counter(rewrite.summary for rewrite in report.rewrites)
    if not (total := counts.total()):
        return []
    ways = [f"{summary} ({count})" if len(counts) > 1 else summary for summary, count in counts.most_common()]
    return [Text(printable(f"rewrote {total} node{'s' * (total > 1)}: {_listed(ways)}"))]


def _written(report: Report) -> list[Text]:
    engine = "" if report.engine is None else f"; the engine {where_it_loads(report.engine)}"
    return [Text(printable(f"wrote {', '.join(map(str, report.written))}{engine}"))] if report.written else []
