"""What graph networks and interatomic potentials do beyond scatters."""

import pytest
import torch

import trtscatter
from tests.pytorch.journey import (
    assert_equals_eager,
    assert_translated,
    codes,
    is_flagged,
    module_of,
    shape,
    travel,
)

pytestmark = pytest.mark.filterwarnings("ignore:Sparse", "ignore:Dynamo does not know")
ROWS = torch.export.Dim("rows", max=40)


def test_an_index_and_its_offsets_convert_both_ways(tmp_path):
    def forward(x, index):
        offsets = torch._convert_indices_from_coo_to_csr(index, 5, out_int32=True)
        pairs = torch._convert_indices_from_csr_to_coo(offsets, index.int() * 2, transpose=True)
        edited = torch._convert_indices_from_coo_to_csr(index, 5)
        edited[1:3] = 0
        return offsets * x, pairs * x, torch._convert_indices_from_csr_to_coo(edited, index) * x

    def inputs(*index):
        return {"x": torch.ones(1), "index": torch.tensor(index)}

    path, fresh = tmp_path / "m.onnx", [inputs(4, 4), inputs(1, 1, 1, 3, 3), inputs(0, 0)]
    travel(module_of(forward), inputs(0, 2, 4), fresh, path, dynamic_shapes={"index": {0: ROWS}})
    assert all(is_flagged(path, **inputs(*index)) for index in [(2, 1), (-1, 0), (0, 5)])


def test_offsets_of_unbounded_sizes_are_made_in_inference_mode(tmp_path):
    def forward(x, index):
        with torch.inference_mode():
            return torch._convert_indices_from_coo_to_csr(index, x.shape[0]) + 0

    def inputs(rows, *index):
        return {"x": torch.ones(rows), "index": torch.tensor(index)}

    shapes = {name: {0: torch.export.Dim(f"{name}_rows")} for name in ("x", "index")}
    fresh = [inputs(2, 1, 1), inputs(9, 0, 3, 3, 3, 7)]
    assert_translated(module_of(forward), inputs(5, 0, 2, 4), fresh, tmp_path / "m.onnx", shapes)


@pytest.mark.parametrize(
    "forward",
    [
        lambda at: torch._convert_indices_from_coo_to_csr(at, 3),
        lambda at: torch._convert_indices_from_csr_to_coo(at, at),
        lambda at: torch.sparse_coo_tensor(at.expand(2, 3), at, (3, 3)).to_sparse_csr().values(),
        lambda at: torch.sparse_csr_tensor(torch.arange(4), at, at, (3, 3)).to_dense(),
        lambda at: torch.sparse_csc_tensor(torch.arange(4), at, at, (3, 99)).to_dense(),
    ],
)
def test_a_bad_index_of_a_sparse_matrix_never_reaches_pytorchs_kernels(tmp_path, forward):
    with pytest.raises(trtscatter.ExportError, match=r"TS601.*index 50 is outside"):
        trtscatter.export(module_of(forward), torch.tensor([0, 1, 50]), tmp_path / "m.onnx")


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = torch.nn.LSTM(3, 2, bidirectional=True)
        self.gru = torch.nn.GRU(4, 3, batch_first=True)

    def forward(self, x, batch):
        graphs = x.new_zeros(int(batch.max()) + 1, 3).index_add(0, batch, x)
        steps, (_, cell) = self.lstm(graphs[None])
        return self.gru(steps)[0], cell


@pytest.mark.full_grid
def test_a_recurrence_takes_a_number_of_graphs_that_depends_on_values(tmp_path):
    example, fresh = ({"x": torch.randn(6, 3), "batch": torch.arange(6) // size} for size in (2, 1))
    assert_translated(Recurrent().eval(), example, [fresh], tmp_path / "m.onnx")


class Irrep(tuple):
    def __len__(self):
        raise NotImplementedError


class Potential(torch.nn.Module):
    needs_gradients = True

    def __init__(self, style):
        super().__init__()
        self.style, self.irreps = style, (Irrep((0, 1)),)

    def forward(self, charges, positions):
        positions = positions * 2 if self.style == "computed" else positions
        if not torch.compiler.is_compiling():
            positions.requires_grad_(True)
        energy = (positions.sin().sum(1) * charges).sum()
        if self.style != "backward":
            return -torch.autograd.grad([energy], [positions])[0]
        (energy + torch.zeros([], requires_grad=True)).backward()
        return -positions.grad


@pytest.mark.parametrize("style", ["input", "computed", "backward"])
def test_forces_whose_positions_are_marked_only_in_eager_mode(style, tmp_path):
    example, fresh = ({"charges": torch.randn(4), "positions": torch.randn(4, 3)} for _ in range(2))
    assert_translated(Potential(style).eval(), example, [fresh], tmp_path / "m.onnx")
    assert not example["positions"].requires_grad


def entries(seed):
    generator = torch.Generator().manual_seed(seed)
    return {
        "x": torch.randn(5, 2, generator=generator),
        "edges": torch.randint(4, (2, 9), generator=generator),
        "weights": torch.randn(9, generator=generator),
    }


def test_a_sparse_matrix_meets_dense_ones(tmp_path):
    def forward(x, edges, weights):
        matrix = torch.sparse_coo_tensor(edges, weights, (4, 5))
        assert matrix.is_sparse and matrix.shape == (4, 5) and not matrix.is_coalesced()
        by_rows = matrix.to_sparse_csr()
        again = torch.sparse_csr_tensor(
            by_rows.crow_indices(), by_rows.col_indices(), by_rows.values(), (4, 5)
        )
        largest = torch.sparse.mm(again, x, "amax")
        return torch.sparse.mm(matrix, x), x.T @ (matrix.t() * 2), matrix.to_dense(), largest

    module, path = module_of(forward), tmp_path / "m.onnx"
    assert "TS613" not in codes(trtscatter.export(module, entries(0), path, target="rtx"))
    assert_equals_eager(path, module, entries(1))
    assert is_flagged(path, **{**entries(0), "edges": torch.full((2, 9), 4)})


@pytest.mark.full_grid
def test_two_sparse_matrices_multiply(tmp_path):
    def forward(x, edges, weights):
        matrix = torch.sparse_coo_tensor(edges, weights, (5, 5))
        square = torch.sparse.mm(matrix, matrix).coalesce()
        (rows, columns), values = square.indices(), square.values()
        return x.index_add(0, rows, x[columns] * values[:, None].tanh())

    assert_translated(module_of(forward), entries(0), [entries(1), entries(2)], tmp_path / "m.onnx")


def test_a_number_of_entries_that_is_read_from_values_reserves_no_memory(tmp_path):
    def forward(x, edges, weights):
        matrix = torch.sparse_coo_tensor(edges, weights, (5, 5))
        return matrix.index_select(0, edges[0]).t() @ weights

    path, edges = tmp_path / "m.onnx", torch.export.Dim("edges", max=100_000)
    sizes = {"x": None, "edges": {1: edges}, "weights": {0: edges}}
    trtscatter.export(module_of(forward), entries(0), path, target="rtx", dynamic_shapes=sizes, verify=False)
    assert_equals_eager(path, module_of(forward), entries(1))
    report = trtscatter.convert(path, tmp_path / "m.engine", target="rtx", verify=False)
    assert report.engine.scratch_bytes < 100e6


def test_the_inner_sizes_of_a_sparse_product_must_agree(tmp_path):
    def forward(x, edges, weights):
        return torch.sparse_coo_tensor(edges, weights, (4, 5)) @ x

    module, path = module_of(forward), tmp_path / "m.onnx"
    sizes = {"x": {0: torch.export.Dim("rows", max=9)}, "edges": None, "weights": None}
    trtscatter.export(module, entries(0), path, target="rtx", dynamic_shapes=sizes, verify=False)
    assert_equals_eager(path, module, entries(1))
    assert shape(path) == [5, 2]


def test_a_sparse_output_is_refused(tmp_path):
    def forward(x, edges, weights):
        return x, torch.sparse_coo_tensor(edges, weights, (5, 5))

    with pytest.raises(trtscatter.ExportError, match=r"(?s)return of a sparse.*to_dense"):
        trtscatter.export(module_of(forward), entries(0), tmp_path / "m.onnx", target="rtx", verify=False)


@pytest.mark.full_grid
def test_a_row_before_the_first_of_a_sparse_matrix_is_flagged(tmp_path):
    module, path = module_of(lambda x, at: x.to_sparse().index_select(0, at).to_dense()), tmp_path / "m.onnx"
    x, sizes = torch.rand(3, 3), {"x": [3, 3], "at": [4]}
    trtscatter.export(module, (x, torch.tensor([0, 2])), path, target="rtx", max_shapes=sizes, verify=False)
    assert_equals_eager(path, module, {"x": x, "at": torch.tensor([-1, -3, 1])})
    assert is_flagged(path, x=x, at=torch.tensor([-4, 0, 1, 2]))


def test_another_operation_on_a_sparse_matrix_is_refused_at_its_line(tmp_path):
    def forward(x, edges, weights):
        return torch.sparse.softmax(torch.sparse_coo_tensor(edges, weights, (5, 5)), 1) @ x

    with pytest.raises(
        trtscatter.ExportError, match=r"(?s)softmax` of a sparse.*torch.sparse.softmax.*to_dense"
    ):
        trtscatter.export(module_of(forward), entries(0), tmp_path / "m.onnx", target="rtx")
