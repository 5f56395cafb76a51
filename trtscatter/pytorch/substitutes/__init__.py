"""Functions that are replaced while the module is traced.

Unlike a translation, a substitute is written in PyTorch: it sees the ranges of sizes, and has a gradient.
"""

from contextlib import ExitStack
from typing import Any

from torch.overrides import TorchFunctionMode

from trtscatter.pytorch import recurrence
from trtscatter.pytorch.substitutes import (
    aliases,
    bin_counts,
    boxes,
    compressed,
    conversions,
    corner_cases,
    grouped_products,
    layers,
    order_statistics,
    promotion,
    sampling,
    scans,
    scatter_library,
    search,
    segments,
    selections,
    sizes,
)


class Substitutes(TorchFunctionMode):
    def __init__(self, grows_past_minlength: bool = False, squeezes_dynamic_axes: bool = False) -> None:
        super().__init__()
        self._table = {
            **aliases.TABLE,
            **boxes.table(),
            **grouped_products.table(),
            **layers.TABLE,
            **sizes.TABLE,
            **sizes.squeezes(squeezes_dynamic_axes),
            **bin_counts.table(grows_past_minlength),
            **compressed.TABLE,
            **corner_cases.TABLE,
            **recurrence.SUBSTITUTES,
            **order_statistics.TABLE,
            **promotion.TABLE,
            **sampling.TABLE,
            **scans.TABLE,
            **selections.TABLE,
            **search.TABLE,
            **segments.TABLE,
            **scatter_library.table(),
        }

    def __enter__(self) -> Any:
        # A Python function does not pass through `__torch_function__`, so it is patched.
        self._patches = ExitStack()
        self._patches.enter_context(boxes.whole_batched_nms())
        self._patches.enter_context(conversions.traceable_conversions())
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        self._patches.close()
        super().__exit__(*error)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._table.get(function, function)(*args, **(kwargs or {}))
