"""Every operator and type that a fix emits is one that the target has."""

from pathlib import Path

import onnx
import pytest

import trtscatter
from tests.rules.example import cache, scatter, scatter_nd
from tests.support.cases import ROOT, Case, cases
from tests.support.graphs import histogram, parse
from tests.support.grid import by_grid
from tests.support.legality import illegal_nodes
from tests.support.nested import NESTED

# The oldest and the newest, and the first after each change of types or layers.
TARGETS = ["8.5", "9.0", "10.0", "11.4", "rtx"]
TYPES = ["bool", "uint8", "int8", "int32", "int64", "float16", "bfloat16", "float", "double"]


def gather(dtype):
    return parse(f"g ({dtype}[5,2] data, int64[3] at) => ({dtype}[3,2] out) {{ out = Gather(data, at) }}")


def masked(dtype):
    return parse(f"""g ({dtype}[4,3] data, bool[4,3] mask, {dtype}[4,3] new) => ({dtype}[4,3] out) {{
        at = NonZero(mask)  points = Transpose(at)  kept = GatherND(new, points)
        out = ScatterND(data, points, kept) }}""")


def made_here():
    for dtype in TYPES:
        for reduction in ["none"] if dtype == "bool" else ["none", "add", "max"]:
            yield f"{dtype} {reduction}", scatter("4,3", "9,2", dtype=dtype, reduction=reduction), {}
        yield f"{dtype} gather", gather(dtype), {"report_bad_indices": True}
        yield f"{dtype} mask", masked(dtype), {"remove_nonzero": True}
    yield "sort", histogram(5000, 3000), {"strategy": "native"}
    yield "nd", scatter_nd(reduction="mul"), {}
    yield "cache", cache("circular"), {}
    yield "nested", NESTED, {"report_bad_indices": True}
    for path in sorted((ROOT / "models").glob("*.onnx")):
        yield path.stem, path, {}


def models():
    # In the usual run each model gets every other target, and the next model the rest.
    step = by_grid(2, 1)
    for turn, (name, model, options) in enumerate(made_here()):
        for target in TARGETS[turn % step :: step]:
            yield pytest.param(model, options, target, id=f"{name}-{target}")
    for found in cases("repairable", "duplicates", "builds", "nonzero", "miscompiled", share=3):
        # test_every_target.py holds three later releases to the same check.
        yield pytest.param(
            *found.values,
            {"remove_nonzero": True},
            "8.5",
            id=found.id,
            marks=[*found.marks, pytest.mark.slow],
        )


@pytest.mark.parametrize(("model", "options", "target"), list(models()))
@pytest.mark.one_in(13)
def test_only_what_the_target_has_is_emitted(model, options, target):
    if isinstance(model, Case):
        model, options = model.model, options | model.shape_options
    original = onnx.load(model) if isinstance(model, Path) else model
    report = trtscatter.fix(original, target=target, verify=False, **options)
    illegal = illegal_nodes(report.fixed_model, target, original)
    # A type that the target lacks altogether is an error, whatever was rewritten around it.
    lacks_type = any(f.code in ("TS111", "TS119") and not f.repaired for f in report.findings)
    assert not illegal or (lacks_type and not report.ok), illegal


@pytest.mark.parametrize(
    ("node", "types", "target", "fault"),
    [
        ("Cast<to=6>(x)", ("uint8", "int32"), "8.6", "from uint8 to int32"),
        ("Cast<to=3>(x)", ("int32", "int8"), "8.6", "from int32 to int8"),
        ("Gelu(x)", ("float", "float"), "9.3", "no layer for Gelu"),
        ("ReduceMax(x)", ("int32", "int32"), "8.5", "of int32"),
        ("Add(x, x)", ("uint8", "uint8"), "rtx", "of uint8"),
    ],
)
def test_the_check_sees_a_planted_node(node, types, target, fault):
    model = parse(f"g ({types[0]}[1] x) => ({types[1]}[1] out) {{ out = {node} }}")
    model.graph.node[0].name = "site/trtscatter/planted"
    (found,) = illegal_nodes(model, target)
    assert found.endswith(fault)
