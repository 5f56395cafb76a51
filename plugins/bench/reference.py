"""What PyTorch says a scatter gives."""

import torch

TORCH_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}


def expected_scatter(
    data: torch.Tensor,
    index: torch.Tensor,
    updates: torch.Tensor,
    reduction: str,
    axis: int = 0,
    include_self: bool = True,
) -> tuple[torch.Tensor, int]:
    """The output and the count of bad indices. Floats reduce in float64. Overwrite needs the CPU's order."""
    bins = data.shape[axis]
    index = index.long()
    bad = (index < -bins) | (index >= bins)
    # PyTorch takes neither negative nor bad indices: wrap the first, and send the others to a spare bin.
    index = torch.where(bad, bins, torch.where(index < 0, index + bins, index))
    # Not a view: PyTorch's CPU shortcut for an expanded index misplaces rows narrower than the data's.
    index = index.expand(updates.shape).contiguous()
    wide = torch.float64 if data.is_floating_point() else data.dtype
    spare = data.new_zeros((*data.shape[:axis], 1, *data.shape[axis + 1 :]))
    padded = torch.cat([data, spare], axis).to(wide)
    if reduction == "overwrite":
        padded.scatter_(axis, index, updates.to(wide))
    else:
        padded.scatter_reduce_(
            axis, index, updates.to(wide), TORCH_REDUCTIONS[reduction], include_self=include_self
        )
    output = padded.narrow(axis, 0, bins)
    return (output.float().to(data.dtype) if data.is_floating_point() else output), int(bad.sum())


def expected_order(index: torch.Tensor, bins: int) -> tuple[torch.Tensor, torch.Tensor]:
    index = index.long()
    wrapped = torch.where((index < -bins) | (index >= bins), bins, index + bins * (index < 0))
    sorted_index, order = wrapped.sort(stable=True)
    return sorted_index.int(), order.int()


def expected_messages(
    data: torch.Tensor,
    index: torch.Tensor,
    rows: torch.Tensor,
    sources: torch.Tensor,
    weights: torch.Tensor,
    reduction: str,
    include_self: bool = True,
) -> torch.Tensor:
    """A bad source reads zeros. Messages are float32, whatever the type of the rows."""
    count, width = rows.shape
    sources = sources.long()
    sources = torch.where((sources < -count) | (sources >= count), count, sources + count * (sources < 0))
    gathered = torch.cat([rows, rows.new_zeros(1, width)])[sources].float()
    messages = gathered * weights.float().repeat_interleave(width // weights.shape[1], 1)
    return expected_scatter(data, index[:, None], messages, reduction, 0, include_self)[0]
