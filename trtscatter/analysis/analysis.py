"""The facts and sites of one state of a model. Analysis only reads."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import onnx_ir as ir

from trtscatter.analysis.copied_facts import CopiedFacts
from trtscatter.analysis.facts import Facts
from trtscatter.analysis.precision import Precision
from trtscatter.analysis.site_search import find_sites
from trtscatter.analysis.sites import Site
from trtscatter.profiles.profile import Profile, Shapes


@dataclass(frozen=True)
class Analysis:
    """It holds until `model` is edited."""

    model: ir.Model
    profile: Profile
    facts: Facts
    sites: list[Site]

    def copy(self) -> "Analysis":
        """Of a copy of the model, which the caller may edit. Nothing is inferred again."""
        model = self.model.clone()
        facts = CopiedFacts(self.facts, dict(zip(_values(self.model), _values(model), strict=True)))
        return Analysis(model, self.profile, facts, find_sites(model, facts))

    @cached_property
    def site_at(self) -> dict[ir.Node | None, Site]:
        return {site.node: site for site in self.sites}


def analyse(
    model: ir.Model,
    profile: Profile,
    samples: Mapping[str, Shapes] | None = None,
    precision: Precision | None = None,
) -> Analysis:
    facts = Facts(model, profile, samples, precision)
    return Analysis(model, profile, facts, find_sites(model, facts))


def _values(model: ir.Model) -> Iterator[ir.Value]:
    for graph in model.graphs():
        yield from graph.inputs
        yield from graph.initializers.values()
        yield from (value for node in graph for value in node.outputs)
