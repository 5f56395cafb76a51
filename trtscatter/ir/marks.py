"""Poisoned outputs: a fixed model shows a failed check by returning a mark, NaN or the least integer.

Each marked output is `Where(flag, mark, value)`.
"""

import numpy as np
import onnx_ir as ir

from trtscatter.ir.editing import remove_unused, take_over
from trtscatter.ir.nodes import OWN_MARK, is_own, operand, producer_of

_MARKS = {
    **dict.fromkeys(
        (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16, ir.DataType.DOUBLE), float("nan")
    ),
    **{dtype: int(dtype.min) for dtype in (ir.DataType.INT16, ir.DataType.INT32, ir.DataType.INT64)},
}
_UNMARKED = f"{OWN_MARK}unmarked"


def can_carry_mark(output: ir.Value) -> bool:
    """Return whether the output can be marked.

    Bool, 8-bit and unsigned types have no implausible value. An input that is returned must stay that input.
    """
    return isinstance(output.type, ir.TensorType) and output.dtype in _MARKS and not output.is_graph_input()


def is_mark(array: np.ndarray) -> bool:
    """Return whether every element of an output that can carry a mark holds it."""
    return bool((array == np.iinfo(array.dtype).min if array.dtype.kind == "i" else np.isnan(array)).all())


def lowest_opset(model: ir.Model) -> int:
    """Return the first opset whose Where takes the types of all outputs."""
    return 16 if any(output.dtype == ir.DataType.BFLOAT16 for output in model.graph.outputs) else 9


def mark(model: ir.Model, flag: ir.Value) -> None:
    """Make each output that can carry a mark return it whenever the boolean scalar `flag` is true."""
    graph = model.graph
    for output in filter(can_carry_mark, dict.fromkeys(graph.outputs)):
        assert output.dtype is not None
        _detach_tensor(output)
        name, stem = output.name, f"{output.name}{OWN_MARK}"
        tensor = ir.Tensor(np.array(_MARKS[output.dtype], output.dtype.numpy()), output.dtype)
        constant = ir.node("Constant", [], {"value": tensor}, name=f"{stem}mark")
        constant.outputs[0].name, output.name = constant.name, f"{name}{_UNMARKED}"
        marked = ir.Value(name=name, type=output.type, shape=output.shape, doc_string=output.doc_string)
        marked.metadata_props.update(output.metadata_props)
        choice = ir.node("Where", [flag, constant.outputs[0], output], outputs=[marked], name=f"{stem}marked")
        # Keep the metadata of a rewrite on its last node. For a count output, it says what is padded.
        if (maker := output.producer()) is not None and is_own(maker):
            choice.metadata_props.update(maker.metadata_props)
            choice.doc_string = maker.doc_string
        graph.extend([constant, choice])
        for position in [at for at, each in enumerate(graph.outputs) if each is output]:
            graph.outputs[position] = marked


def flag_of(model: ir.Model) -> ir.Value | None:
    """Return the flag that selects the marks, or None if no output is marked."""
    return next((operand(choice, 0) for choice in _choices(model)), None)


def unmarked(output: ir.Value) -> ir.Value:
    """Return the tensor that a marked output passes on when no check fails, or an unmarked output itself."""
    choice = _choice(output)
    return output if choice is None else operand(choice, 2)


def unmark(model: ir.Model) -> ir.Value | None:
    """Take the marks off, and give each output's name back to the tensor behind it.

    Returns the flag, if there was one. Its nodes stay, unread, for the caller to use or to remove.
    """
    flag = flag_of(model)
    for choice in _choices(model):
        constant = operand(choice, 1).producer()
        _detach_tensor(operand(choice, 2))
        take_over(choice.outputs[0], operand(choice, 2))
        model.graph.remove(choice, safe=True)
        remove_unused(filter(None, [constant]))
    return flag


def _detach_tensor(value: ir.Value) -> None:
    """Give an initializer a tensor of its own, since renaming it would rename the one in the user's model."""
    if (tensor := value.const_value) is not None:
        value.const_value = ir.Tensor(tensor.numpy(), tensor.dtype, name=value.name)


def _choices(model: ir.Model) -> list[ir.Node]:
    """Return the Where of each marked output. A Where on another flag than the first one's is no mark."""
    found = list(filter(None, map(_choice, dict.fromkeys(model.graph.outputs))))
    return [choice for choice in found if choice.inputs[0] is found[0].inputs[0]]


def _choice(output: ir.Value) -> ir.Node | None:
    choice = producer_of(output, "Where")
    if choice is None or not is_own(choice) or len(choice.inputs) != 3 or None in choice.inputs:
        return None
    behind = operand(choice, 2)
    if behind.name != f"{output.name}{_UNMARKED}" or behind.is_graph_input() or behind.is_graph_output():
        return None
    tensor = ir.convenience.get_const_tensor(operand(choice, 1))
    if tensor is None or tensor.dtype not in _MARKS or tensor.shape.rank():
        return None
    number = tensor.numpy().item()
    return choice if number == _MARKS[tensor.dtype] or np.isnan(number) else None
