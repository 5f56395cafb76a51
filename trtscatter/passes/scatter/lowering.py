"""What a lowering is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import get_args

import onnx_ir as ir

from trtscatter.emit.builder import Builder
from trtscatter.options import Strategy
from trtscatter.passes.scatter.normal_form import Scatter


@dataclass(frozen=True)
class Job:
    """One scatter to lower."""

    builder: Builder
    scatter: Scatter
    # An overwrite that has no known duplicates keeps assuming so, as the original did.
    assumes_distinct: bool
    # How many of the scatters to lower have this index. They share the work on it.
    sharers: int = 1


@dataclass(frozen=True, kw_only=True)
class Lowering:
    name: str
    summary: str
    strategies: frozenset[str] = frozenset(get_args(Strategy))
    # In the units of `primitives.cost`. None where it would be wrong or would not build.
    cost: Callable[[Job], float | None]
    # The result, in the shape and type of `job.scatter.data`.
    emit: Callable[[Job], ir.Value]
    # Whether the data and updates arrive in their work type. Otherwise they are as the site has them.
    widens: Callable[[Job], bool] = lambda _: True
