"""Code that asks whether it is being exported, and so may give the file other steps than eager PyTorch."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from types import FunctionType
from typing import Any

import torch
from torch.utils import _pytree as pytree

from trtscatter.ir.source_lines import relative_name
from trtscatter.pytorch.eager import run_eagerly
from trtscatter.pytorch.example import Example
from trtscatter.pytorch.failures import ExportStopped
from trtscatter.pytorch.origins import origin, package

# The functions that answer False in eager PyTorch and True in an export.
_QUESTIONS = (torch.onnx.is_in_onnx_export, torch.compiler.is_compiling, torch.compiler.is_exporting)
# These libraries ask in every model, and the tests hold their sides for an export against eager PyTorch.
_TESTED_LIBRARIES = ("torch_geometric", "torchvision", "transformers")
# Two formulas for one result may differ by this share of an element, and of the median element.
_ROUNDING = 1e-4


@dataclass
class ExportSides:
    # The first line that has asked, as "file:line", or "".
    asker: str = ""

    @contextmanager
    def answering(self, answer: bool) -> Iterator[None]:
        """Give the model's code this answer in eager runs, and note where it asks.

        The functions' code is swapped, which also reaches a name that was imported with `from`.
        """

        def reply(truth: Callable[[], bool]) -> bool:
            frame: Any = sys._getframe(2)
            # Skip wrappers, such as `torch._dynamo.is_compiling` and a library's own `is_exporting`.
            while frame.f_code.co_name.lstrip("_").startswith("is_"):
                frame = frame.f_back
            if origin(frame.f_globals) == "runtime" or package(frame.f_globals) in _TESTED_LIBRARIES:
                return truth()
            self.asker = self.asker or f"{relative_name(frame.f_code.co_filename)}:{frame.f_lineno}"
            return answer or truth()

        with ExitStack() as undo:
            for question in _QUESTIONS:
                own = partial(reply, FunctionType(question.__code__, question.__globals__))
                for name, value in (("__code__", _ask.__code__), ("__defaults__", (own,))):
                    undo.callback(setattr, question, name, getattr(question, name))
                    setattr(question, name, value)
            yield

    def differ(self, module: torch.nn.Module, call: Example) -> bool:
        """Return whether the side for an export, run eagerly, fails or gives another result.

        Both runs have PyTorch's kernels, so they break ties alike, which a file need not.
        """
        results = []
        for answer in (False, True):
            try:
                with self.answering(answer):
                    results.append(pytree.tree_leaves(run_eagerly(module, call, [])))
            except ExportStopped:
                return answer
        return len(results[0]) != len(results[1]) or not all(map(_is_close, *results))


def _ask(reply: Callable[[], bool]) -> bool:
    return reply()


def _is_close(first: Any, second: Any) -> bool:
    if not (torch.is_tensor(first) and torch.is_tensor(second)):
        return first is second or (type(first) is type(second) and first == second)
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    if not first.is_floating_point() or not first.numel():
        return torch.equal(first, second)
    usual = float(first.abs().nan_to_num(0, 0).unique().median())
    return torch.allclose(first, second, rtol=_ROUNDING, atol=_ROUNDING * usual, equal_nan=True)
