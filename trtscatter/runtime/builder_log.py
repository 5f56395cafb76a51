"""What the builder's log says of an engine, without a GPU."""

import re
from dataclasses import dataclass

_LAYER = re.compile(r"^Name: (.*?), LayerType: (\w+),(.*)$", re.MULTILINE)
_NOT_KERNELS = {"signal", "wait", "shape_call", "ShapeHostToDevice"}
# What an engine has around each size that depends on the data.
_NOT_KERNELS |= {"DeviceToShapeHost", "TrainStation", "allocate", "deallocate"}


@dataclass(frozen=True)
class Kernel:
    name: str
    # Its tensors, and the ONNX nodes that it was made from.
    description: str


def kernels_in(log: str) -> list[Kernel]:
    """Return the kernels in a builder's log. TensorRT-RTX lists them at the profiling verbosity DETAILED."""
    found = {name: Kernel(name, rest) for name, kind, rest in _LAYER.findall(log) if kind not in _NOT_KERNELS}
    return list(found.values())


def scratch_bytes_in(log: str) -> int | None:
    return max(map(int, re.findall(r"Total Activation Memory: (\d+)", log)), default=None)
