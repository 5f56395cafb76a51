"""The user's files: clear errors for those that are read, and outputs that appear whole or not at all."""

import functools
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any

from trtscatter.errors import UsageError

PathLike = str | os.PathLike[str]

# The files that were opened for reading since `protecting_reads` began.
_read_files: ContextVar[set[str] | None] = ContextVar("read_files", default=None)


def user_path(path: PathLike) -> Path:
    """Return the path with `~` expanded. As in a shell, `~name` stays as it is if there is no such user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111  Path.expanduser would raise


def real_path(path: Path) -> Path:
    """Resolve symbolic links. Unlike `Path.resolve`, this does not raise for a loop of links."""
    return Path(os.path.realpath(path))


def output_path(given: PathLike) -> Path:
    """Return the path of an output file, and refuse a folder, "-" or a device.

    The text is checked because `Path` drops a trailing slash. Publishing to /dev/stdout would replace that
    link.
    """
    text, path = os.fspath(given), user_path(given)
    if text.endswith(("/", os.sep, "/.")):
        raise UsageError(f"{text} is a folder; name the file to write")
    if text == "-" or path.absolute().parent in (Path("/dev"), Path("/dev/fd")):
        raise UsageError(f"{text} is not a regular file; name a file to write")
    return path


def is_utf8(path: PathLike) -> bool:
    """Return whether the path is valid UTF-8, which ONNX and onnxruntime require of a file name."""
    return not any("\ud800" <= letter <= "\udfff" for letter in os.fspath(path))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn an `OSError` from reading `path` into a `UsageError`."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from error


def first_bytes(path: Path) -> bytes:
    """Return enough of the file's start to tell its format. Raises `UsageError` for a Git LFS pointer."""
    with reading(path), path.open("rb") as file:
        head = file.read(64)
    if head.startswith(b"version https://git-lfs"):
        raise UsageError(f"{path} is a Git LFS pointer; fetch the real file with `git lfs pull`")
    return head


@contextmanager
def protecting_reads() -> Iterator[None]:
    """Let no output replace a file that Python has read meanwhile or has imported.

    This covers what no argument names: the settings file, and the modules and checkpoints that the user's
    code loads for `export`. It adds an audit hook that stays, so it is for the command line only.
    """
    _watch_opens()
    token = _read_files.set(set())
    try:
        yield
    finally:
        _read_files.reset(token)


def note_read(path: PathLike) -> None:
    """Record a file that this run reads. Needed only where native code or a child process opens it."""
    if (read := _read_files.get()) is not None:
        read.add(os.path.abspath(path))  # noqa: PTH100  runs for each file that Python opens


@functools.cache
def _watch_opens() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int) and not arguments[2] & os.O_WRONLY:
            with suppress(OSError):  # The working folder may be gone.
                note_read(os.fsdecode(arguments[0]))

    sys.addaudithook(hook)


def _refuse_input(output: Path, inputs: Iterable[PathLike] = ()) -> None:
    if not os.path.exists(output):  # noqa: PTH110  never raises
        return
    if (read := _read_files.get()) is not None:
        # An import may read only the compiled copy of a module.
        modules = [
            vars(each).get("__file__") for each in [*sys.modules.values()] if isinstance(each, ModuleType)
        ]
        inputs = [*inputs, *read, *(file for file in modules if isinstance(file, str))]
    if any(os.path.exists(source) and output.samefile(source) for source in inputs):  # noqa: PTH110
        raise UsageError(f"{output} is an input, and inputs are never changed; choose another name")


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse, before any long step, an output that cannot be written or would replace an input."""
    sources = list(inputs)
    seen: set[Path] = set()
    for output in outputs:
        if real_path(output) in seen:
            raise UsageError(f"{output} is named for two outputs")
        seen.add(real_path(output))
        if os.path.isdir(output):  # noqa: PTH112  Path.is_dir raises for a folder that cannot be entered
            raise UsageError(f"{output} is a folder; name the file to write")
        with _scratch_beside(output), _scratch_beside(real_path(output)):
            if output.exists() and not output.is_file():
                raise UsageError(f"{output} is not a regular file; name a file to write")
            _refuse_input(output, sources)


@contextmanager
def staged(output: Path) -> Iterator[Path]:
    """Yield a temporary path with the output's name. What `publish` does not move into place is removed."""
    with _scratch_beside(output) as folder:
        yield folder / output.name


def publish(draft: Path, output: Path) -> list[Path]:
    """Move a staged file and its side files into place, the file itself last."""
    side_files = sorted(path for path in draft.parent.iterdir() if path != draft)
    for folder in {output.parent, real_path(output).parent}:
        for path in side_files:
            _refuse_input(folder / path.name)
    _refuse_input(output)
    # A reader looks for side files beside the path that it opened, which may be a link or its target.
    if side_files and (behind := real_path(output).parent) != real_path(output.parent):
        with _scratch_beside(behind / output.name) as folder:
            for path in side_files:
                _put(Path(shutil.copy(path, folder)), behind / path.name)
    return [_put(path, output.parent / path.name) for path in [*side_files, draft]]


def write(output: Path, save: Callable[[Path], object]) -> list[Path]:
    """Write `output` atomically. `save` writes the file, and any side files, at the path that it is given."""
    with staged(output) as draft:
        save(draft)
        return publish(draft, output)


def _put(draft: Path, output: Path) -> Path:
    """Move `draft` over `output` as a plain write would: follow a link, and keep the file's permissions."""
    target = real_path(output)
    with _scratch_beside(target) as folder:  # A rename is atomic only within one file system.
        moved = Path(shutil.move(draft, folder / target.name))
        if target.exists():
            shutil.copymode(target, moved)
        moved.replace(target)
    return output


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a temporary folder for files that only a library reads. A full disk raises `UsageError`."""
    try:
        with tempfile.TemporaryDirectory(prefix="trtscatter-", ignore_cleanup_errors=True) as folder:
            yield Path(folder)
    except OSError as error:
        cause = error.strerror or error
        raise UsageError(f"cannot write to {tempfile.gettempdir()}: {cause}; set TMPDIR") from error


@contextmanager
def _scratch_beside(output: Path) -> Iterator[Path]:
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=output.parent, prefix=".trtscatter-") as folder:
            yield Path(folder).absolute()
    except OSError as error:
        raise UsageError(f"cannot write {output}: {error.strerror or error}") from error
