import numpy as np
import onnx
import onnx_ir as ir
import pytest
from polygraphy.json import load_json

import trtscatter
from tests.support.faults import ADD, FAULTS, GRID, LINE, MASKED, ROWS, model, scatter
from trtscatter.analysis.analysis import analyse
from trtscatter.profiles.profile import shape_ranges
from trtscatter.profiles.signature import bind_profile
from trtscatter.verify.inputs.generation import Generator
from trtscatter.verify.inputs.sizes import points


def generated(proto, seed=0, val_range=None, min_shapes=None, opt_shapes=None, max_shapes=None):
    """Each set's first try, by name, before the reference has seen it."""
    source = ir.from_proto(proto)
    shapes = shape_ranges(min_shapes or {}, opt_shapes or {}, max_shapes or {})
    profile = bind_profile(source, shapes, val_range or {})
    generator, sets = Generator(analyse(source, profile), profile, seed), {}
    for point in map(generator.completed, points(source, profile, thorough=True)):
        roles = generator.roles(point)
        for pattern in generator.patterns(roles):
            sample = next(generator.tries(point, roles, pattern))
            sets[sample.name.split()[-1]] = sample.arrays
    return sets


def ordinary(sets, name, pick=lambda array: array):
    arrays = [each[name] for title, each in sets.items() if not title.endswith(("negative", "outside"))]
    return np.concatenate([pick(array).ravel() for array in arrays])


def ends(values):
    return values.min(), values.max()


def test_each_pattern_is_what_its_name_says():
    sets = generated(model(LINE, ADD))
    index = {name.split("/")[1]: each["index"] for name, each in sets.items() if name.startswith("long1/")}
    assert len(set(index["one-bin"])) == 1
    assert set(index["ends"]) == {0, 11}
    assert set(index["negative"]) == set(range(-12, 12))
    assert set(index["random"]) == set(range(12))
    assert len(set(index["empty-bins"])) <= 4
    assert (np.diff(index["sorted"]) >= 0).all()
    assert np.bincount(index["skewed"]).max() > 509 / 3
    assert len(set(sets["small/distinct"]["index"])) == 7


def looking_for_a_token(room):
    """Each image token takes one of `room` rows."""
    return onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 18]>
        tokens (int64[40] ids, float[{room}] image) => (float[?] out)
        <int64 token = {{32000}}, int64 one = {{1}}, int64 zero = {{0}}> {{
            found = Equal(ids, token)
            ones = Cast<to = 7>(found)
            seen = CumSum(ones, zero)
            slots = Sub(seen, one)
            selected = Compress(slots, found)
            out = Gather(image, selected)
        }}""")


@pytest.mark.parametrize(("room", "tokens"), [(40, 12), (2, 1)])
def test_a_number_that_the_model_looks_for_is_drawn_as_often_as_it_fits(room, tokens, tmp_path):
    saved = tmp_path / "inputs.json"
    trtscatter.validate(looking_for_a_token(room), build=False, save_inputs=saved)
    assert (load_json(str(saved))[0]["ids"] == 32000).sum() == tokens


def test_a_marker_stays_inside_the_value_range():
    assert ordinary(generated(looking_for_a_token(40), val_range={"ids": (0, 99)}), "ids").max() <= 99


def test_distinct_means_no_element_is_written_twice():
    assert all(len(set(column)) == 7 for column in generated(model(ROWS, ADD))["small/distinct"]["index"].T)
    pairs = generated(FAULTS["swapped coordinates"].right)["equal/distinct"]["index"]
    assert len(np.unique(pairs, axis=0)) == 23


def test_each_coordinate_gets_its_own_range():
    sets = generated(model(GRID, "out = ScatterND(data, index, updates)"))
    assert [ends(ordinary(sets, "index", lambda x, i=i: x[:, i])) for i in (0, 1)] == [(0, 4), (0, 8)]


def test_the_rows_of_an_edge_list_address_different_tensors():
    signature = "(float[30] x, float[6] data, int64[2,E] edges) => (float[6] out)"
    body = "source = Gather(edges, zero) index = Gather(edges, one) updates = Gather(x, source)" + ADD
    sets = generated(model(signature, body))
    assert [ends(ordinary(sets, "edges", lambda x, i=i: x[i])) for i in (0, 1)] == [(0, 29), (0, 5)]


def test_a_flat_index_is_traced_to_row_and_column():
    signature = "(float[60] data, int64[N] row, int64[N] column, float[N] updates) => (float[60] out)"
    sets = generated(model(signature, "start = Mul(row, bins) index = Add(start, column)" + ADD))
    assert (ends(ordinary(sets, "row")), ends(ordinary(sets, "column"))) == ((0, 4), (0, 11))


def test_a_start_position_leaves_room_for_the_sequence():
    signature = "(float[600] data, int64[1] start, float[N] updates) => (float[600] out)"
    body = "n = Size(updates) steps = Range(zero, n, one) index = Add(start, steps)" + scatter("none")
    sets = generated(model(signature, body), max_shapes={"updates": [590]}, min_shapes={"updates": [1]})
    assert all(0 <= each["start"][0] <= 600 - each["updates"].size for each in sets.values())
    assert max(each["start"][0] for each in sets.values()) > 300


def test_points_fall_into_every_voxel_and_beyond():
    sets = generated(FAULTS["a voxel rounded, not floored"].right)
    assert set(np.floor(ordinary(sets, "x") / 0.25)) == set(range(12))
    assert sets["long1/outside"]["x"].min() < 0 < 3 < sets["long1/outside"]["x"].max()


def test_val_range_holds_in_every_set():
    sets = generated(model(LINE, ADD), val_range={"index": (3, 7), "updates": (10, 20), "data": (0, 0)})
    for name, (low, high) in {"index": (3, 7), "updates": (10, 20), "data": (0, 0)}.items():
        assert all(low <= each[name].min() and each[name].max() <= high for each in sets.values())


def test_the_profile_is_covered_and_shared_sizes_agree():
    fault = FAULTS["every batch uses the first one's index"]
    sets = generated(fault.right, **fault.options).values()
    assert all(each["index"].shape == each["updates"].shape for each in sets)
    assert all(len(each["data"]) == len(each["index"]) for each in sets)
    shapes = {each["index"].shape for each in sets}
    assert {(1, 1), (2, 40), (3, 1045), (4, 2048)} <= shapes
    assert all(batch <= 4 and count <= 2048 for batch, count in shapes)


def test_masks():
    shares = {
        each["keep"].mean()
        for each in generated(model(MASKED, FAULTS["an ignored mask"].right_body)).values()
    }
    assert {0, 1} < shares
    signature = """(float[50,4] table, int64[B,S] ids, int64[B,P] past, int64[B,T] attention_mask)
        => (float[B,S,4] out)"""
    proto = model(signature, "out = Gather(table, ids)")
    proto.graph.input[3].type.tensor_type.shape.dim[1].dim_param = "P + S"
    for each in generated(proto).values():
        mask = each["attention_mask"]
        assert mask.shape[1] == each["ids"].shape[1] + each["past"].shape[1]
        assert (mask[:, 0] == 1).all() and (np.diff(mask) <= 0).all() and mask.min() >= 0


def test_an_input_that_is_a_size_bounds_the_index():
    signature = "(int64[1] count, int64[N] index, float[N] updates) => (float[M] out)"
    sets = generated(model(signature, "data = Expand(nought, count)" + ADD), val_range={"count": (20, 20)})
    assert ends(ordinary(sets, "index")) == (0, 19)


@pytest.mark.parametrize("known", [{}, {"val_range": {"index": (0, 11)}}])
@pytest.mark.parametrize("signature", [LINE, ROWS, LINE.replace("12", "M")])
@pytest.mark.one_in(3)
def test_a_model_that_is_already_fixed_still_gets_every_bin(signature, known):
    fixed = trtscatter.fix(model(signature, ADD), target="rtx", verify=False, **known).fixed_model
    sets = generated(fixed, **known)
    arrays = sets["equal/ends"]
    assert set(arrays["index"].flat) == {0, 11 if known else len(arrays["data"]) - 1}


def test_the_seed_decides():
    first, again, other = (generated(model(LINE, ADD), seed)["long1/random"]["index"] for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).any()


@pytest.mark.parametrize("verb", [trtscatter.validate, trtscatter.fix])
def test_inputs_too_large_for_memory_are_refused(verb):
    with pytest.raises(
        trtscatter.UsageError, match=r"would take 11,175\.\d GiB of memory, and the limit is 4"
    ):
        verb(model(LINE, ADD), target="rtx", max_shapes={"index": [10**12]})


def test_fix_needs_only_the_small_end_of_a_huge_profile():
    report = trtscatter.fix(
        model(LINE, ADD), target="rtx", min_shapes={"index": [1]}, max_shapes={"index": [2**30]}
    )
    assert report.stage("fixed").status == "passed"


def test_a_tensor_too_large_for_the_cpu_is_named_and_not_run():
    body = "column = Unsqueeze(x, at1) all = Mul(column, x) out = ReduceSum(all)"
    proto = model("(float[N] x) => (float[1,1] out)", body)
    report = trtscatter.validate(
        proto,
        fixed=proto,
        build=False,
        min_shapes={"x": [1]},
        opt_shapes={"x": [9]},
        max_shapes={"x": [10**6]},
    )
    (finding,) = report.findings
    assert (finding.code, finding.severity) == ("TS507", "warning") and "max shapes" in finding.message
    assert "min, opt shapes" in report.stage("fixed").reason
    assert (report.stage("fixed").status, report.exit_code) == ("skipped", 3)
