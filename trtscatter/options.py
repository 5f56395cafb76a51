"""The keyword arguments of the public functions, and their checked form."""

from __future__ import annotations

import difflib
import math
import numbers
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, get_args

from trtscatter.errors import UsageError
from trtscatter.files import PathLike
from trtscatter.profiles.profile import ShapeRange, Shapes, checked_value_range, shape_ranges
from trtscatter.target import Target, parse_target

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Strategy: TypeAlias = Literal["auto", "native", "builtin", "plugin"]
# One set of named arrays, or a file that holds some.
Data: TypeAlias = "PathLike | Mapping[str, ArrayLike]"


class CommonOptions(TypedDict, total=False):
    target: str | None
    min_shapes: Shapes | None
    opt_shapes: Shapes | None
    max_shapes: Shapes | None
    val_range: Mapping[str, Sequence[float]] | None
    sorted_inputs: str | Sequence[str] | None
    inputs: Data | Sequence[Data] | None
    harden: bool
    remove_nonzero: bool
    unsafe_fixes: bool
    select: str | Sequence[str] | None
    ignore: str | Sequence[str] | None


class CheckOptions(CommonOptions, total=False):
    build: bool


class ComparisonOptions(TypedDict, total=False):
    outputs: Data | Sequence[Data] | None
    rtol: float | Mapping[str, float] | None
    atol: float | Mapping[str, float] | None
    seed: int
    save_repro: PathLike | None


class RewriteOptions(CommonOptions, total=False):
    strategy: Strategy
    deterministic: bool
    report_bad_indices: bool
    verify: bool
    require_verify: bool


class FixOptions(RewriteOptions, ComparisonOptions, total=False):
    pass


class ValidateOptions(CheckOptions, ComparisonOptions, total=False):
    # A model in any form that `validate` takes.
    fixed: Any
    engine: PathLike | None
    generate: bool
    fp16: bool
    tf32: bool | None
    require_gpu: bool
    require_verify: bool
    save_inputs: PathLike | None
    save_outputs: PathLike | None


class ConvertOptions(FixOptions, total=False):
    save_onnx: PathLike | None
    fp16: bool
    tf32: bool | None
    compute_capabilities: Sequence[int | str] | None
    require_gpu: bool


class ExporterOptions(TypedDict, total=False):
    """As for `torch.onnx.export`."""

    kwargs: Mapping[str, Any] | None
    dynamic_shapes: Any
    dynamic_axes: Any
    input_names: Sequence[str] | None
    output_names: Sequence[str] | None
    opset_version: int | None
    custom_translation_table: Mapping[Any, Any] | None
    optimize: bool
    external_data: bool | None
    verbose: bool | None
    report: bool
    profile: bool
    dump_exported_program: bool
    artifacts_dir: PathLike


class ExportOptions(RewriteOptions, ExporterOptions, total=False):
    rtol: float | Mapping[str, float] | None
    atol: float | Mapping[str, float] | None


@dataclass(frozen=True, kw_only=True)
class Settings:
    target: Target
    shapes: Mapping[str, ShapeRange] = field(default_factory=dict)
    value_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    sorted_inputs: Sequence[str] = ()
    inputs: Sequence[Data] = ()
    harden: bool = False
    remove_nonzero: bool = False
    unsafe_fixes: bool = False
    select: str | Sequence[str] = ()
    ignore: str | Sequence[str] = ()
    build: bool = True
    strategy: Strategy = "auto"
    deterministic: bool = False
    report_bad_indices: bool = False
    verify: bool = True
    require_verify: bool = False
    save_onnx: PathLike | None = None
    fp16: bool = False
    # None leaves it to the model.
    tf32: bool | None = None
    compute_capabilities: tuple[int, ...] = ()
    require_gpu: bool = False
    outputs: Sequence[Data] = ()
    # By output. "" holds for every other one.
    rtol: Mapping[str, float] = field(default_factory=dict)
    atol: Mapping[str, float] = field(default_factory=dict)
    seed: int = 0
    generate: bool = True
    fixed: Any = None
    engine: PathLike | None = None
    save_inputs: PathLike | None = None
    save_outputs: PathLike | None = None
    save_repro: PathLike | None = None


def settings_from(options: Mapping[str, Any], allowed: type) -> Settings:
    """Check the keyword arguments against one of the option types. None means the default."""
    for name in options.keys() - allowed.__annotations__.keys():
        close = difflib.get_close_matches(name, allowed.__annotations__, 1)
        raise UsageError(f"unknown option {name!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
    given = {name: value for name, value in options.items() if value is not None}
    _require_kinds(given)
    settings = Settings(
        target=parse_target(given.pop("target", None)),
        shapes=shape_ranges(*(given.pop(f"{corner}_shapes", {}) for corner in ("min", "opt", "max"))),
        value_ranges={
            name: checked_value_range(name, ends) for name, ends in given.pop("val_range", {}).items()
        },
        sorted_inputs=_input_names(given.pop("sorted_inputs", ())),
        inputs=data_list(given.pop("inputs", ())),
        outputs=data_list(given.pop("outputs", ())),
        rtol=_tolerances("rtol", given.pop("rtol", {})),
        atol=_tolerances("atol", given.pop("atol", {})),
        compute_capabilities=_capabilities(given.pop("compute_capabilities", ())),
        **given,
    )
    if settings.strategy not in get_args(Strategy):
        raise UsageError(
            f"unknown strategy {settings.strategy!r}: use one of {', '.join(get_args(Strategy))}"
        )
    if settings.strategy == "plugin" and not settings.target.takes_our_plugin:
        raise UsageError(
            f"the plugin needs standard TensorRT 10.1 or later, and the target is {settings.target.title}: "
            "name such a --target, or use --strategy native"
        )
    if settings.strategy == "builtin" and settings.target.elements_reduction != "nvidia_plugin":
        raise UsageError(
            "the builtin strategy needs NVIDIA's reduction plugin, which standard TensorRT has from 10.0, "
            f"and the target is {settings.target.title}: name such a --target, or use --strategy native"
        )
    if settings.strategy == "builtin" and settings.deterministic:
        raise UsageError(
            "the builtin strategy sums in no fixed order, so it is not deterministic: use --strategy native"
        )
    if not isinstance(settings.seed, int) or settings.seed < 0:
        raise UsageError(f"the seed must be a whole number from 0 on, not {settings.seed!r}")
    if (settings.save_inputs or settings.save_outputs) and not (settings.generate or settings.inputs):
        raise UsageError("there would be nothing to save: give --load-inputs, or leave out --no-generate")
    if settings.require_verify and not settings.verify:
        raise UsageError("verification cannot be both required and turned off")
    return settings


def _require_kinds(given: Mapping[str, Any]) -> None:
    """The options that are easily given in the command line's form."""
    for names, kind, words in (
        (("min_shapes", "opt_shapes", "max_shapes"), Mapping, "a dict such as {'x': [1, 3]}"),
        (("tf32",), bool, "True, False or None"),
        (("val_range",), Mapping, "a dict such as {'x': [0, 9]}"),
        (("inputs", "outputs"), os.PathLike | Iterable, "a path, a dict of arrays, or a list of those"),
        (("engine", "save_onnx", "save_inputs", "save_outputs", "save_repro"), str | os.PathLike, "a path"),
    ):
        for name in names:
            if name in given and not isinstance(given[name], kind):
                raise UsageError(f"{name} must be {words}, not {given[name]!r}")


def _input_names(given: object) -> tuple[str, ...]:
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, list | tuple | set) or not all(isinstance(name, str) for name in names):
        raise UsageError(f"sorted_inputs must be a list such as ['batch', 'edge_index[1]'], not {given!r}")
    return tuple(sorted(names) if isinstance(names, set) else names)


def data_list(given: Data | Sequence[Data]) -> Sequence[Data]:
    return [given] if isinstance(given, str | os.PathLike | Mapping) else list(given)


def parse_tolerances(words: Sequence[str]) -> dict[str, float]:
    """As Polygraphy: `1e-3` for every output, `name:1e-3` for one."""
    try:
        return {
            name: float(number) for name, _, number in (word.strip(",").rpartition(":") for word in words)
        }
    except ValueError:
        raise UsageError(f"cannot read the tolerance {' '.join(words)!r}: write 1e-3 or name:1e-3") from None


def _tolerances(kind: str, given: float | Mapping[str, float]) -> dict[str, float]:
    by_output = dict(given) if isinstance(given, Mapping) else {"": given}
    for number in by_output.values():
        if not isinstance(number, numbers.Real) or not 0 <= float(number) < math.inf:
            raise UsageError(f"{kind} must be a finite number from 0 on, not {number!r}")
    return by_output


def _capabilities(given: Sequence[int | str] | int | str) -> tuple[int, ...]:
    """89, 8.9, sm89 and sm_89 are the same."""
    words = (
        " ".join(map(str, given if isinstance(given, list | tuple) else [given])).replace(",", " ").split()
    )
    found = []
    for word in words:
        if not (match := re.fullmatch(r"(?:sm_?)?(\d{1,2})\.?(\d)", word.lower())):
            raise UsageError(f"cannot read the compute capability {word!r}: write 8.9 or 89")
        found.append(int(match[1] + match[2]))
    return tuple(dict.fromkeys(found))
