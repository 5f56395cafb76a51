"""Which axes are dynamic, and for which of their sizes the traced graph holds."""

import functools
import inspect
from collections.abc import Mapping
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

# By input and dynamic axis.
Ranges: TypeAlias = dict[str, dict[int, SizeRange]]


def from_profile(module: torch.nn.Module, example: Example, profile: Mapping[str, ShapeRange]) -> Any:
    """Each axis that the profile lets differ from the example is dynamic."""
    axes = {}
    for name, leaf in zip(example.names, example.leaves, strict=True):
        if torch.is_tensor(leaf) and name in profile:
            ends = enumerate(zip(profile[name].min, profile[name].max, leaf.shape, strict=False))
            axes[name] = [axis for axis, sizes in ends if len(set(sizes)) > 1]
    return from_axes(module, example, axes)


def from_axes(module: torch.nn.Module, example: Example, axes: Mapping[str, Any]) -> Any:
    """`axes` is as `dynamic_axes`: a list of axes, or their names, by input."""
    shapes, call = torch.export.ShapesCollection(), example.copy()
    for name, leaf in zip(call.names, call.leaves, strict=True):
        if torch.is_tensor(leaf) and (given := axes.get(name)):
            is_named = isinstance(given, Mapping)
            shapes[leaf] = dict(given) if is_named else dict.fromkeys(given, torch.export.Dim.DYNAMIC)
    return shapes.dynamic_shapes(module, call.args, call.kwargs) if len(shapes) else None


def completed(module: torch.nn.Module, example: Example, shapes: Any) -> Any:
    """A dict may leave static arguments out."""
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
    """A hook for `forward`. It settles a test such as `if x.numel() == 0` while the module is traced."""
    for leaf in pytree.tree_leaves((args, kwargs)):
        for size in leaf.shape if torch.is_tensor(leaf) else ():
            if isinstance(size, torch.SymInt) and size.node.hint:
                constrain_range(size, min=1)


def traced_ranges(program: Any, names: Mapping[str, str], given: Any, is_never_empty: bool) -> Ranges:
    """Tracing takes one side of a branch on a size, and the ONNX model does not check which it is on."""
    # Attention masks and others ask `size > 1` only to take a shortcut. Unless the user gave 2 as a least
    # size, a comparison at 1 decides.
    doubted = 0 if any(getattr(leaf, "min", None) == 2 for leaf in pytree.tree_leaves(given)) else 2
    ranges: Ranges = {}
    for node in program.graph.find_nodes(op="placeholder"):
        if node.name not in names or not torch.is_tensor(node.meta.get("val")):
            continue
        for axis, size in enumerate(node.meta["val"].shape):
            if isinstance(size, torch.SymInt) and size.node.expr.free_symbols:
                bounds = program.range_constraints.get(size.node.expr)
                low = max(int(bounds.lower) if bounds and bounds.lower > doubted else 0, int(is_never_empty))
                high = int(bounds.upper) if bounds and bounds.upper < MAX_SIZE else MAX_SIZE
                ranges.setdefault(names[node.name], {})[axis] = SizeRange(low, low, high)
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


def _finding(name: str, axis: int, traced: SizeRange, given: ShapeRange | None) -> Finding:
    sizes = f"from {traced.min} to {traced.max}" if traced.is_limited else f"of at least {traced.min}"
    message = f"the export holds only for sizes {sizes} on axis {axis} of input {name!r}"
    if given is not None and axis < len(given.min) and not traced.covers(asked := given.axes[axis]):
        return NARROW_TRACE.finding(
            Problem("error", f"{message}, but the profile has {asked.min} to {asked.max}")
        )
    return NARROW_TRACE.finding(Problem("note", message))
