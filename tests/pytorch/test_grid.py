"""Each operation, by type, axis and static or dynamic shape, from a module to an engine.

One module holds all the variants of an operation, since tracing and building have a fixed cost.
TRTSCATTER_FULL_GRID=1 runs every combination.
"""

import itertools
from dataclasses import dataclass

import pytest
import torch
from torch.export import Dim
from torch.nn.functional import embedding_bag

from tests.pytorch.journey import module_of, travel
from tests.support.grid import IS_FULL_GRID, by_grid

pytestmark = pytest.mark.filterwarnings("ignore:.*(in beta|reduce argument)")

REDUCTIONS = ("sum", "prod", "mean", "amax", "amin")
F32, F16, BF16, I64, I32, BOOL = (
    torch.float32,
    torch.float16,
    torch.bfloat16,
    torch.int64,
    torch.int32,
    torch.bool,
)


@dataclass
class Draw:
    """Tensors with `bins` places on `axis`, for `writes` updates."""

    dtype: torch.dtype
    axis: int
    bins: int
    writes: int

    def shape(self, length, others=(3, 4)):
        at = self.axis % 3
        return (*others[:at], length, *others[at:])

    def values(self, *shape):
        if self.dtype == BOOL:
            return torch.rand(shape) < 0.5
        # Quarters add up exactly, in every type and order.
        whole = torch.randint(-5, 6, shape)
        return (whole / 4 if self.dtype.is_floating_point else whole).to(self.dtype)

    def data(self):
        return self.values(*self.shape(self.bins))

    def updates(self):
        return self.values(*self.shape(self.writes))

    def index(self, *shape):
        return torch.randint(self.bins, shape)


def scatter(d):
    def forward(x, index, distinct, src):
        results = [x.scatter(d.axis, distinct, src), x.scatter(d.axis, index, 1)]
        results.append(x.scatter_add(d.axis, index, src))
        for reduce in ("add", "multiply"):
            results += [x.scatter(d.axis, index, value, reduce=reduce) for value in (src, 2)]
        return results

    # The indices are narrower than the data, and `src` is larger than they are.
    distinct = torch.rand(d.shape(d.bins, (2, 4))).argsort(d.axis).narrow(d.axis, 0, min(d.bins, d.writes))
    index, src = d.index(*d.shape(d.writes, (3, 2))), d.values(*d.shape(d.writes + 2))
    return forward, {"x": d.data(), "index": index, "distinct": distinct.contiguous(), "src": src}


def scatter_reduce(d):
    def forward(x, index, rows, src):
        reductions = [r for r in REDUCTIONS if (r, d.dtype) != ("mean", BOOL)]
        expanded = rows.view(d.shape(-1, (1, 1))).expand_as(src)
        variants = [(index, r) for r in reductions] + [(expanded, r) for r in reductions[2:4]]
        return [
            x.scatter_reduce(d.axis, i, src, r, include_self=s) for i, r in variants for s in (True, False)
        ]

    index, rows = d.index(*d.shape(d.writes)), d.index(d.writes)
    return forward, {"x": d.data(), "index": index, "rows": rows, "src": d.updates()}


def index_family(d):
    def forward(x, index, distinct, src, rows, value):
        results = [
            x.index_add(d.axis, index, src),
            x.index_add(d.axis, index.int(), src, alpha=1 if d.dtype == BOOL else -2),
            x.index_copy(d.axis, distinct, rows),
            x.index_fill(d.axis, index, 1),
            x.index_fill(d.axis, -1 - index, value),
        ]
        for reduce in REDUCTIONS[1:] if d.dtype != BOOL else ():
            results += [x.index_reduce(d.axis, index, src, reduce, include_self=s) for s in (True, False)]
        return results

    distinct = torch.randperm(d.bins)[: d.writes]
    return forward, {
        "x": d.data(),
        "index": d.index(d.writes),
        "distinct": distinct,
        "src": d.updates(),
        "rows": d.values(*d.shape(len(distinct))),
        "value": d.values(),
    }


def assigned(x, subscript, values):
    x = x.clone()
    x[subscript] = values
    return x


def index_put(d):
    at = d.axis % 3
    first, last = (1, 2) if at == 0 else (0, 2 if at == 1 else 1)

    def forward(x, index, other, distinct, src, rows, pairs):
        def put(indices, values):
            return torch.ops.aten.index_put(x, [indices.get(axis) for axis in range(3)], values, True)

        return [
            put({at: index}, src),
            put({at: index.int()}, pairs[0, 0]),
            assigned(x, (*[slice(None)] * at, distinct), rows),
            put({at: index, first: other}, pairs[:, :1] if 0 in (at, first) else pairs[:, 0]),
            put({at: index, last: other}, pairs[0, :1]),
            put({at: index[:, None], first: other[:, None], last: torch.arange(2)}, pairs),
        ]

    distinct = torch.randperm(d.bins)[: d.writes]
    return forward, {
        "x": d.data(),
        "index": torch.randint(-d.bins, d.bins, [d.writes]),
        "other": torch.randint(-3, 3, [d.writes]),
        "distinct": distinct - d.bins * torch.randint(2, distinct.shape),
        "src": d.updates(),
        "rows": d.values(*d.shape(len(distinct))),
        "pairs": d.values(d.writes, 2),
    }


def masks(d):
    at = d.axis % 3
    before = [slice(None)] * at

    def forward(x, mask, row_mask, flat, rows, value):
        spread = row_mask.view(d.shape(-1, (1, 1)))
        two_axes = (row_mask, torch.tensor([1])) if at == 0 else (torch.tensor([1]), *before[1:], row_mask)
        return [
            assigned(x, mask, 1),
            assigned(x, mask, flat),
            x.index_put([mask], flat, accumulate=True),
            x.index_put([mask], value, accumulate=True),
            assigned(x, mask[:, :, 0], value),
            assigned(x, (*before, row_mask), rows),
            assigned(x, two_axes, value),
            x.masked_scatter(mask, torch.cat([flat, flat])),
            x.masked_scatter(spread, rows),
            x.masked_scatter(spread.expand_as(x), rows),
        ]

    def mask(shape, count):
        return (torch.randperm(torch.Size(shape).numel()) < count).view(shape)

    count = min(d.bins - 1, d.writes)
    return forward, {
        "x": d.data(),
        "mask": mask(d.shape(d.bins), d.writes),
        "row_mask": mask([d.bins], count),
        "flat": d.values(d.writes),
        "rows": d.values(*d.shape(count)),
        "value": d.values(),
    }


def gathers(d):
    def forward(x, index, thin):
        return [
            x.gather(d.axis, index),
            x.gather(d.axis, thin),
            x.take_along_dim(index, d.axis),
            torch.take_along_dim(x, -1 - thin, dim=d.axis),
            x.take_along_dim(index),
        ]

    index, thin = d.index(*d.shape(d.writes)), d.index(*d.shape(d.writes, (1, 4)))
    return forward, {"x": d.data(), "index": index, "thin": thin}


def bincount(d):
    def forward(x, index, weights):
        length = x.shape[0]
        counts = index.bincount(minlength=length)
        return [counts, x * counts, torch.bincount(index.int(), weights.float(), 16)]

    return forward, {"x": d.values(d.bins), "index": d.index(d.writes), "weights": d.values(d.writes)}


def bags(d):
    def forward(table, words, offsets, ends, weights, square):
        results = [embedding_bag(words, table, offsets, mode="sum", per_sample_weights=weights)]
        for turn, mode in enumerate(("sum", "mean", "max")):
            forms = [
                embedding_bag(words.int(), table, offsets.int(), mode=mode),
                embedding_bag(words, table, ends, mode=mode, include_last_offset=True, padding_idx=1),
                embedding_bag(square, table, mode=mode),
                embedding_bag(square, table, mode=mode, padding_idx=-11),
            ]
            results += by_grid(forms[turn % 2 :: 2], forms)
        return results

    # Some bags are empty.
    offsets = torch.cat([torch.zeros(1).long(), torch.randint(d.writes + 1, [d.bins]).sort().values])
    return forward, {
        "table": d.values(12, 4),
        "words": d.index(d.writes),
        "offsets": offsets,
        "ends": torch.cat([offsets, torch.tensor([d.writes])]),
        "weights": d.values(d.writes),
        "square": d.index(d.writes, 3),
    }


def _cells():
    """Each operation once static and once dynamic, in turn through types and axes; or the whole product."""
    operations = (scatter, scatter_reduce, index_family, index_put, masks, gathers, bincount, bags)
    for turn, operation in enumerate(operations):
        axes = (0,) if operation in (bincount, bags) else (0, 1, -1)
        types = (F32, F16, BF16) if operation is bags else (F32, F16, BF16, I64, I32, BOOL)
        cells = [(dtype, axes[(at + turn) % len(axes)], at % 3 == 1) for at, dtype in enumerate(types)]
        cells = cells if operation is bags else cells[turn % 2 :: 2]
        static = [cell for cell in cells if not cell[-1]]
        cells = [static[turn // 2 % len(static)], *(cell for cell in cells if cell[-1])]
        if IS_FULL_GRID:
            cells = list(itertools.product(types, axes, (False, True)))
        for position, (dtype, axis, dynamic) in enumerate(cells):
            name = f"{operation.__name__}-{str(dtype)[6:]}-axis{axis}-{'dynamic' if dynamic else 'static'}"
            marks = [pytest.mark.slow] if position else []
            yield pytest.param(operation, dtype, axis, dynamic, id=name, marks=marks)


@pytest.mark.parametrize(("operation", "dtype", "axis", "dynamic"), list(_cells()))
@pytest.mark.one_in(4)
def test_from_module_to_engine(operation, dtype, axis, dynamic, path):
    forward, example = operation(Draw(dtype, axis, 6, 9))
    sizes = [(11, 7), (5, 14)] if dynamic else [(6, 9)] * 2
    fresh = [operation(Draw(dtype, axis, *size))[1] for size in sizes]
    # Without a largest size, the many rewrites of one module take long to build.
    dim = Dim.DYNAMIC if operation in (masks, gathers, bincount) else Dim.DYNAMIC(max=32)
    shapes = {
        name: {at: dim for at, size in enumerate(x.shape) if size != fresh[0][name].shape[at]}
        for name, x in example.items()
    }
    travel(module_of(forward), example, fresh, path, dynamic_shapes=shapes if dynamic else None)
