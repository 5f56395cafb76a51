"""The exporter's table of translations, built once. That takes longer than tracing a small module does."""

import copy
import functools
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import torch
from onnxscript.function_libs.torch_lib.registration import default_registry
from torch.onnx._internal.exporter._registration import ONNXRegistry

_build = ONNXRegistry.from_torchlib


def reusing_registry() -> AbstractContextManager[Any]:
    return mock.patch.object(ONNXRegistry, "from_torchlib", staticmethod(_fresh_copy))


def _fresh_copy(**options: Any) -> Any:
    """Return a copy of the cached registry, since the exporter adds the custom translations to it."""
    counts = len(torch._C._dispatch_get_all_op_names()), len(list(default_registry))
    registry = copy.copy(_built(counts, **options))
    registry.functions = {target: list(functions) for target, functions in registry.functions.items()}
    return registry


@functools.lru_cache(maxsize=4)
def _built(counts: tuple[int, int], **options: Any) -> Any:
    """Build the registry.

    `counts` is only a cache key: it changes when a library such as torchvision adds operators or
    translations.
    """
    return _build(**options)
