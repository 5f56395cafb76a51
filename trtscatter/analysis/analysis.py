"""The facts and sites of one state of a model. Analysis only reads."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import onnx_ir as ir

from trtscatter.analysis import host_steps
from trtscatter.analysis.copied_facts import CopiedFacts
from trtscatter.analysis.facts import Facts, taken_branch
from trtscatter.analysis.precision import Precision
from trtscatter.analysis.site_search import find_sites
from trtscatter.analysis.sites import Site
from trtscatter.ir import plugin
from trtscatter.ir.dataflow import Dataflow, Origins, origins, shape_tensors
from trtscatter.ir.nodes import all_values, nodes_in, operator, subgraphs
from trtscatter.ir.operators import GATHERS, traits_of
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
        copies = dict(zip(all_values(self.model), all_values(model), strict=True))
        facts = CopiedFacts(self.facts, model, copies)
        return Analysis(model, self.profile, facts, find_sites(model, facts))

    @cached_property
    def site_at(self) -> dict[ir.Node | None, Site]:
        return {site.node: site for site in self.sites}

    @cached_property
    def nodes(self) -> Sequence[ir.Node]:
        """The nodes of the main graph and its subgraphs, in order."""
        return nodes_in(self.model.graph)

    def nodes_of(self, *operators: str) -> list[ir.Node]:
        """Return the nodes with these operators, in order, without walking the graph again."""
        positions = (at for name in set(operators) for at in self._positions.get(name, ()))
        return [self.nodes[at] for at in sorted(positions)]

    @cached_property
    def _positions(self) -> Mapping[str, list[int]]:
        found = defaultdict[str, list[int]](list)
        for position, node in enumerate(self.nodes):
            found[operator(node)].append(position)
        return found

    @cached_property
    def value_origins(self) -> Origins:
        """The names of the inputs whose values reach each tensor."""
        return origins(self.model)

    @cached_property
    def origins(self) -> Origins:
        """The names of the inputs whose values or shapes reach each tensor."""
        return origins(self.model, through_shapes=True)

    @cached_property
    def sized_nodes(self) -> list[ir.Node]:
        """The nodes with an operand whose values decide a shape."""
        return self.nodes_of(*(name for name in self._positions if traits_of(name).shape_inputs))

    @cached_property
    def shape_tensors(self) -> dict[ir.Value, ir.Node]:
        return shape_tensors(self.model)

    @cached_property
    def after_short_parts(self) -> set[ir.Value]:
        return host_steps.after_short_parts(self.nodes_of(*GATHERS, "Slice", "Split"), self.facts)

    @cached_property
    def elus_after_loops(self) -> dict[ir.Node, bool]:
        """Map each Elu that follows a loop or a recurrent layer to whether it also feeds one."""
        if not (loops := self.nodes_of("GRU", "LSTM", "Loop", "RNN")):
            return {}
        flow, looped = Dataflow(self.model), {value for loop in loops for value in loop.outputs}
        fed = flow.upstream(value for loop in loops for value in loop.inputs)
        return {
            node: not fed.isdisjoint(node.outputs)
            for node in self.nodes_of("Elu")
            if not looped.isdisjoint(flow.upstream(node.inputs))
        }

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
