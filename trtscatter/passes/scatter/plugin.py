"""Any scatter as one node of this project's TensorRT plugin."""

from collections.abc import Sequence

import onnx_ir as ir

from trtscatter.analysis.sites import Site
from trtscatter.emit.builder import Builder
from trtscatter.ir import plugin
from trtscatter.passes.scatter import guard
from trtscatter.passes.scatter.lowering import Job, Lowering

NEEDS_LIBRARY = "which needs the library of `trtscatter plugin build`"


def fits_plugin(site: Site) -> bool:
    return site.is_sound and site.is_scatter and site.dtype in plugin.VALUE_TYPES


def plugin_node(
    b: Builder, layer: plugin.PluginLayer, inputs: Sequence[ir.Value], outputs: int = 1, **fields: str | int
) -> Sequence[ir.Value]:
    dtypes = [own or b.dtype(inputs[0]) for own, _ in layer.outputs[:outputs]]
    return b.node(layer.name, inputs, layer.attributes(**fields), dtypes, domain=plugin.DOMAIN)


def _emit(job: Job) -> ir.Value:
    """Emit the plugin node with no guard: the plugin wraps and checks the index itself."""
    scatter = job.scatter
    return plugin_node(
        job.builder,
        plugin.SCATTER,
        [scatter.data, guard.for_plugin(job.builder, scatter.index, scatter.coordinate), scatter.updates],
        axis=scatter.axis,
        reduction=scatter.reduction,
        include_self=scatter.include_self,
        deterministic=job.builder.settings.deterministic,
        count_bad_indices=False,
    )[0]


PLUGIN = Lowering(
    name="plugin",
    summary=f"a {plugin.SCATTER.name} layer, {NEEDS_LIBRARY}",
    strategies=frozenset({"plugin"}),
    # The user asked for the plugin with --strategy, so a negative cost makes it win wherever it fits.
    cost=lambda job: -1 if fits_plugin(job.scatter.site) else None,
    emit=_emit,
    widens=lambda _: False,
)
