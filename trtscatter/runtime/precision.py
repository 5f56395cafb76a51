"""Holding each release of TensorRT to the model's own types."""

from types import ModuleType
from typing import Any


def network_flags(flags: Any) -> int:
    """Return the flags for strong typing (from 9 on) and explicit batch (before 10), where they exist.

    Strong typing keeps each float32 sum in float32.
    """
    wanted = {"STRONGLY_TYPED", "EXPLICIT_BATCH"} & flags.__members__.keys()
    return sum({1 << int(flags.__members__[name]) for name in wanted})


def allow_float16(trt: ModuleType, network: Any, config: Any) -> None:
    """Enable float16 in TensorRT 8 if the model uses it, and pin the float32 layers to their type.

    The flag frees the builder to use float16 in every layer, and float16 cannot count past 2,048.
    """
    if not any(tensor.dtype == trt.float16 for layer in _layers(network) for tensor in _tensors(layer)):
        return
    config.set_flag(trt.BuilderFlag.FP16)
    config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
    for layer in float32_layers(trt, network):
        layer.precision = trt.float32
        for position in range(layer.num_outputs):
            if layer.get_output(position).dtype == trt.float32:
                layer.set_output_type(position, trt.float32)


def float32_layers(trt: ModuleType, network: Any) -> list[Any]:
    """Return the layers that read or write float32 and no float16."""
    return [
        layer
        for layer in _layers(network)
        if layer.type != trt.LayerType.SHAPE
        and {tensor.dtype for tensor in _tensors(layer)} & {trt.float32, trt.float16} == {trt.float32}
    ]


def _layers(network: Any) -> list[Any]:
    return [network.get_layer(position) for position in range(network.num_layers)]


def _tensors(layer: Any) -> list[Any]:
    found = [*map(layer.get_input, range(layer.num_inputs)), *map(layer.get_output, range(layer.num_outputs))]
    return [tensor for tensor in found if tensor is not None]
