"""A limit: one thing that some releases of TensorRT refuse or misread, with how that is known."""

import enum
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from trtscatter.legality.use import Use
from trtscatter.target import Target, parse_target
from trtscatter.target_table import NEWEST, PARSER_READ_TO, RELEASES

Version = tuple[int, int]
# The source of a limit that was seen in the builder of TensorRT-RTX, and is assumed of the others.
FROM_RTX = "inferred from TensorRT-RTX"


class Effect(enum.Enum):
    # The parser or the builder stops.
    REFUSED = "refuses"
    # The engine builds and computes something else.
    MISREAD = "misreads"
    # The same, on some inputs that the graph does not rule out and that most models never see.
    DOUBTFUL = "may miscompute"
    # It is refused unless the builder has a plugin of that name, which the file cannot show.
    PLUGIN = "needs a plugin for"
    # The engine computes it rightly, in far more time than it needs.
    SLOW = "is slow at"
    # The parser takes it, though NVIDIA's operator list does not name it.
    UNLISTED = "does not list"


@dataclass(frozen=True)
class Releases:
    standard: frozenset[Version]
    rtx: bool

    @classmethod
    def parse(cls, text: str) -> "Releases":
        """Read words such as "8.5", "8.5-9.3", "10.8-" (to the newest), "rtx" and "all"."""
        words, versions = text.replace("all", "8.5- rtx").split(), set()
        for word in set(words) - {"rtx"}:
            first, dash, last = word.partition("-")
            low, high = _version(first), _version(last or first) if last or not dash else NEWEST
            versions |= {version for version in RELEASES if low <= version <= high}
        return cls(frozenset(versions), "rtx" in words)

    @classmethod
    def of(cls, targets: Iterable[Target]) -> "Releases":
        versions = {target.version for target in targets}
        return cls(frozenset(version for version in versions if version), None in versions)

    def __contains__(self, target: Target) -> bool:
        if target.version is None:
            return self.rtx
        return max(version for version in RELEASES if version <= target.version) in self.standard

    def __str__(self) -> str:
        runs: list[list[Version]] = []
        for earlier, version in zip([None, *RELEASES], RELEASES, strict=False):
            if version in self.standard:
                runs += [] if earlier in self.standard else [[]]
                runs[-1].append(version)
        spans = [" to ".join(dict.fromkeys(map(version_name, (run[0], run[-1])))) for run in runs]
        return ", ".join(spans + ["RTX"] * self.rtx)


@dataclass(frozen=True, kw_only=True)
class Limit:
    # What a `Restatement` calls it. Limits that one rewrite repairs share a name.
    name: str
    # Empty for a limit on every node.
    operators: frozenset[str]
    # Completes "TensorRT 8.6 refuses Pad ...". A condition that returns a string gives this phrase itself.
    what: str
    when: Callable[[Use], object]
    effect: Effect
    code: str
    # None if `when` asks the target's behaviours, whose table then has the releases and the evidence.
    releases: Releases | None
    source: str = ""
    # The last standard release in which the fact was read. For later ones it is inferred.
    read_to: Version = PARSER_READ_TO
    remedy: str = ""
    # The operand that the limit is about, where a rewrite needs to know.
    operand: int = 0
    # Whether only the builder minds, which first drops the nodes that no output needs.
    is_of_builder: bool = False

    def holds_for(self, target: Target) -> bool:
        return self.releases is None or target in self.releases

    def evidence(self, target: Target) -> str:
        if target.version is None:
            return "seen in TensorRT-RTX 1.7.1"
        if self.source == FROM_RTX:
            return FROM_RTX
        inferred = f"; inferred for {target.name} from {version_name(self.read_to)}"
        return f"read in {self.source}" + inferred * (target.version > self.read_to)


def version_name(version: Version) -> str:
    return "{}.{}".format(*version)


def _version(text: str) -> Version:
    return parse_target(text).version or NEWEST
