"""A mixture of experts from transformers: 32 experts, four to a token, for up to 2,048 tokens."""

import torch
from transformers import Qwen3MoeConfig
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeSparseMoeBlock


def example(form="grouped_mm"):
    torch.manual_seed(0)
    sizes = {"hidden_size": 256, "moe_intermediate_size": 128, "num_experts": 32, "num_experts_per_tok": 4}
    block = Qwen3MoeSparseMoeBlock(Qwen3MoeConfig(**sizes, experts_implementation=form))
    for weight in block.parameters():
        torch.nn.init.normal_(weight, std=0.1)
    shapes = {"hidden_states": {1: torch.export.Dim("tokens", max=2048)}}
    return block.eval(), (torch.randn(1, 12, 256),), {"dynamic_shapes": shapes}
