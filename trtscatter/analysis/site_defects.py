"""What makes an indexing node invalid, whatever runs it."""

from trtscatter.analysis.fact import INDEX_TYPES, type_name
from trtscatter.analysis.sites import REDUCTIONS, Site
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim, Shape
from trtscatter.ir.nodes import attribute


def find_defect(site: Site) -> str | None:
    if site.written_reduction not in REDUCTIONS:
        return f"its reduction {site.written_reduction!r} is none of {', '.join(REDUCTIONS)}"
    if not isinstance(site.written_axis, int):
        return "its axis is not an integer"
    if site.index is None and site.form != "cache":
        return "it has no index"
    if site.updates is None and site.is_scatter:
        return "it has no updates"
    data, index, updates = (site.facts[value].dtype for value in (site.data, site.index, site.updates))
    if index not in (None, *INDEX_TYPES):
        return f"its index is {type_name(index)}, not int32 or int64"
    if data and updates and data != updates:
        return f"its data is {type_name(data)} but its updates are {type_name(updates)}"
    if not site.is_outlined:
        return None
    rank = len(site.data_shape)
    if not -rank <= site.written_axis < rank:
        return f"axis {site.written_axis} does not exist in data of rank {rank}"
    checks = {"elements": _elements_defect, "nd": _nd_defect, "cache": _cache_defect}
    return checks[site.form](site) if site.form in checks else None


def _exceeds(a: Dim, b: Dim) -> bool:
    return dims.at_most(b + 1, a)


def _differ(a: Shape, b: Shape) -> bool:
    return len(a) != len(b) or any(_exceeds(x, y) or _exceeds(y, x) for x, y in zip(a, b, strict=True))


def _elements_defect(site: Site) -> str | None:
    data, index, updates = site.data_shape, site.index_shape, site.updates_shape
    if len(index) != len(data):
        return f"its index {list(index)} and its data {list(data)} differ in rank"
    for axis, (wanted, size) in enumerate(zip(index, data, strict=True)):
        if axis != site.axis and _exceeds(wanted, size):
            return f"its index {list(index)} is larger than its data {list(data)} on axis {axis}"
    if site.is_scatter and len(updates) != len(index):
        return f"its updates {list(updates)} and its index {list(index)} differ in rank"
    if site.is_scatter and any(map(_exceeds, index, updates)):
        return f"its updates {list(updates)} are smaller than its index {list(index)}"
    return None


def _nd_defect(site: Site) -> str | None:
    data, index = site.data_shape, site.index_shape
    count = dims.largest(index[-1]) if index else 0
    if site.written_axis < 0 or len(index) <= site.axis or not 1 <= count <= len(data) - site.axis:
        return f"its index {list(index)} does not hold coordinates into data of shape {list(data)}"
    if _differ(index[: site.axis], data[: site.axis]):
        return f"its index {list(index)} and its data {list(data)} differ on a batch axis"
    expected = (*index[:-1], *data[count:])
    if site.is_scatter and _differ(site.updates_shape, expected):
        return f"its updates are {list(site.updates_shape)}, but its index and data call for {list(expected)}"
    return None


def _cache_defect(site: Site) -> str | None:
    data, updates, axis = site.data_shape, site.updates_shape, site.axis
    if attribute(site.node, "mode", "linear") not in ("linear", "circular"):
        return f"its mode {attribute(site.node, 'mode')!r} is neither linear nor circular"
    if axis == 0:
        return "its axis is the batch axis"
    if len(data) != len(updates) or _differ(
        data[:axis] + data[axis + 1 :], updates[:axis] + updates[axis + 1 :]
    ):
        return f"its update {list(updates)} and its cache {list(data)} differ off axis {axis}"
    if _exceeds(updates[axis], data[axis]):
        return f"its update {list(updates)} is longer than its cache {list(data)}"
    if site.index is not None and _differ(site.index_shape, data[:1]):
        return f"its write indices are {list(site.index_shape)}, not one for each of {data[0]} samples"
    return None
