"""A pillar encoder: the points in range are grouped by cell, and each occupied cell gets their maximum."""

import torch

SIDE, CELL = 512, 0.2


class Pillars(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 32)

    def forward(self, points):
        place = (points[:, :2] / CELL).floor().long() + SIDE // 2
        in_range = ((place >= 0) & (place < SIDE)).all(1)
        points, place = points[in_range], place[in_range]
        cells, pillar = torch.unique(place[:, 0] * SIDE + place[:, 1], return_inverse=True)
        features = points.new_zeros(len(cells), 32).index_reduce(
            0, pillar, self.linear(points).relu(), "amax"
        )
        return {"cells": cells, "features": features}


def example():
    torch.manual_seed(0)
    shapes = {"points": {0: torch.export.Dim("points", max=200_000)}}
    return Pillars().eval(), (torch.randn(5000, 4) * 30,), {"dynamic_shapes": shapes}
