"""What the builder makes of large scatters, by its log. These are counts, not times."""

import math

import onnx_ir as ir
import pytest

import trtscatter
from tests.support.graphs import count_nodes, histogram
from tests.support.grid import by_grid
from tests.support.plan_cost import PlanCost, plan_cost
from tests.support.workloads import LARGE, graph_layers
from trtscatter.analysis.facts import Facts
from trtscatter.profiles.profile import Profile

# Kernels, MB moved and MB of scratch, in the order of `LARGE`.
LIMITS = [(48, 600, 64), (50, 7500, 700), (50, 2400, 250), (50, 3500, 700), (80, 1500, 200), (50, 1500, 300)]


@pytest.mark.parametrize(("title", "limits"), [*zip(LARGE, LIMITS, strict=True)], ids=list(LARGE))
@pytest.mark.one_in(6)
def test_a_large_scatter_stays_within_its_counts(title, limits):
    counted = plan_cost(LARGE[title].fixed(), LARGE[title].largest)
    allowed = PlanCost(*limits, longest_scan=16_384)
    assert all(0 < count <= limit for count, limit in zip(counted, allowed, strict=True)), counted


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "scratch_mb"), [pytest.param("gcn", 296, marks=pytest.mark.full_grid), ("bev_pool", 532)]
)
@pytest.mark.full_grid
def test_a_whole_model_stays_within_its_scratch_memory(name, scratch_mb):
    counted = plan_cost(*getattr(pytest.importorskip("tests.support.torch_workloads"), name)())
    assert 0 < counted.scratch_mb <= scratch_mb
    assert counted.longest_scan <= 16_384


def test_a_sorted_index_needs_no_scan_and_few_kernels():
    workload = next(iter(LARGE.values()))
    counted = plan_cost(workload.fixed(sorted_inputs="index"), workload.largest)
    assert counted.longest_scan == 0
    assert 0 < counted.kernels <= 16
    assert counted.scratch_mb <= 32


def test_layers_share_one_sort_and_one_search():
    one, many = (graph_layers(layers, 1_000_000, 64, 100_000).fixed() for layers in (1, by_grid(4, 16)))
    for op_type in ("CumSum", "ScatterElements", "Less"):
        assert count_nodes(many, op_type) == count_nodes(one, op_type) > 0


def test_compare_leaves_no_long_reduction():
    report = trtscatter.fix(histogram(4, 3_000_000), target="rtx", verify=False)
    assert [rewrite.lowering for rewrite in report.rewrites] == ["compare"]
    model = ir.from_proto(report.fixed_model)
    facts = Facts(model, Profile())
    reductions = [node for node in model.graph if node.op_type.startswith("Reduce")]
    pairs = [[math.prod(facts[value].shape) for value in (n.inputs[0], n.outputs[0])] for n in reductions]
    assert 1 < max(before // after for before, after in pairs) <= 1024
