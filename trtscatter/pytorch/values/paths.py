"""One way through `forward`: its traced graph, and what Python decided on the way."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from traceback import FrameSummary
from typing import Any, Literal, TypeAlias

import sympy
import torch
from torch import fx

# The file and line of each of the model's own frames, from the outermost.
Site: TypeAlias = tuple[tuple[str, int | None], ...]

# "branch": Python took one side of a test. "required": it raises on the other side. "frozen": it needed a
# plain number. "skip": it asked whether a selection is empty, and the trace took the side with the work,
# whatever the example does. The engine checks all other kinds. "count": a "skip" took a number for a count.
DecisionKind: TypeAlias = Literal["branch", "required", "frozen", "skip", "count"]


class Retrace(BaseException):
    """Restarts the trace. Not an `Exception`, on which the exporter would try its other ways to trace."""


@dataclass(frozen=True)
class Emptiness:
    """What is known about the values on the side of a test where nothing is selected."""

    # The data-dependent lengths that are 0.
    lengths: tuple[Any, ...] = ()
    # The name of each node whose first operand holds one value throughout, with that value.
    operands: tuple[tuple[str, bool], ...] = ()


@dataclass(frozen=True, eq=False)
class Decision:
    kind: DecisionKind
    site: Site
    # The frames to report: the last one is the line that a user would call the test.
    frames: Sequence[FrameSummary]
    # What Python got: a bool, a number, or a whole tensor.
    outcome: Any
    # What is true on this path: a sympy condition, or the name of a boolean node.
    condition: Any
    emptiness: Emptiness | None = None

    @property
    def message(self) -> str:
        """What must hold, as a clause. It goes into the file, so it has no source text."""
        if self.kind == "required":
            return "the assertion holds"
        if self.kind == "count":
            return "the number that is tested is not negative"
        if self.kind != "frozen":
            return f"the test is {str(self.outcome).lower()}, as for the example"
        if torch.is_tensor(self.outcome):
            return "the values that Python reads are the example's"
        return f"the number that Python reads is {self.outcome}, as for the example"


@dataclass
class Plan:
    """What earlier attempts have taught about how to trace a module."""

    # Tests for an empty selection that do more than skip empty work, and so follow the example.
    assumed: set[Site] = field(default_factory=set)
    # Such tests that follow the example on trial, because the trace failed.
    doubted: set[Site] = field(default_factory=set)
    # Whether all other such tests are known to do no more than that.
    is_settled: bool = False
    # Reads such as `.item()` whose result cannot stay symbolic.
    frozen: set[Site] = field(default_factory=set)
    # The inputs of which Python needs every element as a plain number, by their place among the leaves.
    # Each has the decision that needed its last element.
    pinned: dict[int, Decision] = field(default_factory=dict)
    # The inputs that must require a gradient, by their place among the leaves.
    differentiated: set[int] = field(default_factory=set)
    # For how many experts a loop over those that were hit is traced, or 0 to trace it as any other loop. By
    # the loop's line, and the bound that the graph gives.
    rounds: dict[tuple[Site, int], int] = field(default_factory=dict)
    # Whether dynamic axes are taken to be at least 1 long.
    is_never_empty: bool = False


@dataclass
class TracedPath:
    """A trace as PyTorch first records it: it still has views and writes in place."""

    plan: Plan
    graph: fx.Graph
    # The `ShapeEnv` of its symbols.
    environment: Any
    # The real parameters and buffers, in the order of the graph's first placeholders.
    weights: Sequence[Any]
    # The object whose attributes the `get_attr` nodes read.
    root: Any
    decisions: list[Decision] = field(default_factory=list)
    # For each leaf of the result: its node, or its value if it is no tensor.
    results: list[Any] = field(default_factory=list)
    # The decision behind each assertion in the graph, by the assertion's text, and behind each symbol that
    # has become a constant, by its name. None where the inputs play no part, so that nothing can fail.
    causes: dict[str, Decision | None] = field(default_factory=dict)
    _attributes: dict[str, Any] = field(default_factory=dict)

    @property
    def skips(self) -> list[Decision]:
        return [each for each in self.decisions if each.kind == "skip"]

    @property
    def input_nodes(self) -> list[fx.Node]:
        return list(self.graph.find_nodes(op="placeholder"))[len(self.weights) :]

    def attribute(self, node: fx.Node) -> Any:
        if (name := str(node.target)) not in self._attributes:
            self._attributes[name] = operator.attrgetter(name)(self.root)
        return self._attributes[name]

    def detach(self) -> None:
        """Take a copy of the finished graph, with the same names, before PyTorch's passes edit it."""
        for node in self.graph.find_nodes(op="get_attr"):
            self.attribute(node)
        copies: dict[fx.Node, fx.Node] = {}
        graph = fx.Graph()
        for node in self.graph.nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
            copies[node].name = node.name
        self.graph = graph
        self.results = [copies[x] if isinstance(x, fx.Node) else x for x in self.results]


def storage_of(node: fx.Node) -> int | None:
    """Return a key that a tensor shares with all its views, or None if the node is no plain tensor."""
    value: Any = node.meta.get("val")
    if not torch.is_tensor(value) or not torch._C._has_storage(value):
        return None
    with torch._C.DisableTorchFunction():
        return int(value.untyped_storage()._cdata)


def written_by(node: fx.Node) -> list[fx.Node]:
    """Return the operands that the node writes in place."""
    schema = getattr(node.target, "_schema", None)
    written: list[fx.Node] = []
    for at, argument in enumerate(schema.arguments if schema and schema.is_mutable else ()):
        if argument.alias_info and argument.alias_info.is_write:
            given = node.args[at] if at < len(node.args) else node.kwargs.get(argument.name)
            fx.node.map_arg(given, written.append)
    return written


def operator_name(node: fx.Node) -> str:
    """Return the name of an ATen operator without its overload or the underscores at its ends, or ""."""
    namespace, _, name = getattr(getattr(node.target, "_schema", None), "name", "").partition("::")
    return name.strip("_") if namespace == "aten" else ""


def bound_by(node: fx.Node) -> dict[Any, Any]:
    """Return the data-dependent (unbacked) symbols that the node makes, each with its place in the result."""
    return node.meta.get("unbacked_bindings") or {}


def only_value(symbol: Any, environment: Any) -> Any:
    """Return the one value that the trace's assertions leave to a data-dependent integer, or None."""
    if not symbol.is_integer or not environment.is_unbacked_symint(symbol):
        return None
    bounds, assertions = (
        environment.var_to_range[symbol],
        environment.deferred_runtime_asserts.get(symbol, ()),
    )
    equations = (each.expr.canonical for each in assertions if isinstance(each.expr, sympy.Eq))
    stated = (each.rhs for each in equations if each.lhs == symbol and each.rhs.is_Integer)
    return bounds.lower if bounds.is_singleton() else next(stated, None)
