"""torch_scatter's operators. Where the library is not installed, loops stand in for it under its names."""

import importlib
import math
from types import SimpleNamespace

import pytest
import torch
from torch.export import Dim

import trtscatter
from tests.pytorch.journey import assert_translated, module_of, travel
from tests.pytorch.scatter_loops import OPERATORS
from trtscatter.pytorch.substitutes import Substitutes

LOOPS = SimpleNamespace(**{name: loop for name, (_, loop) in OPERATORS.items()})
ROWS = Dim("rows", max=40)


@pytest.fixture
def library():
    return pytest.importorskip("torch_scatter", reason="torch_scatter must be compiled for this PyTorch")


@pytest.fixture(scope="module")
def operators():
    if importlib.util.find_spec("torch_scatter"):
        importlib.import_module("torch_scatter")
        yield torch.ops.torch_scatter
        return
    with torch.library._scoped_library("torch_scatter", "FRAGMENT") as stand_in:
        for name, (schema, loop) in OPERATORS.items():
            stand_in.define(name + schema)
            stand_in.impl(name, loop, "CompositeImplicitAutograd")
        yield torch.ops.torch_scatter


def inputs(rows, dtype=torch.float32):
    """With ties, empty bins, and rows outside the offsets."""
    return {
        "x": torch.randint(-3, 4, (2, rows, 3)).to(dtype),
        "index": torch.randint(6, (2, rows)),
        "offsets": torch.randint(rows + 1, (2, 5)).sort().values,
    }


def every_form(ops, x, index, offsets):
    ascending, found = index.sort().values, []
    for how in ("sum", "mul", "mean", "min", "max"):
        scatter = getattr(ops, f"scatter_{how}")
        out = torch.ones_like(x[:, :1]).repeat(1, 6, 1)
        found += [scatter(x, index[0], -2, None, None), scatter(x, index, 1, out, None), out]
        found += [scatter(x[0], index[0, :, None].expand(-1, 3), 0, None, 8)]
    for how in ("sum", "mean", "min", "max"):
        coo, csr = (getattr(ops, f"segment_{how}_{form}") for form in ("coo", "csr"))
        found += [
            coo(x[0], ascending[0], None, None),
            coo(x, ascending, None, 7),
            coo(x, ascending[:1], None, 7),
        ]
        found += [csr(x[0], offsets[0], None), csr(x, offsets, None), csr(x, offsets[:1], None)]
    table, from_zero = x[:, :1] + torch.arange(6)[:, None], offsets[:1] - offsets[0, 0]
    found += [ops.gather_coo(table, ascending, None), ops.gather_coo(table[0], ascending[0], None)]
    if from_zero[0, -1]:
        found += [
            ops.gather_csr(table[0, :4], from_zero[0], None),
            ops.gather_csr(table[:, :4], from_zero, None),
        ]
    return found


def assert_same_in_every_form(ops, expected_ops):
    for rows in (1, 2, 7, 20):
        for dtype in (torch.float32, torch.int64, torch.int32):
            given = inputs(rows, dtype)
            expected = every_form(expected_ops, **given)
            with Substitutes():
                torch.testing.assert_close(every_form(ops, **given), expected)


def test_the_loops_are_the_library(library):
    assert_same_in_every_form(LOOPS, torch.ops.torch_scatter)


def test_the_substitutes_are_the_operators(operators):
    assert_same_in_every_form(operators, operators)


def test_from_the_module_to_the_engine(operators, path):
    def forward(x, index, offsets):
        out = torch.full((2, 6, 3), -math.inf)
        operators.scatter_max(x, index, 1, out, None)
        finite = x.nan_to_num(0, 0, 0)
        return (
            out,
            operators.scatter_min(x[0], index[0], 0, None, 6),
            operators.segment_mean_coo(finite[0], index[0].sort().values, None, 6),
            operators.segment_max_csr(finite, offsets, None),
        )

    fresh = [inputs(1), inputs(40), inputs(9)]
    fresh[-1]["x"][:, ::2] = torch.tensor([math.nan, math.inf, -math.inf])
    shapes = {"x": {1: ROWS}, "index": {1: ROWS}}
    travel(module_of(forward), inputs(12), fresh, path, dynamic_shapes=shapes)


@pytest.mark.full_grid
def test_sizes_that_depend_on_the_index(operators, path):
    def forward(x, index, offsets):
        rows = operators.gather_csr(x[0, :1] + torch.arange(4)[:, None], offsets[0] - offsets[0, 0], None)
        return operators.scatter_max(x, index[0], 1, None, None), rows

    fresh = [{**inputs(12), "index": torch.randint(bins, (2, 12))} for bins in (1, 30)]
    assert_translated(module_of(forward), inputs(12), fresh, path)


def test_the_library_functions_on_a_selection(library, path):
    def forward(x, index):
        x, index = x[index > 0], index[index > 0]
        cells = index.unique(return_inverse=True)[1]
        return (
            library.scatter_mean(x, cells, dim=0),
            library.scatter_max(x, cells, dim=0),
            library.scatter(x, index, dim=0, reduce="mul"),
            library.scatter_softmax(x, index, dim=0),
            library.scatter_std(x, index, dim=0),
            library.scatter_logsumexp(x, index, dim=0, dim_size=30),
        )

    def points(rows, bins):
        return {"x": torch.randn(rows, 3), "index": torch.randint(bins, [rows])}

    fresh = [points(40, 30), points(5, 2), points(3, 1)]
    assert_translated(module_of(forward), points(12, 5), fresh, path, [{0: ROWS}, {0: ROWS}])


def test_the_gradient_of_a_maximum_goes_to_its_position(library, path):
    def forward(x, index, offsets):
        with torch.enable_grad():
            x = x.requires_grad_()
            best = library.scatter_max(x, index, 1, dim_size=6)[0]
            return torch.autograd.grad(best.sum() + library.segment_csr(x, offsets).square().sum(), x)[0]

    def whole(rows):
        return {**inputs(rows), "offsets": torch.tensor([[0, 3, 3, rows]])}

    travel(module_of(forward), whole(12), [whole(12)], path)


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("scatter_max", ([0, 5, 1], 0, None, 5), "index 5 is outside [0, 5) on axis 0 of scatter_max"),
        ("scatter_mul", ([0, -1, 1], 0, None, None), "index -1 is outside"),
        ("segment_sum_coo", ([0, 2, 1], None, None), "indices of segment_sum_coo are not in ascending order"),
        ("segment_max_csr", ([0, 4], None), "index 4 is outside [0, 4) on the offsets"),
        ("gather_csr", ([0, 2, 1, 3], None), "offsets of gather_csr are not in ascending order"),
        ("gather_coo", ([0, 3], None), "index 3 is outside [0, 3)"),
    ],
)
def test_a_bad_index_never_reaches_the_library(name, arguments, words, operators, path):
    module = module_of(lambda x, index: getattr(operators, name)(x, index, *arguments[1:]))
    with pytest.raises(trtscatter.ExportError) as raised:
        trtscatter.export(module, (torch.ones(3), torch.tensor(arguments[0])), path, target="rtx")
    (finding,) = raised.value.report.findings
    assert (finding.code, finding.source.file) == ("TS601", __file__)
    assert words in finding.message
