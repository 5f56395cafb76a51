"""Telling a sum that an exporter wrote as an overwrite of zeros from an overwrite that the author meant.

TorchScript's exporter writes `index_add` and `index_put(accumulate=True)` as
`Add(data, Scatter(zeros, ...))`, and tf2onnx writes `scatter_nd` as `ScatterND(zeros, ...)`. An author who
builds a mask gets the same nodes. The nodes around them differ, unless a tool has simplified the graph.
A simplifier also drops the Add where `data` is zeros, and then only the exporter's names are left to go by.
"""

import re
from dataclasses import dataclass

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.fact import Fact
from trtscatter.analysis.site_search import uniform_value
from trtscatter.analysis.sites import Site
from trtscatter.ir import dims
from trtscatter.ir.nodes import behind, is_from_dynamo, is_own, operator, optional_operand, producer_of
from trtscatter.ir.operators import RESHAPES, Trait, having

# tf2onnx keeps the name of TensorFlow's node, whose default is its operation, and numbers its own nodes.
_TENSORFLOW_SUM = re.compile(r"(^|/)ScatterNd(_\d+)?$")
_TENSORFLOW_OVERWRITE = re.compile(r"(^|/)(TensorScatterUpdate|SparseToDense|ScatterND__\d+)(_\d+)?$")
_TF2ONNX_ZEROS = re.compile(r"ConstantOfShape__\d+$")
# TorchScript's name for a node's result: its module, its operator, and its number among those of both.
_TRACED_NAME = re.compile(r"(?P<scope>.*/)(?P<op_type>[A-Za-z]+)(_(?P<number>\d+))?_output_0")
_ONNXSIM_CONSTANT = re.compile(r"_v_\d+")


@dataclass(frozen=True)
class LostSum:
    """A scatter that overwrites zeros where the author may have summed."""

    site: Site
    # The call that the exporter writes this way.
    call: str
    # Whether the nodes prove a sum, because no other call is exported as them.
    is_proved: bool
    # Whether the exporter also gave the index and the updates shapes that do not match.
    is_misshapen: bool = False
    # Whether so many overwrites look the same that it takes a repeated index to suspect this one.
    needs_repeats: bool = False


def lost_sums(analysis: Analysis) -> list[LostSum]:
    """Find each scatter that is, or may be, a sum, and would differ from an overwrite."""
    found = []
    for site in filter(_overwrites_zeros, analysis.sites):
        # Tools that rewrite a model keep tf2onnx's names, even where they replace the producer's.
        is_tensorflow = (
            analysis.model.producer_name == "tf2onnx" or site.node.outputs[0].name == f"{site.node.name}:0"
        )
        lost = _from_tensorflow(site) if is_tensorflow else _from_torchscript(site, analysis)
        if lost and (lost.is_misshapen if site.defect else not (site.is_sound and site.is_distinct)):
            found.append(lost)
    return found


def _overwrites_zeros(site: Site) -> bool:
    if not site.is_scatter or site.form == "cache" or site.reduction != "none" or is_own(site.node):
        return False
    # The dynamo exporter keeps the sum, so there the author wrote this.
    return not is_from_dynamo(site.node) and _is_zero(site.facts[site.data])


def _is_zero(fact: Fact) -> bool:
    """Return whether a tensor is all zeros, even a constant too large for the analysis to have read."""
    return bool(fact.uniform == 0) or (fact.tensor is not None and not fact.tensor.numpy().any())


def _from_tensorflow(site: Site) -> LostSum | None:
    """Recognise `tf.scatter_nd`, whose zeros are a ConstantOfShape; `tf.zeros` is an Expand or a constant."""
    name, zeros = site.node.name or "", producer_of(site.data, "ConstantOfShape")
    if site.form != "nd" or _TENSORFLOW_OVERWRITE.search(name):
        return None
    is_proved = bool(_TENSORFLOW_SUM.search(name) or (zeros and _TF2ONNX_ZEROS.match(zeros.name or "")))
    is_zeros_like = zeros is not None and "zeros_like" in (zeros.name or "")
    if not is_proved and (is_zeros_like or producer_of(site.data, "Expand")):
        return None
    return LostSum(site, "tf.scatter_nd", is_proved)


def _from_torchscript(site: Site, analysis: Analysis) -> LostSum | None:
    if (added_to := _added_to(site)) is None:
        return _without_its_add(site, analysis)
    if site.form == "nd":
        return LostSum(site, "index_put(accumulate=True)", _is_accumulating_put(site, added_to))
    return _index_add(site) or LostSum(site, "index_add or scatter_add", is_proved=False)


def _without_its_add(site: Site, analysis: Analysis) -> LostSum | None:
    """Recognise a sum into zeros after a simplifier has removed the Add."""
    call = "index_put(accumulate=True)" if site.form == "nd" else "index_add"
    # onnxslim gives the name of a node that it removes to the tensor before it.
    if (result := _traced_name(site.node.outputs[0])) and result["op_type"] == "Add":
        return LostSum(site, call, is_proved=False)
    # The exporter makes its zeros in the scatter's module, and those of `index_put` from a shape.
    zeros, makers = _traced_name(site.data), ["ConstantOfShape", *["Constant"] * (site.form != "nd")]
    if not zeros or zeros["op_type"] not in makers or not (site.node.name or "").startswith(zeros["scope"]):
        return None
    # Only the Add of a constant is removed. Equal updates are a mask more often than a count.
    if site.facts[site.data].tensor is None or uniform_value(site.facts[site.updates]) is not None:
        return None
    if site.form != "nd" and not _is_vector(site):
        return None
    if site.form != "nd" and _lacks_expand_of_updates(site, analysis):
        return LostSum(site, call, is_proved=False)
    return (
        LostSum(site, call, is_proved=False, needs_repeats=True) if _is_simplified(analysis.model) else None
    )


def _traced_name(value: ir.Value | None) -> re.Match[str] | None:
    return _TRACED_NAME.fullmatch(value.name or "") if value is not None else None


def _is_simplified(model: ir.Model) -> bool:
    """Return whether a tool has made weights of the results of nodes, as folding constants does."""
    return any(
        _TRACED_NAME.fullmatch(name) or _ONNXSIM_CONSTANT.fullmatch(name) for name in model.graph.initializers
    )


def _is_vector(site: Site) -> bool:
    """Return whether the index only repeats a vector, as that of an `index_add` does."""
    return site.index is not None and site.facts[behind(site.index, "Expand", *RESHAPES)].rank == 1


def _lacks_expand_of_updates(site: Site, analysis: Analysis) -> bool:
    """Return whether the names skip the needless Expand that `index_add` has before its index's."""
    name, spread = _traced_name(site.index), _made_by(site.index, "Expand")
    if not name or not spread or not name["number"] or name["op_type"] != "Expand":
        return False
    # The exporter expands to a Shape, and an author's `expand` to a Where, if a tool has left that name.
    if (shape := _traced_name(optional_operand(spread, 1))) and shape["op_type"] != "Shape":
        return False
    number = int(name["number"]) - 1
    before = f"{name['scope']}Expand_{number}" if number else f"{name['scope']}Expand"
    is_folded = spread.graph is not None and f"{before}_output_0" in spread.graph.initializers
    return not is_folded and all(node.name != before for node in analysis.nodes_of("Expand"))


def _added_to(site: Site) -> ir.Value | None:
    """Return `data` of `Add(data, scatter)`. The exporter's zeros have the very shape of that tensor."""
    result = site.node.outputs[0]
    readers = [use for use in result.uses() if operator(use.node) not in having(Trait.MEASURES)]
    if [operator(use.node) for use in readers] != ["Add"] or result.is_graph_output():
        return None
    other = optional_operand(readers[0].node, 1 - readers[0].idx)
    own, theirs = site.facts[site.data].shape, site.facts[other].shape
    if own is None or theirs is None:
        return other
    is_broadcast = len(own) != len(theirs) or any(
        dims.is_static(pair) and pair[0] != pair[1] for pair in zip(own, theirs, strict=True)
    )
    return None if is_broadcast else other


def _index_add(site: Site) -> LostSum | None:
    """Recognise the Expand of the updates to the data's shape with a 1 on the scatter axis.

    ONNX's Expand keeps the longer of two sizes, so that node changes nothing. PyTorch's own `expand` cannot
    shrink an axis to 1, and its -1 is exported as a Where.
    """
    expand, spread = _made_by(site.updates, "Expand"), _made_by(site.index, "Expand")
    rank, axis = site.facts[site.data].rank, site.written_axis
    if not expand or not spread or not rank or not isinstance(axis, int) or not -rank <= axis < rank:
        return None
    source, shape = site.facts[expand.inputs[0]], optional_operand(expand, 1)
    if shape is None or operator(shape.producer()) not in ("", "Constant", "Shape") or source.rank != rank:
        return None
    if "Where" in (shape.name or ""):  # A tool that folds constants keeps their names.
        return None
    # The exporter forgets to count a negative dim from the end, and adds too many axes to the index.
    if axis < 0 and site.facts[site.index].rank == rank - axis:
        return LostSum(site, "index_add", is_proved=True, is_misshapen=True)
    sizes = site.facts[shape].elements
    if sizes is None or sizes.shape != (rank,) or not dims.at_most(sizes[axis], 1):
        return None
    if not _is_spread_over(spread, site):
        return None
    # The exporter also shrinks to 1 each axis of a constant along which all values are equal.
    if source.tensor is not None and source.sizes[axis] == 1:
        return LostSum(site, "index_add", is_proved=True, is_misshapen=True)
    is_broadcast = any(
        have == 1 and not dims.at_most(want, 1) for have, want in zip(source.sizes, sizes, strict=True)
    )
    return None if is_broadcast and source.tensor is None else LostSum(site, "index_add", is_proved=True)


def _is_spread_over(expand: ir.Node, site: Site) -> bool:
    """Return whether the index is expanded to the whole shape of the updates, as `expand_as` does."""
    shape = optional_operand(expand, 1)
    sizes = site.facts[shape].ints()
    return _measured(shape) is site.updates or (sizes is not None and tuple(sizes) == site.updates_shape)


def _is_accumulating_put(site: Site, added_to: ir.Value) -> bool:
    """Return whether the updates were reshaped for `added_to`, and not for the zeros.

    `index_put` reshapes them to the index's shape and the last axes of the tensor that it was called on.
    """
    zeros = producer_of(site.data, "ConstantOfShape")
    reshape = _made_by(site.updates and behind(site.updates, "Cast"), "Reshape")
    if not zeros or not reshape or len(site.data.uses()) != 1:
        return False
    if site.facts[added_to].tensor is not None:
        # The exporter has folded the shape of a constant. It would have folded an author's zeros too.
        return site.facts[zeros.inputs[0]].tensor is not None
    if (concat := _made_by(optional_operand(reshape, 1), "Concat")) is None or len(concat.inputs) != 2:
        return False
    last_axes = _made_by(concat.inputs[1], "Slice")
    return last_axes is not None and _measured(last_axes.inputs[0]) is added_to


def _measured(shape: ir.Value | None) -> ir.Value | None:
    """Return the tensor whose shape this is."""
    node = _made_by(shape, "Shape")
    return optional_operand(node, 0) if node else None


def _made_by(value: ir.Value | None, op_type: str) -> ir.Node | None:
    """Like `producer_of`, for an operand that an invalid node may lack."""
    return None if value is None else producer_of(value, op_type)
