"""The builder's timing cache: a file that builds share, so that each tactic is timed only once."""

from pathlib import Path
from typing import Any

from trtscatter import files, progress
from trtscatter.errors import UsageError


class TimingCache:
    def __init__(self, path: Path, builder: Any) -> None:
        """Read the file, if it exists. One that this TensorRT or this GPU cannot use is left as it is."""
        self._path, self._config = path, builder.create_builder_config()
        self._cache = self._config.create_timing_cache(self._stored())
        if self._cache is not None and not self._config.set_timing_cache(self._cache, False):
            self._cache = None
        if self._cache is None:
            progress.warn(f"{path} is damaged, or for another GPU or TensorRT: delete it to start a new one")

    def attach(self, config: Any) -> None:
        if self._cache is not None:
            config.set_timing_cache(self._cache, False)

    def save(self) -> None:
        """Replace the file in one step, keeping what other builds have added since it was read."""
        if self._cache is None:
            return
        stored = self._stored()
        if stored and (newer := self._config.create_timing_cache(stored)) is not None:
            self._cache.combine(newer, False)
        # TensorRT-RTX times nothing and always gives an empty cache, which must not replace a full one.
        if len(merged := bytes(self._cache.serialize())) > len(stored):
            files.write(self._path, lambda draft: draft.write_bytes(merged))

    def _stored(self) -> bytes:
        with files.reading(self._path):
            content = self._path.read_bytes() if self._path.exists() else b""
        # TensorRT-RTX takes any bytes for a cache.
        if content and content[1:4] != b"trt":
            raise UsageError(f"{self._path} is not a timing cache, and is not overwritten; name another file")
        return content
