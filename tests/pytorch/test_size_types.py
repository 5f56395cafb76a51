"""A dynamic size whose type, text or hash `forward` looks at, or that PyTorch tests with no guard."""

import functools
import logging
import numbers

import pytest
import torch

import trtscatter
from tests.pytorch.journey import assert_equals_eager, module_of

PROFILE = {"min_shapes": {"x": [2]}, "max_shapes": {"x": [99]}}
SCALES = {"n16": 2.0, 16: 2.0}


def test_a_size_has_the_type_that_it_has_in_eager_pytorch(path):
    def forward(x):
        n = x.shape[0]
        answers = [isinstance(n, int), isinstance(n, numbers.Integral), isinstance(n / 2, float)]
        answers += [type(n) is int, type(n > 200) is bool, n.__class__ is int]
        return x.clamp(max=99) * len(x) if all(answers) else x * n

    module = module_of(forward)
    code = forward.__code__
    trtscatter.export(module, torch.randn(5), path, **PROFILE)
    assert forward.__code__ is code
    assert_equals_eager(path, module, {"x": torch.randn(7) * 1000})


def by_a_name(x):
    name = f"n{x.shape[0]}"
    logging.getLogger(__name__).debug(name)
    return x * SCALES.get(name, 1)


def with_a_default(x):
    n = x.shape[0]
    if n not in SCALES:
        SCALES[n] = 1.0
    return x * SCALES[n]


def with_a_fallback(x):
    try:
        return x * SCALES[x.shape[0]]
    except (KeyError, TypeError):
        return x * 1


@pytest.mark.parametrize(
    "forward",
    [
        lambda x: x * 2 if str(x.shape[0]) == "16" else x + 0,
        lambda x: x * 2 if x.shape[0] in {16, 32} else x + 0,
        by_a_name,
        with_a_fallback,
        with_a_default,
    ],
    ids=["str", "set", "f-string", "key", "filled"],
)
def test_a_text_or_a_hash_that_steers_is_refused(forward, path):
    with pytest.raises(trtscatter.ExportError, match="TS611") as raised:
        trtscatter.export(module_of(forward), torch.randn(5), path, **PROFILE)
    assert raised.value.report.findings[-1].source.file == __file__


@functools.lru_cache
def halves(shape):
    return torch.arange(shape[0]) / 2


def described(x):
    return "x".join(str(size) for size in x.shape)


def test_messages_and_keys_of_a_cache_leave_the_size_dynamic(path):
    ramps = {}

    def forward(x):
        n = x.shape[0]
        message = f"{n:d} rows"
        print(x.shape, described(x))
        logging.getLogger(__name__).info("got " + message)
        torch._assert(x.dim() == 1, f"not {x.shape}")
        key = f"{n}-{x.device}"
        if key not in ramps:
            ramps[key] = torch.arange(n)
        if (n, 2) not in ramps:
            ramps[n, 2] = torch.arange(n) ** 2
        return x * ramps[key] + ramps[n, 2] + halves(x.shape)

    forward(torch.randn(5))
    trtscatter.export(module_of(forward), torch.randn(5), path, **PROFILE)
    assert_equals_eager(path, module_of(forward), {"x": torch.randn(7)})


@pytest.mark.parametrize(
    "forward",
    [lambda x: x[3:].squeeze().transpose(0, -1), lambda x: x * x.squeeze().shape[0]],
    ids=["derived size", "zeros"],
)
def test_a_test_inside_pytorch_is_found_with_an_example_of_zeros(forward, path):
    with pytest.raises(trtscatter.ExportError, match="TS611"):
        trtscatter.export(
            module_of(forward), torch.zeros(12, 3), path, min_shapes={"x": [1, 3]}, max_shapes={"x": [40, 3]}
        )
