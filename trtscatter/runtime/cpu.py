"""Running a model on the CPU: onnxruntime, else ONNX's reference evaluator."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from trtscatter.emit.builder import rewritten_copy
from trtscatter.emit.plugin_function import runnable
from trtscatter.files import is_utf8, scratch_folder
from trtscatter.ir import saving
from trtscatter.ir.nodes import fed_inputs
from trtscatter.ir.randomness import random_nodes, set_seeds
from trtscatter.ir.weights import external_tensors
from trtscatter.runtime.corrections import corrected, emulated_bfloat16
from trtscatter.runtime.fed_weights import with_weights_as_inputs

Arrays: TypeAlias = Mapping[str, np.ndarray]

_UNSUPPORTED = re.compile(
    r"NOT_IMPLEMENTED|not (a )?(registered|supported|implemented)|does not support|[Uu]nsupported|opset|alloc"
)
# onnxruntime's own source file and function.
_CPP_PLACE = re.compile(r"/\S+\.(cc|h):\d+ [^()]*\([^()]*\)( const)?( \[with .*?\])? ")


class RunError(Exception):
    """The model did not load, or did not run on these inputs."""

    @property
    def is_unsupported(self) -> bool:
        """Whether the runtime lacks a feature or memory, so that the model itself may well be right."""
        return _UNSUPPORTED.search(str(self)) is not None


class OnnxRuntime:
    def __init__(self, model: ir.Model, *, is_seeded: bool = True) -> None:
        import onnxruntime

        self._types = [(value.name or "", value.dtype) for value in model.graph.outputs]
        self._model, self._weights = with_weights_as_inputs(_with_numpy_types(model))
        # A session's random generators continue between runs, so such a model gets a new session for each
        # run.
        self.repeats_its_noise = is_seeded and bool(random_nodes(model))
        self._session = _session(self._model)
        self.name = f"onnxruntime {onnxruntime.__version__} ({self._session.get_providers()[0]})"

    def __call__(self, inputs: Arrays) -> Arrays:
        feeds = {
            name: x.astype(np.float32) if x.dtype.name == "bfloat16" else x for name, x in inputs.items()
        }
        session = _session(self._model) if self.repeats_its_noise else self._session
        try:
            outputs = session.run(None, self._weights | feeds)
        except Exception as error:
            raise RunError(_summary(error)) from error
        return {
            name: found.astype(dtype.numpy()) if dtype == ir.DataType.BFLOAT16 else found
            for (name, dtype), found in zip(self._types, outputs, strict=True)
        }


class ReferenceEvaluator:
    name = "ONNX's reference evaluator"

    def __init__(self, model: ir.Model, refusal: RunError) -> None:
        import onnx.reference

        # Why onnxruntime does not run the model.
        self.refusal = refusal
        try:
            self._evaluator = onnx.reference.ReferenceEvaluator(saving.to_proto(model))
        except Exception as error:  # It raises whatever the operator's Python does.
            raise RunError(_summary(error)) from error

    def __call__(self, inputs: Arrays) -> Arrays:
        try:
            with np.errstate(all="ignore"):
                outputs: Any = self._evaluator.run(None, dict(inputs))
        except Exception as error:
            raise RunError(_summary(error)) from error
        return dict(zip(self._evaluator.output_names, outputs, strict=True))


# Maps named arrays to named arrays.
Runner: TypeAlias = OnnxRuntime | ReferenceEvaluator


def cpu_runner(model: ir.Model, *, is_seeded: bool = True) -> Runner:
    """Return a runner for the model: onnxruntime if it loads the model, else ONNX's reference evaluator.

    If `is_seeded`, random operators give the same numbers in each run and in each form of the model.
    """
    model = corrected(runnable(model))
    if is_seeded and random_nodes(model):
        set_seeds(random_nodes(model := model.clone()))
    try:
        return OnnxRuntime(model, is_seeded=is_seeded)
    except RunError as refusal:
        with suppress(RunError):
            if (emulated := rewritten_copy(model, emulated_bfloat16)) is not model:
                return OnnxRuntime(emulated, is_seeded=is_seeded)
        try:
            return ReferenceEvaluator(model, refusal)
        except RunError:
            raise refusal from None


def _session(model: ir.Model) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Its optimiser hides faults, and its threads reorder duplicate writes.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    # Run nodes in the file's order, which frees tensors early. The default order keeps several times as many.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    # Several sessions are open at once, and each would keep the memory of its largest run.
    options.enable_cpu_mem_arena = options.enable_mem_pattern = options.enable_mem_reuse = False
    with scratch_folder() as folder:
        path = folder / "model.onnx"
        source = _source(model, path, options)
        try:
            return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        except Exception as error:  # Its errors share no base class.
            raise RunError(_summary(error).replace(str(path), "the model")) from error


def _source(model: ir.Model, path: Path, options: Any) -> Path | bytes:
    """Return the model as a path or as bytes for a session.

    External weights in one folder are not copied: onnxruntime maps them in place, so sessions share them.
    """
    folders = {str(tensor.base_dir) for tensor in external_tensors(model)}
    if len(folders) != 1 or not is_utf8(*folders):
        saving.save(model, path, is_scratch=True)
        return path
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", folders.pop())
    options.add_session_config_entry("session.disable_prepacking", "1")
    return ir.to_proto(model).SerializeToString()


def _with_numpy_types(model: ir.Model) -> ir.Model:
    """Make bfloat16 inputs and outputs float32, since onnxruntime passes no bfloat16 to or from NumPy."""
    if ir.DataType.BFLOAT16 not in {value.dtype for value in [*model.graph.inputs, *model.graph.outputs]}:
        return model
    model = model.clone()
    graph = model.graph
    for position, value in enumerate(graph.outputs):
        if value.dtype == ir.DataType.BFLOAT16:
            cast = ir.node("Cast", [value], {"to": int(ir.DataType.FLOAT)})
            cast.outputs[0].name, cast.outputs[0].dtype = f"{value.name}/float32", ir.DataType.FLOAT
            graph.append(cast)
            graph.outputs[position] = cast.outputs[0]
    for value in fed_inputs(model).values():
        if value.dtype == ir.DataType.BFLOAT16:
            cast = ir.node("Cast", [None], {"to": int(ir.DataType.BFLOAT16)})
            cast.outputs[0].name, value.type = f"{value.name}/bfloat16", ir.TensorType(ir.DataType.FLOAT)
            value.replace_all_uses_with(cast.outputs[0])
            cast.replace_input_with(0, value)
            graph.insert_before(graph[0], cast)
    return model


def _summary(error: Exception) -> str:
    text = " ".join(str(error).split()) or type(error).__name__
    text = _CPP_PLACE.sub("", text)
    return text.removeprefix("[ONNXRuntimeError] : ")[:600]
