"""What to do about each way in which PyTorch's exporter refuses a module."""

import re

_LOOP = (
    "Python needs a plain number here, and this one depends on a tensor's values. Loop up to a fixed bound "
    "and select with a mask, or work on all groups at once with index_add or scatter_reduce"
)
_BRANCH = (
    "the example gives no answer to this test of values, as inside torch.cond. Compute both sides and choose "
    "with torch.where, or state the outcome before it with torch._check"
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
_SPARSE = "work on the matrix's `indices()` and `values()` after `coalesce()`, or on its `to_dense()`"
_FIXED_SIZE = (
    "forward holds only for some of the sizes in `dynamic_shapes`: give tensors that must agree the same "
    "Dim, and leave out an axis that forward loops over or fixes"
)


def remedy_for(error: BaseException) -> str | None:
    """Return help for an export's root cause, or None to keep the rule's help."""
    message = str(error)
    if "Could not extract specialized integer" in message:
        return _LOOP
    if "Could not guard on data-dependent" in message:
        return _BRANCH
    if "of a sparse tensor cannot be traced" in message:
        return _SPARSE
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
