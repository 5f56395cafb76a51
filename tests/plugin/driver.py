"""Runs the life-cycle driver of plugins/tests/tensorrt."""

from dataclasses import dataclass, field
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from tests.plugin import tools

# The numbers of TensorRT's DataType and PluginFieldType.
DATA_TYPES = {"float32": 0, "float16": 1, "int8": 2, "int32": 3, "bool": 4, "bfloat16": 7, "int64": 8}
FLOAT32, INT32, CHAR, INT64 = 1, 5, 6, 10
NUMPY_TYPES = {
    number: np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)
    for name, number in DATA_TYPES.items()
}


def as_field(name, value):
    """(name, type, length, bytes), as the ONNX parser delivers an attribute."""
    if isinstance(value, str):
        return name, CHAR, len(value) + 1, value.encode() + b"\0"
    return name, INT32, 1, np.int32(value).tobytes()


def fields(**changes):
    """The fields of a valid layer. None leaves one out."""
    values = {
        "format_version": 1,
        "axis": 0,
        "reduction": "add",
        "include_self": 1,
        "deterministic": 0,
        "count_bad_indices": 0,
    }
    return [as_field(name, value) for name, value in (values | changes).items() if value is not None]


@dataclass
class Outcome:
    log: str
    refused: str | None = None
    timing_cache_id: bytes = b""
    formats: set = field(default_factory=set)
    stored: list = field(default_factory=list)
    outputs: list = field(default_factory=list)


@dataclass
class Driver:
    program: Path
    library: Path

    def __call__(self, layer_fields, *runs, maxima=None, layer="TrtScatter"):
        """Each run holds the input arrays. The profile spans the runs' shapes, up to `maxima` if given."""
        lines = [f"layer {layer}"]
        lines += [f"field {name} {kind} {length} x{data.hex()}" for name, kind, length, data in layer_fields]
        for position, arrays in enumerate(zip(*runs, strict=True)):
            shapes = [array.shape for array in arrays]
            low, high = np.min(shapes, axis=0), maxima[position] if maxima else np.max(shapes, axis=0)
            profile = (np.where(low == high, low, -1), low, shapes[0], high)
            lines.append(f"input {DATA_TYPES[arrays[0].dtype.name]} {' '.join(map(_dims, profile))}")
        for arrays in runs:
            lines.append(
                "run " + " ".join(f"{_dims(array.shape)} x{array.tobytes().hex()}" for array in arrays)
            )
        result = tools.succeed(self.program, self.library, input="\n".join(lines))
        return _parse(result.stdout, Outcome(result.stderr))


def run_model(driver, model, inputs):
    """The outputs by name: plugin nodes through the driver, all others in ONNX's reference evaluator."""

    def run_node(self, *arrays, **attributes):
        layer = [as_field(name, value) for name, value in attributes.items()]
        outcome = driver(layer, [np.ascontiguousarray(array) for array in arrays], layer=self.op_type)
        assert (outcome.refused, outcome.log) == (None, "")
        return tuple(outcome.outputs)

    bare = onnx.ModelProto.FromString(model.SerializeToString())
    del bare.functions[:]
    names = {node.op_type for node in bare.graph.node if node.domain == "trt.plugins"}
    layers = [type(name, (OpRun,), {"op_domain": "trt.plugins", "_run": run_node}) for name in names]
    evaluator = ReferenceEvaluator(bare, new_ops=layers)
    return dict(zip(evaluator.output_names, evaluator.run(None, inputs), strict=True))


def _dims(shape):
    return " ".join(map(str, [len(shape), *shape]))


def _parse(text, outcome):
    for line in text.splitlines():
        match line.split():
            case ["refused", call]:
                outcome.refused = call
            case ["timing_cache_id", data]:
                outcome.timing_cache_id = bytes.fromhex(data[1:])
            case ["formats", *numbers]:
                outcome.formats.add(tuple(zip(map(int, numbers[::2]), map(int, numbers[1::2]), strict=True)))
            case ["stored", name, kind, data]:
                outcome.stored.append((name, int(kind), bytes.fromhex(data[1:])))
            case ["output", kind, data, *shape]:
                values = np.frombuffer(bytes.fromhex(data[1:]), NUMPY_TYPES[int(kind)])
                outcome.outputs.append(values.reshape([int(size) for size in shape]))
            case _:
                raise AssertionError(line)
    return outcome
