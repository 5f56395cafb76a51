"""Guards on input sizes from a PyTorch trace. Only a comparison can tell whether breaking one matters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from trtscatter.profiles.profile import InputSizes, Shape


@dataclass(frozen=True)
class SizeCondition:
    """A size guard that one of PyTorch's own operations added. Most only choose a memory layout."""

    # The condition in Python, with the user's names: "x.shape[0] != 1". Also the message of its check.
    text: str
    # A few sets of input shapes inside the profile at which the condition is false.
    breaking: list[InputSizes]
    # Whether the condition is false for inputs of the given shapes.
    is_broken_by: Callable[[Mapping[str, Shape]], bool]
    # True for PyTorch's silent assumption that a dynamic size is not 1, which `squeeze()` and others depend
    # on. The trace records no guard for it, and the model gets no check.
    is_unrecorded: bool = False
