"""The ways in which people write a loop over experts. Each takes the module and tokens, and routes them."""

import torch
import torch.nn.functional as F
from torch import nn

EXPERTS, CHOICES, WIDTH = 3, 2, 8


class Mixture(nn.Module):
    """The first columns of a token are its scores, so a test can choose the routing."""

    def __init__(self, form):
        super().__init__()
        self.form = form
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(WIDTH, 4), nn.LayerNorm(4), nn.GELU(), nn.Linear(4, WIDTH))
            for _ in range(EXPERTS)
        )
        self.stack, self.scales = (nn.Parameter(torch.randn(EXPERTS, *[WIDTH] * n)) for n in (2, 1))
        for weight in self.parameters():
            nn.init.normal_(weight, std=0.5)

    def forward(self, x):
        return self.form(self, x, *x[:, :EXPERTS].softmax(1).topk(CHOICES))


def tokens(count, never=None):
    x = torch.randn(count, WIDTH)
    if never is not None:
        x[:, never] = -9
    return x


def over_the_hits(m, x, gates, chosen):
    out, mask = torch.zeros_like(x), F.one_hot(chosen, EXPERTS).permute(2, 1, 0)
    for hit in (mask.sum((1, 2)) > 0).nonzero():
        slot, row = torch.where(mask[hit].squeeze(0))
        out.index_add_(0, row, m.experts[hit[0]](x[row]) * gates[row, slot, None])
    return out


def past_the_last_expert(m, x, gates, chosen):
    out, mask = torch.zeros_like(x), F.one_hot(chosen, EXPERTS + 1).permute(2, 1, 0)
    for e in mask.flatten(1).any(1).nonzero().flatten():
        slot, row = mask[e].nonzero(as_tuple=True)
        out.index_add_(0, row, (x[row] @ m.stack[e].T + m.scales[e]) * gates[row, slot, None])
    return out


def over_unique(m, x, gates, chosen):
    out = torch.zeros_like(x)
    for e in chosen[:, 0].unique().tolist():
        mask = chosen[:, 0] == e
        out[mask] = m.experts[e](x[mask])
    return out


def over_unique_of_unknown_range(m, x, gates, chosen):
    out, chosen = torch.zeros_like(x), EXPERTS - 1 - chosen
    for e in torch.unique(chosen):
        row, slot = torch.where(chosen == e)
        out.index_add_(0, row, F.linear(x[row], m.stack[e]) * gates[row, slot].unsqueeze(1))
    return out


def over_unique_after_a_write(m, x, gates, chosen):
    """The last expert is chosen only through another view of the positions."""
    out, chosen = torch.zeros_like(x), x[:, : EXPERTS - 1].argmax(1)
    flat = chosen.view(-1)
    chosen.masked_fill_(x[:, EXPERTS] > 0, EXPERTS - 1)
    for e in flat.unique().tolist():
        mask = flat == e
        out[mask] = x[mask] @ m.stack[e]
    return out


def updated_in_place(m, x, gates, chosen):
    out = torch.zeros_like(x)
    for e, expert in enumerate(m.experts):
        row, slot = torch.where(chosen == e)
        out[row] += gates[row, slot, None] * expert(x[row])
    return out


def updated_twice(m, x, gates, chosen):
    """Both choices of a token may name one expert, and then only the second counts."""
    return updated_in_place(m, x, gates, chosen.clamp(max=1))


def skipping_empty_experts(m, x, gates, chosen):
    out, dense = torch.zeros_like(x), torch.zeros_like(x[:, :EXPERTS]).scatter(1, chosen, gates)
    for e, expert in enumerate(m.experts):
        mask = (chosen == e).any(-1)
        if mask.any():
            out[mask] += expert(x[mask]) * dense[mask, e].unsqueeze(1)
    return out


def by_dense_gates(m, x, gates, chosen):
    out, dense = x.clone(), torch.zeros_like(x[:, :EXPERTS]).scatter(1, chosen, gates)
    for e in range(EXPERTS):
        row = (dense[:, e] > 0).nonzero().squeeze(1)
        if len(row) == 0:
            continue
        rows = (x.index_select(0, row) @ m.stack[e]).relu() * dense[row][:, e : e + 1]
        out = out.scatter_add(0, row[:, None].expand(-1, WIDTH), rows)
    return out


def for_each_choice(m, x, gates, chosen):
    out = torch.zeros_like(x)
    for slot in range(CHOICES):
        for e in range(EXPERTS):
            mask = chosen[:, slot] == e
            out[mask] += gates[mask, slot, None] * (x[mask] @ m.stack[e])
    return out


def by_flat_positions(m, x, gates, chosen):
    out = torch.zeros_like(x)
    for e in range(EXPERTS):
        (place,) = torch.where(chosen.flatten() == e)
        row = place // CHOICES
        out.index_add_(0, row, x[row] @ m.stack[e] * gates.flatten()[place, None])
    return out


def overwritten(m, x, gates, chosen):
    out = x.clone()
    for e in range(EXPERTS):
        row, _ = torch.where((chosen == e) & (gates > 0.3))
        out[row] = x[row] @ m.stack[e]
    return out


def sorted_and_split(m, x, gates, chosen):
    order = chosen.flatten().argsort()
    parts = x[order // CHOICES].split(F.one_hot(chosen, EXPERTS).sum((0, 1)).tolist())
    rows = torch.cat([expert(part) for expert, part in zip(m.experts, parts, strict=True)])
    return torch.zeros_like(x).index_add(0, order // CHOICES, rows * gates.flatten()[order, None])


def on_masked_tokens(m, x, gates, chosen):
    out, is_real = torch.zeros_like(x), x[:, -1] > 0
    out[is_real] = updated_in_place(m, x[is_real], gates[is_real], chosen[is_real])
    return out


def mixing_rows(m, x, gates, chosen):
    out = torch.zeros_like(x)
    for e in range(EXPERTS):
        row, _ = torch.where(chosen == e)
        out.index_add_(0, row, (x[row] - x[row].sum(0)) @ m.stack[e])
    return out


def by_a_threshold(m, x, gates, chosen):
    out = torch.zeros_like(x)
    for e in range(EXPERTS):
        mask = x[:, e] > -1
        out[mask] += x[mask] @ m.stack[e]
    return out


def counting_the_hits(m, x, gates, chosen):
    out = torch.zeros_like(x)
    for count, e in enumerate(chosen.unique(), 1):
        row, _ = torch.where(chosen == e)
        out.index_add_(0, row, x[row] @ m.stack[e] * count)
    return out
