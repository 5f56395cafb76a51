"""MaxPool's indices and MaxUnpool, against PyTorch."""

import numpy as np
import pytest

from tests.operations.checking import assert_exactly, exported, repaired, torch
from tests.support.graphs import count_nodes, parse
from tests.support.judges import run_onnxruntime

F = torch.nn.functional
VALUES = np.float32([-np.inf, -np.inf, -1, 0, 0, 2, 2, np.inf, np.nan])


def pool(rank, attributes, dtype="float", opset=17, sizes=None):
    given, free = sizes or ",".join(f"s{at}" for at in range(rank)), ",".join(f"d{at}" for at in range(rank))
    listed = ", ".join(f"{name}={value!r}".replace("'", '"') for name, value in attributes.items())
    return parse(
        f"""g ({dtype}[n,2,{given}] x) => ({dtype}[n,2,{free}] out, int64[n,2,{free}] at) {{
        out, at = MaxPool<{listed}>(x) }}""",
        opset,
    )


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.one_in(3)
def test_it_equals_max_pool_with_ties_and_nan(seed):
    random, rank = np.random.default_rng(seed), 1 + seed % 3
    kernel, strides, dilations = random.integers(1, [[5], [4], [3]], (3, rank)).tolist()
    pads, ceil_mode = [int(random.integers(size // 2 + 1)) for size in kernel], seed // 3 % 2
    target, opset = [("rtx", 20), ("8.6", 17), ("9.0", 19), ("rtx", 12)][seed % 4]
    attributes = {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": pads * 2}
    samples = [{"x": random.choice(VALUES, (n, 2, *random.integers(7, 12, rank)))} for n in (1, 3)]
    model = pool(rank, attributes | {"ceil_mode": ceil_mode}, opset=opset)
    fixed = repaired(model, target, builds_with=samples[0] if seed < 3 else None)
    assert count_nodes(fixed, "MaxPool") == 0
    for arrays in samples:
        x, function = torch.tensor(arrays["x"]), getattr(F, f"max_pool{rank}d")
        values, at = function(x, kernel, strides, pads, dilations, bool(ceil_mode), return_indices=True)
        # ONNX counts through all planes.
        planes = torch.arange(len(x) * 2).reshape(-1, 2, *[1] * rank)
        assert_exactly(fixed, arrays, [values, at + planes * x[0, 0].numel()])


@pytest.mark.parametrize(
    ("attributes", "dtype"),
    [
        ({"auto_pad": "SAME_UPPER"}, "float16"),
        ({"auto_pad": "SAME_LOWER"}, "uint8"),
        ({"auto_pad": "VALID", "storage_order": 1}, "int8"),
        ({"pads": [0, 1, 1, 0]}, "double"),
    ],
)
def test_what_only_onnx_has(attributes, dtype):
    model = pool(2, {"kernel_shape": [2, 3], "strides": [2, 2], **attributes}, dtype, sizes="7,8")
    arrays = {"x": np.random.default_rng(0).integers(0, 4, (2, 2, 7, 8)).astype(dtype)}
    assert_exactly(repaired(model, verify=True, builds_with=arrays), arrays, run_onnxruntime(model, arrays))


def test_an_exported_unpooling():
    def function(x):
        return [F.max_unpool2d(*F.max_pool2d(x, 3, 2, 1, return_indices=True), 3, 2, 1)]

    arrays = {"x": np.random.default_rng(0).integers(0, 5, (2, 3, 9, 7)).astype(np.float32)}
    fixed = repaired(exported(function, arrays, dynamo=True), verify=True, builds_with=arrays)
    assert_exactly(fixed, arrays, function(torch.tensor(arrays["x"])))


@pytest.mark.parametrize(
    ("kernel", "shape", "target"), [(2, "", "rtx"), (3, "", "rtx"), (2, ", shape", "8.6")]
)
def test_max_unpool_lets_the_last_write_win(kernel, shape, target):
    model = parse(
        f"""g (float[n,2,4,4] x, int64[n,2,4,4] at) => (float[n,2,h,w] out) {{
        shape = Constant<value_ints=[3,2,9,9]>()
        out = MaxUnpool<kernel_shape=[{kernel},{kernel}], strides=[2,2]>(x, at{shape}) }}""",
        17,
    )
    random, side = np.random.default_rng(kernel), 9 if shape else 6 + kernel
    _, at = F.max_pool2d(torch.tensor(random.random((3, 2, side, side))), kernel, 2, return_indices=True)
    x = random.random(at.shape, np.float32)
    arrays = {"x": x, "at": at.numpy() + np.arange(6).reshape(3, 2, 1, 1) * side**2}
    fixed = repaired(model, target, verify=not shape, builds_with=arrays if target == "rtx" else None)
    assert_exactly(fixed, arrays, [F.max_unpool2d(torch.tensor(x), at, kernel, 2, output_size=(side, side))])


@pytest.mark.parametrize(("kernel", "shape"), [(2, ", shape"), (3, "")])
def test_selected_samples_are_unpooled(kernel, shape):
    window = f"kernel_shape=[{kernel},{kernel}], strides=[2,2]"
    model = parse(f"""g (float[4,2,7,7] x, bool[4] mask) => (float[k,2,7,7] out) {{
        kept = Compress<axis=0>(x, mask)  shape = Shape(kept)
        top, at = MaxPool<{window}>(kept)  out = MaxUnpool<{window}>(top, at{shape}) }}""")
    fixed, x = repaired(model, pad_outputs=True), np.random.default_rng(0).random((4, 2, 7, 7), np.float32)
    pooled = F.max_pool2d(torch.tensor(x), kernel, 2, return_indices=True)
    whole = F.max_unpool2d(*pooled, kernel, 2, output_size=(7, 7)).numpy()
    for mask in np.array([[0, 1, 0, 1], [0, 0, 0, 0]], bool):
        padded = np.concatenate([whole[mask], 0 * whole[~mask]])
        assert_exactly(fixed, {"x": x, "mask": mask}, [padded, mask.sum(dtype=np.int32)])
