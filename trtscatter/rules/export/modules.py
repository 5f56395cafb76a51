"""Findings that `export` makes while it runs and translates a PyTorch module."""

from trtscatter.rules.rule import Rule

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
    The message is PyTorch's own, and the help fits the cause where that is known: a branch or a loop on a
    tensor's values, a test of a selection's size, NumPy, compiled code, or a missing operation.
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
    title="bincount is exported with a fixed length",
    explanation="""
    In PyTorch the result of `bincount` grows with its largest value. TensorRT needs the length ahead,
    so `export` takes `minlength` for it. A value at or above `minlength` is then an index out of range.
    """,
    help="set `minlength` above every value that can occur",
)

LOST_WRITE = Rule(
    code="TS609",
    title="forward changes a buffer or an input",
    explanation="""
    An ONNX model has no state and never writes to its inputs. Its outputs are those of the module's
    first call; what that call leaves in a buffer or in an argument is lost.
    """,
    help="if the new value matters, take the tensor as an argument and return it",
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
    A `Dim` with bounds, or a branch on a size in `forward`, limits the sizes for which the traced graph
    is the module. PyTorch checks that when its own program runs; an ONNX model does not, and may give
    other values outside them. A range is kept in the file. Any other condition, such as an even size, is
    tested by a comparison with the module at sizes that break it.
    """,
    help="keep the engine's profile inside that range",
)
