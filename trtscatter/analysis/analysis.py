"""The facts and sites of one state of a model. Analysis only reads."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import onnx_ir as ir

from trtscatter.analysis.copied_facts import CopiedFacts
from trtscatter.analysis.facts import Facts, taken_branch
from trtscatter.analysis.precision import Precision
from trtscatter.analysis.site_search import find_sites
from trtscatter.analysis.sites import Site
from trtscatter.ir import plugin
from trtscatter.ir.dataflow import shape_tensors
from trtscatter.ir.nodes import all_values, operator, subgraphs
from trtscatter.profiles.profile import Profile, Shapes


@dataclass(frozen=True)
class Analysis:
    """A model with its facts and sites, which are valid until `model` is edited."""

    model: ir.Model
    profile: Profile
    facts: Facts
    sites: list[Site]

    def copy(self) -> "Analysis":
        """Clone the model for the caller to edit, and carry the analysis over without inferring it again."""
        model = self.model.clone()
        facts = CopiedFacts(self.facts, dict(zip(all_values(self.model), all_values(model), strict=True)))
        return Analysis(model, self.profile, facts, find_sites(model, facts))

    @cached_property
    def site_at(self) -> dict[ir.Node | None, Site]:
        return {site.node: site for site in self.sites}

    @cached_property
    def nodes_by_operator(self) -> Mapping[str, list[ir.Node]]:
        found = defaultdict[str, list[ir.Node]](list)
        for node in self.model.graph.all_nodes():
            found[operator(node)].append(node)
        return found

    @cached_property
    def shape_tensors(self) -> dict[ir.Value, ir.Node]:
        return shape_tensors(self.model)

    @cached_property
    def imported_nodes(self) -> list[ir.Node]:
        """The nodes that TensorRT's parser reads, which excludes uncalled functions and dead branches."""
        functions, found = plugin.users_functions(self.model), []
        pending: list[Iterable[ir.Node]] = [self.model.graph]
        while pending:
            for node in pending.pop():
                found.append(node)
                is_if = operator(node) == "If" and node.inputs
                taken = taken_branch(node, self.facts[node.inputs[0]]) if is_if else None
                pending += subgraphs(node) if taken is None else [taken]
                if node.op_identifier() in functions:
                    pending.append(functions.pop(node.op_identifier()))
        return found


def analyse(
    model: ir.Model,
    profile: Profile,
    samples: Mapping[str, Shapes] | None = None,
    precision: Precision | None = None,
) -> Analysis:
    facts = Facts(model, profile, samples, precision)
    return Analysis(model, profile, facts, find_sites(model, facts))
