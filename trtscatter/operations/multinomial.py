"""ONNX's Multinomial, which no TensorRT has, as a scan of the probabilities, a uniform draw and a search."""

import re

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.fact import Fact, Inputs, Interval
from trtscatter.analysis.transfer import PROPERTIES, Properties
from trtscatter.emit.builder import FLOAT, INT32, INT64, Builder
from trtscatter.emit.element_types import type_obstacle
from trtscatter.ir.nodes import FX_CALL, OWN_MARK, attribute, label, operand, optional_operand
from trtscatter.ir.operators import Trait, declare
from trtscatter.operations.scan import SCAN
from trtscatter.operations.search import SEARCH
from trtscatter.options import Settings
from trtscatter.passes.padding.padded import Padded
from trtscatter.passes.padding.step import PADDING, Step
from trtscatter.passes.replacement import Matches, Moment, Replacement

MULTINOMIAL = declare("Multinomial", Trait.RANDOM)
# What a uniform draw of 0 is raised to, since 0 would name the first class even if that is impossible.
LEAST_SHARE = 2.0**-64


@PROPERTIES.of(MULTINOMIAL)
def _properties(node: ir.Node, inputs: Inputs, position: int, output: Fact) -> Properties:
    return Properties(Interval(0, inputs[0].sizes[1] - 1)) if inputs[0].rank == 2 else Properties()


@PADDING.of("RandomUniformLike", "RandomNormalLike")
def _padded_noise(s: Step) -> list[Padded]:
    like = s.input(0)
    (noise,) = s.copy([like.value])
    return [Padded(noise, like.shape)]


def _match(analysis: Analysis, settings: Settings) -> Matches:
    found: dict[ir.Node, str | None] = {}
    for node in analysis.nodes_of(MULTINOMIAL):
        logits = analysis.facts[optional_operand(node, 0)]
        misfit = None if logits.rank == 2 else "its input does not have two axes"
        found[node] = type_obstacle(logits, settings.target) or misfit or _lost_distinctness(node)
    return found


def _lost_distinctness(node: ir.Node) -> str | None:
    """Return an obstacle if the dynamo exporter has dropped `replacement=False`."""
    _, is_pytorchs, arguments = node.metadata_props.get(FX_CALL, "").partition("aten.multinomial.default]")
    if not is_pytorchs or attribute(node, "sample_size", 1) == 1 or re.search(r"\bTrue\b", arguments):
        return None
    return "PyTorch drew without replacement, which its exporter has lost and `trtscatter export` keeps"


def _logits(b: Builder, node: ir.Node) -> ir.Value:
    """Emit the logits in float32. As in onnxruntime, a class whose logit is not finite is impossible."""
    logits = b.cast(operand(node, 0), FLOAT)
    return b.op("Where", b.op("Less", logits, np.inf), logits, -np.inf)


def _search(b: Builder, node: ir.Node, bounds: ir.Value) -> ir.Value:
    """Emit the class of each sample: the first whose upper bound reaches a uniform share of the total."""
    total = b.slice(bounds, 1, -1)
    b.check(b.op("Greater", total, 0), f"each row of {label(node)} has a probability above zero")
    like = b.expand(total, (1, attribute(node, "sample_size", 1)))
    seed = {name: value for name, value in node.attributes.items() if name == "seed"}
    (uniform,) = b.node("RandomUniformLike", [like], seed, [FLOAT], salt=node)
    # Without our mark the draw counts as the user's, so a comparison gives both sides the same numbers.
    if (draw := uniform.producer()) is not None:
        draw.name = (draw.name or "").replace(OWN_MARK, "/draw/")
    wanted = b.op("Mul", b.op("Max", uniform, LEAST_SHARE), total)
    (found,) = b.node(SEARCH, [bounds, wanted], {"right": 0}, [INT64])
    return b.op("Min", found, b.facts[node.inputs[0]].sizes[1] - 1)


def _as_asked(b: Builder, node: ir.Node, drawn: ir.Value) -> list[ir.Value]:
    return [b.cast(drawn, ir.DataType(attribute(node, "dtype", INT32)))]


def _emit(b: Builder, node: ir.Node) -> list[ir.Value]:
    logits = _logits(b, node)
    weights = b.op("Softmax", logits, axis=1)
    (bounds,) = b.node(SCAN, [weights], {"axis": 1, "reduction": "add"}, [FLOAT])
    drawn = _search(b, node, bounds)
    # A scan by blocks rounds each sum in its own way, which can leave a sliver to an impossible class.
    is_possible = b.op("Greater", b.op("GatherElements", weights, drawn, axis=1), 0)
    return _as_asked(b, node, b.op("Where", is_possible, drawn, b.op("ArgMax", logits, axis=1, keepdims=1)))


def spelled_out(b: Builder, node: ir.Node) -> list[ir.Value]:
    """Emit the node for the reference: it draws what the rewrite draws, and sums by ONNX's own CumSum."""
    bounds = b.op("CumSum", b.op("Softmax", _logits(b, node), axis=1), b.constant(1))
    return _as_asked(b, node, _search(b, node, bounds))


AS_SEARCH = Replacement(
    name="draw",
    summary="a scan, a uniform draw and a search",
    moment=Moment.BEFORE_PADDING,
    operators={MULTINOMIAL},
    match=_match,
    emit=_emit,
)
