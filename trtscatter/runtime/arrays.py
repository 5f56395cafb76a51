"""NumPy arrays and torch tensors, handled alike.

torch is never imported here: a caller that holds a tensor has imported it.
"""

import sys
from typing import Any, TypeAlias

import numpy as np

# A NumPy array or a torch tensor.
Array: TypeAlias = Any
# A torch device, or None for NumPy.
Device: TypeAlias = Any


def named_type(name: str) -> np.dtype:
    """Return the NumPy type of this name, such as "int32" or "bfloat16"."""
    if name not in np.sctypeDict:
        import onnx_ir  # noqa: F401  It adds the types that NumPy lacks, which takes seconds.
    return np.dtype(name)


def loaded_torch() -> Any:
    return sys.modules.get("torch")


def is_tensor(array: object) -> bool:
    return (torch := loaded_torch()) is not None and isinstance(array, torch.Tensor)


def dtype_name(array: Array) -> str:
    """Return the name of the element type, which NumPy and torch spell alike."""
    return str(array.dtype).removeprefix("torch.") if is_tensor(array) else array.dtype.name


def torch_dtype(dtype: np.dtype) -> Any:
    return getattr(loaded_torch(), dtype.name)


def to_numpy(array: Array) -> np.ndarray:
    if not is_tensor(array):
        return array
    if dtype_name(array) == "bfloat16":
        return array.detach().view(loaded_torch().int16).numpy(force=True).view(named_type("bfloat16"))
    return array.numpy(force=True)


def moved(array: Array, device: Device) -> Array:
    """Return the array as a tensor on `device`, or as a NumPy array for None. It may share its memory."""
    if device is None:
        return to_numpy(array)
    if not is_tensor(array):
        torch, array = loaded_torch(), np.require(array, requirements=["C", "W"])
        is_foreign = array.dtype.name == "bfloat16"
        array = torch.from_numpy(array.view(np.int16) if is_foreign else array).view(torch_dtype(array.dtype))
    return array.detach().to(device)


def converted(array: Array, dtype: np.dtype) -> Array:
    return array.to(torch_dtype(dtype)) if is_tensor(array) else array.astype(dtype, copy=False)


def copied(array: Array) -> Array:
    """Return a contiguous copy."""
    if is_tensor(array):
        return array.clone(memory_format=loaded_torch().contiguous_format)
    return array.copy()
