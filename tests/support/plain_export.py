"""PyTorch's own exporters, with none of trtscatter's translations."""

import warnings


def plain_export(*arguments, **options):
    """Call `torch.onnx.export` quietly. Its tables are built once: that takes longer than a small export."""
    import torch

    from trtscatter.pytorch.registry import reusing_registry

    with warnings.catch_warnings(), reusing_registry():
        warnings.simplefilter("ignore")
        return torch.onnx.export(*arguments, **{"verbose": False, **options})
