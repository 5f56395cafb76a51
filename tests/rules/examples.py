"""A failing and a passing example of each rule. `scripts/regenerate` writes their snapshots and docs."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import trtscatter
from tests.rules import comparison_examples, export_examples
from tests.rules.example import (
    SUPPRESSION,
    Example,
    bags,
    cache,
    calling_a_function,
    checked,
    loop,
    max_pool,
    overloaded,
    scatter,
    scatter_nd,
    top_k,
    unary,
)
from tests.support.graphs import parse

ADD = scatter(reduction="add")
RELU = unary("out = Relu(x)")
IN_RANGE = {"val_range": {"index": [0, 3]}}


def feed(*index):
    return {"data": np.zeros(4, "f"), "index": np.array(index), "updates": np.arange(len(index), dtype="f")}


def fed(*index):
    return checked(scatter(), inputs=feed(*index))


def reshaped(length):
    model = unary(
        "shape = Constant<value=int64[2]{2,2}>()  out = Reshape(x, shape)", "float[n]", "float[2,2]"
    )

    def run():
        report = checked(model, inputs={"x": np.zeros(length, "f")})()
        # onnxruntime's wording is its own.
        report.findings = [replace(f, details=("...", *f.details[1:])) for f in report.findings]
        return report

    return run


def gathered_matrices(rows):
    return parse(f"""g (float[{rows},1,64] x, float[8,64,64] weights, float[{rows},8] scores)
        => (float[{rows},1,64] out) {{
        expert = ArgMax<axis=1, keepdims=0>(scores)
        own = Gather(weights, expert)  out = MatMul(x, own) }}""")


def fixed(model, **options):
    return lambda: trtscatter.fix(model, target="rtx", verify=False, **options)


def counted(model, report=True):
    return lambda: trtscatter.fix(model, target="rtx", verify=False, report_bad_indices=report)


def wrapped_in_if(condition):
    """Without a constant condition the If is the user's own."""
    flag = "Cast<to=9>(mode)" if condition is None else f"Constant<value=bool{{{condition}}}>()"
    return parse(f"""g (float[4] data, int64[3] index, float[3] updates, int32 mode) => (float[4] out) {{
        flag = {flag}
        chosen = If(flag)<then_branch=a() => (float[4] p) {{ p = Identity(data) }},
                          else_branch=b() => (float[4] q) {{ q = Identity(data) }}>
        out = ScatterElements(chosen, index, updates) }}""")


def added_to_data(fill):
    return parse(f"""g (float[4] data, int64[3] index, float[3] updates) => (float[4] out) {{
        start = Constant<value=float[4]{{{fill}, {fill}, {fill}, {fill}}}>()
        written = ScatterElements(start, index, updates)
        out = Add(data, written) }}""")


def masked_column(shape):
    return parse(f"""g (float[3,2] data, bool[3] mask) => (float[3,2] out) {{
        shape = Constant<value_ints={shape}>()  one = Constant<value_ints=[1]>()
        last = Constant<value_ints=[-1]>()  five = Constant<value_float=5.0>()
        shaped = Reshape(mask, shape)  found = NonZero(shaped)  both = Add(found, one)  size = Shape(both)
        rows = Expand(found, size)  columns = Expand(one, size)  updates = Expand(five, size)
        first = Unsqueeze(rows, last)  second = Unsqueeze(columns, last)
        index = Concat<axis=-1>(first, second)  out = ScatterND(data, index, updates) }}""")


def pyg_maximum(reducer):
    return parse(f"""g (int64[3] index, float[3] updates) => (float[4] out) {{
        zeros = Constant<value=float[4]{{0, 0, 0, 0}}>()  size = Shape(updates)
        extreme = {reducer}<keepdims=0>(updates)  fill = Expand(extreme, size)
        cleared = ScatterElements<reduction="max">(zeros, index, fill)
        out = ScatterElements<reduction="max">(cleared, index, updates) }}""")


def best_of(length):
    return unary("k = Constant<value_ints=[3]>()  out, order = TopK(x, k)", f"float[{length}]", "float[3]")


def with_offsets(second):
    model = parse(f"""g (int64[4] rows, int64[4] batch) => (int64[4] out) {{
        offsets = Constant<value=int64[2]{{0, {second}}}>()
        starts = Gather(offsets, batch)  out = Sub(rows, starts) }}""")
    model.producer_name = "pytorch"
    return model


def shifted_bytes(direction):
    model = parse(f"""g (uint8[4] x) => (float[4] out) {{
        one = Constant<value=uint8{{1}}>()  bits = BitShift<direction="{direction}">(x, one)
        shifted = Cast<to=3>(bits)  out = Cast<to=1>(shifted) }}""")
    call = f"call_function[target=torch.ops.aten.__{direction[0].lower()}shift__.Scalar](args = (%x, 1))"
    model.graph.node[2].metadata_props.add(key="pkg.torch.onnx.fx_node", value=call)
    return model


def halved_size(offset):
    model = parse(f"""g (float[n] x) => (int64 out) {{
        n = Size(x)  offset = Constant<value=int64{{{offset}}}>()  two = Constant<value=int64{{2}}>()
        moved = Add(n, offset)  out = Div(moved, two) }}""")
    model.graph.node[-1].name = "node_floordiv"
    return model


def mean_of_positives(*x):
    model = parse("""g (float[5] x) => (float out) <float zero = {0}, float three = {3}> {
        mask = Greater(x, zero)  found = NonZero(mask)  at = Transpose(found)  rows = GatherND(x, at)
        total = ReduceSum<keepdims=0>(rows)  out = Div(total, three) }""")
    model.producer_name = "pytorch"
    return checked(model, "10.7", inputs={"x": np.float32(x)})


def optimised_sum_into(data):
    model = unary("out = Identity(x)")
    call = f"[target=torch.ops.aten.index_put.default](args = (%{data}, [%arange], %x, True), kwargs = {{}})"
    for key, value in (("pkg.torch.onnx.fx_node", call), ("pkg.onnxscript.rewriter.rule_name", "Scatter")):
        model.graph.node[0].metadata_props.add(key=key, value=value)
    return checked(model)


def fixed_wrongly():
    """With a planted fault: the rewrite leaves the data as it was."""
    with mock.patch("trtscatter.passes.scatter.rows.finished", lambda b, scatter, data, *_: data):
        return trtscatter.fix(ADD, target="rtx", inputs=feed(0, 1, 1))


def exported_as(reduce):
    model = scatter()
    call = f"[target=aten.scatter_reduce.two](args = (%x, 0, %i, %s, {reduce}), kwargs = {{}})"
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.fx_node", value=call)
    return model


def with_plugin_node():
    return trtscatter.fix(ADD, target="10.7", strategy="plugin", verify=False).fixed_model


def after_custom_operators(declared):
    return parse(
        f"""g (float[4] x) => (float[4] out) {declared} {{
        data, index, updates = my.Parts(x)  out = ScatterND(data, index, updates) }}""",
        imports=', "my": 1',
    )


def mean_over_rows(opset):
    old, new = "out = ReduceMean<axes=[1]>(x)", "a = Constant<value=int64[1]{1}>()  out = ReduceMean(x, a)"
    return unary(old if opset < 18 else new, "float[4,3]", "float[4,1]", opset=opset)


def reshaped_to_six(least):
    model = unary("six = Constant<value=int64[1]{6}>()  out = Reshape(x, six)", "float[n]", "float[6]")
    return checked(model, build=True, min_shapes={"x": [least]}, max_shapes={"x": [least]})


NONZERO = unary("out = NonZero(x)", after="int64[1,n]")
SCATTERED_SHAPE = unary(
    """own = Shape(x)  at = Constant<value_ints=[1, 0]>()
    sizes = ScatterElements(own, at, own)  out = Reshape(x, sizes)""",
    "float[h,w]",
    "float[w,h]",
)
WIDENED = unary("out = Cast<to=6>(x)", "uint8[4]", "int32[4]", opset=17)
HASHED = parse("""g (int64[n] key, float[32] table) => (float[n] out) {
    size = Constant<value_int=32>()  at = Mod(key, size)  out = Gather(table, at) }""")
DYNAMIC = unary("out = Relu(x)", "float[n]", "float[n]")

PRODUCT = "y = MatMul(x, x) "


def built(body, result):
    def run():
        pytest.importorskip("tensorrt_rtx")
        model = unary(body, "float[4,4]", f"{result}[4,4]")
        return trtscatter.validate(model, target="rtx", generate=False)

    return run


CROPPING = unary("pads = Constant<value=int64[2]{0,-1}>()  out = Pad(x, pads)", after="float[3]")
ALL_PAIRS = unary("t = Transpose(x)  gaps = Sub(x, t)  out = ReduceMax(gaps)", "float[50000,1]", "float[1,1]")
SQUEEZED = unary("out = Squeeze(x)", "float[n,1]", "float[n]", opset=17)
RUNNING_SUM = unary("axis = Constant<value=int64{0}>()  out = CumSum(x, axis)", "float[5000]", "float[5000]")
ROW_COUNT = unary("out = Shape<end=1>(x)", "float[n,4]", "int64[1]", opset=17)
COUNTED_HEAD = parse("""g (bool[9] mask, float[9] x) => (float[k] out) { zero = Constant<value_ints=[0]>()
    ones = Cast<to=7>(mask)  n = ReduceSum(ones)  out = Slice(x, zero, n) }""")


def sorted_in_turn(count):
    sorts = " ".join(f"v{n}, i{n} = TopK(x{n}, k)  x{n + 1} = Add(v{n}, i{n})" for n in range(count))
    text = f"g (int64[5000] x0) => (int64[5000] x{count}) <int64[1] k = {{5000}}> {{ {sorts} }}"
    return lambda: trtscatter.fix(parse(text), target="rtx", verify=False, select="TS406")


EXAMPLES = {
    "TS101": Example(checked(scatter_nd(reduction="add")), checked(ADD, "10.7")),
    "TS102": Example(checked(scatter("4", "9")), checked(scatter("4", "4"))),
    "TS103": Example(
        checked(scatter_nd(reduction="none"), "10.8"), checked(scatter_nd(reduction="none"), "10.9")
    ),
    "TS104": Example(checked(scatter(dtype="uint8")), checked(scatter(dtype="bool"))),
    "TS105": Example(checked(cache("circular")), checked(cache("linear"), "10.15")),
    "TS106": Example(checked(scatter("4", "3", "4")), checked(scatter())),
    "TS107": Example(checked(scatter("4,2", "3")), checked(scatter("4,2", "3,2"))),
    "TS108": Example(checked(wrapped_in_if("1")), checked(wrapped_in_if(None))),
    "TS109": Example(checked(scatter(index_type="int32", reduction="add"), "10.7"), checked(ADD, "10.7")),
    "TS110": Example(
        checked(unary("parts = SequenceConstruct(x)  out = ConcatFromSequence<axis=0>(parts)")),
        checked(unary("out = Concat<axis=0>(x)")),
    ),
    "TS111": Example(checked(scatter(dtype="int16")), checked(scatter(dtype="uint8"))),
    "TS112": Example(checked(top_k(3841)), checked(top_k(3840))),
    "TS113": Example(checked(max_pool("out, where")), checked(max_pool("out"))),
    "TS114": Example(checked(loop("part = Slice(x, zero, at)")), checked(loop("part = Gather(x, at)"))),
    "TS115": Example(checked(calling_a_function(), "8.6"), checked(calling_a_function(), "9.0")),
    "TS116": Example(checked(unary("out = Gelu(x)"), "8.6"), checked(unary("out = Gelu(x)"), "10.0")),
    "TS117": Example(lambda: checked(with_plugin_node())(), lambda: checked(with_plugin_node(), "10.7")()),
    "TS118": Example(checked(SCATTERED_SHAPE, "10.7"), checked(SCATTERED_SHAPE)),
    "TS119": Example(checked(WIDENED, "8.6"), checked(WIDENED, "10.7")),
    "TS120": Example(checked(NONZERO), checked(NONZERO, "10.7")),
    "TS121": Example(checked(COUNTED_HEAD), checked(COUNTED_HEAD, "10.7")),
    "TS122": Example(checked(best_of(2), "10.7"), checked(best_of(3), "10.7")),
    "TS130": Example(checked(CROPPING, "10.3"), checked(CROPPING, "10.4")),
    "TS131": Example(checked(ALL_PAIRS, "10.9"), checked(ALL_PAIRS, "10.10")),
    "TS140": Example(checked(SUPPRESSION), checked(SUPPRESSION, "10.7")),
    "TS132": Example(checked(SQUEEZED, "8.6", min_shapes={"x": [2, 1]}), checked(SQUEEZED)),
    "TS150": Example(checked(gathered_matrices(4096)), checked(gathered_matrices(8))),
    "TS201": Example(fed(0, 4, 1), fed(0, 3, 1)),
    "TS202": Example(fed(0, 1, 1), fed(0, 1, 2)),
    "TS203": Example(checked(scatter()), checked(scatter(), **IN_RANGE)),
    "TS204": Example(checked(scatter(), **IN_RANGE), checked(scatter("4", "1"), **IN_RANGE)),
    "TS205": Example(
        checked(after_custom_operators("")),
        checked(after_custom_operators("<float[4] data, int64[3,1] index, float[3] updates>")),
    ),
    "TS206": Example(checked(scatter()), checked(scatter(), **IN_RANGE)),
    "TS207": Example(reshaped(6), reshaped(4)),
    "TS208": Example(counted(after_custom_operators("")), counted(scatter())),
    "TS209": Example(counted(scatter()), counted(scatter(), False)),
    "TS210": Example(fixed(scatter()), fixed(scatter(), unchecked=True)),
    "TS211": Example(fixed(scatter(dtype="bool")), fixed(scatter(dtype="bool"), report_bad_indices=True)),
    "TS301": Example(checked(ADD, "8.6"), checked(ADD, "10.0")),
    "TS302": Example(
        checked(scatter("3,3", "1,2", reduction="add"), "10.7"),
        checked(scatter("3,3", "1,3", reduction="add"), "10.7"),
    ),
    "TS303": Example(checked(exported_as("mean")), checked(exported_as("sum"))),
    "TS304": Example(
        checked(scatter(dtype="float16", reduction="add"), "10.7"),
        checked(scatter(dtype="float16", reduction="max"), "10.7"),
    ),
    "TS305": Example(checked(ADD, "10.7"), checked(scatter(), "10.7")),
    "TS306": Example(checked(scatter(dtype="int64"), "8.6"), checked(scatter(dtype="int64"), "9.0")),
    "TS307": Example(checked(mean_over_rows(18), "9.3"), checked(mean_over_rows(17), "9.3")),
    "TS308": Example(checked(overloaded()), checked(calling_a_function())),
    "TS310": Example(checked(added_to_data(0)), checked(added_to_data(1))),
    "TS311": Example(checked(pyg_maximum("ReduceMin")), checked(pyg_maximum("ReduceMax"))),
    "TS312": Example(checked(masked_column([-1, 1])), checked(masked_column([-1]))),
    "TS314": Example(checked(bags("ReduceMax"), "10.7"), checked(bags("ReduceSum"), "10.7")),
    "TS313": Example(checked(HASHED, "10.7"), checked(HASHED, "10.7", val_range={"key": [0, 2**24]})),
    "TS315": Example(checked(with_offsets(0)), checked(with_offsets(2))),
    "TS316": Example(checked(shifted_bytes("LEFT")), checked(shifted_bytes("RIGHT"))),
    "TS317": Example(checked(halved_size(-9), max_shapes={"x": [4]}), checked(halved_size(-1))),
    "TS318": Example(mean_of_positives(1, 2, 3, 0, 0), mean_of_positives(1, 2, 3, 4, 0)),
    "TS319": Example(optimised_sum_into("bias"), optimised_sum_into("zeros")),
    "TS320": Example(checked(ROW_COUNT, "8.6"), checked(ROW_COUNT, "10.0")),
    "TS321": Example(checked(RUNNING_SUM, "10.7"), checked(RUNNING_SUM, "10.8")),
    "TS401": Example(
        checked(unary("out = MatMul(x, x)", "float[2,3]", "float[2,3]"), build=True),
        checked(RELU, build=True),
    ),
    "TS402": Example(reshaped_to_six(5), reshaped_to_six(6)),
    "TS403": Example(checked(DYNAMIC, build=True), checked(DYNAMIC, build=True, max_shapes={"x": [8]})),
    "TS404": Example(checked(RELU, "12.0"), checked(RELU, "11.1")),
    "TS405": Example(
        built(PRODUCT + "out = Cast<to=7>(y)", "int64"), built(PRODUCT + "out = Floor(y)", "float")
    ),
    "TS406": Example(sorted_in_turn(13), sorted_in_turn(1)),
    "TS501": Example(fixed_wrongly, lambda: trtscatter.fix(ADD, target="rtx", inputs=feed(0, 1, 1))),
    **comparison_examples.EXAMPLES,
    **export_examples.EXAMPLES,
}
