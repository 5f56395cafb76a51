"""`--strategy plugin`."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import trtscatter
from tests.plugin.driver import as_field
from tests.plugin.oracle import assert_same, draw, expected
from tests.support.cases import cases
from trtscatter.cli.main import main
from trtscatter.engines.building import plugin_library_for
from trtscatter.ir.loading import load
from trtscatter.runtime.cpu import cpu_runner
from trtscatter.target import parse_target


def parsed(text, opset=20, ir_version=10):
    return onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["": {opset}]> graph {text}')


def rows(reduction="add", kind="float", **options):
    """PyTorch's usual form: one index for each row, expanded."""
    attribute = "" if reduction == "none" else f', reduction = "{reduction}"'
    return parsed(
        f"""({kind}[5, 3] data, int64[9, 1] indices, {kind}[9, 3] updates) => ({kind}[5, 3] output) {{
            shape = Shape (updates)
            expanded = Expand (indices, shape)
            output = ScatterElements <axis = 0{attribute}> (data, expanded, updates)
        }}""",
        **options,
    )


def row_inputs(value_type=np.float32, bad=0):
    arrays = draw(np.random.default_rng(0), ((5, 3), (9, 1), (9, 3)), 0, value_type, bad=bad)
    return dict(zip(["data", "indices", "updates"], arrays, strict=True))


def fixed(model, target="10.16", **options):
    report = trtscatter.fix(model, strategy="plugin", target=target, **options)
    assert (report.ok, report.stage("fixed").status) == (True, "passed"), report
    onnx.checker.check_model(report.fixed_model, full_check=True)
    return report.fixed_model


def in_stock_onnxruntime(model, inputs):
    return onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"]).run(
        None, inputs
    )


def attributes_of(node):
    values = {found.name: onnx.helper.get_attribute_value(found) for found in node.attribute}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
@pytest.mark.parametrize(("kind", "value_type"), [("float16", np.float16), ("int64", np.int64)])
@pytest.mark.one_in(2)
def test_one_node_takes_the_index_before_its_expand(host_driver, reduction, kind, value_type):
    model = fixed(rows(reduction, kind), unchecked=True)
    [node] = model.graph.node
    assert (node.domain, node.op_type, node.input) == (
        "trt.plugins",
        "TrtScatter",
        ["data", "indices", "updates"],
    )
    inputs = row_inputs(value_type, bad=2)
    wanted, _ = expected(*inputs.values(), axis=0, reduction=reduction)
    layer = [as_field(name, value) for name, value in attributes_of(node).items()]
    assert_same(host_driver(layer, list(inputs.values())).outputs[0], wanted)
    assert_same(in_stock_onnxruntime(model, inputs)[0], wanted)


@pytest.mark.parametrize(("target", "functions"), [("10.1", 0), ("10.6", 0), ("10.7", 1), ("11.4", 1)])
@pytest.mark.parametrize("kind", ["float", "bfloat16"])
@pytest.mark.one_in(3)
def test_each_target_is_compared_on_the_cpu_and_fixing_twice_changes_nothing(target, functions, kind):
    once = fixed(rows(kind=kind), target)
    assert len(once.functions) == functions
    assert fixed(once, target) == once


def test_the_function_is_removed_for_a_target_that_would_prefer_it():
    newer = fixed(rows())
    assert [f.code for f in trtscatter.check(newer, target="10.3").findings if f.severity == "error"] == [
        "TS117"
    ]
    older = fixed(newer, "10.3")
    assert (list(older.functions), older.graph.node) == ([], newer.graph.node)
    assert trtscatter.check(older, target="10.3").ok


@pytest.mark.parametrize("target", ["rtx", "8.6", "10.0"])
def test_a_target_that_takes_no_plugin(target, tmp_path, capsys):
    onnx.save(rows(), path := tmp_path / "model.onnx")
    output = tmp_path / "out"
    for command in ("fix", "convert"):
        assert main([command, str(path), "-o", str(output), "--strategy", "plugin", "--target", target]) == 2
        assert "needs standard TensorRT 10.1 or later" in capsys.readouterr().err
    assert not output.exists()
    for verb in (trtscatter.check, trtscatter.fix):
        report = verb(fixed(rows()), target=target)
        assert report.exit_code == 1
        assert "TS117" in [finding.code for finding in report.findings]


@pytest.mark.parametrize(
    ("kind", "value_type"), [("int8", np.int8), ("uint8", np.uint8), ("double", np.float64)]
)
def test_other_types_fall_back_to_standard_layers(kind, value_type):
    inputs = {name: np.abs(array).astype(value_type) for name, array in row_inputs().items()}
    inputs["indices"] = row_inputs()["indices"] % 5
    model = fixed(rows(kind=kind), val_range={"indices": [0, 4]})
    assert ({node.domain for node in model.graph.node}, list(model.functions)) == ({""}, [])
    assert not any(attributes_of(node).get("reduction") for node in model.graph.node)
    np.testing.assert_array_equal(
        in_stock_onnxruntime(model, inputs)[0], expected(*inputs.values(), axis=0, reduction="add")[0]
    )


@pytest.mark.parametrize(("opset", "reduction"), [(11, "none"), (14, "none"), (16, "add"), (17, "mul")])
def test_an_old_opset_is_raised(opset, reduction):
    model = fixed(rows(reduction, opset=opset, ir_version=7), unchecked=True)
    wanted, _ = expected(*row_inputs().values(), axis=0, reduction=reduction)
    assert [node.op_type for node in model.graph.node] == ["TrtScatter"]
    assert_same(in_stock_onnxruntime(model, row_inputs())[0], wanted)


@pytest.mark.parametrize("deterministic", [False, True])
def test_a_reduction_that_nvidias_plugin_would_take_is_replaced_too(deterministic):
    model = fixed(rows(), val_range={"indices": [0, 4]}, deterministic=deterministic)
    (node,) = (node for node in model.graph.node if node.op_type == "TrtScatter")
    assert attributes_of(node)["deterministic"] == deterministic


def test_a_plain_scatter_that_works_is_left_alone():
    model = parsed("""(float[5] data, float[2] updates) => (float[5] output) {
        indices = Constant <value_ints = [3, 1]> ()
        output = ScatterElements (data, indices, updates)
    }""")
    assert [node.op_type for node in fixed(model).graph.node] == ["Constant", "ScatterElements"]


def test_scatter_nd_with_two_coordinates_inside_a_branch():
    model = parsed("""(bool flag, float[3, 4, 2] data, int64[n, 2] indices, float[n, 2] updates)
        => (float[3, 4, 2] output) {
        output = If (flag) <
            then_branch = a () => (float[3, 4, 2] sums) {
                sums = ScatterND <reduction = "add"> (data, indices, updates)
            },
            else_branch = b () => (float[3, 4, 2] same) { same = Identity (data) }>
    }""")
    indices, data = np.array([[2, -1], [-1, 3], [0, 1]]), np.ones((3, 4, 2), np.float32)
    updates = np.arange(6, dtype=np.float32).reshape(3, 2)
    inputs = {"flag": np.array(True), "data": data, "indices": indices, "updates": updates}
    result = fixed(model, inputs=inputs)
    assert len(result.functions) == 1
    wanted = torch.tensor(data).index_put(
        tuple(torch.tensor(indices.T)), torch.tensor(updates), accumulate=True
    )
    assert_same(in_stock_onnxruntime(result, inputs)[0], wanted.numpy())


def test_nodes_with_and_without_a_count_run_together():
    model = fixed(rows(), "10.3", unchecked=True)
    counting = model.graph.node.add()
    counting.CopyFrom(model.graph.node[0])
    counting.name, counting.output[:] = "counting", ["again", "count"]
    next(found for found in counting.attribute if found.name == "count_bad_indices").i = 1
    model.graph.output.append(onnx.helper.make_tensor_value_info("count", onnx.TensorProto.INT32, [1]))
    inputs = row_inputs(bad=3)
    outputs = cpu_runner(load(model).model)(inputs)
    for actual, wanted in zip(
        outputs.values(), expected(*inputs.values(), axis=0, reduction="add"), strict=True
    ):
        assert_same(actual, wanted)
    assert outputs["count"] > 0


def test_bad_indices_are_reported_beside_the_plugin():
    model, inputs = fixed(rows(), report_bad_indices=True), row_inputs(bad=3)
    wanted, bad_rows = expected(*inputs.values(), axis=0, reduction="add")
    output, counts = in_stock_onnxruntime(model, inputs)
    assert_same(output, wanted)
    assert bad_rows > 0
    assert counts.tolist() == (3 * bad_rows).tolist()
    assert fixed(model) == model


def test_a_build_asks_for_the_library_only_where_it_is_used(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTSCATTER_PLUGIN_DIR", str(tmp_path))
    with_plugin, standard = load(fixed(rows())).model, parse_target("10.16")
    assert plugin_library_for(load(rows()).model, standard) is None
    assert plugin_library_for(with_plugin, parse_target("rtx")) is None
    with pytest.raises(trtscatter.UnavailableError, match="trtscatter plugin build"):
        plugin_library_for(with_plugin, standard)


@pytest.mark.slow
@pytest.mark.parametrize("case", cases("builds", "duplicates", "repairable", share=3))
@pytest.mark.one_in(8)
def test_the_exported_cases_equal_pytorch(case):
    model = fixed(case.model, inputs=case.input_files)
    assert fixed(model, inputs=case.input_files) == model
    assert model.functions or case.facts["kind"] == "builds"
    for inputs, wanted in case.runs():
        for actual, array in zip(in_stock_onnxruntime(model, inputs), wanted.values(), strict=True):
            np.testing.assert_allclose(actual, array, rtol=1e-3, atol=1e-4)
