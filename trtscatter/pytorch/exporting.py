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
from trtscatter.profiles import size_limits
from trtscatter.profiles.profile import InputSizes, ShapeRange
from trtscatter.profiles.signature import bind_profile, require_known
from trtscatter.pytorch import dynamic_shapes, size_conditions
from trtscatter.pytorch.example import Example
from trtscatter.pytorch.failures import ExportStopped
from trtscatter.pytorch.state import borrowed
from trtscatter.pytorch.tidying import tidy
from trtscatter.pytorch.tracing import onnx_program
from trtscatter.pytorch.translations import TABLE
from trtscatter.rules.export.modules import LOST_WRITE
from trtscatter.rules.rule import Problem

_LOGGERS = ("torch.onnx", "torch.export", "torch.fx", "torch._subclasses", "onnxscript", "onnx_ir")


def to_onnx(
    module: torch.nn.Module,
    example: Example,
    output_names: Sequence[str],
    profile: Mapping[str, ShapeRange],
    options: Mapping[str, Any],
    findings: list[Finding],
) -> tuple[ir.Model, dict[str | None, list[InputSizes]]]:
    """The model with its limits recorded, and the shapes inside them at which it may not be the module.

    `options` go to `torch.onnx.export`. `output_names` has one name for each leaf of the result.
    """
    require_known(options.get("dynamic_axes", ()), [*example.names, *output_names], "input")
    with _quiet(options.get("verbose", False)), borrowed(module):
        dynamic_shapes.spell_out_keywords(module, example)
        options = _exporter_options(module, example, profile, options)
        program, is_never_empty = onnx_program(module, example, options)
        tidy(program.model, options.get("optimize", True))
    if (found := opset(program.model)) != options["opset_version"]:
        raise UsageError(
            f"PyTorch cannot write this model in opset {options['opset_version']}; it can in {found}"
        )
    signature = program.exported_program.graph_signature
    inputs = [spec.arg for spec in signature.input_specs if spec.kind == InputKind.USER_INPUT]
    outputs = [spec.arg for spec in signature.output_specs if spec.kind == OutputKind.USER_OUTPUT]
    _rename(program.model.graph.inputs, inputs, example.names)
    _rename(program.model.graph.outputs, outputs, output_names)
    NameFixPass()(program.model)

    names = {argument.name: name for argument, name in zip(inputs, example.names, strict=True)}
    findings += _lost_writes(signature, names)
    ranges = dynamic_shapes.traced_ranges(
        program.exported_program, names, options["dynamic_shapes"], is_never_empty
    )
    for finding in dynamic_shapes.range_findings(ranges, profile):
        if finding.severity == "error":
            raise ExportStopped(finding)
        findings.append(finding)
    int_ranges = bind_profile(program.model, profile, {}).shape_values
    limits = dynamic_shapes.limits(ranges, example, profile)
    size_limits.record(program.model, limits)
    return program.model, size_conditions.doubts(program.exported_program, names, {**limits, **int_ranges})


def _exporter_options(
    module: torch.nn.Module, example: Example, profile: Mapping[str, ShapeRange], given: Mapping[str, Any]
) -> dict[str, Any]:
    options = {"verbose": False, **given}
    options["custom_translation_table"] = {**TABLE, **given.get("custom_translation_table", {})}
    axes = options.pop("dynamic_axes", None)
    if "dynamic_shapes" in given:
        options["dynamic_shapes"] = dynamic_shapes.completed(module, example, given["dynamic_shapes"])
    elif axes is not None:
        options["dynamic_shapes"] = dynamic_shapes.from_axes(module, example, axes)
    else:
        options["dynamic_shapes"] = dynamic_shapes.from_profile(module, example, profile)
    return options


def _rename(values: Sequence[ir.Value], arguments: Sequence[Any], names: Sequence[str]) -> None:
    """The exporter's own names are lower case and avoid Python's built-ins."""
    kept = [name for name, a in zip(names, arguments, strict=True) if not isinstance(a, ConstantArgument)]
    for value, name in zip(values, kept, strict=True):
        value.name = name


def _lost_writes(signature: Any, names: Mapping[str, str]) -> list[Finding]:
    written = [f"the buffer {name!r}" for name in signature.buffers_to_mutate.values()]
    written += [f"its input {names[name]!r}" for name in signature.user_inputs_to_mutate.values()]
    messages = [f"forward writes to {what}, and the ONNX model does not" for what in written]
    return [LOST_WRITE.finding(Problem("warning", message)) for message in messages]


@contextmanager
def _quiet(verbose: bool) -> Iterator[None]:
    """The exporter logs, warns and prints whole graphs, about its insides or what a finding says anyway."""
    loggers = [] if verbose else [logging.getLogger(name) for name in _LOGGERS]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.CRITICAL)
        with warnings.catch_warnings(), redirect_stderr(sys.stderr if verbose else io.StringIO()):
            if not verbose:
                warnings.simplefilter("ignore", FutureWarning)
                warnings.filterwarnings("ignore", "# ")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
