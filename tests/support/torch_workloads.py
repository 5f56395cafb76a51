"""Whole models at their real sizes, as `export` writes them."""

import runpy
import tempfile
from pathlib import Path

import onnx
import torch
import torch_geometric.nn as graph_nn

import trtscatter


class BevPool(torch.nn.Module):
    def forward(self, x, cells):
        is_inside = ((cells >= 0) & (cells < 360)).all(1)
        x, cells = x[is_inside], cells[is_inside]
        return x.new_zeros(360 * 360, 80).index_add_(0, cells[:, 0] * 360 + cells[:, 1], x)


class OnGraph(torch.nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers = layers

    def forward(self, x, edge_index):
        return self.layers(x, edge_index)


def bev_pool():
    points = torch.export.Dim("points", min=2, max=1_993_728)
    example = {"x": torch.randn(300, 80), "cells": torch.randint(-9, 400, (300, 2))}
    return _exported(BevPool(), example, {"x": {0: points}, "cells": {0: points}})


def gcn():
    return _on_graph(graph_nn.GCN(64, 64, 3, 16))


def gat():
    return _on_graph(graph_nn.GAT(64, 64, 2, 16, v2=True, heads=4))


def pna():
    scalers, degrees = ["identity", "amplification", "attenuation"], torch.tensor([1, 5, 9, 7, 3])
    aggregators = ["mean", "min", "max", "std"]
    return _on_graph(graph_nn.PNAConv(64, 64, aggregators, scalers, degrees, towers=2, divide_input=True))


def experts(form):
    """The example of docs/experts.md, in one of transformers' three forms."""
    module, (x,), options = runpy.run_path(str(Path(__file__).parents[2] / "models/experts.py"))["example"](
        form
    )
    return _exported(module, {"hidden_states": x}, options["dynamic_shapes"])


def _on_graph(layers):
    nodes, edges = (
        torch.export.Dim("nodes", min=2, max=100_000),
        torch.export.Dim("edges", min=2, max=1_000_000),
    )
    example = {"x": torch.randn(60, 64), "edge_index": torch.randint(60, (2, 300))}
    return _exported(OnGraph(layers), example, {"x": {0: nodes}, "edge_index": {1: edges}})


def _exported(module, example, dynamic):
    """The fixed model, and its largest shapes."""
    largest = {
        name: tuple(dynamic[name][axis].max if axis in dynamic[name] else n for axis, n in enumerate(x.shape))
        for name, x in example.items()
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        trtscatter.export(module.eval(), tuple(example.values()), path, target="rtx", dynamic_shapes=dynamic)
        return onnx.load(path), largest
