"""Each operator builds at full size, and within its counts. These are no times."""

import pytest

from tests.support.operator_workloads import OPERATORS
from tests.support.plan_cost import PlanCost, plan_cost

# Kernels, MB moved and MB of scratch.
LIMITS = {
    "Sort of 1M float32": (60, 600, 64),
    "Sort of 8 rows of 128,000 float32": (60, 600, 64),
    "Sort of what a mask selects from 1M float32": (70, 700, 64),
    "Unique of 1M int64, all outputs": (120, 1200, 64),
    "MaxPool 2x2 with indices, of 8x64x360x480": (3, 800, 64),
    "MaxUnpool 2x2, to the same": (8, 2800, 800),
    "Spatial hash of 1M points: two xors and a mask": (3, 64, 16),
    "16,384 weighted bags of 1M words, table of 100,000x64": (16, 200, 64),
    "RoiAlign of the same, adaptive": (24, 500, 140),
    "RoiAlign from four levels of up to 200x272, two samples a side": (14, 500, 160),
    "DeformConv 3x3 with a mask, of 8x64x64x64": (18, 340, 130),
    "Col2Im 7x7, stride 3, to 16x40x60x108": (3, 180, 24),
}


@pytest.mark.parametrize("title", LIMITS)
@pytest.mark.one_in(3)
def test_an_operator_stays_within_its_counts(title):
    workload = OPERATORS[title]
    counted = plan_cost(workload.fixed(pad_outputs=True), workload.largest)
    allowed = PlanCost(*LIMITS[title], longest_scan=16_384)
    assert counted.kernels > 0
    assert all(count <= limit for count, limit in zip(counted, allowed, strict=True)), counted
