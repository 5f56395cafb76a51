"""Raising an old model to the opset that the later passes emit, if they have anything to do."""

from trtscatter.emit.plugin_function import LOWEST_OPSET
from trtscatter.ir import marks
from trtscatter.ir.nodes import opset
from trtscatter.ir.upgrade import OLDEST_OPSET, upgraded
from trtscatter.passes.base import PassResult, Preserved, WorkingCopy
from trtscatter.passes.checks.adding import is_being_repaired
from trtscatter.passes.scatter.plugin import fits_plugin
from trtscatter.passes.scatter.rewrite import sites_to_lower


def raise_opset(copy: WorkingCopy, version: int) -> PassResult:
    if opset(copy.model) >= version:
        return PassResult()
    copy.model = upgraded(copy.model, version)
    return PassResult(preserved=Preserved.NOTHING)


def raise_for_rewrites(copy: WorkingCopy) -> PassResult:
    sites = sites_to_lower(copy)
    # Replacing another node may make a site that fits the plugin.
    if copy.settings.strategy == "plugin" and (copy.has_asked_nodes or any(map(fits_plugin, sites))):
        return raise_opset(copy, LOWEST_OPSET)
    if is_being_repaired(copy):
        return raise_opset(copy, max(OLDEST_OPSET, marks.lowest_opset(copy.model)))
    return PassResult()
