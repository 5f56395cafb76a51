"""Each form of a mixture of experts becomes a grouped product, right for experts that the example misses."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import onnx
import pytest
import torch
import torch.nn.functional as F

import trtscatter
from tests.pytorch import expert_loops as loops
from tests.pytorch.expert_loops import Mixture, tokens
from tests.pytorch.journey import assert_equals_eager, codes, is_flagged, module_of, travel
from tests.support.plan_cost import plan_cost
from trtscatter.cli.main import main

ROOT = Path(__file__).parents[2]


def rarely(*cases):
    return [pytest.param(case, marks=pytest.mark.full_grid) for case in cases]


def lowerings(report):
    return [rewrite.lowering for rewrite in report.rewrites]


def travelled(form, path):
    """Export on tokens that never choose the second expert."""
    fresh = [{"x": x} for x in (tokens(40), tokens(9, never=0), tokens(1), -tokens(5).abs())]
    return travel(Mixture(form).eval(), {"x": tokens(6, never=1)}, fresh, path, max_shapes={"x": [40, 8]})


@pytest.mark.parametrize(
    "form",
    [
        loops.past_the_last_expert,
        *rarely(loops.updated_twice, loops.over_the_hits),
        *rarely(loops.over_unique, loops.over_unique_of_unknown_range, loops.over_unique_after_a_write),
        *rarely(
            loops.updated_in_place, loops.skipping_empty_experts, loops.by_dense_gates, loops.overwritten
        ),
        *rarely(
            loops.for_each_choice, loops.by_flat_positions, loops.sorted_and_split, loops.on_masked_tokens
        ),
    ],
)
def test_a_loop_is_rolled_up(form, path):
    report = travelled(form, path)
    assert "experts" in lowerings(report) and "TS613" not in codes(report)
    assert lowerings(report).count("mask") == (form is loops.on_masked_tokens)


@pytest.mark.parametrize("form", rarely(loops.mixing_rows, loops.by_a_threshold))
def test_what_cannot_be_merged_stays_right(form, path):
    assert lowerings(travelled(form, path)).count("mask") == loops.EXPERTS


@pytest.mark.full_grid
def test_a_loop_that_depends_on_the_hits_is_checked(path):
    module = Mixture(loops.counting_the_hits).eval()
    trtscatter.export(module, (tokens(9, never=1),), path, target="rtx")
    assert_equals_eager(path, module, {"x": tokens(9, never=0)})
    assert is_flagged(path, x=torch.eye(9, loops.WIDTH) - torch.eye(9, loops.WIDTH).roll(1, 1))


def test_grouped_mm_in_each_layout(path):
    def forward(rows, matrices, ends):
        def product(left, right):
            return F.grouped_mm(left, right, offs=ends)

        return product(rows, matrices), product(matrices, rows.T), product(rows.T, rows)

    def inputs(*ends):
        return {
            "rows": torch.randn(12, 4),
            "matrices": torch.randn(3, 4, 4),
            "ends": torch.tensor(ends).int(),
        }

    fresh = [inputs(0, 0, 12), inputs(12, 12, 12), inputs(4, 8, 12)]
    travel(module_of(forward), inputs(4, 4, 12), fresh, path)
    assert is_flagged(path, **inputs(8, 4, 12))


def test_a_module_may_be_converted_in_forward(path):
    class Router(torch.nn.Linear):
        def forward(self, x):
            return F.linear(x, self.to(torch.float32).weight, self.float().bias)

    travel(Router(4, 3).eval(), {"x": torch.randn(2, 4)}, [{"x": torch.randn(2, 4)}], path)


@pytest.mark.full_grid
@pytest.mark.parametrize("form", ["grouped_mm", "batched_mm", "eager"])
def test_transformers_with_biases(form, path):
    library = pytest.importorskip("transformers.models.gpt_oss.modeling_gpt_oss")
    sizes = {"hidden_size": 48, "intermediate_size": 48, "num_local_experts": 3, "num_experts_per_tok": 2}
    block = library.GptOssMLP(library.GptOssConfig(**sizes, experts_implementation=form)).eval()
    for weight in block.parameters():
        torch.nn.init.normal_(weight, std=0.1)
    example, *fresh = ({"hidden_states": torch.randn(1, count, 48)} for count in (2, 1, 50))
    report = travel(block, example, fresh, path, max_shapes={"hidden_states": [1, 1024, 48]})
    assert lowerings(report).count("experts") == 2


@pytest.mark.slow
def test_the_example_of_the_docs(tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    pytest.importorskip("tensorrt_rtx", reason="tensorrt-rtx has no wheel for this platform")
    (tmp_path / "models").symlink_to(ROOT / "models")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    for command in re.findall(r"^trtscatter (.*)$", (ROOT / "docs/experts.md").read_text(), re.M):
        assert main(shlex.split(command)) == 0
    assert Path("experts.engine").stat().st_size > 0
    module = runpy.run_path("models/experts.py")["example"]()[0]
    for x in (torch.randn(1, 300, 256), torch.randn(1, 1, 256).repeat(1, 300, 1)):
        assert_equals_eager("experts.onnx", module, {"hidden_states": x})
    assert Path("experts.onnx").stat().st_size < 1.1 * sum(weight.nbytes for weight in module.parameters())
    assert plan_cost(onnx.load("experts.onnx"), {"hidden_states": (1, 2048, 256)}).scratch_mb < 80
