"""Dynamic axes, and the sizes for which an export holds."""

import math

import onnx
import pytest
import torch
from torch.export import Dim

import trtscatter
from tests.pytorch.journey import assert_equals_eager, codes, is_flagged, module_of, outputs_of, shape
from trtscatter.api.steps.opening import open_request
from trtscatter.engines.profile import candidate_profiles
from trtscatter.options import FixOptions, settings_from

BOTH = [{0: Dim.DYNAMIC}] * 2


def pair():
    return torch.randn(12, 3), torch.randn(7, 3)


def size_findings(report):
    return [(f.severity, f.message) for f in report.findings if f.code == "TS611"]


@pytest.mark.parametrize(
    "options",
    [
        {"dynamic_axes": {"x": {0: "rows"}}},
        {"dynamic_shapes": {"x": {0: Dim("rows", max=9)}}},
        {"min_shapes": {"x": [1, 3]}, "max_shapes": {"x": [9, 3]}},
    ],
)
def test_ways_to_make_an_axis_dynamic(options, path):
    module = module_of(lambda x, **more: x.index_add(1, more["index"], x))
    index = torch.tensor([0, 2, 2])
    trtscatter.export(module, {"x": torch.randn(4, 3), "index": index}, path, **options)
    assert isinstance(shape(path)[0], str)
    assert_equals_eager(path, module, {"x": torch.randn(7, 3), "index": index})


@pytest.mark.full_grid
def test_a_dims_bound_makes_the_rewrite_shorter(path):
    module, nodes = module_of(lambda x, index: x.index_add(0, index, x)), []
    for rows in (Dim("rows"), Dim("rows", max=100)):
        trtscatter.export(module, (torch.randn(4), torch.arange(4)), path, dynamic_shapes=[{0: rows}] * 2)
        nodes.append(len(onnx.load(path).graph.node))
    assert nodes[1] < nodes[0] / 4


def test_a_later_build_stays_inside_the_shapes_of_the_export(path, tmp_path):
    module, rows = module_of(lambda x, index: x.index_add(0, index, x)), {0: Dim("rows", max=100)}
    trtscatter.export(
        module, (torch.randn(4), torch.arange(4)), path, target="rtx", dynamic_shapes=[rows] * 2
    )
    engine = tmp_path / "model.engine"
    with pytest.raises(trtscatter.UsageError, match=r"made for input 'x' from \[0\] to \[100\]"):
        trtscatter.convert(path, engine, target="rtx", max_shapes={"x": [101]})
    report = trtscatter.convert(path, engine, target="rtx")
    assert report.ok
    assert "TS403" not in codes(report)


FROZEN = {
    "fraction": (lambda x, y: x[: int(x.shape[0] * 0.7)], "== 8"),
    "parity": (lambda x, y: x.flip(0) if x.shape[0] % 2 else x, "(x.shape[0] % 2) == 0"),
    "one size": (lambda x, y: x * 2 if x.shape[0] == 500 else x, "x.shape[0] != 500"),
    "order": (lambda x, y: x.sum(0) if x.shape[0] > y.shape[0] else x.mean(0), "y.shape[0] < x.shape[0]"),
    "product": (lambda x, y: x * 2 if x.shape[0] * y.shape[0] > 5000 else x, "5000"),
    "loop": (lambda x, y: sum(x[i] for i in range((x.shape[0] + 3) // 4)), "// 4) == 3"),
    "above one": (lambda x, y: x * 2 if x.shape[0] > 1 else x, "x.shape[0] >= 2"),
    "multiple": (lambda x, y: x * 2 if (x.shape[0] + 300) % 37 else x, "% 37) != 0"),
    "in patches": (lambda x, y: x.view(-1, 4, 3).mean(1) * (2 if x.shape[0] % 8 else 1), "% 8) != 0"),
    "large integers": (lambda x, y: x.long() * 0 + 2**60 + (1 if x.shape[0] % 2 else 0), "% 2) == 0"),
    "hidden at one": (lambda x, y: x * 2 if x.shape[0] > 1 else x.clamp(max=99) * 2, "x.shape[0] >= 2"),
    "hidden far off": (lambda x, y: x[:5000] * 2 if x.shape[0] % 2 else x * 2, "% 2) == 0"),
    "float divisor": (lambda x, y: x * math.floor(7 // (x.shape[0] * 0.1)), "0.1*x.shape[0]"),
    "derived": (lambda x, y: x * 2 if x.shape[0] == 2 * y.shape[0] - 2 else x, "2*y.shape[0]"),
    "squeeze": (lambda x, y: x * x.squeeze().shape[0], "does not hold for all its sizes"),
}


@pytest.mark.parametrize("name", FROZEN)
@pytest.mark.one_in(3)
def test_a_size_that_tracing_froze_is_an_error(name, path):
    forward, words = FROZEN[name]
    with pytest.raises(trtscatter.ExportError) as raised:
        trtscatter.export(module_of(forward), pair(), path, dynamic_shapes=BOTH)
    (message,) = (text for severity, text in size_findings(raised.value.report) if severity == "error")
    assert words in message
    assert not path.exists()


def test_a_profile_in_which_the_condition_holds_passes_and_is_kept(path):
    module = module_of(FROZEN["loop"][0])
    report = trtscatter.export(module, pair(), path, min_shapes={"x": [9, 3]}, max_shapes={"x": [12, 3]})
    assert {severity for severity, _ in size_findings(report)} <= {"note"}
    assert_equals_eager(path, module, {"x": torch.randn(9, 3), "y": torch.randn(7, 3)})
    with pytest.raises(trtscatter.UsageError, match=r"from \[9, 3\] to \[12, 3\]"):
        trtscatter.check(path, max_shapes={"x": [13, 3]})


def test_a_lost_branch_is_an_error_with_no_comparison_and_names_its_line(path):
    def forward(x, y):
        return x.clamp(min=-99) if x.shape[0] % 3 else x + 0

    with pytest.raises(trtscatter.ExportError) as raised:
        trtscatter.export(module_of(forward), pair(), path, dynamic_shapes=BOTH, verify=False)
    (finding,) = raised.value.report.findings
    assert (finding.code, finding.source.line) == ("TS611", forward.__code__.co_firstlineno + 1)


def test_a_test_for_no_rows_limits_the_sizes_or_is_an_error_if_the_profile_has_none(path):
    module = module_of(lambda x, y: x.sum(0) if len(x) else x.new_ones(3))
    ((severity, message),) = size_findings(trtscatter.export(module, pair(), path, dynamic_shapes=BOTH))
    assert (severity, "at least 1 on axis 0 of input 'x'" in message) == ("note", True)
    with pytest.raises(trtscatter.ExportError, match=r"x:\[0, 3\]"):
        trtscatter.export(module, pair(), path, min_shapes={"x": [0, 3]}, max_shapes={"x": [20, 3]})


def test_a_branch_that_computes_the_same_passes_and_an_assertion_is_checked(path):
    def forward(x, y):
        assert y.shape[0] % 2
        missing = -x.shape[0] % 5
        return (torch.nn.functional.pad(x, (0, 0, 0, missing)) if missing > 0 else x) * y.sum()

    trtscatter.export(module_of(forward), pair(), path, dynamic_shapes=BOTH)
    assert_equals_eager(path, module_of(forward), {"x": torch.randn(10, 3), "y": torch.randn(3, 3)})
    assert is_flagged(path, x=torch.randn(10, 3), y=torch.randn(4, 3))


def test_an_axis_that_was_asked_to_be_dynamic_is_never_static_in_silence(path):
    def looping(x):
        return sum(x[row] for row in range(len(x)))

    report = trtscatter.export(module_of(looping), torch.randn(5, 3), path, dynamic_shapes=[{0: Dim("rows")}])
    (warning,) = report.findings
    assert (warning.severity, warning.code) == ("warning", "TS611")
    assert "fixed it at 5" in warning.message and "range(len(x))" in warning.source.code


@pytest.mark.parametrize("kept", [0, -1], ids=["the padding", "one row more"])
@pytest.mark.full_grid
def test_padding_to_whole_chunks_is_cut_off_only_where_there_is_some(kept, path):
    def forward(x, y):
        missing = (4 - x.shape[0] % 4) % 4
        sums = torch.nn.functional.pad(x, (0, 0, 0, missing)).reshape(-1, 4, 3).cumsum(1).reshape(-1, 3)
        return (sums[: x.shape[0] + kept] if missing > 0 else sums) * y.sum()

    example = torch.randn(9, 3), torch.randn(3, 3)
    if kept:
        with pytest.raises(trtscatter.ExportError, match="TS611"):
            trtscatter.export(module_of(forward), example, path, dynamic_shapes=BOTH)
    else:
        trtscatter.export(module_of(forward), example, path, dynamic_shapes=BOTH)
        assert_equals_eager(path, module_of(forward), {"x": torch.randn(12, 3), "y": torch.randn(3, 3)})


@pytest.mark.parametrize(
    "forward",
    [
        lambda x, y: x[1:].t().contiguous()[:, ::2],
        lambda x, y: x[: math.floor(x.shape[0] * 0.7)],
        lambda x, y: x[: min(x.shape[0], 20)],
    ],
    ids=["layout", "floor", "min"],
)
def test_a_condition_that_changes_no_value_is_not_reported(forward, path):
    assert not size_findings(trtscatter.export(module_of(forward), pair(), path, dynamic_shapes=BOTH))
    assert_equals_eager(path, module_of(forward), {"x": torch.randn(31, 3), "y": torch.randn(2, 3)})


def test_sizes_that_the_module_refuses_too_are_a_note(path):
    report = trtscatter.export(module_of(lambda x, y: x.view(-1, 2, 3)), pair(), path, dynamic_shapes=BOTH)
    assert {severity for severity, _ in size_findings(report)} == {"note"}


def test_padding_to_a_multiple_is_found_far_from_the_ends_of_the_profile(path):
    def forward(x):
        return torch.nn.functional.pad(x, (0, 14 - x.shape[0] % 14)) if x.shape[0] % 14 else x

    with pytest.raises(trtscatter.ExportError, match=r"x:\[294\]"):
        trtscatter.export(
            module_of(forward), torch.randn(300), path, min_shapes={"x": [200]}, max_shapes={"x": [500]}
        )


def test_a_shortcut_for_size_one_does_not_limit_the_profile(path):
    module = module_of(lambda x, y: x.cumsum(0) if x.shape[0] > 1 else x.clone())
    report = trtscatter.export(module, pair(), path, min_shapes={"x": [1, 3]}, max_shapes={"x": [20, 3]})
    assert not size_findings(report)
    assert trtscatter.check(path, build=False, min_shapes={"x": [1, 3]}, max_shapes={"x": [9, 3]}).ok


def test_attention_that_is_causal_only_above_one_token_holds_for_one(path):
    def forward(x):
        is_causal = x.shape[2] > 1 and x.dim() == 4
        return torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=is_causal)

    profile = {"min_shapes": {"x": [1, 2, 1, 4]}, "max_shapes": {"x": [1, 2, 9, 4]}}
    trtscatter.export(module_of(forward), torch.randn(1, 2, 5, 4), path, **profile)
    assert_equals_eager(path, module_of(forward), {"x": torch.randn(1, 2, 1, 4)})


def test_a_dynamic_int_is_tried_like_a_size(path):
    options = {"dynamic_shapes": [{0: Dim.DYNAMIC}, Dim.DYNAMIC]}
    assert not size_findings(
        trtscatter.export(module_of(lambda x, n: x[:n]), (pair()[0], 5), path, **options)
    )
    for forward in (lambda x, n: x * 2 if n % 2 else x, lambda x, n: x * n if n > 3 else x):
        with pytest.raises(trtscatter.ExportError, match="holds only where"):
            trtscatter.export(module_of(forward), (pair()[0], 5), path, **options)


@pytest.mark.parametrize("forward", [lambda x, k: x * 2 if k else x, lambda x, k: x * 2 if k >= 0 else x])
def test_a_dynamic_int_may_be_zero_or_negative(forward, path):
    with pytest.raises(trtscatter.ExportError, match=r"holds only where k [!>]= 0"):
        trtscatter.export(module_of(forward), (torch.randn(2), 5), path, dynamic_shapes=[None, Dim.DYNAMIC])


def test_a_negative_int_of_the_profile_is_divided_as_in_python(path):
    profile = {"min_shapes": {"k": [-5]}, "max_shapes": {"k": [8]}, "dynamic_shapes": [None, Dim.DYNAMIC]}
    trtscatter.export(module_of(lambda x, k: x * (k // 2)), (torch.ones(1), 5), path, **profile)
    assert [outputs_of(path, x=torch.ones(1), k=k)[0].item() for k in (-5, -1, 7)] == [-3, -1, 3]


def test_a_branch_inside_the_branch_for_no_rows_is_followed(path):
    def forward(x, y):
        return x.sum() + (y * 2 if len(x) == 0 and y.shape[0] < 5 else y)

    profile = {"min_shapes": {"x": [0, 3], "y": [2, 3]}, "max_shapes": {"x": [20, 3], "y": [9, 3]}}
    with pytest.raises(trtscatter.ExportError, match=r"x:\[0, 3\].*y:\[4, 3\]"):
        trtscatter.export(module_of(forward), pair(), path, **profile)


@pytest.mark.full_grid
def test_values_that_differ_by_themselves_are_not_blamed_on_the_size(path):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    inputs = {
        "src": torch.randn(2, 6, 8),
        "src_key_padding_mask": torch.arange(6) >= torch.tensor([[6], [3]]),
    }
    assert not size_findings(
        trtscatter.export(layer, inputs, path, dynamic_axes=dict.fromkeys(inputs, (0, 1)))
    )
    norm = torch.nn.GroupNorm(4, 4).eval()
    assert not size_findings(
        trtscatter.export(norm, torch.randn(2, 4, 9), path, dynamic_shapes=[{2: "length"}])
    )


def test_chunks_of_a_dynamic_length_are_refused_with_a_remedy(path):
    with pytest.raises(trtscatter.ExportError, match="take slices"):
        trtscatter.export(module_of(lambda x, y: x.chunk(3)[-1] * 2), pair(), path, dynamic_shapes=BOTH)


def test_inputs_outside_the_limits_are_refused(path):
    trtscatter.export(module_of(lambda x: x + 1), torch.randn(4), path, dynamic_shapes=[{0: Dim("n", max=9)}])
    with pytest.raises(trtscatter.UsageError, match=r"to \[9\], but in .* it is \[10\]"):
        trtscatter.validate(path, inputs={"x": torch.randn(10)})


def test_derived_sizes_are_tried_as_they_are_derived(path):
    half, module = Dim("half", max=50), module_of(lambda x, y: x * 2 if x.shape[0] == 20 else x + y.sum())
    with pytest.raises(trtscatter.ExportError, match=r"x:\[20, 3\]"):
        trtscatter.export(module, pair(), path, dynamic_shapes=[{0: 2 * half}, None])


@pytest.mark.parametrize(
    ("least", "options"),
    [
        (11, {"dynamic_shapes": {"x": {0: Dim.DYNAMIC}}}),
        (11, {"max_shapes": {"x": [40, 3]}}),
        (11, {"min_shapes": {"x": [11, 3]}, "max_shapes": {"x": [40, 3]}}),
        (2, {"dynamic_shapes": {"x": {0: Dim("rows", min=2)}}}),
    ],
)
def test_the_least_size_of_a_branch_reaches_the_build(least, options, path, tmp_path):
    trtscatter.export(module_of(lambda x, y: x * 2 if x.shape[0] >= least else x), pair(), path, **options)
    (default, *_) = candidate_profiles(open_request(path, settings_from({}, FixOptions)))
    assert default["x"].min == (least, 3)
    shapes = {"min_shapes": {"x": [least - 1, 3]}, "max_shapes": {"x": [20, 3]}}
    with pytest.raises(trtscatter.UsageError, match=rf"made for input 'x' from \[{least}, 3\]"):
        trtscatter.convert(path, tmp_path / "model.engine", target="rtx", **shapes)


def test_a_profile_for_one_input_keeps_the_limits_of_the_others(path, tmp_path):
    module = module_of(lambda x, index, rows: x.index_add(0, index, rows))
    nodes, edges = {0: Dim("nodes", max=30)}, {0: Dim("edges", max=100)}
    inputs = (torch.randn(4), torch.tensor([0, 1, 1]), torch.randn(3))
    trtscatter.export(module, inputs, path, target="rtx", dynamic_shapes=[nodes, edges, edges])
    for given, expected in (({"x": [20]}, [20, 100, 100]), ({"index": [50]}, [30, 50, 50])):
        settings = settings_from({"max_shapes": given}, FixOptions)
        (profile,) = candidate_profiles(open_request(path, settings))
        assert [shapes.max[0] for shapes in profile.values()] == expected
        assert trtscatter.convert(path, tmp_path / "model.engine", target="rtx", max_shapes=given).ok
