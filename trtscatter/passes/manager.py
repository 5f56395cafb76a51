"""Running one pass: dropping the analysis that it made stale, and naming it when it goes wrong.

Two environment variables help whoever works on a pass. With TRTSCATTER_DUMP=DIR each pass that changes the
graph writes it to that folder. With TRTSCATTER_CHECK_PASSES=1, which the tests set, each such graph is
checked.
"""

import itertools
import os
from dataclasses import replace

import onnx_ir as ir

from trtscatter import files
from trtscatter.errors import InternalError, TrtscatterError
from trtscatter.ir.nodes import subgraphs
from trtscatter.passes.base import Pass, PassResult, Preserved, WorkingCopy

_dump_numbers = itertools.count(1)


def run_pass(step: Pass, copy: WorkingCopy) -> None:
    """Run the pass, as often as it asks to, and record in `copy.results` what all its rounds did."""
    total = PassResult()
    for rounds in itertools.count(1):
        result = _run_once(step, copy)
        rewrites, changed = [*total.rewrites, *result.rewrites], [*total.changed, *result.changed]
        total = copy.results[step] = replace(result, rewrites=rewrites, changed=changed)
        if rounds >= result.most_rounds:
            return


def _run_once(step: Pass, copy: WorkingCopy) -> PassResult:
    try:
        result = step(copy) or PassResult()
    except (TrtscatterError, MemoryError, OSError):
        raise
    except Exception as error:
        raise _blamed(step, f"{type(error).__name__}: {error}") from error
    copy.keep_only(result.preserved)
    if result.preserved is Preserved.GRAPH:
        return result
    if folder := os.environ.get("TRTSCATTER_DUMP"):
        _dump(copy.model, folder, name_of(step))
    if os.environ.get("TRTSCATTER_CHECK_PASSES") and (fault := _fault(copy.model.graph, set())):
        raise _blamed(step, fault)
    return result


def name_of(step: Pass) -> str:
    """Return a pass's name: that of its function, or the `name` of a `Replacement`."""
    return str(getattr(step, "__name__", None) or getattr(step, "name", step))


def _blamed(step: Pass, cause: str) -> InternalError:
    return InternalError(
        f"internal error in the pass {name_of(step)}: {cause}. This is a fault of trtscatter's; please "
        "report it, with the graphs that TRTSCATTER_DUMP=DIR writes"
    )


def _dump(model: ir.Model, folder: str, name: str) -> None:
    """Write the graph as text that can be diffed. Only the smallest constants show their values."""
    path = files.user_path(folder) / f"{next(_dump_numbers):03}_{name}.txt"
    files.write(path, lambda draft: draft.write_text(f"{model.graph}\n", encoding="utf-8"))


def _fault(graph: ir.Graph, outer: set[ir.Value]) -> str | None:
    """Describe the first tensor that is read before it is made or has a duplicate name; None if none is."""
    given = {*graph.inputs, *graph.initializers.values()}
    known, names = outer | given, {value.name for value in given}
    for node in graph:
        if stray := [value for value in node.inputs if value is not None and value not in known]:
            return f"{node.name} reads {stray[0].name!r}, which no earlier node makes"
        if fault := next(filter(None, (_fault(body, known) for body in subgraphs(node))), None):
            return fault
        for value in node.outputs:
            if value.name and value.name in names:
                return f"two tensors are named {value.name!r}"
            known.add(value)
            names.add(value.name)
    missing = [value for value in graph.outputs if value not in known]
    return f"no node makes the output {missing[0].name!r}" if missing else None
