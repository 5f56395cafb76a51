"""4,096 values summed into 20 bins."""

import torch


class Histogram(torch.nn.Module):
    def forward(self, index, weights):
        return torch.zeros(1, 20).scatter_add(1, index, weights)


def example():
    return Histogram(), (torch.randint(20, (1, 4096)), torch.rand(1, 4096))
