"""What a lowering is, and the units of its cost."""

from collections.abc import Callable
from dataclasses import dataclass

import onnx_ir as ir

from trtscatter.graph import dims
from trtscatter.graph.builder import Builder
from trtscatter.graph.dims import Dim
from trtscatter.lowerings.normal_form import Scatter
from trtscatter.options import Settings

# Costs count passes over one element. They rank the lowerings and predict no time.
KERNEL_LAUNCH = 1_000_000
# What an unbounded size is taken to be when costs are compared.
_TYPICAL_SIZE = 100_000


@dataclass(frozen=True)
class Job:
    """One scatter to lower."""

    builder: Builder
    scatter: Scatter
    settings: Settings
    # An overwrite that has no known duplicates keeps assuming so, as the original did.
    assumes_distinct: bool


@dataclass(frozen=True, kw_only=True)
class Lowering:
    name: str
    summary: str
    strategies: frozenset[str]
    # None where it would be wrong or would not build.
    cost: Callable[[Job], float | None]
    # The result, in the shape and type of `job.scatter.data`.
    emit: Callable[[Job], ir.Value]
    # Whether the data and updates arrive in their work type. Otherwise they are as the site has them.
    widens: Callable[[Job], bool] = lambda _: True


NATIVE = frozenset({"auto", "native", "builtin", "plugin"})


def typical(size: Dim) -> int:
    bound = dims.largest(size)
    return max(1, bound if bound < dims.MAX_SIZE else _TYPICAL_SIZE)
