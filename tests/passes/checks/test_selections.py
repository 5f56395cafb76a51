"""Selected rows: where PyTorch raises because their number does not fit, the padded model marks."""

import numpy as np
import pytest

import trtscatter
from tests.rules.example import bags
from tests.support import oracle
from tests.support.graphs import parse
from tests.support.judges import rtx_refusal, run_strictly

ROWS = 6
INPUTS = f"float[{ROWS}] x, bool[{ROWS}] mask, bool[{ROWS}] other, int64[1] at"
CONSTANTS = "<int64[1] zero = {0}, int64[1] two = {2}, int64[2] pairs = {-1, 2}>"
SELECTIONS = "a = Compress(x, mask)  b = Compress(x, other)"


def scattered(x, mask, b, exact):
    result = x.copy()
    if len(b) == 1 and not exact:  # TorchScript writes `x[mask] = b` alike, which broadcasts
        b = b.repeat(ROWS)
    if len(b) < mask.sum() or (exact and len(b) != mask.sum()):
        raise ValueError("the source does not fit")
    result[mask] = b[: mask.sum()]
    return result


def assigned(a, at):
    result = a.copy()
    result[at] = 1
    return result


def largest_two(a):
    if len(a) < 2:
        raise ValueError("K is more than the axis has")
    return np.sort(a)[-2:]


POSITIONS = "listed = NonZero(mask)  places = Transpose(listed)"
# Each makes `y` from the selections `a` and `b`, and NumPy raises where PyTorch does.
CASES = {
    "two lengths": ("y = Mul(a, b)", lambda a, b, **_: a * b),
    "an expansion": ("n = Shape(b)  y = Expand(a, n)", lambda a, b, **_: a * np.ones_like(b)),
    "a product": ("p = Unsqueeze(a, zero)  y = MatMul(p, b)", lambda a, b, **_: a @ b),
    "a maximum": ("y = ReduceMax(a)", lambda a, **_: a.max()),
    "a minimum": ("y = ReduceMin(a)", lambda a, **_: a.min()),
    "an argmax": (
        "p = Unsqueeze(a, zero)  i = ArgMax<axis=1>(p)  y = Cast<to=1>(i)",
        lambda a, **_: a.argmax(),
    ),
    "the best two": ("y, i = TopK(a, two)", lambda a, **_: largest_two(a)),
    "a gather": ("y = Gather(a, at)", lambda a, at, **_: a[at]),
    "the first row": ("y = Gather(a, zero)", lambda a, **_: a[0]),
    "a scatter": (
        "one = Constant<value_floats=[1.0]>()  y = ScatterElements(a, at, one)",
        lambda a, at, **_: assigned(a, at),
    ),
    "a reshape": ("y = Reshape(a, pairs)", lambda a, **_: a.reshape(-1, 2)),
    "a stack": (
        "p = Unsqueeze(a, zero)  q = Unsqueeze(b, zero)  y = Concat<axis=0>(p, q)",
        lambda a, b, **_: np.stack([a, b]),
    ),
    "an assignment": (
        f"{POSITIONS}  y = ScatterND(x, places, b)",
        lambda x, mask, b, **_: scattered(x, mask, b, True),
    ),
    "masked_scatter": (
        f"{POSITIONS}  n = Shape<end=1>(places)  cut = Slice(b, zero, n)  y = ScatterND(x, places, cut)",
        lambda x, mask, b, **_: scattered(x, mask, b, False),
    ),
    "a negative size": (
        "n = Shape(a)  fewer = Sub(n, two)  y = ConstantOfShape<value=float[1]{1}>(fewer)",
        lambda a, **_: np.ones(len(a) - 2),
    ),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.one_in(3)
def test_right_or_marked(name):
    body, function = CASES[name]
    model = parse(
        f"g ({INPUTS}) => (float out) {CONSTANTS} {{ {SELECTIONS}  {body}  out = ReduceSum<keepdims=0>(y) }}"
    )
    report = trtscatter.fix(model, target="rtx")
    assert report.ok, (report.stages, report.findings)
    random, outcomes = np.random.default_rng(0), set()
    for _ in range(16):
        x, at = random.random(ROWS, "f"), random.integers(-ROWS, ROWS, 1)
        mask, other = (random.permutation(ROWS) < random.choice([0, 1, 3, 3, 4]) for _ in range(2))
        inputs = {"x": x, "mask": mask, "other": other, "at": at}
        try:
            expected = np.sum(function(a=x[mask], b=x[other], **inputs), dtype="f")
        except (ValueError, IndexError):
            oracle.assert_marked(run_strictly(report.fixed_model, inputs), inputs)
            outcomes.add("marked")
        else:
            oracle.assert_close(run_strictly(report.fixed_model, inputs)[0], expected, str(inputs))
            outcomes.add("right")
    assert outcomes == {"marked", "right"}
    assert rtx_refusal(report.fixed_model, inputs=inputs) is None


def test_any_and_all_of_no_rows_are_valid():
    model = parse("""g (bool[4] x, bool[4] mask) => (int32 some, int32 every) {
        a = Compress(x, mask)  n = Cast<to=6>(a)
        some = ReduceMax<keepdims=0>(n)  least = ReduceMin<keepdims=0>(n)
        truth = Cast<to=9>(least)  every = Cast<to=6>(truth) }""")
    fixed = trtscatter.fix(model, target="rtx").fixed_model
    assert run_strictly(fixed, {"x": np.ones(4, bool), "mask": np.zeros(4, bool)}) == [0, 1]


@pytest.mark.parametrize(("dtype", "least"), [("float", -np.inf), ("int8", -128)])
def test_top_k_never_prefers_the_padding(dtype, least):
    """ONNX's evaluator gives ties to the first, which TensorRT does not promise, so there must be none."""
    model = parse(f"""g ({dtype}[5] x, bool[5] mask) => (int64[2] places) <int64[1] two = {{2}}> {{
        a = Compress(x, mask)  values, places = TopK(a, two) }}""")
    fixed = trtscatter.fix(model, target="rtx", verify=False).fixed_model
    (top_k,) = (node for node in fixed.graph.node if node.op_type == "TopK")
    fixed.graph.output.add().name = top_k.input[0]
    x = np.array([least, 1, 7, 3, least], dtype.replace("float", "f"))
    places, keys = run_strictly(fixed, {"x": x, "mask": np.array([1, 0, 1, 0, 0], bool)})
    assert places.tolist() == [1, 0] and keys[:2].min() > keys[2:].max()


@pytest.mark.parametrize("kernel", [2, 3])
def test_unpooling_without_checks_drops_a_bad_index(kernel):
    model = parse(f"""g (float[1,1,2] x, int64[1,1,2] at) => (float[1,1,{kernel + 2}] out) {{
        out = MaxUnpool<kernel_shape=[{kernel}], strides=[2]>(x, at) }}""")
    fixed = trtscatter.fix(model, target="rtx", unchecked=True).fixed_model
    (out,) = run_strictly(fixed, {"x": np.float32([[[5, 6]]]), "at": np.array([[[9, 2]]])})
    assert out.ravel().tolist() == [0, 0, 6] + [0] * (kernel - 1)


def test_unpooling_checks_its_indices():
    model = parse("""g (float[1,1,2] x, int64[1,1,2] at) => (float[1,1,4] out) {
        out = MaxUnpool<kernel_shape=[2], strides=[2]>(x, at) }""")
    fixed, x = trtscatter.fix(model, target="rtx").fixed_model, np.float32([[[5, 6]]])
    assert run_strictly(fixed, {"x": x, "at": np.array([[[1, 2]]])})[0].tolist() == [[[0, 5, 6, 0]]]
    oracle.assert_marked(run_strictly(fixed, {"x": x, "at": np.array([[[1, 4]]])}))


@pytest.mark.parametrize(
    "broken", [{"offsets": [0, 9, 4, 20]}, {"offsets": [-1, 4, 9, 20]}, {"words": [9] * 20}], ids=str
)
def test_bags_check_their_offsets_and_words(broken):
    fixed = trtscatter.fix(bags("ReduceSum"), target="rtx", verify=False).fixed_model
    table, words = np.random.default_rng(0).random((9, 4), "f"), np.arange(20) % 9
    inputs = {"table": table, "words": words, "offsets": np.array([0, 4, 9, 20])}
    oracle.assert_close(run_strictly(fixed, inputs)[0], np.add.reduceat(table[words], [0, 4, 9]))
    oracle.assert_marked(run_strictly(fixed, {**inputs, **{name: np.array(x) for name, x in broken.items()}}))
