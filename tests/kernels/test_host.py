"""The kernels' own source on host threads, under sanitizers, against NumPy."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from plugins.bench.cases import GEOMETRIES, KERNELS, Case, Geometry, listed_cases, random_cases
from plugins.bench.reference import expected_scatter
from tests.kernels.driver import raw, read_answer, read_like, request
from tests.support.grid import by_grid

UFUNCS = {"add": np.add, "mean": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@np.errstate(all="ignore")
def numpy_scatter(case, tensors):
    data, index, updates = ((t.double() if t.is_floating_point() else t).numpy() for t in tensors)
    axis = case.geometry.axis
    bins = data.shape[axis]
    good = (index >= -bins) & (index < bins)
    kept = np.broadcast_to(good, updates.shape)
    coordinates = list(np.nonzero(kept))
    coordinates[axis] = np.broadcast_to(index, updates.shape)[kept] % max(bins, 1)
    targets, values = np.ravel_multi_index(coordinates, data.shape), updates[kept]
    output = data.flatten()
    if case.reduction == "overwrite":
        touched, last = np.unique(targets[::-1], return_index=True)
        output[touched] = values[::-1][last]
    else:
        counts = np.bincount(targets, minlength=output.size) + case.include_self
        if not case.include_self:
            touched, first = np.unique(targets, return_index=True)
            output[touched] = values[first]
            targets, values = np.delete(targets, first), np.delete(values, first)
        UFUNCS[case.reduction].at(output, targets, values)
        if case.reduction == "mean":
            output = (np.divide if case.dtype.is_floating_point else np.floor_divide)(output, counts.clip(1))
    if case.dtype.is_floating_point:
        output = output.astype(np.float32)
    return torch.from_numpy(output.reshape(data.shape)).to(case.dtype), int((~good).sum())


def assert_equal(actual, expected, case):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True, msg=lambda m: f"{case}: {m}")


def kernels_that_match_numpy(driver, cases):
    tensors = [case.tensors() for case in cases]
    answers = driver.run(cases, tensors)
    for case, inputs, answer in zip(cases, tensors, answers, strict=True):
        expected, bad = numpy_scatter(case, inputs)
        assert (answer.status, answer.bad_count) == (0, bad), case
        assert answer.workspace_used <= answer.workspace_bound, case
        assert_equal(answer.output, expected, case)
    return {answer.kernel for answer in answers}


def with_types_in_turn(cases):
    """Every geometry with every reduction, and one of the five types."""
    return [case for i, case in enumerate(cases) if i % 5 == i // 5 % 5]


def test_every_reduction_and_type_under_asan(asan):
    cases = list(listed_cases())
    # Its barriers take host threads longer than all the other geometries do.
    slow = [case for case in cases if case.name == "few bins, chunks"]
    cases = [case for case in cases if case not in slow] + by_grid(with_types_in_turn(slow), slow)
    assert kernels_that_match_numpy(asan, cases) == KERNELS


def test_random_shapes_under_asan(asan):
    assert kernels_that_match_numpy(asan, list(random_cases(400))) == KERNELS


def test_no_races_under_tsan(tsan):
    assert kernels_that_match_numpy(tsan, with_types_in_turn(listed_cases())) == KERNELS


def test_numpy_agrees_with_pytorch():
    for case in (*listed_cases(), *random_cases(400)):
        tensors = case.tensors()
        expected, bad = expected_scatter(*tensors, case.reduction, case.geometry.axis, case.include_self)
        output, count = numpy_scatter(case, tensors)
        assert count == bad
        assert_equal(output, expected, case)


@pytest.mark.parametrize("reduction", ["add", "mul", "mean"])
@pytest.mark.one_in(2)
def test_deterministic_bits_depend_on_neither_run_nor_alignment(asan, reduction):
    kernels = set()
    for name in ("values", "rows", "crowded bin", "few bins, chunks", "shared bins", "short lanes"):
        case = Case(name, GEOMETRIES[name], reduction, torch.float32, deterministic=True)
        data, index, updates = case.tensors()
        generator = torch.Generator().manual_seed(0)
        tensors = data.normal_(generator=generator), index, updates.normal_(1, 0.01, generator=generator)
        answers = asan.run([case, case, replace(case, unaligned=True)], [tensors] * 3)
        torch.testing.assert_close(answers[0].output, numpy_scatter(case, tensors)[0], rtol=1e-4, atol=1e-5)
        for answer in answers:
            assert torch.equal(answer.output.view(torch.int32), answers[0].output.view(torch.int32)), name
            kernels.add(answer.kernel)
    assert kernels >= {"sorted", "bins", "atomic"}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("bins", "deterministic"), [(2, False), (20_000, False), (20_000, True)])
def test_half_types_sum_in_float32(asan, dtype, bins, deterministic):
    case = Case("ones", Geometry((bins,), (4096,), (4096,)), "add", dtype, deterministic=deterministic)
    tensors = torch.zeros(bins, dtype=dtype), torch.zeros(4096).long(), torch.ones(4096, dtype=dtype)
    assert asan.run([case], [tensors])[0].output[0] == 4096


@pytest.mark.parametrize(("reduction", "zero"), [("max", 0.0), ("min", -0.0)])
def test_order_cannot_show_in_zeros_or_nans(asan, reduction, zero):
    case = Case("ties", Geometry((4,), (8,), (8,)), reduction, torch.float32, include_self=False)
    updates = torch.tensor([0.0, -0.0, -0.0, 0.0, math.nan, -math.nan, -math.nan, math.nan])
    output = asan.run([case], [(torch.ones(4), torch.arange(8) // 2, updates)])[0].output
    assert torch.equal(output[:2].view(torch.int32), torch.tensor([zero, zero]).view(torch.int32))
    assert output[2].isnan()
    assert output[2].view(torch.int32) == output[3].view(torch.int32)


def test_a_short_workspace_is_refused_before_anything_is_written(asan):
    case = Case("rows", GEOMETRIES["rows"], "mean", torch.float32, in_place=True, seed=1)
    tensors = case.tensors()
    (answer,) = asan.run([case], [tensors], missing_workspace=1)
    assert (answer.status, answer.bad_count) == (2, -1)
    assert torch.equal(answer.output, tensors[0])


def test_the_struct_of_the_release_fce0cb7_means_the_same(asan):
    """A C program filled it in through that release's header."""
    case = Case("released", Geometry((5, 3), (9, 1), (9, 3)), "mean", torch.float16, include_self=False)
    problem, tensors = (Path(__file__).parent / "released" / "problem.bin").read_bytes(), case.tensors()
    stream = asan.ask([request(problem, None, True), *map(raw, tensors)])
    assert read_answer(stream).status == 0
    assert_equal(read_like(stream, tensors[0]), numpy_scatter(case, tensors)[0], case)
    assert not stream.read()
