"""The exporter's tables of operators, built once. Building them takes longer than tracing a small module."""

import copy
import functools
import typing
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from onnxscript.function_libs.torch_lib.registration import default_registry
from torch._export import utils as export_utils
from torch.onnx._internal.exporter._registration import ONNXRegistry

from trtscatter.pytorch.translations.complex_moves import COMPLEX_TABLE

_build = ONNXRegistry.from_torchlib


@contextmanager
def reusing_registry() -> Iterator[None]:
    """Make the exporter reuse its tables. Enter it anew for each export, which may bring new operators."""
    # PyTorch lists all of the dispatcher's operators again for each namespace of `torch.ops`, twice a trace.
    list_once = functools.cache(export_utils._materialize_cpp_cia_ops)
    with (
        mock.patch.object(ONNXRegistry, "from_torchlib", staticmethod(_fresh_copy)),
        mock.patch.object(export_utils, "_materialize_cpp_cia_ops", list_once),
        # Each trace registers thousands of kernels, and each registration evaluates a `Callable[...]` of an
        # annotation. Only typing's `Callable` caches that.
        mock.patch.object(torch._ops, "Callable", typing.Callable),
    ):
        yield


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
    registry = _build(**options)
    # `custom_translation_table` takes only translations for real operands.
    for target, translation in COMPLEX_TABLE.items():
        registry.register_op(target, translation, is_complex=True)
    return registry
