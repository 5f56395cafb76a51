"""Correcting the declared types and shapes of tensors, which go stale when a model's inputs are edited."""

import onnx_ir as ir

from trtscatter.ir import dims
from trtscatter.ir.dims import Dim
from trtscatter.ir.nodes import fed_inputs, nodes_in, operator
from trtscatter.passes.base import WorkingCopy
from trtscatter.profiles.signature import dynamic_axes


def forget_stale(copy: WorkingCopy) -> None:
    """Correct or drop each declared type and shape that the analysis contradicts.

    A runtime trusts the declarations, and then refuses the graph or gives a tensor another one's buffer.
    """
    model, facts = copy.model, copy.analysis.facts
    inputs = [value for value in fed_inputs(model).values() if facts[value].shape]
    named = {key: facts[v].sizes[axis] for v in inputs for axis, key in dynamic_axes(v).items()}

    def holds(declared: int | ir.SymbolicDim, size: Dim, is_returned: bool) -> bool:
        claimed = declared if isinstance(declared, int) else named.get(declared.value)
        if claimed is None or claimed == size:
            return True
        # Where the analysis cannot derive a size from the inputs, trust the model's signature.
        return not _is_followed(size) and (is_returned or not named or not isinstance(claimed, int))

    for node in nodes_in(model.graph):
        for value in node.outputs if operator(node) else ():
            fact, is_returned = facts[value], value.is_graph_output()
            if fact.dtype is not None and value.dtype not in (None, fact.dtype) and not is_returned:
                value.type = ir.TensorType(fact.dtype)
            if value.shape is None or fact.shape is None:
                continue
            if len(value.shape) == len(fact.shape):
                pairs = zip(value.shape, fact.shape, strict=True)
                sizes = [old if holds(old, size, is_returned) else _plain(size) for old, size in pairs]
                value.shape = value.shape if sizes == list(value.shape) else ir.Shape(sizes)
            elif not is_returned:
                value.shape = None


def _plain(size: Dim) -> int | None:
    return size if isinstance(size, int) else None


def _is_followed(size: Dim) -> bool:
    """Return whether the size is a constant or depends only on the sizes of the graph's inputs."""
    recipes = [symbol.recipe for symbol in size.symbols] if isinstance(size, dims.Expr) else []
    return all(kind == "dim" and source.producer() is None for kind, source, _ in recipes)
