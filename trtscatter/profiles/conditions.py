"""Guards on input sizes from a PyTorch trace. The comparison also runs where they are broken."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

from trtscatter.profiles.profile import InputSizes, Shape

# What a trace at sizes that break a condition has shown. "harmless": the graph holds there too. "required":
# the module raises, or none could be made. "unproved": its steps differ. The engine checks the last two.
Standing: TypeAlias = Literal["harmless", "required", "unproved"]


@dataclass(frozen=True)
class SizeCondition:
    """A size guard that one of PyTorch's own operations added. Most only choose a memory layout."""

    # The condition in Python, with the user's names: "x.shape[0] != 1". Also the message of its check.
    text: str
    # A few sets of input shapes inside the profile at which the condition is false.
    breaking: list[InputSizes]
    # Whether the condition is false for inputs of the given shapes.
    is_broken_by: Callable[[Mapping[str, Shape]], bool]
    standing: Standing
