"""Functions that are replaced while the module is traced.

Unlike a translation, a substitute is written in PyTorch: it sees the ranges of sizes, and has a gradient.
"""

from typing import Any

from torch.overrides import TorchFunctionMode

from trtscatter.pytorch.substitutes import aliases, scatter_library, search, segments, sizes


class Substitutes(TorchFunctionMode):
    def __init__(self, pad_outputs: bool = False) -> None:
        super().__init__()
        self._table = {
            **aliases.TABLE,
            **sizes.TABLE,
            **search.table(pad_outputs),
            **segments.TABLE,
            **scatter_library.table(),
        }

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._table.get(function, function)(*args, **(kwargs or {}))
