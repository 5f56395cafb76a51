"""Analysis only reads, and runs once for each state of the graph."""

from collections import Counter

import numpy as np
import onnx_ir as ir
import pytest

import trtscatter
from tests.support.graphs import parse
from trtscatter.analysis.analysis import analyse
from trtscatter.analysis.facts import Facts
from trtscatter.errors import InternalError
from trtscatter.ir.dims import Expr
from trtscatter.options import Settings
from trtscatter.passes.base import PassResult, Preserved, WorkingCopy
from trtscatter.passes.manager import run_pass
from trtscatter.passes.padding import removal
from trtscatter.passes.pipeline import Phase, run_phase
from trtscatter.profiles.profile import Profile
from trtscatter.target import parse_target

GCN = """gcn (float[N,4] x, int64[E] source, int64[E,1] target) => (float[N,4] out)
    <float[4,4] w = {1,2,3,4,5,6,7,8,9,1,2,3,4,5,6,7}> {
    h = MatMul(x, w)
    messages = Gather(h, source)
    out = ScatterND<reduction="add">(x, target, messages) }"""
SHAPES = {"max_shapes": {"x": (50, 4), "source": (200,), "target": (200, 1)}}
MASKED = """masked (float[N,4] x, bool[N] mask) => (float[4] out) <int64[1] first = {0}> {
    found = NonZero(mask)
    at = Transpose(found)
    rows = GatherND(x, at)
    out = ReduceSum<keepdims=0>(rows, first) }"""


def state(model):
    return ir.to_proto(model).SerializeToString()


@pytest.fixture
def analysed(monkeypatch):
    """How often each graph was analysed, whatever its declarations."""
    counts, infer = Counter(), Facts.__init__

    def counting(self, model, *args, **kwargs):
        counts[tuple((node.name, node.op_type) for node in model.graph.all_nodes())] += 1
        infer(self, model, *args, **kwargs)

    monkeypatch.setattr(Facts, "__init__", counting)
    return counts


@pytest.mark.parametrize("has_inputs", [False, True])
def test_convert_analyses_the_original_and_the_fixed_model_once_each(analysed, tmp_path, has_inputs):
    pytest.importorskip("tensorrt_rtx")
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    inputs = [{"x": x, "source": np.array([0, 2, 1]), "target": np.array([[1], [1], [0]])}]
    options = {"inputs": inputs} if has_inputs else {}
    report = trtscatter.convert(parse(GCN), tmp_path / "gcn.engine", target="rtx", **SHAPES, **options)
    assert report.ok and report.rewrites and report.stage("fixed").status == "passed"
    assert list(analysed.values()) == [1, 1]


def test_a_mask_costs_check_one_analysis_and_fix_two_more(analysed):
    report = trtscatter.check(parse(MASKED), target="rtx", build=False)
    assert [finding.code for finding in report.findings] == ["TS120"]
    assert list(analysed.values()) == [1]
    analysed.clear()
    assert trtscatter.fix(parse(MASKED), target="rtx", verify=False).ok
    # The original, the padded graph, and the fixed one for the judge.
    assert list(analysed.values()) == [1, 1, 1]


def test_analysis_and_a_match_leave_the_graph_as_it_is():
    model = ir.from_proto(parse(MASKED))
    values = [*model.graph.inputs, *(value for node in model.graph for value in node.outputs)]
    before, readers = state(model), [value.uses() for value in values]
    plan = removal.match(analyse(model, Profile()), Settings(target=parse_target("rtx")))
    assert list(plan.selectors.values()) == [None]
    assert (state(model), [value.uses() for value in values]) == (before, readers)


def test_a_fork_measures_its_own_tensors_and_leaves_its_source_alone():
    model = ir.from_proto(parse(MASKED))
    source = WorkingCopy(model, model.clone(), Settings(target=parse_target("rtx")), Profile())
    before, fork = state(source.model), source.fork()
    shapes = [fork.analysis.facts[value].shape for node in fork.model.graph for value in node.outputs]
    symbols = {s for shape in shapes for size in shape if isinstance(size, Expr) for s in size.symbols}
    assert {symbol.recipe[1].graph for symbol in symbols} == {fork.model.graph}
    run_phase(Phase.LEGALISE, fork)
    assert [done.lowering for done in fork.rewrites] == ["mask"]
    assert (state(source.model), source.rewrites) == (before, [])


def test_the_graph_is_dumped_after_each_pass_that_changes_it(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTSCATTER_DUMP", str(tmp_path / "graphs"))
    trtscatter.fix(parse(GCN), target="rtx", verify=False)
    texts = {path.stem.partition("_")[2]: path.read_text() for path in sorted(tmp_path.glob("graphs/*"))}
    assert list(texts) == ["check_indices", "lower", "lower_checks", "match_ranks"]
    assert [("::ScatterND" in text, "::Check" in text) for text in texts.values()] == [
        (True, True),
        (False, True),
        (False, False),
        (False, False),
    ]


def fails(copy):
    raise AssertionError("a slip")


def reverses(copy):
    first = copy.model.graph[0]
    copy.model.graph.remove(first)
    copy.model.graph.append(first)
    return PassResult(preserved=Preserved.TYPES)


@pytest.mark.parametrize(
    ("step", "cause"), [(fails, "AssertionError: a slip"), (reverses, "node_messages reads 'h'")]
)
def test_a_faulty_pass_is_named(step, cause):
    model = ir.from_proto(parse(GCN))
    with pytest.raises(InternalError, match=f"in the pass {step.__name__}: {cause}"):
        run_pass(step, WorkingCopy(model, model.clone(), Settings(target=parse_target("rtx")), Profile()))
