"""What a lowering is, and the sites that none can replace."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import get_args

import onnx_ir as ir

from trtscatter.analysis.sites import Site
from trtscatter.emit import element_types
from trtscatter.emit.builder import BOOL, Builder
from trtscatter.options import Strategy
from trtscatter.passes.scatter.normal_form import Scatter
from trtscatter.target import Target


@dataclass(frozen=True)
class Job:
    """One scatter to lower."""

    builder: Builder
    scatter: Scatter
    # Whether this is an overwrite with no known duplicates, which may assume none, as the original did.
    assumes_distinct: bool
    # How many of the scatters to lower have this index. They share the work on it.
    sharers: int = 1


@dataclass(frozen=True, kw_only=True)
class Lowering:
    name: str
    summary: str
    strategies: frozenset[str] = frozenset(get_args(Strategy))
    # Estimates the cost in the units of `primitives.cost`; None if the lowering would be wrong or not build.
    cost: Callable[[Job], float | None]
    # Builds the result, in the shape and type of `job.scatter.data`.
    emit: Callable[[Job], ir.Value]
    # Whether the data and updates arrive in their work type. Otherwise they are as the site has them.
    widens: Callable[[Job], bool] = lambda _: True


def obstacle(site: Site, target: Target) -> str | None:
    """Return why no lowering can replace the site, or None if one can."""
    if site.defect is not None:
        return "the node is invalid"
    if not site.is_outlined:
        return "the type or rank of one of its inputs is unknown; declare it in the model's value_info"
    if not element_types.is_supported(site.dtype) or (site.reduction, site.dtype) == ("mean", BOOL):
        return "no TensorRT layer computes this in its element type"
    return element_types.missing_cast(site.dtype, target)
