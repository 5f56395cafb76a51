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
# Validates an option: takes its keyword and the user's value, and returns the value for `Settings`.
Check: TypeAlias = Callable[[str, Any], Any]


@dataclass(frozen=True)
class Option:
    """How a keyword argument appears as a command-line flag and as a setting in `pyproject.toml`.

    A flag that takes no value is a switch, and its `--no-...` form turns it off.
    """

    flags: str
    help: str
    _: KW_ONLY
    metavar: str | None = None
    choices: Sequence[str] | None = None
    # The parsers for a flag that takes one word, and for one that takes several.
    read_word: Callable[[str], Any] = str
    read_words: Callable[[list[str]], Any] | None = None
    check: Check | None = None
    # False for a file that belongs to one run: as a default, it would overwrite or judge the wrong file.
    is_setting: bool = True
    # A setting to ignore when this flag is given, because it would undo what the flag asks for.
    overrules: str | None = None

    @property
    def is_switch(self) -> bool:
        return self.metavar is None and self.choices is None

    def words(self, value: Any) -> list[str]:
        """Return the command-line words that give this option a value, which must already be checked."""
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
    """Return the `Option` of each keyword in an options type. Keywords without a flag are left out."""
    return {
        name: hint.__metadata__[0]
        for name, hint in options.__annotations__.items()
        if hasattr(hint, "__metadata__")
    }


def of_kind(kind: Any, words: str) -> Check:
    """Return a `Check` that requires an instance of `kind`, which its error describes as `words`."""

    def check(name: str, given: Any) -> Any:
        if not isinstance(given, kind):
            raise UsageError(f"{name} must be {words}, not {given!r}")
        return given

    return check


check_path = of_kind(str | os.PathLike, "a path")


def file_option(flag: str, purpose: str, metavar: str = "FILE") -> Option:
    return Option(flag, purpose, metavar=metavar, check=check_path, is_setting=False)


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


def check_workspace(_: str, given: Any) -> int:
    """Return a size in bytes, written as for trtexec or Polygraphy: 512M, 2GiB or workspace:1.5G.

    A plain number is MiB to trtexec and bytes to Polygraphy. Nobody means a TiB, so 2**20 divides the two.
    """
    size = r"(?:workspace:)?(\d{1,18}(?:\.\d+)?(?:e\+?\d{1,2})?) ?(?:([kmg])(?:i?b)?|(b))?"
    if not (match := re.fullmatch(size, str(given).strip().lower())):
        raise UsageError(f"cannot read the workspace {given!r}: write 512M, 2G or workspace:2G")
    number = float(match[1])
    unit = match[2] or match[3] or ("m" if number < 1 << 20 else "b")
    return min(int(number * 1024 ** "bkmg".index(unit)), 1 << 62)


def read_tolerances(words: Sequence[str]) -> dict[str, float]:
    """Parse tolerances in Polygraphy's syntax: `1e-3` for every output, `name:1e-3` for one."""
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
    """Normalise compute capabilities to numbers without repeats: 89, 8.9, sm89 and sm_89 all give 89."""
    words = (
        " ".join(map(str, given if isinstance(given, list | tuple) else [given])).replace(",", " ").split()
    )
    found = []
    for word in words:
        if not (match := re.fullmatch(r"(?:sm_?)?(\d{1,2})\.?(\d)", word.lower())):
            raise UsageError(f"cannot read the compute capability {word!r}: write 8.9 or 89")
        found.append(int(match[1] + match[2]))
    return tuple(dict.fromkeys(found))
