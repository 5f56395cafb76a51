"""The order of an index and the message pass, on host threads under sanitizers, against PyTorch."""

import random
from dataclasses import replace

import pytest
import torch

from plugins.bench.binding import MessageProblem
from plugins.bench.message_cases import (
    GRAPHS,
    MESSAGE_KERNELS,
    MessageCase,
    listed_message_cases,
    random_message_cases,
)
from plugins.bench.reference import expected_messages, expected_order
from tests.kernels.test_host import assert_equal


def kernels_that_match_pytorch(driver, cases):
    tensors = [case.tensors() for case in cases]
    answers = driver.run_messages(cases, tensors)
    for case, inputs, answer in zip(cases, tensors, answers, strict=True):
        assert answer.status == 0, case
        assert_equal(answer.order, expected_order(inputs[1], len(inputs[0])), case)
        assert_equal(answer.output, expected_messages(*inputs, case.reduction, case.include_self), case)
    return {answer.kernel for answer in answers}


def test_every_reduction_and_type_under_asan(asan):
    cases = [*listed_message_cases(), *random_message_cases(150)]
    assert kernels_that_match_pytorch(asan, cases) == MESSAGE_KERNELS


def test_no_races_under_tsan(tsan):
    assert kernels_that_match_pytorch(tsan, list(listed_message_cases())[::5]) == MESSAGE_KERNELS


def test_a_graph_layer_as_pytorch_writes_it(asan):
    generator = torch.Generator().manual_seed(0)
    x, weight = torch.randn(50, 8, generator=generator), torch.rand(700, 1, generator=generator)
    source, target = torch.randint(50, (2, 700), generator=generator)
    case = MessageCase("layer", GRAPHS["edges"], "add", torch.float32)
    tensors = torch.zeros_like(x), target, x, source, weight
    aligned, unaligned = asan.run_messages([case, replace(case, unaligned=True)], [tensors] * 2)
    torch.testing.assert_close(aligned.output, torch.zeros_like(x).index_add(0, target, x[source] * weight))
    assert torch.equal(aligned.output.view(torch.int32), unaligned.output.view(torch.int32))


@pytest.mark.parametrize("name", ["edges", "heads", "crowded bin", "few edges"])
def test_a_sorted_index_needs_no_order(asan, name):
    case = MessageCase(name, GRAPHS[name], "mean", torch.float32)
    data, index, *edges = case.tensors()
    generator, bins = torch.Generator().manual_seed(0), len(data)
    reaches = [
        (0, bins),
        (-1, bins),
        (-bins - 3, bins + 3),
        (-bins, 0),
        (-2 * bins, -bins),
        (-2, 2),
        (-bins, 1),
    ]
    indices = [index, *(torch.randint(*reach, index.shape, generator=generator) for reach in reaches)]
    tensors = [(data, each.sort().values, *edges) for each in indices]
    positions = torch.arange(len(index), dtype=torch.int32)
    answers = asan.run_messages([case] * len(tensors), tensors, [positions] * len(tensors))
    for inputs, answer in zip(tensors, answers, strict=True):
        assert_equal(answer.output, expected_messages(*inputs, "mean"), case)


def test_a_false_order_stays_inside_the_tensors(asan):
    cases = list(listed_message_cases())[::7]
    generator = torch.Generator().manual_seed(0)
    orders = [torch.randint(-(2**31), 2**31, (c.graph.edges,), generator=generator).int() for c in cases]
    answers = asan.run_messages(cases, [case.tensors() for case in cases], orders)
    assert {answer.status for answer in answers} == {0}


def problem(**changes):
    sizes = {"bins": 5, "width": 6, "rows": 7, "edges": 8, "weight_rows": 8, "heads": 2}
    return MessageProblem(**sizes | {"index_type": 3, "source_type": 4, "reduction": 1} | changes)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"value_type": 3}, "must be float32"),
        ({"source_type": 0}, "index must be"),
        ({"reduction": 0}, "add, mean, max or min"),
        ({"reduction": 2}, "add, mean, max or min"),
        ({"rows": 2**31}, "2^31"),
        ({"bins": 2**31}, "2^31"),
        ({"weight_rows": 7}, "a row for each edge"),
        ({"heads": 4}, "must divide"),
        ({"heads": 0}, "must divide"),
    ],
)
def test_invalid_problems_are_named_and_refused(asan, changes, words):
    (answer,) = asan.plan_messages([problem(**changes)])
    assert words in answer.invalid
    assert answer.status == 1


def test_the_workspace_for_the_maxima_covers_all_smaller_shapes(asan):
    rng = random.Random(0)
    problems = []
    for _ in range(2000):
        sizes = dict.fromkeys(("bins", "rows", "edges"), 1 << 30) | {"width": 1 << 12}
        for _ in range(2):
            sizes = {name: rng.choice((size, round(size ** rng.random()))) for name, size in sizes.items()}
            problems.append(problem(**sizes, weight_rows=1, heads=1))
    bounds = [answer.workspace_bound for answer in asan.plan_messages(problems)]
    assert all(large >= small > 0 for large, small in zip(bounds[::2], bounds[1::2], strict=True))


def test_the_workspace_holds_no_messages(asan):
    edges = 4 << 20
    large = problem(bins=200_000, rows=200_000, width=128, edges=edges, weight_rows=edges, heads=1)
    assert asan.plan_messages([large])[0].workspace_bound < edges * 128 * 4 / 20
