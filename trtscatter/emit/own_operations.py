"""How trtscatter's own operations become standard ONNX: for the target in the last passes, or for the CPU."""

from dataclasses import dataclass

import onnx_ir as ir

from trtscatter.analysis.facts import Facts
from trtscatter.emit.builder import Builder, Emitter
from trtscatter.ir.nodes import nodes_of, operator
from trtscatter.ir.tables import ByOperator
from trtscatter.options import Settings
from trtscatter.profiles.profile import Profile
from trtscatter.target import RTX


@dataclass(frozen=True, kw_only=True)
class Expansion:
    """The standard layers for one of our operations."""

    # For the report's line on a node that the exporter made.
    name: str
    summary: str
    # Builds the node's outputs for `b.target`. It cannot refuse: whoever makes the node must have asked.
    emit: Emitter
    # A cheaper form for runs on the CPU. It need not be independent of `emit`: only the exporter puts our
    # operations in a reference, and there PyTorch is the judge.
    on_cpu: Emitter | None = None


EXPANSIONS = ByOperator[Expansion]()


def own_nodes(model: ir.Model) -> list[ir.Node]:
    """Return the nodes of our own operations, which exclude checks, in order."""
    return nodes_of(model, *EXPANSIONS)


def in_standard_onnx(model: ir.Model) -> ir.Model:
    """Return a copy for the CPU with our own operations expanded, or the model itself if it has none."""
    if not own_nodes(model):
        return model
    model = model.clone()
    b = Builder(model, Facts(model, Profile()), Settings(target=RTX))
    b.rewrite(own_nodes(model), _for_the_cpu)
    return model


def _for_the_cpu(b: Builder, node: ir.Node) -> list[ir.Value]:
    expansion = EXPANSIONS[operator(node)]
    return list((expansion.on_cpu or expansion.emit)(b, node))
