"""How a manifest travels with an engine: as the network's name, which TensorRT stores and gives back.

The file stays a plain engine, which any program loads. A name has room for 4,095 bytes; a larger manifest
goes into a file beside the engine, which the name identifies by its hash.
"""

import base64
import hashlib
import zlib
from pathlib import Path
from typing import NamedTuple

from trtscatter.calling.manifest import Manifest
from trtscatter.errors import UsageError
from trtscatter.files import reading, real_path

# The name is "trtscatter:1:HASH:MANIFEST", with the manifest's JSON through zlib and base85. HASH is empty
# unless there is a side file. MANIFEST is then empty too, or lacks only the texts of errors.
_MAKER, _VERSION = "trtscatter", "1"
_MOST_BYTES = 4095
SUFFIX = ".trtscatter"


class EngineLabel(NamedTuple):
    network_name: str
    # The content of the side file, if one is needed.
    overflow: bytes | None = None


def label_for(manifest: Manifest) -> EngineLabel:
    if len(name := _name("", manifest)) <= _MOST_BYTES:
        return EngineLabel(name)
    whole = manifest.encoded().encode()
    if len(name := _name(_digest(whole), manifest.without_texts())) <= _MOST_BYTES:
        return EngineLabel(name, whole)
    return EngineLabel(_name(_digest(whole), None), whole)


def side_file(engine: Path) -> Path:
    return engine.with_name(engine.name + SUFFIX)


def read_label(network_name: str, engine: Path) -> Manifest | None:
    """Return the manifest of an engine, or None if it has none: trtexec or an earlier release built it."""
    maker, *parts = network_name.split(":", 3)
    if maker != _MAKER or len(parts) != 3:
        return None
    version, digest, packed = parts
    if version != _VERSION:
        raise UsageError(f"{engine} was built by a later trtscatter: upgrade to load it")
    if digest and (whole := _overflow(engine, digest)) is not None:
        return Manifest.decoded(whole.decode())
    if not packed:
        raise UsageError(
            f"{engine} needs the file *{SUFFIX} that convert wrote with it, which holds its first state: "
            "copy that beside the engine, or give the fixed model as onnx="
        )
    try:
        return Manifest.decoded(zlib.decompress(base64.b85decode(packed)).decode())
    except (ValueError, zlib.error):
        raise UsageError(f"the description in {engine} is damaged: convert the model again") from None


def _name(digest: str, manifest: Manifest | None) -> str:
    packed = b"" if manifest is None else base64.b85encode(zlib.compress(manifest.encoded().encode()))
    return ":".join([_MAKER, _VERSION, digest, packed.decode()])


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _overflow(engine: Path, digest: str) -> bytes | None:
    """Find the side file by its content, so that either file may be renamed and a stale one is never used."""
    folders = dict.fromkeys([engine.parent, real_path(engine).parent])
    for path in [side_file(engine), *(each for folder in folders for each in folder.glob(f"*{SUFFIX}"))]:
        with reading(path):
            if path.is_file() and _digest(content := path.read_bytes()) == digest:
                return content
    return None
