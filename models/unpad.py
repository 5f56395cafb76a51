"""Drops the padding of a batch. Its row offsets assume 16 tokens, not 12, so only a batch of one is right."""

import torch

BATCH = torch.export.Dim("batch")
DYNAMIC_SHAPES = {"hidden": {0: BATCH}, "kept": {0: BATCH}}
MAX_TOKENS = 16


class Unpad(torch.nn.Module):
    def forward(self, hidden, kept):
        rows = torch.arange(hidden.shape[0])[:, None] * MAX_TOKENS + kept
        return hidden.flatten(0, 1).index_select(0, rows.flatten())


def example():
    return Unpad(), (torch.randn(2, 12, 8), torch.arange(5).repeat(2, 1))


def faulty_inputs():
    return torch.randn(2, 12, 8), torch.tensor([[0, 1, 2, 3, 4], [0, 2, 5, 9, 11]])
