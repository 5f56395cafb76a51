"""The host side: what is valid, which kernel is chosen, and how much scratch memory is asked for."""

import random

import pytest
import torch

from plugins.bench.binding import DTYPES, REDUCTIONS, make_problem
from plugins.bench.cases import KERNELS, SCALED_DOWN

M = 1 << 20


def rows(length, width, bins, **options):
    return make_problem((bins, width), (length, 1), (length, width), **options)


@pytest.mark.parametrize(
    ("problem", "conditions", "kernel"),
    [
        (rows(16 * M, 1, 20), {}, "bins"),
        (rows(4096, 1, 20), {}, "bins"),
        (rows(16 * M, 1, 20, deterministic=True), {}, "bins"),
        (rows(16 * M, 1, 1000), {}, "bins"),
        (rows(16 * M, 1, 1000, deterministic=True), {}, "sorted"),
        (rows(M, 128, 32, reduction="mean"), {}, "bins"),
        (rows(100_000, 1, 10_000), {}, "atomic"),
        (rows(4 * M, 3, 200_000), {}, "atomic"),
        (rows(4 * M, 16, 200_000), {}, "rows"),
        (rows(4 * M, 16, 200_000), {"unaligned": True}, "atomic"),
        (rows(4 * M, 16, 200_000), {"vector_atomics": False}, "atomic"),
        (rows(4 * M, 16, 200_000, reduction="max"), {"vector_atomics": False}, "rows"),
        (rows(4 * M, 16, 200_000, deterministic=True), {}, "sorted"),
        (rows(4 * M, 16, 200_000, deterministic=True, reduction="min"), {}, "rows"),
        (rows(4 * M, 16, 200_000, deterministic=True, dtype=torch.int32), {}, "atomic"),
        (rows(4 * M, 128, 200_000), {}, "sorted"),
        (rows(10_000, 128, 200_000), {}, "rows"),
        (make_problem((200_000, 128), (4 * M, 128), (4 * M, 128)), {}, "atomic"),
        (rows(32, M, 100, deterministic=True), {}, "rows"),
        (rows(1, 128, 4096, reduction="overwrite"), {}, "in-order"),
        (rows(M, 128, 4096, reduction="overwrite"), {}, "last"),
        (rows(0, 128, 4096), {}, "copy"),
        (rows(1 << 33, 1, 1 << 33), {}, "atomic"),
        (rows(1 << 33, 64, 1 << 33), {}, "rows"),
    ],
)
def test_choice_of_kernel(asan, problem, conditions, kernel):
    assert asan.plan([problem], **conditions)[0].kernel == kernel


def changed(**fields):
    problem = rows(8, 4, 3)
    for name, value in fields.items():
        setattr(problem, name, value)
    return problem


@pytest.mark.parametrize(
    ("problem", "words"),
    [
        (changed(rank=0), "rank"),
        (changed(rank=9), "rank"),
        (changed(axis=-1), "axis"),
        (changed(axis=2), "axis"),
        (changed(value_type=5), "values"),
        (changed(index_type=0), "index must be"),
        (changed(reduction=6), "reduction"),
        (changed(include_self=2), "include_self"),
        (changed(deterministic=-1), "deterministic"),
        (rows(-1, 4, 3), "negative"),
        (make_problem((3, 4), (8, 2), (8, 4)), "that of the updates"),
        (make_problem((3, 4), (8, 5), (8, 5)), "larger than the data"),
        (rows(1 << 62, 1 << 62, 0), "2^48"),
        (rows(1 << 33, 1, 1 << 33, deterministic=True), "64 bits"),
    ],
)
def test_invalid_problems_are_named_and_refused(asan, problem, words):
    (answer,) = asan.plan([problem])
    assert words in answer.invalid
    assert (answer.status, answer.workspace_bound) == (1, 0)


def test_null_pointers_pass_only_for_empty_tensors(asan):
    answers = asan.plan([rows(0, 4, 0), rows(0, 4, 3), rows(8, 4, 0)])
    assert [answer.status for answer in answers] == [0, 1, 1]


@pytest.mark.parametrize(("tuning", "bits"), [(None, 36), (SCALED_DOWN, 16)], ids=["default", "scaled down"])
def test_the_workspace_for_the_maxima_covers_all_smaller_shapes(asan, tuning, bits):
    rng = random.Random(0)

    def size(limit):
        return rng.choice((limit, limit, rng.randint(1, limit), round(limit ** rng.random())))

    problems = []
    for _ in range(10_000):
        rank = rng.randint(1, 3)
        axis = rng.randrange(rank)
        options = axis, rng.choice(REDUCTIONS), rng.choice(DTYPES), torch.int64, *rng.choices((0, 1), k=2)
        data = index = updates = [1 << min(30, bits // rank)] * rank
        for _ in range(2):
            data = [size(limit) for limit in data]
            updates = [size(n if d == axis else min(n, data[d])) for d, n in enumerate(updates)]
            index = [
                n if n <= limit and rng.random() < 0.6 else 1 for n, limit in zip(updates, index, strict=True)
            ]
            problems.append(make_problem(data, index, updates, *options))
    answers = asan.plan(problems, tuning)
    assert {answer.kernel for answer in answers} == KERNELS - {"copy"}
    for large, small in zip(answers[::2], answers[1::2], strict=True):
        assert large.workspace_used <= large.workspace_bound
        assert small.workspace_used <= small.workspace_bound <= large.workspace_bound


@pytest.mark.parametrize(
    "problem",
    [
        make_problem((10**8,), (100,), (100,), reduction="overwrite"),
        rows(1000, 128, 10**6, dtype=torch.float16),
        make_problem((5 * 10**7,), (1000,), (1000,), deterministic=True),
        rows(1000, 128, 10**6, reduction="mean", include_self=False),
    ],
)
def test_the_workspace_follows_the_updates_and_not_the_data(asan, problem):
    (answer,) = asan.plan([problem])
    assert answer.workspace_used <= answer.workspace_bound < 64e6
