"""The sites that no lowering can replace."""

from trtscatter.analysis.sites import Site
from trtscatter.emit import element_types
from trtscatter.emit.builder import BOOL
from trtscatter.target import Target


def obstacle(site: Site, target: Target) -> str | None:
    """Why no lowering can replace the site."""
    if site.defect is not None:
        return "the node is invalid"
    if not site.is_outlined:
        return "the type or rank of one of its inputs is unknown; declare it in the model's value_info"
    if not element_types.is_supported(site.dtype) or (site.reduction, site.dtype) == ("mean", BOOL):
        return "no TensorRT layer computes this in its element type"
    return element_types.missing_cast(site.dtype, target)
