"""Seeing each operator that an eager run calls, with the tensors that it writes."""

from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode


class OperatorWatcher(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """`torch.cond` compiles its branches even in eager mode."""
        return True

    def before(self, name: str, operands: dict[str, Any], written: list[Any]) -> None:
        """Hook before an operator runs.

        `name` has no underscores at its ends; `operands` are keyed as in its schema.
        """

    def after(self, operands: Any, result: Any) -> None:
        """Hook after an operator has run.

        Unlike `before`, it also sees one with no schema, such as `torch.cond`.
        """

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        written = []
        if (schema := getattr(operator, "_schema", None)) is not None:
            operands = {**dict(zip((a.name for a in schema.arguments), args, strict=False)), **(kwargs or {})}
            names = [a.name for a in schema.arguments if a.alias_info and a.alias_info.is_write]
            if "batch_norm" in schema.name and operands.get("training"):  # Its schema leaves these out.
                names += ["running_mean", "running_var"]
            written = tensors_in([operands.get(name) for name in names])
            self.before(schema.name.removeprefix("aten::").strip("_"), operands, written)
        result = operator(*args, **(kwargs or {}))
        self.after((args, kwargs), (result, written))
        return result


def tensors_in(tree: Any) -> list[Any]:
    return [leaf for leaf in pytree.tree_leaves(tree) if torch.is_tensor(leaf)]


def storage_of(x: Any) -> Any:
    """Return a key for the tensor's memory, which its views share."""
    return StorageWeakRef(x.untyped_storage()) if x.layout == torch.strided and not x.is_nested else id(x)
