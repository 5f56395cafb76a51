"""The index values that reach each site when the model runs on the user's inputs."""

from collections.abc import Sequence

import onnx_ir as ir

from trtscatter.graph.analysis import Analysis
from trtscatter.graph.builder import Builder
from trtscatter.graph.observation import Observation, observe
from trtscatter.graph.sites import Site
from trtscatter.runtime.cpu import cpu_runner
from trtscatter.validation.reference import repair_site
from trtscatter.validation.samples import Sample


def is_observable(site: Site, model: ir.Model) -> bool:
    return site.is_sound and site.form != "cache" and site.node.graph is model.graph


def observe_sites(analysis: Analysis, samples: Sequence[Sample]) -> dict[int, list[Observation]]:
    """By position in `analysis.sites`. Edits `analysis.model`. Raises `RunError`."""
    model = analysis.model
    b = Builder(model, analysis.facts)
    probes: dict[int, tuple[ir.Value, ir.Value]] = {}
    for position, site in enumerate(analysis.sites):
        index = site.index
        if (
            is_observable(site, model)
            and site.index is not None
            and site.facts[site.index].constant() is None
        ):
            b.before(site.node)
            copy = b.node("Identity", [site.index], {}, [b.dtype(site.index)], salt=position)[0]
            probes[position] = (copy, b.node("Shape", [site.data], {}, [ir.DataType.INT64], salt=position)[0])
            model.graph.outputs.extend(probes[position])
            index = _disarmed(b, site)
            site.node.replace_input_with(1, index)
        repair_site(b, site, index)
    if not probes:
        return {}
    b.finish()
    run = cpu_runner(model)
    found: dict[int, list[Observation]] = {position: [] for position in probes}
    for sample in samples:
        outputs = run(sample.arrays)
        for position, probe in probes.items():
            values, shape = (outputs[value.name or ""] for value in probe)
            found[position].append(observe(analysis.sites[position], values, shape.tolist(), sample.name))
    return found


def _disarmed(b: Builder, site: Site) -> ir.Value:
    """onnxruntime would stop at a bad index, so it gets 0 in its place."""
    assert site.index is not None
    sizes = b.cast(b.sizes([coordinate.size for coordinate in site.coordinates]), b.dtype(site.index))
    if site.form != "nd":
        sizes = b.op("Squeeze", sizes)
    is_bad = b.op(
        "Or", b.op("Less", site.index, b.op("Neg", sizes)), b.op("Not", b.op("Less", site.index, sizes))
    )
    return b.op("Where", is_bad, 0, site.index)
