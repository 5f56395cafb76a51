"""Building the engine that ships, with what the user left open chosen for this model and this machine."""

from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from trtscatter import progress
from trtscatter.analysis.deciding_products import deciding_products
from trtscatter.emit.builder import rewritten_copy
from trtscatter.engines.building import ask_builder, record_build
from trtscatter.engines.cost import largest_site
from trtscatter.options import Settings
from trtscatter.passes.half_precision import (
    half_matrix_product,
    integer_products,
    with_bfloat16_products,
)
from trtscatter.rules.engines.builds import DECIDING_PRODUCT
from trtscatter.rules.rule import Problem
from trtscatter.runtime.build import BuildResult
from trtscatter.runtime.machine import this_machine
from trtscatter.verify.stages.verifier import Verifier


def build_shipped(verifier: Verifier, engine: Path | None) -> None:
    """Run the `build` stage for the model that ships.

    The chosen settings are kept in `verifier.request`, for the engines built later to find a differing node.
    """
    _choose_tf32(verifier)
    model = as_built(verifier, verifier.model)
    result = _build_for_this_gpu(verifier, model, engine)
    record_build(verifier.request, model, result, verifier.report, is_used=engine is not None)
    if result.engine is not None and not verifier.thorough:  # `validate` reports no engine
        verifier.report.engine = replace(result.engine, largest_site=largest_site(verifier, result))


def as_built(verifier: Verifier, model: ir.Model) -> ir.Model:
    """Return the model as TensorRT is given it: with --fp16 or --bf16, a copy with 16-bit matrix products."""
    request = verifier.request
    if request.settings.bf16:
        return with_bfloat16_products(model, request.profile)
    return rewritten_copy(model, half_matrix_product, request.profile) if request.settings.fp16 else model


def _build_for_this_gpu(verifier: Verifier, model: ir.Model, engine: Path | None) -> BuildResult:
    asked, machine = verifier.request, this_machine()
    target, given = asked.settings.target, asked.settings.compute_capabilities
    cards = given or machine.default_capabilities(target)
    if machine.gpu is not None and (obstacle := machine.obstacle(target, cards)):
        progress.warn(f"the engine will not run on this machine: {obstacle}")
    verifier.request = asked.built_with(compute_capabilities=cards)
    result = ask_builder(verifier.request, model, engine)
    if cards == given or not result.builder_errors:
        return result
    # The user did not ask for this card, so if it makes the build fail, build again without it.
    verifier.request = asked
    result = ask_builder(asked, model, engine)
    if result.engine is not None:
        refusal = f"the builder refuses this model for {machine.gpu}; {machine.turing_remedy()}"
        progress.warn(f"the engine will not run on this machine: {refusal}")
        verifier.obstacle = "; and ".join(filter(None, [refusal, machine.obstacle(target)]))
    return result


def _choose_tf32(verifier: Verifier) -> None:
    request, given = verifier.request, verifier.request.settings
    analysis = request.analyse(request.source.model)
    if not (products := deciding_products(analysis)):
        return
    verifier.request = request.built_with(tf32=bool(given.tf32))
    kept = integer_products(analysis.model, analysis.facts) if given.bf16 else set()
    halved = [node for node in products if node not in kept] if given.fp16 or given.bf16 else []
    if (problem := _rounding(given, is_halved=bool(halved))) is not None:
        verifier.tell(DECIDING_PRODUCT, replace(problem, node=(halved or products)[0]))


def _rounding(given: Settings, *, is_halved: bool) -> Problem | None:
    if is_halved or given.tf32:
        half = ("--fp16", "float16") if given.fp16 else ("--bf16", "bfloat16")
        flag, format_name = half if is_halved else ("--tf32", "TF32")
        return Problem(
            "warning",
            f"a matrix product that decides an index is rounded to {format_name}",
            ("a value near the edge of a bin can land in another bin than in PyTorch",),
            help=f"leave out {flag}, or compare the engine on real inputs with --load-inputs",
        )
    if given.bf16:
        return Problem("note", "a matrix product stays in float32 under --bf16, because it computes an index")
    if given.tf32 is None:
        return Problem("note", "TF32 is off, because a matrix product decides an index")
    return None
