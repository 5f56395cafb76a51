"""`torch.onnx.export` with our translations."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes.common import NameFixPass
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from trtscatter.findings import Finding
from trtscatter.profiles import ShapeRange
from trtscatter.pytorch.bincount import BincountAsSum
from trtscatter.pytorch.example import Example
from trtscatter.pytorch.failures import Refusal, finding_for
from trtscatter.pytorch.state import borrowed
from trtscatter.pytorch.tidying import tidy
from trtscatter.pytorch.translations import TABLE
from trtscatter.rules.export_findings import EXPORT_REFUSED, LOST_WRITE
from trtscatter.rules.rule import Problem


def to_onnx(
    module: torch.nn.Module, example: Example, output_names: Sequence[str], options: Mapping[str, Any]
) -> tuple[ir.Model, list[Finding]]:
    """`options` go to `torch.onnx.export`. `output_names` has one name for each leaf of the result."""
    options = {"verbose": False, **options}
    table = {**TABLE, **options.pop("custom_translation_table", {})}
    fold = options.pop("optimize", True)
    with torch.inference_mode(False), torch.no_grad(), borrowed(module), _quiet(options["verbose"]):
        call = example.copy()
        try:
            with BincountAsSum():
                program = torch.onnx.export(
                    module,
                    # The exporter takes a last dict for the keywords.
                    call.args if call.kwargs else (*call.args, {}),
                    kwargs=call.kwargs,
                    dynamo=True,
                    optimize=False,
                    custom_translation_table=table,
                    **options,
                )
        except Exception as error:  # Tracing runs the user's code, which may raise anything.
            raise Refusal(finding_for(EXPORT_REFUSED, "PyTorch cannot export it", error)) from error
        tidy(program.model, fold)
    signature = program.exported_program.graph_signature
    inputs = [spec.arg for spec in signature.input_specs if spec.kind == InputKind.USER_INPUT]
    outputs = [spec.arg for spec in signature.output_specs if spec.kind == OutputKind.USER_OUTPUT]
    _rename(program.model.graph.inputs, inputs, example.names)
    _rename(program.model.graph.outputs, outputs, output_names)
    NameFixPass()(program.model)
    own_names = {argument.name: name for argument, name in zip(inputs, example.names, strict=True)}
    written = [f"the buffer {name!r}" for name in signature.buffers_to_mutate.values()]
    written += [f"its input {own_names[name]!r}" for name in signature.user_inputs_to_mutate.values()]
    messages = [f"forward writes to {what}, and the ONNX model does not" for what in written]
    return program.model, [LOST_WRITE.finding(Problem("warning", message)) for message in messages]


def dynamic_shapes_for(module: torch.nn.Module, example: Example, profile: Mapping[str, ShapeRange]) -> Any:
    """Each axis that the profile lets differ from the example is dynamic."""
    shapes, call = torch.export.ShapesCollection(), example.copy()
    for name, leaf in zip(call.names, call.leaves, strict=True):
        if torch.is_tensor(leaf) and name in profile:
            ends = enumerate(zip(profile[name].min, profile[name].max, leaf.shape, strict=False))
            shapes[leaf] = {axis: torch.export.Dim.DYNAMIC for axis, sizes in ends if len(set(sizes)) > 1}
    return shapes.dynamic_shapes(module, call.args, call.kwargs) if len(shapes) else None


def _rename(values: Sequence[ir.Value], arguments: Sequence[Any], names: Sequence[str]) -> None:
    """The exporter's own names are lower case and avoid Python's built-ins."""
    kept = [name for name, a in zip(names, arguments, strict=True) if not isinstance(a, ConstantArgument)]
    for value, name in zip(values, kept, strict=True):
        value.name = name


@contextmanager
def _quiet(verbose: bool) -> Iterator[None]:
    """The exporter logs about packages and operators that the module does not use."""
    loggers = [] if verbose else [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            if not verbose:
                warnings.simplefilter("ignore", FutureWarning)
                warnings.filterwarnings("ignore", "# The axis name")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
