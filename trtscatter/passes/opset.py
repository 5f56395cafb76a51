"""Raising an old model to the opset that the later passes emit, if they have anything to do."""

from trtscatter.emit.plugin_function import LOWEST_OPSET
from trtscatter.ir import marks
from trtscatter.ir.nodes import opset
from trtscatter.ir.upgrade import OLDEST_OPSET, upgraded
from trtscatter.passes.base import WorkingCopy
from trtscatter.passes.checks.adding import is_being_repaired
from trtscatter.passes.scatter.plugin import fits_plugin
from trtscatter.passes.scatter.rewrite import sites_to_lower


def raise_opset(copy: WorkingCopy, version: int) -> None:
    if opset(copy.model) < version:
        copy.model = upgraded(copy.model, version)
        copy.invalidate(has_untyped_tensors=True)


def raise_for_rewrites(copy: WorkingCopy) -> None:
    sites = sites_to_lower(copy)
    # Replacing another node may make a site that fits the plugin.
    if copy.settings.strategy == "plugin" and (copy.has_asked_nodes or any(map(fits_plugin, sites))):
        raise_opset(copy, LOWEST_OPSET)
    elif is_being_repaired(copy):
        raise_opset(copy, max(OLDEST_OPSET, marks.lowest_opset(copy.model)))
