"""Where in the user's PyTorch code a node came from."""

import re

import onnx_ir as ir

from trtscatter.findings import SourceLine

_DYNAMO_FRAME = re.compile(
    r'File "(?P<file>[^"]+)", line (?P<line>\d+), in [^\n]*(?:\n +(?!File ")(?P<code>[^\n]*))?'
)
_TORCHSCRIPT_FRAME = re.compile(r"^(?P<file>[^\n]+?)\((?P<line>\d+)\): \S+$", re.MULTILINE)
# A user's own folder may be called torch too.
_IN_TORCH = re.compile(r"-packages[/\\]torch[/\\]|[/\\]torch[/\\](_|nn[/\\]|fx[/\\]|jit[/\\]|functional\.py)")


def source_line(node: ir.Node) -> SourceLine | None:
    """The innermost frame outside PyTorch itself."""
    frames = list(_DYNAMO_FRAME.finditer(node.metadata_props.get("pkg.torch.onnx.stack_trace", "")))[::-1]
    frames = frames or list(_TORCHSCRIPT_FRAME.finditer(node.doc_string or ""))
    if not frames:
        return None
    frame = next((frame for frame in frames if not _IN_TORCH.search(frame["file"])), frames[0])
    code = frame.groupdict().get("code") or ""
    return SourceLine(file=frame["file"], line=int(frame["line"]), code=code.strip())


def scope(node: ir.Node) -> str:
    """The module that the node ran in. TorchScript's exporter puts that in the node's name."""
    # dynamo writes "name: type" for the root, for each module below it, and for the operation.
    modules = re.findall(r"(?:^|/)([^/:]*): ", node.metadata_props.get("namespace", ""))
    return modules[-2] if len(modules) > 1 else ""
