"""Large scatters, as graph networks and BEV pooling write them, with the shapes that they are made for."""

from typing import NamedTuple

import onnx

import trtscatter
from tests.support.graphs import parse


class Workload(NamedTuple):
    model: onnx.ModelProto
    largest: dict

    def fixed(self, **options):
        options = {"target": "rtx", "verify": False, **options}
        return trtscatter.fix(self.model, max_shapes=self.largest, **options).fixed_model


def rows_into_bins(reduction, rows, width, bins):
    model = parse(f"""g (float[B,{width}] data, int64[N] index, float[N,{width}] updates)
        => (float[B,{width}] out) <int64[1] last = {{1}}> {{
        column = Unsqueeze(index, last)
        shape = Shape(updates)
        expanded = Expand(column, shape)
        out = ScatterElements<axis=0, reduction="{reduction}">(data, expanded, updates) }}""")
    return Workload(model, {"data": (bins, width), "index": (rows,), "updates": (rows, width)})


def graph_layers(layers, edges, width, nodes):
    """Each sums `x[source] * weight` into the targets."""
    steps = "".join(
        f"""rows{i} = Gather(x{i}, source)
        messages{i} = Mul(rows{i}, weights)
        shape{i} = Shape(messages{i})
        expanded{i} = Expand(column, shape{i})
        x{i + 1} = ScatterElements<axis=0, reduction="add">(zeros, expanded{i}, messages{i})
        """
        for i in range(layers)
    )
    model = parse(f"""g (float[N,{width}] x0, int64[E] source, int64[E] target, float[E] weight)
        => (float[N,{width}] x{layers}) <int64[1] last = {{1}}> {{
        column = Unsqueeze(target, last)
        weights = Unsqueeze(weight, last)
        size = Shape(x0)
        zeros = ConstantOfShape(size)
        {steps} }}""")
    return Workload(model, {"x0": (nodes, width), **dict.fromkeys(("source", "target", "weight"), (edges,))})


def lifted_frustum(cameras, depths, pixels, width, bins):
    """The outer product of depth and features, pooled into a grid."""
    model = parse(f"""g (float[C,{depths},{pixels},1] depth, float[C,1,{pixels},{width}] features,
        int64[C,{depths},{pixels}] cell) => (float[{bins},{width}] out)
        <int64[2] rows = {{-1, {width}}}, int64[2] column = {{-1, 1}}, int64[2] grid = {{{bins}, {width}}}> {{
        lifted = Mul(depth, features)
        points = Reshape(lifted, rows)
        index = Reshape(cell, column)
        zeros = ConstantOfShape(grid)
        out = ScatterND<reduction="add">(zeros, index, points) }}""")
    frustum = (cameras, depths, pixels)
    return Workload(model, {"depth": (*frustum, 1), "features": (cameras, 1, pixels, width), "cell": frustum})


LARGE = {
    "Sum, 1M rows of 16 into 100,000": rows_into_bins("add", 1_000_000, 16, 100_000),
    "Sum, 4M rows of 128 into 200,000": rows_into_bins("add", 4_000_000, 128, 200_000),
    "Max, 2M rows of 64 into 30,000": rows_into_bins("max", 2_000_000, 64, 30_000),
    "`x[source] * weight` summed, 4M edges of 128, 200,000 nodes": graph_layers(1, 4_000_000, 128, 200_000),
    "Three such layers on one graph, 1M edges of 64, 100,000 nodes": graph_layers(3, 1_000_000, 64, 100_000),
    "Depth times features, 2M points of 80 into 129,600": lifted_frustum(6, 118, 2816, 80, 129_600),
}
