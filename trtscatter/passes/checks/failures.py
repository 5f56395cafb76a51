"""Which tensor of a fixed model shows the failures of which check, so that a caller can tell them apart."""

from typing import Any

import onnx_ir as ir

from trtscatter.ir.checks import Assumption
from trtscatter.ir.nodes import nodes_in
from trtscatter.metadata import dumps, loads

# In a node's metadata: {"version": 1, "checks": [the fields of an Assumption]}. The node's output is a
# float32 vector that holds 1 for each element at which those checks fail, and otherwise 0.
_KEY = "trtscatter.failures_of"
_VERSION = 1


def tag(failures: ir.Value, assumption: Assumption) -> None:
    node = failures.producer()
    assert node is not None
    checks = [vars(each) for each in dict.fromkeys([*_assumptions(node), assumption])]
    node.metadata_props[_KEY] = dumps(_VERSION, checks=checks)


def tagged(model: ir.Model) -> dict[ir.Value, list[Assumption]]:
    """Map each tensor of failures to its checks, in node order."""
    return {node.outputs[0]: found for node in nodes_in(model.graph) if (found := _assumptions(node))}


def _assumptions(node: ir.Node) -> list[Assumption]:
    def decode(stored: Any) -> list[Assumption]:
        known = vars(Assumption("")).keys()
        return [Assumption(**{key: each[key] for key in known & each.keys()}) for each in stored["checks"]]

    return loads(_KEY, node.metadata_props[_KEY], _VERSION, decode) if _KEY in node.metadata_props else []
