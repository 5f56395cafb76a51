"""Sizes that depend on data, and that the builder refuses without naming their node."""

import onnx_ir as ir

from trtscatter.analysis.fact import INDEX_TYPES, type_name
from trtscatter.analysis.facts import Facts
from trtscatter.ir import dims
from trtscatter.ir.nodes import fed_inputs, label, operator, shape_operands
from trtscatter.ir.operators import SELECTORS, Trait, having
from trtscatter.passes.padding import removal
from trtscatter.rules.rule import Context, Problem, Rule, each_node

# Where the builder was seen to compute each operator that feeds a size. Nothing is claimed of the others.
_ON_HOST = having(Trait.ELEMENTWISE | Trait.VIEW | Trait.GATHER | Trait.REDUCES) - {"PRelu"} | {
    "Concat",
    "MatMul",
}
_ON_DEVICE = having(Trait.SORTS) - SELECTORS | {"ArgMax", "ArgMin", "CumSum", "ScatterElements"}


@each_node
def _check(node: ir.Node, context: Context) -> Problem | None:
    target = context.target
    operands = shape_operands(node) + [v for v in node.inputs[:1] if v and operator(node) == "Loop"]
    if (source := _refused_source(operands, context)) is None or _goes_with_a_selection(node, context):
        return None
    return Problem("error", f"{target.title} cannot take the size of {node.op_type} from {source}")


def _goes_with_a_selection(node: ir.Node, context: Context) -> bool:
    """Return whether the node is in a region of selected rows, which TS120 reports.

    An example is the values of `x[mask] = v`, which are sized by the mask's sum.
    """
    plan = context.copy.matched(removal.match)
    return plan is not None and any(node in region.nodes for region in plan.regions)


def _refused_source(operands: list[ir.Value], context: Context) -> str | None:
    """Describe the source of these sizes that the builder refuses, or return None.

    The builder moves each step before a size to the host, as far back as the host can compute it.
    """
    facts, target = context.analysis.facts, context.target
    pending, seen = list(operands), set()
    while pending and (limit := target.largest_size_source) is not None:
        if (value := pending.pop()) in seen or (volume := _static_volume(value, facts)) is None:
            continue
        seen.add(value)
        dtype, node = facts[value].dtype, value.producer()
        is_size = dtype in INDEX_TYPES
        if node is None:
            if dtype and not is_size and fed_inputs(context.analysis.model).get(value.name or "") is value:
                return f"the values of the {type_name(dtype)} input {value.name!r}"
        elif operator(node) in _ON_HOST:
            pending += filter(None, node.inputs)
        elif is_size and operator(node) in _ON_DEVICE and volume > limit:
            return f"the {volume} integers of {node.op_type} {label(node)}; it reads back at most {limit}"
    return None


def _static_volume(value: ir.Value, facts: Facts) -> int | None:
    """Return the number of elements of a tensor, or None if it is constant or its shape is not static."""
    shape = facts[value].shape
    is_computed = facts[value].tensor is None and shape is not None and dims.is_static(shape)
    return dims.largest(dims.product(shape or ())) if is_computed else None


RULE = Rule(
    code="TS121",
    title="size that depends on the data",
    explanation="""
    TensorRT-RTX computes sizes on the host, and moves the steps
    before a size there too, for as long as their shapes are static. That fails if they reach an input that
    is not int32 or int64, as in `x[:(score > 0).sum()]`, or a long integer result of a sort, a scatter
    or a cumulative sum. The builder then stops with an internal error, or blames the input.
    """,
    help="keep the tensor at its largest size and mask it with `torch.where`, or compute the size before "
    "the model and pass it as an int64 input",
    check=_check,
)
