"""The verdict of `check` for TensorRT-RTX, without a build, against that of its real parser and builder."""

import importlib
import pkgutil
import warnings

import onnx
from onnx.backend.test.case import node

import trtscatter
from tests.support.judges import rtx_refusal

FAMILIES = sorted(module.name for module in pkgutil.iter_modules(node.__path__))


def node_tests(families):
    """ONNX's tests from these modules, each of which makes its cases when it is imported."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for family in families:
            importlib.import_module(f"{node.__name__}.{family}")
    return [case for case in node._NodeTestCases if case.model is not None and case.data_sets]


def inputs_of(case):
    arrays = (
        onnx.numpy_helper.to_array(a) if isinstance(a, onnx.TensorProto) else a for a in case.data_sets[0][0]
    )
    return dict(zip((value.name for value in case.model.graph.input), arrays, strict=False))


def foreseen_refusal(model, **options):
    """The first error that says that RTX refuses the model, or None."""
    findings = trtscatter.check(model, target="rtx", build=False, **options).findings
    return next((f.message for f in findings if f.severity == "error" and f.code.startswith("TS1")), None)


def disagreement(foreseen, real):
    if foreseen and not real:
        return f"false error: {foreseen}"
    return f"missed: {' '.join(real.split())[:200]}" if real and not foreseen else None


def disagreement_on(case):
    return disagreement(foreseen_refusal(case.model), rtx_refusal(case.model, inputs=inputs_of(case)))
