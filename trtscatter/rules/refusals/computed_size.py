"""Sizes that depend on data, and that the builder refuses without naming their node."""

from collections.abc import Iterator

from trtscatter.ir.nodes import operator
from trtscatter.ir.operators import SELECTORS
from trtscatter.passes.padding import removal
from trtscatter.passes.padding.sources import refused_sizes
from trtscatter.rules.rule import Context, Problem, Repair, Rule

_FIXING = "`trtscatter fix` keeps the tensor at a capacity, with its real length as a count"


def _check(context: Context) -> Iterator[Problem]:
    if not refused_sizes(context.analysis, context.target):
        return
    plan = context.copy.matched(removal.match)
    analysis, told = plan.analysis if plan else context.analysis, set()
    for node, source in refused_sizes(analysis, context.target).items():
        message = f"{context.target.title} cannot take the size of {node.op_type} from {source}"
        lengths = plan.lengths.sizing([node]) if plan else []
        # A region of selected rows is for TS120 to report. The values of `x[mask] = v` are in one.
        region = next((each for each in plan.regions if node in each.nodes), None) if plan else None
        if region is not None and any(operator(each) in SELECTORS for each in region.nodes):
            continue
        if plan is None or not lengths:
            yield Problem("error", message, node=node)
        elif (sources := tuple(each.node for each in lengths)) not in told:
            told.add(sources)
            if obstacle := next(filter(None, map(plan.selectors.get, sources)), None):
                details = (f"It cannot be kept at a capacity: {obstacle}.",)
                yield Problem("error", message, details, help=obstacle.remedy, node=node)
            else:
                yield Problem("error", message, (), Repair.NODE, _FIXING, node)


RULE = Rule(
    code="TS121",
    title="size that depends on the data",
    explanation="""
    TensorRT-RTX computes sizes on the host, and moves the steps before a size there too, for as long as
    their shapes are static. That fails if they reach an input that is not int32 or int64, as in
    `x[:(score > 0).sum()]`, or a long integer result of a sort, a scatter or a cumulative sum. The builder
    then stops with an internal error, or blames the input. `trtscatter fix` keeps such a tensor at a
    capacity, with its real length as a count. The capacity is the graph's own bound, or else --capacity.
    """,
    help="keep the tensor at its largest size and mask it with `torch.where`, or compute the size before "
    "the model and pass it as an int64 input",
    check=_check,
)
