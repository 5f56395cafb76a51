"""TensorRT's error messages as findings: tied to a node, in plain words, and said once."""

import re
from collections.abc import Sequence

import onnx_ir as ir

from trtscatter.findings import Finding
from trtscatter.ir.nodes import every_node, label
from trtscatter.rules.rule import Problem, Rule
from trtscatter.runtime.build import Complaint

# Messages that name no node, or not the one that the rule names, and the rules that foresee them.
_FORESEEN = {
    "Unsupported reduction type": {"TS101", "TS107"},
    "dimensions must be less than data dimensions": {"TS102", "TS106", "TS107"},
    "Failed to convert ONNX": {"TS111"},
    "makeScopeNodesContiguous": {"TS114"},
    "is a shape tensor and must have type": {"TS121"},
    "kSHAPE_TENSOR_MAX_VOLUME": {"TS121"},
    "has no runners that implement it": {"TS121"},
    "isInFlight": {"TS121"},
}
# Regular expressions and replacements that strip TensorRT's boilerplate from a message, applied in order.
_CLEANING = (
    # Without a GPU, TensorRT-RTX adds this to any error.
    (r"\[checkMacros\.cpp::catchCudaError::\d+\] Error Code \d+: Cuda Runtime \(.*", ""),
    (r"\.? ?In \S+ at \S+:\d+", ""),
    (r"^Invalid Node - .*? (?=\S+: Error Code)", ""),
    (r"^\S+ Error Code \d+: Internal Error \((.*?)\)?\s*$", r"internal error: \1"),
    (r"^\S+ Error Code \d+: [\w ]+ \((.*?)\)?\s*$", r"\1"),
    (r"\)? \S+ Error Code \d+: [\w ]+ \(", "; "),
    (r'^.*&& "(.*)"$', r"\1"),
    (r"^Assertion failed: .*?(?<!:): ", ""),
    (r"^false$", "it has no layer for this operator"),
    (r"[.! ]+$", ""),
)
_REMEDIES = {
    "Unsupported reduction type": "`trtscatter fix` rewrites the scatters that have a reduction",
    "ScatterReduction plugin": "install NVIDIA's plugin library, or use `trtscatter fix --strategy native`",
    "Plugin not found": "export the step with standard operators; a plugin for it needs standard TensorRT",
    "K exceeds the maximum": "give --val-range for the input that K comes from; `fix` then rewrites it",
    "at least 2 dimensions are required": "give its input a second axis, as in `x[None].argmax(1)`",
    "UINT8": "cast to int32 right after the input, and to uint8 only at an output",
    "Unsupported data type": "compute in float32, float16, int32, int64 or bool",
}


def read_complaints(
    rule: Rule, speaker: str, complaints: Sequence[Complaint], model: ir.Model, earlier: Sequence[Finding]
) -> tuple[list[Finding], set[str]]:
    """Return new findings for the complaints, and the codes of `earlier` findings that already cover some."""
    errors = [finding for finding in earlier if finding.severity == "error" and not finding.repaired]
    # The parser names a node that has no name after its output.
    names = {n.name or f"node_of_{n.outputs[0].name}": n for n in every_node(model) if n.outputs}
    findings: list[Finding] = []
    foreseen: set[str] = set()
    for complaint in complaints:
        message = _cleaned(complaint.message)
        node = _node_of(complaint, message, model, names)
        if codes := _said_by(complaint, node, errors):
            foreseen |= codes
        elif message:
            findings.append(rule.finding(_problem(speaker, message, node)))
    return list(dict.fromkeys(findings)), foreseen


def _cleaned(message: str) -> str:
    message = " ".join(message.split())
    for pattern, replacement in _CLEANING:
        message = re.sub(pattern, replacement, message)
    return message


def _node_of(
    complaint: Complaint, message: str, model: ir.Model, names: dict[str, ir.Node]
) -> ir.Node | None:
    if complaint.node_name in names:
        return names[complaint.node_name]
    if 0 <= complaint.node_position < len(model.graph):
        node = model.graph[complaint.node_position]
        if complaint.operator in ("", node.op_type):
            return node
    mentions = [(at, -len(name), name) for name in names if (at := _mention(name, message)) is not None]
    return names[min(mentions)[2]] if mentions else None


def _mention(name: str, message: str) -> int | None:
    """Return where the message names the node, or None. A name that could be a word must precede a colon."""
    if name not in message:
        return None
    end = ":" if name.isalnum() else r"(?![\w/])"
    match = re.search(rf"(?<![\w/]){re.escape(name)}{end}", message)
    return None if match is None else match.start()


def _said_by(complaint: Complaint, node: ir.Node | None, errors: Sequence[Finding]) -> set[str]:
    foreseeing = {code for text, codes in _FORESEEN.items() if text in complaint.message for code in codes}
    # Only the 1xx rules foresee a refusal.
    return {
        error.code
        for error in errors
        if error.code in foreseeing or (node and error.node == label(node) and error.code.startswith("TS1"))
    }


def _problem(speaker: str, message: str, node: ir.Node | None) -> Problem:
    remedy = next((remedy for text, remedy in _REMEDIES.items() if text in message), "")
    if node is None:
        return Problem("error", f"{speaker} refused the model: {message}", help=remedy)
    name = re.escape(node.name or f"node_of_{node.outputs[0].name}")
    message = re.sub(rf"^(I\w+Layer )?({name}: )+", "", message)
    return Problem("error", f"{speaker} refused {node.op_type}: {message}", help=remedy, node=node)
