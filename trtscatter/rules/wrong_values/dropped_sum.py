"""An `index_add` whose data the dynamo exporter's optimizer has dropped.

It replaces a ScatterND that covers all rows in order by its updates, whatever its reduction.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.site_search import uniform_value
from trtscatter.ir.nodes import FX_CALL, all_values, is_own, label, operator
from trtscatter.ir.operators import Trait, having
from trtscatter.ir.source_lines import STACK_TRACE, users_frame
from trtscatter.rules.rule import Context, Problem, Rule

_ACCUMULATING = re.compile(r"aten\.index_put_?\.default\]\(args = \(%(?P<data>\w+), .*, True\), kwargs")
_ZEROS = re.compile(r"(zeros|zeros_like|new_zeros)(_\d+)?")
_ADDING_METHOD = re.compile(r"index_(add|put)_?")
_KEEPING_ZEROS = {
    "clone",
    "contiguous",
    "flatten",
    "reshape",
    "reshape_as",
    "to",
    "unflatten",
    "view",
    "view_as",
}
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
        if not only_moves or all(_OPTIMISED not in node.metadata_props for node in nodes):
            continue
        if not (_holds_zeros(found["data"], context.analysis) or _is_written_on_zeros(nodes[-1])):
            message = (
                f"{label(nodes[-1])} returns the updates of an index_add, without what they are added to"
            )
            yield Problem(
                "error", message, ("The file differs from PyTorch in every runtime.",), node=nodes[-1]
            )


def _holds_zeros(name: str, analysis: Analysis) -> bool:
    """Return whether another reader has kept the tensor of this name in the file, and it is all zeros."""
    return any(uniform_value(analysis.facts[v]) == 0 for v in all_values(analysis.model) if v.name == name)


def _is_written_on_zeros(node: ir.Node) -> bool:
    """Return whether the recorded line spells out the zeros, as `zeros(n).view(...).index_add(...)`."""
    frame = users_frame(node.metadata_props.get(STACK_TRACE, ""))
    try:
        line = ast.parse(frame.code if frame else "")
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # The last two are of too deep a nesting.
        return False
    targets = [
        n.value for n in ast.walk(line) if isinstance(n, ast.Attribute) and _ADDING_METHOD.fullmatch(n.attr)
    ]
    return bool(targets) and all(map(_makes_zeros, targets))


def _makes_zeros(code: ast.expr) -> bool:
    while isinstance(code, ast.Call) and isinstance(code.func, ast.Attribute):
        if code.func.attr not in _KEEPING_ZEROS:
            return _ZEROS.fullmatch(code.func.attr) is not None
        code = code.func.value
    return False


RULE = Rule(
    code="TS319",
    title="sum dropped by the exporter's optimizer",
    explanation="""
    The optimizer of PyTorch's dynamo exporter takes an `index_add` or `index_put(accumulate=True)` over all
    rows in order for an assignment, and keeps only the updates. The call shows where a node that records it
    is left. A sum into zeros is right all the same, but the file does not always show that they were zeros.
    """,
    help="export it with `trtscatter export` or `optimize=False`; if it adds to zeros, use --ignore TS319",
    check=_check,
)
