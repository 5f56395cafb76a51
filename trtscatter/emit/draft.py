"""A rewrite worked out beside the graph, for a pass that only learns on the way whether it applies."""

import onnx_ir as ir

from trtscatter.analysis.facts import Facts
from trtscatter.emit.builder import Builder
from trtscatter.ir.checks import is_check
from trtscatter.options import Settings


class DraftBuilder(Builder):
    """A `Builder` whose nodes stay outside the graph until `attach`."""

    def __init__(self, model: ir.Model, facts: Facts, settings: Settings) -> None:
        super().__init__(model, facts, settings)
        self._drafted: list[tuple[ir.Node, ir.Node]] | None = []
        self._inputs: dict[ir.Node, list[ir.Value | None]] = {}

    def checks(self) -> list[tuple[ir.Node, ir.Node]]:
        """Return each drafted check with its anchor.

        An unwanted check must be removed explicitly: unlike other nodes, it is never dropped as unused.
        """
        return [(node, anchor) for node, anchor in self._drafted or () if is_check(node)]

    def set_aside(self) -> None:
        """Disconnect the drafted nodes until `attach`, so that they do not count as users of any tensor."""
        for node, _ in self._drafted or ():
            self._inputs[node] = list(node.inputs)
            for position in range(len(node.inputs)):
                node.replace_input_with(position, None)

    def attach(self) -> None:
        """Insert the drafted nodes into the graph, and from then on act as an ordinary `Builder`."""
        drafted, self._drafted = self._drafted or [], None
        for node, anchor in drafted:
            for position, value in enumerate(self._inputs[node]):
                node.replace_input_with(position, value)
            self._insert(node, anchor)

    def _insert(self, node: ir.Node, anchor: ir.Node) -> None:
        if self._drafted is None:
            super()._insert(node, anchor)
        else:
            self._drafted.append((node, anchor))
