"""Which outputs --pad-outputs would pad, found without fixing the model."""

from dataclasses import replace
from functools import partial

from trtscatter.analysis.analysis import Analysis
from trtscatter.ir.upgrade import OLDEST_OPSET
from trtscatter.options import Settings
from trtscatter.passes.base import Pass, WorkingCopy
from trtscatter.passes.early_returns import open_early_returns, working_branches
from trtscatter.passes.manager import run_pass
from trtscatter.passes.opset import raise_opset
from trtscatter.passes.padding import removal
from trtscatter.passes.replacement import replacements


def padded_axes(analysis: Analysis, settings: Settings) -> dict[str, tuple[int, ...]]:
    """Return, by output, the axes whose length depends on the data and that padding can bound."""
    settings, model = replace(settings, pad_outputs=True), analysis.model
    copy = WorkingCopy(model, model, settings, analysis.profile, has_asked_nodes=True)
    steps: list[Pass] = [open_early_returns] if working_branches(analysis, settings) else []
    steps += [each for each in replacements() if each.selects and copy.holds_any(each.operators)]
    if steps:
        copy.model = model.clone()
        run_pass(partial(raise_opset, version=OLDEST_OPSET), copy)
        for step in steps:
            run_pass(step, copy)
        analysis = copy.analysis
    plan = removal.match(analysis, settings)
    return {output.name: output.axes for output in plan.outputs} if plan else {}
