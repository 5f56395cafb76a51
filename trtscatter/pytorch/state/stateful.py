"""A module that changes its tensors, as a function that takes them and returns their new values."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import onnx_ir as ir
import torch
from torch.utils import _pytree as pytree

from trtscatter.findings import Finding
from trtscatter.ir import carried_state
from trtscatter.ir.carried_state import Carried
from trtscatter.profiles.profile import ShapeRange
from trtscatter.profiles.signature import describe, static_size
from trtscatter.pytorch import dynamic_shapes
from trtscatter.pytorch.eager import run_eagerly
from trtscatter.pytorch.example import Example, output_names, unused_name
from trtscatter.pytorch.failures import ExportStopped
from trtscatter.pytorch.state.hidden import refuse_hidden_state
from trtscatter.pytorch.state.survey import StateTensor, Survey
from trtscatter.rules.export.modules import CHANGED_STATE
from trtscatter.rules.rule import Problem

# The keyword under which `StatefulModule` takes the state.
_STATE = "trtscatter_state"


class StatefulModule(torch.nn.Module):
    """A functional wrapper that returns the module's result, its new state and the arguments it changed."""

    def __init__(
        self, module: torch.nn.Module, state: Sequence[StateTensor], arguments: Sequence[Any]
    ) -> None:
        """`arguments` has the path, in `(args, kwargs)`, of each changed argument to return."""
        super().__init__()
        self.module, self._growing = module, [tensor.growing for tensor in state]

        # A closure, so that the slots do not become attributes of the wrapper and get surveyed as its state.
        def call(*args: Any, **kwargs: Any) -> Any:
            kept = [(slot, slot.get()) for tensor in state for slot in tensor.slots]
            for tensor, given in zip(state, kwargs.pop(_STATE, ()), strict=True):
                value = given.clone()
                for slot in tensor.slots:
                    slot.put(value)
            try:
                result = module(*args, **kwargs)
                changed = [pytree.key_get((args, kwargs), path) for path in arguments]
                return result, [tensor.slots[0].get() for tensor in state], changed
            finally:
                for slot, value in kept:
                    slot.put(value)

        parameters = list(inspect.signature(module.forward).parameters.values())
        if not any(each.kind is each.VAR_KEYWORD for each in parameters):
            parameters.append(inspect.Parameter("trtscatter_keywords", inspect.Parameter.VAR_KEYWORD))
        vars(call)["__signature__"] = inspect.Signature(parameters)
        self.forward = call

    def dynamic_shapes(self, example: Example, shapes: Any, profile: Mapping[str, ShapeRange]) -> Any:
        """Extend the user's `dynamic_shapes` to the state inputs, with each axis that grows made dynamic.

        If `shapes` is a dict, it may name state tensors too.
        """
        if not self._growing:
            return shapes
        names = example.names[-len(self._growing) :]
        own = dynamic_shapes.by_input(self, example, shapes)
        profiled = dynamic_shapes.by_input(self, example, dynamic_shapes.from_profile(self, example, profile))
        specs = []
        for name, axes in zip(names, self._growing, strict=True):
            spec = (shapes.get(name) if isinstance(shapes, Mapping) else None) or own[name] or profiled[name]
            spec = spec if isinstance(spec, Mapping) else dict(enumerate(spec or ()))
            specs.append(
                {**spec, **{a: torch.export.Dim.DYNAMIC for a in axes if spec.get(a) is None}} or None
            )
        if isinstance(shapes, list | tuple):
            return (*shapes, specs)
        others = {name: spec for name, spec in (shapes or {}).items() if name not in names}
        return {**others, _STATE: specs} if others or any(specs) else None


@dataclass(frozen=True)
class PureCall:
    """A module without side effects that matter, with its example and its result for that example."""

    module: torch.nn.Module
    example: Example
    result: Any
    # One for each leaf of the result.
    output_names: list[str]
    carried: Sequence[Carried] = ()


def pure_call(
    module: torch.nn.Module, example: Example, given_names: Sequence[str], findings: list[Finding]
) -> PureCall:
    """Run the module, and if it changes tensors wrap it in a `StatefulModule`.

    `given_names` name the first outputs.
    """
    refuse_hidden_state(module, example)
    survey = Survey()
    result = run_eagerly(module, example, findings, survey)
    names = output_names(result, given_names, example.names)
    if not survey.state and not survey.arguments:
        return PureCall(module, example, result, names)

    taken = {*example.names, *names}
    state_names = [unused_name(tensor.name, taken, "_") for tensor in survey.state]
    unreturned = [name for name, position in survey.arguments.items() if position is None]
    added = {name: unused_name(name, taken, "_out") for name in [*state_names, *unreturned]}
    paths = dict(
        zip(example.names, pytree.tree_leaves_with_path((example.args, example.kwargs)), strict=True)
    )
    wrapped = StatefulModule(module, survey.state, [paths[name][0] for name in unreturned])
    if survey.state:
        values = [tensor.slots[0].get().detach() for tensor in survey.state]
        example = replace(
            example, kwargs={**example.kwargs, _STATE: values}, names=[*example.names, *state_names]
        )

    arrays = example.arrays()
    carried = [Carried(name, added[name], arrays[name]) for name in state_names]
    carried += [Carried(n, added[n] if at is None else names[at]) for n, at in survey.arguments.items()]
    for each in carried:
        what = "its argument" if each.initial is None else "the module's"
        message = f"forward changes {what} {each.input!r}: output {each.output!r} is that input's new value"
        findings.append(CHANGED_STATE.finding(Problem("note", message)))
    # Survey the wrapper too: its state is explicit, so anything else that a later call depends on is refused.
    result = run_eagerly(wrapped, example, findings, again := Survey())
    if again.state:
        _refuse(f"forward changes {again.state[0].name!r} only in some calls", "change it in every call")
    return PureCall(wrapped, example, result, [*names, *added.values()], carried)


def record_state(model: ir.Model, carried: Sequence[Carried]) -> None:
    """Store which output feeds which input. Each new value must fit its input at every size."""
    values = {value.name: value for value in (*model.graph.inputs, *model.graph.outputs)}
    for each in carried:
        old, new = values[each.input], values[each.output]
        pairs = zip(old.shape or (), new.shape or (), strict=False)
        if each.initial is not None and any(static_size(size) not in (None, after) for size, after in pairs):
            _refuse(
                f"the new value of {each.input!r} is {describe(new)}, but its input is {describe(old)}",
                f"make that axis dynamic too: name {each.input!r} in the profile or in `dynamic_shapes`",
            )
    carried_state.record(model, carried)


def _refuse(message: str, remedy: str) -> None:
    raise ExportStopped(CHANGED_STATE.finding(Problem("error", message, help=remedy)))
