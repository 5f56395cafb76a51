"""`validate --fixed`: whatever differs between two files is compared exactly, or made to act."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import trtscatter
from tests.support.graphs import parse
from tests.support.judges import run_onnxruntime
from trtscatter.profiles import value_limits

RANDOM = np.random.default_rng(0)
TABLE = RANDOM.random((3000, 2), np.float32)
MATRIX = RANDOM.random((3, 3), np.float32) - np.float32(0.5)
CONSTANTS = {
    **{
        name: np.float32(n) for name, n in {"zero": 0, "two": 2, "top": 51.25, "low": -40, "far": 700}.items()
    },
    **{name: np.int64(n) for name, n in {"first": 0, "third": 2, "many": 1000, "token": 32000}.items()},
    "axis": np.array([1]),
    "matrix": MATRIX,
    "turned": np.ascontiguousarray(MATRIX.T),
    "table": TABLE,
    "doubled": 2 * TABLE,
}
POINTS = "(float[n,3] x, int64[n] ids) => (float[n,m] y)"


def graph(body, signature=POINTS, **constants):
    model = parse(f"g {signature} {{ {body} }}")
    words = set(body.replace("(", " ").replace(")", " ").replace(",", " ").split())
    for name, array in {**CONSTANTS, **constants}.items():
        if name in words:
            model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def anonymous(model):
    """As a tool may leave it: without metadata, and with numbers for the names of all inner tensors."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    names = {value.name: value.name for value in (*model.graph.input, *model.graph.output)} | {"": ""}

    def rename(graph):
        del graph.value_info[:]
        for each in (*graph.initializer, *graph.input):
            each.name = names.setdefault(each.name, f"t{len(names)}")
        for node in graph.node:
            node.name = ""
            del node.metadata_props[:]
            for body in (found.g for found in node.attribute if found.HasField("g")):
                rename(body)
            for listed in (node.input, node.output):
                listed[:] = [names.setdefault(name, f"t{len(names)}") for name in listed]
        for each in graph.output:
            each.name = names[each.name]

    rename(model.graph)
    return model


def validated(original, fixed, **options):
    return trtscatter.validate(original, fixed=fixed, build=False, target="10.16", **options)


def status(original, fixed, **options):
    report = validated(original, fixed, **options)
    assert report.ok == (report.stage("fixed").status == "passed")
    return report.stage("fixed").status


def branches(condition, taken):
    then = f"then_branch = a () => (float[n,3] p) {{ {taken} }}"
    return f"{condition} y = If(c) <{then}, else_branch = b () => (float[n,3] q) {{ q = Neg(x) }}>"


LONG = "s = Shape(x) k = Gather(s, first) c = Equal(k, many)"
LARGE = "s = ReduceMean<keepdims=0>(x) c = Greater(s, far)"
COLUMNS = "a = Gather<axis=1>(x, first) b = Gather<axis=1>(x, third) near = Less(a, top) flat = Less(b, two)"
KEEP = "k = Unsqueeze(c, axis) y = Where(k, x, zero)"
SPREAD = "wide = Unsqueeze(ids, axis) s = Shape(x) at = Expand(wide, s)"
HIDDEN = "h = MatMul(x, matrix)"
# Each pair differs on the given x, ids and number of rows, and on no small ordinary values.
DIFFERENT = {
    "lost clamp": ("y = Min(x, top)", "y = Identity(x)", [60], 0, 1),
    "new clamp": ("y = Identity(x)", "y = Max(x, low)", [-60], 0, 1),
    "lost bound": ("y = Clip(x, low, top)", "y = Clip(x, low)", [60], 0, 1),
    "moved bound": ("y = Clip(x, low, top)", "y = Clip(x, low, far)", [60], 0, 1),
    "bypassed clamp": ("c = Min(x, top) y = Neg(c)", "c = Min(x, top) y = Neg(x)", [60], 0, 1),
    "clamp bypassed on one path": (
        f"{HIDDEN} c = Min(h, far) d = Neg(c) y = Mul(c, d)",
        f"{HIDDEN} c = Min(h, far) d = Neg(c) y = Mul(h, d)",
        [9e3, -9e3, 0],
        0,
        1,
    ),
    "tie": (
        "c = Greater(x, top) y = Where(c, x, zero)",
        "c = GreaterOrEqual(x, top) y = Where(c, x, zero)",
        [51.25],
        0,
        1,
    ),
    "tie of a product": (
        "h = Mul(x, two) c = Less(h, top) y = Where(c, x, zero)",
        "h = Mul(x, two) c = LessOrEqual(h, top) y = Where(c, x, zero)",
        [25.625],
        0,
        1,
    ),
    "clamp behind a layer": (f"{HIDDEN} y = Min(h, far)", f"{HIDDEN} y = Identity(h)", [9e3, -9e3, 0], 0, 1),
    "one of two masks": (
        f"{COLUMNS} c = And(near, flat) {KEEP}",
        f"{COLUMNS} c = Identity(flat) {KEEP}",
        [60, 0, 0],
        0,
        1,
    ),
    "filler": (
        "c = Less(x, far) y = Where(c, x, zero)",
        "c = Less(x, far) y = Where(c, x, two)",
        [800],
        0,
        1,
    ),
    "lost remainder": ("y = Mod<fmod=1>(x, far)", "y = Identity(x)", [800], 0, 1),
    "rounding of halves": (
        "y = Round(x)",
        "k = Constant<value_float=0.5>() s = Add(x, k) y = Floor(s)",
        [0.5],
        0,
        1,
    ),
    "a remainder that ends at its divisor": (
        "a = Abs(x) b = Add(a, two) y = Mod<fmod=1>(b, two)",
        "a = Abs(x) b = Add(a, two) m = Mod<fmod=1>(b, two) c = Equal(m, zero) y = Where(c, two, m)",
        [2],
        0,
        1,
    ),
    "lost test for NaN": ("c = IsNaN(x) y = Where(c, zero, x)", "y = Identity(x)", [np.nan], 0, 1),
    "lost marker": (f"i = Add(ids, many) c = Less(i, token) {KEEP}", "y = Identity(x)", [1], 40000, 1),
    "narrower integers": (
        "f = Cast<to=1>(ids) k = Unsqueeze(f, axis) y = Add(x, k)",
        "s = Cast<to=5>(ids) f = Cast<to=1>(s) k = Unsqueeze(f, axis) y = Add(x, k)",
        [1],
        40000,
        1,
    ),
    "a slice that drops late rows": (
        "y = Identity(x)",
        "a = Constant<value_ints=[0]>() b = Constant<value_ints=[6000]>() y = Slice(x, a, b)",
        [1],
        0,
        6001,
    ),
    "a factor that is nearly the same": (
        "y = Mul(x, top)",
        "k = Constant<value_float=51.2501>() y = Mul(x, k)",
        [1],
        0,
        1,
    ),
    "new test for NaN before a scatter": (
        f"{SPREAD} y = ScatterElements(x, at, x)",
        f"{SPREAD} c = IsNaN(x) u = Where(c, zero, x) y = ScatterElements(x, at, u)",
        [np.nan],
        0,
        1,
    ),
    "branch on values": (branches(LARGE, "p = Abs(x)"), branches(LARGE, "p = Add(x, x)"), [800], 0, 1),
    "branch on a size": (branches(LONG, "p = Abs(x)"), branches(LONG, "p = Neg(x)"), [1], 0, 1000),
    "clamp in a branch": (
        branches(LONG, "p = Min(x, top)"),
        branches(LONG, "p = Identity(x)"),
        [60],
        0,
        1000,
    ),
}


@pytest.mark.parametrize("name", DIFFERENT)
@pytest.mark.parametrize("has_names", [True, False])
@pytest.mark.in_turn("has_names")
def test_a_part_that_ordinary_values_leave_idle_is_made_to_act(name, has_names):
    original, fixed, x, ids, rows = DIFFERENT[name]
    original, fixed = graph(original), graph(fixed)
    inputs = {"x": np.resize(np.float32(x), (rows, 3)), "ids": np.full(rows, ids)}
    assert not np.array_equal(*(run_onnxruntime(model, inputs)[0] for model in (original, fixed)))
    assert status(original, fixed if has_names else anonymous(fixed)) == "failed"


SAME = {
    "two clamps as one": ("a = Max(x, low) y = Min(a, top)", "y = Clip(x, low, top)"),
    "a clamp as a choice": ("y = Min(x, top)", "c = Greater(x, top) y = Where(c, top, x)"),
    "the opposite test": (
        f"{HIDDEN} c = Greater(h, top) y = Where(c, h, zero)",
        f"{HIDDEN} c = GreaterOrEqual(top, h) y = Where(c, zero, h)",
    ),
    "an inner tie": (f"{HIDDEN} y = Relu(h)", f"{HIDDEN} c = Greater(h, zero) y = Where(c, h, zero)"),
    "a count that is at least one": (
        "r = Floor(x) n = Abs(r) k = Div(two, two) d = Max(n, k) y = Div(r, d)",
        "r = Floor(x) n = Abs(r) k = Div(two, two) c = Less(n, k) d = Where(c, k, n) y = Div(r, d)",
    ),
    "a needless cast of a test that never holds": (
        "h = Sin(x) e = Equal(h, top) c = Cast<to=9>(e) y = Where(c, zero, h)",
        "h = Sin(x) c = Equal(h, top) y = Where(c, zero, h)",
    ),
    "a narrower index": ("y = Gather(table, ids)", "i = Cast<to=6>(ids) y = Gather(table, i)"),
    "two factors as one": (
        "a = Mul(x, two) b = Relu(a) y = Mul(b, top)",
        "b = Relu(x) k = Constant<value_float=102.5>() y = Mul(b, k)",
    ),
    "a proved clamp": ("h = Tanh(x) y = Min(h, top)", "y = Tanh(x)"),
    "a folded weight": (
        "w = Transpose(matrix) h = MatMul(x, w) r = Clip(h, low, far) y = Neg(r)",
        "h = MatMul(x, turned) r = Clip(h, low, far) y = Neg(r)",
    ),
    "a scale folded into a table": ("r = Gather(table, ids) y = Mul(r, two)", "y = Gather(doubled, ids)"),
    "a branch in other words": (branches(LONG, "p = Mul(x, two)"), branches(LONG, "p = Add(x, x)")),
}


@pytest.mark.parametrize("name", SAME)
@pytest.mark.parametrize("has_names", [True, False])
@pytest.mark.in_turn("has_names")
def test_an_equal_form_passes(name, has_names):
    original, fixed = map(graph, SAME[name])
    assert status(original, fixed if has_names else anonymous(fixed)) == "passed"


def test_axes_that_shared_a_name_must_still_share_one():
    original = graph("y = Add(a, b)", "(float[n] a, float[n] b) => (float[n] y)")
    for names, expected in (("k", "k"), "passed"), (("n", "m"), "failed"), (("?", "?"), "failed"):
        fixed = graph("y = Add(a, b)", "(float[{}] a, float[{}] b) => (float[?] y)".format(*names))
        assert status(original, fixed) == expected


def test_a_decision_that_the_stated_limits_rule_out_need_not_act():
    assert status(*map(graph, DIFFERENT["lost clamp"][:2]), val_range={"x": [-5, 51.25]}) == "passed"
    assert status(*map(graph, DIFFERENT["branch on a size"][:2]), max_shapes={"ids": [999]}) == "passed"


def test_a_decision_that_cannot_be_made_to_act_is_no_pass():
    original = graph("h = Sin(x) y = Min(h, top)")
    report = validated(original, graph("y = Sin(x)"))
    assert (report.exit_code, report.stage("fixed").status) == (3, "skipped")
    assert "'h' is above 51.25 in the original's node_y" in report.stage("fixed").reason


def test_given_inputs_alone_must_turn_the_decision():
    original, fixed = map(graph, SAME["a clamp as a choice"])
    for x, expected in (([1, 2, 3], "skipped"), ([1, 51.25, 60], "passed")):
        inputs = {"x": np.float32([x]), "ids": np.array([0])}
        assert status(original, fixed, inputs=inputs, generate=False) == expected


def test_a_decision_in_a_function_is_made_to_act():
    def calling(body):
        function = f'<domain: "my", opset_import: ["": 20]> f (a) => (b) {{ {body} }}'
        return parse(f"g {POINTS} {{ y = my.f(x) }}", functions=function, imports=', "my": 1')

    assert (
        status(calling("k = Constant<value_float=90.0>() b = Min(a, k)"), calling("b = Identity(a)"))
        == "failed"
    )


def damaged(array, place):
    changed = array.copy()
    changed[place] = np.nextafter(changed[place], np.float32(9))
    return changed


@pytest.mark.parametrize("has_names", [True, False])
@pytest.mark.parametrize(
    ("original", "fixed", "changes", "place"),
    [
        ("y = Gather(table, ids)", None, {"table": damaged(TABLE, (1234, 1))}, [1234, 1]),
        (f"{HIDDEN} y = Tanh(h)", None, {"matrix": damaged(MATRIX, (2, 0))}, [2, 0]),
        (
            "w = Mul(table, two) y = Gather(w, ids)",
            "y = Gather(doubled, ids)",
            {"doubled": 2 * TABLE * (np.arange(3000) != 777)[:, None]},
            [777, 0],
        ),
    ],
)
def test_weights_are_compared_element_by_element(original, fixed, changes, place, has_names):
    other = graph(fixed or original, **changes)
    report = validated(graph(original), other if has_names else anonymous(other), max_shapes={"ids": [4]})
    assert report.stage("fixed").status == "failed"
    assert f"the first, at {place}," in report.findings[-1].message


LAYOUTS = {
    "a transposed operand": (f"{HIDDEN} y = Tanh(h)", "h = Gemm<transB=1>(x, turned) y = Tanh(h)"),
    "a new Transpose": (f"{HIDDEN} y = Tanh(h)", "w = Transpose(turned) h = MatMul(x, w) y = Tanh(h)"),
    "a folded Transpose": ("w = Transpose(matrix) y = MatMul(x, w)", "y = MatMul(x, turned)"),
    "beside a folded factor": (
        f"{HIDDEN} a = Mul(h, two) b = Tanh(a) y = Mul(b, top)",
        "h = Gemm<transB=1,alpha=2.0>(x, turned) b = Tanh(h) y = Mul(b, top)",
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_transposed_weight_is_compared_exactly(name):
    (original, fixed), options = LAYOUTS[name], {"max_shapes": {"ids": [2]}}
    assert status(graph(original), graph(fixed), **options) == "passed"
    report = validated(graph(original), graph(fixed, turned=damaged(MATRIX.T, (0, 2))), **options)
    assert report.stage("fixed").status == "failed"
    assert "differs in 1 of 9 elements" in report.findings[-1].message


def test_a_factor_near_one_may_be_folded_into_a_transposed_weight():
    factor = np.float32(0.999995)
    original = graph(f"{HIDDEN} y = Mul(h, two)", two=factor)
    assert status(original, graph("y = Gemm<transB=1>(x, turned)", turned=MATRIX.T * factor)) == "passed"


def test_each_row_of_a_table_in_another_form_is_read():
    original, fixed = SAME["a scale folded into a table"]
    wrong = graph(fixed, doubled=2 * TABLE * (np.arange(3000) != 2777)[:, None])
    assert status(graph(original), wrong, max_shapes={"ids": [64]}) == "failed"
    inputs = {"x": np.ones((2, 3), "f"), "ids": np.arange(2)}
    assert status(graph(original), wrong, inputs=inputs, generate=False) == "skipped"


VOXELS = """h = MatMul(x, matrix) r = Clip(h, low, far)
    wide = Unsqueeze(ids, axis) s = Shape(x) at = Expand(wide, s)
    sums = ScatterElements<reduction="{}">(bins, at, r) on = Greater(sums, top) y = Where(on, zero, sums)"""


@pytest.mark.parametrize("reduction", ["add", "max"])
@pytest.mark.parametrize("has_names", [True, False])
def test_our_own_file_passes_with_its_guards_and_checks(reduction, has_names):
    original = graph(VOXELS.format(reduction), bins=np.zeros((20, 3), "f"))
    options = {"target": "rtx", "max_shapes": {"ids": [300]}}
    options |= {"val_range": {"ids": [0, 19], "x": [-90.1, 90.1]}} if reduction == "max" else {}
    fixed = trtscatter.fix(original, verify=False, **options).fixed_model
    report = trtscatter.validate(
        original, fixed=fixed if has_names else anonymous(fixed), build=False, **options
    )
    assert report.stage("fixed").status == "passed", report.stage("fixed").reason


def test_a_check_that_fails_on_valid_inputs_is_a_fault():
    original = graph(VOXELS.format("add"), bins=np.zeros((20, 3), "f"))
    fixed = trtscatter.fix(original, target="rtx", verify=False, val_range={"x": [-1, 1]}).fixed_model
    (stated,) = [each for each in fixed.graph.metadata_props if each.key == value_limits.METADATA_KEY]
    fixed.graph.metadata_props.remove(stated)
    report = validated(original, fixed)
    assert report.stage("fixed").status == "failed"
    assert "it checks that input 'x' lies in [-1,1]" in report.findings[-1].details


def test_a_clamp_that_our_own_file_has_lost_is_a_fault():
    original = graph(VOXELS.format("add"), bins=np.zeros((20, 3), "f"))
    fixed = trtscatter.fix(original, target="rtx", verify=False).fixed_model
    for node in fixed.graph.node:
        node.input[:] = ["h" if name == "r" else name for name in node.input]
    assert status(original, fixed) == "failed"


@pytest.mark.parametrize(
    ("signature", "complaint"),
    [
        ("(float[m] b, float[n] a) => (float[n] y, float[m] z)", "inputs are in the order ['b', 'a']"),
        ("(float[n] a, float[m] b) => (float[m] z, float[n] y)", "outputs are in the order ['z', 'y']"),
        ("(float[n] a, float[m] b) => (float[n] y)", "outputs are ['y']"),
        ("(float[n] a, float[m] b) => (float[n] y, float[m] z, float[n] e)", "outputs are ['y', 'z', 'e']"),
        ("(float[n] a, float[n] b) => (float[n] y, float[n] z)", "share the name 'n'"),
        ("(float[4] a, float[m] b) => (float[4] y, float[m] z)", "input 'a' takes [4], not [n]"),
        ("(float[rows] a, float[?] b) => (float[?] y, float[?] z)", None),
    ],
)
def test_the_interface_is_compared_without_a_run(signature, complaint):
    body, inputs = "y = Neg(a) z = Abs(b) e = Exp(a)", dict.fromkeys("ab", np.float32([1, -2, 3, 4]))
    original = graph(body, "(float[n] a, float[m] b) => (float[n] y, float[m] z)")
    report = validated(original, graph(body, signature), inputs=inputs, generate=False)
    assert report.ok if complaint is None else complaint in report.findings[-1].message
    assert report.exit_code == (complaint is not None)


@pytest.mark.parametrize(
    ("declared", "is_same"),
    [
        *[(shape, False) for shape in ("n,4,2", "n,?,2", "m,3,2", "4,3,2", "rows,3,2", "n,3", "n,3,5")],
        *[(shape, True) for shape in ("n,3,2", "?,3,2", "n,3,?")],
    ],
)
def test_the_declared_shapes_of_the_outputs_are_compared(declared, is_same):
    signature = "(float[n,3,2] a, float[m] b) => (float[{}] y, float[m] z)"
    original, fixed = (graph("y = Neg(a) z = Abs(b)", signature.format(each)) for each in ("n,3,k", declared))
    inputs = {"a": RANDOM.random((4, 3, 2), np.float32), "b": np.float32([1, -2, 3, 4])}
    report = validated(original, fixed, inputs=inputs, generate=False)
    assert report.ok if is_same else "its output 'y' is declared as" in report.findings[-1].message
    assert report.exit_code == (not is_same)
