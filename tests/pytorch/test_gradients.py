"""Gradients that `forward` takes, as interatomic potentials do for their forces."""

import pytest
import torch
from torch.export import Dim

import trtscatter
from tests.pytorch.journey import travel

SHAPES = {"positions": {0: Dim("atoms", max=40)}, "pairs": {1: Dim("pairs", max=200)}}


class Potential(torch.nn.Module):
    needs_gradients = True

    def __init__(self):
        super().__init__()
        self.filter = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.SiLU(), torch.nn.LayerNorm(6))
        self.readout = torch.nn.Sequential(torch.nn.Softplus(), torch.nn.Linear(6, 1))

    def energy(self, positions, pairs):
        distances = (positions[pairs[0]] - positions.index_select(0, pairs[1])).norm(dim=-1)
        messages = self.filter(torch.exp(-((distances[:, None] - torch.arange(4)) ** 2)))
        near = distances < 2
        summed = positions.new_zeros(len(positions), 6).index_add(0, pairs[0][near], messages[near])
        return self.readout(summed).sum()


class Enabling(Potential):
    def forward(self, positions, pairs):
        with torch.enable_grad():
            positions = positions.detach().requires_grad_()
            energy = self.energy(positions, pairs)
            return energy.detach(), -torch.autograd.grad(energy, positions)[0]


class Expecting(Potential):
    """Its caller has gradients on."""

    def forward(self, positions, pairs):
        positions.requires_grad_(True)
        energy = self.energy(positions, pairs)
        (slope,) = torch.autograd.grad([energy], [positions], [torch.ones_like(energy)], create_graph=True)
        return energy, -slope


def molecule(atoms, count):
    first = torch.randint(atoms, [count])
    second = (first + torch.randint(1, atoms, [count])) % atoms
    return {"positions": torch.randn(atoms, 3), "pairs": torch.stack([first, second])}


@pytest.mark.parametrize("kind", [Enabling, Expecting])
@pytest.mark.one_in(2)
def test_forces(kind, path):
    module = kind().eval()
    fresh = [molecule(2, 1), molecule(40, 200)]
    travel(module, molecule(6, 20), fresh, path, dynamic_shapes=SHAPES)


def test_backward_leaves_the_parameters_gradients_as_they_were(path):
    class Net(torch.nn.Linear):
        def forward(self, x):
            super().forward(x).sin().sum().backward()
            return x.grad

    module, x = Net(3, 2).eval(), torch.randn(4, 3, requires_grad=True)
    module.bias.grad = torch.ones(2)
    assert trtscatter.export(module, x, path, target="rtx").stage("expected").status == "passed"
    assert (module.weight.grad, module.bias.grad.tolist(), x.grad) == (None, [1, 1], None)
