from collections.abc import Iterator

import onnx

from trtscatter.ir.nodes import operator, opset
from trtscatter.rules.rule import Context, Problem, Rule


def _check(context: Context) -> Iterator[Problem]:
    version, target = opset(context.analysis.model), context.target
    if version <= (highest := target.highest_opset):
        return
    # Sites have rules of their own.
    used = set(map(operator, context.analysis.imported_nodes - context.analysis.site_at.keys()))
    newer = sorted(name for name in used if onnx.defs.has(name) and not onnx.defs.has(name, highest))
    yield Problem(
        "warning",
        f"the model has opset {version}, and {target.title} is known to take up to {highest}",
        (f"Opset {highest} has no {', '.join(newer)}.",) if newer else (),
        help=f"export with opset_version={highest}, or check that the engine builds",
    )


RULE = Rule(
    code="TS116",
    title="opset above the target's highest",
    explanation="""
    TensorRT's parser tries a model of any opset. It refuses an operator that it does not know, so the build
    may fail. An attribute or operand that a later opset added, and that it would ignore without a word, is an
    error of its own (TS307, TS320), which `trtscatter fix` repairs where it can.
    """,
    help="export with a lower opset_version, or check that the engine builds",
    check=_check,
)
