"""Finding a model's sites, and recovering the PyTorch operation that each was exported from."""

import re
from typing import Any

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.fact import Fact, type_limits
from trtscatter.analysis.facts import Facts
from trtscatter.analysis.site_defects import find_defect
from trtscatter.analysis.sites import FORMS, Site
from trtscatter.ir import dims
from trtscatter.ir.hoisting import enclosing, owners
from trtscatter.ir.nodes import (
    FX_CALL,
    MEAN_INCLUDES_SELF,
    attribute,
    is_own,
    nodes_of,
    operator,
    optional_operand,
    producer_of,
)
from trtscatter.ir.operators import RESHAPES

_MEAN_CALL = re.compile(
    r"aten\.scatter_reduce_?\.two\]\(args = \(.*, mean\), kwargs = \{(?P<keywords>.*)\}\)"
)
_REDUCING_NAME = re.compile(r"node_scatter_reduce(_\d+)?")
# The exporter names the last node of a call after the call, and the others after their operators.
_HELPER_NAME = re.compile(r"node_ScatterElements_\d+")


def find_sites(model: ir.Model, facts: Facts) -> list[Site]:
    """Return the model's sites in node order. A subgraph's sites follow the node that holds it."""
    sites, nodes = dict[ir.Node | None, Site](), nodes_of(model, *FORMS)
    held_by = owners(model) if any(node.graph is not model.graph for node in nodes) else {}
    for node in nodes:
        if (data := optional_operand(node, 0)) is not None and node.outputs:
            sites[node] = site = site_of(node, data, facts)
            site.enclosing = enclosing(node, held_by)
            if site.is_sound and site.is_scatter and site.form == "elements" and not is_own(node):
                _restore_mean(site)
                _absorb_fill(site, sites.get(data.producer()))
    return [site for site in sites.values() if not _only_fills(site, sites)]


def identity_of(reduction: str, dtype: ir.DataType) -> Any:
    """Return the reduction's identity element in this type."""
    if reduction in ("max", "min"):
        least, most = (-np.inf, np.inf) if dtype.is_floating_point() else type_limits(dtype)
        return least if reduction == "max" else most
    return 1 if reduction == "mul" else 0


def site_of(node: ir.Node, data: ir.Value, facts: Facts) -> Site:
    """Return the site of one node as it is written, without recovering a mean or `include_self=False`."""
    index, updates = optional_operand(node, 1), optional_operand(node, 2)
    if node.op_type == "TensorScatter":
        index, updates = updates, index
    site = Site(node, facts, data, index, updates, "none")
    site.reduction = site.written_reduction
    site.defect = find_defect(site)
    return site


def is_exported_mean(node: ir.Node) -> bool:
    """Return whether the node stands for `scatter_reduce(..., "mean")`, which is exported as an overwrite.

    Its metadata records the call. Where a tool has stripped that, its name tells: every other
    `scatter_reduce` has a reduction.
    """
    if MEAN_INCLUDES_SELF in node.metadata_props:
        return True
    if FX_CALL in node.metadata_props:
        return _MEAN_CALL.search(node.metadata_props[FX_CALL]) is not None
    is_overwrite = attribute(node, "reduction", "none") == "none"
    return is_overwrite and _REDUCING_NAME.fullmatch(node.name or "") is not None


def _restore_mean(site: Site) -> None:
    if site.reduction != "none" or not is_exported_mean(site.node):
        return
    include_self = _includes_self(site)
    is_the_fill = (
        not include_self and uniform_value(site.facts[site.updates]) == 0 and _feeds_its_twin(site.node)
    )
    if not is_the_fill:
        site.reduction, site.include_self = "mean", include_self


def _includes_self(mean: Site) -> bool:
    recorded = mean.node.metadata_props
    if MEAN_INCLUDES_SELF in recorded:
        return recorded[MEAN_INCLUDES_SELF] == str(True)
    call = _MEAN_CALL.search(recorded.get(FX_CALL, ""))
    return not _follows_a_fill(mean) if call is None else "include_self: False" not in call["keywords"]


def _follows_a_fill(site: Site) -> bool:
    """Return whether the data is the exporter's own scatter of zeros, which `include_self=False` adds."""
    fill = producer_of(site.data, "ScatterElements")
    return fill is not None and _HELPER_NAME.fullmatch(fill.name or "") is not None


def _feeds_its_twin(node: ir.Node) -> bool:
    return any(
        operator(user) == "ScatterElements" and position == 0 for user, position in node.outputs[0].uses()
    )


def _absorb_fill(site: Site, before: Site | None) -> None:
    """Merge `before` into the site if it is the clearing scatter that exports `include_self=False`."""
    if before is None or not before.is_sound or before.form != "elements" or not before.is_scatter:
        return
    if site.reduction == "none" or before.fill is not None or is_own(before.node) or before.axis != site.axis:
        return
    if site.facts[before.index].number != site.facts[site.index].number:
        return
    if before.reduction == site.reduction:
        clears = _fills_with_the_weakest_update(before, site)
    elif (value := uniform_value(site.facts[before.updates])) is None:
        return
    elif before.reduction == "none":
        clears = value == identity_of(site.reduction, site.dtype)
    else:
        is_opposite = {before.reduction, site.reduction} == {"max", "min"}
        clears = is_opposite and _is_extreme(value, site.reduction, site.dtype)
    # A mean that counts the data's own value would count the fill.
    if clears and (site.reduction != "mean" or not site.include_self):
        site.data, site.fill, site.include_self = before.data, before.node, False


def _fills_with_the_weakest_update(fill: Site, site: Site) -> bool:
    """Return whether `fill` is PyTorch Geometric's stand-in for `include_self=False` during export.

    It scatters the least update before a max, or the greatest before a min. As written that changes nothing,
    since the updates that follow beat it, so it can only be meant to clear.
    """
    weakest, source = {"max": "ReduceMin", "min": "ReduceMax"}.get(site.reduction), fill.updates
    while source is not None and (node := producer_of(source, "Add", "Cast", "Expand", *RESHAPES)):
        is_sum = node.op_type == "Add"
        if is_sum and site.facts[node.inputs[0]].uniform != 0:
            return False
        source = node.inputs[is_sum]
    reduce = None if source is None or weakest is None else producer_of(source, weakest)
    if reduce is None or dims.product(site.facts[source].shape or ()) != 1:
        return False
    return reduce.inputs[0] is site.updates and uniform_value(site.facts[fill.data]) == 0


def uniform_value(fact: Fact) -> Any:
    """Return the one value that all elements have, or None.

    A static export holds a fill as a constant, which may be too large for the analysis to have read.
    """
    if fact.uniform is not None or (array := fact.constant()) is None or not array.size:
        return fact.uniform
    return array.flat[0] if (array == array.flat[0]).all() else None


def _is_extreme(value: Any, reduction: str, dtype: ir.DataType) -> bool:
    least, most = (dtype.min, dtype.max) if dtype.is_floating_point() else type_limits(dtype)
    return bool(value <= least if reduction == "max" else value >= most)


def _only_fills(site: Site, sites: dict[ir.Node | None, Site]) -> bool:
    result = site.node.outputs[0]
    if not result.uses() or result.is_graph_output():
        return False
    return all(
        position == 0 and user in sites and sites[user].fill is site.node for user, position in result.uses()
    )
