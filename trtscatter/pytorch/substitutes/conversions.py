"""`Module.to()`, `.float()` and the like, called inside `forward`.

PyTorch converts a traced parameter by swapping two tensors, which fails while the tracer has a weak reference
to one. So the module just gets the converted tensors, until its own are put back after the trace.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import torch


def traceable_conversions() -> AbstractContextManager[Any]:
    apply = torch.nn.Module._apply

    def applied(module: torch.nn.Module, convert: Callable[[Any], Any], recurse: bool = True) -> Any:
        if not torch.compiler.is_exporting():
            return apply(module, convert, recurse)
        for child in module.children() if recurse else ():
            child._apply(convert)
        tables: list[dict[str, Any]] = [module._parameters, module._buffers]
        for table in tables:
            for name, tensor in table.items():
                new = None if tensor is None else convert(tensor)
                # A traced conversion that changes nothing gives an alias, which would count as new state.
                if new is not None and (new.dtype, new.device) != (tensor.dtype, tensor.device):
                    table[name] = new
        return module

    return mock.patch.object(torch.nn.Module, "_apply", applied)
