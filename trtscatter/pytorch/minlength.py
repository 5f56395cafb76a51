"""Whether `bincount` grows past its `minlength`, as in PyTorch, or has that length under a check.

Models mostly mean the length, and a fixed one suits TensorRT. So the result grows only if the example
makes it, or if `pad_outputs` is given and its values have a bound that lies past `minlength`.
"""

from collections.abc import Iterable
from dataclasses import replace

import onnx_ir as ir

from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.facts import Facts
from trtscatter.findings import Finding
from trtscatter.ir import dims
from trtscatter.ir.checks import Assumption, check_nodes
from trtscatter.ir.nodes import behind, operand, producer_of
from trtscatter.options import Settings
from trtscatter.profiles.signature import bind_profile
from trtscatter.pytorch.failures import ExportStopped, finding_here
from trtscatter.rules.export.modules import BINCOUNT_LENGTH

CHECKED = "each value of bincount is below its minlength"
_FIXED, _GROWS = "bincount must get only values below its minlength", "bincount grows past its minlength"


def note(length: int, value_past_it: int | None) -> Finding:
    """Return the eager run's note on a call of `bincount` with a `minlength`."""
    if value_past_it is None:
        return finding_here(BINCOUNT_LENGTH, "note", _FIXED)
    detail = f"it gets the value {value_past_it}, and its minlength is {length}"
    return finding_here(BINCOUNT_LENGTH, "note", _GROWS, detail)


def grows(findings: Iterable[Finding]) -> bool:
    return any(finding.message == _GROWS for finding in findings)


def with_growth(findings: Iterable[Finding]) -> list[Finding]:
    """Return the findings for a module whose calls of `bincount` all grow."""
    return [replace(each, message=_GROWS) if each.message == _FIXED else each for each in findings]


def can_be_padded(model: ir.Model, settings: Settings) -> bool:
    """Return whether a `bincount` of a fixed length may get larger values, for which padding has room."""
    checks = [node for node in check_nodes(model) if Assumption.of(node).message == CHECKED]
    if not settings.pad_outputs or not checks:
        return False
    facts = Facts(model, bind_profile(model, settings.shapes, settings.value_ranges))
    for check in checks:
        if (less := producer_of(behind(operand(check, 0), "Cast", "Identity"), "Less")) is not None:
            values, length = (facts[each] for each in less.inputs)
            if (given := length.ints()) and given[0] <= im.static(im.of(values))[1] < dims.MAX_SIZE - 1:
                return True
    return False


def require_as_exported(notes: Iterable[Finding], exported: Iterable[Finding]) -> None:
    """Refuse the inputs of a run with these `notes` if they go past a length that the export has fixed."""
    for each in notes:
        if grows([each]) and not grows(exported):
            message = "bincount gets a value past its minlength, which it does not in the example"
            raise ExportStopped(replace(each, severity="error", message=message))
