"""Shifts, against eager PyTorch."""

import torch

from tests.pytorch.journey import assert_translated, module_of


def test_shifts_by_tensors_and_of_bytes(path):
    def forward(x, packed, amount):
        return x >> amount, x << amount, 1 << amount, (packed << 3).int(), ((packed >> 4) & 15).int()

    def inputs():
        return {
            "x": torch.randint(-(2**31), 2**31, [50], dtype=torch.int32),
            "packed": torch.randint(256, [50], dtype=torch.uint8),
            "amount": torch.randint(32, [50]),
        }

    assert_translated(module_of(forward), inputs(), [inputs()], path)
