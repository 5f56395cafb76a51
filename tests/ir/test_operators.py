"""The table of traits against ONNX's schemas and its reference evaluator."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from tests.support.graphs import model_of
from trtscatter.analysis.facts import Facts
from trtscatter.ir.operators import ROWS, Trait, having, traits_of
from trtscatter.profiles.profile import Profile

OPSET = 24
ATTRIBUTES = {
    "BitShift": {"direction": "LEFT"},
    "Cast": {"to": onnx.TensorProto.DOUBLE},
    "DepthToSpace": {"blocksize": 2},
    "Mod": {"fmod": 1},
    "SpaceToDepth": {"blocksize": 2},
    "Split": {"num_outputs": 1},
}
# The operands after the first, for data of shape [4, 4, 2, 2].
OPERANDS = {
    "Compress": [[False, True]],
    "Expand": [[2, 4, 4, 2, 2]],
    "Reshape": [[8, -1]],
    "ReverseSequence": [[1, 2, 3, 4]],
    "Slice": [[1], [3]],
    "Tile": [[1, 2, 1, 1]],
    "Unsqueeze": [[1]],
}


def opset_of(op_type):
    return OPSET if onnx.defs.has(op_type, OPSET) else onnx.defs.onnx_opset_version()


def run(op_type, operands):
    arrays = {f"x{at}": np.asarray(array) for at, array in enumerate(operands)}
    node = helper.make_node(op_type, list(arrays), ["out"], **ATTRIBUTES.get(op_type, {}))
    model = model_of([node], arrays, np.zeros(()), opset=opset_of(op_type))
    model.graph.output[0].ClearField("type")
    with np.errstate(all="ignore"):
        return model, ReferenceEvaluator(model).run(None, arrays)[0]


def test_each_operator_is_onnxs_and_has_one_row():
    names = [name for name, _ in ROWS]
    assert len(names) == len(set(names))
    assert set(names) <= {schema.name for schema in onnx.defs.get_all_schemas()}


@pytest.mark.parametrize("op_type", sorted(having(Trait.MOVES)))
def test_a_move_keeps_what_its_row_says(op_type):
    data = np.arange(1, 65, dtype=np.float32).reshape(4, 4, 2, 2)
    _, moved = run(op_type, [data, *OPERANDS.get(op_type, [])])
    traits = traits_of(op_type).traits
    assert set(moved.flat) <= set(data.flat)
    assert Trait.KEEPS_ALL not in traits or set(moved.flat) == set(data.flat)
    assert Trait.RESHAPE not in traits or list(moved.flat) == list(data.flat)


@pytest.mark.parametrize("op_type", sorted(having(Trait.ELEMENTWISE)))
def test_an_elementwise_operator_treats_each_row_by_itself(op_type):
    schema, random = onnx.defs.get_schema(op_type, opset_of(op_type)), np.random.default_rng(0)
    count = max(schema.min_input, 2 * (op_type in having(Trait.BROADCASTS)))
    operands = []
    for at in range(count):
        types = schema.inputs[min(at, len(schema.inputs) - 1)].types
        name = next(name for name in ("float", "uint32", "bool") if f"tensor({name})" in types)
        values = random.uniform(0, 3, (5, 1 if at else 3))
        operands.append(values > 1 if name == "bool" else values.astype(name.replace("float", "float32")))
    model, whole = run(op_type, operands)
    _, part = run(op_type, [operand[3:0:-1] for operand in operands])
    np.testing.assert_allclose(part, whole[3:0:-1], rtol=1e-6)
    assert (whole.dtype == bool) == (op_type in having(Trait.PREDICATE))
    loaded = ir.from_proto(model)
    fact = Facts(loaded, Profile())[loaded.graph.outputs[0]]
    assert (fact.dtype.numpy(), fact.shape) == (whole.dtype, whole.shape)
