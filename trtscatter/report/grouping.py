"""Group findings that say the same about different nodes, as a model's repeated layers produce."""

import re
from collections.abc import Hashable, Iterable

from trtscatter.findings import Finding

_ORDER = ("error", "warning", "note")


def grouped(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Group the findings that differ only in their node: the gravest first, and repaired ones last."""
    groups: dict[Hashable, list[Finding]] = {}
    for finding in findings:
        texts = tuple(
            _unnamed(text, finding.node) for text in (finding.message, finding.help, *finding.details)
        )
        groups.setdefault(
            (finding.code, finding.severity, finding.repaired, not finding.node, texts), []
        ).append(finding)
    # Without a node, equal findings about one source line are one.
    merged = [
        group if group[0].node else list({finding.source: finding for finding in group}.values())
        for group in groups.values()
    ]
    return sorted(merged, key=lambda group: (group[0].repaired, _ORDER.index(group[0].severity)))


def by_code(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Merge further the groups that share their code and kind, whatever they say."""
    groups: dict[Hashable, list[Finding]] = {}
    for group in grouped(findings):
        first = group[0]
        groups.setdefault((first.code, first.repaired or first.severity), []).extend(group)
    return list(groups.values())


def _unnamed(text: str, node: str | None) -> str:
    """Remove the node's name from the text.

    A numeric name is removed only after "of ", so that it cannot hide numbers in which two findings differ.
    """
    if not node or node not in text:
        return text
    before = r"(?<=of )" if node.isdigit() else r"(?<!\w)"
    return re.sub(rf"{before}{re.escape(node)}(?!\w)", "", text)
