"""What to do about each way in which PyTorch's exporter refuses a module."""

import re
import traceback

_SIZE_TEST = re.compile(r"\blen\(|\.numel\(|\.nelement\(|\.size\(|\.shape\b")

_LOOP = (
    "Python needs a plain number here, and this one depends on a tensor's values. Loop up to a fixed bound "
    "and select with a mask, or work on all groups at once with index_add or scatter_reduce"
)
_EMPTY = (
    "this tests a size that depends on a tensor's values. Drop the test if the code also works on no rows, "
    "or state its outcome before it, as in `torch._check(x.shape[0] > 0)`"
)
_INSIDE = (
    "`{}` tests a size that depends on a tensor's values. Call it on all rows, before the selection, or "
    "state the test's outcome before it, as in `torch._check(x.shape[0] > 0)`"
)
_WHILE = (
    "this loop ends on a tensor's values. Run a fixed number of steps, and keep the finished values with "
    "torch.where"
)
_BRANCH = (
    "this branches on a tensor's values. Compute both sides and choose with torch.where, or use torch.cond. "
    "Put a mere check under `if not torch.compiler.is_exporting():`"
)
NUMPY = "NumPy cannot be traced: write this step with PyTorch's operations, or do it before the model"
PYTHON_LIST = (
    "write this step with tensor operations, or compute its result before the model and pass that in, as "
    "transformers' `position_ids`; or make that axis static"
)
_COMPILED = (
    "compiled code reads a tensor's memory here, which cannot be traced. Write this step with PyTorch's "
    "operations, or wrap it in torch.library.custom_op and give its ONNX in `custom_translation_table`"
)
_MISSING = (
    "write this step with other operations, do it outside the model, or give its ONNX as "
    "`custom_translation_table={{torch.ops.{}.{}: function}}`"
)
_FIXED_SIZE = (
    "forward holds only for some of the sizes in `dynamic_shapes`: give tensors that must agree the same "
    "Dim, and leave out an axis that forward loops over or fixes"
)


def remedy_for(error: BaseException, code: str) -> str | None:
    """Return help for an export's root cause `error` at the line `code`, or None to keep the rule's help."""
    message = str(error)
    if "Could not extract specialized integer" in message:
        return _LOOP
    if "Could not guard on data-dependent" in message:
        return _for_test(error, code)
    if ".numpy() is not supported" in message:
        return NUMPY
    if re.search("Cannot access data pointer|data is not allocated yet|no fake impl", message):
        return _COMPILED
    if missing := re.search(r"No ONNX function found for <OpOverload\(op='(.+?)', overload='(.+?)'", message):
        return _MISSING.format(*missing.groups())
    return (
        _FIXED_SIZE if re.search("Constraints violated|conflicts between user-specified", message) else None
    )


def may_yield_to_freezing(error: BaseException) -> bool:
    """Return whether a plain number in place of a symbolic one, or the example's own path, may cure this."""
    return isinstance(error, Exception) and "No ONNX function found for <OpOverload" not in str(error)


def _for_test(error: BaseException, code: str) -> str:
    """Return help for a data-dependent test, made by the model's code or by a PyTorch function it calls."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    calls = [
        frame.f_locals.get("function") for frame in frames if frame.f_code.co_name == "__torch_function__"
    ]
    called = next((getattr(call, "__name__", None) for call in calls if call is not None), None)
    if called == "unbind":
        return _LOOP
    if called not in (None, "__bool__", "__contains__", "is_nonzero", "equal", "allclose"):
        return _INSIDE.format(called)
    if code.startswith("while "):
        return _WHILE
    return _EMPTY if _SIZE_TEST.search(code) or "Size-like symbols: u" in str(error) else _BRANCH
