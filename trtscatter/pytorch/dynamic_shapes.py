"""Which axes are dynamic, and for which of their sizes the traced graph holds."""

import functools
import inspect
import itertools
from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

import torch
from torch.fx.experimental.symbolic_shapes import constrain_range
from torch.utils import _pytree as pytree

from trtscatter.findings import Finding
from trtscatter.ir.dims import MAX_SIZE
from trtscatter.profiles.profile import ShapeRange, SizeRange
from trtscatter.pytorch.example import Example
from trtscatter.rules.export.modules import NARROW_TRACE
from trtscatter.rules.rule import Problem

# The range of each dynamic axis, by input name and axis.
Ranges: TypeAlias = dict[str, dict[int, SizeRange]]


def from_profile(module: torch.nn.Module, example: Example, profile: Mapping[str, ShapeRange]) -> Any:
    """Return `dynamic_shapes` with each axis dynamic that the profile lets differ from the example."""
    axes = {}
    for name, leaf in zip(example.names, example.leaves, strict=True):
        if torch.is_tensor(leaf) and name in profile:
            ends = enumerate(zip(profile[name].min, profile[name].max, leaf.shape, strict=False))
            axes[name] = [axis for axis, sizes in ends if len(set(sizes)) > 1]
    return from_axes(module, example, axes)


def from_axes(module: torch.nn.Module, example: Example, axes: Mapping[str, Any]) -> Any:
    """Convert `dynamic_axes`, which has each input's axes as a list or with names, to `dynamic_shapes`."""
    specs = {
        name: dict(given) if isinstance(given, Mapping) else dict.fromkeys(given, torch.export.Dim.DYNAMIC)
        for name, leaf in zip(example.names, example.leaves, strict=True)
        if torch.is_tensor(leaf) and (given := axes.get(name))
    }
    return by_argument(module, example, specs) if specs else None


def by_argument(module: torch.nn.Module, example: Example, specs: Mapping[str, Any]) -> dict[str, Any]:
    """Convert specs keyed by input name to `dynamic_shapes`, which follows the arguments of `forward`."""
    shaped = example.with_leaves([specs.get(name) for name in example.names])
    return dict(inspect.signature(module.forward).bind(*shaped.args, **shaped.kwargs).arguments)


def by_input(module: torch.nn.Module, example: Example, shapes: Any) -> dict[str, Any]:
    """The reverse of `by_argument`, for `dynamic_shapes` in any of its spellings."""
    arguments = inspect.signature(module.forward).bind(*example.args, **example.kwargs).arguments
    return dict(zip(example.names, _for_each_leaf(dict(arguments), shapes), strict=False))


def _for_each_leaf(value: Any, spec: Any) -> list[Any]:
    if pytree.tree_is_leaf(value):
        return [spec]
    parts = pytree.tree_leaves(value, is_leaf=lambda x: x is not value)
    if isinstance(spec, Mapping):
        spec = [spec.get(key) for key in value] if isinstance(value, Mapping) else list(spec.values())
    pairs = itertools.zip_longest(parts, spec[: len(parts)] if isinstance(spec, list | tuple) else ())
    return [each for part, own in pairs for each in _for_each_leaf(part, own)]


def stated_ranges(specs: Mapping[str, Any], ranges: Ranges) -> Ranges:
    """The traced ranges, with each end that a `Dim` states in place of the one that tracing narrowed."""

    def stated(spec: Any, axis: int, traced: SizeRange) -> SizeRange:
        dim = _by_axis(spec).get(axis)
        low, high = getattr(dim, "min", None), getattr(dim, "max", None)
        return traced._replace(
            min=int(low or traced.min), max=int(high) if high and high < MAX_SIZE else traced.max
        )

    return {
        name: {axis: stated(specs.get(name), axis, traced) for axis, traced in axes.items()}
        for name, axes in ranges.items()
    }


def lost_axes(specs: Mapping[str, Any], ranges: Ranges) -> list[tuple[str, int]]:
    """Return each axis with a named `Dim` that the trace has static. The exporter does that silently."""
    return [
        (name, axis)
        for name, spec in specs.items()
        if isinstance(spec, Mapping | list | tuple)
        for axis, dim in _by_axis(spec).items()
        if isinstance(dim, torch.export.Dim) and axis not in ranges.get(name, ())
    ]


def _by_axis(spec: Any) -> Mapping[int, Any]:
    return spec if isinstance(spec, Mapping) else dict(enumerate(spec or ()))


def completed(module: torch.nn.Module, example: Example, shapes: Any) -> Any:
    """Add a static spec for each argument that a `dynamic_shapes` dict leaves out."""
    arguments = inspect.signature(module.forward).bind(*example.args, **example.kwargs).arguments
    if not isinstance(shapes, Mapping) or shapes.keys() - arguments.keys():
        return shapes
    return {name: shapes.get(name, pytree.tree_map(lambda _: None, x)) for name, x in arguments.items()}


def spell_out_keywords(module: torch.nn.Module, example: Example) -> None:
    """Name in the signature what `forward` takes through `**kwargs`, which breaks dynamic shapes."""
    forward, signature = module.forward, inspect.signature(module.forward)
    named = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
    others = [name for name in example.kwargs if name not in {p.name for p in named}]
    if not others:
        return

    @functools.wraps(forward)
    def spelled(*args: Any, **kwargs: Any) -> Any:
        return forward(*args, **kwargs)

    added = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in others]
    vars(spelled)["__signature__"] = signature.replace(parameters=[*named, *added])
    module.forward = spelled


def promise_no_empty_axis(_: torch.nn.Module, args: Any, kwargs: Any) -> None:
    """Constrain dynamic sizes to at least 1, so that `if x.numel() == 0` traces. A forward pre-hook."""
    for leaf in pytree.tree_leaves((args, kwargs)):
        for size in leaf.shape if torch.is_tensor(leaf) else ():
            if isinstance(size, torch.SymInt) and size.node.hint:
                constrain_range(size, min=1)


def traced_ranges(
    program: Any, inputs: Mapping[str, Any], given: Any, never_empty: Collection[Any]
) -> Ranges:
    """Return the range of each dynamic axis for which the trace holds.

    Tracing takes one side of a branch on a size, and the ONNX model does not check which side it is on.
    `never_empty` has the symbols of the sizes that the trace took to be above 0.
    """
    # Attention masks and others ask `size > 1` only to take a shortcut. Unless the user gave 2 as a least
    # size, that is settled like any other condition.
    doubted = 0 if any(getattr(leaf, "min", None) == 2 for leaf in pytree.tree_leaves(given)) else 2
    ranges: Ranges = {}
    for name, value in inputs.items():
        for axis, size in enumerate(value.shape if torch.is_tensor(value) else ()):
            if isinstance(size, torch.SymInt) and size.node.expr.free_symbols:
                bounds = program.range_constraints.get(size.node.expr)
                low = int(bounds.lower) if bounds and bounds.lower > doubted else 0
                low = max(low, int(any(symbol in never_empty for symbol in size.node.expr.free_symbols)))
                high = int(bounds.upper) if bounds and bounds.upper < MAX_SIZE else MAX_SIZE
                ranges.setdefault(name, {})[axis] = SizeRange(low, low, high)
    return ranges


def range_findings(ranges: Ranges, profile: Mapping[str, ShapeRange]) -> list[Finding]:
    return [
        _finding(name, axis, sizes, profile.get(name))
        for name, axes in ranges.items()
        for axis, sizes in axes.items()
        if sizes.min or sizes.is_limited
    ]


def limits(ranges: Ranges, example: Example, profile: Mapping[str, ShapeRange]) -> dict[str, ShapeRange]:
    """For each dynamic input, the shapes that are both in the profile and in the traced ranges."""
    found = {}
    for name, leaf in zip(example.names, example.leaves, strict=True):
        if name not in ranges:
            continue
        axes = [
            ranges[name].get(a, SizeRange.only(size))._replace(opt=size) for a, size in enumerate(leaf.shape)
        ]
        found[name] = traced = ShapeRange.of(axes)
        if (given := profile.get(name)) is not None and len(given.max) == len(axes):
            found[name] = ShapeRange(given.min if given.is_min_given else traced.min, given.opt, given.max)
    return found


def shared_by_name(limits: Mapping[str, ShapeRange], specs: Mapping[str, Any]) -> dict[str, ShapeRange]:
    """Give axes of one name the same limits: the file ties them, though the trace may not."""
    named = [
        (dim, name, axis)
        for name in limits
        for axis, dim in _by_axis(specs.get(name)).items()
        if isinstance(dim, str)
    ]
    axes, shared = {name: list(limit.axes) for name, limit in limits.items()}, dict[str, SizeRange]()
    for dim, name, axis in named:
        shared[dim] = shared.get(dim, axes[name][axis]).narrowed(axes[name][axis])
    for dim, name, axis in named:
        axes[name][axis] = shared[dim]
    return {name: ShapeRange.of(sizes) for name, sizes in axes.items()}


def _finding(name: str, axis: int, traced: SizeRange, given: ShapeRange | None) -> Finding:
    sizes = f"from {traced.min} to {traced.max}" if traced.is_limited else f"of at least {traced.min}"
    message = f"the export holds only for sizes {sizes} on axis {axis} of input {name!r}"
    if given is not None and axis < len(given.min) and not traced.covers(asked := given.axes[axis]):
        return NARROW_TRACE.finding(
            Problem("error", f"{message}, but the profile has {asked.min} to {asked.max}")
        )
    return NARROW_TRACE.finding(Problem("note", message))
