"""A MatMul or Einsum with a matrix gathered for each row, `x @ weights[expert]`, as our GroupedMatMul."""

from collections.abc import Hashable
from dataclasses import dataclass

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.facts import Facts
from trtscatter.emit.builder import INT64, Builder
from trtscatter.ir import dims
from trtscatter.ir.checks import Assumption
from trtscatter.ir.dims import Dim, Shape
from trtscatter.ir.nodes import (
    attribute,
    label,
    operator,
    optional_operand,
    permutation,
    producer_of,
)
from trtscatter.ir.products import Labels, product_labels
from trtscatter.operations.grouped_matmul import GROUPED_MATMUL, SUMMARY
from trtscatter.options import Settings
from trtscatter.passes.replacement import Matches, Moment, Replacement
from trtscatter.primitives.cost import typical
from trtscatter.primitives.grouped_product import Blocking
from trtscatter.rules.rule import RUN_FIX, Context, Problem, Rule, each_node, replaceable

_PRODUCTS = ("MatMul", "Einsum")
# Below this many gathered elements, the kernels of a sort cost more than they save.
_FEWEST_GATHERED = 1 << 22
_LEAST_SAVING = 2
# Few, so that a small model that works is left alone until a profile shows the need.
_COPIES_IF_UNBOUNDED = 256


@dataclass(frozen=True)
class _Gathered:
    """A tensor that is `table[index]`, with a label for each of its axes as the gather gives them."""

    gather: ir.Node
    table: ir.Value
    # The number of matrices in the table.
    count: int
    index: ir.Value
    # The index's axes, then the two of a matrix.
    labels: Labels
    shape: Shape


@dataclass(frozen=True)
class _Product:
    """A product of `rows` with gathered matrices, labelled as in Einsum."""

    matrices: _Gathered
    rows: ir.Value
    row_labels: Labels
    output: Labels
    # The label that the matrices share with the rows, and the one that they give the output.
    summed: Hashable
    column: Hashable
    # The size of each other label. There is one row for each choice of them.
    batch: dict[Hashable, Dim]
    sizes: Blocking

    @property
    def copies(self) -> int | None:
        """The most matrices that are gathered, or None if the profile does not bound that."""
        most = dims.largest(dims.product(self.matrices.shape[:-2]))
        return most if most < dims.MAX_SIZE else None

    @property
    def matrix_size(self) -> int:
        return typical(self.sizes.width) * typical(self.sizes.columns)

    @property
    def pays(self) -> bool:
        gathered = typical(dims.product(self.matrices.shape[:-2])) * self.matrix_size
        is_large = (self.copies or _COPIES_IF_UNBOUNDED) * self.matrix_size >= _FEWEST_GATHERED
        return is_large and gathered >= _LEAST_SAVING * self.sizes.stored_elements


def _gathered(value: ir.Value, labels: Labels, facts: Facts) -> _Gathered | None:
    """Look through transposes and casts for a gather of whole matrices."""
    while (node := producer_of(value, "Transpose", "Cast", "Identity")) and (source := node.inputs[0]):
        if operator(node) == "Transpose":
            order = permutation(node, len(labels))
            labels = [labels[order.index(axis)] for axis in range(len(labels))]
        elif not _widens_floats(facts[source].dtype, facts[value].dtype):
            return None
        value = source
    node, shape = producer_of(value, "Gather", "GatherND"), facts[value].shape
    if node is None or shape is None or attribute(node, "axis", 0) or attribute(node, "batch_dims", 0):
        return None
    table, index = optional_operand(node, 0), optional_operand(node, 1)
    count, *matrix = facts[table].shape or [None]
    if table is None or index is None or len(matrix) != 2 or not isinstance(count, int) or count < 1:
        return None
    wanted = (*shape[:-2], *[1] * (operator(node) == "GatherND"))
    return _Gathered(node, table, count, index, labels, shape) if facts[index].shape == wanted else None


def _widens_floats(source: ir.DataType | None, result: ir.DataType | None) -> bool:
    if source is None or result is None or not source.is_floating_point():
        return False
    return source == result or (result.is_floating_point() and source.bitwidth < result.bitwidth)


def _product(node: ir.Node, facts: Facts) -> _Product | None:
    """Return the node as a product with gathered matrices, if it is one and blocks would save memory."""
    operands, dtype = [value for value in node.inputs if value is not None], facts[node.outputs[0]].dtype
    if len(operands) != 2 or dtype is None or not dtype.is_floating_point():
        return None
    ranks = [facts[value].rank or 0 for value in operands]
    if not all(ranks):
        return None
    labels, output = product_labels(node, ranks)
    if any(len(set(each)) != rank for each, rank in zip(labels, ranks, strict=True)):
        return None
    for side in (0, 1):
        if (matrices := _gathered(operands[side], labels[side], facts)) is not None:
            rows = operands[1 - side]
            found = _labelled(matrices, rows, labels[1 - side], facts[rows].sizes, output)
            if found is not None and found.pays:
                return found
    return None


def _labelled(
    matrices: _Gathered, rows: ir.Value, labels: Labels, shape: Shape, output: Labels
) -> _Product | None:
    """Return the product if it multiplies rows by whole matrices, and its sizes are proved to fit."""
    theirs, own = (
        dict(zip(matrices.labels, matrices.shape, strict=True)),
        dict(zip(labels, shape, strict=True)),
    )
    summed, column = sorted(matrices.labels[-2:], key=lambda each: each in output)
    if summed in output or column not in output or column in own or own.get(summed) != theirs[summed]:
        return None
    width, columns = theirs.pop(summed), theirs.pop(column)
    del own[summed]
    batch = theirs | {each: size for each, size in own.items() if theirs.get(each, 1) == 1}
    if any(size not in (1, batch[each]) for each, size in own.items()):
        return None
    sizes = Blocking(dims.product(batch.values()), matrices.count, width, columns)
    return _Product(matrices, rows, labels, output, summed, column, batch, sizes)


def _match(analysis: Analysis, _: Settings) -> Matches:
    return {node: None for node in analysis.nodes_of(*_PRODUCTS) if _product(node, analysis.facts)}


def _emit(b: Builder, node: ir.Node) -> list[ir.Value]:
    product = _product(node, b.facts)
    assert product is not None
    matrices, batch, sizes, dtype = product.matrices, product.batch, product.sizes, b.dtype(product.rows)
    index = b.reshape(_checked_index(b, matrices), matrices.shape[:-2])
    groups = _spread(b, index, matrices.labels[:-2], matrices.shape[:-2], batch)
    row_shape = b.facts[product.rows].sizes
    rows = _spread(b, product.rows, product.row_labels, row_shape, batch | {product.summed: sizes.width})
    table = b.cast(matrices.table, dtype)
    table = _transposed(b, table, [None, *matrices.labels[-2:]], [None, product.summed, product.column])
    operands = [b.reshape(rows, (sizes.rows, sizes.width)), table, b.reshape(groups, (sizes.rows,))]
    result = b.reshape(b.node(GROUPED_MATMUL, operands, {}, [dtype])[0], (*batch.values(), sizes.columns))
    labels = [*batch, product.column]
    for each in [each for each in batch if each not in product.output]:
        result = b.reduce("ReduceSum", result, labels.index(each))
        labels.remove(each)
    return [_transposed(b, result, labels, product.output)]


def _checked_index(b: Builder, matrices: _Gathered) -> ir.Value:
    """Return the index without negative values. Its gather goes away, so the range is checked here."""
    index, count = matrices.index, matrices.count
    low, high = im.static(im.of(b.facts[index]))
    if low < -count or high >= count:
        message = f"the index of {label(matrices.gather)} is in range"
        is_valid = b.is_between(b.cast(index, INT64), -count - 1, count)
        b.check(is_valid, Assumption.about(matrices.gather, message, "index"))
    if low < 0:
        index = b.from_end(index, count)
    return b.op("Where", b.op("GreaterOrEqual", index, 0), index, count) if low < -count else index


def _transposed(b: Builder, value: ir.Value, labels: Labels, wanted: Labels) -> ir.Value:
    order = [labels.index(each) for each in wanted]
    return value if order == sorted(order) else b.op("Transpose", value, perm=order)


def _spread(
    b: Builder, value: ir.Value, labels: Labels, shape: Shape, wanted: dict[Hashable, Dim]
) -> ir.Value:
    """Transpose and broadcast a labelled tensor to the labels and sizes in `wanted`."""
    own = dict(zip(labels, shape, strict=True))
    aligned, full = tuple(own.get(each, 1) for each in wanted), tuple(wanted.values())
    value = b.reshape(_transposed(b, value, labels, [each for each in wanted if each in own]), aligned)
    return value if aligned == full else b.expand(value, full)


AS_GROUPED = Replacement(
    name="experts",
    summary=SUMMARY,
    moment=Moment.AFTER_PADDING,
    match=_match,
    emit=_emit,
    waits_for_rules=True,
)


@each_node
def _check(node: ir.Node, context: Context) -> Problem | None:
    facts = context.analysis.facts
    if operator(node) not in _PRODUCTS or (product := _product(node, facts)) is None:
        return None
    each = product.matrix_size * (facts[product.rows].dtype or INT64).itemsize / 1e6
    amount = f": {product.copies * each:,.0f} MB at the largest shapes" if product.copies else ""
    message = f"{label(node)} has the engine copy one of {product.sizes.groups} matrices for each row{amount}"
    return replaceable(message, None, "warning")


RULE = Rule(
    code="TS150",
    title="a matrix gathered for each row",
    explanation="""
    A mixture of experts that is written as `x @ weights[expert]` builds, but TensorRT stores the gathered
    weights: one matrix for each token and choice. `trtscatter fix` sorts the rows by expert and multiplies
    them by blocks. A product whose gathered weights are small, or would not shrink by half, stays as it is.
    """,
    help=RUN_FIX,
    check=_check,
)
