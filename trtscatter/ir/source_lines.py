"""Where in the user's PyTorch code a node came from."""

import linecache
import os
import re
import sys
from dataclasses import replace
from pathlib import Path, PurePosixPath, PureWindowsPath

import onnx_ir as ir

from trtscatter.findings import SourceLine

# In a node's metadata: the dynamo exporter's stack trace. TorchScript's exporter uses the doc string.
STACK_TRACE = "pkg.torch.onnx.stack_trace"

# Python's own format, outermost frame first. A scripted module's frames have no "in function".
_PYTHON_FRAME = re.compile(
    r'File "(?P<file>[^"\n]+)", line (?P<line>\d{1,9})'
    r'(?:, in [^\n]*(?:\n +(?! |File ")(?P<code>[^\n]*))?)?'
)
# A traced module's format, innermost frame first.
_TORCHSCRIPT_FRAME = re.compile(r"^(?P<file>[^\n]+?(?:\.py|>))\((?P<line>\d{1,9})\): \S+$", re.MULTILINE)
# A user's own folder may be called torch too.
_IN_TORCH = re.compile(
    r"-packages[/\\]torch[/\\]|(^|[/\\])torch[/\\](_|nn[/\\]|fx[/\\]|jit[/\\]|functional\.py)"
)
_PACKAGES = re.compile(r".*/(?:site|dist)-packages/")


def source_line(node: ir.Node) -> SourceLine | None:
    """Return the line that made the node, with a relative file name, which may be stored in a model."""
    found = recorded_source_line(node)
    return found and replace(found, file=relative_name(found.file))


def recorded_source_line(node: ir.Node) -> SourceLine | None:
    """Return the line that made the node, with the file name as the model spells it, for a report."""
    found = users_frame(node.metadata_props.get(STACK_TRACE, "")) or users_frame(node.doc_string or "")
    return found and replace(found, code=found.code or _read_code(found))


def users_frame(trace: str) -> SourceLine | None:
    """Return the innermost frame of a stack trace that lies outside PyTorch itself."""
    frames = list(_PYTHON_FRAME.finditer(trace))[::-1] or list(_TORCHSCRIPT_FRAME.finditer(trace))
    if not frames:
        return None
    frame = next((frame for frame in frames if not _IN_TORCH.search(frame["file"])), frames[0])
    code = frame.groupdict().get("code") or ""
    return SourceLine(file=frame["file"], line=int(frame["line"]), code=code.strip())


def relative_name(file: str) -> str:
    """Name a file without the folders of the machine that it is on.

    The name starts below site-packages, the working folder or a folder of `sys.path`. A file that lies in
    none of them keeps only its last part.
    """
    if not PureWindowsPath(file).anchor and not file.startswith(".."):
        return file
    path = PurePosixPath(file.replace("\\", "/"))
    if in_packages := _PACKAGES.match(str(path)):
        return str(path)[in_packages.end() :]
    for folder in (Path.cwd(), *map(Path, sorted(map(str, sys.path), key=len, reverse=True))):
        if folder != folder.parent and folder.is_absolute() and path.is_relative_to(folder.as_posix()):
            return str(path.relative_to(folder.as_posix()))
    return path.name


def _read_code(place: SourceLine) -> str:
    """Read the line from its file. A model may name any file, so only importable Python files are read."""
    name = relative_name(place.file)
    if not name.endswith(".py") or ".." in PureWindowsPath(name).parts:
        return ""
    for folder in (os.curdir, *sys.path):
        path = Path(folder, name).absolute()
        if os.path.isfile(path) and place.file in (name, str(path)):  # noqa: PTH113  never raises
            linecache.checkcache(str(path))
            return linecache.getline(str(path), place.line).strip()
    return ""


def scope(node: ir.Node) -> str:
    """Return the name of the module that the node ran in, or "".

    Only dynamo's metadata is read. TorchScript's exporter already puts the module in the node's name.
    """
    # dynamo writes "name: type" for the root, for each module below it, and for the operation.
    modules = re.findall(r"(?:^|/)([^/:]*): ", node.metadata_props.get("namespace", ""))
    return modules[-2] if len(modules) > 1 else ""
