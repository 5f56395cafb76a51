"""PyTorch's own samples of its operators that index, sort or select: each exports, builds and equals eager.

The usual run takes a seeded few. `TRTSCATTER_FULL_GRID=1 pytest tests/pytorch/test_opinfo.py` takes them all.
"""

import random
from collections import defaultdict

import onnx
import pytest
import torch

from tests.support import opinfo
from tests.support.grid import IS_FULL_GRID, by_grid

ENTRIES = """
    __getitem__ _segment_reduce.lengths _segment_reduce.offsets _unsafe_masked_index
    _unsafe_masked_index_put_accumulate argmax argmin argsort argwhere as_strided as_strided_scatter bincount
    bucketize count_nonzero cummax cummin cumprod cumsum diag diag_embed diagonal diagonal_scatter flip gather
    histc index_add index_copy index_fill index_put index_reduce.amax index_reduce.amin index_reduce.mean
    index_reduce.prod index_select isin kthvalue logcumsumexp masked_fill masked_scatter masked_select
    max.reduction_with_dim median min.reduction_with_dim mode msort nanmedian nanquantile narrow
    nn.functional.embedding nn.functional.embedding_bag nn.functional.max_unpool1d nn.functional.max_unpool2d
    nn.functional.max_unpool3d nn.functional.one_hot nonzero nonzero_static put quantile repeat_interleave
    roll scatter scatter_add scatter_reduce.amax scatter_reduce.amin scatter_reduce.mean scatter_reduce.prod
    scatter_reduce.sum searchsorted select select_scatter slice slice_scatter sort take take_along_dim topk
    tril triu unfold unique unique_consecutive unravel_index where
""".split()  # noqa: SIM905
SAMPLES_IN_A_MODULE = by_grid(2, 16)
# Their hundreds of samples differ only in values and flags, so each shape and axis takes one export.
REPETITIVE = ("unique", "unique_consecutive")
VARIED = [name for name in by_grid(random.Random(1).sample(ENTRIES, 3), ENTRIES) if name not in REPETITIVE]


@pytest.mark.slow
@pytest.mark.parametrize("name", VARIED)
@pytest.mark.one_in(2)
def test_the_samples_go_to_an_engine(name, path):
    dtype = torch.float32 if torch.float32 in opinfo.entries()[name].dtypes else torch.int64
    calls = opinfo.calls_of(name, dtype)
    for first in range(0, len(calls) if IS_FULL_GRID else 1, SAMPLES_IN_A_MODULE):
        opinfo.export_and_build(name, calls[first : first + SAMPLES_IN_A_MODULE], path)


@pytest.mark.full_grid
@pytest.mark.parametrize("name", REPETITIVE)
def test_samples_of_one_shape_share_an_engine(name, path):
    entry, alike = opinfo.entries()[name], defaultdict(list)
    torch.manual_seed(0)
    for sample in entry.sample_inputs("cpu", torch.float32):
        alike[sample.input.shape, sample.kwargs["dim"]].append(sample)
    for samples in alike.values():
        flags = dict.fromkeys(tuple(sample.kwargs.items()) for sample in samples)
        calls = [(lambda x, flags=flags: [entry(x, **dict(each)) for each in flags], [samples[0].input])]
        opinfo.export_and_build(name, calls, path)
        model = onnx.load(path)
        for sample in samples[1:]:
            opinfo.assert_equals_eager(model, opinfo.Calls(calls), [sample.input])


@pytest.mark.full_grid
def test_scalars_and_empty_tensors(path):
    scalar, none, index = torch.tensor(2.5), torch.zeros(0, 3), torch.zeros(2, 0, dtype=torch.uint8)
    calls = [
        (lambda x: [x.kthvalue(1), x.median(0, True), x.mode(), x.quantile(0.3), x.cummax(0)], [scalar]),
        (lambda x: [x.topk(1), x.argmin(), x.nonzero(), x.nonzero_static(size=2), x.histc(3)], [scalar]),
        (lambda x: [x.median(), x.nanmedian(1), x.cummin(1), x.histc(2), x.nonzero_static(size=2)], [none]),
        (lambda x, known: torch.isin(x, known), [torch.arange(3.0), none]),
        (lambda x, index: x.gather(0, index), [torch.arange(3.0), index]),
    ]
    opinfo.export_and_build("", calls, path)


def test_an_output_that_is_always_empty_needs_no_other_inputs(path):
    opinfo.export_and_build("", [(lambda x: [x.sort(), x.nonzero()], [torch.zeros(0)])], path)


def test_sums_of_halves_and_counts_of_bytes(path):
    calls = [
        (lambda x: [x.cumsum(0), x.cumprod(0), x.cumsum(0, dtype=torch.float32)], [torch.randn(5).half()]),
        (torch.count_nonzero, [torch.tensor([0, 3, 255], dtype=torch.uint8)]),
    ]
    opinfo.export_and_build("", calls, path)


def test_writes_through_views(path):
    def forward(x, start):
        written = x.clone().fill_diagonal_(7)
        written.diagonal(-1).copy_(x[0, :2])
        return written, x.narrow(1, start, 2), x.as_strided_scatter(x[:2, :2], (2, 2), (1, 3), 2)

    opinfo.export_and_build("", [(forward, [torch.randn(3, 4), torch.tensor(-3)])], path)
