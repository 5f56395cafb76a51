"""Everything that a trace assumed, turned into limits of the file, checks in the engine, or errors."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import onnx_ir as ir
import sympy
import torch

from trtscatter.findings import Finding
from trtscatter.ir.dims import MAX_SIZE
from trtscatter.options import Settings
from trtscatter.profiles import size_limits
from trtscatter.profiles.conditions import SizeCondition
from trtscatter.profiles.profile import InputSizes, ShapeRange
from trtscatter.profiles.signature import bind_profile
from trtscatter.pytorch import assertions, dynamic_shapes
from trtscatter.pytorch.eager import run_eagerly
from trtscatter.pytorch.failures import ExportStopped
from trtscatter.pytorch.sizes.arithmetic import compute_sizes_exactly
from trtscatter.pytorch.sizes.branches import BranchExplorer, OperatorExplorer
from trtscatter.pytorch.sizes.guards import shape_environment
from trtscatter.pytorch.sizes.size_checks import add_size_checks
from trtscatter.pytorch.sizes.space import SizeSpace, is_broken
from trtscatter.pytorch.state.remembered_sizes import refuse_remembered_sizes
from trtscatter.pytorch.tracing import Trace, Tracing, trace_only
from trtscatter.pytorch.translations.checks import discard_checks
from trtscatter.pytorch.values.fixed_numbers import write_fixed_numbers
from trtscatter.pytorch.values.paths import TracedPath
from trtscatter.rules.export.modules import FROZEN_SIZE_HELP, NARROW_TRACE, checked_condition
from trtscatter.rules.rule import Problem


@dataclass
class TraceAssumptions:
    """Settles a trace's conditions on sizes: `prepare` before translation, `settle` on the ONNX model.

    `prepare` adds a check for each condition that it cannot prove. `settle` removes it again if a trace of
    the other side computes the same.
    """

    tracing: Tracing
    settings: Settings
    findings: list[Finding]
    _trace: Trace = field(init=False)
    _ranges: dynamic_shapes.Ranges = field(init=False)
    _space: SizeSpace = field(init=False)
    # The message of each condition's check.
    _unproved: dict[Any, str] = field(init=False)

    @property
    def path(self) -> TracedPath | None:
        return self._trace.path

    def prepare(self, trace: Trace) -> None:
        self._trace, program = trace, trace.program
        if trace.path is not None:
            write_fixed_numbers(program.graph, trace.path)
        self._ranges = dynamic_shapes.traced_ranges(
            program, trace.inputs, self.tracing.options["dynamic_shapes"], self._never_empty()
        )
        space = SizeSpace(trace.inputs, self._limits(self._ranges), list(dict.fromkeys(self._assumed())))
        self._space = space = replace(
            space, read=assertions.bounds_of_read_symbols(program.graph_module, space)
        )
        own, branches = (
            {guard.condition for guard in trace.guards},
            replace(space, may_be_empty=self._may_be_empty()),
        )
        self._unproved = {
            condition: space.spelled(condition)
            for condition in space.assumed
            if condition.free_symbols and condition.free_symbols <= space.example.keys()
            if not (branches if condition in own else space).holds(condition)
        }
        parts = list(program.graph_module.modules())
        for part in parts:
            assertions.keep_assertions(part, space, trace.path.causes if trace.path else {})
        add_size_checks(program.graph, space, self._unproved)
        largest = 2 ** (63 if self.settings.target.has_int64 else 31) - 1
        for part in parts:
            compute_sizes_exactly(part.graph, space, largest, self.findings)

    def settle(self, model: ir.Model) -> list[SizeCondition]:
        """Record the size limits, explore the branches, and return the conditions left to a comparison."""
        profile, space = self.settings.shapes, self._space
        for finding in dynamic_shapes.range_findings(self._ranges, profile):
            if finding.severity == "error":
                raise ExportStopped(finding)
            self.findings.append(finding)
        bind_profile(model, profile, {})
        size_limits.record(model, dynamic_shapes.limits(self._ranges, self.tracing.example, profile))
        refuse_remembered_sizes(self.tracing.module, self.tracing.example, self._trace.stored, space)

        specs = self._specs()
        self._report_lost_axes(specs)
        asked = self._limits(dynamic_shapes.stated_ranges(specs, self._ranges))
        branches = replace(space, limits=asked, may_be_empty=self._may_be_empty())
        required = BranchExplorer(self._trace, branches, self._trace_at, self._runs_at).required_conditions()
        own = {guard.condition: guard for guard in self._trace.guards}
        for condition in [each for each in self._unproved if each in required]:
            finding = NARROW_TRACE.finding(
                checked_condition(self._unproved[condition], "forward requires it")
            )
            self.findings.append(replace(finding, source=own[condition].source))
        discard_checks(model, [self._unproved[c] for c in own.keys() & self._unproved.keys() - required])

        return self._settle_operators(model, [each for each in self._unproved if each not in own])

    def _report_lost_axes(self, specs: Mapping[str, Any]) -> None:
        """The file is right, since its input then takes no other size, but it is not what was asked for."""
        source = None if self._trace.frozen is None else self._trace.frozen.source
        for name, axis in dynamic_shapes.lost_axes(specs, self._ranges):
            size = self._trace.inputs[name].shape[axis]
            message = f"axis {axis} of input {name!r} is not dynamic: tracing fixed it at {size}"
            finding = NARROW_TRACE.finding(Problem("warning", message, help=FROZEN_SIZE_HELP))
            self.findings.append(replace(finding, source=source))

    def _settle_operators(self, model: ir.Model, conditions: list[Any]) -> list[SizeCondition]:
        """Remove the checks of the operators' conditions that do not matter, and describe all to compare."""
        space = self._space
        # A condition that nothing is found to break keeps its check, since it is not proved either.
        breaking = {each: places for each in conditions if (places := space.breaking(each))}
        explorer = OperatorExplorer(self._trace, space, self._trace_where_it_runs, self._runs_at)
        standings = {each: explorer.standing(each) for each in breaking}
        discard_checks(model, [self._unproved[each] for each in breaking if standings[each] == "harmless"])

        for each in self._trace.layout_conditions:
            is_new = each not in breaking and each.free_symbols and each.free_symbols <= space.example.keys()
            if is_new and not space.holds(each) and (places := space.breaking(each)):
                breaking[each] = places
        for symbol in space.example:
            for at in space.least(symbol):
                breaking.setdefault(sympy.Ne(symbol, at[symbol]), [at])
        return [
            SizeCondition(
                space.spelled(each),
                list(map(space.sizes_at, places)),
                partial(space.is_broken_at, each),
                standings.get(each, "harmless"),
            )
            for each, places in breaking.items()
        ]

    def _assumed(self) -> Iterator[Any]:
        if shape_environment(self._trace.inputs) is None:
            return
        yield from (guard.condition for guard in self._trace.guards)
        yield from self._trace.operator_conditions
        for size, bounds in self._trace.program.range_constraints.items():
            if bounds.lower > 1:
                yield sympy.Ge(size, bounds.lower)
            if bounds.upper < MAX_SIZE:
                yield sympy.Le(size, bounds.upper)

    def _limits(self, ranges: dynamic_shapes.Ranges) -> dict[str, ShapeRange]:
        """Return the allowed shapes of each dynamic input, and the profile's values of each dynamic int."""
        profile, inputs = self.settings.shapes, self._trace.inputs
        ints = {
            n: s for n, s in profile.items() if isinstance(inputs.get(n), torch.SymInt) and len(s.min) == 1
        }
        limits = dynamic_shapes.limits(ranges, self.tracing.example, profile)
        return {**dynamic_shapes.shared_by_name(limits, self._specs()), **ints}

    def _specs(self) -> dict[str, Any]:
        tracing = self.tracing
        return dynamic_shapes.by_input(tracing.module, tracing.example, tracing.options["dynamic_shapes"])

    def _stated_least_sizes(self) -> dict[Any, int]:
        """Return the profile's stated minimum for each size, and 0 for one that is 0 in the example."""
        space = SizeSpace(self._trace.inputs, {})
        stated = {
            size: least
            for name, given in self.settings.shapes.items()
            if given.is_min_given
            for size, least in zip(space.shapes.get(name, ()), given.min, strict=False)
        }
        return stated | {symbol: 0 for symbol, size in space.example.items() if not size}

    def _may_be_empty(self) -> set[Any]:
        return {size for size, least in self._stated_least_sizes().items() if not least}

    def _never_empty(self) -> set[Any]:
        """Return the symbols that the trace took to be at least 1.

        A test such as `if len(x) == 0` has that effect only where the user states no minimum.
        """
        example = SizeSpace(self._trace.inputs, {}).example
        if self._trace.is_never_empty:
            return set(example)
        return (self._trace.emptiness_tests.keys() - self._stated_least_sizes().keys()) | {
            symbol
            for guard in self._trace.guards
            if guard.condition.free_symbols <= example.keys()
            for symbol in guard.condition.free_symbols - self._stated_least_sizes().keys()
            if is_broken(guard.condition, {**example, symbol: sympy.Integer(0)})
        }

    def _trace_at(self, sizes: InputSizes) -> Trace | None:
        """Trace the module at other sizes.

        An empty axis is made static, since PyTorch takes a dynamic one for positive. So is an axis of 1 if
        the trace fails otherwise, as it does where `n > 1 and causal` is passed on in place of a bool.
        """
        has_ones = any(
            size.free_symbols and length == 1
            for name, lengths in sizes.items()
            if not isinstance(lengths, int)
            for size, length in zip(self._space.shapes[name], lengths, strict=True)
        )
        return self._trace_above(0, sizes) or (self._trace_above(1, sizes) if has_ones else None)

    def _trace_where_it_runs(self, sizes: InputSizes) -> Trace | None:
        """Spare a failing trace, which is slow. A test of values may refuse only the zeros of such a run."""
        may_trace = (self.path is not None and self.path.decisions) or self._runs_at(sizes)
        return self._trace_at(sizes) if may_trace else None

    def _trace_above(self, static: int, sizes: InputSizes) -> Trace | None:
        """Trace the module at these sizes, with each axis static that is no longer than `static`."""
        auto, specs = torch.export.Dim.AUTO, dict[str, Any]()
        for name, shape in self._space.shapes.items():
            if isinstance(lengths := sizes[name], int):
                specs[name] = auto if lengths else None
            else:
                specs[name] = {
                    a: auto for a, size in enumerate(shape) if size.free_symbols and lengths[a] > static
                }
        example = self.tracing.example.resized(sizes)
        options = {
            key: self.tracing.options[key] for key in ("verbose", "custom_translation_table", "opset_version")
        }
        shapes = dynamic_shapes.by_argument(self.tracing.module, example, specs)
        options["dynamic_shapes"] = shapes
        tracing = replace(self.tracing, example=example, options=options, squeezes_dynamic_axes=True)
        return trace_only(tracing, self.path)

    def _runs_at(self, sizes: InputSizes) -> bool:
        try:
            run_eagerly(self.tracing.module, self.tracing.example.resized(sizes), [])
        except ExportStopped:
            return False
        return True
