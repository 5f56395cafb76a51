"""What an export assumes about values is checked in the file, and no unjudged file is written."""

import numpy as np
import pytest
import torch

import trtscatter
from tests.pytorch.journey import assert_equals_eager, is_flagged, module_of, outputs_of

VALID = {"bins": [0, 2, 2], "counts": [1, 0, 3], "offsets": [0, 1, 4], "bags": [0, 1, 3], "k": [2]}


def forward(x, bins, counts, offsets, bags, k):
    torch._assert_async(x.max() < 50, "x is small")
    length = k.item()
    torch._check(length == 2)
    return (
        torch.bincount(bins, minlength=3).float(),
        x[:3].repeat_interleave(counts, output_size=4),
        torch.segment_reduce(x, "sum", offsets=offsets),
        torch.nn.functional.embedding_bag(torch.arange(4), x[:, None], bags),
        x.sum() / length,
    )


def inputs(**changes):
    given = {"x": [1.0, -2.0, 4.0, 8.0], **VALID, **changes}
    return {name: torch.tensor(values) for name, values in given.items()}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    path = tmp_path_factory.mktemp("assumptions") / "model.onnx"
    trtscatter.export(module_of(forward), inputs(), path, target="rtx")
    return path


def test_valid_inputs_give_pytorchs_values(exported):
    fresh = inputs(bins=[1, 1, 0], counts=[0, 4, 0], offsets=[1, 1, 3], bags=[0, 0, 4])
    assert_equals_eager(exported, module_of(forward), fresh)


@pytest.mark.parametrize(
    "change",
    [
        {"bins": [0, 3, 2]},
        {"bins": [0, -1, 2]},
        {"counts": [1, 1, 1]},
        {"counts": [3, -1, 2]},
        {"offsets": [0, 3, 2]},
        {"offsets": [0, 1, 5]},
        {"bags": [0, 3, 1]},
        {"bags": [1, 1, 3]},
        {"k": [3]},
        {"x": [1.0, 2.0, 3.0, 60.0]},
    ],
    ids=str,
)
def test_one_broken_assumption_marks_every_output(exported, change):
    assert is_flagged(exported, **inputs(**change))


def test_unchecked_drops_a_value_past_minlength(path):
    module = module_of(lambda bins: bins.bincount(minlength=3))
    trtscatter.export(module, torch.tensor([0, 2, 2]), path, target="rtx", unchecked=True)
    assert outputs_of(path, bins=[1, 7, 1])[0].tolist() == [0, 2, 0]


def test_repeats_with_a_stated_range_are_padded(path):
    x, counts = torch.randn(4, 3), torch.tensor([2, 0, 1, 2])
    module = module_of(lambda x, counts: x.repeat_interleave(counts, 0))
    trtscatter.export(module, (x, counts), path, target="rtx", val_range={"counts": [0, 2]}, pad_outputs=True)
    for counts in ([0, 0, 0, 0], [2, 2, 2, 2], [0, 1, 2, 0]):
        rows, count = outputs_of(path, x=x, counts=counts)
        assert rows.shape == (8, 3)
        np.testing.assert_array_equal(rows[:count], np.repeat(x.numpy(), counts, 0))


def test_a_comparison_that_shows_nothing_writes_no_file(path):
    with pytest.raises(trtscatter.ExportError, match="--no-verify") as raised:
        trtscatter.export(module_of(lambda x: (x > 1e30).float()), torch.randn(5), path)
    assert raised.value.report.exit_code == 3
    assert not path.exists()


def test_the_modules_source_is_never_replaced(tmp_path, monkeypatch):
    source = tmp_path / "kept_net.py"
    source.write_text(text := "import torch\nclass Net(torch.nn.ReLU): pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(trtscatter.UsageError, match="is an input"):
        trtscatter.export(__import__("kept_net").Net(), torch.randn(2), source)
    assert source.read_text() == text
