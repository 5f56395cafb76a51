"""Nodes share a fact only if they compute the same."""

import onnx_ir as ir

from tests.support.graphs import parse
from trtscatter.analysis.facts import Facts
from trtscatter.profiles.profile import Profile


def facts_by_name(body):
    model = ir.from_proto(parse(f"g (float[N,3] x, int64[1] k) => (float[N,3] y) {{ y = Neg(x)  {body} }}"))
    facts = Facts(model, Profile())
    return {value.name: facts[value] for node in model.graph for value in node.outputs}


def test_the_sizes_of_equal_shapes_are_worked_out_once():
    facts = facts_by_name("a = Shape(x)  b = Shape(y)  c = Add(a, a)  d = Add(b, b)")
    assert facts["c"] is facts["d"] and repr(facts["d"].elements.tolist()) == "[2*N, 6]"


def test_attributes_tell_nodes_apart():
    facts = facts_by_name("""a = Shape<end=1>(x)  b = Shape<start=1>(x)
        c = ConstantOfShape<value=int64[1]{1}>(a)  d = ConstantOfShape<value=int64[1]{2}>(a)""")
    assert (facts["b"].ints(), facts["c"].uniform, facts["d"].uniform) == ([3], 1, 2)


def test_an_unknown_value_is_named_after_its_own_tensor():
    facts = facts_by_name("n = Shape<end=1>(x)  c = Div(k, n)  d = Div(k, n)")
    (symbol,) = facts["d"].elements.item().symbols
    assert symbol.recipe[1].name == "d"
