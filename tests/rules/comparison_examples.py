"""Examples of the findings that come from running a model."""

import numpy as np
import pytest

import trtscatter
from tests.rules.example import Example, unary
from tests.support.engines import as_if_with_gpu, runner_of

RELU = unary("out = Relu(x)", "float[n]", "float[n]")
PAIRS = unary("shape = Constant<value=int64[2]{-1, 2}>()  out = Reshape(x, shape)", "float[n]", "float[m,2]")
LOG = unary("out = Log(x)")
X = {"x": np.array([-1, 2, -3, 4], "f")}


def validated(model, **options):
    return lambda: trtscatter.validate(model, **{"target": "rtx", "build": False, **options})


def repeated(times):
    body = f"shape = Constant<value=int64[2]{{{times}, 4}}>()  rows = Expand(x, shape)  out = ReduceSum(rows)"
    return validated(unary(body, after="float[1,1]"), inputs=X, generate=False)


def run_as(operator, longest=4):
    """A stand-in takes the running engine's place, so that no GPU is needed. The build is the real one."""

    def run():
        pytest.importorskip("tensorrt_rtx")
        engine = runner_of(unary(f"out = {operator}(x)", "float[n]", "float[n]"), max_shapes={"x": [longest]})
        with as_if_with_gpu(engine):
            return validated(RELU, build=True, inputs=X, generate=False)()

    return run


def relu(x):
    return np.maximum(x, 0)


EXAMPLES = {
    "TS502": Example(
        validated(RELU, inputs=X, outputs={"out": X["x"]}),
        validated(RELU, inputs=X, outputs={"out": relu(X["x"])}),
    ),
    "TS503": Example(
        validated(PAIRS, min_shapes={"x": [3]}, opt_shapes={"x": [4]}, max_shapes={"x": [4]}),
        validated(PAIRS, inputs=X, generate=False),
    ),
    "TS504": Example(run_as("Abs"), run_as("Relu")),
    "TS505": Example(run_as("Relu", longest=2), run_as("Relu")),
    "TS506": Example(validated(LOG, inputs=X, generate=False), validated(LOG, val_range={"x": [1, 2]})),
    "TS507": Example(repeated(2**32), repeated(2)),
}
