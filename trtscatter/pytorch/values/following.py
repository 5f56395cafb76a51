"""Answering the questions that Python asks about values during a trace, and recording the answers."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from traceback import FrameSummary
from types import FrameType
from typing import Any
from unittest import mock

import sympy
import torch
from torch import fx
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import (
    GuardOnDataDependentSymNode,
    ShapeEnv,
    _has_uninterpretable_sympy_function,
    free_unbacked_symbols,
)
from torch.onnx._internal.exporter._capture_strategies import TorchExportNonStrictStrategy as _NonStrict
from torch.utils import _pytree as pytree

from trtscatter.ir.dims import MAX_SIZE
from trtscatter.pytorch.sizes.guards import model_caller
from trtscatter.pytorch.state.snapshot import Snapshot
from trtscatter.pytorch.values import emptiness
from trtscatter.pytorch.values.callers import Callers
from trtscatter.pytorch.values.emptiness import truth_of
from trtscatter.pytorch.values.empty_work import emptied_lengths
from trtscatter.pytorch.values.exploration import Script
from trtscatter.pytorch.values.paths import (
    Decision,
    DecisionKind,
    Plan,
    Retrace,
    Site,
    TracedPath,
)
from trtscatter.pytorch.values.pinning import NeededElements, factors_of_sizes
from trtscatter.pytorch.values.recording import Recorder
from trtscatter.pytorch.values.replay import Dependence, Replay, UnknownValueError

# A loop that ends when nothing is left would never end on the side with the work.
_MOST_RUNS_PAST_THE_EXAMPLE = 4096
_MOST_FROZEN_BY_TRIAL = 4


class PathEnded(BaseException):
    """Ends a trace that is needed only up to the end of `forward`. `path` is None if it did not get there."""

    def __init__(self, path: TracedPath | None, has_raised: bool = False) -> None:
        self.path, self.has_raised = path, has_raised


class Follower:
    """Follows one trace of the module. Its answers come from the example, or else from `script`."""

    def __init__(self, plan: Plan, leaves: Sequence[Any], script: Script | None, is_partial: bool) -> None:
        self.plan, self._leaves, self._is_partial = plan, leaves, is_partial
        self._script = script and script.restarted()
        self.path: TracedPath | None = None
        # The lines at which a number was read and stayed symbolic, the latest last.
        self._symbolic_reads: dict[Site, Sequence[FrameSummary]] = {}
        self._read_at: dict[Any, Site] = {}
        self._tracer: Any = None
        self._entry: FrameType | None = None
        self._runs = Counter[Site]()
        self._emptied: tuple[int, set[Any]] = (0, set())

    @property
    def is_in_forward(self) -> bool:
        return self._tracer is not None and not torch.compiler.is_dynamo_compiling()

    @contextmanager
    def watching(self, module: torch.nn.Module, snapshot: Snapshot) -> Iterator[None]:
        """Follow the next call of the module. `snapshot` must remove its hooks again."""
        named = [
            *module.named_parameters(remove_duplicate=False),
            *module.named_buffers(remove_duplicate=False),
        ]
        self._weights, self._snapshot = [tensor for _, tensor in named], snapshot
        module.register_forward_pre_hook(self._before_forward, with_kwargs=True, prepend=True)
        module.register_forward_hook(self._after_forward)
        evaluate, expect, fail = ShapeEnv.evaluate_sym_node, SymNode.expect_true, _NonStrict._failure

        def failed(strategy: Any, model: Any, error: Exception) -> None:
            fail(strategy, model, error)
            self._after_failure(error)

        def evaluated(environment: Any, node: Any, *args: Any, **kwargs: Any) -> Any:
            try:
                return evaluate(environment, node, *args, **kwargs)
            except GuardOnDataDependentSymNode:
                self._promise_no_empty_axis(node.expr, environment)
                if not self._is_ours(node):
                    raise
                with suppress(UnknownValueError):
                    return self._answer(node)
                raise

        def expected(node: Any, *args: Any) -> Any:
            is_ours = self._is_ours(node)
            return self._expect(node, lambda: expect(node, *args)) if is_ours else expect(node, *args)

        with (
            mock.patch.object(ShapeEnv, "evaluate_sym_node", evaluated),
            mock.patch.object(SymNode, "expect_true", expected),
            mock.patch.object(_NonStrict, "_failure", failed),
        ):
            yield

    def retreat(self, may_freeze: bool) -> bool:
        """After a failure, change the plan so that the next trace ventures less. Return whether it could."""
        if self.path is None or self._script is not None:
            return False
        if skips := self.path.skips:
            past = [each for each in skips if not self.is_examples(each)]
            self.plan.doubted |= {each.site for each in past[-1:] or (skips if may_freeze else ())}
            self.plan.is_settled = False
            return bool(past) or may_freeze
        if not may_freeze or not self._symbolic_reads:
            return False
        is_last = len(self.plan.frozen) >= _MOST_FROZEN_BY_TRIAL or self._tracer is None
        self.plan.frozen |= set(list(self._symbolic_reads)[0 if is_last else -1 :])
        self.plan.doubted, self.plan.is_settled = set(), False
        return True

    def callers(self) -> Callers:
        return Callers.below(self._entry)

    def untraced(self, function: Callable[[], Any]) -> Any:
        """Call a function that works on real tensors."""
        return self._constants.python(lambda _: function(), None)

    def constant(self, tensor: Any, convert: Callable[[Any], Any] = lambda real: real) -> Any:
        """Return `convert` of the tensor's real value if that does not depend on the inputs, else None."""
        if self._dependence.varies(self._recorder.node_of(tensor)):
            return None
        with suppress(UnknownValueError):
            return self._constants.python(
                convert, self._constants.tensor(self._recorder.reading(tensor).name)
            )
        return None

    def symbolic(self, tensor: Any) -> Any:
        """Return `tensor.item()` as a symbol, unless an earlier trace has failed with that."""
        callers = self.callers()
        if callers.site in self.plan.frozen:
            return self.frozen(tensor, torch.Tensor.item)
        self._symbolic_reads.pop(callers.site, None)
        self._symbolic_reads[callers.site] = callers.reported()
        number = tensor.item()
        self._read_at |= dict.fromkeys(free_unbacked_symbols(number), callers.site)
        return number

    def is_read(self, number: Any) -> bool:
        """Return whether the number comes from a tensor's elements, and not only from lengths."""
        return isinstance(number, torch.SymInt) and bool(self._read_at.keys() & free_unbacked_symbols(number))

    def fix_constants(self, symbols: Sequence[Any]) -> None:
        """Tell PyTorch the value of each of these new symbols that does not depend on the inputs."""
        for symbol in symbols:
            maker = self._dependence.maker(symbol)
            if symbol.is_integer and maker is not None and not self._dependence.varied(maker):
                with suppress(UnknownValueError):
                    self._recorder.tell(sympy.Eq(symbol, self._constants.number(symbol)), None)

    def test(self, tensor: Any) -> bool:
        """Return `bool(tensor)`."""
        if (known := self.constant(tensor, bool)) is not None:
            return bool(known)
        callers, is_set = self.callers(), (tensor != 0).reshape(())
        kind: DecisionKind = "required" if callers.raises_otherwise else "branch"
        found = (
            emptiness.of_tensor(self._recorder.node_of(is_set), self._dependence)
            if kind == "branch"
            else None
        )
        if found is not None and self._may_skip(callers):
            outcome = found.outcome != self._is_scripted_empty(callers)
            self._recorder.skip(callers, outcome, is_set if outcome else ~is_set, found.emptiness)
            return outcome
        outcome = bool(self._read(is_set, callers, kind, bool))
        self._recorder.assume(is_set if outcome else ~is_set, kind, callers, outcome, tensor)
        return outcome

    def node_of(self, tensor: Any) -> fx.Node:
        return self._recorder.node_of(tensor)

    def is_true(self, tensor: Any) -> bool:
        """Return whether a boolean scalar is true for the example. Nothing is assumed."""
        with suppress(UnknownValueError):
            return self._script is None and bool(self._read(tensor, self.callers(), "branch", bool))
        return False

    def holds_for_example(self, condition: Any) -> bool:
        """Return whether a condition on sizes is true for the example. Nothing is assumed."""
        with suppress(UnknownValueError):
            return self._script is None and bool(self._example.number(sympy.sympify(condition)))
        return False

    def frozen(self, tensor: Any, convert: Callable[[Any], Any]) -> Any:
        """Return `convert` of the tensor's real value, and have the engine check that value."""
        if (known := self.constant(tensor, convert)) is not None:
            return known
        callers, shape = self.callers(), [int(size) for size in tensor.shape]
        is_number = all(size == 1 for size in shape)
        real = self._read(tensor, callers, "frozen", lambda x: x.item() if is_number else x)
        if is_number:
            self._recorder.assume(tensor == real, "frozen", callers, real)
            dtype = tensor.dtype
            return self._constants.python(lambda x: convert(torch.full(shape, x, dtype=dtype)), real)
        self._recorder.assume(tensor == torch.ops.aten.lift_fresh_copy(real), "frozen", callers, real)
        if self._script is None:
            self._elements.add(self._recorder.node_of(tensor), self._decisions[-1])
        return self._constants.python(lambda x: convert(x.clone()), real)

    def require(self, holds: Any) -> None:
        """Have the engine check a boolean tensor, where the operator that is being traced would raise."""
        self._recorder.assume(holds, "required", self.callers(), True)

    def decide(self, condition: Any) -> bool:
        """Return the truth of a condition on sizes, as if the model's own code had tested it."""
        if isinstance(condition, torch.SymBool) and self._is_ours(condition.node):
            known = self._environment._maybe_evaluate_static(condition.node.expr)
            return bool(self._answer(condition.node, is_own=True) if known is None else known)
        return bool(condition)

    @property
    def emptied(self) -> set[Any]:
        """The lengths that are 0 in a run where the traced code would have been skipped."""
        assert self.path is not None
        if self._emptied[0] != (count := len(self.path.graph.nodes)):
            self._emptied = count, emptied_lengths(self.path, self.path.skips)
        return self._emptied[1]

    def _before_forward(self, module: torch.nn.Module, args: Any, kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or (mode := get_proxy_mode()) is None or self._tracer:
            return None
        self._tracer, self._entry = mode.tracer, _caller_of_hooks()
        self._environment = torch._guards.TracingContext.get().fake_mode.shape_env
        root = self._tracer.root
        self.path = path = TracedPath(self.plan, self._tracer.graph, self._environment, self._weights, root)
        self._decisions, self._recorder = path.decisions, Recorder(path, self._tracer)
        self._dependence = Dependence(path)
        self._example = Replay(path, self._leaves, self._snapshot, self._recorder.needed)
        self._constants = Replay(
            path, self._leaves, self._snapshot, self._recorder.needed, self._dependence.varied
        )
        self._elements = NeededElements(path, self._dependence)
        places = {path.input_nodes[at]: at for at in self.plan.pinned}

        def pinned(tensor: Any) -> Any:
            if (at := places.get(self._recorder.node_of(tensor))) is None:
                return tensor
            real = self.untraced(self._leaves[at].detach)
            constant = torch.ops.aten.lift_fresh_copy(real)
            self._recorder.assume_at(tensor == constant, replace(self.plan.pinned[at], outcome=real))
            return constant

        return pytree.tree_map_only(torch.Tensor, pinned, (args, kwargs)) if places else None

    def _after_forward(self, module: torch.nn.Module, args: Any, result: Any) -> None:
        if not self.is_in_forward or self.path is None or _caller_of_hooks() is not self._entry:
            return
        for symbol in self._read_at.keys() & factors_of_sizes(self._environment) if not self._script else ():
            site = self._read_at[symbol]
            self._elements.add_symbols(
                [symbol], Decision("frozen", site, self._symbolic_reads[site], None, None)
            )
        if self._is_partial or self.path.skips:
            leaves = pytree.tree_leaves(result)
            self.path.results = [self._recorder.node_of(x) if torch.is_tensor(x) else x for x in leaves]
        if free_unbacked_symbols(list(self._environment.var_to_range)) or self.path.decisions:
            self.path.detach()
        self._tracer = None
        is_unsettled = self.path.skips and not self.plan.is_settled and self._script is None
        if self._is_partial or is_unsettled:
            raise PathEnded(self.path)

    def _after_failure(self, error: Exception) -> None:
        """Try another plan before the exporter turns to TorchDynamo, whose trace is not followed."""
        if self._is_partial:
            raise PathEnded(None, not isinstance(error, GuardOnDataDependentSymNode | UnknownValueError))
        if self.retreat(may_freeze=True):
            raise Retrace
        self.path = self._tracer = None

    def _is_ours(self, node: Any) -> bool:
        """TorchDynamo traces each branch of `torch.cond` into a graph of its own, which is not followed."""
        if (
            self.path is None
            or node.shape_env is not self._environment
            or torch.compiler.is_dynamo_compiling()
        ):
            return False
        return bool(free_unbacked_symbols(node.expr))

    def _promise_no_empty_axis(self, asked: Any, environment: Any) -> None:
        """Retrace if a test such as `len(x) + len(x[mask]) == 0` is decided once no input is empty."""
        ranges = {s: _range(s, environment) for s in asked.free_symbols if s.is_integer}
        backed = {
            s: (max(ranges[s][0], 1), ranges[s][1]) for s in ranges.keys() - free_unbacked_symbols(asked)
        }
        if backed and not self.plan.is_never_empty and truth_of(asked, ranges | backed) is not None:
            self.plan.is_never_empty = True
            raise Retrace

    def _answer(self, node: Any, is_own: bool = False) -> Any:
        asked, callers = node.expr, self.callers()
        if _has_uninterpretable_sympy_function(asked):  # PyTorch would leave out its assertion.
            raise UnknownValueError(f"{asked} cannot be checked")
        if node.pytype is not bool:
            number = self._number(asked, callers, "frozen")
            if number == 0 and self._script is None:
                self._follow_example_if_emptied(asked)
            self._recorder.assume(sympy.Eq(asked, number), "frozen", callers, number)
            if self._script is None:
                self._elements.add_symbols(asked.free_symbols, self._decisions[-1])
            return sympy.sympify(number)
        is_own = is_own or model_caller() is not None
        if not is_own and (usual := self._for_long_lengths(asked)) is not None:
            return sympy.sympify(usual)
        kind: DecisionKind = "required" if is_own and callers.raises_otherwise else "branch"
        if is_own and kind == "branch" and (outcome := self._skip(asked, callers)) is not None:
            return sympy.sympify(outcome)
        outcome = bool(self._number(asked, callers, kind))
        self._recorder.assume(asked if outcome else ~asked, kind, callers, outcome, node)
        return sympy.sympify(outcome)

    def _follow_example_if_emptied(self, length: Any) -> None:
        """Retrace on the example's side of a test, if the work that it skips needs this length as a number.

        Fixed to the example's 0, that work could serve no other input, and proving it takes several traces.
        """
        assert self.path is not None
        for skip in reversed(self.path.skips if length.free_symbols <= self.emptied else ()):
            if not self.is_examples(skip) and length.free_symbols <= emptied_lengths(self.path, [skip]):
                self.plan.assumed.add(skip.site)
                self.plan.is_settled = False
                raise Retrace

    def _for_long_lengths(self, asked: Any) -> bool | None:
        """Answer a test inside one of PyTorch's operators as for lengths above 1, with no assumption.

        Such a test picks a memory layout or a shortcut, and the operator stays in the graph either way.
        """
        ranges = {s: _range(s, self._environment) for s in asked.free_symbols if s.is_integer}
        if not all(low >= 0 and high >= 2 for low, high in ranges.values()):
            return None
        return truth_of(asked, {s: (max(low, 2), high) for s, (low, high) in ranges.items()})

    def _skip(self, asked: Any, callers: Callers) -> bool | None:
        found = emptiness.of_condition(asked, self._environment, self._dependence)
        if found is None or not self._may_skip(callers):
            return None
        if self._script is None and any(self._example.number(count) < 0 for count in found.counts):
            return None
        is_empty = self._is_scripted_empty(callers)
        outcome = found.outcome != is_empty
        for count in found.counts:
            self._recorder.assume(count >= 0, "count", callers, True)
        decision = self._recorder.skip(callers, outcome, asked if outcome else ~asked, found.emptiness)
        for length in found.emptiness.lengths if is_empty else ():
            self._recorder.tell(sympy.Eq(length, 0), decision)
        return outcome

    def _may_skip(self, callers: Callers) -> bool:
        site = callers.site
        self._runs[site] += 1
        if self._runs[site] > _MOST_RUNS_PAST_THE_EXAMPLE:
            raise UnknownValueError("a loop does not end")
        return site not in self.plan.assumed | self.plan.doubted and not callers.is_in_while

    def _is_scripted_empty(self, callers: Callers) -> bool:
        return self._script is not None and self._script.is_empty(callers.site)

    def is_examples(self, decision: Decision) -> bool:
        with suppress(UnknownValueError):
            return self._example.holds(decision)
        return False

    def _expect(self, node: Any, expect: Callable[[], Any]) -> Any:
        """Handle `torch._check`. One that asks for a row is left out where the work would be skipped."""
        assert self.path is not None
        if self.path.skips and self._for_long_lengths(node.expr):
            empty = dict.fromkeys(free_unbacked_symbols(node.expr), sympy.Integer(0))
            with suppress(ZeroDivisionError):
                if node.expr.xreplace(empty) == sympy.false and empty.keys() <= self.emptied:
                    return not (self._script and self._script.has_found_empty) or expect()
        if model_caller() is None or self._environment._maybe_evaluate_static(node.expr) is not None:
            return expect()
        self._recorder.assume(node.expr, "required", self.callers(), True, node)
        return True

    def _number(self, asked: Any, callers: Callers, kind: DecisionKind) -> Any:
        return (
            self._example.number(asked) if self._script is None else self._script.outcome(callers.site, kind)
        )

    def _read(self, tensor: Any, callers: Callers, kind: DecisionKind, convert: Callable[[Any], Any]) -> Any:
        if self._script is not None:
            return self._script.outcome(callers.site, kind)
        return self._example.python(convert, self._example.tensor(self._recorder.reading(tensor).name))


def _range(symbol: Any, environment: Any) -> tuple[int, int]:
    bounds = environment.var_to_range[symbol]
    return int(max(bounds.lower, -MAX_SIZE)), int(min(bounds.upper, MAX_SIZE))


def _caller_of_hooks() -> FrameType | None:
    """Return the frame of the module's call whose hook is running."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not torch.nn.Module._call_impl.__code__:
        frame = frame.f_back
    return frame
