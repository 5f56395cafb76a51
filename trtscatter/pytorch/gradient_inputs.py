"""The inputs that a trace must make require a gradient.

Code that also runs under `torch.compile`, which cannot trace `requires_grad_`, leaves that call out while it
is traced. MACE does so for the positions that it takes its forces from.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

_GRAD = vars(torch._C.TensorBase)["grad"].__get__


def differentiated(function: Any, args: Any, kwargs: Any) -> list[Any]:
    """Return the tensors whose gradient a call asks for."""
    if function is torch.autograd.grad or function == _GRAD:
        asked = kwargs.get("inputs", args[function is torch.autograd.grad :][:1])
    else:
        asked = kwargs.get("inputs") if function in (torch.autograd.backward, torch.Tensor.backward) else None
    return [each for each in pytree.tree_leaves(asked) if torch.is_tensor(each)]


def inputs_behind(tensors: Sequence[Any], inputs: Sequence[Any], is_recording: bool) -> set[int]:
    """Return the places of the inputs to mark, so that these tensors require a gradient.

    A computed tensor may come from any float. It tells nothing unless autograd `is_recording`.
    """
    if not (lacking := {id(each) for each in tensors if not each.requires_grad}):
        return set()
    floats = {id(x): at for at, x in enumerate(inputs) if torch.is_tensor(x) and x.is_floating_point()}
    return {at for key, at in floats.items() if key in lacking or (is_recording and lacking - floats.keys())}
