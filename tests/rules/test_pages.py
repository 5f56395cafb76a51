"""The generated part of docs/findings.md and docs/targets.md, which follows the marker in each."""

import inspect
from pathlib import Path

from tests.support.generated import assert_current
from trtscatter.rules.catalogue import all_rules
from trtscatter.target_table import TABLE

HERE = Path(__file__).parent
DOCS = HERE.parents[1] / "docs"
MARKER = "<!-- scripts/regenerate writes everything below this line. -->\n"
WORDS = {True: "yes", False: "no", None: "not known", "nvidia_plugin": "NVIDIA's plugin"}


def assert_page(name, parts):
    head, marker, _ = (DOCS / name).read_text(encoding="utf-8").partition(MARKER)
    assert marker
    assert_current(DOCS / name, head + marker + "\n" + "\n".join(parts) + "\n")


def test_findings_page_is_current():
    rules = sorted(all_rules(), key=lambda rule: rule.code)
    parts = ["| Code | Finding |", "| --- | --- |"]
    parts += [f"| [{rule.code}](#{rule.code.lower()}) | {rule.title} |" for rule in rules]
    for rule in rules:
        snapshot = HERE / "snapshots" / f"{rule.code}.txt"
        title = rule.title[0].upper() + rule.title[1:]
        parts += [f"\n### {rule.code}\n", f"**{title}.** {inspect.cleandoc(rule.explanation).strip()}"]
        parts.append(f"\n```text\n{snapshot.read_text(encoding='utf-8')}```")
    assert_page("findings.md", parts)


def cell(entry, earlier=None):
    value = entry.value
    if not isinstance(value, frozenset):
        words = WORDS.get(value, value)
    elif earlier and value == earlier:
        words = "the same"
    elif earlier and value > earlier:
        words = "also " + ", ".join(sorted(value - earlier))
    else:
        words = ", ".join(sorted(value)) or "none"
    return f"{words} *({entry.evidence})*"


def test_targets_page_is_current():
    parts = [
        "| Behaviour | Standard TensorRT, from each release on | TensorRT-RTX 1.7 |",
        "| --- | --- | --- |",
    ]
    for behaviour in TABLE.values():
        cells, earlier = [], None
        for (major, minor), entry in behaviour.standard.items():
            cells.append(f"**{major}.{minor}**: {cell(entry, earlier)}")
            earlier = entry.value
        parts.append(f"| {behaviour.question} | {'<br>'.join(cells)} | {cell(behaviour.rtx, earlier)} |")
    assert_page("targets.md", parts)
