"""Exported modules, called through `load`, against PyTorch."""

import numpy as np
import pytest
import torch

import trtscatter
from trtscatter.runtime.machine import this_machine


class Keep(torch.nn.Module):
    def forward(self, boxes, scores):
        kept = boxes[scores > 0.5]
        return kept, kept.T * 2


class Tracker(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("bank", torch.arange(12.0).reshape(6, 2))

    def forward(self, slots, rows):
        self.bank.index_add_(0, slots, rows)
        return self.bank.sum(1)


class Tally(torch.nn.Module):
    def forward(self, seen, slots):
        seen.index_add_(0, slots, torch.ones(3))
        return seen.max()


def exported(folder, module, arguments, **options):
    trtscatter.export(module.eval(), arguments, folder / "model.onnx", target="rtx", **options)
    return folder / "model.onnx"


@pytest.fixture(scope="module")
def keep(tmp_path_factory):
    arguments, names = (torch.randn(9, 4), torch.linspace(0, 1, 9)), ["kept", "columns"]
    return exported(tmp_path_factory.mktemp("keep"), Keep(), arguments, pad_outputs=True, output_names=names)


@pytest.fixture(scope="module")
def tracker(tmp_path_factory):
    arguments = (torch.tensor([0, 2, 2]), torch.ones(3, 2))
    folder = tmp_path_factory.mktemp("tracker")
    return exported(folder, Tracker(), arguments, output_names=["sums"], report_bad_indices=True)


def test_padded_outputs_come_cut(keep, loaded):
    model, boxes = loaded(keep), torch.arange(36.0).reshape(9, 4)
    for scores in (torch.linspace(1, 0, 9), torch.zeros(9), torch.ones(9)):
        expected = dict(zip(["kept", "columns"], Keep()(boxes, scores), strict=True))
        torch.testing.assert_close(model(boxes, scores=scores), expected)
        arrays = model(scores=scores.numpy(), boxes=boxes.numpy())
        assert all(type(array) is np.ndarray for array in arrays.values())
        torch.testing.assert_close({name: torch.tensor(array) for name, array in arrays.items()}, expected)


def test_state_is_carried_and_survives_a_failed_call(tracker, loaded):
    model, module = loaded(tracker), Tracker()
    slots, rows = torch.tensor([5, 1, 5]), torch.arange(6.0).reshape(3, 2)
    assert (model.input_names, model.output_names) == (("slots", "rows"), ("sums",))
    for _ in range(2):
        torch.testing.assert_close(model(slots, rows), {"sums": module(slots, rows)})
        with pytest.raises(trtscatter.BadIndexError, match=r"test_modules\.py:\d+"):
            model(torch.tensor([0, 6, 1]), rows)
    np.testing.assert_array_equal(model(slots.numpy(), rows.numpy())["sums"], module(slots, rows))
    np.testing.assert_array_equal(model.state["bank"], module.bank)

    saved = model.state
    model.reset()
    torch.testing.assert_close(model(slots, rows)["sums"], Tracker()(slots, rows))
    torch.testing.assert_close(model(slots, rows, **saved)["sums"], module(slots, rows))


def test_an_argument_changes_in_place_as_in_the_module(tmp_path):
    slots, ours, theirs = torch.tensor([1, 1, 3]), torch.zeros(4), torch.zeros(4)
    model = trtscatter.load(exported(tmp_path, Tally(), (torch.zeros(4), slots), output_names=["most"]))
    for _ in range(2):
        torch.testing.assert_close(model(ours, slots)["most"], Tally()(theirs, slots))
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(model(slots=slots)["most"], Tally()(theirs, slots))


def test_cuda_tensors_stay_on_their_device_and_stream(tracker, tmp_path):
    if reason := this_machine().missing_gpu:
        pytest.skip(reason)
    assert trtscatter.convert(tracker, tmp_path / "a.engine").ok
    model, module = trtscatter.load(tmp_path / "a.engine"), Tracker().cuda()
    with torch.cuda.stream(torch.cuda.Stream()):
        # A view that starts off TensorRT's alignment, and rows that are still being computed.
        slots, rows = torch.tensor([0, 5, 1, 5]).cuda()[1:], torch.ones(3, 9999, 2, device="cuda").sum(1)
        results = [(model(slots, rows)["sums"], module(slots, rows)) for _ in range(3)]
        torch.testing.assert_close(*zip(*results, strict=True))
