"""The positions of transformers' multimodal rotary embedding (M-RoPE), in tensor operations.

Its models walk through a list of the token types in Python, which would fix the text's length and each
image's place. In all of them a text token moves the position on by one, and an image or a video has a pattern
of its own from the position at which it starts. So the model's own method is run once, on the images alone,
for those patterns. The graph then places them with a prefix sum.
"""

import inspect
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils import _pytree as pytree

from trtscatter.pytorch.values.following import Follower

_METHOD = "get_rope_index"
_IDS, _TYPES, _MASK = "input_ids", "mm_token_type_ids", "attention_mask"


def place_images_by_tensors(module: torch.nn.Module, follower: Follower) -> None:
    """Replace that method in each part of the module that has it. The caller must restore the attributes."""
    for part in module.modules():
        method = getattr(type(part), _METHOD, None)
        is_known = inspect.isfunction(method) and method.__module__.startswith("transformers.")
        if is_known and {_IDS, _TYPES, _MASK} <= inspect.signature(getattr(part, _METHOD)).parameters.keys():
            vars(part)[_METHOD] = _by_tensors(getattr(part, _METHOD), follower)


def _by_tensors(original: Callable[..., Any], follower: Follower) -> Callable[..., Any]:
    def positions(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(inspect.signature(original).parameters, args, strict=False)) | kwargs
        if not follower.is_in_forward or given.get(_TYPES) is None:
            return original(*args, **kwargs)
        ids, types, mask = given.pop(_IDS), given.pop(_TYPES).long(), given.pop(_MASK, None)
        grids = pytree.tree_map_only(torch.Tensor, lambda x: follower.frozen(x, torch.clone), given)
        is_kept = torch.ones_like(types, dtype=torch.bool) if mask is None else mask.bool()
        types = types * is_kept
        is_visual, is_first = types > 0, types != torch.nn.functional.pad(types[:, :-1], (1, 0))
        codes = follower.frozen((2 * types + is_first).flatten()[is_visual.flatten()], torch.Tensor.tolist)
        patterns = follower.untraced(partial(_patterns, original, codes, grids, ids.dtype, ids.device))
        offsets, steps = map(torch.ops.aten.lift_fresh_copy, patterns)

        # Row 0 of both tables is for text.
        rows = (is_visual.flatten().cumsum(0).view_as(types) * is_visual).clamp(0, len(codes))
        moves = steps[rows] * is_kept
        found = (moves.cumsum(1) - moves + offsets[:, rows]) * is_kept
        return found.to(offsets.dtype), (found.amax((0, 2)) + 1 - is_kept.sum(1)).unsqueeze(1)

    return positions


def _patterns(original: Callable[..., Any], codes: list[int], grids: Any, dtype: Any, device: Any) -> Any:
    """Return each visual token's offset from the start of its image, and how far it moves the position on.

    A code is twice the token's type, and one more for the first token of an image.
    """
    # One row of all the images, with a text token before each and after the last.
    types = [each for code in codes for each in [0] * (code % 2) + [code // 2]] + [0]
    row = torch.tensor([types], device=device)
    found = original(**{_IDS: torch.zeros_like(row, dtype=dtype), _TYPES: row}, **grids)[0][:, 0]
    offsets, steps = [torch.zeros_like(found[:, :1])], [torch.ones_like(found[0, :1])]
    for before, after in itertools.pairwise(at for at, kind in enumerate(types) if not kind):
        start = found[0, before] + 1
        offsets.append(found[:, before + 1 : after] - start)
        steps += [found.new_zeros(after - before - 2), (found[0, after] - start)[None]]
    return torch.cat(offsets, 1), torch.cat(steps)
