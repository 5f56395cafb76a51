"""Masked PyTorch code goes through both exporters to an engine with eager PyTorch's values."""

import itertools

import pytest

import trtscatter
from tests.passes.padding.exporting import (
    MOST_ROWS,
    ROWS,
    Function,
    export,
    feeds,
    fixed_rightly,
    largest_shapes,
    sample,
    torch,
)
from tests.support.graphs import count_nodes
from tests.support.grid import by_grid
from tests.support.judges import rtx_refusal, run_strictly
from tests.support.oracle import assert_close

F = torch.nn.functional
WEIGHT = torch.linspace(-1, 1, 16).reshape(4, 4).flip(0).sin()
BIAS = torch.linspace(0, 1, 4)


def put(data, index, values, accumulate=False):
    return data.index_put(index if isinstance(index, tuple) else (index,), values, accumulate)


def by_bin(x, index, reduce, include_self=True):
    index = index[:, None].expand(-1, 4)
    return torch.ones(5, 4).scatter_reduce(0, index, x, reduce, include_self=include_self)


def into_a_traced_length(x, mask, index):
    rows = x[mask]
    buffer = x.new_zeros(len(rows), 4)
    buffer[: rows.shape[0]] = rows
    return buffer.sin().sum(0)


def assign_layers(x, mask, index):
    x[mask] = F.layer_norm(F.gelu(F.linear(x[mask], WEIGHT, BIAS)), (4,), BIAS, BIAS)
    return x


def assign_elements(x, mask, index):
    x[x > 0] = x[x > 0].log()
    return x


def assign_columns(x, mask, index):
    x = x.t().clone()
    x[:, mask] = x[:, mask] * 2
    return x


def assign_in_batches(x, mask, index):
    x = x.reshape(-1, 2, 2).clone()
    chosen = x.sum(-1) > 0
    x[chosen] = x[chosen].softmax(-1)
    return x


def assign_one_row(x, mask, index):
    x[mask] = BIAS
    return x


def copy_rows(x, mask, index):
    rows = mask.nonzero()[:, 0]
    return x.index_copy(0, rows, x.index_select(0, rows) * 2)


def convolve(x, mask, index):
    images = x.reshape(-1, 1, 2, 2)
    return put(images, mask, F.conv2d(images[mask], WEIGHT[:3, :3].reshape(1, 1, 3, 3), padding=1))


def nested(x, mask, index):
    rows, bins = x[mask], index[mask]
    inner = rows[:, 0] > 0
    return by_bin(rows[inner], bins[inner], "sum")


def write_into_selection(x, mask, index):
    rows = x[mask]
    rows[:, 1] = rows[:, 0] * 3
    return rows.sum(0)


def coordinates(x, mask, index):
    rows, columns = torch.where(x > 0.3)
    return put(torch.zeros_like(x), (rows, 3 - columns), x[rows, columns] * rows)


def attention(x, mask, index):
    rows = x[mask]
    return put(x, mask, (rows @ rows.t()).softmax(-1) @ rows)


def experts(x, mask, index):
    out = torch.zeros_like(x)
    for expert in range(2):
        (rows,) = torch.where(mask & (index % 2 == expert))
        out = out.scatter_add(0, rows[:, None].expand(-1, 4), F.linear(x[rows], WEIGHT + expert))
    return out


def in_order(x, mask, index):
    values = x[mask, 0].sort().values
    return (values * torch.arange(values.size(0))).sum()


ANY_MASK = {
    "layers": assign_layers,
    "elements": assign_elements,
    "columns": assign_columns,
    "batches": assign_in_batches,
    "nested": nested,
    "write_into_selection": write_into_selection,
    "coordinates": coordinates,
    "attention": attention,
    "experts": experts,
    "sort": in_order,
    "sum": lambda x, mask, index: x[mask].sum(0),
    "product": lambda x, mask, index: x[mask].prod(0),
    "mean": lambda x, mask, index: x[mask].mean(0),
    "mean_of_all": lambda x, mask, index: x[mask].mean(),
    "count": lambda x, mask, index: x[mask].sum(0) / (x[mask].size(0) + 1),
    "nan_outside": lambda x, mask, index: x.log()[x > 0].sum() + (1 / (x * mask[:, None]))[mask].tanh().sum(),
    "zero_divisor_outside": lambda x, mask, index: (100 // index[index > 0]).sum(),
    "bad_index_outside": lambda x, mask, index: WEIGHT[(index * 99 - 99)[index == 1]].sum(0) + x[0],
    "masked_select": lambda x, mask, index: x.masked_select(mask[:, None]).exp().sum(),
    "masked_scatter": lambda x, mask, index: x.masked_scatter(mask[:, None], x.flip(0) * 2),
    "two_masks": lambda x, mask, index: put(x, mask.flip(0), x[mask]),
    "two_masks_joined": lambda x, mask, index: torch.cat([x[mask], x[:2], x[index > 2]]).cumsum(0).sum(0),
    "last_write_wins": lambda x, mask, index: put(torch.zeros(5, 4), index[mask] - 2, x[mask]),
    "maximum_by_bin": lambda x, mask, index: by_bin(x[mask], index[mask], "amax"),
    "gram": lambda x, mask, index: x[mask].t() @ x[mask],
    "einsum": lambda x, mask, index: torch.einsum("ki,k->i", x[mask], x[mask][:, 0]),
    "flattened": lambda x, mask, index: x[mask].t().reshape(-1).cumsum(0).sum(),
    "differences": lambda x, mask, index: (x[mask][1:] - x[mask][:-1]).abs().sum(0),
    "reversed": lambda x, mask, index: put(x, mask, x[mask].flip(0)),
    "repeated": lambda x, mask, index: x[mask].repeat(2, 1).cumsum(0).sum(0),
    "padded": lambda x, mask, index: F.pad(x[mask], (1, 0, 2, 1), value=1.0).cumsum(0).sum(0),
    "integers": lambda x, mask, index: put(index, mask, index[mask] * 7),
    "booleans": lambda x, mask, index: put(mask, index > 1, (x[:, 0] > 0)[index > 1]),
    "halves": lambda x, mask, index: put(x.half(), mask, x.half()[mask] * 2),
    "any": lambda x, mask, index: (x[mask] > 1).any(),
    "copy_rows": copy_rows,
    "convolve": convolve,
    "pairs": lambda x, mask, index: (x[mask][:, None] - x[~mask][None]).abs().sum(),
    "ones_by_bin": lambda x, mask, index: torch.zeros(5).scatter_add(
        0, index[mask], torch.ones_like(x[mask, 0])
    ),
}
# PyTorch refuses these for an empty selection.
SOME_ROWS = {
    "maximum": lambda x, mask, index: x[mask].amax(0),
    "minimum_of_all": lambda x, mask, index: x[mask].min(),
    "argmax": lambda x, mask, index: (-x[mask].abs()).argmax(0),
    "last_row": lambda x, mask, index: x[mask][-1],
    "centred": lambda x, mask, index: put(x, mask, x[mask] - x[mask].mean(0, keepdim=True)),
    "variance": lambda x, mask, index: x[mask].var(0),
    "top_two": lambda x, mask, index: x[mask, 1].topk(2).indices,
    "one_row_broadcast": lambda x, mask, index: (x[mask] * x[x[:, 0] == x[:, 0].max()]).sum(0),
}
DYNAMO_ONLY = {
    "mean_by_bin": lambda x, mask, index: by_bin(x[mask], index[mask], "mean"),
    "mean_by_bin_alone": lambda x, mask, index: by_bin(x[mask], index[mask], "mean", include_self=False),
    "minimum_by_bin_alone": lambda x, mask, index: by_bin(x[mask], index[mask], "amin", include_self=False),
    "accumulate": lambda x, mask, index: put(torch.ones(5, 4), index[mask], x[mask], accumulate=True),
    "accumulate_in_place": lambda x, mask, index: put(x, mask, x[mask].exp(), accumulate=True),
}
FUNCTIONS = ANY_MASK | SOME_ROWS | DYNAMO_ONLY
# The dynamo exporter refuses these.
TORCHSCRIPT_ONLY = {"columns", "masked_select", "zero_divisor_outside"}


def exports():
    left_out = {"torchscript": DYNAMO_ONLY, "dynamo": TORCHSCRIPT_ONLY}
    for name, exporter, dynamic in itertools.product(FUNCTIONS, left_out, (False, True)):
        if name not in left_out[exporter]:
            label = f"{name}-{exporter}-{'dynamic' if dynamic else 'static'}"
            marks = [pytest.mark.slow] if exporter == "dynamo" else []
            yield pytest.param(name, exporter, dynamic, id=label, marks=marks)


@pytest.mark.parametrize(("name", "exporter", "dynamic"), list(exports()))
@pytest.mark.in_turn("exporter", "dynamic")
@pytest.mark.one_in(9)
def test_builds_and_equals_pytorch(name, exporter, dynamic):
    function = FUNCTIONS[name]
    model = export(function, exporter, dynamic)
    assert count_nodes(model, "NonZero")
    samples = [sample(seed=1), sample(density=1, seed=2), sample(31 if dynamic else ROWS, seed=3)]
    if name not in SOME_ROWS:
        samples.append(sample(density=0, seed=4))
    fixed_rightly(model, function, samples)


@pytest.mark.parametrize("name", ["sum", "reversed", "differences"])
def test_builds_and_equals_pytorch_without_a_profile(name):
    model = export(FUNCTIONS[name], "torchscript", True)
    fixed_rightly(model, FUNCTIONS[name], [sample(seed=1), sample(31, seed=3)], bounded=False)


@pytest.mark.parametrize("name", ["mean", "variance", "layers"])
def test_a_mask_that_selects_nothing_passes_the_comparison(name):
    model = export(FUNCTIONS[name], "torchscript", True)
    report = trtscatter.fix(model, target="rtx", inputs=feeds(model, sample(density=0)))
    assert report.stage("fixed").status == "passed"


def test_torchscripts_unbroadcast_row_reaches_every_selected_row():
    model, inputs = export(assign_one_row, "torchscript", True), sample(seed=1)
    fixed = trtscatter.fix(model, target="rtx").fixed_model
    assert_close(run_strictly(fixed, feeds(fixed, inputs))[0], Function(assign_one_row)(*inputs).numpy())


def with_unrelated_sizes(model):
    """As from `dynamic_axes={"x": [0], "mask": [0]}`: nothing says that the mask is as long as the data."""
    for value in model.graph.input:
        value.type.tensor_type.shape.dim[0].dim_param = f"{value.name}_rows"
    return model


@pytest.mark.parametrize(
    "function",
    [
        assign_one_row,
        lambda x, mask, index: put(x, mask, x[:1] * 2),
        lambda x, mask, index: put(x, mask, x[mask].sum(0)),
        lambda x, mask, index: put(x, mask, x[mask] * 2),
        lambda x, mask, index: put(x.reshape(-1, 2, 2).clone(), mask, x[0, :2]),
        lambda x, mask, index: put(x, mask, x[mask][:, :1]),
        lambda x, mask, index: put(x.reshape(-1, 2, 2).clone(), mask, x[mask][:, None, :2]),
        lambda x, mask, index: put(x.reshape(-1, 2, 2).clone(), mask, x[0, :2, None]),
        lambda x, mask, index: x.masked_scatter(mask[:, None], x.reshape(-1, 1).repeat(2, 1)[1:]),
    ],
    ids=[
        "constant",
        "leading_one",
        "sum",
        "own_rows",
        "two_axes",
        "column",
        "middle",
        "one_column",
        "masked_scatter",
    ],
)
@pytest.mark.one_in(3)
def test_a_value_is_broadcast_whatever_the_sizes_are_named(function):
    # Most of these files run on no input that shows anything, so `fix` has nothing to compare with.
    model = with_unrelated_sizes(export(function, "torchscript", True))
    largest = by_grid(largest_shapes(model, sample()), None)
    fixed = trtscatter.fix(model, target="rtx", verify=False, max_shapes=largest).fixed_model
    assert not count_nodes(fixed, "NonZero")
    for inputs in (sample(seed=1), sample(31, seed=2), sample(density=0)):
        assert_close(run_strictly(fixed, feeds(fixed, inputs))[0], Function(function)(*inputs).numpy())
    arrays = feeds(fixed, sample())
    profile = {name: [(rows, *x.shape[1:]) for rows in (2, ROWS, 64)] for name, x in arrays.items()}
    assert rtx_refusal(fixed, profile, arrays) is None


@pytest.mark.parametrize("rename", [lambda model: model, with_unrelated_sizes], ids=["shared", "unrelated"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, mask, index: (x[mask] * torch.arange(len(x[mask]))[:, None]).sum(),
        lambda x, mask, index: x[mask].reshape(len(x[mask]), 2, 2).sum(),
        lambda x, mask, index: sum(x[mask].unbind()),
        into_a_traced_length,
        lambda x, mask, index: (x.new_ones(len(x[mask]), 4).cumsum(0) * x[mask]).sum(),
        lambda x, mask, index: torch.cat([x[mask], x[: len(x[mask])]], 1).sum(),
        lambda x, mask, index: (x[mask] * x[: len(x[mask])]).sum(),
        lambda x, mask, index: x.index_put((mask,), x[: len(x[mask])]),
        lambda x, mask, index: x.new_zeros(5, 4).scatter_add(
            0, index[mask][:, None].expand(len(x[mask]), 4), x[mask]
        ),
        lambda x, mask, index: x[mask].t() @ x[: len(x[mask])],
    ],
    ids=[
        "traced_constant",
        "traced_shape",
        "traced_loop",
        "traced_buffer",
        "traced_factor",
        "traced_slice",
        "traced_sliced_factor",
        "traced_updates",
        "traced_index",
        "traced_product",
    ],
)
def test_a_file_that_fails_at_other_counts_is_not_made_silently_wrong(function, rename):
    report = trtscatter.fix(rename(export(function, "torchscript", True)), target="rtx", verify=False)
    assert any(f.code == "TS120" and not f.repaired for f in report.findings)
    assert count_nodes(report.fixed_model, "NonZero")


def pool_and_unpool(x, mask, index):
    """As PyTorch Geometric's top-k pooling keeps nodes, numbers them again, and puts them back."""
    kept = x[:, 0].argsort(descending=True)[mask]
    clusters = torch.arange(kept.shape[0])
    numbers = put(torch.full_like(index, -1), kept, clusters)
    graphs = clusters.scatter(0, clusters, index[kept])
    return put(torch.zeros_like(x), kept, x[kept].sin() + graphs[:, None]) + numbers[:, None]


def test_selected_rows_of_a_permutation_are_written_without_a_sort():
    samples = [sample(), sample(5, density=0), sample(7, density=1), sample(MOST_ROWS, seed=1)]
    report = fixed_rightly(export(pool_and_unpool, "dynamo", dynamic=True), pool_and_unpool, samples, True)
    assert {rewrite.lowering for rewrite in report.rewrites} <= {"mask", "gather"}
