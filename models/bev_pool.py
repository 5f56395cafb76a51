"""Bird's-eye-view pooling: the features of 6,000 points summed into a 32 x 32 grid."""

import torch

SIDE = 32


class BevPool(torch.nn.Module):
    def forward(self, features, cells):
        grid = features.new_zeros(SIDE * SIDE, features.shape[1])
        grid = grid.index_add(0, cells[:, 0] * SIDE + cells[:, 1], features)
        return grid.view(SIDE, SIDE, -1).permute(2, 0, 1)


def example():
    return BevPool(), (torch.randn(6000, 16), torch.randint(SIDE, (6000, 2)))
