"""What an option's declaration holds, and the checks of the values that users give."""

import math
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from trtscatter.errors import UsageError
from trtscatter.files import PathLike
from trtscatter.profiles.profile import Shape, checked_shape, checked_value_range

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

# One set of named arrays, or a file that holds some.
Data: TypeAlias = PathLike | Mapping[str, "ArrayLike"]
# Given the keyword and its value: the form in which the settings hold it.
Check: TypeAlias = Callable[[str, Any], Any]


@dataclass(frozen=True)
class Option:
    """A keyword as a flag and as a setting. A flag with no value is a switch, and `--no-...` turns it off."""

    flags: str
    help: str
    _: KW_ONLY
    metavar: str | None = None
    choices: Sequence[str] | None = None
    # For a flag that takes one word, and for one that takes several.
    read_word: Callable[[str], Any] = str
    read_words: Callable[[list[str]], Any] | None = None
    check: Check | None = None
    # A file of one run is no setting: as a default it would overwrite or judge the wrong file.
    is_setting: bool = True
    # The setting that would take back what this flag asks for.
    overrules: str | None = None

    @property
    def is_switch(self) -> bool:
        return self.metavar is None and self.choices is None

    def words(self, value: Any) -> list[str]:
        """The command line for a checked value."""
        flags = self.flags.split()
        if self.is_switch:
            return [flag for flag in flags if turns_off(flag) != bool(value)][:1]
        if isinstance(value, Mapping):
            value = [f"{name}:{_typed(item)}" if name else _typed(item) for name, item in value.items()]
        items = value if isinstance(value, list | tuple | set | frozenset) else [value]
        return [flags[0], *map(str, items)] if items else []


def turns_off(flag: str) -> bool:
    return flag.lstrip("-").startswith("no")


def _typed(item: Any) -> str:
    return f"[{','.join(map(str, item))}]" if isinstance(item, Iterable) else str(item)


def declared(options: type) -> dict[str, Option]:
    """By keyword. One that the command line lacks is left out."""
    return {
        name: hint.__metadata__[0]
        for name, hint in options.__annotations__.items()
        if hasattr(hint, "__metadata__")
    }


def of_kind(kind: Any, words: str) -> Check:
    def check(name: str, given: Any) -> Any:
        if not isinstance(given, kind):
            raise UsageError(f"{name} must be {words}, not {given!r}")
        return given

    return check


def file_option(flag: str, purpose: str, metavar: str = "FILE") -> Option:
    return Option(
        flag, purpose, metavar=metavar, check=of_kind(str | os.PathLike, "a path"), is_setting=False
    )


def check_data(name: str, given: Any) -> Sequence[Data]:
    of_kind(os.PathLike | Iterable, "a path, a dict of arrays, or a list of those")(name, given)
    return [given] if isinstance(given, str | os.PathLike | Mapping) else list(given)


def check_value_ranges(name: str, given: Any) -> dict[str, tuple[float, float]]:
    ranges = of_kind(Mapping, "a dict such as {'x': [0, 9]}")(name, given)
    return {input_name: checked_value_range(input_name, ends) for input_name, ends in ranges.items()}


def check_shapes(name: str, given: Any) -> dict[str, Shape]:
    shapes = of_kind(Mapping, "a dict such as {'x': [1, 3]}")(name, given)
    return {input_name: checked_shape(input_name, shape) for input_name, shape in shapes.items()}


def check_input_names(name: str, given: Any) -> tuple[str, ...]:
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, list | tuple | set) or not all(isinstance(each, str) for each in names):
        raise UsageError(f"{name} must be a list such as ['batch', 'edge_index[1]'], not {given!r}")
    return tuple(sorted(names) if isinstance(names, set) else names)


def check_seed(_: str, given: Any) -> int:
    if not isinstance(given, int) or given < 0:
        raise UsageError(f"the seed must be a whole number from 0 on, not {given!r}")
    return given


def read_tolerances(words: Sequence[str]) -> dict[str, float]:
    """As Polygraphy: `1e-3` for every output, `name:1e-3` for one."""
    try:
        return {
            name: float(number) for name, _, number in (word.strip(",").rpartition(":") for word in words)
        }
    except ValueError:
        raise UsageError(f"cannot read the tolerance {' '.join(words)!r}: write 1e-3 or name:1e-3") from None


def check_tolerances(name: str, given: float | Mapping[str, float]) -> dict[str, float]:
    by_output = dict(given) if isinstance(given, Mapping) else {"": given}
    for number in by_output.values():
        if not isinstance(number, numbers.Real) or not 0 <= float(number) < math.inf:
            raise UsageError(f"{name} must be a finite number from 0 on, not {number!r}")
    return by_output


def check_capabilities(_: str, given: Sequence[int | str] | int | str) -> tuple[int, ...]:
    """89, 8.9, sm89 and sm_89 are the same."""
    words = (
        " ".join(map(str, given if isinstance(given, list | tuple) else [given])).replace(",", " ").split()
    )
    found = []
    for word in words:
        if not (match := re.fullmatch(r"(?:sm_?)?(\d{1,2})\.?(\d)", word.lower())):
            raise UsageError(f"cannot read the compute capability {word!r}: write 8.9 or 89")
        found.append(int(match[1] + match[2]))
    return tuple(dict.fromkeys(found))
