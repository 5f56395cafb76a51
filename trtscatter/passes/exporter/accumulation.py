"""`Add(data, Scatter(zeros, ...))`: what TorchScript's exporter makes of an accumulating write.

It is right for distinct indices and loses all but one of the others. An author can write the same
graph and mean the overwrite, so nothing in the file proves the intent.
"""

from collections.abc import Iterable

import onnx_ir as ir

from trtscatter.analysis.fact import Fact
from trtscatter.analysis.sites import Site
from trtscatter.ir.nodes import is_from_dynamo, is_own, operator
from trtscatter.ir.operators import Trait, having
from trtscatter.passes.base import PassResult, WorkingCopy, rewritten
from trtscatter.passes.opset import raise_opset

# The first opset whose scatters have a reduction.
_ACCUMULATING_OPSET = 16


def lost_accumulations(sites: Iterable[Site]) -> list[Site]:
    return [site for site in sites if site.is_sound and _may_have_lost_its_sum(site)]


def restore_sums(copy: WorkingCopy) -> PassResult:
    if not (copy.settings.unsafe_fixes and lost_accumulations(copy.analysis.sites)):
        return PassResult()
    raise_opset(copy, _ACCUMULATING_OPSET)
    nodes = [site.node for site in lost_accumulations(copy.analysis.sites)]
    for node in nodes:
        node.attributes["reduction"] = ir.AttrString("reduction", "add")
    copy.invalidate()
    return rewritten(nodes, "accumulate", "the overwrite made a sum")


def _may_have_lost_its_sum(site: Site) -> bool:
    if not site.is_scatter or site.form == "cache" or site.reduction != "none" or is_own(site.node):
        return False
    # The dynamo exporter keeps the sum, so there the author wrote this.
    if is_from_dynamo(site.node):
        return False
    result = site.node.outputs[0]
    readers = [operator(user) for user, _ in result.uses() if operator(user) not in having(Trait.MEASURES)]
    if readers != ["Add"] or result.is_graph_output():
        return False
    return _is_zero(site.facts[site.data]) and not site.is_distinct


def _is_zero(fact: Fact) -> bool:
    """A static export holds the zeros as a constant, which may be too large for the facts to have read."""
    return bool(fact.uniform == 0) or (fact.tensor is not None and not fact.tensor.numpy().any())
