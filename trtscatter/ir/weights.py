"""Weights that are stored in files beside the model."""

import os
from collections.abc import Iterator
from pathlib import Path

import onnx_ir as ir

from trtscatter.errors import UsageError
from trtscatter.files import first_bytes, real_path
from trtscatter.ir.nodes import nodes_in, subgraphs

# Larger constants are neither folded nor read just to learn their range.
MAX_CONSTANT = 1 << 22


def external_tensors(model: ir.Model) -> Iterator[ir.ExternalTensor]:
    graphs, found = [model.graph], list[object]()
    for graph in graphs:
        found += [value.const_value for value in graph.initializers.values()]
        for node in graph:
            found += [each.value for each in node.attributes.data.values()]
            graphs += subgraphs(node)
    return (tensor for tensor in found if isinstance(tensor, ir.ExternalTensor))


def locate_weights(model: ir.Model, path: Path) -> None:
    """Tell the tensors of the model that was read from `path` where their files are."""
    attributes = (
        a for body in model.functions.values() for n in nodes_in(body) for a in n.attributes.values()
    )
    if any(isinstance(each.value, ir.ExternalTensor) for each in attributes):
        raise UsageError(
            f"{path} keeps a constant of a local function in an external file, which cannot be copied; "
            "save it again with convert_attribute=False"
        )
    folder, store = path.absolute().parent, path.resolve().parent
    ir.external_data.set_base_dir(model.graph, folder)
    real = {location: real_path(folder / location) for location in _locations(model)}
    # A Hugging Face cache holds the model and its weights as links into one folder.
    if not path.is_symlink() or any(target.parent != store for target in real.values()):
        return

    def moved(old: ir.ExternalTensor) -> ir.ExternalTensor:
        name = real[Path(old.location)].name
        return ir.ExternalTensor(
            name, old.offset, old.length, old.dtype, shape=old.shape, name=old.name, base_dir=store
        )

    for graph in model.graphs():
        for value in graph.initializers.values():
            if isinstance(value.const_value, ir.ExternalTensor):
                value.const_value = moved(value.const_value)


def weight_files(model: ir.Model) -> tuple[Path, ...]:
    """Return the model's weight files, after checking that each exists, is complete and is safe to read."""
    _locations(model)
    needed: dict[tuple[Path, Path], int] = {}
    for tensor in external_tensors(model):
        place = Path(tensor.base_dir), Path(tensor.location)
        needed[place] = max(needed.get(place, 0), (tensor.offset or 0) + tensor.nbytes)
    for (folder, location), size in needed.items():
        _check_file(folder, folder / location, size)
    return tuple(folder / location for folder, location in needed)


def _locations(model: ir.Model) -> set[Path]:
    locations = {Path(tensor.location) for tensor in external_tensors(model)}
    for location in locations:
        if location.is_absolute() or ".." in location.parts or "\0" in str(location):
            raise UsageError(
                f"the model's weights are at {str(location)!r}, outside the model's folder; "
                "such a path is never read"
            )
    return locations


def _check_file(folder: Path, path: Path, size: int) -> None:
    if not real_path(path).is_relative_to(real_path(folder)):
        raise UsageError(f"{path} is a link to a file outside the model's folder; put a copy in its place")
    if not os.path.lexists(real_path(path)):
        raise UsageError(f"the model's external weights are missing: expected {path}")
    first_bytes(path)  # refuses a Git LFS pointer
    status = path.stat()
    if status.st_size < size:
        raise UsageError(f"the weights file {path} is cut short: it has {status.st_size} of {size} bytes")
    if status.st_nlink > 1:
        raise UsageError(f"{path} is a hard link, which ONNX refuses to read; put a copy in its place")
