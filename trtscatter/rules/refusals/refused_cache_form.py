import onnx_ir as ir

from trtscatter.analysis.sites import Site
from trtscatter.ir.nodes import attribute
from trtscatter.rules.rule import RUN_FIX, Context, Problem, Repair, Rule, each_sound_site

_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


@each_sound_site
def _check(site: Site, context: Context) -> Problem | None:
    if site.form != "cache":
        return None
    if not context.target.has_tensor_scatter:
        return Problem("error", f"{context.target.title} has no TensorScatter", repair=Repair.SITE)
    main = context.analysis.model.graph
    is_in_place = (
        site.data.is_graph_input() and site.data.graph is main and site.node.outputs[0] in main.outputs
    )
    faults = {
        "is circular": attribute(site.node, "mode") == "circular",
        "is not along axis 2 of a 4-D cache": len(site.data_shape) != 4 or site.axis != 2,
        "is not of a 16- or 32-bit float type": site.dtype not in _TYPES,
        "does not turn a model input into a model output": not is_in_place,
    }
    found = [fault for fault, applies in faults.items() if applies]
    if not found:
        return None
    message = f"{context.target.title} refuses a TensorScatter that {' and '.join(found)}"
    return Problem("error", message, repair=Repair.SITE)


RULE = Rule(
    code="TS105",
    title="refused form of TensorScatter",
    explanation="""
    TensorRT maps TensorScatter to its in-place key-value cache layer, which takes only a linear
    update of a 4-D floating-point cache that is both a model input and a model output.
    Standard TensorRT has it from 10.15.
    """,
    help=RUN_FIX,
    check=_check,
)
