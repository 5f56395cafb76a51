"""Text and image tokens, joined and reordered. The saved `order` was built for 12 image tokens, not 10."""

import torch


class TokenReorder(torch.nn.Module):
    def forward(self, text, image, order):
        index = order[:, :, None].expand(-1, -1, text.shape[2])
        return torch.gather(torch.cat([text, image], 1), 1, index)


def _inputs(image_tokens_in_mind):
    order = torch.stack([torch.randperm(6 + image_tokens_in_mind)[:14] for _ in range(2)])
    return torch.randn(2, 6, 4), torch.randn(2, 10, 4), order


def example():
    return TokenReorder(), _inputs(10)


def faulty_inputs():
    return _inputs(12)
