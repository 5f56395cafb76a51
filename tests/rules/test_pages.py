"""The generated part of docs/findings.md and docs/targets.md, which follows the marker in each."""

import inspect
from pathlib import Path

from tests.support.generated import assert_current
from trtscatter.legality.table import LIMITS, OTHER_DOMAINS
from trtscatter.passes.restating import restatements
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
    elif earlier and value and value < earlier:
        words = "no longer " + ", ".join(sorted(earlier - value))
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
    parts += ["", "## Limits of single operators", ""]
    parts += ["| Operator | Limit | Releases | Read in | `fix` |", "| --- | --- | --- | --- | --- |"]
    parts += [limit_row(limit) for limit in (*OTHER_DOMAINS, *LIMITS) if limit.releases is not None]
    assert_page("targets.md", parts)


def limit_row(limit):
    def words(each):
        some = sorted(limit.operators.intersection(each.operators))
        return each.summary + (f" ({', '.join(some)})" if 0 < len(some) < len(limit.operators) else "")

    named = [each for each in restatements() if limit.name in each.limits]
    reaching = [
        e for e in named if not (e.operators and limit.operators) or limit.operators & set(e.operators)
    ]
    newest = max(limit.releases.standard, default=None)
    source = "" if newest is None else limit.source.replace("onnx-tensorrt's", "the")
    if newest is not None and newest > limit.read_to:
        source += ", to {}.{}".format(*limit.read_to)
    operators, repairs = ", ".join(sorted(limit.operators)) or "Any", "; or ".join(map(words, reaching))
    return (
        f"| {operators} | {limit.effect.value} one {limit.what} | {limit.releases} | {source} | {repairs} |"
    )
