"""Each option, declared once: its keyword and type, its flag, its help and its check.

A command has the flags of its function's keywords, and `pyproject.toml` may set them by either name.
"""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeAlias, TypedDict, get_args

from trtscatter import option_kinds as kinds
from trtscatter.errors import UsageError
from trtscatter.files import PathLike
from trtscatter.option_kinds import Data, Option, declared, file_option, of_kind
from trtscatter.profiles.profile import (
    Capacity,
    ShapeRange,
    Shapes,
    parse_capacity,
    parse_shapes,
    parse_value_ranges,
    shape_ranges,
)
from trtscatter.target import Target, parse_target

Strategy: TypeAlias = Literal["auto", "native", "builtin", "plugin"]
_Names: TypeAlias = str | Sequence[str] | None
_Sets: TypeAlias = Data | Sequence[Data] | None
_Tolerance: TypeAlias = float | Mapping[str, float] | None


def _shapes(corner: str, meaning: str) -> Option:
    return Option(
        f"--trt-{corner}-shapes --{corner}Shapes",
        f"the {meaning} shapes, as a:[1,3] b:[4] or a:1x3,b:4",
        metavar="NAME:SHAPE",
        read_words=parse_shapes,
        check=kinds.check_shapes,
    )


def _sets(flag: str, purpose: str) -> Option:
    return Option(flag, purpose, metavar="FILE", read_words=list, check=kinds.check_data)


def _tolerance(flag: str, kind: str) -> Option:
    purpose = f"{kind} tolerance of float outputs"
    return Option(
        flag, purpose, metavar="[NAME:]TOL", read_words=kinds.read_tolerances, check=kinds.check_tolerances
    )


class ProblemOptions(TypedDict, total=False):
    target: Annotated[
        str | None,
        Option(
            "--target",
            "rtx, or a version such as 8.6 or 10.7 (default: the installed TensorRT, else rtx)",
            metavar="TARGET",
            check=lambda _, given: parse_target(given),
        ),
    ]
    harden: Annotated[bool, Option("--harden", "assume that any index may repeat or be negative")]
    remove_nonzero: Annotated[
        bool, Option("--remove-nonzero", "remove NonZero even where the target takes it")
    ]
    pad_outputs: Annotated[
        bool,
        Option(
            "--pad-outputs",
            "fill up with zeros each output whose length depends on the data, and add NAME_count",
        ),
    ]
    capacity: Annotated[
        int | str | None,
        Option(
            "--capacity",
            "room for each unbounded length that is read from values, as 2000 or 128+8*tokens[1]",
            metavar="N",
            check=lambda _, given: parse_capacity(given),
        ),
    ]
    unsafe_fixes: Annotated[
        bool, Option("--unsafe-fixes", "take an overwrite of zeros that may be a lost sum (TS310) for one")
    ]
    select: Annotated[
        _Names,
        Option(
            "--select",
            "report only these, such as TS201 or TS2",
            metavar="CODE",
            read_words=list,
            overrules="ignore",
        ),
    ]
    ignore: Annotated[
        _Names,
        Option("--ignore", "do not report these; they are still fixed", metavar="CODE", read_words=list),
    ]


class InputOptions(TypedDict, total=False):
    min_shapes: Annotated[Shapes | None, _shapes("min", "smallest")]
    opt_shapes: Annotated[Shapes | None, _shapes("opt", "usual")]
    max_shapes: Annotated[Shapes | None, _shapes("max", "largest")]
    val_range: Annotated[
        Mapping[str, Sequence[float]] | None,
        Option(
            "--val-range",
            "an input's values, both ends included",
            metavar="NAME:[LO,HI]",
            read_words=parse_value_ranges,
            check=kinds.check_value_ranges,
        ),
    ]
    sorted_inputs: Annotated[
        _Names,
        Option(
            "--sorted-inputs",
            "indices that arrive sorted and need no sort, as batch, edge_index[1] or coords[:,0]",
            metavar="NAME",
            read_words=list,
            check=kinds.check_input_names,
        ),
    ]
    inputs: Annotated[_Sets, _sets("--load-inputs", "real inputs")]


class RewriteOptions(TypedDict, total=False):
    strategy: Annotated[
        Strategy,
        Option("--strategy", "what to emit (default: auto)", choices=get_args(Strategy), read_word=str.lower),
    ]
    deterministic: Annotated[
        bool, Option("--deterministic", "emit only what gives the same bits in each run")
    ]
    unchecked: Annotated[
        bool, Option("--unchecked", "leave out the engine's checks: a bad index is dropped without a sign")
    ]
    report_bad_indices: Annotated[
        bool,
        Option(
            "--report-bad-indices",
            "guard each index not proved in range, and count the bad ones in a new output",
        ),
    ]
    verify: Annotated[
        bool,
        Option(
            "--no-verify",
            "compare nothing with the original, and go on where nothing can be judged",
            overrules="require_verify",
        ),
    ]


class VerdictOptions(TypedDict, total=False):
    rtol: Annotated[_Tolerance, _tolerance("--rtol", "relative")]
    atol: Annotated[_Tolerance, _tolerance("--atol", "absolute")]
    require_verify: Annotated[
        bool,
        Option(
            "--require-verify",
            "in validate, exit 3 unless --fixed or --load-outputs is compared",
            overrules="verify",
        ),
    ]


class ComparisonOptions(VerdictOptions, total=False):
    outputs: Annotated[_Sets, _sets("--load-outputs", "PyTorch's outputs for --load-inputs")]
    seed: Annotated[
        int,
        Option(
            "--seed",
            "of the generated inputs (default: 0)",
            metavar="SEED",
            read_word=int,
            check=kinds.check_seed,
        ),
    ]
    save_repro: Annotated[
        PathLike | None, file_option("--save-repro", "on a mismatch, cut the node out with its inputs", "DIR")
    ]


class EngineOptions(TypedDict, total=False):
    fp16: Annotated[bool, Option("--fp16", "matrix products and convolutions in float16", overrules="bf16")]
    bf16: Annotated[bool, Option("--bf16", "matrix products and convolutions in bfloat16", overrules="fp16")]
    tf32: Annotated[
        bool | None,
        Option(
            "--tf32 --no-tf32 --noTF32",
            "whether matrix products may use TF32 (default: unless one decides an index)",
            check=of_kind(bool, "True, False or None"),
        ),
    ]
    workspace: Annotated[
        int | str | None,
        Option(
            "--workspace --memPoolSize --pool-limit",
            "the most scratch memory that a layer may use, as 512M or workspace:2G",
            metavar="SIZE",
            check=kinds.check_workspace,
        ),
    ]
    timing_cache: Annotated[
        PathLike | None,
        Option(
            "--timing-cache --timingCacheFile",
            "the builder's timings: read if the file exists, then updated",
            metavar="FILE",
            check=kinds.check_path,
        ),
    ]
    require_gpu: Annotated[bool, Option("--require-gpu", "exit 3 if the engine cannot be run")]


class CheckOptions(ProblemOptions, InputOptions, total=False):
    build: Annotated[bool, Option("--no-build", "do not start TensorRT's parser and builder")]


class FixOptions(ProblemOptions, InputOptions, RewriteOptions, ComparisonOptions, total=False):
    pass


class ValidateOptions(CheckOptions, ComparisonOptions, EngineOptions, total=False):
    # A model in any form that `validate` takes.
    fixed: Annotated[
        Any,
        Option(
            "--fixed",
            "the fixed model, to check and build in MODEL's place",
            metavar="FILE",
            is_setting=False,
        ),
    ]
    engine: Annotated[PathLike | None, file_option("--engine", "run this engine, not a new one; needs a GPU")]
    generate: Annotated[bool, Option("--no-generate", "use only --load-inputs")]
    save_inputs: Annotated[
        PathLike | None, file_option("--save-inputs", "the inputs that were tried, as Polygraphy's JSON")
    ]
    save_outputs: Annotated[
        PathLike | None, file_option("--save-outputs", "the reference's outputs for them, likewise")
    ]


class ConvertOptions(FixOptions, EngineOptions, total=False):
    save_onnx: Annotated[PathLike | None, file_option("--save-onnx", "keep the fixed model")]
    compute_capabilities: Annotated[
        Sequence[int | str] | None,
        Option(
            "--compute-capabilities --compute-capability",
            "for rtx, such as 8.6 8.9 (default: Ampere and later, and this machine's GPU)",
            metavar="SM",
            read_words=list,
            check=kinds.check_capabilities,
        ),
    ]


class ExporterOptions(TypedDict, total=False):
    """The keyword arguments that `export` shares with `torch.onnx.export`."""

    kwargs: Mapping[str, Any] | None
    dynamic_shapes: Any
    dynamic_axes: Any
    input_names: Sequence[str] | None
    output_names: Sequence[str] | None
    opset_version: Annotated[
        int | None, Option("--opset", "default: by the target", metavar="N", read_word=int)
    ]
    custom_translation_table: Mapping[Any, Any] | None
    optimize: bool
    external_data: bool | None
    verbose: bool | None
    report: bool
    profile: bool
    dump_exported_program: bool
    artifacts_dir: PathLike


class ExportOptions(
    ProblemOptions, InputOptions, RewriteOptions, VerdictOptions, ExporterOptions, total=False
):
    pass


# The headings of `--help`.
GROUPS = {
    "shapes and inputs": InputOptions,
    "rewriting": RewriteOptions,
    "comparing": ComparisonOptions,
    "building": EngineOptions,
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The checked options of one command, with defaults filled in."""

    target: Target
    shapes: Mapping[str, ShapeRange] = field(default_factory=dict)
    value_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    sorted_inputs: Sequence[str] = ()
    inputs: Sequence[Data] = ()
    harden: bool = False
    remove_nonzero: bool = False
    pad_outputs: bool = False
    capacity: Capacity | None = None
    unsafe_fixes: bool = False
    select: str | Sequence[str] = ()
    ignore: str | Sequence[str] = ()
    build: bool = True
    strategy: Strategy = "auto"
    deterministic: bool = False
    unchecked: bool = False
    report_bad_indices: bool = False
    verify: bool = True
    require_verify: bool = False
    save_onnx: PathLike | None = None
    fp16: bool = False
    bf16: bool = False
    # In bytes.
    workspace: int | None = None
    timing_cache: PathLike | None = None
    # None allows TF32 unless a matrix product decides an index.
    tf32: bool | None = None
    compute_capabilities: tuple[int, ...] = ()
    require_gpu: bool = False
    outputs: Sequence[Data] = ()
    # Tolerances by output name. The key "" applies to all other outputs.
    rtol: Mapping[str, float] = field(default_factory=dict)
    atol: Mapping[str, float] = field(default_factory=dict)
    seed: int = 0
    generate: bool = True
    fixed: Any = None
    engine: PathLike | None = None
    save_inputs: PathLike | None = None
    save_outputs: PathLike | None = None
    save_repro: PathLike | None = None


def checked(name: str, option: Option | None, value: Any) -> Any:
    if option is not None and option.choices is not None and value not in option.choices:
        raise UsageError(f"unknown {name} {value!r}: use one of {', '.join(option.choices)}")
    return value if option is None or option.check is None else option.check(name, value)


def settings_from(options: Mapping[str, Any], allowed: type) -> Settings:
    """Check the keyword arguments against one of the option types. None means the default."""
    for name in options.keys() - allowed.__annotations__.keys():
        close = difflib.get_close_matches(name, allowed.__annotations__, 1)
        raise UsageError(f"unknown option {name!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
    known = declared(allowed)
    given = {
        name: checked(name, known.get(name), value) for name, value in options.items() if value is not None
    }
    settings = Settings(
        target=given.pop("target", None) or parse_target(None),
        shapes=shape_ranges(*(given.pop(f"{corner}_shapes", {}) for corner in ("min", "opt", "max"))),
        value_ranges=given.pop("val_range", {}),
        **given,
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
    if settings.fp16 and settings.bf16:
        raise UsageError("matrix products have one type: give --fp16 or --bf16, not both")
    if settings.bf16 and "bfloat16" in settings.target.refused_io_types:
        raise UsageError(f"{settings.target.title} has no bfloat16: use --fp16, or a --target from 9.0 on")
    if (settings.save_inputs or settings.save_outputs) and not (settings.generate or settings.inputs):
        raise UsageError("there would be nothing to save: give --load-inputs, or leave out --no-generate")
    if settings.require_verify and not settings.verify:
        raise UsageError("verification cannot be both required and turned off")
    return settings
