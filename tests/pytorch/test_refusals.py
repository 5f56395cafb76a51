"""What is wrong raises an error that names the line, and leaves no file."""

import pickle

import pytest
import torch
from torch.export import Dim
from torch.nn.functional import embedding, embedding_bag

import trtscatter
from tests.pytorch.journey import module_of

X, INDEX = torch.zeros(4, 3), torch.tensor([0, 4, 1])
SQUARE, FINE = INDEX[:, None].expand(3, 3), INDEX % 4
ROWS = torch.ones(3, 3)


def refusal(function, args, path, **options):
    path.write_text("an earlier model")
    with pytest.raises(trtscatter.ExportError) as raised:
        trtscatter.export(module_of(function), args, path, target="rtx", **options)
    assert path.read_text() == "an earlier model"
    assert list(path.parent.iterdir()) == [path]
    assert raised.value.exit_code == 1
    (finding,) = [f for f in raised.value.report.findings if f.severity == "error" and not f.repaired]
    assert finding.message in str(raised.value)
    return finding, raised.value


@pytest.mark.parametrize(
    ("code", "words", "function"),
    [
        ("TS601", "index 4 is outside [0, 4) on axis 0 of gather", lambda x: x.gather(0, SQUARE)),
        ("TS601", "index -4 is outside [0, 4)", lambda x: x.gather(0, -SQUARE)),
        ("TS601", "[0, 3) on axis 1 of scatter", lambda x: x.clone().scatter_(-1, SQUARE, 1.0)),
        ("TS601", "of scatter_add", lambda x: x.scatter_add(0, SQUARE, ROWS)),
        ("TS601", "of scatter_reduce", lambda x: x.scatter_reduce(0, SQUARE, ROWS, "mean")),
        ("TS601", "of index_add", lambda x: x.index_add(0, INDEX, ROWS)),
        ("TS601", "of index_copy", lambda x: x.index_copy(0, INDEX, ROWS)),
        ("TS601", "of index_reduce", lambda x: x.index_reduce(0, INDEX, ROWS, "amax")),
        ("TS601", "[-4, 4) on axis 0 of index_fill", lambda x: x.index_fill(0, INDEX, 1)),
        ("TS601", "of index_select", lambda x: x.index_select(0, INDEX)),
        ("TS601", "[-3, 3) on axis 1 of index", lambda x: x[:, INDEX]),
        ("TS601", "on axis 1 of index_put", lambda x: x.index_put([x[:, 0] > 0, INDEX[1:2]], x[0, 0])),
        ("TS601", "on the rows of embedding", lambda x: embedding(INDEX, x)),
        ("TS601", "on the rows of embedding_bag", lambda x: embedding_bag(INDEX[None], x)),
        ("TS601", "on the offsets", lambda x: embedding_bag(FINE, x, torch.tensor([0, 4]))),
        ("TS601", "not in ascending order", lambda x: embedding_bag(FINE, x, torch.tensor([0, 2, 1]))),
        ("TS601", "is 0, not 3", lambda x: embedding_bag(FINE, x, FINE[:2], include_last_offset=True)),
        ("TS601", "no bag", lambda x: embedding_bag(FINE, x, FINE[:1], mode="max", include_last_offset=True)),
        ("TS601", "7 is outside [0, 5) on", lambda x: torch.segment_reduce(x, "sum", offsets=FINE * 7)),
        ("TS601", "not in ascending order", lambda x: torch.segment_reduce(x, "max", offsets=INDEX)),
        ("TS601", "[-12, 12) on the elements of take", lambda x: x.take(INDEX * 3)),
        ("TS601", "of bincount is negative", lambda x: (-INDEX).bincount()),
        ("TS602", "index of gather is on meta", lambda x: x.gather(0, SQUARE.to("meta"))),
        ("TS602", "is on cpu, but its data is on meta", lambda x: x.to("meta").index_select(0, FINE)),
        ("TS602", "source of index_add is on meta", lambda x: x.index_add(0, FINE, ROWS.to("meta"))),
        ("TS602", "index of index is on meta", lambda x: x[FINE.to("meta")]),
        ("TS603", "rank 1, not 2: it is [3] and must be [3, 3]", lambda x: x.index_copy(0, FINE, x[0])),
        ("TS603", "it is [3, 2] and must be [3, 3]", lambda x: x.index_copy(0, FINE, ROWS[:, :2])),
        ("TS603", "it is [4, 3] and must be [3, 3]", lambda x: x.clone().index_copy_(0, FINE, x)),
        ("TS604", "gather is float32, not int64 or int32", lambda x: x.gather(0, SQUARE / 2)),
        ("TS604", "index is float32", lambda x: x[FINE / 2]),
        ("TS604", "index_copy is int32, not int64", lambda x: x.index_copy(0, FINE.int(), ROWS)),
        ("TS604", "bincount is float32", lambda x: x[0].bincount()),
        ("TS605", "RuntimeError: The size of tensor a", lambda x: x + ROWS),
        ("TS606", "NumPy gets floats", lambda x: torch.tensor(x.numpy().cumsum())),
        ("TS606", "aten.linalg_eig", lambda x: torch.linalg.eig(x[:3])[0].real),
        ("TS607", "output 'output' differs", lambda x: x + torch.compiler.is_exporting() + 1),
    ],
)
def test_the_line_is_named(code, words, function, path, capsys):
    finding, error = refusal(function, X, path)
    assert capsys.readouterr() == ("", "")
    assert (finding.code, finding.source.file) == (code, __file__)
    assert words in finding.message
    assert finding.source.line == function.__code__.co_firstlineno
    assert f"{__file__}:{finding.source.line}" in str(error)


def test_a_bad_index_is_found_before_the_operation_runs_and_cannot_be_caught(path):
    def forward(x):
        try:
            return x.gather(0, SQUARE)
        except Exception:
            return x

    finding, error = refusal(forward, X, path)
    assert "3 of 9 indices are out of range; the first is at [1, 0]" in finding.details
    assert [stage.status for stage in error.report.stages] == ["failed"] + ["skipped"] * 4
    assert pickle.loads(pickle.dumps(error)).report == error.report


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA build of PyTorch and a GPU")
def test_a_bad_index_leaves_cuda_usable(path):
    finding, _ = refusal(lambda x, index: x.gather(0, index), (X.cuda(), SQUARE.cuda()), path)
    assert finding.code == "TS601"
    assert X.cuda().sum().item() == 0


def test_further_inputs_are_compared_with_pytorch(path):
    def forward(x):
        return x * (2 if torch.compiler.is_exporting() else 3)

    finding, _ = refusal(forward, X, path, inputs={"x": X + 1})
    assert finding.code == "TS607"
    assert "with input set 1" in finding.message


def test_a_profile_beyond_the_traced_side_of_a_branch(path):
    def forward(x):
        return x * 2 if x.shape[0] > 3 else x + 1

    profile = {"min_shapes": {"x": [1, 3]}, "max_shapes": {"x": [9, 3]}}
    finding, _ = refusal(forward, X, path, dynamic_shapes=[{0: Dim.DYNAMIC}], **profile)
    assert "sizes of at least 4 on axis 0 of input 'x', but the profile has 1 to 9" in finding.message


@pytest.mark.parametrize(
    ("words", "function"),
    [("returns no tensor", lambda x: None), ("returns a range", lambda x: (x, range(2)))],
)
def test_results_that_onnx_cannot_hold(words, function, path):
    assert words in refusal(function, X, path)[0].message


def test_a_right_model_that_the_target_refuses_is_written_and_still_raises(path):
    module, x = module_of(lambda x: x[x > 0]), torch.randn(5)
    with pytest.raises(trtscatter.ExportError, match="was written all the same") as raised:
        trtscatter.export(module, x, path, target="rtx")
    assert raised.value.report.written == [path]
    assert trtscatter.export(module, x, path, target="10.7").ok


@pytest.mark.parametrize(
    ("words", "module", "args", "options"),
    [
        ("expected a torch.nn.Module, not function", lambda x: x, X, {}),
        ("run the module once first", torch.nn.LazyLinear(2), X, {}),
        ("do not fit ReLU.forward", torch.nn.ReLU(), (X, X), {}),
        ("'input' is a NumPy array", torch.nn.ReLU(), X.numpy(), {}),
        ("did you mean 'dynamic_shapes'", torch.nn.ReLU(), X, {"dynamic_shape": {}}),
        ("only with dynamo=True", torch.nn.ReLU(), X, {"dynamo": False}),
        ("in opset 99", torch.nn.ReLU(), X, {"opset_version": 99}),
        ("at most 1 names", torch.nn.ReLU(), X, {"input_names": ["a", "b"]}),
        ("no other input or output", torch.nn.ReLU(), X, {"output_names": ["input"]}),
    ],
)
def test_wrong_usage(words, module, args, options, path):
    with pytest.raises(trtscatter.UsageError, match=words):
        trtscatter.export(module, args, path, **options)
    assert not path.exists()
