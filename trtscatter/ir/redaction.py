"""Removing absolute paths and source text from a model before it is written."""

import functools
import os
import re
from collections.abc import Collection, Iterator
from typing import Any

import onnx

from trtscatter.ir.source_lines import STACK_TRACE, relative_name, users_frame

_ROOT = r"(?:/(?!/)|[A-Za-z]:[\\/]+|\\\\+(?=\w+\\+\w+\\))"
# Between quotes a path may hold spaces. What follows "name:" or "//" is part of a URL.
_PATH = re.compile(
    rf"""(?<=["']){_ROOT}[^"'\n,;]*[^"'\n,;\\](?=\\?["'])"""
    rf"""|(?:file://|(?<![^\s"'`=(\[,;:])){_ROOT}[^\s"'`()\[\],;]*[^\s"'`()\[\],;\\]"""
)
_FILE_NAME = re.compile(r"\.[A-Za-z]\w{0,10}(:\d+)?$")
# What TorchScript's exporter appends to an operator to name a node or its result.
_NUMBERING = re.compile(r"(_\d+)?(_output_\d+)?$")
_USUAL_ROOTS = {
    *("Users", "Volumes", "app", "beegfs", "ceph", "cluster", "content", "data", "dbfs", "efs", "fsx"),
    *("gpfs", "home", "kaggle", "lustre", "media", "mnt", "nas", "nfs", "opt", "private", "project"),
    *("projects", "raid", "root", "scratch", "srv", "storage", "tmp", "usr", "var", "work", "workspace"),
}
# The fields that lead to a doc string or to metadata.
_HOLDERS = {
    onnx.ModelProto: ("graph", "functions"),
    onnx.GraphProto: ("node", "initializer", "input", "output", "value_info"),
    onnx.FunctionProto: ("node", "attribute_proto", "value_info"),
    onnx.NodeProto: ("attribute",),
    onnx.AttributeProto: ("t", "g", "tensors", "graphs"),
}


def redact(model: onnx.ModelProto) -> None:
    """Cut each stack trace down to one relative file name and a line, and make other paths relative.

    This covers the doc strings and the metadata of every part of the model.
    """
    parts = list(_parts(model))
    nodes = [part for part in parts if isinstance(part, onnx.NodeProto)]
    names = {name for node in nodes for name in (node.name, *node.input, *node.output)}
    scopes = {f"/{name.split('/')[1]}" for name in names if isinstance(name, str) and name.startswith("/")}
    redacted = functools.cache(lambda text: _redacted(text, names, scopes))
    if model.graph.name:  # Some converters name the graph after the file that they read.
        model.graph.name = redacted(model.graph.name)
    for part in parts:
        if part.doc_string:
            part.doc_string = redacted(part.doc_string)
        for entry in getattr(part, "metadata_props", ()):
            text = redacted(entry.value)
            entry.value = "" if entry.key == STACK_TRACE and not text.startswith('File "') else text


def _parts(part: Any) -> Iterator[Any]:
    yield part
    for field in _HOLDERS.get(type(part), ()):
        held = getattr(part, field)
        for inner in held if hasattr(held, "extend") else [held] * part.HasField(field):
            yield from _parts(inner)


def _redacted(text: str | bytes, names: Collection[str], scopes: Collection[str]) -> str:
    if isinstance(text, bytes):  # Protobuf's form of a string that is not UTF-8.
        text = text.decode(errors="replace")
    if (frame := users_frame(text)) is not None:
        return f'File "{relative_name(frame.file)}", line {frame.line}'

    def shortened(found: re.Match[str]) -> str:
        path = found[0].removeprefix("file://")
        return relative_name(path) if path not in names and _is_path(path, scopes) else found[0]

    return _PATH.sub(shortened, text)


def _is_path(text: str, scopes: Collection[str]) -> bool:
    """Tell a path from other text that starts with a slash, such as the node name /encoder/Gather.

    `scopes` holds the first part of each such name in the model.
    """
    if not text.startswith("/"):
        return True
    root, _, rest = text[1:].partition("/")
    is_folder = root in _USUAL_ROOTS or os.path.isdir(f"/{root}")  # noqa: PTH112  never raises
    if rest and (is_folder or _FILE_NAME.search(rest) is not None):
        return True
    # Under an unknown root, it takes two more parts to tell a folder from a route such as /v1/predict.
    last = _NUMBERING.sub("", rest.rpartition("/")[2])
    return "/" in rest.strip("/") and f"/{root}" not in scopes and not (last and onnx.defs.has(last))
