"""`torch.onnx.export` with our translations."""

import io
import logging
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes.common import NameFixPass
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from trtscatter.errors import UsageError
from trtscatter.findings import Finding
from trtscatter.ir.nodes import opset
from trtscatter.options import Settings
from trtscatter.profiles.conditions import SizeCondition
from trtscatter.profiles.profile import ShapeRange
from trtscatter.profiles.signature import require_known
from trtscatter.pytorch import dynamic_shapes, minlength
from trtscatter.pytorch.example import Example
from trtscatter.pytorch.marking import mark_nodes
from trtscatter.pytorch.sizes.assumptions import TraceAssumptions
from trtscatter.pytorch.state.snapshot import borrowed
from trtscatter.pytorch.state.stateful import StatefulModule
from trtscatter.pytorch.tidying import tidy
from trtscatter.pytorch.tracing import Tracing, onnx_program
from trtscatter.pytorch.translations import translation_table
from trtscatter.pytorch.translations.checks import discard_checks
from trtscatter.pytorch.translations.masked import MASK_IS_NOT_EMPTY
from trtscatter.pytorch.values.paths import TracedPath

_LOGGERS = ("torch.onnx", "torch.export", "torch.fx", "torch._subclasses", "onnxscript", "onnx_ir")


def to_onnx(
    module: torch.nn.Module,
    example: Example,
    output_names: Sequence[str],
    settings: Settings,
    options: Mapping[str, Any],
    findings: list[Finding],
) -> tuple[ir.Model, list[SizeCondition], TracedPath | None]:
    """Export the module; return the model, the size conditions left to a comparison, and the traced path.

    `options` go to `torch.onnx.export`. `output_names` has one name for each leaf of the result.
    """
    require_known(options.get("dynamic_axes", ()), [*example.names, *output_names], "input")
    with _quiet(options.get("verbose", False)), borrowed(module):
        dynamic_shapes.spell_out_keywords(module, example)
        options = _exporter_options(module, example, settings.shapes, options)
        tracing = Tracing(module, example, options, minlength.grows(findings))
        assumptions = TraceAssumptions(tracing, settings, findings)
        program = onnx_program(tracing, assumptions.prepare)
        model = program.model
        tidy(model, options.get("optimize", True))
        if (found := opset(model)) != options["opset_version"]:
            raise UsageError(
                f"PyTorch cannot write this model in opset {options['opset_version']}; it can in {found}"
            )
        signature = program.exported_program.graph_signature
        inputs = [spec.arg for spec in signature.input_specs if spec.kind == InputKind.USER_INPUT]
        outputs = [spec.arg for spec in signature.output_specs if spec.kind == OutputKind.USER_OUTPUT]
        _rename(model.graph.inputs, inputs, example.names)
        _rename(model.graph.outputs, outputs, output_names)
        NameFixPass()(model)
        if assumptions.path is not None and assumptions.path.skips:
            discard_checks(model, [MASK_IS_NOT_EMPTY])
        mark_nodes(model)
        return model, assumptions.settle(model), assumptions.path


def _exporter_options(
    module: torch.nn.Module, example: Example, profile: Mapping[str, ShapeRange], given: Mapping[str, Any]
) -> dict[str, Any]:
    options = {"verbose": False, **given}
    ours = translation_table(given["opset_version"])
    options["custom_translation_table"] = {**ours, **given.get("custom_translation_table", {})}
    axes = options.pop("dynamic_axes", None)
    if "dynamic_shapes" in given:
        shapes = given["dynamic_shapes"]
    elif axes is not None:
        shapes = dynamic_shapes.from_axes(module, example, axes)
    else:
        shapes = dynamic_shapes.from_profile(module, example, profile)
    if isinstance(module, StatefulModule):
        shapes = module.dynamic_shapes(example, shapes, profile)
    return {**options, "dynamic_shapes": dynamic_shapes.completed(module, example, shapes)}


def _rename(values: Sequence[ir.Value], arguments: Sequence[Any], names: Sequence[str]) -> None:
    """Give the graph's inputs or outputs the user's names.

    The exporter's own are lower case and avoid Python's built-ins.
    """
    kept = [name for name, a in zip(names, arguments, strict=True) if not isinstance(a, ConstantArgument)]
    for value, name in zip(values, kept, strict=True):
        value.name = name


@contextmanager
def _quiet(verbose: bool) -> Iterator[None]:
    """Silence the exporter unless `verbose`: it reports only its internals, or what a finding says anyway."""
    loggers = [] if verbose else [logging.getLogger(name) for name in _LOGGERS]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.CRITICAL)
        with warnings.catch_warnings(), redirect_stderr(sys.stderr if verbose else io.StringIO()):
            if not verbose:
                warnings.simplefilter("ignore", FutureWarning)
                warnings.filterwarnings("ignore", "# |The tensor attributes? ")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
