"""What tracing froze and simplifiers erased, where only names and runs tell it from what an author meant."""

import functools

import pytest
from onnx import numpy_helper

import trtscatter
from tests.passes.padding.exporting import ROWS, export, feeds, sample, torch
from tests.pytorch.journey import module_of
from tests.support.graphs import count_nodes
from tests.support.judges import run_onnxruntime, run_strictly
from tests.support.oracle import assert_close
from tests.support.plain_export import plain_export


def errors(model, target="10.7", **options):
    report = trtscatter.fix(model, target=target, verify=False, **options)
    return [f.code for f in report.findings if f.severity == "error" and not f.repaired]


def simplified(model, *, renames):
    """Fold constants and drop the nodes that change nothing, as onnxsim does, or with `renames` onnxslim."""
    from polygraphy.backend.onnx import fold_constants, infer_shapes

    graph = (model := infer_shapes(fold_constants(model))).graph
    zeros = {each.name for each in graph.initializer if not numpy_helper.to_array(each).any()}
    shapes = {each.name: each.type.tensor_type.shape for each in [*graph.input, *graph.value_info]}
    for node in list(graph.node):
        if node.op_type == "Add" and node.input[0] in zeros:
            source = node.input[1]
        elif node.op_type == "Expand" and shapes.get(node.input[0]) == shapes[node.output[0]]:
            source = node.input[0]
        else:
            continue
        graph.node.remove(node)
        old, new = (source, node.output[0]) if renames and node.op_type == "Add" else (node.output[0], source)
        for names in (names for other in graph.node for names in (other.input, other.output)):
            names[:] = [new if name == old else name for name in names]
    return model


def into_zeros(write):
    return lambda x, mask, index: write(x.new_zeros(40, 4), index, x).relu()


INDEX_ADD = into_zeros(lambda zeros, index, x: zeros.index_add(0, index, x))
INDEX_PUT = into_zeros(lambda zeros, index, x: zeros.index_put((index,), x, accumulate=True))


@pytest.mark.parametrize(
    ("function", "renames", "needs_repeats"),
    [(INDEX_ADD, True, False), (INDEX_ADD, False, False), (INDEX_PUT, True, False), (INDEX_PUT, False, True)],
)
def test_a_sum_that_a_simplifier_left_without_its_add_is_refused(function, renames, needs_repeats):
    model = simplified(export(function, "torchscript", False), renames=renames)
    arrays = feeds(model, sample())
    assert "Add" not in [node.op_type for node in model.graph.node]
    assert errors(model, inputs=arrays) == ["TS310"]
    assert errors(model) == ["TS310"] * (not needs_repeats)
    fixed = trtscatter.fix(model, target="rtx", unsafe_fixes=True).fixed_model
    assert_close(run_strictly(fixed, arrays)[0], function(*sample()).numpy())


@pytest.mark.parametrize(
    "write",
    [
        lambda zeros, index, x: zeros.index_put((index,), x),
        lambda zeros, index, x: zeros.scatter_(0, index[:, None].expand(-1, 4), 1.0),
    ],
)
def test_a_simplified_overwrite_is_not_refused(write):
    model = simplified(export(into_zeros(write), "torchscript", False), renames=True)
    assert errors(model) == errors(model, inputs=feeds(model, sample())) == []


def routed(x, mask, index):
    chosen, out = x.argmax(1), torch.zeros_like(x)
    for expert in torch.nn.functional.one_hot(chosen, 4).sum(0).nonzero():
        out = out + x * (chosen == expert[0])[:, None] * expert[0]
    return out


def best_three(x, mask, index):
    return torch.zeros(ROWS).scatter(0, x[:, 0].topk(3).indices, 1.0) > 0


@pytest.mark.parametrize(
    ("function", "is_frozen"),
    [
        (routed, True),
        (lambda x, mask, index: (rows := x[x.argmax(1) == 0]).reshape(len(rows), 2, 2).sum(0), True),
        # These select one number of rows by design.
        (lambda x, mask, index: x[best_three(x, mask, index)].reshape(3, 2, 2), False),
        (lambda x, mask, index: x[x[:, 0] >= x[:, 0].topk(3).values[2]].reshape(3, 2, 2), False),
        (lambda x, mask, index: x[mask].reshape(int(mask.sum()), 2, 2), False),
    ],
)
def test_a_frozen_count_is_an_error_also_where_nonzero_stays(function, is_frozen):
    assert errors(export(function, "torchscript", False)) == ["TS318"] * is_frozen


HEAD = torch.linspace(-1, 1, 24).reshape(8, 3)


@pytest.mark.parametrize(
    ("use", "may_be_loop"),
    [
        (lambda a, b: a - b, False),
        (lambda a, b: a.tanh() * b, False),
        (lambda a, b: torch.cat([a, b, a * b]), False),
        (lambda a, b: torch.cat([a, b]) @ HEAD, False),
        (lambda *rows: sum(rows), True),
        (lambda *rows: functools.reduce(torch.maximum, rows), True),
        (lambda *rows: torch.cat(rows), True),
        (lambda *rows: torch.stack([row.tanh() for row in rows]), True),
        (lambda *rows: rows[-1], True),
    ],
)
def test_rows_that_are_unpacked_at_markers_are_no_frozen_loop(use, may_be_loop):
    x, mask, _ = sample()
    inputs = x, mask, torch.arange(ROWS) % (ROWS // 2)
    model = export(lambda x, mask, index: use(*x[index == 1]), "torchscript", False, inputs)
    assert errors(model) == ["TS318"] * may_be_loop


def into_viewed_zeros(x, mask, index):
    return torch.zeros(4 * ROWS).view(-1, 4).index_add(0, torch.arange(ROWS), x)


def into_viewed_ones(x, mask, index):
    return torch.ones(4 * ROWS).view(-1, 4).index_add(0, torch.arange(ROWS), x)


def into_shared_zeros(x, mask, index):
    zeros = torch.zeros(4 * ROWS).view(-1, 4)
    return zeros.index_add(0, torch.arange(ROWS), x), torch.cat([zeros, x])


@pytest.mark.parametrize(
    ("function", "is_lost"),
    [(into_viewed_zeros, False), (into_shared_zeros, False), (into_viewed_ones, True)],
)
def test_a_dropped_sum_into_zeros_is_no_error(function, is_lost):
    model = plain_export(module_of(function), sample()).model_proto
    assert count_nodes(model, "ScatterND") == 0
    assert errors(model) == ["TS319"] * is_lost


def with_rows(count):
    x, _, index = sample()
    return x, torch.arange(ROWS) < count, index


@pytest.mark.parametrize(
    ("divisor", "count", "is_frozen"),
    [(len, 5, True), (lambda rows: 2, 2, False), (lambda rows: ROWS, ROWS, False)],
)
@pytest.mark.parametrize("target", ["rtx", "10.7"])
@pytest.mark.in_turn("target")
def test_a_sum_over_a_frozen_count_is_refused(divisor, count, is_frozen, target):
    def function(x, mask, index):
        return (rows := x[mask]).sum() / divisor(rows)

    model = export(function, "torchscript", False, with_rows(count))
    given = [feeds(model, with_rows(rows)) for rows in (7, count)]
    assert errors(model, target, inputs=given) == ["TS318"] * is_frozen
    assert (
        run_onnxruntime(model, given[0])[0] != pytest.approx(float(function(*with_rows(7))), 1e-4)
    ) == is_frozen


@pytest.mark.parametrize("needs_repair", [False, True])
def test_a_model_that_stops_on_the_given_inputs_is_an_error_even_unverified(needs_repair):
    def function(x, mask, index):
        rows = x.reshape(len(x), 2, 2)[:, 0, 0]
        return torch.zeros(5).scatter_add(0, index, rows) if needs_repair else rows

    model = export(function, "torchscript", True)
    assert errors(model, "rtx", inputs=feeds(model, sample(7))) == ["TS207"]
