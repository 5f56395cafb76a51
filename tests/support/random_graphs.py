"""Random graphs of index arithmetic, run node by node in onnxruntime so that every value can be seen."""

import functools

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from tests.support.graphs import tensor_info

OPSETS = [helper.make_opsetid("", 20)]
INTEGERS = ("int64", "int64", "int64", "int32", "int8", "uint8")
EDGES = (2**31 - 1, -(2**31), 2**31, 2**62, 2**63 - 1, -(2**63) + 1, 127, 255)

# onnxruntime 1.32 gives Min(2**31, 5) = 2**31 for int64 vectors.
_COMPARING = {
    "Min": np.minimum,
    "Max": lambda *operands: functools.reduce(np.maximum, operands),
    "Relu": lambda x: np.maximum(x, 0),
    "Clip": lambda x, low, high: np.clip(x, -(2**63) if low is None else low, high),
}


class Refused(Exception):
    """The node does not run on these values."""


@functools.lru_cache(4096)
def _session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _run_operator(node, operands):
    if node.op_type == "Constant":
        return [numpy_helper.to_array(node.attribute[0].t)]
    assert onnx.defs.has(node.op_type, OPSETS[0].version), f"{node.op_type} would never be drawn"
    if _would_crash(node.op_type, operands) or _departs_from_onnx(node.op_type, operands):
        raise Refused
    feeds = {f"in{i}": x for i, x in enumerate(operands) if x is not None}
    alone = helper.make_node(
        node.op_type,
        ["" if x is None else f"in{i}" for i, x in enumerate(operands)],
        [f"out{i}" for i in range(len(node.output))],
    )
    alone.attribute.extend(node.attribute)
    inputs = [tensor_info(name, x, [None] * x.ndim) for name, x in feeds.items()]
    graph = helper.make_graph([alone], "one", inputs, [onnx.ValueInfoProto(name=n) for n in alone.output])
    model = helper.make_model(graph, opset_imports=OPSETS, ir_version=10)
    try:
        results = _session(model.SerializeToString()).run(None, feeds)
    except Exception as error:
        raise Refused from error
    if node.op_type in _COMPARING and operands[0].dtype == np.int64:
        return [np.asarray(_COMPARING[node.op_type](*operands))]
    return results


def _departs_from_onnx(op_type, operands):
    if op_type == "Concat":  # it lets an empty part of the wrong shape through
        shapes = [x.shape for x in operands]
        return any(not x.size for x in operands) and shapes[0] != shapes[1] and len(shapes[0]) > 1
    if op_type == "Slice":
        return operands[2][0] == 2**63 - 1 and operands[4][0] < 0
    return op_type == "NonZero" and not operands[0].ndim


def _would_crash(op_type, operands):
    if op_type in ("Div", "Mod") and operands[1].dtype.kind in "iu":
        # onnxruntime takes some remainders in floating point.
        return not operands[1].all() or any((np.abs(x.astype(float)) >= 2**31).any() for x in operands)
    if op_type in ("Range", "Expand", "Tile", "ConstantOfShape"):
        return any((np.abs(x.astype(float)) > 40).any() for x in operands[op_type in ("Expand", "Tile") :])
    return any(x is not None and x.size > 2000 for x in operands)


def run_nodes(nodes, values, see):
    """Fills `values`, and calls `see(name, values)` each time a tensor is made."""
    for node in nodes:
        operands = [values[name] if name else None for name in node.input]
        bodies = {attribute.name: attribute.g for attribute in node.attribute}
        if node.op_type == "If":
            results = _run_body(bodies["then_branch" if operands[0] else "else_branch"], [], values, see)
        elif node.op_type == "Loop":
            results, goes_on = operands[2:], np.array(True)
            for step in range(int(operands[0])):
                _, *results = _run_body(bodies["body"], [np.array(step), goes_on, *results], values, see)
        else:
            results = _run_operator(node, operands)
        values.update(zip(node.output, results, strict=True))
        for name in node.output:
            see(name, values)


def _run_body(body, operands, outer, see):
    values = outer | {info.name: x for info, x in zip(body.input, operands, strict=True)}
    for info in body.input:
        see(info.name, values)
    run_nodes(body.node, values, see)
    return [values[info.name] for info in body.output]


class Maker:
    """Grows a graph that runs on `values`."""

    def __init__(self, random, values, prefix="v", depth=0):
        self.random, self.values, self.prefix, self.depth = random, dict(values), prefix, depth
        self.nodes, self.pool = [], list(values)

    def grow(self, count):
        for _ in range(count):
            try:
                made = self.one_of(_STEPS if self.depth < 2 else _STEPS[:-2])(self)
            except Refused:
                continue
            self.pool += made if isinstance(made, list) else [made]

    def one_of(self, choices):
        if not len(choices):
            raise Refused
        return choices[self.random.integers(len(choices))]

    def pick(self, kinds="iu", like=None, rank=None):
        names = [
            name
            for name in self.pool
            if (x := self.values[name]).dtype.kind in kinds
            and (like is None or x.dtype == self.values[like].dtype)
            and (rank is None or x.ndim in rank)
        ]
        return self.one_of(names[-4:] if self.random.random() < 0.5 else names)

    def op(self, op_type, *inputs, outputs=1, **attributes):
        names = [f"{self.prefix}{len(self.nodes)}_{op_type}{i}" for i in range(outputs)]
        node = helper.make_node(op_type, inputs, names, names[0], **attributes)
        run_nodes([node], self.values, lambda *_: None)
        self.nodes.append(node)
        return names if outputs > 1 else names[0]

    def constant(self, value, like=None):
        dtype = np.int64 if like is None else self.values[like].dtype
        with np.errstate(over="ignore"):
            return self.op("Constant", value=numpy_helper.from_array(np.array(value).astype(dtype)))

    def number(self, like):
        if self.values[like].dtype.kind == "f":
            return self.constant(self.one_of([0, 0.5, -1.5, 7, 19, 1e30, np.inf]), like)
        is_edge = self.random.random() < 0.1
        return self.constant(self.one_of(EDGES) if is_edge else self.random.integers(-4, 9), like)

    def partner(self, x, rank=None):
        return self.number(x) if self.random.random() < 0.4 else self.pick("iuf", x, rank)

    def axis(self, x):
        return int(self.one_of(range(-self.values[x].ndim, self.values[x].ndim)))

    def size(self, x=None, axis=None):
        x = x or self.pick("iufb")
        return self.op("Gather", self.op("Shape", x), self.constant(self.axis(x) if axis is None else axis))


BITWISE = ("BitwiseAnd", "BitwiseOr", "BitwiseXor")


def _binary(m):
    x = m.pick(m.one_of(["iu", "iu", "iu", "f"]))
    op_type = m.one_of(["Add", "Add", "Sub", "Mul", "Div", "Mod", "Mod", "Min", "Max", *BITWISE])
    operands = [x, m.partner(x)][:: m.one_of([1, 1, -1])]
    return m.op(op_type, *operands, **({"fmod": m.one_of([0, 1])} if op_type == "Mod" else {}))


def _unary(m):
    if m.random.random() < 0.5:
        return m.op(
            m.one_of(["Neg", "Abs", "Sign", "Relu", "Max", "Identity", "Transpose", "NonZero"]), m.pick()
        )
    x = m.pick("f")
    if m.random.random() < 0.3:
        return m.op("Where", m.op("IsNaN", x), m.number(x), x)
    return m.op(m.one_of(["Floor", "Ceil", "Round", "Sigmoid", "Tanh", "Abs", "Neg", "Relu"]), x)


def _cast(m):
    dtype = np.dtype(m.one_of([*INTEGERS, "float32", "float16", "bool"]))
    return m.op("Cast", m.pick(m.one_of(["iub", "f"])), to=helper.np_dtype_to_tensor_dtype(dtype))


def _clip(m):
    x = m.pick("iuf")
    return m.op("Clip", x, *(m.one_of(["", m.number(x), m.partner(x, [0])]) for _ in range(2)))


def _where(m):
    x = m.pick()

    def compare():
        op_type = m.one_of(["Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"])
        return m.op(op_type, *[x, m.partner(x)][:: m.one_of([1, -1])])

    test = m.op(m.one_of(["And", "Or"]), compare(), compare()) if m.random.random() < 0.3 else compare()
    test = m.op("Not", test) if m.random.random() < 0.2 else test
    return m.op("Where", test, *(m.one_of([x, m.op("Add", x, m.partner(x)), m.partner(x)]) for _ in range(2)))


def _range(m):
    start, end = m.one_of([m.constant(0), m.pick(rank=[0])]), m.one_of([m.size(), m.pick(rank=[0])])
    step = m.one_of([1, 1, 1, 2, -1, -3])
    return m.op("Range", *[start, end][:: np.sign(step)], m.constant(step))


def _along_axis(m):
    x = m.pick("iuf")
    axis = m.axis(x)
    flags = {name: m.one_of([0, 1]) for name in ("exclusive", "reverse")}
    reduction = m.one_of(["ReduceSum", "ReduceMax", "ReduceMin"])
    start, end = (m.one_of([m.constant([0]), m.constant([m.random.integers(-5, 6)])]) for _ in range(2))
    end = m.one_of([end, m.constant([2**63 - 1]), m.op("Unsqueeze", m.size(), m.constant([0]))])
    return m.one_of(
        [
            lambda: m.op(m.one_of(["ArgMax", "ArgMin"]), x, axis=axis, keepdims=m.one_of([0, 1])),
            lambda: m.op("TopK", x, m.one_of([m.constant([1]), m.constant([2]), end]), axis=axis, outputs=2),
            lambda: m.op("CumSum", x, m.constant(axis), **flags),
            lambda: m.op(reduction, x, m.one_of(["", m.constant([axis])]), keepdims=m.one_of([0, 1])),
            lambda: m.op("Concat", x, m.pick("iuf", x, [m.values[x].ndim]), axis=axis),
            lambda: m.op("Slice", x, start, end, m.constant([axis]), m.constant([m.one_of([1, 1, 2, -1])])),
            lambda: m.op("Split", x, axis=axis, num_outputs=2, outputs=2),
            lambda: m.op("Pad", x, m.constant([1, 0]), m.one_of(["", m.number(x)]), m.constant([axis])),
        ]
    )()


def _move(m):
    x, other = m.pick("iuf"), m.op("Shape", m.pick("iufb"))
    return m.one_of(
        [
            lambda: m.op("Unsqueeze", x, m.constant([m.one_of([0, -1])])),
            lambda: m.op("Reshape", x, m.one_of([m.constant([-1]), m.constant([0, -1])])),
            # The analysis takes a computed size of 0 to mean 0, as PyTorch does.
            lambda: m.op("Reshape", x, other, allowzero=int(not m.values[other].all())),
            lambda: m.op("Flatten", x, axis=m.one_of([0, 1])),
            lambda: m.op("Squeeze", x, m.constant([m.axis(x)])),
            lambda: m.op("Expand", x, other),
            lambda: m.op("Tile", x, m.constant(m.random.integers(1, 3, m.values[x].ndim))),
            lambda: m.op("Unique", x, outputs=4),
            lambda: m.op("ConstantOfShape", other, value=numpy_helper.from_array(np.array([3]))),
            lambda: m.op("Size", x),
            lambda: other,
        ]
    )()


def _index(m):
    data = m.pick()
    axis, op_type = m.axis(data), m.one_of(["Gather", "GatherND", "GatherElements", "ScatterElements"])
    axis = 0 if op_type == "GatherND" else axis
    index = m.pick("i", rank=[m.values[data].ndim] if op_type.endswith("Elements") else None)
    index = m.op("Mod", index, m.size(data, axis)) if m.random.random() < 0.5 else index
    if op_type == "GatherND":
        return m.op(op_type, data, m.op("Unsqueeze", index, m.constant([-1])))
    if op_type != "ScatterElements":
        return m.op(op_type, data, index, axis=axis)
    updates = m.op("Expand", m.partner(data), m.op("Shape", index))
    reduction = m.one_of(["none", "add", "add", "max", "min", "mul"])
    return m.op(op_type, data, index, updates, axis=axis, reduction=reduction)


def _body(m, name, inputs, likes):
    inner = Maker(m.random, m.values | inputs, f"{m.prefix}{len(m.nodes)}{name}", m.depth + 1)
    inner.pool = [*m.pool, *inputs]
    inner.grow(6)
    results = []
    for like in likes:
        found = inner.pick(like=like, rank=[inner.values[like].ndim])
        if like in inputs and m.random.random() < 0.4:
            found = inner.op("Add", like, inner.number(like))
        results.append(inner.op("Identity", found))
    results = [inner.op("Identity", name) for name in list(inputs)[1:2]] + results
    infos = [tensor_info(name, x, [None] * x.ndim) for name, x in inputs.items()]
    return helper.make_graph(inner.nodes, name, infos, [onnx.ValueInfoProto(name=n) for n in results])


def _if(m):
    like, size = m.pick(), m.size()
    test = m.op("Less", size, m.number(size))
    return m.op("If", test, **{name: _body(m, name, {}, [like]) for name in ("then_branch", "else_branch")})


def _loop(m):
    trips = m.one_of([m.size(), m.constant(m.random.integers(5))])
    if m.values[trips] > 8:
        raise Refused
    starts, stem = [m.pick(), m.one_of([m.pick(), m.constant(0)])], f"{m.prefix}{len(m.nodes)}_in"
    arrays = [np.array(0), np.array(True), *(m.values[start] for start in starts)]
    inputs = {f"{stem}{i}": x for i, x in enumerate(arrays)}
    return m.op("Loop", trips, "", *starts, outputs=2, body=_body(m, "body", inputs, list(inputs)[2:]))


_STEPS = [_binary] * 5 + [_unary, _cast, _range, _along_axis, _move, _index] * 2
_STEPS += [_clip, _where, Maker.size, _if, _loop]


def random_graph(seed, steps=40):
    """A model, the options that bound its inputs, and inputs within those bounds."""
    random = np.random.default_rng(seed)
    sizes = {"n": int(random.integers(0, 6)), "m": int(random.integers(1, 5))}
    declared = {"a": ["n"], "b": ["m", "n"], "c": [4], "s": [], "x": ["n"], "y": ["m", 3]}
    arrays, ranges = {}, {}
    for name, shape in declared.items():
        shape = [sizes.get(size, size) for size in shape]
        low = int(random.choice([0, 0, 1, -3]))
        high = low + int(random.integers(0, 9))
        is_float, is_bounded = name in "xy", random.random() < 0.7
        if is_bounded:
            ranges[name] = (low, high)
        choices = [low, high, (low + high) / 2, low + (high - low) / 3] if is_float else range(low, high + 1)
        wild = [] if is_bounded else [np.nan, np.inf, -np.inf] if is_float else EDGES[:6]
        arrays[name] = np.asarray(
            random.choice([*choices, *wild], shape), np.float32 if is_float else np.int64
        )
    maker = Maker(random, arrays)
    maker.grow(steps)
    inputs = [tensor_info(name, arrays[name], shape) for name, shape in declared.items()]
    graph = helper.make_graph(maker.nodes, "random", inputs, [onnx.ValueInfoProto(name=maker.pool[-1])])
    limits = {
        name: (int(random.integers(0, n + 1)), n + int(random.integers(3))) for name, n in sizes.items()
    }
    shapes = {"b": [(limits["m"][end], limits["n"][end]) for end in (0, 0, 1)]} if seed % 3 else {}
    return helper.make_model(graph, opset_imports=OPSETS, ir_version=10), shapes, ranges, arrays
