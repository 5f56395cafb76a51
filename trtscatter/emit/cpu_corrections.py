"""The table of rewrites for operators that onnxruntime lacks, or computes differently from PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from trtscatter.emit.builder import Builder, Emitter, rewritten_copy
from trtscatter.ir.nodes import nodes_of, operator
from trtscatter.ir.tables import ByOperator


@dataclass(frozen=True)
class Correction:
    # Returns no values for a node that is right as it is.
    emit: Emitter
    # A test that needs no analysis, which each run on the CPU would pay for.
    may_apply: Callable[[ir.Node], bool] = lambda _: True


CORRECTIONS = ByOperator[Correction]()


def with_corrections(model: ir.Model) -> ir.Model:
    """Return a copy of the model with the corrections applied, or the model itself if it needs none."""
    return rewritten_copy(model, _emit) if any(map(_may_apply, nodes_of(model, *CORRECTIONS))) else model


def _may_apply(node: ir.Node) -> bool:
    return operator(node) in CORRECTIONS and CORRECTIONS[operator(node)].may_apply(node)


def _emit(b: Builder, node: ir.Node) -> Sequence[ir.Value]:
    return CORRECTIONS[operator(node)].emit(b, node) if _may_apply(node) else []
