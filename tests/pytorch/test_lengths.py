"""`export` of modules whose lengths depend on values, with the capacity that it chooses or is given."""

import pytest

import trtscatter
from tests.support.judges import rtx_refusal

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
onnx = pytest.importorskip("onnx")
F = torch.nn.functional


class Speech(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.smooth = torch.nn.Conv1d(4, 4, 3, padding=1, padding_mode="reflect")
        self.norm, self.up = torch.nn.GroupNorm(2, 4), torch.nn.ConvTranspose1d(4, 1, 4, 2, 1)

    def forward(self, x):
        frames = x.repeat_interleave(x[:, 0].abs().mul(3).ceil().long() + 1, 0)[None]
        frames = frames + torch.arange(frames.shape[1], dtype=x.dtype)[:, None] / 9
        frames = F.scaled_dot_product_attention(*[frames[None]] * 3)[0].transpose(1, 2)
        frames = F.interpolate(self.norm(self.smooth(frames) + 1).flip(2), scale_factor=2.0, mode="linear")
        return self.up(F.avg_pool1d(frames, 3, 2, 1))[0, 0]


class Counted(torch.nn.Module):
    def __init__(self, limit=None):
        super().__init__()
        self.limit = limit

    def forward(self, x):
        n = x.sum().long().item()
        if self.limit is not None:
            torch._check(n <= self.limit)
        return F.pad(x, (0, n)) + torch.ones(n + 3)


@pytest.mark.full_grid
def test_the_default_capacity_grows_with_the_input(tmp_path):
    torch.manual_seed(0)
    module, path = Speech().eval(), tmp_path / "model.onnx"
    shapes = ({0: torch.export.Dim("rows", min=2, max=200)},)
    options = {"dynamic_shapes": shapes, "target": "rtx", "pad_outputs": True}
    report = trtscatter.export(module, (torch.randn(5, 4),), path, **options)
    assert any("chosen from the example; set it with --capacity" in each.summary for each in report.rewrites)
    model = trtscatter.load(path)
    for x in (torch.randn(2, 4), torch.randn(90, 4)):
        (actual,) = model(x).values()
        torch.testing.assert_close(actual, module(x).detach(), atol=1e-4, rtol=1e-4)
    assert rtx_refusal(onnx.load(path), {"x": [(2, 4), (5, 4), (200, 4)]}) is None


@pytest.mark.parametrize(("limit", "capacity", "room"), [(None, None, 128), (300, None, 300), (300, 10, 10)])
def test_a_length_past_the_capacity_is_an_error(tmp_path, limit, capacity, room):
    module, path = Counted(limit).eval(), tmp_path / "model.onnx"
    trtscatter.export(module, (torch.ones(3),), path, target="rtx", pad_outputs=True, capacity=capacity)
    model, x = trtscatter.load(path), torch.tensor([room - 1.0, 2, -1])
    (actual,) = model(x).values()
    torch.testing.assert_close(actual, module(x))
    with pytest.raises(Exception, match=f"from 0 to {room}"):
        model(x + 0.5)


class OnSelectedRows(torch.nn.Module):
    def __init__(self, work):
        super().__init__()
        self.work = work

    def forward(self, x):
        return self.work(x[x[:, 0] > 0])


def single_rows(rows):
    rows -= rows[:1].clone()
    return torch.where(rows[-1:] > 0, rows[1:2].sum(0), rows[:1].expand(rows.shape[0], -1) + rows)


def assigned_rows(rows):
    whole, tail, copied = rows.clone(), rows.clone(), rows.clone()
    whole[:] = rows[:1]
    tail[1:, :2] = rows[-1:, 2:]
    return whole + 2 * tail + copied.copy_(rows[-1:]) * F.cosine_similarity(rows, rows[:1])[:, None]


def one_row_needed(rows):
    table = torch.zeros(5, 4)
    table[0] = rows[:1]
    table[2:] = rows[-1:]
    return table + (rows.view(-1, 2, 2) @ rows[:1].view(-1, 2, 2)).sum()


def parts(rows):
    first, second = rows.chunk(2)
    return torch.stack([first.sum(0), second.sum(0), *(part.sum(0) for part in rows.split(4))])


def rolled(rows):
    return rows.roll((2, -1), (0, 1)) + (rows @ rows.T).fill_diagonal_(2) @ rows.roll(-5)


def attention(rows):
    many = rows.expand(2, 3, 1, -1, -1)
    masked = F.scaled_dot_product_attention(many, many, many, attn_mask=rows[:1] @ rows.T)
    return masked[1, 2, 0] + F.scaled_dot_product_attention(*[rows[None]] * 3)[0]


@pytest.mark.parametrize(
    ("work", "right", "marked"),
    [
        (single_rows, (0, 1, 6), ()),
        (assigned_rows, (0, 1, 6), ()),
        pytest.param(one_row_needed, (1, 6), (0,), marks=pytest.mark.full_grid),
        pytest.param(parts, (0, 2, 4), (1, 5), marks=pytest.mark.full_grid),
        pytest.param(rolled, (0, 1, 6), (), marks=pytest.mark.full_grid),
        pytest.param(attention, (0, 1, 6), (), marks=pytest.mark.full_grid),
    ],
)
def test_work_along_a_selection(tmp_path, work, right, marked):
    def selecting(count):
        x = torch.rand(6, 4, generator=torch.Generator().manual_seed(count)) + 0.1
        x[: 6 - count, 0] = -1
        return x

    module, path = OnSelectedRows(work).eval(), tmp_path / "model.onnx"
    trtscatter.export(module, (selecting(3),), path, target="rtx", pad_outputs=True)
    model = trtscatter.load(path)
    for x in map(selecting, right):
        (actual,) = model(x).values()
        torch.testing.assert_close(actual, module(x))
    for x in map(selecting, marked):
        with pytest.raises(trtscatter.CheckError):
            model(x)
    assert rtx_refusal(onnx.load(path)) is None


class SumOfOwnGroup(torch.nn.Module):
    """Sizes its groups as PyTorch Geometric's `softmax` does, so it has none if nothing is selected."""

    def forward(self, x, groups):
        rows, index = x[x > 0], groups[x > 0]
        count = int(index.max()) + 1 if index.numel() > 0 else 0
        return x.index_put([x > 0], rows.new_zeros(count).index_add(0, index, rows).index_select(0, index))


def test_an_empty_selection_reads_from_no_groups(tmp_path):
    module, path = SumOfOwnGroup().eval(), tmp_path / "model.onnx"
    x, groups = torch.tensor([1.0, -1, 2, 4]), torch.tensor([2, 0, 2, 1])
    shapes = [{0: torch.export.Dim("n", max=99)}] * 2
    trtscatter.export(module, (x, groups), path, target="rtx", dynamic_shapes=shapes)
    model = trtscatter.load(path)
    for given in (x, -x, -x.abs()):
        (actual,) = model(given, groups).values()
        torch.testing.assert_close(actual, module(given, groups))
