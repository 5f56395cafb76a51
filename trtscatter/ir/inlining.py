"""Putting the bodies of a model's local functions in place of their calls."""

from collections.abc import Collection

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from trtscatter.errors import UsageError
from trtscatter.ir import plugin


def inline_functions(model: ir.Model, names: Collection[ir.OperatorIdentifier] | None = None) -> bool:
    """Whether there were any. A plugin node's function only stands in for the plugin, so it stays."""
    wanted = {name for name in (model.functions if names is None else names) if name[0] != plugin.DOMAIN}
    if not wanted:
        return False
    try:
        InlinePass(lambda function: function.identifier() in wanted)(model)
    except (ir.passes.PassError, ir.passes.InvariantError, ValueError) as error:
        raise UsageError(f"the model's local functions are not valid: {error.__cause__ or error}") from error
    return True
