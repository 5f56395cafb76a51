"""A graph convolution: each node averages its neighbours' features. Nodes and edges are dynamic."""

import torch

NODES, EDGES = torch.export.Dim("nodes"), torch.export.Dim("edges")
DYNAMIC_SHAPES = {"features": {0: NODES}, "edge_index": {1: EDGES}}


class GraphConv(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(8, 16)

    def forward(self, features, edge_index):
        source, target = edge_index[0], edge_index[1]
        hidden = self.linear(features)
        messages = hidden[source]
        total = torch.zeros_like(hidden).scatter_add(0, target[:, None].expand_as(messages), messages)
        degree = torch.zeros_like(hidden[:, 0]).scatter_add(0, target, torch.ones_like(messages[:, 0]))
        return torch.relu(total / degree.clamp(min=1)[:, None])


def example():
    return GraphConv(), (torch.randn(50, 8), torch.randint(50, (2, 300)))
