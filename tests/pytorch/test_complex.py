"""Complex numbers inside a module, as rotary position embeddings use them."""

import torch
from torch.export import Dim

from tests.pytorch.journey import travel


class Rotation(torch.nn.Module):
    def forward(self, x, positions):
        angles = torch.outer(torch.arange(9.0), torch.tensor([1.0, 0.1, 0.01]))
        table = torch.polar(torch.ones_like(angles), angles) * 0.5
        pairs = torch.view_as_complex(x.reshape(-1, 2, 3, 2))
        turned = pairs * table[positions][:, None, :] * table.index_select(-2, positions).unsqueeze(-2)
        shared = table[4].expand(2, -1).reshape(1, 2, 3) * table.select(-1, 1)[2]
        return torch.view_as_real(turned * shared).flatten(1)


def test_complex_tensors_are_indexed_and_reshaped(path):
    def tokens(count):
        return {"x": torch.randn(count, 12), "positions": torch.randint(9, (count,))}

    shapes = [{0: Dim("tokens", max=64)}] * 2
    travel(Rotation().eval(), tokens(5), [tokens(11)], path, dynamic_shapes=shapes)
