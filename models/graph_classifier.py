"""PyTorch Geometric's GCN with a mean over each graph. Nodes, edges and the number of graphs are dynamic."""

import torch
from torch_geometric.nn import GCN, global_mean_pool

NODES, EDGES = torch.export.Dim("nodes", max=100_000), torch.export.Dim("edges", max=1_000_000)


class GraphClassifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = GCN(16, 64, num_layers=2, out_channels=10)

    def forward(self, x, edge_index, batch):
        return global_mean_pool(self.layers(x, edge_index), batch)


def example():
    torch.manual_seed(0)
    inputs = (torch.randn(60, 16), torch.randint(60, (2, 300)), torch.arange(60) // 15)
    shapes = {"x": {0: NODES}, "edge_index": {1: EDGES}, "batch": {0: NODES}}
    return GraphClassifier().eval(), inputs, {"dynamic_shapes": shapes}
