from collections.abc import Iterator

from trtscatter.rules.rule import Context, Problem, Rule
from trtscatter.target_table import NEWEST


def _check(context: Context) -> Iterator[Problem]:
    if context.target.is_newer_than_table:
        newest = ".".join(map(str, NEWEST))
        yield Problem("note", f"{context.target.title} is treated as {newest}, the newest in the table")


RULE = Rule(
    code="TS404",
    title="target newer than the table",
    explanation="""
    The rules assume that a later release behaves as the newest one that they know. It may take a
    node that they refuse, or have faults of its own.
    """,
    help="upgrade trtscatter, and validate the engine",
    check=_check,
)
