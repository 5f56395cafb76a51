"""What the fixed model says of itself: its inputs, its limits, and the plugin that it needs."""

import onnx_ir as ir

from trtscatter.emit.plugin_function import declare_plugin
from trtscatter.findings import Rewrite
from trtscatter.ir import plugin
from trtscatter.passes.base import PassResult, WorkingCopy
from trtscatter.profiles import size_limits, sorted_inputs, value_limits
from trtscatter.profiles.profile import Profile


def import_plugin(copy: WorkingCopy) -> PassResult:
    declare_plugin(copy.model, copy.settings.target)
    gone = copy.original.functions.keys() - copy.model.functions.keys()
    names = [layer.name for name, layer in plugin.LAYERS.items() if name in gone]
    return PassResult([Rewrite(node=n, lowering="plugin", summary="local function removed") for n in names])


def record_limits(model: ir.Model, profile: Profile) -> None:
    """Store the limits in the metadata, even of an unchanged model, which may be right only within them."""
    sorted_inputs.record(model, profile.sorted_inputs)
    size_limits.record(model, profile.shapes)
    value_limits.record(model, profile.value_ranges)


def settle_defaults(copy: WorkingCopy) -> PassResult:
    """Turn each input that has a default into a constant, as TensorRT and the rewrites already treat it."""
    model = copy.model
    defaults = [value for value in model.graph.inputs if value.const_value is not None]
    if not defaults or not copy.rewrites:
        return PassResult()
    for value in defaults:
        model.graph.inputs.remove(value)
    # Before IR version 4, each initializer had to be an input too.
    model.ir_version = max(model.ir_version, 4)
    others = f" and {len(defaults) - 1} more" if len(defaults) > 1 else ""
    summary = f"this input{others} had a default, which is now a constant"
    return PassResult([Rewrite(node=defaults[0].name or "", lowering="default", summary=summary)])
