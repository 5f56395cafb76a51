"""What a traced PyTorch module assumed about its sizes, where only a comparison can tell if it matters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from trtscatter.profiles.profile import InputSizes, Shape


@dataclass(frozen=True)
class SizeCondition:
    """An assumption of one of PyTorch's own operations. Most only choose a memory layout."""

    # In Python, with the user's names: "x.shape[0] != 1". It is also the message of its check.
    text: str
    # A few shapes inside the profile at which it is false.
    breaking: list[InputSizes]
    # Whether it is false for inputs of these shapes.
    is_broken_by: Callable[[Mapping[str, Shape]], bool]
    # PyTorch takes no size for 1 and records nothing of that, although `squeeze()` and others depend on it.
    # Such a condition has no check.
    is_unrecorded: bool = False
