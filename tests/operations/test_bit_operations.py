"""Bitwise operators and shifts, against PyTorch, and against NumPy for the types that only ONNX has."""

import numpy as np
import pytest

import trtscatter
from tests.operations.checking import assert_exactly, exported, repaired, torch
from tests.support.graphs import all_nodes, parse
from tests.support.hard_values import hard_values
from tests.support.judges import run_onnxruntime
from trtscatter.ir.nodes import OWN_MARK


def operands(dtype, seed=0):
    random = np.random.default_rng(seed)
    return {"x": hard_values(random, dtype, (40, 1)), "y": hard_values(random, dtype, (30,))}


@pytest.mark.parametrize(
    ("dtype", "target"),
    [("int64", "rtx"), ("int32", "8.6"), ("int8", "rtx"), ("uint8", "8.5"), ("uint8", "rtx")],
)
def test_logic(dtype, target):
    model = parse(f"""g ({dtype}[40,1] x, {dtype}[30] y)
        => ({dtype}[40,30] a, {dtype}[40,30] o, {dtype}[40,30] e, {dtype}[40,1] n) {{
        a = BitwiseAnd(x, y)  o = BitwiseOr(x, y)  e = BitwiseXor(x, y)  n = BitwiseNot(x) }}""")
    arrays = operands(dtype)
    fixed = repaired(model, target, builds_with=arrays if target == "rtx" else None)
    x, y = map(torch.tensor, arrays.values())
    assert_exactly(fixed, arrays, [x & y, x | y, x ^ y, ~x])


@pytest.mark.parametrize(
    "mask", [0, -1, 15, 0xF0, -256, ~0x38, 0x5A5, 2**31 - 1, 2**32 - 1, 2**63 - 1, -(2**63)]
)
@pytest.mark.one_in(3)
def test_logic_with_a_constant(mask):
    model = parse(f"""g (int64[40,1] x) => (int64[40,2] a, int64[40,2] o, int64[40,2] e) {{
        m = Constant<value_ints=[{mask}, {mask}]>()
        a = BitwiseAnd(x, m)  o = BitwiseOr(m, x)  e = BitwiseXor(x, m) }}""")
    arrays = {"x": operands("int64")["x"]}
    x, m = torch.tensor(arrays["x"]), torch.tensor([mask] * 2)
    assert_exactly(repaired(model), arrays, [x & m, x | m, x ^ m])


@pytest.mark.parametrize(
    ("dtype", "to", "back"), [("int64", 13, 7), ("int32", 12, 6), ("int32", 12, 7), ("int32", 2, 6)]
)
def test_unsigned_shifts_between_casts(dtype, to, back):
    result = {6: "int32", 7: "int64"}[back]
    model = parse(f"""g ({dtype}[40,1] x, {dtype}[70] n) => ({result}[40,70] left, {result}[40,70] right) {{
        u = Cast<to={to}>(x)  m = Cast<to={to}>(n)
        l = BitShift<direction="LEFT">(u, m)  r = BitShift<direction="RIGHT">(u, m)
        again = BitShift<direction="RIGHT">(u, m)  both = BitwiseAnd(r, again)
        left = Cast<to={back}>(l)  right = Cast<to={back}>(both) }}""")
    arrays = {"x": operands(dtype)["x"], "n": np.arange(70, dtype=dtype)}
    u, m = (array.astype({13: np.uint64, 12: np.uint32, 2: np.uint8}[to]) for array in arrays.values())
    assert_exactly(
        repaired(model, builds_with=arrays), arrays, [(u << m).astype(result), (u >> m).astype(result)]
    )


@pytest.mark.full_grid
def test_what_dynamo_exports():
    def function(x, small, n):
        spread = (x | (x << 16)) & 0x030000FF
        return [
            x.bitwise_left_shift(n),
            x.bitwise_right_shift(n),
            x >> 40,
            small >> 3,
            small << 5,
            (spread | (spread << 8)) & 0x0300F00F,
        ]

    arrays = {"x": operands("int64")["x"], "small": operands("int32")["y"], "n": np.arange(64)}
    model = exported(function, arrays, dynamo=True)
    fixed = repaired(model, verify=True, builds_with=arrays, val_range={"n": (0, 63)})
    assert_exactly(fixed, arrays, function(*map(torch.tensor, arrays.values())))
    # TensorRT 8 would clamp a larger constant.
    nodes = [node for node in all_nodes(repaired(model, "8.6").graph) if OWN_MARK in node.name]
    nodes = [node for node in nodes if not node.name.endswith("/mark")]  # the least int32 is its mark
    constants = [a.t for node in nodes for a in node.attribute if a.t.data_type == 7 and not a.t.dims]
    assert max(abs(int(np.frombuffer(tensor.raw_data, np.int64)[0])) for tensor in constants) <= 2**31


HASH = parse("""g (int64[50] x, int64[50] y, float[1024] table) => (float[50] out) {
    prime = Constant<value_int=2654435761>()  mask = Constant<value_int=1023>()
    scaled = Mul(y, prime)  mixed = BitwiseXor(x, scaled)  at = BitwiseAnd(mixed, mask)
    out = Gather(table, at) }""")


def test_a_hashed_index_is_still_proved_in_range():
    fixed = repaired(HASH, verify=True)
    assert trtscatter.check(fixed, target="rtx", build=False, select=["TS206"]).findings == []


def test_generated_inputs_reach_the_high_bits():
    model = parse("g (int64[9] x, int64[9] y) => (int64[9] out) { out = BitwiseOr(x, y) }")
    wrong = parse("""g (int64[9] x, int64[9] y) => (int64[9] out) {
        low = Constant<value_int=65535>()  all = BitwiseOr(x, y)  out = BitwiseAnd(all, low) }""")
    small = {"x": np.arange(9), "y": np.arange(9)[::-1].copy()}
    assert np.array_equal(run_onnxruntime(model, small), run_onnxruntime(wrong, small))
    assert trtscatter.validate(model, fixed=wrong, target="rtx").stage("fixed").status == "failed"


def test_operands_of_two_types_are_named():
    model = parse("g (int64[2] x, int32[2] y) => (int64[2] out) { out = BitwiseOr(x, y) }")
    (found,) = (f for f in trtscatter.fix(model, target="rtx").findings if f.code == "TS110")
    assert not found.repaired and "one type" in found.details[0]
