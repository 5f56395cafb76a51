"""Any scatter as one node of this project's TensorRT plugin."""

from typing import Any

import onnx_ir as ir

from trtscatter.graph.builder import FLOAT, INT32, INT64
from trtscatter.graph.nodes import PLUGIN_DOMAIN
from trtscatter.graph.sites import Site
from trtscatter.lowerings.lowering import Job, Lowering
from trtscatter.target import PLUGIN_NAME

VALUE_TYPES = (FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16, INT32, INT64)


def fits_plugin(site: Site) -> bool:
    return site.is_sound and site.is_scatter and site.dtype in VALUE_TYPES


def plugin_attributes(
    *, axis: int, reduction: str, include_self: bool, deterministic: bool, counts: bool
) -> dict[str, Any]:
    """The fields of plugins/tensorrt/fields.cpp, and the two by which the parser finds the plugin."""
    return {
        "format_version": 1,
        "axis": axis,
        "reduction": reduction,
        "include_self": int(include_self),
        "deterministic": int(deterministic),
        "count_bad_indices": int(counts),
        "plugin_version": "1",
        "plugin_namespace": "",
    }


def _emit(job: Job) -> ir.Value:
    """The plugin wraps and checks the index itself."""
    b, scatter = job.builder, job.scatter
    attributes = plugin_attributes(
        axis=scatter.axis,
        reduction=scatter.reduction,
        include_self=scatter.include_self,
        deterministic=job.settings.deterministic,
        counts=False,
    )
    inputs = [scatter.data, scatter.index, scatter.updates]
    return b.node(PLUGIN_NAME, inputs, attributes, [scatter.site.dtype], domain=PLUGIN_DOMAIN)[0]


PLUGIN = Lowering(
    name="plugin",
    summary=f"a {PLUGIN_NAME} layer, which needs the library of `trtscatter plugin build`",
    strategies=frozenset({"plugin"}),
    # Asked for by name, so it wins wherever it fits.
    cost=lambda job: -1 if fits_plugin(job.scatter.site) else None,
    emit=_emit,
    widens=lambda _: False,
)
