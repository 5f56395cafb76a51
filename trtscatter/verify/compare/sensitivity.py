"""Running a model's perturbed twin, to learn what rounding does to each element of its results."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import onnx_ir as ir

from trtscatter.analysis.facts import Facts
from trtscatter.emit.builder import Builder
from trtscatter.errors import TrtscatterError
from trtscatter.ir.dataflow import Dataflow
from trtscatter.ir.editing import inline_functions
from trtscatter.ir.nodes import is_own, nodes_in, operator, opset, tells_places, with_inner_nodes
from trtscatter.ir.operators import Trait, having
from trtscatter.ir.randomness import draws_noise, set_seeds
from trtscatter.ir.upgrade import OLDEST_OPSET, upgraded
from trtscatter.profiles.profile import Profile
from trtscatter.runtime.cpu import Arrays, OnnxRuntime, RunError, Runner, cpu_runner
from trtscatter.verify.compare.rounding import Arithmetic, perturbed, rounds
from trtscatter.verify.cutting import Piece, cut, downstream, entry_name

# The most perturbed runs. A tie flips in about every second one; only a fault or a tie needs more than a few.
_RUNS = 32


class Twin:
    """A model's perturbed copy, which is neither built nor run until a comparison needs it."""

    def __init__(self, model: ir.Model, arithmetic: Arithmetic) -> None:
        self._model, self._arithmetic = model, arithmetic
        self._runner: Runner | None = None

    def on(self, inputs: Arrays, usual: Callable[[], Arrays]) -> "Perturbed":
        """Return the model's sensitivity on these inputs. `usual` returns its unperturbed results."""
        return Perturbed([(self, usual)], inputs)

    @property
    def decided(self) -> set[str]:
        return self._made[1]

    def run(self, inputs: Arrays, number: int) -> Arrays:
        model = self._made[0]
        # Only a session that lives on draws new numbers by itself.
        if not isinstance(self._runner, OnnxRuntime) or self._runner.repeats_its_noise:
            set_seeds((n for n in nodes_in(model.graph) if is_own(n) and draws_noise(n)), 1 + number)
            self._runner = cpu_runner(model)
        return self._runner(inputs)

    def without_ties(self, inputs: Arrays, usual: Callable[[], Arrays]) -> "Perturbed":
        """Return the sensitivity with each decision held at its unperturbed result. Raises `RunError`."""
        deciding, rest = self._split
        given = {entry_name(name): array for name, array in Piece(deciding)(inputs).items()}
        return rest.on(Piece(rest._model).feeds({**inputs, **given}), usual)

    @cached_property
    def _split(self) -> tuple[ir.Model, "Twin"]:
        model = self._inlined()
        facts = Facts(model, Profile())
        deciding = [n for n in model.graph if any(_decides(facts, inner) for inner in with_inner_nodes(n))]
        decided, outputs = (
            {value.name: facts[value] for value in values if value.name}
            for values in ((value for node in deciding for value in node.outputs), model.graph.outputs)
        )
        return cut(model, {}, decided), Twin(cut(model, decided, outputs), self._arithmetic)

    def _inlined(self) -> ir.Model:
        model = upgraded(self._model) if opset(self._model) < OLDEST_OPSET else self._model.clone()
        inline_functions(model)
        return model

    @cached_property
    def _made(self) -> tuple[ir.Model, set[str]]:
        """The perturbed model, and its outputs that depend on a decision about a rounded number."""
        model = self._inlined()
        b, flow = Builder(model, Facts(model, Profile())), Dataflow(model, through_shapes=True)
        nodes = [node for node in nodes_in(model.graph) if node.outputs]
        rounding = [node for node in nodes if rounds(b, node)]
        decisions = [node for node in nodes if _decides(b.facts, node)]
        before_decisions = flow.upstream(value for node in decisions for value in node.inputs)
        rounded = downstream(model, rounding)
        decided = downstream(model, [node for node in decisions if not rounded.isdisjoint(node.inputs)])
        names = {value.name or "" for value in model.graph.outputs if value in decided}
        b.rewrite(rounding, lambda b, n: perturbed(b, n, self._arithmetic, n.outputs[0] in before_decisions))
        return model, names


@dataclass(frozen=True)
class Perturbed:
    """The `Sensitivity` on one set of inputs, measured on the first of `forms` that runs."""

    forms: Sequence[tuple[Twin, Callable[[], Arrays]]]
    inputs: Arrays

    def runs(self) -> Iterator[tuple[Arrays, Arrays]]:
        for twin, results in self.forms:
            with suppress(RunError, TrtscatterError):
                usual, failures = results(), 0
                for number in range(_RUNS):
                    try:
                        yield usual, twin.run(self.inputs, number)
                    except RunError:  # A tie may push an index out of range.
                        if (failures := failures + 1) > number >= 3:
                            raise
                return

    def runs_without_ties(self) -> Iterator[tuple[Arrays, Arrays]]:
        for twin, results in self.forms:
            with suppress(RunError, TrtscatterError):
                yield from twin.without_ties(self.inputs, results).runs()
                return

    def is_decided(self, name: str) -> bool:
        with suppress(TrtscatterError):
            return name in self.forms[0][0].decided
        return False


def _decides(facts: Facts, node: ir.Node) -> bool:
    source, result = (facts[next(iter(values), None)].dtype for values in (node.inputs, node.outputs))
    if source is None or not source.is_floating_point():
        return False
    is_cut = operator(node) in ("Cast", "CastLike") and result is not None and not result.is_floating_point()
    return is_cut or tells_places(node) or operator(node) in having(Trait.DISCONTINUOUS)
