"""Each lowering, forced on seeded random scatters, against NumPy."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import helper

from tests.support import oracle
from tests.support.graphs import model_of
from tests.support.grid import by_grid
from tests.support.judges import rtx_refusal, run_onnxruntime, run_strictly
from trtscatter.analysis.analysis import analyse
from trtscatter.options import Settings
from trtscatter.passes.lowering import lower_nodes
from trtscatter.passes.scatter.compare import COMPARE
from trtscatter.passes.scatter.constant import CONSTANT
from trtscatter.passes.scatter.direct import DIRECT
from trtscatter.passes.scatter.presorted import PRESORTED
from trtscatter.passes.scatter.sort import SORT
from trtscatter.profiles.profile import Profile, ShapeRange, SortedInput
from trtscatter.target import parse_target

FLOATS = [np.float32, np.float16, ml_dtypes.bfloat16, np.float64]
INTEGERS = [np.int32, np.int64, np.int8, np.uint8, np.int16, np.bool_]
REDUCTIONS = ["none", "add", "mul", "max", "min", "mean"]
FAR_OUTSIDE = [2**32, 2**32 + 1, -(2**32), 2**63 - 1, -(2**63)]


@dataclass
class Problem:
    model: onnx.ModelProto
    inputs: dict
    expected: np.ndarray
    include_self: bool
    reduction: str


def random_values(random, shape, dtype, reduction):
    if dtype in INTEGERS:
        # Near the ends of the type, so that sums and products overflow.
        least, most = (0, 1) if dtype is np.bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if reduction == "mean" and dtype in (np.int32, np.int64):
            least, most = -99, 99
        return random.integers(least, most, shape, endpoint=True).astype(dtype)
    values = random.uniform(-1.5, 1.5, shape)
    is_special = random.random(shape) < random.choice([0, 0.1])
    return np.where(is_special, random.choice([np.nan, np.inf, -np.inf], shape), values).astype(dtype)


def random_index(random, shape, bins, axis, is_distinct):
    if is_distinct:
        full = (*shape[:axis], bins, *shape[axis + 1 :])
        index = np.argsort(random.random(full), axis).take(range(shape[axis]), axis)
        return np.where(random.random(shape) < 0.3, index - bins, index)
    index = random.integers(-bins - 1, bins + 1, shape, endpoint=True)
    return np.where(random.random(shape) < 0.1, random.choice(FAR_OUTSIDE, shape), index)


def random_problem(seed, lowering):
    random = np.random.default_rng(seed)
    reduction = REDUCTIONS[seed % len(REDUCTIONS)]
    types = FLOATS if lowering is COMPARE and reduction in ("add", "mul", "mean") else FLOATS + INTEGERS
    dtype = types[random.integers(len(types) - (reduction == "mean" and types[-1] is np.bool_))]
    dtype = np.int32 if lowering is COMPARE and dtype is np.int64 and reduction != "none" else dtype
    is_constant = lowering in (CONSTANT, DIRECT)
    smallest = 0 if not is_constant and random.random() < 0.2 else 1
    data_shape = tuple(int(size) for size in random.integers(smallest, 6, random.integers(1, 5)))
    make = random_nd if random.random() < 0.3 else random_elements
    make = random_elements if lowering is PRESORTED else make
    nodes, arrays, shapes, apply = make(random, data_shape, lowering is DIRECT, smallest)
    if lowering is PRESORTED:
        arrays["index"].sort(nodes[-1].attribute[0].i)
    arrays["data"] = random_values(random, data_shape, dtype, reduction)
    arrays["updates"] = random_values(random, shapes, dtype, reduction)
    include_self = make is random_nd or reduction == "none" or random.random() < 0.6
    expected = apply(arrays["data"], arrays["updates"], reduction, include_self)
    constants = [name for name in arrays if name == "full" or (name == "index" and is_constant)]
    declared = {}
    if not is_constant and random.random() < 0.5:
        declared = {name: [f"{name}{axis}" for axis in range(x.ndim)] for name, x in arrays.items()}
        declared["out"] = declared["data"]
        if make is random_nd:
            declared["index"][-1] = arrays["index"].shape[-1]
    model = model_of(
        nodes, arrays, expected, shapes=declared, constants=constants, opset=random.choice([16, 18, 20])
    )
    inputs = {name: x for name, x in arrays.items() if name not in constants}
    return Problem(model, inputs, expected, include_self, reduction)


def random_elements(random, data_shape, is_distinct, smallest):
    axis = int(random.integers(len(data_shape)))
    shape = [
        size if random.random() < 0.7 else int(random.integers(min(size, 1), size + 1)) for size in data_shape
    ]
    shape[axis] = int(random.integers(smallest, (data_shape[axis] if is_distinct else 20) + 1))
    compact = [size if at == axis or random.random() < 0.6 else 1 for at, size in enumerate(shape)]
    index = random_index(random, tuple(compact), data_shape[axis], axis, is_distinct)
    if random.random() < 0.3:
        index = np.clip(index, -(2**31), 2**31 - 1).astype(np.int32)
    written_axis = axis - len(shape) * int(random.integers(2))
    nodes = [
        helper.make_node("Expand", ["index", "full"], ["expanded"]),
        helper.make_node("ScatterElements", ["data", "expanded", "updates"], ["out"], axis=written_axis),
    ]

    def apply(data, updates, *how):
        return oracle.scatter_elements(data, np.broadcast_to(index, shape), updates, axis, *how)

    surplus = random.integers(0, 2, len(shape)) * (random.random() < 0.2)
    return nodes, {"index": index, "full": np.array(shape)}, tuple(shape + surplus), apply


def random_nd(random, data_shape, is_distinct, smallest):
    depth = int(random.integers(1, len(data_shape) + 1))
    if is_distinct:
        bins = int(np.prod(data_shape[:depth]))
        rows = random.permutation(bins)[: random.integers(1, bins + 1)]
        index = np.stack(np.unravel_index(rows, data_shape[:depth]), -1)
    else:
        points = tuple(random.integers(smallest, 6, random.integers(0, 3)))
        index = np.stack([random_index(random, points, size, 0, False) for size in data_shape[:depth]], -1)
    nodes = [helper.make_node("ScatterND", ["data", "index", "updates"], ["out"])]

    def apply(data, updates, reduction, _):
        return oracle.scatter_nd(data, index, updates, reduction)

    return nodes, {"index": index}, (*index.shape[:-1], *data_shape[depth:]), apply


def lowered(problem, lowering, target="rtx", bounded=False):
    shapes = {name: ShapeRange((0,) * x.ndim, x.shape, x.shape) for name, x in problem.inputs.items()}
    stated = ()
    if lowering is PRESORTED:
        stated = (SortedInput("index", problem.model.graph.node[-1].attribute[0].i % problem.expected.ndim),)
    analysis = analyse(ir.from_proto(problem.model), Profile(shapes if bounded else {}, sorted_inputs=stated))
    (site,) = analysis.sites
    site.reduction, site.include_self = problem.reduction, problem.include_self
    (done,) = lower_nodes(analysis, {site: True}, Settings(target=parse_target(target)), [lowering])
    assert done.lowering == lowering.name
    return ir.to_proto(analysis.model)


@pytest.mark.parametrize("seed", range(by_grid(48, 120)))
@pytest.mark.parametrize("lowering", [DIRECT, CONSTANT, PRESORTED, COMPARE, SORT], ids=lambda each: each.name)
@pytest.mark.one_in(6)
def test_equals_numpy(lowering, seed):
    problem = random_problem(seed, lowering)
    model = lowered(problem, lowering, bounded=lowering is COMPARE or seed % 5 > 0)
    onnx.checker.check_model(model, full_check=True)
    oracle.assert_close(run_strictly(model, problem.inputs)[0], problem.expected)
    if problem.expected.dtype != ml_dtypes.bfloat16:
        oracle.assert_close(run_onnxruntime(model, problem.inputs)[0], problem.expected)


@pytest.mark.parametrize("seed", [seed for seed in range(500, 536) if seed % len(REDUCTIONS)])
@pytest.mark.one_in(3)
def test_a_constant_index_into_any_number_of_bins(seed):
    problem = random_problem(seed, CONSTANT)
    if problem.model.graph.node[-1].op_type == "ScatterElements":
        axis = problem.model.graph.node[-1].attribute[0].i
        (data,) = (value for value in problem.model.graph.input if value.name == "data")
        for value in (data, problem.model.graph.output[0]):
            value.type.tensor_type.shape.dim[axis].dim_param = "bins"
    oracle.assert_close(run_strictly(lowered(problem, CONSTANT), problem.inputs)[0], problem.expected)


@pytest.mark.parametrize("seed", range(400, by_grid(418, 430)))
def test_sort_with_more_bins_than_an_offset_counts(seed, monkeypatch):
    monkeypatch.setattr("trtscatter.passes.scatter.runs._MAX_OFFSETS", -1)
    problem = random_problem(seed, SORT)
    model = lowered(problem, SORT, bounded=True)
    oracle.assert_close(run_strictly(model, problem.inputs)[0], problem.expected)


@pytest.mark.parametrize("seed", range(200, by_grid(212, 224)))
def test_sort_needs_no_cumsum_on_old_targets(seed):
    problem = random_problem(seed, SORT)
    model = lowered(problem, SORT, "8.6", bounded=seed % 5 > 0)
    assert "CumSum" not in {node.op_type for node in model.graph.node}
    oracle.assert_close(run_strictly(model, problem.inputs)[0], problem.expected)


@pytest.mark.parametrize("seed", range(300, by_grid(312, 318)))
@pytest.mark.parametrize("lowering", [DIRECT, CONSTANT, COMPARE, SORT], ids=lambda lowering: lowering.name)
@pytest.mark.one_in(3)
def test_builds(lowering, seed):
    problem = random_problem(seed, lowering)
    if problem.expected.dtype == np.int16:
        pytest.skip("TensorRT has no int16 inputs")
    assert rtx_refusal(lowered(problem, lowering, bounded=True), inputs=problem.inputs) is None
