"""How much rounding to allow in one output, given how the model makes it."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from trtscatter.graph.deciding_products import MATRIX_PRODUCTS
from trtscatter.graph.nodes import attribute, operator, optional_operand, plugin_nodes, subgraphs
from trtscatter.runtime.cpu import Arrays, RunError
from trtscatter.validation.comparison import Tolerance, rounding_of
from trtscatter.validation.judge import Judge
from trtscatter.validation.probing import probe, upstream
from trtscatter.validation.samples import Sample
from trtscatter.validation.sizes import Point

# The relative error of a network of matrix products in each precision. TensorRT's default is TF32.
FLOAT32_PRODUCTS, TF32_PRODUCTS, HALF_PRODUCTS = 1e-4, 5e-3, 2e-2
_QUANTISING = {"DynamicQuantizeLinear", "QuantizeLinear"}


def fitted(tolerance: Tolerance, judge: Judge, output: str, sample: Sample, products: float) -> Tolerance:
    """The tolerance, widened for the coarsest type, the products and the fullest bin behind the output."""
    if output not in judge.values:
        return tolerance
    values = upstream(judge.values[output])
    outer = {node for value in values if (node := value.producer()) is not None}
    nodes = outer | {inner for node in outer for body in subgraphs(node) for inner in body.all_nodes()}
    functions = judge.analysis.model.functions
    called = {node.op_identifier() for node in nodes} & functions.keys()
    operators = {operator(node) for node in [*nodes, *(n for f in called for n in functions[f].all_nodes())]}
    types = {judge.analysis.facts[value].dtype for value in values}
    floor = max((rounding_of(t.numpy().name) for t in types if t and t.is_floating_point()), default=0)
    if operators & MATRIX_PRODUCTS:
        floor = max(5 * floor, products)
    if operators & _QUANTISING:
        floor = max(floor, HALF_PRODUCTS)
    return replace(tolerance, floor=max(floor, tolerance.floor), crowd=_crowd(judge, nodes, sample))


def fullest_bin(index: np.ndarray, axis: int | None) -> int:
    """How often one value occurs along the axis; or with None, one tuple of the last axis."""
    if not index.size:
        return 1
    if axis is None:
        return int(np.unique(index.reshape(-1, index.shape[-1]), axis=0, return_counts=True)[1].max())
    rows = np.sort(np.moveaxis(index, axis, -1).reshape(-1, index.shape[axis]))
    starts = np.ones(rows.shape, bool)
    starts[:, 1:] = rows[:, 1:] != rows[:, :-1]
    return int(np.diff(np.flatnonzero(starts), append=rows.size).max())


def _crowd(judge: Judge, nodes: Collection[ir.Node], sample: Sample) -> int:
    analysis = judge.analysis
    sums = [
        (site.index, None if site.form == "nd" else site.axis)
        for site in analysis.sites
        if site.is_sound and site.node in nodes and site.reduction in ("add", "mean", "mul")
    ]
    sums += [
        (optional_operand(node, 1), attribute(node, "axis", 0))
        for node in plugin_nodes(analysis.model)
        if node in nodes
    ]
    seen: Arrays = sample.arrays
    if inner := [index.name or "" for index, _ in sums if index is not None and index.name not in seen]:
        with suppress(RunError):
            seen = probe(judge, inner, sample)
    point, crowds = Point(sample.name, sample.shapes), [1]
    for index, axis in sums:
        fact = analysis.facts[index]
        if index is not None and (array := seen.get(index.name or "", fact.constant())) is not None:
            crowds.append(fullest_bin(array, axis))
        else:  # Inside a subgraph, all may have met.
            crowds += [point.size(size) or 1 for size in fact.shape or ()]
    return max(crowds)
