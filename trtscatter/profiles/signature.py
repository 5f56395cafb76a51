"""Checking the user's profile against the model's inputs, and deriving their symbolic shapes."""

import difflib
import math
from collections.abc import Hashable, Iterable, Mapping

import onnx_ir as ir

from trtscatter.errors import UsageError
from trtscatter.ir.dims import Dim, Shape, Symbol
from trtscatter.ir.nodes import fed_inputs
from trtscatter.profiles.profile import Profile, ShapeRange, Shapes, SizeRange

PROFILE_CORNERS = {
    "min": "the profile's min shapes",
    "opt": "the profile's opt shapes",
    "max": "the profile's max shapes",
}


def static_size(size: int | ir.SymbolicDim) -> int | None:
    """Return a declared size if it is static, else None. Some exporters spell a dynamic size as -1."""
    return size if isinstance(size, int) and size >= 0 else None


def size_key(value: ir.Value, axis: int) -> Hashable:
    """Return the identity of a dynamic size. Sizes with one name share it: TensorRT requires them equal."""
    assert value.shape is not None
    size = value.shape[axis]
    return size.value if isinstance(size, ir.SymbolicDim) and size.value else (value.name, axis)


def dynamic_axes(value: ir.Value) -> dict[int, Hashable]:
    """Map each dynamic axis of the value to its `size_key`."""
    return {a: size_key(value, a) for a, size in enumerate(value.shape or ()) if static_size(size) is None}


def describe(value: ir.Value) -> str:
    return "[" + ", ".join(str(size).replace("None", "?") for size in value.shape or ()) + "]"


def require_known(names: Iterable[str], known: Iterable[str], what: str = "input") -> None:
    known = list(known)
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            hint = (
                f"did you mean {close[0]!r}?" if close else f"it has {', '.join(map(repr, known)) or 'none'}"
            )
            raise UsageError(f"the model has no {what} {name!r}; {hint}")


def fits(value: ir.Value, shape: tuple[int, ...]) -> bool:
    if value.shape is None:
        return True
    if len(value.shape) != len(shape):
        return False
    return all(
        got >= 0 and static_size(size) in (None, got) for size, got in zip(value.shape, shape, strict=True)
    )


def bind_profile(
    model: ir.Model, ranges: Mapping[str, ShapeRange], value_ranges: Mapping[str, tuple[float, float]]
) -> Profile:
    """Check the user's settings against the inputs, and tell shapes from a shape tensor's values."""
    inputs = fed_inputs(model)
    require_known([*ranges, *filter(None, value_ranges)], inputs)
    shapes, shape_values = {}, {}
    for name, given in ranges.items():
        value = inputs[name]
        if all(fits(value, shape) for shape in (given.min, given.opt, given.max)):
            shapes[name] = given
        elif _could_be_shape_tensor(value, len(given.opt)):
            shape_values[name] = given
        else:
            wrong = next(shape for shape in (given.min, given.opt, given.max) if not fits(value, shape))
            raise UsageError(f"shape {list(wrong)} does not fit input {name!r}, which is {describe(value)}")
    bounds = {name: found for name in inputs if (found := value_ranges.get(name, value_ranges.get("")))}
    for name, (low, high) in bounds.items():
        if (dtype := inputs[name].dtype) is not None and dtype.is_integer() and math.ceil(low) > high:
            raise UsageError(f"input {name!r} takes whole numbers, and its range [{low},{high}] holds none")
    profile = Profile(shapes, shape_values, bounds)
    size_ranges(model, profile)
    return profile


def size_ranges(model: ir.Model, profile: Profile) -> dict[Hashable, SizeRange]:
    """Return the range of each dynamic size that the profile covers, by `size_key`."""
    found: dict[Hashable, SizeRange] = {}
    for name, value in fed_inputs(model).items():
        for axis, key in dynamic_axes(value).items() if name in profile.shapes else ():
            if found.setdefault(key, sizes := profile.shapes[name].axes[axis]) != sizes:
                raise UsageError(
                    f"axis {axis} of input {name!r} shares the dimension {key!r} with another, so its "
                    f"min, opt and max must be {list(found[key])}, not {list(sizes)}"
                )
    return found


def input_shapes(
    model: ir.Model, profile: Profile, samples: Mapping[str, Shapes]
) -> tuple[dict[str, Shape | None], dict[Hashable, Dim]]:
    """Return each input's symbolic shape by name, and the symbol of each dynamic size by `size_key`."""
    ranges = size_ranges(model, profile)
    bounded_below = size_ranges(model, Profile({n: s for n, s in profile.shapes.items() if s.is_min_given}))
    sizes: dict[Hashable, Dim] = {}

    def size_of(name: str, value: ir.Value, axis: int) -> Dim:
        assert value.shape is not None
        if (static := static_size(value.shape[axis])) is not None:
            return static
        key = size_key(value, axis)
        if key not in sizes:
            corners = dict(zip(PROFILE_CORNERS.values(), ranges.get(key, ()), strict=False))
            corners |= {sample: shapes[name][axis] for sample, shapes in samples.items() if name in shapes}
            low, _, high = ranges.get(key, SizeRange())
            low = low if key in bounded_below else 0
            title = key if isinstance(key, str) else f"{name}.shape[{axis}]"
            sizes[key] = Symbol(("dim", value, axis), title, low, high, corners).dim
        return sizes[key]

    shapes = {
        name: None if value.shape is None else tuple(size_of(name, value, a) for a in range(len(value.shape)))
        for name, value in fed_inputs(model).items()
    }
    return shapes, sizes


def _could_be_shape_tensor(value: ir.Value, count: int) -> bool:
    if value.dtype not in (ir.DataType.INT32, ir.DataType.INT64) or value.shape is None:
        return False
    return list(value.shape) == [count] or (len(value.shape) == 0 and count == 1)
