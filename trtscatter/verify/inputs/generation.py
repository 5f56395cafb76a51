"""Seeded sets of inputs that are valid for a model's sites, and hard on them."""

import functools
import itertools
import math
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.bags import Bags, find_bags
from trtscatter.ir import plugin
from trtscatter.ir.dataflow import Dataflow
from trtscatter.ir.dims import Expr
from trtscatter.ir.nodes import fed_inputs, made_values, nodes_in, nodes_of, optional_operand, tells_places
from trtscatter.ir.operators import Trait, having
from trtscatter.profiles.profile import Profile
from trtscatter.profiles.sorted_inputs import arranged
from trtscatter.verify.inputs.constraints import constraints, index_inputs, markers, sources
from trtscatter.verify.inputs.drawing import Offsets, Role, Use, draw, marked
from trtscatter.verify.inputs.patterns import PATTERNS, Pattern
from trtscatter.verify.inputs.samples import Sample
from trtscatter.verify.inputs.sizes import CORNERS, Point

# The largest value tried for an input that holds a size, where nothing gives its range.
_GUESSED_SIZE = 5
# The cap on any value from which a size is computed, since the model allocates memory by it.
LARGEST_SIZE_VALUE = 4099


def ungenerable(model: ir.Model) -> str | None:
    """Return why no inputs can be generated for the model, or None if they can."""
    for name, value in fed_inputs(model).items():
        if not isinstance(value.type, ir.TensorType) or value.shape is None or value.dtype is None:
            return f"input {name!r} is not a tensor of known type and rank"
        if value.dtype.numpy().kind not in "biuf" and value.dtype != ir.DataType.BFLOAT16:
            return f"no values are generated for input {name!r}, which is {value.dtype.name.lower()}"
    return None


@dataclass(frozen=True)
class Generator:
    """Generates sets of inputs. Each depends only on the seed and its own name, not on earlier sets."""

    analysis: Analysis
    profile: Profile
    seed: int
    largest_integer: int = 2**63 - 1
    # The tensors on whose negative values the reference raises.
    never_negative: Collection[ir.Value] = ()

    def completed(self, point: Point) -> Point:
        """Return the point with values chosen for the inputs that hold sizes."""
        inputs, values = fed_inputs(self.analysis.model), {}
        for name in self._size_inputs:
            shape, dtype = point.shapes[name], inputs[name].dtype
            assert dtype is not None
            if (given := self.profile.shape_values.get(name)) is not None:
                chosen = np.reshape(getattr(given, point.corner or "opt"), shape)
            else:
                low, high = self.profile.value_ranges.get(name, (1, _GUESSED_SIZE))
                sizes = (math.ceil(low), math.ceil((low + high) / 2), math.floor(high))
                chosen = np.full(shape, sizes[CORNERS.index(point.corner or "opt")])
            values[name] = chosen.astype(dtype.numpy())
        return replace(point, values=values)

    def roles(self, point: Point) -> list[Role]:
        found, offsets = constraints(self.analysis, point, self.never_negative), self._offsets(point)
        return [
            Role(
                name=name,
                dtype=value.dtype,
                shape=point.shapes[name],
                constraints=found.get(name, ()),
                allowed=self._allowed(name),
                uses={use for use, names in self._uses.items() if name in names},
                largest=self.largest_integer,
                markers=self._markers.get(name, ()),
                offsets=offsets.get(name),
            )
            for name, value in fed_inputs(self.analysis.model).items()
            if name not in point.values and value.dtype is not None
        ]

    def patterns(self, roles: list[Role]) -> list[Pattern]:
        """Return the patterns that make a difference to these inputs."""
        if not roles:
            return [PATTERNS[0]]
        return [p for p in PATTERNS if p.twist is None or any(role.takes(p.twist) for role in roles)]

    def tries(self, point: Point, roles: list[Role], pattern: Pattern) -> Iterator[Sample]:
        """Yield the pattern's set of inputs, then more cautious ones in case the model refuses it."""
        name = pattern.name if point.name == "static" else f"{point.name}/{pattern.name}"
        is_unsure = any(not r.is_float and not r.constraints and r.allowed is None for r in roles)
        # A model may have room for only a few markers, or for none.
        shares = (pattern.markers, 0.0) if pattern.markers and any(r.valid_markers for r in roles) else ()
        for share, is_cautious in itertools.product((*shares, None), (False, True)[: 1 + is_unsure]):
            random = np.random.default_rng([self.seed, zlib.crc32(name.encode())])
            arrays = {role.name: draw(role, pattern, is_cautious, random) for role in roles}
            if share is not None:
                arrays = {role.name: marked(role, arrays[role.name], share, random) for role in roles}
            arrays = {name: arrays[name] if name in arrays else point.values[name] for name in point.shapes}
            arrays = arranged(self.profile.sorted_inputs, arrays)
            is_unusual = bool(pattern.twist) or (point.is_empty and not point.corner)
            yield Sample(f"generated set {name}", arrays, is_generated=True, is_unusual=is_unusual)

    def lacks_valid_indices(self, point: Point) -> bool:
        """Return whether a site addresses an empty axis at `point` while an input still holds indices."""
        sites = [site for site in self.analysis.sites if site.is_sound]
        is_empty = any(point.size(each.size) == 0 for site in sites for each in site.coordinates)
        return is_empty and any(math.prod(point.shapes[name]) for name in constraints(self.analysis, point))

    def limits(self, point: Point) -> dict[str, tuple[float, float]]:
        """Return the least and greatest value to set, for each input whose elements may be set one by one."""
        found, offsets = {}, self._offsets(point)
        for name, value in fed_inputs(self.analysis.model).items():
            most = math.inf if value.dtype and value.dtype.is_floating_point() else self.largest_integer
            most = LARGEST_SIZE_VALUE if value in self.analysis.shape_tensors else most
            if name not in offsets and ungenerable(self.analysis.model) is None:
                found[name] = self._allowed(name) or (-most, most)
        return found

    def _allowed(self, name: str) -> tuple[float, float] | None:
        """Return the input's range from the profile's shape values, or else from --val-range.

        An index that TensorRT keeps on the host has its range in the profile.
        """
        if (given := self.profile.shape_values.get(name)) is not None and given.min:
            return max(given.min), min(given.max)
        return self.profile.value_ranges.get(name)

    def _offsets(self, point: Point) -> dict[str, Offsets]:
        found = {}
        for bags in self._bags:
            for name in sources(self.analysis, [bags.edges]):
                rows = point.size((self.analysis.facts[bags.indices or bags.table].shape or (0,))[0])
                # A mask may leave no rows, and then only offsets of 0 are valid.
                found[name] = Offsets(rows or 0, point.size(bags.count + 1) == math.prod(point.shapes[name]))
        return found

    @cached_property
    def _bags(self) -> list[Bags]:
        return find_bags(self.analysis.model, self.analysis.facts)

    @cached_property
    def _markers(self) -> dict[str, set[int]]:
        return markers(self.analysis)

    @cached_property
    def _uses(self) -> dict[Use, set[str]]:
        """For each `Use`, the names of the inputs whose elements are used in that way."""
        model, sites = self.analysis.model, self.analysis.sites
        reaching = functools.partial(sources, self.analysis)
        terms = [value for site in sites if site.is_scatter for value in site.node.inputs[::2]]
        terms += [
            optional_operand(n, at) for n in plugin.plugin_nodes(model) for at in plugin.term_positions(n)
        ]
        terms += [site.data for site in sites if not site.is_scatter and site.data.producer() is None]
        factors = reaching([v for site in sites if site.reduction == "mul" for v in site.node.inputs[::2]])
        bits = [value for node in nodes_of(model, *having(Trait.BITWISE)) for value in node.inputs]
        masks = {name for name in fed_inputs(model) if "mask" in name.lower()}
        boxes = [optional_operand(node, 0) for node in nodes_of(model, *having(Trait.COMPARES_BOXES))]
        return {
            "boxes": {
                value.name or "" for value in Dataflow(model).upstream(boxes) if value.is_graph_input()
            },
            "payload": reaching(terms) - factors - masks,
            "factor": factors,
            "ranked": reaching([optional_operand(n, 0) for n in nodes_in(model.graph) if tells_places(n)]),
            # The amount of a shift must stay below the width.
            "bits": reaching(bits) - reaching([optional_operand(n, 1) for n in nodes_of(model, "BitShift")]),
        }

    @cached_property
    def _size_inputs(self) -> list[str]:
        facts, model = self.analysis.facts, self.analysis.model
        sizes = [s for value in made_values(model) for s in facts[value].shape or () if isinstance(s, Expr)]
        used = {
            symbol.recipe[1] for size in sizes for symbol in size.symbols if symbol.recipe[0] == "element"
        }
        indices = index_inputs(self.analysis)
        return [
            name
            for name, value in fed_inputs(model).items()
            if (value in used or name in self.profile.shape_values) and name not in indices
        ]
