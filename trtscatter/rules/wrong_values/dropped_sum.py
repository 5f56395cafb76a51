"""An `index_add` whose data the dynamo exporter's optimizer has dropped.

It replaces a ScatterND that covers all rows in order by its updates, whatever its reduction.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

import onnx_ir as ir

from trtscatter.ir.nodes import FX_CALL, is_own, label, operator
from trtscatter.ir.operators import Trait, having
from trtscatter.rules.rule import Context, Problem, Rule

_ACCUMULATING = re.compile(r"aten\.index_put_?\.default\]\(args = \(%(?P<data>\w+), .*, True\), kwargs")
_ZEROS = re.compile(r"(zeros|zeros_like|new_zeros)(_\d+)?")
_OPTIMISED = "pkg.onnxscript.rewriter.rule_name"
_ADD_NOTHING = having(Trait.MOVES | Trait.MEASURES | Trait.CAST) | {"Concat", "Constant"}


def _check(context: Context) -> Iterator[Problem]:
    calls = defaultdict[str, list[ir.Node]](list)
    for node in context.analysis.nodes:
        if "index_put" in (call := node.metadata_props.get(FX_CALL, "")):
            calls[call].append(node)
    for call, nodes in calls.items():
        if (found := _ACCUMULATING.search(call)) is None or _ZEROS.fullmatch(found["data"]):
            continue
        only_moves = all(operator(node) in _ADD_NOTHING and not is_own(node) for node in nodes)
        if only_moves and any(_OPTIMISED in node.metadata_props for node in nodes):
            message = (
                f"{label(nodes[-1])} returns the updates of an index_add, without what they are added to"
            )
            yield Problem(
                "error", message, ("The file differs from PyTorch in every runtime.",), node=nodes[-1]
            )


RULE = Rule(
    code="TS319",
    title="sum dropped by the exporter's optimizer",
    explanation="""
    The optimizer of PyTorch's dynamo exporter takes an `index_add` or `index_put(accumulate=True)` over all
    rows in order for an assignment, and keeps only the updates. The call shows where a node that records it
    is left. If the tensor that is added to holds only zeros, use --ignore TS319.
    """,
    help="export it with `trtscatter export`, or with `optimize=False`",
    check=_check,
)
