"""The trtexec command that builds a fixed model as `convert` would, for a machine that has only TensorRT."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import onnx_ir as ir

from trtscatter.analysis.deciding_products import deciding_products
from trtscatter.engines.profile import candidate_profiles, guessed_inputs, shape_values
from trtscatter.findings import Report
from trtscatter.ir import plugin
from trtscatter.ir.dataflow import shape_tensors
from trtscatter.ir.nodes import fed_inputs, made_values, nodes_of
from trtscatter.profiles.profile import ShapeRange
from trtscatter.runtime.plugin_library import LIBRARY, library_folder
from trtscatter.target import Target
from trtscatter.verify.request import Request

# trtexec splits a profile at every comma and strips every apostrophe, and has no way to escape either.
_UNSPELLABLE = re.compile(r"[,'\0](?:.*[,'\0])?", re.DOTALL)


def add_trtexec_command(request: Request, fixed: ir.Model, path: Path, report: Report) -> None:
    """Record the command for `fixed`, saved at `path`, if the target is standard and no error remains."""
    target = request.settings.target
    if target.is_rtx or not report.ok:
        return
    shapes = {name: s for name, s in candidate_profiles(request)[0].items() if name in fed_inputs(fixed)}
    values = _shape_tensor_values(request, fixed)
    profile = {**shapes, **values}
    spelled = {name: _spelling(name, fed_inputs(fixed), target) for name in profile}
    if lost := [name for name, spelling in spelled.items() if spelling is None]:
        report.trtexec_notes.append(
            f"there is no trtexec command, since its profile cannot name input {lost[0]!r}: "
            "rename that input, or build with `trtscatter convert`"
        )
        return

    engine = f"{path}.engine" if path.suffix == ".engine" else path.with_suffix(".engine")
    command = ["trtexec", f"--onnx={path}", f"--saveEngine={engine}", *_type_flags(fixed, target)]
    for corner in ("min", "opt", "max") if profile else ():
        items = (f"{spelled[name]}:{'x'.join(map(str, getattr(s, corner)))}" for name, s in profile.items())
        command.append(f"--{corner}Shapes={','.join(items)}")
    if deciding_products(request.analyse(request.source.model)):
        command.append("--noTF32")
    report.trtexec_notes += _guesses(request, shapes, values)
    if plugin.plugin_nodes(fixed):
        command.append(f"--dynamicPlugins={library_folder() / LIBRARY}")
        report.trtexec_notes.append(
            "`trtscatter plugin build` makes the library; on another machine, give its path there"
        )
    report.trtexec = command


def _shape_tensor_values(request: Request, fixed: ir.Model) -> dict[str, ShapeRange]:
    """Return the values of the inputs that decide a shape, which trtexec takes in place of their shapes.

    No other static input may be named: trtexec refuses a profile for a static model.
    """
    deciding, inputs = shape_tensors(fixed), fed_inputs(fixed)
    limit = request.settings.target.largest_shape_tensor
    return {
        name: values
        for name, values in shape_values(request, request.analyse(request.source.model)).items()
        if inputs.get(name) in deciding and (limit is None or len(values.opt) <= limit)
    }


def _spelling(name: str, names: Collection[str], target: Target) -> str | None:
    """Return a word by which trtexec finds this input and no other, or None. Colons need no care."""
    if (found := _UNSPELLABLE.search(name)) is None:
        return name
    before, after = name[: found.start()], name[found.end() :]
    matches = [other for other in names if other.startswith(before) and other[len(before) :].endswith(after)]
    is_exact = target.trtexec_takes_wildcards and "*" not in before and matches == [name]
    return f"{before}*{after}" if is_exact else None


def _type_flags(fixed: ir.Model, target: Target) -> Iterator[str]:
    if target.has_strong_typing:
        yield "--stronglyTyped"
        return
    tensors = [*fixed.graph.inputs, *fixed.graph.initializers.values(), *made_values(fixed)]
    casts = [node.attributes.get_int("to") for node in nodes_of(fixed, "Cast")]
    if ir.DataType.FLOAT16 in [*casts, *(value.dtype for value in tensors)]:
        # The builder needs --fp16 for such a model, and would then be free to sum in float16 anywhere.
        yield from ("--fp16", "--precisionConstraints=obey", "--layerPrecisions=*:fp32")
    if nodes_of(fixed, "QuantizeLinear", "DequantizeLinear"):
        yield "--int8"


def _guesses(request: Request, shapes: Collection[str], values: Mapping[str, ShapeRange]) -> list[str]:
    given = {*request.profile.shape_values, *request.profile.value_ranges}
    guessed = [name for name in guessed_inputs(request) if name in shapes]
    guessed += [name for name in values if name not in given]
    if not guessed:
        return []
    names = ", ".join(map(repr, guessed[:3])) + (", ..." if len(guessed) > 3 else "")
    return [f"the profile of {names} is a guess: give it with --minShapes, --optShapes and --maxShapes"]
