"""Where `forward` tests values, the file is right on the example's side and marked on the other."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch.export import Dim

import trtscatter
from tests.pytorch.journey import assert_equals_eager, is_flagged, module_of, outputs_of, travel

LINES = Path(__file__).read_text().splitlines()
WEIGHTS = torch.arange(32.0).reshape(2, 4, 4).sin()


def line_of(mark):
    return next(at for at, text in enumerate(LINES, 1) if text.endswith(f"# {mark}"))


def checked_lines(path):
    """The lines of the checks that are not about an index."""
    stored = {each.key: each.value for each in onnx.load(path).graph.metadata_props}
    checks = json.loads(stored.get("trtscatter.checks", '{"checks": []}'))["checks"]
    sources = {each["source"] for each in checks if not re.search("index|selected", each["message"])}
    assert all(source.startswith("tests/pytorch/test_values.py:") for source in sources)
    return {int(source.rpartition(":")[2]) for source in sources}


def rows(*first):
    """Rows of small values, with these in the first column. A row is selected if that is above 1."""
    x = torch.rand(len(first), 4) * 0.9
    x[:, 0] = torch.tensor(first)
    return {"x": x}


def require(holds):
    assert holds


def assuming(x):
    assert x[0] < 9, "a secret"  # assert
    if x[1].isnan():  # raise
        raise ValueError
    torch._check(x[2].item() <= 8.5)  # check
    require(x[3] > -5)  # helper
    y = x * 2 if x[4] > 0 else -x  # branch
    y = y + 1 if len(x[x > 20]) > 1 else y  # length
    for step in range(int(x[5])):  # range
        y = y + step
    y = y * {0: 3.0, 1: 5.0}[x[6].long().item()]  # key
    return y if torch.allclose(x[7], x[7].abs()) else 0 * y  # close


def valid(**changes):
    x = torch.tensor([1.0, 2, 3, 4, 5, 2.5, 1.5, 7, 8, 9])
    for name, value in changes.items():
        x[int(name[1:])] = value
    return {"x": x}


@pytest.fixture(scope="module")
def assumed(tmp_path_factory):
    path = tmp_path_factory.mktemp("values") / "model.onnx"
    fresh = valid(x0=-3, x2=8.5, x4=0.1, x5=2.9, x6=1.0, x8=30)
    return path, travel(module_of(assuming), valid(), [fresh], path)


@pytest.mark.parametrize(
    "change",
    [
        *({"x0": 9}, {"x1": np.nan}, {"x2": 8.6}, {"x3": -5}, {"x4": 0}),
        *({"x8": 21, "x9": 21}, {"x5": 3}, {"x5": 1}, {"x6": 0.5}, {"x7": -1}),
    ],
    ids=str,
)
def test_the_other_side_marks_the_outputs(assumed, change):
    assert is_flagged(assumed[0], **valid(**change))


def test_each_assumption_is_listed_with_its_line(assumed):
    path, report = assumed
    lines = set(
        map(line_of, ("assert", "raise", "check", "helper", "branch", "length", "range", "key", "close"))
    )
    assert checked_lines(path) == lines
    (listing,) = (each for each in report.findings if each.code == "TS210")
    assert lines <= {int(text.rpartition(":")[2]) for text in listing.details}
    assert not re.search(rb"a secret|isnan\(|allclose\(", path.read_bytes())


def branching(x):
    assert (x < 1e6).all()
    return x * 2 if x.sum() > 0 else -x  # sign


def test_generated_inputs_on_the_other_side_give_a_warning(path):
    report = trtscatter.export(
        module_of(branching), torch.rand(5), path, dynamic_shapes=[{0: Dim("n", max=9)}]
    )
    (warning,) = (each for each in report.findings if each.severity == "warning")
    assert (warning.code, warning.source.line) == ("TS613", line_of("sign"))


def test_given_inputs_on_the_other_side_are_an_error(path):
    with pytest.raises(trtscatter.ExportError, match=r"TS613.*input set 1"):
        trtscatter.export(module_of(branching), torch.rand(5), path, inputs={"x": -torch.rand(5)})
    assert not path.exists()


def routed(x):
    result, mask = x.clone(), x[:, 0] > 1
    if mask.any():
        result[mask] = x[mask].tanh()
    for expert in range(2):
        chosen = torch.where(x[:, 0].long() == expert + 1)[0]
        if len(chosen) == 0:
            continue
        result.index_add_(0, chosen, x[chosen] @ WEIGHTS[expert])
    return result


def counted(x):
    expert = x[:, 0].long()
    counts, result = torch.bincount(expert, minlength=3).tolist(), x.clone()
    for number in (1, 2):
        if counts[number] > 0:
            result[expert == number] += 1
    parts = x[expert.argsort(stable=True)].split(counts)
    return result + torch.cat([part * 2 for part, count in zip(parts, counts, strict=True) if count]).sum(0)


def returning_early(x):
    boxes = x[x[:, 0] > 1]
    if boxes.numel() == 0:
        return torch.empty(0, dtype=torch.int64)
    return boxes.reshape(len(boxes), -1, 2).flip(1).flatten(1) / boxes.max()


EVERY_EMPTINESS = [(0, 0, 0), (1.5, 0, 1.2), (0, 2.5, 0), (2.5, 1.5, 0)]


def best_of_each_class(x):
    found = []
    for number in (1, 2):
        if (mask := x[:, 0].long() == number).any():
            found.append(x[mask] * number)
    joined = torch.cat(found) if found else x[:0]
    return joined[joined[:, 1].argsort()[:1]].sum(0) if len(joined) > 1 else joined.sum(0)  # limit


@pytest.mark.full_grid
def test_a_later_assumption_leaves_skipped_work_free(path):
    fresh = [rows(1.5, 0, 1.2), rows(2.5, 2.5, 0)]
    travel(module_of(best_of_each_class), rows(2.5, 1.5, 0), fresh, path)
    assert checked_lines(path) == {line_of("limit")}
    assert is_flagged(path, **rows(0, 0, 0))


def test_skipping_empty_work_assumes_nothing(path):
    travel(module_of(routed), rows(0, 1.5, 0), [rows(*each) for each in EVERY_EMPTINESS], path)
    assert not checked_lines(path)


def without_repeats(x):
    """As PyTorch Geometric's `coalesce` merges repeated edges."""
    is_new = torch.cat([x.new_ones(1, dtype=torch.bool), x[1:, 0] != x[:-1, 0]])
    if is_new.all():
        return (x * x).sum(0)
    bins = torch.arange(len(x)) - (~is_new).cumsum(0)
    sums = x.new_zeros(len(x[is_new]), 4).scatter_add(0, bins[:, None].expand_as(x), x)
    return (x[is_new] * sums).sum(0)


def test_a_selection_that_is_skipped_where_it_keeps_everything_assumes_nothing(path):
    travel(module_of(without_repeats), rows(1, 2, 3), [rows(1, 1, 3), rows(3, 2, 1)], path)
    assert not checked_lines(path)


def counting_after_a_test_on_one_side(x):
    chosen = x[x[:, 0] > 1]
    if (x[:, 0] > 1.2).any() and len(chosen):
        x = x + x[x[:, 0] > 1.2].sum(0) * chosen.sum(0)
    return x + torch.cat([chosen, x.new_zeros(1, 4)]).amax(0)


def test_a_maximum_that_always_has_a_row_is_the_same_on_both_sides_of_a_test(path):
    fresh = [rows(*each) for each in EVERY_EMPTINESS]
    travel(module_of(counting_after_a_test_on_one_side), rows(0, 1.5, 0), fresh, path)
    assert not checked_lines(path)


@pytest.mark.full_grid
def test_a_count_of_zero_is_an_empty_selection(path):
    travel(module_of(counted), rows(0, 1.5, 0), [rows(*each) for each in EVERY_EMPTINESS], path)


def test_the_example_may_be_the_one_that_returns_early(path):
    trtscatter.export(module_of(returning_early), rows(0, 0, 0), path, target="rtx", pad_outputs=True)
    for inputs in (rows(*each) for each in EVERY_EMPTINESS):
        found, count = outputs_of(path, **inputs)
        np.testing.assert_allclose(found[:count], returning_early(**inputs).reshape(-1, 4), rtol=1e-6)


def clamping(x):
    return x.clamp(max=100) if (x[:, 0] > 1).any() else x


def averaging(x):
    chosen = x[x[:, 0] > 1]
    return x + chosen.mean() if len(chosen) else x


def numbering(x):
    labels, label = torch.zeros(3), 1
    for group in (1, 2):
        if (mask := x[:, 0].long() == group).any():
            labels[mask], label = label, label + 1
    return labels


def neither(x):
    ones, twos = x[:, 0].long() == 1, x[:, 0].long() == 2
    if not ones.any() and not twos.any():
        return -x
    return x * 3


@pytest.mark.parametrize("function", [clamping, averaging, numbering, neither])
@pytest.mark.one_in(2)
def test_a_test_that_does_more_than_skip_is_checked(function, path):
    """On these inputs `clamping` even gives the same values on both sides."""
    trtscatter.export(module := module_of(function), rows(2.5, 1.5, 0), path, target="rtx")
    assert_equals_eager(path, module, rows(1.2, 0, 2.2))
    assert is_flagged(path, **rows(0, 0, 0))


def reading(x, sizes):
    print(f"{x.max().item():.2f} {x.min():.1f}", end="")
    table = torch.tensor([[1, 2, 3], [2, 0, 1]])
    fixed = x.split(table[table > 1].tolist()[:2])[1] * float(table.numpy().sum())
    parts = [part.sum(0) for part in x.split(sizes.tolist())]
    return x / float(x.max()) + int(x.sum()) + x.min().item(), fixed, torch.stack(parts)


def test_numbers_stay_symbolic_and_constants_are_read(path):
    def inputs(*sizes):
        return {"x": torch.rand(5, 2) * 3, "sizes": torch.tensor(sizes)}

    travel(module_of(reading), inputs(2, 2, 1), [inputs(0, 4, 1), inputs(5, 0, 0)], path)
    assert is_flagged(path, **inputs(2, 2, 2))


def test_a_selection_that_python_walks_through_keeps_its_length(path):
    """PyTorch treats a length of 1 as a special case, and fixes no symbol to it."""
    module = module_of(lambda x: torch.stack([row * at for at, row in enumerate(x[x[:, 0] > 1], 2)]))
    travel(module, rows(2, 0, 0), [rows(0, 0, 4)], path)
    assert is_flagged(path, **rows(2, 2, 0)) and is_flagged(path, **rows(0, 0, 0))


def test_an_input_that_describes_a_shape_is_checked_as_a_whole(path):
    def forward(x, grid):
        height, width = grid.tolist()
        return x.view(height, width).t().flatten()

    def inputs(*grid):
        return {"x": torch.randn(6), "grid": torch.tensor(grid)}

    travel(module_of(forward), inputs(2, 3), [inputs(2, 3)], path)
    assert is_flagged(path, **inputs(3, 2))


def test_pytorchs_own_tests_of_a_length_assume_nothing(path):
    def forward(x):
        chosen = x[x[:, 0] > 1]
        normalised = torch.batch_norm(chosen, None, None, x[0], x[1].abs(), False, 0.1, 0.1, False)
        return normalised.sum(0), torch.cdist(chosen, x, 1).sum(0)

    travel(module_of(forward), rows(2, 0, 3), [rows(*each) for each in EVERY_EMPTINESS], path)
    assert not checked_lines(path)


def test_a_convolution_in_three_dimensions_needs_no_bias(path):
    module = torch.nn.Conv3d(2, 3, 2, bias=False).eval()
    trtscatter.export(module, x := torch.randn(1, 2, 3, 3, 3), path, target="rtx")
    assert_equals_eager(path, module, {"input": x})


@pytest.mark.full_grid
def test_images_may_lie_anywhere_in_a_text_of_any_length(path):
    transformers = pytest.importorskip("transformers")
    tiny = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 0, "vocab_size": 8}
    config = transformers.Qwen2VLConfig(
        text_config={**tiny, "num_attention_heads": 1, "bos_token_id": 1, "eos_token_id": 2},
        vision_config={"depth": 0, "embed_dim": 8, "hidden_size": 8, "num_heads": 1},
    )

    class Positions(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = transformers.Qwen2VLModel(config)

        def forward(self, types, mask, grid):
            found = self.model.get_rope_index(types, types, image_grid_thw=grid, attention_mask=mask)
            return [each.float() for each in found]

    def inputs(length, first, second, third, padding=0):
        types, mask = torch.zeros(2, length, dtype=torch.int64), torch.ones(2, length, dtype=torch.int64)
        types[0, first : first + 6] = types[0, second : second + 2] = types[1, third : third + 4] = 1
        mask[1, :padding] = 0
        return {"types": types, "mask": mask, "grid": torch.tensor([[1, 4, 6], [1, 4, 2], [1, 4, 4]])}

    along = {1: Dim("length", min=10, max=40)}
    fresh = [inputs(30, 0, 28, 9, padding=3), inputs(11, 2, 9, 0)]
    travel(
        Positions().eval(), inputs(12, 1, 9, 4), fresh, path, dynamic_shapes={"types": along, "mask": along}
    )
    assert is_flagged(path, **inputs(12, 1, 7, 4))


def hashing(x):
    torch.manual_seed(3)
    return (x @ torch.randn(4, 3))[torch.randperm(3)]


def test_draws_after_a_seed_are_constants(path):
    travel(module_of(hashing), rows(0, 1, 2), [rows(3, 2, 1)], path)


def from_the_best(x):
    return x - x[x[:, 0] == x[:, 0].max()]


@pytest.mark.full_grid
def test_a_selection_of_one_row_broadcasts(path):
    travel(module_of(from_the_best), rows(0, 1, 2), [rows(3, 2, 1), rows(1, 1, 1)], path)
    assert is_flagged(path, **rows(2, 2, 1))


def stopping_early(x):
    done, found = x[:, 0] > 1, []
    if done.any():  # early
        found += list(x[done.repeat_interleave(2)[::2]])
    last = x[torch.tensor([True, False, True])]
    is_kept = (last > 0.2).masked_fill(last > 0.7, False)
    return torch.stack([*found, *(last * is_kept)])


def test_a_loop_over_rows_that_the_example_lacks_assumes_only_the_test(path):
    travel(module_of(stopping_early), rows(0, 0, 0), [rows(0.5, -1, 0.9)], path)
    assert checked_lines(path) == {line_of("early")}
    assert is_flagged(path, **rows(0, 2, 0))
