"""Tracing the module, and retracing if it turns out to need gradients or a symbolic `int` or `len`."""

import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from types import CodeType, FrameType
from typing import Any
from unittest import mock

import torch
from torch._decomp import decomposition_table
from torch.fx.experimental.proxy_tensor import make_fx
from torch.onnx._internal.exporter import _core, _fx_passes
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from trtscatter.pytorch import dynamic_shapes
from trtscatter.pytorch.example import Example
from trtscatter.pytorch.experts.rolling import with_rolled_loops
from trtscatter.pytorch.experts.unrolling import Unrolling
from trtscatter.pytorch.failures import ExportStopped, finding_for, is_model_file
from trtscatter.pytorch.gradient_inputs import differentiated, inputs_behind
from trtscatter.pytorch.plain_numbers import sizes_as_plain_numbers
from trtscatter.pytorch.registry import reusing_registry
from trtscatter.pytorch.remedies import may_yield_to_freezing, remedy_for
from trtscatter.pytorch.sizes.guards import Guard, recorded_guards, shape_environment
from trtscatter.pytorch.sizes.operator_guards import operator_conditions
from trtscatter.pytorch.sizes.operators import python_operators
from trtscatter.pytorch.state.remembered_sizes import watch_stored_values
from trtscatter.pytorch.state.snapshot import borrowed
from trtscatter.pytorch.substitutes import Substitutes, bin_counts
from trtscatter.pytorch.substitutes.sparse import SparseTensors
from trtscatter.pytorch.symbolic_builtins import keep_symbolic
from trtscatter.pytorch.translations.checks import name_checks
from trtscatter.pytorch.values.exploration import NoResultOwedError, Script, settle_skips
from trtscatter.pytorch.values.following import Follower, PathEnded
from trtscatter.pytorch.values.multimodal_positions import place_images_by_tensors
from trtscatter.pytorch.values.paths import Plan, Retrace, TracedPath
from trtscatter.pytorch.values.reads import Reads
from trtscatter.pytorch.wide_numbers import numbers_with_all_digits
from trtscatter.rules.export.modules import EXPORT_REFUSED

# Operators to decompose: the exporter has no ONNX for the backward ones, and TensorRT does not give the
# statistics that the norms return.
_TAKEN_APART = re.compile(r"_backward|native_(layer|group|batch)_norm")


@dataclass(frozen=True)
class Tracing:
    """What to trace, and how."""

    module: torch.nn.Module
    example: Example
    # Keyword arguments for `torch.onnx.export`.
    options: Mapping[str, Any]
    # Whether `bincount` grows past its `minlength`.
    grows_bincount: bool
    # Whether `squeeze()` drops a dynamic axis that is 1 in the example. PyTorch's tracing keeps it.
    squeezes_dynamic_axes: bool = False


@dataclass(frozen=True)
class Trace:
    """The module as an FX graph of PyTorch's operators, just before it is translated to ONNX."""

    program: Any
    # The traced value of each input that is a tensor or a dynamic int, by its name.
    inputs: Mapping[str, Any]
    # What the model's own code assumed about sizes.
    guards: list[Guard]
    # What PyTorch's operators assumed about sizes to choose their steps, and to choose memory layouts.
    operator_conditions: list[Any]
    layout_conditions: list[Any]
    # Each symbol that a test in the model took to be above 0, with that test.
    emptiness_tests: Mapping[Any, Guard]
    # The first size of which the model took the example's number. The exporter may have made its axis
    # static and traced again, so that it is none of `guards`.
    frozen: Guard | None
    # Whether the trace assumes that no dynamic axis is empty.
    is_never_empty: bool
    # Each tensor and symbolic number that `forward` left in the module, by its dotted name.
    stored: Mapping[str, Any]
    # What Python decided from values. None if TorchDynamo made the trace.
    path: TracedPath | None


class _Traced(BaseException):
    """Ends an export that was run only for its trace."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace


def onnx_program(tracing: Tracing, prepare: Callable[[Trace], None], script: Script | None = None) -> Any:
    """Export the module. `prepare` gets the trace, still with its assertions, and may edit its graph."""
    try:
        with ExitStack() as undo, _without_kernel_choice(), reusing_registry():
            return _CallTracer(tracing, prepare, undo, script).program()
    except Exception as error:  # Tracing runs the user's code, which may raise anything.
        raise ExportStopped(
            finding_for(EXPORT_REFUSED, "PyTorch cannot export it", error, remedy_for)
        ) from error


def trace_only(tracing: Tracing, followed: TracedPath | None) -> Trace | None:
    """Return the trace without translating it, or None if the module cannot be traced on this example.

    Tests of values come out as on the path `followed`.
    """

    def stop(trace: Trace) -> None:
        raise _Traced(trace)

    try:
        onnx_program(tracing, stop, Script(followed) if followed else None)
    except _Traced as stopped:
        return stopped.trace
    except ExportStopped:
        pass
    return None


class _CallTracer(TorchFunctionMode):
    """Runs the export and watches what `forward` calls. Patches for a retrace last until `undo` closes."""

    def __init__(
        self, tracing: Tracing, prepare: Callable[[Trace], None], undo: ExitStack, script: Script | None
    ) -> None:
        super().__init__()
        self._tracing, self._prepare, self._undo, self._script = tracing, prepare, undo, script
        self._identity_tests = undo.enter_context(sizes_as_plain_numbers(tracing.module))
        self._plan = Plan() if script is None else replace(script.path.plan, is_never_empty=False)
        self._has_gradients = False
        self._seen: set[CodeType] = set()
        self._stored: dict[str, Any] = {}
        self._inputs: list[Any] = []

    def program(self) -> Any:
        while True:
            follower = Follower(self._plan, self._tracing.example.leaves, self._script, is_partial=False)
            try:
                with suppress(Retrace):
                    return self._trace(follower)
            except PathEnded as ended:
                assert ended.path is not None
                settle_skips(ended.path, follower.is_examples, self._partial_trace)
            except (torch.onnx.OnnxExporterError, ExportStopped) as error:
                if not follower.retreat(may_freeze=may_yield_to_freezing(error)):
                    raise

    def _partial_trace(self, script: Script) -> TracedPath | None:
        """Trace up to the end of `forward`. Return None if it cannot be followed."""
        while True:
            try:
                with suppress(Retrace):
                    self._trace(Follower(self._plan, self._tracing.example.leaves, script, is_partial=True))
                    return None
            except PathEnded as ended:
                if ended.has_raised:
                    raise NoResultOwedError from None
                return ended.path
            except (torch.onnx.OnnxExporterError, ExportStopped):
                return None

    def _trace(self, follower: Follower) -> Any:
        module = self._tracing.module
        substitutes = Substitutes(self._tracing.grows_bincount, self._tracing.squeezes_dynamic_axes)
        gradients = torch.enable_grad if self._has_gradients else torch.no_grad
        with (
            python_operators(),
            torch.inference_mode(False),
            gradients(),
            borrowed(module) as snapshot,
            follower.watching(module, snapshot),
            self._before_translation(follower),
            Reads(follower, self._identity_tests).installed(),
            Unrolling(follower, module).installed(),
            substitutes,
            SparseTensors() as sparse,
            self,
        ):
            call = self._tracing.example.copy(self._has_gradients)
            for at in self._plan.differentiated if self._has_gradients else ():
                call.leaves[at].requires_grad_()
            self._inputs = []
            module.register_forward_pre_hook(self._note_inputs, with_kwargs=True, prepend=True)
            module.register_forward_hook(sparse.refuse_returned)
            # `backward()` cannot add a traced gradient to one that training left.
            torch.nn.Module.zero_grad(module)
            place_images_by_tensors(module, follower)
            if self._plan.is_never_empty:
                module.register_forward_pre_hook(dynamic_shapes.promise_no_empty_axis, with_kwargs=True)
            if self._tracing.options["dynamic_shapes"]:
                self._stored = watch_stored_values(module)
            # The exporter takes a last dict for the keywords.
            args = call.args if call.kwargs else (*call.args, {})
            return torch.onnx.export(
                module, args, kwargs=call.kwargs, dynamo=True, **{**self._tracing.options, "optimize": False}
            )

    @contextmanager
    def _before_translation(self, follower: Follower) -> Iterator[None]:
        """The exporter has no hook between its decompositions and its translation, so this makes one."""
        translate, remove_assertions = (
            _core._exported_program_to_onnx_program,
            _fx_passes.remove_assertion_nodes,
        )

        def translated(program: Any, **options: Any) -> Any:
            values = [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]
            names = self._tracing.example.names
            pairs = zip(names, values[len(values) - len(names) :], strict=True)
            inputs = {name: x for name, x in pairs if isinstance(x, torch.Tensor | torch.SymInt)}
            environment = shape_environment(inputs)
            # A symbol may have turned out to equal another since its guard was recorded.
            found = [
                replace(guard, condition=environment.replace(guard.condition))
                for guard in dict.fromkeys(guards.get(environment, ()))
            ]
            layouts = [guard.condition for guard in found if guard.kind == "layout"]
            steps = operator_conditions(program.graph, environment, layouts) if environment else ()
            trace = Trace(
                program,
                inputs,
                guards=[guard for guard in found if guard.kind not in ("not empty", "layout")],
                operator_conditions=list(dict.fromkeys(steps)),
                layout_conditions=layouts,
                emptiness_tests={
                    g.condition: g for g in found if g.kind == "not empty" and g.condition.is_Symbol
                },
                frozen=next((g for made in guards.values() for g in made if g.kind == "frozen"), None),
                is_never_empty=self._plan.is_never_empty,
                stored=self._stored,
                path=follower.path,
            )
            self._prepare(trace)
            remove_assertions(program.graph_module)
            _return_in_own_types(program)
            with with_rolled_loops(program), numbers_with_all_digits():
                result = translate(program, **options)
            name_checks(result.model)
            return result

        with (
            recorded_guards() as guards,
            mock.patch.object(_fx_passes, "remove_assertion_nodes", lambda graph_module: graph_module),
            mock.patch.object(_core, "_exported_program_to_onnx_program", translated),
        ):
            yield

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling() or not torch.compiler.is_exporting():
            return function(*args, **(kwargs or {}))
        wanted = differentiated(function, args, kwargs or {})
        unmarked = inputs_behind(wanted, self._inputs, self._has_gradients) - self._plan.differentiated
        is_gradient = function in (torch.autograd.grad, torch.autograd.backward, torch.Tensor.backward)
        # PyTorch reads `grad` too, outside `forward`.
        if is_gradient or (unmarked and self._has_gradients and _callers()):
            self._plan.differentiated |= unmarked
            self._trace_below_autograd()
            if unmarked:
                raise Retrace
        elif _gives_symbol(function, args):
            self._keep_symbolic()
        elif function in bin_counts.TABLE and len(args) == 1 and not kwargs:
            is_idiom = any(bin_counts.is_counting_bins(caller, args[0]) for caller in _callers()[:1])
            function = bin_counts.TABLE[function] if is_idiom else function
        return function(*args, **(kwargs or {}))

    def _note_inputs(self, module: torch.nn.Module, args: Any, kwargs: Any) -> None:
        if not torch.compiler.is_dynamo_compiling():
            self._inputs = self._inputs or pytree.tree_leaves((args, kwargs))

    def _keep_symbolic(self) -> None:
        """Retrace with symbolic `int` and `len` in the calling functions.

        Each code object is patched once: a function that `forward` creates anew would retrace for ever.
        """
        codes = {frame.f_code for frame in _callers()} - self._seen
        self._seen |= codes
        if keep_symbolic(codes, self._undo):
            raise Retrace

    def _trace_below_autograd(self) -> None:
        """Retrace below autograd: `torch.export` records above it, and misses the saved tensors."""
        if self._has_gradients:
            return

        def trace(*args: Any, **options: Any) -> Any:
            table = {op: parts for op, parts in decomposition_table.items() if _TAKEN_APART.search(str(op))}
            return make_fx(*args, **{**options, "pre_dispatch": False, "decomposition_table": table})

        self._has_gradients = True
        self._undo.enter_context(mock.patch("torch.export._trace.make_fx", trace))
        self._undo.enter_context(torch.autograd.set_multithreading_enabled(False))
        raise Retrace


def _return_in_own_types(program: Any) -> None:
    """Have the signature name each output's last cast.

    The exporter computes `amax` and its like of 16-bit floats in float32, and would return that.
    """
    for spec, node in zip(
        program.graph_signature.output_specs, program.graph.output_node().args[0], strict=True
    ):
        if getattr(node, "target", None) is torch.ops.prims.convert_element_type.default:
            spec.arg.name = node.name


def _gives_symbol(function: Any, args: Any) -> bool:
    if function is torch.Tensor.__len__:
        return bool(args[0].dim()) and not isinstance(args[0].shape[0], int)
    return function in (torch.Tensor.__int__, torch.Tensor.__float__, torch.Tensor.item)


def _callers() -> list[FrameType]:
    """The frames of the model's own code, from the innermost."""
    frames, frame = [], inspect.currentframe()
    while frame is not None and frame.f_code is not _CallTracer._trace.__code__:
        frames += [frame] if is_model_file(frame.f_code.co_filename) else []
        frame = frame.f_back
    return frames


@contextmanager
def _without_kernel_choice() -> Iterator[None]:
    """Turn off PyTorch Geometric's test for `segment_matmul`: it reads values, for a kernel unused here."""
    backend = sys.modules.get("torch_geometric.backend")
    with mock.patch.dict(vars(backend) if backend else {}, use_segment_matmul=False):
        yield
