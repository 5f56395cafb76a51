"""A small PyTorch function for each kind of case in the corpus, and its export in the corpus's layout."""

import json

import numpy as np

from tests.support.judges import rtx_refusal
from tests.support.plain_export import plain_export

_ROWS, _OTHER_ROWS, _BINS = 12, 29, 5
_NAMES = ["x", "index"]
PROFILE = {
    "x": {"min": [2, 4], "opt": [_ROWS, 4], "max": [64, 4]},
    "index": {"min": [2], "opt": [_ROWS], "max": [64]},
}


def _bins(x):
    return x.new_zeros(_BINS, 4)


def _wide(index):
    return index[:, None].expand(-1, 4)


def _masked_sum(x, index):
    keep = x[:, 0] > 0
    return _bins(x).index_add(0, index[keep], x[keep])


def _long_sort(x, index):
    return x.new_ones(1, 4000).cumsum(1).sin().mul(x[0, 0]).topk(3900).values[:, index]


# By name: the kind, whether dynamo exports it, and the function.
MODELS = {
    "lookup": ("builds", False, lambda x, index: (x.sum(0) + _bins(x).add(1).cumsum(0))[index]),
    "overwrite": ("duplicates", False, lambda x, index: _bins(x).scatter(0, _wide(index), x)),
    "sum": ("repairable", False, lambda x, index: _bins(x).scatter_add(0, _wide(index), x)),
    "masked_sum": ("nonzero", True, _masked_sum),
    "lost_sum": (
        "miscompiled",
        False,
        lambda x, index: (_bins(x) + 1).index_put((index,), x, accumulate=True),
    ),
    "wrapped_max": (
        "unrunnable",
        False,
        lambda x, index: _bins(x).scatter_reduce(0, _wide(index), x, "amax"),
    ),
    "long_sort": ("foreign", False, _long_sort),
}


def export(name, folder):
    import onnx
    import torch

    class Module(torch.nn.Module):
        def forward(self, x, index):
            return function(x, index)

    kind, by_dynamo, function = MODELS[name]
    generator = torch.Generator().manual_seed(0)
    sets = [
        (torch.randn(rows, 4, generator=generator), torch.randint(_BINS, (rows,), generator=generator))
        for rows in (_ROWS, _OTHER_ROWS)
    ]
    for suffix, inputs in zip(("", "2"), sets, strict=True):
        np.savez(folder / f"inputs{suffix}.npz", **dict(zip(_NAMES, inputs, strict=True)))
        np.savez(folder / f"expected{suffix}.npz", y=function(*inputs))
    options = (
        {"dynamic_shapes": [{0: torch.export.Dim("rows")}] * 2, "external_data": False}
        if by_dynamo
        else {"dynamic_axes": {name: {0: "rows"} for name in _NAMES}}
    )
    names = {"input_names": _NAMES, "output_names": ["y"]}
    path = folder / "model.onnx"
    plain_export(Module().eval(), sets[0], path, dynamo=by_dynamo, opset_version=20, **names, **options)
    said = rtx_refusal(onnx.load(path), {name: list(shapes.values()) for name, shapes in PROFILE.items()})
    (folder / "case.json").write_text(
        json.dumps({"kind": kind, "profile": PROFILE, "tensorrt_rtx_error": said})
    )
