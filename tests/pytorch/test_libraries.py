"""Whole models from their own libraries' code, small and with random weights."""

import pytest
import torch
from torch.export import Dim

from tests.pytorch.journey import travel
from tests.support.grid import by_grid

pytestmark = pytest.mark.slow
mostly_dynamic = pytest.mark.parametrize(
    "dynamic", [pytest.param(False, marks=pytest.mark.full_grid), True], ids=["static", "dynamic"]
)


def graph(nodes, edges):
    """With some self-loops and repeated edges, and a last node that no edge reaches."""
    edge_index = torch.randint(nodes - 1, (2, edges))
    edge_index[1, ::5] = edge_index[0, ::5]
    edge_index[:, 1] = edge_index[:, 2]
    return {"x": torch.randn(nodes, 6), "edge_index": edge_index}


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize(("name", "options"), [("GCN", {}), ("GAT", {}), ("GraphSAGE", {"aggr": "max"})])
@pytest.mark.in_turn("dynamic")
@pytest.mark.one_in(3)
def test_pytorch_geometric(name, options, dynamic, path):
    models = pytest.importorskip("torch_geometric.nn.models")
    module = getattr(models, name)(6, 8, num_layers=2, out_channels=3, **options).eval()
    fresh = [graph(30, 100), graph(7, 12)] if dynamic else [graph(12, 40), graph(12, 40)]
    # A bound on the sizes keeps each sort short.
    nodes, edges = (Dim(axis, max=by_grid(most, None)) for axis, most in [("nodes", 60), ("edges", 1000)])
    shapes = {"x": {0: nodes}, "edge_index": {1: edges}} if dynamic else None
    travel(module, graph(12, 40), fresh, path, dynamic_shapes=shapes)


def question_and_table(batch=2, length=20):
    types = torch.zeros(batch, length, 7, dtype=torch.int64)
    start = int(torch.randint(3, 7, ()))
    types[:, start:, 0] = 1
    types[:, start:, 1] = torch.randint(1, 4, (batch, length - start))
    types[:, start:, 2] = torch.randint(0, 5, (batch, length - start))
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[0, -2:] = 0
    return {"input_ids": torch.randint(50, (batch, length)), "attention_mask": mask, "token_type_ids": types}


@mostly_dynamic
@pytest.mark.full_grid
def test_tapas_for_question_answering(dynamic, path):
    transformers = pytest.importorskip("transformers")
    config = transformers.TapasConfig(
        vocab_size=50,
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        num_aggregation_labels=4,
        initializer_range=0.5,
    )
    module = transformers.TapasForQuestionAnswering(config).eval()
    torch.nn.init.normal_(module.output_weights)
    torch.nn.init.normal_(module.column_output_weights)
    example = question_and_table()
    fresh = [question_and_table(2, length) for length in ((14, 31) if dynamic else (20, 20))]
    shapes = {name: {1: Dim.DYNAMIC} for name in example} if dynamic else None
    travel(module, example, fresh, path, dynamic_shapes=shapes, strictly=False)


def prompt_and_images(length=12):
    ids = torch.randint(2, 49, (2, length))
    for row in ids:
        start = int(torch.randint(length - 4, ()))
        row[start : start + 4] = 49
    return {"input_ids": ids, "pixel_values": torch.randn(2, 3, 8, 8), "attention_mask": torch.ones_like(ids)}


@mostly_dynamic
@pytest.mark.full_grid
def test_llava(dynamic, path):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(image_size=8, patch_size=4, **sizes),
        text_config=transformers.LlamaConfig(vocab_size=50, initializer_range=0.3, **sizes),
        image_token_index=49,
        image_seq_length=4,
    )
    module = transformers.LlavaForConditionalGeneration(config).eval()
    fresh = [prompt_and_images(length) for length in ((7, 25) if dynamic else (12, 12))]
    tokens = {1: Dim.DYNAMIC}
    shapes = {"input_ids": tokens, "attention_mask": tokens}
    travel(
        module,
        prompt_and_images(),
        fresh,
        path,
        {"use_cache": False},
        dynamic_shapes=shapes if dynamic else None,
        strictly=False,
    )


class TokenMerging(torch.nn.Module):
    """Attention, then the most similar even tokens are averaged into odd ones, and spread out again."""

    def __init__(self, width=8, merged=3):
        super().__init__()
        self.attention = torch.nn.MultiheadAttention(width, 2, batch_first=True)
        self.mlp = torch.nn.Linear(width, width)
        self.merged = merged

    def forward(self, tokens):
        x = tokens + self.attention(tokens, tokens, tokens, need_weights=False)[0]
        unit = x / x.norm(dim=-1, keepdim=True)
        similarity, partner = (unit[:, ::2] @ unit[:, 1::2].transpose(1, 2)).max(-1)
        order = similarity.argsort(-1, descending=True)[..., None]
        kept, leaving = order[:, self.merged :], order[:, : self.merged]
        homes = partner[..., None].gather(1, leaving)

        def wide(index):
            return index.expand(-1, -1, x.shape[-1])

        even, odd = x[:, ::2], x[:, 1::2]
        odd = self.mlp(odd.scatter_reduce(1, wide(homes), even.gather(1, wide(leaving)), "mean"))
        result = torch.zeros_like(x)
        result[:, 1::2] = odd
        result.scatter_(1, wide(2 * kept), self.mlp(even.gather(1, wide(kept))))
        return result.scatter_(1, wide(2 * leaving), odd.gather(1, wide(homes)))


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.one_in(2)
def test_token_merging(dynamic, path):
    fresh = [{"tokens": torch.randn(batch, 16, 8)} for batch in ((1, 5) if dynamic else (2, 2))]
    shapes = {"tokens": {0: Dim("batch")}} if dynamic else None
    travel(TokenMerging().eval(), {"tokens": torch.randn(2, 16, 8)}, fresh, path, dynamic_shapes=shapes)
