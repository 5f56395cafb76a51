"""A module's example inputs, and the names that its tensors get in the ONNX file."""

import inspect
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch.utils import _pytree as pytree

from trtscatter.errors import UsageError
from trtscatter.profiles.profile import InputSizes
from trtscatter.pytorch.failures import ExportStopped
from trtscatter.rules.export.modules import EXPORT_REFUSED
from trtscatter.rules.rule import Problem


@dataclass(frozen=True)
class Example:
    """One call of `forward`. Tensors and other values inside containers are its leaves."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # The input name of each leaf.
    names: list[str]

    @property
    def leaves(self) -> list[Any]:
        return list(pytree.tree_leaves((self.args, self.kwargs)))

    def with_leaves(self, leaves: Sequence[Any]) -> "Example":
        args, kwargs = pytree.tree_unflatten(leaves, pytree.tree_structure((self.args, self.kwargs)))
        return replace(self, args=args, kwargs=kwargs)

    def copy(self, has_gradients: bool = False) -> "Example":
        """Return a copy that `forward` may change in place. A tensor passed twice becomes two inputs."""

        def copied(x: Any) -> Any:
            return x.detach().clone().requires_grad_(has_gradients and x.requires_grad)

        return self.with_leaves([copied(x) if torch.is_tensor(x) else x for x in self.leaves])

    def with_arrays(self, arrays: Mapping[str, np.ndarray]) -> "Example":
        pairs = zip(self.names, self.leaves, strict=True)
        return self.with_leaves([_like(x, arrays[name]) if name in arrays else x for name, x in pairs])

    def resized(self, sizes: InputSizes) -> "Example":
        """Return the example at other sizes, with zeros in each tensor whose shape changes."""

        def of_size(leaf: Any, size: Any) -> Any:
            if not torch.is_tensor(leaf):
                return size
            return leaf if leaf.shape == size else leaf.new_zeros(size).requires_grad_(leaf.requires_grad)

        pairs = zip(self.names, self.leaves, strict=True)
        return self.with_leaves([of_size(x, sizes[name]) if name in sizes else x for name, x in pairs])

    def arrays(self) -> dict[str, np.ndarray]:
        return named_arrays(self.names, self.leaves)


def checked_module(module: Any) -> torch.nn.Module:
    module = getattr(module, "_orig_mod", module)  # What `torch.compile` wraps.
    if isinstance(module, torch.jit.ScriptModule):
        raise UsageError("a TorchScript module cannot be exported: give the module that it was made from")
    if not isinstance(module, torch.nn.Module):
        hint = ": give its `.module()`" if isinstance(module, torch.export.ExportedProgram) else ""
        raise UsageError(f"expected a torch.nn.Module, not {type(module).__name__}{hint}")
    for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
        if torch.nn.parameter.is_lazy(tensor):
            raise UsageError(f"{name!r} is a lazy parameter with no values yet: run the module once first")
    return module


def bind(
    module: torch.nn.Module, args: Any, kwargs: Mapping[str, Any] | None, names: Sequence[str]
) -> Example:
    """Match the example inputs to `forward`'s signature and name each leaf.

    `args` is a tuple, one tensor, or a dict of keywords. `names` replace the names of the first tensors.
    """
    signature = inspect.signature(module.forward)
    positional = tuple(args) if type(args) in (tuple, list) else (args,)
    keywords = dict(kwargs or {})
    if not keywords and positional and _holds_keywords(signature, positional):
        positional, keywords = positional[:-1], dict(positional[-1])
    try:
        signature.bind(*positional, **keywords)
    except TypeError as error:
        raise UsageError(f"the example inputs do not fit {type(module).__name__}.forward: {error}") from None
    # `torch.export` pairs dynamic shapes with keywords only in the signature's order.
    keywords = {**{name: keywords[name] for name in signature.parameters if name in keywords}, **keywords}
    given = [*zip(_positional_names(signature, len(positional)), positional, strict=True), *keywords.items()]
    own = [_joined(name, path) for name, value in given for path, _ in pytree.tree_leaves_with_path(value)]
    leaves = pytree.tree_leaves((positional, keywords))
    for name, leaf in zip(own, leaves, strict=True):
        if isinstance(leaf, np.ndarray):
            raise UsageError(f"input {name!r} is a NumPy array: give a tensor, as from torch.from_numpy")
    return Example(positional, keywords, _renamed(own, leaves, names, "input", taken=()))


def output_names(result: Any, names: Sequence[str], taken: Sequence[str]) -> list[str]:
    """Name each leaf of the result: from `names`, else `output`, `output_0` and so on, or a dict's keys."""
    found = pytree.tree_leaves_with_path(result)
    own = [_joined("" if path and not hasattr(path[0], "idx") else "output", path) for path, _ in found]
    for name, (_, leaf) in zip(own, found, strict=True):
        if not torch.is_tensor(leaf) and not isinstance(leaf, int | float | str | None):
            remedy = (
                "pass use_cache=False" if "Cache" in type(leaf).__name__ else "return its tensors in a dict"
            )
            message = f"forward returns a {type(leaf).__name__} as {name!r}, which ONNX cannot hold"
            raise ExportStopped(EXPORT_REFUSED.finding(Problem("error", message, help=remedy)))
    if not any(torch.is_tensor(leaf) for _, leaf in found):
        problem = Problem("error", "forward returns no tensor", help="return the results from forward")
        raise ExportStopped(EXPORT_REFUSED.finding(problem))
    return _renamed(own, [leaf for _, leaf in found], names, "output", taken)


def unused_name(name: str, used: set[str], suffix: str) -> str:
    """Append the suffix until the name is not in `used`, then add it to `used` and return it."""
    while name in used:
        name += suffix
    used.add(name)
    return name


def named_arrays(names: Sequence[str], tree: Any) -> dict[str, np.ndarray]:
    pairs = zip(names, pytree.tree_leaves(tree), strict=True)
    return {name: _array(x) for name, x in pairs if torch.is_tensor(x) or isinstance(x, int | float)}


def _holds_keywords(signature: inspect.Signature, positional: tuple[Any, ...]) -> bool:
    """Return whether a trailing dict holds keywords, as in `torch.onnx.export`, or is an argument itself."""
    if not isinstance(last := positional[-1], Mapping):
        return False
    later = list(signature.parameters)[len(positional) - 1 :]
    if not _binds(signature, positional, {}):
        return True
    return any(key in later for key in last) and _binds(signature, positional[:-1], last)


def _binds(signature: inspect.Signature, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _positional_names(signature: inspect.Signature, count: int) -> list[str]:
    names: list[str] = []
    for name, parameter in signature.parameters.items():
        names += (
            [f"{name}_{at}" for at in range(count)] if parameter.kind is parameter.VAR_POSITIONAL else [name]
        )
    return names[:count]


def _joined(root: str, path: Any) -> str:
    return "_".join(filter(None, [root, *re.findall(r"\w+", pytree.keystr(path))])) or "output"


def _renamed(
    own: list[str], leaves: list[Any], given: Sequence[str], side: str, taken: Sequence[str]
) -> list[str]:
    tensors = [at for at, leaf in enumerate(leaves) if torch.is_tensor(leaf)]
    is_list = isinstance(given, Collection) and not isinstance(given, str)
    if not is_list or len(given) > len(tensors) or len({*given} - {*taken}) < len(given):
        raise UsageError(
            f"{side}_names must be a list of at most {len(tensors)} names that no other input or output has"
        )
    chosen = dict(zip(tensors, given, strict=False))
    used = {*taken, *given}
    for at, name in enumerate(own):
        if at not in chosen:
            chosen[at] = unused_name(name, used, "_out" if side == "output" else "_")
    return [chosen[at] for at in range(len(own))]


def _array(value: Any) -> np.ndarray:
    if not torch.is_tensor(value):
        return np.asarray(value)
    tensor = torch.view_as_real(value.resolve_conj()) if value.is_complex() else value
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.float().numpy(force=True)).astype(ir.DataType.BFLOAT16.numpy())
    return np.array(tensor.numpy(force=True))


def _like(leaf: Any, array: np.ndarray) -> Any:
    if not torch.is_tensor(leaf):
        return array.item()
    tensor = torch.from_numpy(array.astype(np.float32 if array.dtype.name == "bfloat16" else array.dtype))
    tensor = (torch.view_as_complex(tensor) if leaf.is_complex() else tensor).to(leaf.device, leaf.dtype)
    return tensor.requires_grad_(leaf.requires_grad)
