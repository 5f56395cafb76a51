"""What an example of a rule is, and the small models that most are made of."""

from collections.abc import Callable
from dataclasses import dataclass

import trtscatter
from tests.support.graphs import parse


@dataclass(frozen=True)
class Example:
    """Each side gives a report. Only the failing one has the rule's finding."""

    failing: Callable[[], trtscatter.Report]
    passing: Callable[[], trtscatter.Report]


def checked(model, target="rtx", build=False, **options):
    return lambda: trtscatter.check(model, target=target, build=build, **options)


def scatter(data="4", index="3", updates=None, *, dtype="float", index_type="int64", opset=20, **attributes):
    return _one_node("ScatterElements", data, index, updates or index, dtype, index_type, opset, attributes)


def scatter_nd(**attributes):
    return _one_node("ScatterND", "4", "3,1", "3", "float", "int64", 20, attributes)


def _one_node(operator, data, index, updates, dtype, index_type, opset, attributes):
    listed = ", ".join(f"{name}={value!r}".replace("'", '"') for name, value in attributes.items())
    return parse(
        f"""g ({dtype}[{data}] data, {index_type}[{index}] index, {dtype}[{updates}] updates)
        => ({dtype}[{data}] out) {{ out = {operator}{listed and f"<{listed}>"}(data, index, updates) }}""",
        opset,
    )


def unary(body, before="float[4]", after="float[4]", **how):
    """A model from `x` to `out`."""
    return parse(f"g ({before} x) => ({after} out) {{ {body} }}", **how)


def top_k(k):
    body = f"k = Constant<value=int64[1]{{{k}}}>()  out, order = TopK(x, k)"
    return unary(body, "float[5000]", f"float[{k}]")


def max_pool(outputs):
    return unary(f"{outputs} = MaxPool<kernel_shape=[2,2]>(x)", "float[1,1,4,4]", "float[1,1,3,3]")


def loop(step):
    """`step` makes `part` from `x` and the counter `at`."""
    body = f"""
        count = Constant<value=int64{{4}}>()  go = Constant<value=bool{{1}}>()
        zero = Constant<value=int64[1]{{0}}>()
        out = Loop(count, go)<body=step(int64 i, bool going) => (bool on, float[1] total) {{
            on = Identity(going)  at = Unsqueeze(i, zero)  {step}  total = ReduceSum(part) }}>"""
    return unary(body, "float[20]", "float[4,1]")


def bags(reduce):
    """An embedding_bag, as TorchScript's exporter writes it."""
    return parse(f"""g (float[9,4] table, int64[20] words, int64[4] offsets) => (float[3,4] out) {{
        count = Constant<value_int=3>()  go = Constant<value=bool{{1}}>()  zero = Constant<value_ints=[0]>()
        one = Constant<value_ints=[1]>()  far = Constant<value_ints=[9223372036854775807]>()
        ends = Slice(offsets, one, far)
        out = Loop(count, go)<body=step(int64 i, bool going) => (bool on, float[4] row) {{
            on = Identity(going)  at = Unsqueeze(i, zero)  start = Gather(offsets, at)  end = Gather(ends, at)
            bag = Slice(words, start, end)  rows = Gather(table, bag)
            row = {reduce}<keepdims=0>(rows, zero) }}> }}""")


SUPPRESSION = parse("""g (float[1,9,4] boxes, float[1,1,9] scores) => (int64[k,3] kept) {
    most = Constant<value_ints=[5]>()  half = Constant<value_floats=[0.5]>()
    kept = NonMaxSuppression(boxes, scores, most, half, half) }""")


def cache(mode):
    return parse(
        f"""g (float[1,2,8,4] past, float[1,2,1,4] new, int64[1] at) => (float[1,2,8,4] out)
        {{ out = TensorScatter<mode="{mode}">(past, new, at) }}""",
        24,
    )


def overloaded(second="y = Neg(x)"):
    """Calls two functions that differ only in their overload."""
    functions = [
        f'<domain: "my", overload: "{name}", opset_import: ["": 17]> Block(x) => (y) {{ {body} }}'
        for name, body in (("a", "y = Abs(x)"), ("b", second))
    ]
    calls = "t = my.Block:a(x)  out = my.Block:b(t)"
    return unary(calls, opset=17, imports=', "my": 1', functions="\n".join(functions))


def calling_a_function(body="y = Relu(x)"):
    function = f'<domain: "my", opset_import: ["": 17]> Block(x) => (y) {{ {body} }}'
    return unary("out = my.Block(x)", opset=17, imports=', "my": 1', functions=function)
