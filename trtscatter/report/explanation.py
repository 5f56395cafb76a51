"""What a code means, for `trtscatter explain`."""

import inspect
import textwrap
from collections.abc import Sequence

from trtscatter.rules.rule import Rule


def render_explanations(rules: Sequence[Rule]) -> str:
    return "\n\n\n".join(
        f"{rule.code}: {rule.title}\n\n{inspect.cleandoc(rule.explanation).strip()}\n\n"
        + textwrap.fill(f"help: {rule.help}", 100, break_on_hyphens=False)
        for rule in rules
    )


def render_index(rules: Sequence[Rule]) -> str:
    return "\n".join(f"{rule.code}  {rule.title}" for rule in rules)
