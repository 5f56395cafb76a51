"""Each primitive on seeded random inputs, against NumPy, at lengths around the edges of its blocks."""

import itertools

import numpy as np
import onnx_ir as ir
import pytest
from onnx import helper

from tests.support import oracle
from tests.support.graphs import tensor_info
from tests.support.hard_values import hard_values
from tests.support.judges import run_onnxruntime, run_strictly
from tests.support.legality import illegal_nodes
from trtscatter.analysis.fact import Interval
from trtscatter.analysis.facts import Facts
from trtscatter.emit.builder import Builder
from trtscatter.ir.editing import remove_unused
from trtscatter.options import Settings
from trtscatter.primitives.compact import compact
from trtscatter.primitives.reduce import reduce_in_blocks
from trtscatter.primitives.scan import prefix_sum
from trtscatter.primitives.search import search_sorted
from trtscatter.primitives.segments import RowSource, Segments, reduce_segments, segments_of_guarded_keys
from trtscatter.primitives.sort import SortKey, stable_order
from trtscatter.primitives.sort_keys import argsort
from trtscatter.profiles.profile import Profile, ShapeRange
from trtscatter.target import parse_target

each_target = pytest.mark.parametrize(
    "target", [parse_target("rtx"), parse_target("8.6")], ids=["rtx", "8.6"]
)
REDUCE = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


class Emitted:
    """A model of what `emit(builder, inputs, shapes)` returns. A named size reaches up to `most[name]`."""

    def __init__(self, inputs, most, emit, target):
        infos = [tensor_info(name, np.zeros((), dtype), shape) for name, (dtype, shape) in inputs.items()]
        anchor = helper.make_node("Identity", [infos[0].name], ["unused"], name="anchor")
        graph = helper.make_graph([anchor], "primitive", infos, [])
        model = ir.from_proto(
            helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)
        )
        largest = {name: tuple(most.get(size, size) for size in shape) for name, (_, shape) in inputs.items()}
        ranges = {name: ShapeRange(top, top, top, is_min_given=False) for name, top in largest.items()}
        facts = Facts(model, Profile(ranges if most else {}))
        b = Builder(model, facts, Settings(target=target))
        b.before(model.graph[0])
        given = list(model.graph.inputs)
        model.graph.outputs.extend(emit(b, given, [facts[value].shape for value in given]))
        remove_unused(list(model.graph))
        self.model = ir.to_proto(model)
        assert not illegal_nodes(self.model, target.name)

    def assert_gives(self, arrays, *expected):
        inputs = {value.name: array for value, array in zip(self.model.graph.input, arrays, strict=True)}
        for run in (run_onnxruntime, run_strictly):
            for actual, wanted in zip(run(self.model, inputs), expected, strict=True):
                oracle.assert_close(np.asarray(actual), np.asarray(wanted), str([a.shape for a in arrays]))


@each_target
@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("most", [9, 8192, 20_000, None])
@pytest.mark.one_in(3)
def test_prefix_sum(most, exclusive, target):
    def emit(b, values, shapes):
        return [prefix_sum(b, values[0], *shapes[0], exclusive=exclusive)]

    scan = Emitted({"x": (np.int32, ["G", "N"])}, {"G": 3, "N": most} if most else {}, emit, target)
    random = np.random.default_rng(0)
    for length in {min(n, most or n) for n in (0, 1, 16, 17, 1023, 1024, 1025, 20_000)}:
        x = random.integers(-9000, 9000, (random.integers(1, 4), length), np.int32)
        scan.assert_gives([x], np.cumsum(x, 1, np.int32) - x * exclusive)


@each_target
@pytest.mark.parametrize("largest", [(0,), (63,), (64,), (100_000,), (2**31 - 1,), (2, 70), (1, 1, 5000)])
@pytest.mark.parametrize("most", [16, 700])
@pytest.mark.one_in(3)
def test_stable_order(most, largest, target):
    def emit(b, values, shapes):
        return [stable_order(b, list(map(SortKey, values, largest)), *shapes[0])]

    inputs = {f"key{word}": (np.int32, ["G", "N"]) for word in range(len(largest))}
    sort, random = Emitted(inputs, {"G": 2, "N": most}, emit, target), np.random.default_rng(1)
    for length in {min(n, most) for n in (0, 1, 64, 700)}:
        shape = (random.integers(1, 3), length)
        # Few different values, so that there are ties, and both ends of the range.
        pools = [[0, top, *random.integers(0, top, 20, endpoint=True)] for top in largest]
        keys = [random.choice(pool, shape).astype(np.int32) for pool in pools]
        sort.assert_gives(keys, np.lexsort(keys[::-1]).astype(np.int32))


@pytest.mark.parametrize(
    ("dtype", "target", "descending", "most"),
    [
        ("float32", "rtx", False, 700),
        ("float32", "8.6", True, 700),
        ("float32", "rtx", True, 60),
        ("float16", "rtx", True, 700),
        ("float64", "rtx", False, 700),
        ("int64", "rtx", True, 700),
        ("int32", "8.6", False, 700),
        ("int8", "rtx", False, 700),
        ("bool", "rtx", True, 700),
    ],
)
@pytest.mark.one_in(3)
def test_argsort(dtype, target, descending, most):
    torch, target = pytest.importorskip("torch"), parse_target(target)

    def emit(b, values, shapes):
        return [argsort(b, values[0], *shapes[0], descending=descending)]

    sort = Emitted({"x": (np.dtype(dtype), ["G", "N"])}, {"G": 2, "N": most}, emit, target)
    for shape in [(1, 0), (2, most)]:
        x = hard_values(np.random.default_rng(5), dtype, shape)
        sort.assert_gives([x], torch.tensor(x).argsort(stable=True, descending=descending).int().numpy())


@pytest.mark.parametrize(("low", "high", "passes"), [(-5, 50, 1), (2**40, 2**40 + 4000, 2), (0, 2**35, 6)])
def test_argsort_of_bounded_integers_takes_fewer_passes(low, high, passes):
    def emit(b, values, shapes):
        return [argsort(b, values[0], 1, 200, interval=Interval(low, high))]

    sort = Emitted({"x": (np.int64, [1, 200])}, {}, emit, parse_target("rtx"))
    x = np.random.default_rng(6).integers(low, high, (1, 200))
    x[0, :2] = high, low
    sort.assert_gives([x], np.argsort(x, stable=True).astype(np.int32))
    assert sum(node.op_type == "ScatterElements" for node in sort.model.graph.node) == passes


@pytest.mark.parametrize("right", [False, True])
@pytest.mark.parametrize(
    ("dtype", "groups", "most"), [(np.int64, 1, 64), (np.float32, 3, 100), (np.int32, 2, None)]
)
def test_search_sorted(dtype, groups, most, right):
    def emit(b, values, shapes):
        return [search_sorted(b, values[0], *shapes[0], values[1], right=right)]

    inputs = {"ascending": (dtype, [groups, "N"]), "wanted": (dtype, [groups, "W"])}
    search = Emitted(inputs, {"N": most, "W": 50} if most else {}, emit, parse_target("rtx"))
    random = np.random.default_rng(2)
    for length, count in [(0, 5), (1, 50), (2, 0), (31, 50), (63, 50), (64, 50)]:
        ascending = np.sort(random.integers(-9, 9, (groups, length))).astype(dtype)
        wanted = random.integers(-11, 11, (groups, count)).astype(dtype)
        side = "right" if right else "left"
        found = [np.searchsorted(*pair, side) for pair in zip(ascending, wanted, strict=True)]
        search.assert_gives([ascending, wanted], np.array(found, np.int32))


@each_target
@pytest.mark.parametrize("most", [40, 9000])
def test_compact(most, target):
    def emit(b, values, shapes):
        found = compact(b, values[0], shapes[0][0])
        return [found.positions, found.slots, found.count]

    packed, random = Emitted({"mask": (np.bool_, ["N"])}, {"N": most}, emit, target), np.random.default_rng(3)
    for length, density in [(0, 0), (1, 1), (33, 0), (33, 1), (most, 0.4)]:
        mask = random.random(length) < density
        positions = np.pad(np.flatnonzero(mask), (0, length - mask.sum())).astype(np.int32)
        packed.assert_gives([mask], positions, np.cumsum(mask, dtype=np.int32) - 1, np.int32(mask.sum()))


@pytest.mark.parametrize("reduction", ["add", "max", "min"])
def test_reduce_in_blocks(reduction):
    def emit(b, values, shapes):
        return [reduce_in_blocks(b, values[0], shapes[0], 1, reduction)]

    reduced = Emitted({"x": (np.float32, [2, "N", 3])}, {}, emit, parse_target("rtx"))
    for length in (1, 1024, 1025, 3000):
        x = np.random.default_rng(length).integers(-99, 99, (2, length, 3)).astype(np.float32)
        reduced.assert_gives([x], REDUCE[reduction].reduce(x, 1))


@each_target
@pytest.mark.parametrize("reduction", REDUCE)
@pytest.mark.parametrize(("dtype", "groups"), [(np.float32, 1), (np.int32, 2)])
@pytest.mark.in_turn("target")
@pytest.mark.one_in(3)
def test_reduce_segments(dtype, groups, reduction, target):
    most = 4200  # A segment of that length passes through every size of block.

    def emit(b, values, shapes):
        (_, edges), (_, length, _) = shapes
        table = b.reshape(values[1], (groups * length, 2))
        rows = RowSource(lambda at: b.op("Gather", table, at), b.dtype(table), (), (2,))
        segments = Segments(values[0], groups, edges - 1, length, most)
        return [reduce_segments(b, segments, rows, reduction)]

    inputs = {"offsets": (np.int32, [groups, "S"]), "rows": (dtype, [groups, "N", 2])}
    reduced, random = Emitted(inputs, {"S": 300, "N": most}, emit, target), np.random.default_rng(4)
    ends = (-np.inf, np.inf) if dtype == np.float32 else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    identity = {"add": 0, "mul": 1, "max": ends[0], "min": ends[1]}[reduction]
    for length, count in [(0, 3), (5, 0), (7, 200), (256, 40), (most, 1), (most, 9)]:
        offsets = np.sort(random.integers(0, length, (groups, count + 1), np.int32, endpoint=True))
        if count == 1:
            offsets[:] = 0, length
        rows = random.integers(-999, 999, (groups, length, 2)).astype(dtype)
        if dtype == np.float32:
            rows = np.sign(rows + 0.5) if reduction == "mul" else rows
            rows[:, length // 2 : length // 2 + 1, 0] = np.nan
        else:
            rows |= 1  # An odd product does not overflow to zero.
        expected = [
            REDUCE[reduction].reduce(group[start:end], 0, dtype, initial=identity)
            for group, edges in zip(rows, offsets, strict=True)
            for start, end in itertools.pairwise(edges)
        ]
        reduced.assert_gives([offsets, rows], np.array(expected, dtype).reshape(-1, 2))


@pytest.mark.parametrize("most", [20_000, None])
def test_one_long_row_is_scanned_and_sorted_in_strips(most):
    def emit(b, values, shapes):
        keys = [SortKey(values[0], 9999)]
        return [prefix_sum(b, values[0], *shapes[0]), stable_order(b, keys, *shapes[0])]

    both = Emitted({"x": (np.int32, [1, "N"])}, {"N": most} if most else {}, emit, parse_target("rtx"))
    for length in (0, 1, 1025, 20_000):
        x = np.random.default_rng(length).integers(10_000, size=(1, length), dtype=np.int32)
        both.assert_gives([x], np.cumsum(x, 1, np.int32), np.argsort(x, stable=True).astype(np.int32))


def test_several_long_rows_are_sorted_in_strips():
    def emit(b, values, shapes):
        return [stable_order(b, [SortKey(values[0], 999)], *shapes[0])]

    sort = Emitted({"x": (np.int32, ["G", "N"])}, {"G": 3, "N": 400_000}, emit, parse_target("rtx"))
    for shape in [(2, 0), (3, 1), (2, 3000)]:
        x = np.random.default_rng(0).integers(1000, size=shape, dtype=np.int32)
        sort.assert_gives([x], np.argsort(x, stable=True).astype(np.int32))


@pytest.mark.parametrize(("most_rows", "most_bins"), [(5000, 5000), (5000, 3), (40, 5000)])
def test_segments_reduce_at_sizes_far_from_the_largest(most_rows, most_bins):
    def emit(b, values, shapes):
        (_, length), (count,) = shapes[0], shapes[2]
        rows = RowSource(lambda at: b.op("Gather", values[1], at), ir.DataType.FLOAT, (), ())
        return [reduce_segments(b, segments_of_guarded_keys(b, values[0], 1, length, count), rows, "add")]

    inputs = {"keys": (np.int32, [1, "N"]), "x": (np.float32, ["N"]), "bins": (np.float32, ["M"])}
    sums = Emitted(inputs, {"N": most_rows, "M": most_bins}, emit, parse_target("rtx"))
    random = np.random.default_rng(0)
    for length, count in itertools.product((0, 2, most_rows), (1, most_bins)):
        keys = np.sort(random.integers(count + 1, size=length, dtype=np.int32))
        x = random.integers(9, size=length).astype(np.float32)
        expected = np.bincount(keys, x, count + 1)[:count].astype(np.float32)
        sums.assert_gives([keys[None], x, expected], expected)


def test_a_search_counts_only_the_real_elements():
    def emit(b, values, shapes):
        return [search_sorted(b, values[0], *shapes[0], values[1], real=values[2])]

    inputs = {"ascending": (np.int64, [1, "N"]), "wanted": (np.int64, [1, 9]), "real": (np.int32, [])}
    search = Emitted(inputs, {}, emit, parse_target("rtx"))
    row, wanted = np.array([[1, 3, 3, 6, 0, 9, -5]]), np.arange(9)[None]
    for real in range(5):
        found = np.searchsorted(row[0, :real], wanted).astype(np.int32)
        search.assert_gives([row, wanted, np.array(real, np.int32)], found)


@pytest.mark.parametrize("most", [70_000, None])
def test_segments_of_guarded_keys(most):
    def emit(b, values, shapes):
        segments = segments_of_guarded_keys(b, values[0], *shapes[0], shapes[2][0])
        rows = RowSource(lambda at: b.op("Gather", values[1], at), b.dtype(values[1]), (), ())
        return [segments.sizes(b), reduce_segments(b, segments, rows, "add")]

    inputs = {"keys": (np.int32, [1, "N"]), "rows": (np.float32, ["N"]), "bins": (np.float32, ["B"])}
    reduced = Emitted(inputs, {"N": most, "B": 300} if most else {}, emit, parse_target("rtx"))
    random = np.random.default_rng(7)
    # The longest runs reach the last level with several rows.
    for length, count in [(0, 3), (5, 0), (1, 1), (7, 200), (300, 40), (70_000, 1)]:
        keys = np.sort(random.integers(0, count, length, np.int32, endpoint=True))
        rows = random.integers(-9, 9, length).astype(np.float32)
        sizes, sums = (np.bincount(keys, weights, count + 1)[:count] for weights in (None, rows))
        arrays = [keys[None], rows, np.zeros(count, np.float32)]
        reduced.assert_gives(arrays, sizes[None].astype(np.int32), sums.astype(np.float32))
