"""Findings that `export` makes while it runs and translates a PyTorch module."""

from trtscatter.rules.rule import Problem, Rule

BAD_INDEX = Rule(
    code="TS601",
    title="an index is out of range in PyTorch",
    explanation="""
    On the example inputs the module indexes outside a tensor. `export` looks at each index on the
    host before the operation runs, so it names the line that a device-side assert would hide.
    `gather`, `scatter` and most `index_*` operations take no negative index in PyTorch.
    Offsets, and the index of torch_scatter's `segment_coo`, must also ascend.
    """,
    help="build the index for the size of the tensor that it indexes, or clamp it",
)

MIXED_DEVICES = Rule(
    code="TS602",
    title="an index and its data are on different devices",
    explanation="""
    The operands of an indexing operation must share a device. Only `x[index]` also takes an index
    that is on the CPU. A tensor that is a plain attribute, or is made in `forward` without a device,
    does not follow `module.to(device)`.
    """,
    help="make the tensor with `device=data.device`, or register it as a buffer",
)

BAD_SOURCE = Rule(
    code="TS603",
    title="the source of index_copy has the wrong shape",
    explanation="""
    `index_copy`, `index_add` and `index_reduce` do not broadcast. The source has the destination's
    rank and sizes, except on the indexed axis, where it has one slice for each index.
    """,
    help="reshape or expand the source to that shape",
)

INDEX_TYPE = Rule(
    code="TS604",
    title="an index is not of an integer type",
    explanation="""
    PyTorch takes only integers as an index, and for some operations only int64. `/`, `round` and
    `floor` on floats give floats, and so does `torch.zeros` without a type.
    """,
    help="convert the index with `.long()`, and divide with `//`",
)

FORWARD_FAILED = Rule(
    code="TS605",
    title="the module fails on the example inputs",
    explanation="""
    `export` runs the module once in eager PyTorch, in eval mode, to learn the right outputs. That run
    raised an exception; the message is the exception's own.
    """,
    help="make `module(*args)` run in eval mode first",
)

EXPORT_REFUSED = Rule(
    code="TS606",
    title="PyTorch's exporter refused the module",
    explanation="""
    The module runs, but `torch.export` cannot trace it, or an operation has no translation to ONNX.
    The message is PyTorch's own, and the help fits the cause where that is known: a dynamic axis that
    goes into a Python list, NumPy, compiled code, or a missing operation.
    """,
    help="write that step with other operations, or do it outside the model; `report=True` has PyTorch "
    "write its full account",
)

DIFFERS_FROM_EAGER = Rule(
    code="TS607",
    title="the exported model differs from eager PyTorch",
    explanation="""
    On the same inputs the fixed ONNX model gave other outputs on the CPU than the module, or did not
    run. No file is written then.
    """,
    help="look for random numbers, ties in sort or topk, and code that runs only in export; "
    "`rtol` and `atol` widen the comparison",
)

BINCOUNT_LENGTH = Rule(
    code="TS608",
    title="the length of bincount",
    explanation="""
    In PyTorch the result of `bincount` grows with its largest value, and TensorRT does best with a length
    that it knows ahead. So `export` takes `minlength` for the length, and the engine checks that each value
    is below it. The result grows as in PyTorch if the example has a larger value, or if `pad_outputs` is
    given and the values have a bound, such as a `val_range`, that allows one.
    """,
    help="set `minlength` above every value that can occur, or give --pad-outputs and a --val-range",
)

CHANGED_STATE = Rule(
    code="TS609",
    title="forward changes a buffer or an input",
    explanation="""
    An ONNX model has no state and never writes to its inputs. So a tensor of the module that `forward`
    changes becomes an input, and its new value an output after the module's own. An argument that
    `forward` changes gets such an output too. It is an error if a later call depends on something that
    cannot be passed so: a Python number, a list that grows, a tensor that starts as None, an iterator, or
    Python's or NumPy's random numbers. Globals, class attributes, closures and default arguments count too.
    """,
    help="feed each such output to its input at the next call, starting from `trtscatter.initial_state`",
)

TRAINING_MODE = Rule(
    code="TS610",
    title="the module was in training mode",
    explanation="""
    `export` always exports and compares what the module computes in eval mode, and then puts the
    mode back.
    """,
    help="call `module.eval()` first",
)

NARROW_TRACE = Rule(
    code="TS611",
    title="the export holds only for some sizes",
    explanation="""
    A `Dim` with bounds, or a test of a size in `forward`, limits the sizes for which the traced graph is
    the module. A range is kept in the file. For any other test that can come out the other way inside
    the profile, the module is traced again at such sizes. It is an error unless that trace computes the
    same. Where the module raises at those sizes, or none could be tried, the engine checks the condition.
    It also checks a test inside one of PyTorch's operations whose other side is not proved the same.
    """,
    help="keep the engine's profile inside that range",
)
FROZEN_SIZE_HELP = (
    "make that axis static, or write this step with tensor operations in place of a plain number"
)
LOST_BRANCH_HELP = (
    "leave those sizes out with --trt-min-shapes and --trt-max-shapes, or write forward without the test "
    "of a size: int(n * 0.7) makes a constant, math.floor(n * 0.7) does not"
)


def checked_condition(condition: str, why: str) -> Problem:
    """Return the `NARROW_TRACE` note for a condition on sizes that the engine checks."""
    return Problem("note", f"the engine checks that {condition}: {why}", help="keep to such sizes")


INEXACT_SIZE = Rule(
    code="TS612",
    title="a size has no exact form in TensorRT",
    explanation="""
    Python computes `math.ceil(0.6 * n)` in double precision, which TensorRT lacks; in float32 some sizes
    come out one off. `export` writes such a size in integers, and holds that form against Python at every
    size of the profile. It refuses one for which it finds no such form. A size with no largest value is
    followed up to 4,194,304, and the engine checks that.
    """,
    help="write the size in integers, as in `n * 7 // 10`, or give a narrower profile",
)

OTHER_SIDE = Rule(
    code="TS613",
    title="valid inputs take another path than the example",
    explanation="""
    Where `forward` tests a tensor's values or needs one as a plain number, the export follows the example,
    and the engine checks that its inputs go the same way. If they do not, its outputs are NaN or the least
    integer. `export` tries generated inputs, and warns if the module runs on some that go another way. It is
    an error if inputs that you gave do, or the module's second call. A test that only skips work on an empty
    selection is no assumption.
    """,
    help="if real inputs can do that, compute both sides and choose with torch.where; for a loop, run a "
    "fixed number of steps",
)
FROZEN_HELP = (
    "if real inputs can do that, keep the value in a tensor: loop up to a fixed bound and select with a "
    "mask, or work on all groups at once with index_add or scatter_reduce"
)
