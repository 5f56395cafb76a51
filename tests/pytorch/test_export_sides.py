"""Modules that ask whether they are being exported."""

import pytest
import torch
from torch.onnx import is_in_onnx_export

import trtscatter
from tests.pytorch.journey import assert_equals_eager, module_of

QUESTIONS = {
    "imported by name": lambda: is_in_onnx_export(),
    "exporting": lambda: torch.compiler.is_exporting(),
    "compiling": lambda: torch._dynamo.is_compiling(),
}
POSITIVE = torch.linspace(0.1, 0.9, 8)


@pytest.mark.parametrize("question", QUESTIONS.values(), ids=QUESTIONS)
def test_sides_that_agree_only_on_the_example_are_refused(tmp_path, question):
    module = module_of(lambda x: x * 2 if question() else x.clamp(min=0) * 2)
    with pytest.raises(trtscatter.ExportError, match=r"TS607.*test_export_sides\.py:\d+ does something else"):
        trtscatter.export(module, POSITIVE, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
    assert not question()


def test_a_limit_far_from_the_example_is_found_unless_a_stated_range_excludes_it(tmp_path):
    module = module_of(lambda x: x + 1 if is_in_onnx_export() else x.clamp(max=20) + 1)
    with pytest.raises(trtscatter.ExportError, match="TS607"):
        trtscatter.export(module, POSITIVE, tmp_path / "model.onnx")
    trtscatter.export(module, POSITIVE, tmp_path / "model.onnx", val_range={"x": (0, 1)})


def test_two_ways_to_one_result_pass_also_where_generated_values_tie(tmp_path):
    def forward(x, keys):
        active = x * x.sigmoid() if is_in_onnx_export() else torch.nn.functional.silu(x)
        return active[keys.topk(3).indices]

    module, path = module_of(forward), tmp_path / "model.onnx"
    trtscatter.export(module, (POSITIVE, torch.arange(8)), path)
    assert_equals_eager(path, module, {"x": -POSITIVE, "keys": torch.arange(8).flip(0)})


def test_two_ways_to_attend_pass_unless_one_forgets_the_mask(tmp_path):
    def attention(hidden):
        def forward(x, mask):
            if is_in_onnx_export():
                return (x @ x.mT / 2).masked_fill(~mask, hidden).softmax(-1) @ x
            return torch.nn.functional.scaled_dot_product_attention(x, x, x, mask)

        return module_of(forward)

    x, everything = POSITIVE.repeat(2).view(1, 4, 4), torch.ones(1, 4, 4, dtype=torch.bool)
    trtscatter.export(module := attention(-torch.inf), (x, everything), path := tmp_path / "model.onnx")
    assert_equals_eager(path, module, {"x": -x, "mask": everything.tril()})
    with pytest.raises(trtscatter.ExportError, match="TS607"):
        trtscatter.export(attention(0), (x, everything), path)
