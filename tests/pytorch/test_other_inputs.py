"""Modules whose plain export equals PyTorch on the example, and not on other sizes or values."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import trtscatter
from tests.pytorch.journey import assert_equals_eager, is_flagged, module_of, outputs_of, travel


def rows(least, most):
    return {"min_shapes": {"x": [least, 3]}, "max_shapes": {"x": [most, 3]}}


@pytest.mark.parametrize(
    ("forward", "right", "marked"),
    [
        (lambda x: F.adaptive_avg_pool2d(x[None], (4, 1)), 12, 13),
        (lambda x: x.squeeze().softmax(0), 5, 1),
        (lambda x: x.squeeze(0).softmax(0), 5, 1),
    ],
    ids=["pooling", "squeeze", "squeeze of an axis"],
)
def test_a_test_inside_pytorch_is_checked_where_its_other_side_differs(forward, right, marked, path):
    report = trtscatter.export(
        module_of(forward), torch.zeros(12, 3), path, verify=False, target="rtx", **rows(1, 40)
    )
    assert ("TS611", "warning") in [(each.code, each.severity) for each in report.findings]
    assert_equals_eager(path, module_of(forward), {"x": torch.randn(right, 3)})
    assert is_flagged(path, x=torch.randn(marked, 3))


def test_a_layout_and_a_squeeze_that_changes_nothing_need_no_check(path):
    def forward(x):
        scaled = F.linear(x.squeeze(), torch.eye(3)).softmax(-1) * x
        return scaled.t().contiguous()

    report = trtscatter.export(
        module_of(forward), torch.randn(4, 3), path, verify=False, target="rtx", **rows(1, 9)
    )
    assert "TS611" not in [each.code for each in report.findings]
    assert_equals_eager(path, module_of(forward), {"x": torch.randn(1, 3)})


def doubled_if(flag, x):
    return x * 2 if flag is True else x.clamp(max=99) * 2


def test_a_comparison_of_sizes_is_the_plain_true(path):
    module = module_of(lambda x: doubled_if(x.shape[0] > 3, x))
    trtscatter.export(module, torch.randn(5, 3), path, **rows(4, 9))
    assert_equals_eager(path, module, {"x": torch.randn(7, 3) * 1000})


def test_a_bool_of_a_tensor_is_the_plain_true_and_type_is_plain_as_a_value(path):
    def forward(x):
        is_plain = set(map(type, x.shape)) == {int} and isinstance(int, type)
        return doubled_if(is_plain and (x[0, 0] > 0).item(), x)

    trtscatter.export(module_of(forward), torch.rand(5, 3), path, **rows(2, 9))
    assert_equals_eager(path, module_of(forward), {"x": torch.rand(7, 3) * 1000})
    assert is_flagged(path, x=-torch.rand(7, 3))


def test_floats_of_sizes_and_nearest_pixels_fall_as_in_pytorch_at_every_size(path):
    def forward(x):
        n, places = x.shape[0], torch.arange(60)
        image = x[None, None]
        return (
            places < math.sqrt(n) ** 2,
            places < n**0.5,
            F.interpolate(image, size=(14, 3)),
            F.interpolate(image[:, :, :1] + torch.arange(14.0)[:, None], size=x.shape),
            F.interpolate(image, scale_factor=(3, 1)),
        )

    fresh = [{"x": torch.randn(n, 3)} for n in (2, 4, 6, 11, 25, 26, 32, 50)]
    travel(module_of(forward), {"x": torch.randn(9, 3)}, fresh, path, strictly=False, **rows(2, 50))


def test_a_compared_float_with_too_many_values_is_refused(path):
    module = module_of(lambda x: x < math.sqrt(x.shape[0]) * math.pi)
    with pytest.raises(trtscatter.ExportError, match="TS612"):
        trtscatter.export(module, torch.randn(9, 3), path, **rows(2, 2_000_000))


def test_writes_pass_between_a_tensor_and_parts_whose_place_is_read(path):
    def forward(x, sizes):
        whole = x.clone()
        first, second = whole.split(sizes.tolist())
        row = whole.narrow(0, sizes[0].clamp(max=4), 1)
        first[:, 0] *= 2
        whole.mul_(3)
        row.mul_(5)
        return whole, second.sum(0), row

    example = {"x": torch.randn(5, 2), "sizes": torch.tensor([2, 3])}
    fresh = [{"x": torch.randn(5, 2), "sizes": torch.tensor([n, 5 - n])} for n in (0, 3, 5)]
    travel(module_of(forward), example, fresh, path)


def keeping_the_last(x):
    best = x.new_zeros(3)
    for column in range(3):
        if (mask := x[:, column] > 0).any():
            best = x[mask].sum(0)
    return best


def test_a_skip_that_matters_only_in_a_later_run_is_checked(path):
    trtscatter.export(module_of(keeping_the_last), torch.rand(2, 3), path, target="rtx")
    assert is_flagged(path, x=torch.tensor([[1.0, 2, -1]] * 2))


def test_a_query_with_no_keys_gives_zeros(path):
    def forward(x, mask):
        bias = torch.zeros(mask.shape).masked_fill(~mask, -math.inf)
        return [F.scaled_dot_product_attention(x, x, x, each) for each in (mask, bias)]

    example = {"x": torch.randn(1, 2, 4, 8), "mask": torch.ones(4, 4, dtype=torch.bool).tril()}
    travel(module_of(forward), example, [{**example, "mask": example["mask"].tril(-2)}], path)


def test_functions_hold_for_tiny_huge_and_zero_arguments(path):
    def forward(x, y):
        return x.abs().log1p(), (-x.abs()).expm1(), F.logsigmoid(x), torch.logaddexp(x, y), torch.atan2(x, y)

    numbers = torch.tensor([0, 1e-9, 1e-4, 0.03, 0.04, 1, 30, 200, math.inf])
    x, y = torch.cartesian_prod(*[torch.cat([numbers, -numbers])] * 2).T
    x, y = x.contiguous(), y.contiguous()
    travel(module_of(forward), {"x": torch.randn(len(x)), "y": torch.randn(len(x))}, [], path)
    for found, wanted in zip(outputs_of(path, x=x, y=y), forward(x, y), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=2e-5, atol=1e-30)


def test_a_plain_number_may_come_before_an_integer_tensor_or_a_size(path):
    def forward(x):
        rows = x.shape[0]
        return 1.0 - x, rows / 2 - x, 7.5 // x, torch.true_divide(2.5, x), x * (6 & rows), x + (1 | rows)

    example, fresh = ({"x": torch.arange(1, count)} for count in (4, 7))
    travel(module_of(forward), example, [fresh], path, dynamic_shapes=[{0: torch.export.Dim("n", max=9)}])


def test_masks_can_be_added(path):
    module = module_of(lambda x: ((x > 1) + (x < 0) + (x > 0.5), torch.add(x, 1, alpha=2)))
    travel(module, {"x": torch.randn(9)}, [{"x": torch.randn(9)}], path)


def test_a_recurrent_layer_takes_a_dynamic_batch_and_length(path):
    fresh = [{"input": torch.randn(*sizes, 3)} for sizes in ((1, 1), (6, 4))]
    profile = {"min_shapes": {"input": [1, 1, 3]}, "max_shapes": {"input": [6, 4, 3]}}
    travel(
        torch.nn.LSTM(3, 2).eval(), {"input": torch.randn(5, 2, 3)}, fresh, path, strictly=False, **profile
    )


class Longest(torch.nn.Module):
    longest = 0

    def forward(self, x):
        self.longest = max(self.longest, x.shape[0])
        return x / max(self.longest, 100)


def test_a_remembered_size_that_acts_only_above_a_threshold_is_refused(path):
    with pytest.raises(trtscatter.ExportError, match=r"TS609.*longest"):
        trtscatter.export(Longest().eval(), torch.randn(5, 3), path, **rows(2, 500))


LIBRARY = """
import torch
CALLS, REGISTRY = {"count": 0}, {}

class Counting(torch.nn.Module):
    def forward(self, x):
        REGISTRY.setdefault("layer", Counting)
        CALLS["count"] += 1
        return x * 2 if CALLS["count"] > 1000 else x
"""


def test_a_counter_in_a_librarys_dict_is_refused_and_its_registry_is_kept(path, tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "counting_library.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(folder)
    library = __import__("counting_library")
    with pytest.raises(trtscatter.ExportError, match=r"TS609.*CALLS"):
        trtscatter.export(library.Counting().eval(), torch.randn(3), path)
    assert (library.CALLS, list(library.REGISTRY)) == ({"count": 0}, ["layer"])


def assigned(x, at, values):
    x = x.clone()
    x[at] = values
    return x


def assigned_to_a_column(x, at, values):
    x = x.clone()
    x[at, 1] = values[:, 0]
    return x


def selecting(count, rows=3):
    return {"x": torch.randn(6, 2), "at": torch.arange(6) >= 6 - count, "values": torch.randn(rows, 2)}


@pytest.mark.parametrize(
    ("forward", "right"),
    [
        (assigned, [3]),
        (assigned_to_a_column, [3]),
        (lambda x, at, values: x.masked_scatter(at[:, None], values), [0, 2, 3]),
        (lambda x, at, values: assigned(x, at, values) if at.any() else x, [0, 3]),
    ],
    ids=["assignment", "column", "masked_scatter", "skipped if empty"],
)
def test_a_write_through_a_mask_is_marked_unless_its_values_fit(forward, right, path):
    module = module_of(forward)
    travel(module, selecting(3), list(map(selecting, right)), path)
    for inputs in map(selecting, {0, 2, 3, 4} - set(right)):
        with pytest.raises((RuntimeError, IndexError)):
            module(**inputs)
        assert is_flagged(path, **inputs)


def test_a_dynamic_number_of_values_may_be_one_for_all_places(path):
    fresh = [selecting(*counts) for counts in [(4, 4), (4, 1), (0, 1)]]
    travel(module_of(assigned), selecting(3), fresh, path, dynamic_axes={"values": [0]})
    assert is_flagged(path, **selecting(4, 2)) and is_flagged(path, **selecting(2, 4))


def test_a_cache_takes_one_row_at_a_time(path):
    def draw(count):
        return {"x": torch.randn(6, 2), "at": torch.randperm(6)[:count], "values": torch.randn(count, 2)}

    axes = {"at": [0], "values": [0]}
    report = travel(module_of(assigned), draw(3), [draw(1), draw(6)], path, dynamic_axes=axes)
    assert "TS611" not in [each.code for each in report.findings]


def test_too_few_values_for_a_mask_are_counted_on_request(path):
    trtscatter.export(module_of(assigned), selecting(3), path, target="rtx", report_bad_indices=True)
    assert outputs_of(path, **selecting(5))[-1].tolist() == [2]


def test_the_profile_of_one_input_holds_for_each_axis_of_the_same_name(path):
    def draw(count):
        return {"x": torch.randn(count), "y": torch.randn(count)}

    module, axes = module_of(lambda x, y: x[x > 0].sum() + y[y > 0].sum()), {"x": {0: "n"}, "y": {0: "n"}}
    travel(module, draw(6), [draw(1), draw(9)], path, dynamic_axes=axes, max_shapes={"x": [9]})


def test_a_squeeze_of_a_longer_static_axis_does_nothing(path):
    module = module_of(lambda x: x.t().squeeze(0).t()[:, None].squeeze((1, 2)) * 2)
    travel(module, {"x": torch.randn(4, 3)}, [{"x": torch.randn(7, 3)}], path, **rows(2, 9))
