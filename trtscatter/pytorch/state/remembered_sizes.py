"""State that only a call at other sizes shows, as in `self.longest = max(self.longest, len(x))`.

The survey calls the module at the example's sizes, where such state looks like a cache that has settled.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import sympy
import torch

from trtscatter.profiles.profile import InputSizes, sizes_title
from trtscatter.pytorch.eager import run_eagerly
from trtscatter.pytorch.example import Example
from trtscatter.pytorch.failures import ExportStopped
from trtscatter.pytorch.sizes.expressions import expression
from trtscatter.pytorch.sizes.space import Choice, SizeSpace
from trtscatter.pytorch.state.slots import contents
from trtscatter.pytorch.state.survey import AS_A_BUFFER, are_equal
from trtscatter.rules.export.modules import CHANGED_STATE
from trtscatter.rules.rule import Problem

# Limits of the call that goes far from the example: how often its distance doubles, and its inputs' size.
_MOST_DOUBLINGS, _MOST_ELEMENTS = 11, 1 << 16


def watch_stored_values(module: torch.nn.Module) -> dict[str, Any]:
    """Return a dict that gets each tensor and symbolic number that the module's next call stores, by name."""
    old: dict[str, Any] = {}
    stored: dict[str, Any] = {}

    def held() -> dict[str, tuple[Any, int]]:
        """Each such value, with the number of writes to it so far."""
        if torch.compiler.is_dynamo_compiling():  # TorchDynamo would trace the search itself.
            return {}
        return {
            name: (x, x._version if torch.is_tensor(x) and not x.is_inference() else 0)
            for name, (_, x) in contents(module).items()
            if isinstance(x, torch.Tensor | torch.SymInt | torch.SymFloat)
        }

    def before(*_: Any) -> None:
        for name, entry in held().items():  # TorchDynamo would warn of an `update`, even with nothing.
            old[name] = entry

    def after(*_: Any) -> None:
        for name, (x, writes) in held().items():
            if name not in old or old[name][0] is not x or old[name][1] != writes:
                stored[name] = x

    module.register_forward_pre_hook(before)
    module.register_forward_hook(after)
    return stored


def refuse_remembered_sizes(
    module: torch.nn.Module, example: Example, stored: Mapping[str, Any], space: SizeSpace
) -> None:
    """Refuse the module if a call at other sizes changes its result for the example.

    `stored` has what the trace left in the module. A cache that is rebuilt when it does not fit passes.
    """
    expected: list[tuple[Example, Any]] = []
    for name, sizes in _sizes_that_change(stored, space):
        expected = expected or list(_results(module, example))
        pairs = ((_result_after(module, call, sizes), result) for call, result in expected)
        if any(found is not None and not are_equal(found, result) for found, result in pairs):
            problem = Problem(
                "error",
                f"the next call depends on what forward leaves in {name!r}",
                (f"the example gives another result after a call with {sizes_title(sizes)}",),
                help=AS_A_BUFFER,
            )
            raise ExportStopped(CHANGED_STATE.finding(problem))


def _results(module: torch.nn.Module, example: Example) -> Iterator[tuple[Example, Any]]:
    """Yield the example and one with other floats, since zeros would hide a scale, each with its result."""
    yield example, run_eagerly(module, example, [])
    generator = torch.Generator().manual_seed(0)

    def shaken(x: Any) -> Any:
        if not torch.is_tensor(x) or not x.is_floating_point():
            return x
        return (x.detach() + torch.rand(x.shape, generator=generator).to(x)).requires_grad_(x.requires_grad)

    with suppress(ExportStopped):
        other = example.with_leaves(list(map(shaken, example.leaves)))
        yield other, run_eagerly(module, other, [])


def _sizes_that_change(stored: Mapping[str, Any], space: SizeSpace) -> Iterator[tuple[str, InputSizes]]:
    """Yield sizes at which a stored value is larger than for the example, and some at which it is less.

    A number is also tried far from the example's, since the effect may begin at a threshold.
    """
    numbers = {expression(x): name for name, x in stored.items() if not torch.is_tensor(x)}
    if tensors := [name for name, x in stored.items() if torch.is_tensor(x)]:
        # A tensor's elements may depend on any size.
        numbers = dict.fromkeys(space.example, tensors[0]) | numbers
    tried = []
    for number, name in numbers.items():
        if number.free_symbols and number.free_symbols <= space.example.keys():
            for relation in (sympy.Le, sympy.Ge):
                condition = relation(number, number.xreplace(space.example), evaluate=False)
                for near in space.breaking(condition)[:1]:
                    for choice in (near, _farthest(space, near) if name not in tensors else near):
                        if choice not in tried:
                            tried.append(choice)
                            yield name, space.sizes_at(choice)


def _farthest(space: SizeSpace, near: Choice) -> Choice:
    """Go on from the example through `near`, to the end of the profile or as far as is quick to run."""
    far, steps = near, {symbol: near[symbol] - size for symbol, size in space.example.items()}
    for doublings in range(1, _MOST_DOUBLINGS):
        wanted = {symbol: size + steps[symbol] * 2**doublings for symbol, size in space.example.items()}
        at = {s: sympy.Integer(min(max(n, space.ends[s][0]), space.ends[s][1])) for s, n in wanted.items()}
        shapes = [each for each in space.sizes_at(at).values() if isinstance(each, tuple)]
        if space.is_allowed(at) and sum(map(math.prod, shapes)) <= _MOST_ELEMENTS:
            far = at
    return far


def _result_after(module: torch.nn.Module, example: Example, sizes: InputSizes) -> Any:
    """Return the result for the example after a call at these sizes, or None if either call raises."""

    def call_twice(module: torch.nn.Module, call: Example) -> Any:
        earlier, random_state = call.resized(sizes).copy(torch.is_grad_enabled()), torch.get_rng_state()
        module(*earlier.args, **earlier.kwargs)
        torch.set_rng_state(random_state)
        return module(*call.args, **call.kwargs)

    with suppress(ExportStopped):
        return run_eagerly(module, example, [], call_twice)
    return None
