"""Outputs whose length depends on the data: zeros fill each up, and a further output holds its length."""

from dataclasses import dataclass

import onnx_ir as ir

from trtscatter.emit.builder import INT32
from trtscatter.findings import Rewrite
from trtscatter.ir.dims import Shape
from trtscatter.ir.nodes import OWN_MARK
from trtscatter.passes.padding.counts import Blocked
from trtscatter.passes.padding.padded import Padded
from trtscatter.passes.padding.step import Step

# In the metadata of a count's node: the padded axes of its output, as in "0,2".
_AXES = "trtscatter.padded_axes"


@dataclass(frozen=True)
class PaddedOutput:
    name: str
    # The node that makes this output in the original graph.
    maker: ir.Node
    value: ir.Value
    room: Shape
    axes: tuple[int, ...]
    # The real length, in int32: a scalar for one padded axis, else a vector with one entry for each.
    count: ir.Value

    @property
    def rewrite(self) -> Rewrite:
        axes = f"{'axes' if len(self.axes) > 1 else 'axis'} {' and '.join(map(str, self.axes))}"
        summary = f"an output filled up with zeros on {axes}, with its real length in {count_name('NAME')}"
        return Rewrite(node=self.name, lowering="pad", summary=summary)


def count_name(output: str) -> str:
    return f"{output}_count"


def padded_output(s: Step, old: ir.Value, new: Padded) -> PaddedOutput:
    b, graph, name = s.b, s.b.model.graph, old.name or ""
    if old.graph is not graph:
        raise Blocked(
            "hands them out of a branch or a loop",
            "select after the branch or the loop, or end the selection inside it",
        )
    if any(value.name == count_name(name) for value in (*graph.inputs, *graph.outputs)):
        raise Blocked(
            f"returns them as {name!r}, and the name for their count, {count_name(name)!r}, is taken",
            "give that input or output another name",
        )
    axes = tuple(s.padded_axes(new))
    lengths = [new.shape[axis] for axis in axes]
    count = b.cast(b.sizes(lengths) if len(lengths) > 1 else b.scalar(lengths[0]), INT32)
    (count,) = b.node("Identity", [count], {}, [INT32], salt=old)
    return PaddedOutput(name, s.node, s.cleared(new, 0), s.room(new.shape), axes, count)


def declare(graph: ir.Graph, output: PaddedOutput) -> None:
    """Declare the output's padded shape, and add its count as a graph output.

    Call this before the padded tensor replaces the original, from which it inherits the declaration.
    """
    name = count_name(output.name)
    made = (value for node in graph.all_nodes() for value in node.outputs)
    for value in [value for value in (*graph.initializers.values(), *made) if value.name == name]:
        value.name = f"{name}{OWN_MARK}inner"
    original = next(value for value in graph.outputs if value.name == output.name)
    original.shape = ir.Shape([size if isinstance(size, int) else str(size) for size in output.room])
    output.count.name = name
    output.count.shape = ir.Shape([len(output.axes)] if len(output.axes) > 1 else [])
    graph.outputs.append(output.count)
    if (node := output.count.producer()) is not None:
        node.metadata_props[_AXES] = ",".join(map(str, output.axes))


def declared_axes(graph: ir.Graph) -> dict[str, tuple[int, ...]]:
    """Map each output that an earlier `fix` has padded to its padded axes."""
    notes = {v.name: node.metadata_props.get(_AXES, "") for v in graph.outputs if (node := v.producer())}
    found = {v.name: notes.get(count_name(v.name), "").split(",") for v in graph.outputs if v.name}
    return {name: tuple(map(int, axes)) for name, axes in found.items() if all(map(str.isdecimal, axes))}
