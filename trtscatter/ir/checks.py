"""`Check`, the one node through which trtscatter assumes something about values.

    trtscatter::Check(condition)                   the assumption is broken if any element is false
    trtscatter::Check(condition, value, fallback)  the same, and it gives Where(condition, value, fallback)

The second form tells the analysis the bounds of its result, and keeps later nodes inside their buffers when
the assumption is broken. The first pass splits it into the first form and that Where. Nothing reads the
output of the first form; like any node of another domain, it is never cleared away as unused.

`passes/checks` turns all checks into one flag, so none reaches a user's file.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import onnx_ir as ir

from trtscatter.ir.editing import remove_unused
from trtscatter.ir.nodes import OWN_MARK, attribute, label, nodes_in
from trtscatter.ir.operators import OWN_DOMAIN
from trtscatter.ir.source_lines import source_line

DOMAIN, OP_TYPE = OWN_DOMAIN, "Check"
# Key in a check's `meta`: the symbolic size of a condition that the analysis will not see.
ELEMENTS = "elements"

# "index": an index is in range, and a guard can drop one that is not. "order": an input is sorted.
# --report-bad-indices counts those two. "value" is every other assumption.
Kind: TypeAlias = Literal["index", "order", "value"]


@dataclass(frozen=True)
class Assumption:
    """The description of a check, stored as the attributes of its node."""

    # What must hold, as a clause: "the index of node_gather is in range".
    message: str
    kind: Kind = "value"
    # The name of the node or input that is checked, and that node's operator.
    subject: str = ""
    operator: str = ""
    # "file:line", or "".
    source: str = ""

    @staticmethod
    def about(node: ir.Node, message: str, kind: Kind = "value") -> "Assumption":
        line = source_line(node)
        source = f"{line.file}:{line.line}" if line else ""
        return Assumption(message, kind, label(node).partition(OWN_MARK)[0], node.op_type, source)

    @staticmethod
    def of(check: ir.Node) -> "Assumption":
        """Read the assumption from a check node's attributes.

        A check from the exporter has only a message and a kind, so the rest comes from the node itself.
        """
        own = Assumption.about(check, "")
        return Assumption(**{name: attribute(check, name, default) for name, default in vars(own).items()})


def is_check(node: ir.Node) -> bool:
    return (node.domain, node.op_type) == (DOMAIN, OP_TYPE)


def check_nodes(model: ir.Model) -> list[ir.Node]:
    """Return the Check nodes of the main graph and its subgraphs, in order."""
    return list(filter(is_check, nodes_in(model.graph)))


def discard(check: ir.Node) -> None:
    """Remove the check, and the nodes that only computed its condition."""
    assert check.graph is not None
    makers = list(check.predecessors())
    check.graph.remove(check, safe=True)
    remove_unused(makers)
