from collections.abc import Iterator

from trtscatter.ir import plugin
from trtscatter.rules.rule import RUN_FIX, Context, Problem, Repair, Rule


def _check(context: Context) -> Iterator[Problem]:
    model, target = context.analysis.model, context.target
    for node in plugin.plugin_nodes(model):
        if not target.takes_our_plugin:
            yield Problem("error", f"{target.title} cannot load trtscatter's plugin", node=node)
        elif node.op_identifier() in model.functions and not target.prefers_plugin_to_function:
            message = f"{target.title} takes this node's local function, not the plugin, and refuses it"
            yield Problem("error", message, repair=Repair.DONE, help=RUN_FIX, node=node)


RULE = Rule(
    code="TS117",
    title="plugin node made for another target",
    explanation="""
    The model was fixed with --strategy plugin for another TensorRT. TensorRT-RTX and releases before
    10.1 cannot load the plugin. Releases before 10.7 can, but only use it once the local function of
    the same name is removed, which lets onnxruntime run the file.
    """,
    help="fix the original model again for this target, with another --strategy",
    check=_check,
)
