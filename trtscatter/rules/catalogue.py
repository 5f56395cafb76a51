"""All rules, and finding them by the codes that a user types."""

import difflib
import functools
import re
from collections.abc import Sequence

from trtscatter.errors import UsageError
from trtscatter.ir.tables import instances_in, modules_of
from trtscatter.rules.rule import Rule


@functools.cache
def all_rules() -> tuple[Rule, ...]:
    """Return each `Rule` that a file in this package or in `trtscatter.operations` defines, by code."""
    rules = instances_in([*modules_of(), *modules_of(__package__)], Rule)
    return tuple(sorted(rules, key=lambda rule: rule.code))


def rules_named(given: str | Sequence[str]) -> list[Rule]:
    """Return the rules for codes such as TS201 or prefixes such as TS2. Case and commas are ignored."""
    words = " ".join(map(str, given if isinstance(given, list | tuple | set | frozenset) else [given]))
    found = {rule.code: rule for word in words.replace(",", " ").split() for rule in _matching(word)}
    return [found[code] for code in sorted(found)]


def _matching(word: str) -> list[Rule]:
    # Accept a code as copied from a report, `error[TS201]:`, or without its letters.
    code = re.sub(r"^(\w*\[)?(TS)?|\]:?$", "", word.upper())
    start = "TS" if code == "ALL" else f"TS{code}"
    if found := [rule for rule in all_rules() if rule.code.startswith(start)]:
        return found
    close = difflib.get_close_matches(start, [rule.code for rule in all_rules()], 1, cutoff=0.85)
    guess = f"did you mean {close[0]}? " if close else ""
    raise UsageError(f"unknown code {word!r}; {guess}`trtscatter explain` lists them all")
