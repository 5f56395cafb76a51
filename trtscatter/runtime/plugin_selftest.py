"""Small engines that hold the plugin, compared with NumPy on this machine's GPU."""

import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx_ir as ir

from trtscatter import progress
from trtscatter.analysis.fact import type_name
from trtscatter.analysis.sites import REDUCTIONS
from trtscatter.emit.plugin_function import LOWEST_OPSET, declare_plugin
from trtscatter.errors import UnavailableError
from trtscatter.files import scratch_folder
from trtscatter.findings import Report, Stage
from trtscatter.ir import plugin, saving
from trtscatter.profiles.profile import ShapeRange
from trtscatter.runtime.build import BuildRequest, build_engine
from trtscatter.runtime.child import ChildCrash, call_in_child
from trtscatter.runtime.cpu import Arrays, RunError
from trtscatter.runtime.engine import open_engine
from trtscatter.runtime.engine_file import EngineError, read_engine_file
from trtscatter.runtime.machine import this_machine
from trtscatter.runtime.plugin_library import built_library
from trtscatter.target import Target, installed_standard

_INPUTS = ("data", "indices", "updates")
# Scatters on axis 0: few bins, rows, an index narrower than the data, and a single write.
_SHAPES = (
    ((20, 1), (4096, 1), (4096, 1)),
    ((500, 32), (900, 1), (900, 32)),
    ((7, 5), (40, 3), (40, 3)),
    ((1, 1), (1, 1), (1, 1)),
)
# Reduction, include_self and deterministic, by the name of the layer's output.
_LAYERS = {
    f"{reduction}_include_self_{include_self:d}_deterministic_{deterministic:d}": (
        reduction,
        include_self,
        deterministic,
    )
    for reduction, include_self, deterministic in itertools.product(REDUCTIONS, (True, False), (False, True))
}
_MESSAGE_LAYERS = {
    f"messages_{reduction}_include_self_{include_self:d}": (reduction, include_self)
    for reduction, include_self in itertools.product(("add", "mean", "max", "min"), (True, False))
}
_COMBINING: dict[str, np.ufunc] = {
    "add": np.add,
    "mean": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def selftest() -> Report:
    """Test the plugin on the GPU, one stage for each element type.

    Raises `UnavailableError` if no engine can run here.
    """
    target = installed_standard()
    if target is None or not target.takes_our_plugin:
        raise UnavailableError("the self-test needs standard TensorRT 10.1 or later: `pip install tensorrt`")
    library = built_library()
    if (reason := this_machine().obstacle(target)) is not None:
        raise UnavailableError(f"the self-test runs engines, which this machine cannot: {reason}")
    report = Report(model=str(library), target=target.name)
    for dtype in plugin.VALUE_TYPES:
        progress.step(f"Testing {type_name(dtype)}")
        try:
            report.stages.append(_test_on_gpu(target, library, dtype))
        except (ChildCrash, EngineError, RunError) as error:
            reason = f"TensorRT {error}" if isinstance(error, ChildCrash) else str(error)
            report.stages.append(Stage(name=type_name(dtype), status="failed", reason=reason))
    return report


def selftest_model(dtype: ir.DataType, target: Target) -> ir.Model:
    """Build a model with every kind of plugin layer on the same inputs. Floats enter and leave as float32."""
    outer = ir.DataType.FLOAT if dtype.is_floating_point() else dtype
    index_type = ir.DataType.INT32 if dtype.itemsize == 2 else ir.DataType.INT64
    tape = ir.tape.Tape()
    data, indices, updates = inputs = [
        ir.val(name, index_type if name == "indices" else outer, [None, None]) for name in _INPUTS
    ]
    data, updates = (tape.op("Cast", [value], {"to": int(dtype)}) for value in (data, updates))
    outputs = []
    for name, (reduction, include_self, deterministic) in _LAYERS.items():
        attributes = plugin.SCATTER.attributes(
            axis=0,
            reduction=reduction,
            include_self=include_self,
            deterministic=deterministic,
            count_bad_indices=True,
        )
        made = [ir.val(f"{name}_typed", dtype, [None, None]), ir.val(f"{name}_bad", ir.DataType.INT32, [1])]
        tape.op_multi_out(
            plugin.SCATTER.name, [data, indices, updates], attributes, domain=plugin.DOMAIN, outputs=made
        )
        result = tape.op("Cast", made[:1], {"to": int(outer)}, output=ir.val(name, outer, [None, None]))
        outputs += [result, made[1]]
    if dtype in plugin.FLOAT_TYPES:
        for name, result in _message_passes(tape, data, indices, updates).items():
            outputs.append(
                tape.op("Cast", [result], {"to": int(outer)}, output=ir.val(name, outer, [None, None]))
            )
    graph = ir.Graph(inputs, outputs, nodes=tape.nodes, opset_imports={"": LOWEST_OPSET}, name="selftest")
    declare_plugin(model := ir.Model(graph, ir_version=8), target)
    return model


def _message_passes(
    tape: ir.tape.Tape, data: ir.Value, indices: ir.Value, updates: ir.Value
) -> dict[str, ir.Value]:
    """Add the message-passing layers, which share one sort of the targets.

    The data also serve as the source rows, and the first column of the updates as the weights.
    """

    def constant(values: object, dtype: type = np.int64) -> ir.Value:
        return tape.op("Constant", [], {"value": ir.tensor(np.array(values, dtype))})

    targets = tape.op("Gather", [indices, constant(0)], {"axis": 1})
    sources = tape.op("Neg", [targets])
    weights = tape.op("Gather", [updates, constant([0])], {"axis": 1})
    bins = tape.op("Expand", [constant(0, np.int32), tape.op("Shape", [data], {"end": 1})])
    order = tape.op_multi_out(
        plugin.ORDER.name, [bins, targets], plugin.ORDER.attributes(), domain=plugin.DOMAIN, num_outputs=2
    )
    return {
        name: tape.op(
            plugin.MESSAGES.name,
            [data, *order, data, sources, weights],
            plugin.MESSAGES.attributes(reduction=reduction, include_self=include_self),
            domain=plugin.DOMAIN,
        )
        for name, (reduction, include_self) in _MESSAGE_LAYERS.items()
    }


def compare(model: ir.Model, dtype: ir.DataType, run: Callable[[Arrays], Arrays]) -> Stage:
    """Run `selftest_model` at each shape. Only a mean rounds, since the values are small integers."""
    rng = np.random.default_rng(0)
    tolerance = 2 * float(dtype.eps) if dtype.is_floating_point() else 0
    for shapes in _SHAPES:
        reach = shapes[0][0] + 1
        drawn = (
            rng.integers(-3, 4, shapes[0]),
            rng.integers(-reach, reach, shapes[1]),
            rng.choice([-1, 1], shapes[2]),
        )
        types = (value.dtype.numpy() for value in model.graph.inputs if value.dtype is not None)
        data, indices, updates = arrays = [array.astype(to) for array, to in zip(drawn, types, strict=True)]
        outputs = run(dict(zip(_INPUTS, arrays, strict=True)))
        bad = np.count_nonzero((indices < -len(data)) | (indices >= len(data)))
        expected = {name: _scatter(data, indices, updates, *layer[:2]) for name, layer in _LAYERS.items()}
        if dtype in plugin.FLOAT_TYPES:
            targets = indices[:, :1]
            is_read = (-targets >= -len(data)) & (-targets < len(data))
            messages = data[-targets[:, 0] % len(data)] * is_read * updates[:, :1]
            expected |= {
                name: _scatter(data, targets, messages, *layer) for name, layer in _MESSAGE_LAYERS.items()
            }
        for name, wanted in expected.items():
            found = outputs[name]
            is_equal = found.shape == wanted.shape and np.allclose(found, wanted, rtol=tolerance, atol=0)
            if not is_equal or (name in _LAYERS and outputs[f"{name}_bad"].tolist() != [bad]):
                reason = f"{name} differs from NumPy for data, indices and updates of shapes {shapes}"
                return Stage(name=type_name(dtype), status="failed", reason=reason)
    reason = f"{len(expected)} layers equal NumPy at {len(_SHAPES)} shapes"
    return Stage(name=type_name(dtype), status="passed", reason=reason)


def _scatter(
    data: np.ndarray, indices: np.ndarray, updates: np.ndarray, reduction: str, include_self: bool
) -> np.ndarray:
    indices = np.broadcast_to(indices, updates.shape)
    is_kept = (indices >= -len(data)) & (indices < len(data))
    cells = indices[is_kept] % len(data) * data.shape[1] + np.nonzero(is_kept)[1]
    values = updates[is_kept]
    if include_self:
        cells, values = np.concatenate([np.arange(data.size), cells]), np.concatenate([data.ravel(), values])
    order = np.argsort(cells, kind="stable")
    written, starts, counts = np.unique(cells[order], return_index=True, return_counts=True)
    if reduction == "none":
        reduced = values[order][starts + counts - 1]
    else:
        reduced = _COMBINING[reduction].reduceat(values[order], starts)
    if reduction == "mean":
        reduced = reduced // counts if data.dtype.kind == "i" else reduced / counts
    result = data.copy()
    result.flat[written] = reduced
    return result


def _test_on_gpu(target: Target, library: Path, dtype: ir.DataType) -> Stage:
    """Build and compare the engine for one type. It goes through a file, as it does in deployment."""
    gpu = this_machine().gpu
    if dtype == ir.DataType.BFLOAT16 and gpu is not None and gpu.capability < 80:
        return Stage(name=type_name(dtype), status="skipped", reason="TensorRT has no bfloat16 before Ampere")
    model = selftest_model(dtype, target)
    with scratch_folder() as folder:
        saving.save(model, path := folder / "model.onnx")
        engine = path.with_suffix(".engine")
        request = BuildRequest(
            target=target, model=path, engine=engine, profiles=[profile()], plugin_library=library
        )
        result = call_in_child(build_engine, request)
        if result.engine is None:
            errors = [*result.parser_errors, *result.builder_errors]
            raise EngineError(f"the build failed: {'; '.join(error.message for error in errors)}")
        with open_engine(read_engine_file(engine), target, library) as run:
            return compare(model, dtype, run)


def profile() -> dict[str, ShapeRange]:
    """Return the profile that covers `_SHAPES`. Its maxima fit together, which the builder may rely on."""
    largest = [tuple(np.max(shapes, axis=0).tolist()) for shapes in zip(*_SHAPES, strict=True)]
    largest[1] = largest[2]
    return {
        name: ShapeRange((1, 1), usual, most)
        for name, usual, most in zip(_INPUTS, _SHAPES[1], largest, strict=True)
    }
