"""Cutting the node that differs out of a model, with its inputs, for a bug report."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from trtscatter import files
from trtscatter.ir.redaction import redact
from trtscatter.ir.weights import external_tensors
from trtscatter.runtime.corrections import without_own_nodes
from trtscatter.verify.cutting import upstream
from trtscatter.verify.inputs.data_files import inputs_json, outputs_json, write_text
from trtscatter.verify.inputs.samples import Sample
from trtscatter.verify.judge import Judge
from trtscatter.verify.probing import probe


def repro_files(folder: files.PathLike | None) -> list[Path]:
    names = ("model.onnx", "fixed.onnx", "inputs.json", "outputs.json")
    return [] if folder is None else [files.user_path(folder) / name for name in names]


def save_repro(folder: Path, reference: Judge, candidate: Judge, name: str, sample: Sample) -> list[Path]:
    """Write the subgraph that computes `name` in each model, its inputs, and the reference's result."""
    shared = {
        shared
        for shared, value in reference.values.items()
        if shared in candidate.values and reference.analysis.facts[value].tensor is None
    } - {name}
    judges = {"model.onnx": reference}
    if candidate.analysis.model is not reference.analysis.model:
        judges["fixed.onnx"] = candidate
    available = probe(reference, [name, *_border(judges, name, shared)], sample)
    border = _border(judges, name, shared & available.keys())
    inputs = {each: np.asarray(available[each]) for each in border if each in available}
    outputs = {name: np.asarray(available[name])}
    written = []
    for file_name, judge in judges.items():
        piece = _cut(without_own_nodes(judge.analysis.model), inputs, outputs)
        written += files.write(folder / file_name, partial(onnx.save, piece))
    written += write_text(folder / "inputs.json", inputs_json([inputs]))
    return written + write_text(folder / "outputs.json", outputs_json([outputs], "reference"))


def _border(judges: Mapping[str, Judge], name: str, shared: set[str]) -> list[str]:
    """Return the names of the nearest tensors upstream of `name` that both models have."""
    found = set()
    for judge in judges.values():
        for value in upstream([judge.values[name]], lambda value: value.name not in shared):
            if value.name in shared or (value.is_graph_input() and value.const_value is None):
                found.add(value.name or "")
    return sorted(found)


def _cut(
    model: ir.Model, inputs: Mapping[str, np.ndarray], outputs: Mapping[str, np.ndarray]
) -> onnx.ModelProto:
    import onnx_graphsurgeon as gs

    # External weights stay on disk until it is known which of them the piece needs.
    graph = gs.import_onnx(ir.to_proto(model))
    tensors = graph.tensors()

    def declared(name: str, array: np.ndarray, shape: object) -> gs.Variable:
        tensor = tensors.get(name) or gs.Variable(name)
        tensor.dtype, tensor.shape = onnx.helper.np_dtype_to_tensor_dtype(array.dtype), shape
        return tensor

    graph.inputs = [declared(name, array, list(array.shape)) for name, array in inputs.items()]
    graph.outputs = [declared(name, array, list(array.shape)) for name, array in outputs.items()]
    for tensor in graph.inputs:
        tensor.inputs.clear()
    piece = gs.export_onnx(graph.cleanup(), do_type_check=False)
    piece.ir_version = model.ir_version
    del piece.graph.value_info[:]
    # graphsurgeon drops the metadata, which holds the source line and tells a mean from an overwrite.
    metadata = {node.name: node.metadata_props for node in model.graph if node.name}
    for node in piece.graph.node:
        onnx.helper.set_metadata_props(node, metadata.get(node.name, {}))
    redact(piece)
    if (tensor := next(external_tensors(model), None)) is not None:
        onnx.load_external_data_for_model(piece, str(tensor.base_dir))
    return piece
