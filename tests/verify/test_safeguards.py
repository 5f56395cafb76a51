"""`validate --fixed` on a file whose own guards, checks or marks are damaged. No valid input shows that."""

import functools

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import trtscatter
from tests.support.faults import ADD, GRID, LINE, POINTS, model, scatter
from trtscatter.ir.fingerprint import METADATA_KEY, provenance

SHAPES = {"max_shapes": {"updates": [8]}}
TWO_OUTPUTS = model(LINE.replace("out)", "out, float[N] other)"), f"{ADD} other = Neg(updates)")
CELLS = model(GRID, 'out = ScatterND<reduction="add">(data, index, updates)')
VOXELS = model(POINTS, "f = Floor(x) index = Cast<to=7>(f)" + scatter())
FILES = {
    "checked": (TWO_OUTPUTS, {}),
    "coordinates": (CELLS, {}),
    "computed": (VOXELS, {}),
    "unchecked": (TWO_OUTPUTS, {"unchecked": True}),
    "counted": (TWO_OUTPUTS, {"report_bad_indices": True}),
    "ranged": (TWO_OUTPUTS, {"val_range": {"index": [0, 11]}}),
    "sorted": (TWO_OUTPUTS, {"sorted_inputs": ["index"]}),
}


@functools.cache
def _fixed(name):
    original, options = FILES[name]
    return trtscatter.fix(original, target="rtx", verify=False, **SHAPES, **options).fixed_model


def fixed_file(name):
    return ir.from_proto(onnx.ModelProto.FromString(_fixed(name).SerializeToString()))


def validated(name, fixed, **options):
    return trtscatter.validate(FILES[name][0], fixed=ir.to_proto(fixed), target="rtx", build=False, **options)


def nodes(fixed, op_type):
    return [node for node in fixed.graph if node.op_type == op_type]


def feed(node, position, numbers, dtype):
    constant = ir.node("Constant", [], {"value": ir.tensor(np.array(numbers, dtype))})
    constant.outputs[0].name = f"planted_for_{node.name}"
    node.graph.insert_before(node, constant)
    node.replace_input_with(position, constant.outputs[0])


def comparisons(fixed, op_type, number):
    """The nodes that compare with this constant."""
    return [node for node in nodes(fixed, op_type) if _holds(node.inputs[1], number)]


def moved(op_type, old, new):
    def damage(fixed):
        found = comparisons(fixed, op_type, old)
        assert found
        for node in found:
            feed(node, 1, new, np.int64)

    return damage


def lost_mark(fixed):
    choice = fixed.graph.outputs[-1].producer()
    choice.replace_input_with(1, choice.inputs[2])


def plausible_mark(fixed):
    feed(fixed.graph.outputs[0].producer(), 1, 0, np.float32)


def dead_flag(fixed):
    feed(fixed.graph.outputs[0].producer().inputs[0].producer(), 1, 1, np.float32)


def bad_index_in_first_bin(fixed):
    (guard,) = [node for node in nodes(fixed, "Where") if _holds(node.inputs[2], 12)]
    feed(guard, 2, 0, np.int64)


def _holds(value, number):
    return (
        tensor := ir.convenience.get_const_tensor(value)
    ) is not None and tensor.numpy().squeeze().tolist() == number


def blind_order_check(fixed):
    (falls,) = [
        node
        for node in nodes(fixed, "Less")
        if all(v.producer() and v.producer().op_type == "Slice" for v in node.inputs)
    ]
    falls.replace_input_with(1, falls.inputs[0])


DAMAGE = {
    "an output without its mark": ("checked", lost_mark, "output 'other' is not marked"),
    "zero for a mark": ("checked", plausible_mark, "output 'out' is not marked"),
    "a flag that needs two failures": ("checked", dead_flag, "is not marked"),
    "an upper limit off by one": ("checked", moved("Less", 12, 13), "index-at-12"),
    "a lower limit off by one": ("checked", moved("Greater", -13, -14), "index-at--13"),
    "one coordinate's limit": ("coordinates", moved("Less", [5, 9], [6, 9]), "index-at-5"),
    "a computed index": ("computed", moved("Less", 12, 13), "x-at-12"),
    "a guard that keeps a bad index": ("unchecked", bad_index_in_first_bin, "its guard lets it through"),
    "a count that misses an index": ("counted", moved("Less", 12, 13), "its count in"),
    "a wider range": ("ranged", moved("LessOrEqual", 11, 12), "input 'index' lies in [0,11]"),
    "an order that is not checked": ("sorted", blind_order_check, "input 'index' is sorted"),
}


@pytest.mark.parametrize("name", DAMAGE)
@pytest.mark.parametrize("has_fingerprint", [True, False])
@pytest.mark.in_turn("has_fingerprint")
def test_damage_fails(name, has_fingerprint):
    file, damage, complaint = DAMAGE[name]
    damage(fixed := fixed_file(file))
    if not has_fingerprint:
        del fixed.graph.metadata_props[METADATA_KEY]
    report = validated(file, fixed)
    assert (report.exit_code, report.stage("fixed").status) == (1, "failed")
    assert complaint in report.findings[-1].message


@pytest.mark.parametrize("name", FILES)
def test_a_file_passes_if_each_safeguard_is_seen_to_work(name):
    fixed = fixed_file(name)
    assert provenance(fixed) == "intact"
    fixed.graph.metadata_props[METADATA_KEY] = '{"version": 1, "graph": "of another graph"}'
    stage = validated(name, fixed).stage("fixed")
    assert stage.status == "passed", stage.reason


@pytest.mark.parametrize("has_fingerprint", [True, False])
def test_an_edited_file_with_an_untested_check_is_no_pass(has_fingerprint):
    inputs = {"data": np.zeros(12, "f"), "index": np.arange(3), "updates": np.float32([1, 2, 3])}
    options = {"inputs": inputs, "generate": False}
    fixed = fixed_file("checked")
    assert validated("checked", fixed, **options).ok
    dead_flag(fixed)
    if not has_fingerprint:
        del fixed.graph.metadata_props[METADATA_KEY]
    report = validated("checked", fixed, **options)
    assert (report.exit_code, report.stage("fixed").status) == (3, "skipped")
    assert "test its check that the index of node_out is in range" in report.stage("fixed").reason


def test_a_further_repair_does_not_vouch_for_an_edited_file():
    dead_flag(fixed := fixed_file("checked"))
    again = trtscatter.fix(
        ir.to_proto(fixed), target="rtx", verify=False, val_range={"index": [0, 11]}, unchecked=True
    )
    assert provenance(ir.from_proto(again.fixed_model)) == "unknown"
