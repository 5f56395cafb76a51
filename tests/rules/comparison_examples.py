"""Examples of the findings that come from running a model."""

from contextlib import nullcontext
from dataclasses import dataclass, field
from unittest import mock

import numpy as np
import pytest

import trtscatter
from tests.rules.example import Example, unary
from trtscatter.profiles import Profile, ShapeRange

RELU = unary("out = Relu(x)", "float[n]", "float[n]")
PAIRS = unary("shape = Constant<value=int64[2]{-1, 2}>()  out = Reshape(x, shape)", "float[n]", "float[m,2]")
LOG = unary("out = Log(x)")
X = {"x": np.array([-1, 2, -3, 4], "f")}


def validated(model, **options):
    return lambda: trtscatter.validate(model, **{"target": "rtx", "build": False, **options})


def repeated(times):
    body = f"shape = Constant<value=int64[2]{{{times}, 4}}>()  rows = Expand(x, shape)  out = ReduceSum(rows)"
    return validated(unary(body, after="float[1,1]"), inputs=X, generate=False)


@dataclass
class StandIn:
    """Takes a running engine's place, so that these examples need no GPU. The build is the real one."""

    compute: object
    longest: int = 4
    name: str = "a stand-in"
    profile: Profile = field(init=False)

    def __post_init__(self):
        self.profile = Profile({"x": ShapeRange((1,), (1,), (self.longest,))})

    def __call__(self, inputs):
        return {"out": self.compute(inputs["x"])}


def run_as(engine):
    def run():
        pytest.importorskip("tensorrt_rtx")
        with (
            mock.patch("trtscatter.verbs.validate.missing_gpu", lambda: None),
            mock.patch("trtscatter.verbs.engine_check.missing_gpu", lambda: None),
            mock.patch("trtscatter.verbs.engine_check._opened", lambda *_: nullcontext(engine)),
        ):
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
    "TS504": Example(run_as(StandIn(np.abs)), run_as(StandIn(relu))),
    "TS505": Example(run_as(StandIn(relu, longest=2)), run_as(StandIn(relu))),
    "TS506": Example(validated(LOG, inputs=X, generate=False), validated(LOG, val_range={"x": [1, 2]})),
    "TS507": Example(repeated(2**32), repeated(2)),
}
