"""torchvision's MultiScaleRoIAlign, of which each region is pooled once."""

import numpy as np
import onnx
import pytest

from tests.operations.checking import exported, repaired, torch
from tests.pytorch.journey import travel
from tests.support.graphs import count_nodes
from tests.support.judges import run_strictly
from tests.support.oracle import assert_close

ops = pytest.importorskip("torchvision.ops", reason="torchvision is not installed")


class Head(torch.nn.Module):
    def __init__(self, ratio):
        super().__init__()
        self.pool = ops.MultiScaleRoIAlign(["a", "b", "c"], 3, ratio, canonical_scale=32, canonical_level=3)

    def forward(self, a, b, c, boxes):
        proposals = boxes[boxes[:, 2] > 9][:20]
        return self.pool({"a": a, "b": b, "c": c}, [proposals], [(64, 96)]).sum(0)


def pyramid(count, largest=90.0):
    random = torch.Generator().manual_seed(count)
    maps = {name: torch.randn(2, 3, 16 >> at, 24 >> at, generator=random) for at, name in enumerate("abc")}
    corner, size = torch.rand(2, count, 2, generator=random)
    boxes = torch.cat([corner * 40, corner * 40 + size * largest], 1)
    boxes[0, 2:] = boxes[0, :2]
    return maps | {"boxes": boxes}


@pytest.mark.full_grid
def test_a_module_pools_each_region_once(tmp_path):
    fresh, path = [pyramid(30, largest=size) for size in (120, 4)], tmp_path / "net.onnx"
    travel(Head(ratio=0).eval(), pyramid(30), fresh, path)
    assert count_nodes(onnx.load(path), "Loop") == 1


def test_torchscripts_file_pools_each_region_once():
    pool = Head(ratio=0).pool

    def function(a, b, c, boxes):
        return pool({"a": a, "b": b, "c": c}, [boxes], [(64, 96)])

    traced, fresh = ({name: x.numpy() for name, x in pyramid(n).items()} for n in (9, 9))
    fixed = repaired(exported(function, traced, dynamo=False, opset=17))
    assert count_nodes(fixed, "Loop") == 1
    fresh["boxes"] = fresh["boxes"][::-1] * np.float32(0.7)
    assert_close(run_strictly(fixed, fresh)[0], function(*map(torch.tensor, fresh.values())).numpy())


@pytest.mark.full_grid
def test_levels_may_overlap_leave_rows_out_and_pool_differently():
    def function(a, b, rois, start):
        result, side = start.clone(), rois[:, 3] - rois[:, 1]
        for features, mask, ratio in ((b, side > 9, 1), (a, side > 30, 0), (b, side > 50, 0)):
            rows = torch.where(mask)[0]
            result[rows] = ops.roi_align(features, rois[rows], 2, features.shape[2] / 64, ratio)
        return result

    given = pyramid(30)
    rois = torch.cat([torch.arange(30)[:, None] % 2, given["boxes"]], 1)
    tensors = {"a": given["a"], "b": given["b"], "rois": rois, "start": torch.rand(30, 3, 2, 2)}
    arrays = {name: x.numpy() for name, x in tensors.items()}
    fixed = repaired(exported(function, arrays, dynamo=True))
    assert count_nodes(fixed, "Loop") == 1
    assert_close(run_strictly(fixed, arrays)[0], function(*tensors.values()).numpy())
