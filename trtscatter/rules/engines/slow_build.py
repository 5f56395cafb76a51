"""The warning that a fixed model is so large that its build takes half a minute or more."""

from collections import Counter
from collections.abc import Iterator

import onnx_ir as ir

from trtscatter.findings import Finding
from trtscatter.ir.nodes import label, nodes_in, nodes_of, origin
from trtscatter.rules.rule import Problem, Rule

# TensorRT-RTX takes about 30 CPU seconds for a graph network with 570 such steps.
_MANY_STEPS = 520


def findings(original: ir.Model, fixed: ir.Model) -> Iterator[Finding]:
    """Yield the warning, at the node whose rewrite has the most steps that TensorRT cannot fuse."""
    steps = Counter(filter(None, map(origin, nodes_of(fixed, "CumSum", "ReduceSum", "ScatterElements"))))
    if steps.total() > _MANY_STEPS:
        nodes = {label(node): node for node in nodes_in(original.graph)}
        largest = next((nodes[name] for name, _ in steps.most_common() if name in nodes), None)
        message = f"the rewrites take {steps.total():,} separate steps, so the build may take over 30 s"
        yield RULE.finding(Problem("warning", message, node=largest))


RULE = Rule(
    code="TS406",
    title="slow build",
    explanation="""
    Each sort is some dozens of kernels, and the builder compiles them one by one. Scatters that share an
    index share its sort, so the time grows with the number of different indices. The finding points at the
    largest rewrite. The engine is as right as any other.
    """,
    help="sort fewer different indices: use fewer levels of pooling, or compute the graph's structure before "
    "the model and pass it in",
)
