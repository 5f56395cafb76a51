"""An index that PyTorch refuses for being negative is a bad index in the exported file too."""

import numpy as np
import onnx
import pytest
import torch
from torch.nn import functional

import trtscatter
from tests.pytorch.journey import assert_equals_eager, is_flagged, module_of, outputs_of
from tests.support.judges import run_strictly

ROWS = torch.arange(1.0, 13).view(4, 3)
VALID, NEGATIVE = torch.tensor([0, 2, 1]), torch.tensor([0, -1, 1])


def _wide(index):
    return index[:, None].expand(-1, 3)


REFUSING = {
    "gather": lambda x, i: x.gather(0, _wide(i)),
    "scatter": lambda x, i: x.scatter(0, _wide(i), 7.0),
    "scatter_add": lambda x, i: x.scatter_add(0, _wide(i), x),
    "scatter_reduce": lambda x, i: x.scatter_reduce(0, _wide(i), x, "amax", include_self=False),
    "index_select": lambda x, i: x.index_select(0, i),
    "index_add": lambda x, i: x.clone().index_add_(0, i, x[:3]),
    "index_copy": lambda x, i: x.index_copy(0, i, x[:3]),
    "embedding": lambda x, i: functional.embedding(i, x),
    "embedding_bag": lambda x, i: functional.embedding_bag(i[None], x),
    "one_hot": lambda x, i: functional.one_hot(i, 4).float(),
    "max_unpool": lambda x, i: functional.max_unpool1d(x, i.expand(4, 3), 2),
    "from selected rows": lambda x, i: x[x[:, 0] > 2].index_select(0, i),
    "by a selected index": lambda x, i: x.index_add(0, i[i != 1], x[:3][i != 1]),
}
WRAPPING = {
    "subscript": lambda x, i: x[i],
    "subscripts of both types": lambda x, i: x[i.int()] + x[i, i.int()],
    "index_put": lambda x, i: x.index_put((i,), x[:3], accumulate=True),
    "index_fill": lambda x, i: x.index_fill(0, i, 7.0),
    "take": lambda x, i: x.take(i),
    "put": lambda x, i: x.put(i, x[0]),
    "take_along_dim": lambda x, i: x.take_along_dim(_wide(i), 0),
}
CALLS = {**REFUSING, **WRAPPING}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """One file with every call, each of which has its own row of the index."""
    module = module_of(lambda x, index: [call(x, index[at]) for at, call in enumerate(CALLS.values())])
    path = tmp_path_factory.mktemp("negative") / "model.onnx"
    trtscatter.export(module, (ROWS, _index()), path, target="rtx")
    return module, path


def _index(*negative):
    return torch.stack([NEGATIVE if name in negative else VALID for name in CALLS])


@pytest.mark.parametrize("name", REFUSING)
def test_a_negative_index_that_pytorch_refuses_marks_the_outputs(exported, name):
    module, path = exported
    with pytest.raises((IndexError, RuntimeError)):
        module(ROWS, _index(name))
    assert is_flagged(path, x=ROWS, index=_index(name))


def test_an_unpooling_index_does_not_reach_the_next_plane(tmp_path):
    module, x = module_of(lambda x, index: functional.max_unpool2d(x, index, 2)), ROWS[:2, None, :2]
    trtscatter.export(module, (x, torch.tensor([[[0, 7]], [[1, 2]]])), path := tmp_path / "model.onnx")
    with pytest.raises(RuntimeError):
        module(x, spilling := torch.tensor([[[0, 8]], [[1, 2]]]))
    assert is_flagged(path, x=x, index=spilling)


def test_a_negative_index_that_pytorch_takes_counts_from_the_end(exported):
    module, path = exported
    assert_equals_eager(path, module, {"x": ROWS, "index": _index(*WRAPPING)}, run_strictly)


def test_the_written_file_is_plain_onnx_that_validates(exported):
    _, path = exported
    assert b"follows_pytorch" not in path.read_bytes()
    report = trtscatter.validate(path, target="rtx", build=False)
    assert not [finding for finding in report.findings if finding.severity == "error"]


def _messages(x, source, target):
    return torch.zeros(100, 3).index_add(0, target, x.index_select(0, source))


@pytest.mark.parametrize(
    "options",
    [
        {"unchecked": True},
        {"report_bad_indices": True},
        {"unchecked": True, "sorted_inputs": ["target"]},
        {"report_bad_indices": True, "strategy": "plugin", "target": "10.16"},
    ],
    ids=str,
)
def test_without_marks_it_is_dropped_as_any_bad_index(tmp_path, options):
    path, example = tmp_path / "model.onnx", (ROWS, VALID, torch.tensor([0, 1, 99]))
    trtscatter.export(module_of(_messages), example, path, **{"target": "rtx", **options})
    found, *counts = outputs_of(path, x=ROWS, source=VALID, target=[-1, 1, 1])
    np.testing.assert_array_equal(found, _messages(ROWS, VALID[1:], torch.tensor([1, 1])))
    if counts:
        assert counts[0][0] == 0 < counts[0][1]
        found, counted = outputs_of(path, x=ROWS, source=NEGATIVE, target=[0, 1, 2])
        np.testing.assert_array_equal(found, _messages(ROWS, NEGATIVE[::2], torch.tensor([0, 2])))
        assert counted.tolist() == [1, 0]


def test_a_file_of_pytorchs_exporter_keeps_the_meaning_of_onnx(tmp_path):
    module = module_of(lambda x, index: x.scatter_add(0, index, x))
    program = torch.onnx.export(module, (ROWS[0], VALID), dynamo=True, verbose=False)
    onnx.save(trtscatter.fix(program.model_proto, target="rtx").fixed_model, path := tmp_path / "fixed.onnx")
    assert outputs_of(path, x=ROWS[0], index=NEGATIVE)[0].tolist() == [2, 5, 5]
