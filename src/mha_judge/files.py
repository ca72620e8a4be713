"""Reading users' files within a size cap, and writing files whole or not at all."""

from __future__ import annotations

import errno
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import BinaryIO

from .messages import Message, Text, UsageError

MAX_BYTES = 128 * 2**20
CHUNK_BYTES = 2**16  # Windows commits all that a read asks for, and its console refuses 32 MiB
COMMON_REASONS: dict[str, Text] = {
    os.strerror(errno.ENOENT): Message("No such file or directory"),
    os.strerror(errno.EACCES): Message("Permission denied"),
}


def read_capped(stream: BinaryIO) -> bytes:
    """All of a buffered stream, unless it is larger than the cap."""
    data = bytearray()
    while len(data) <= MAX_BYTES:
        data += (chunk := stream.read(CHUNK_BYTES))
        if len(chunk) < CHUNK_BYTES:  # one more read would wait for a second Ctrl-D
            break
    if len(data) > MAX_BYTES:
        raise UsageError("it is larger than the cap of {cap} MiB", cap=MAX_BYTES // 2**20)
    return bytes(data)


def read_text(stream: BinaryIO) -> str:
    return decoded(read_capped(stream), errors="surrogatepass")


def decoded(data: bytes, encoding: str | None = None, errors: str = "replace") -> str:
    """Users' bytes as text: in the encoding that they declare, or else as `json.loads` would."""
    return data.decode(encoding or json.detect_encoding(data), errors)


def reason_for(error: OSError) -> Text:
    reason = error.strerror or str(error)
    return COMMON_REASONS.get(reason, reason)


@contextmanager
def blaming(source: Text | os.PathLike[str]) -> Iterator[None]:
    """Put the name of the file at fault before any error raised within."""
    try:
        yield
    except UnicodeError as error:
        fault: Text = Message("the text is not UTF-8; save it as UTF-8 ({error})", error=str(error))
    except OSError as error:
        fault = reason_for(error)
    except UsageError as error:
        fault = error.text
    else:
        return
    raise UsageError("{source}: {fault}", source=source, fault=fault) from None


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A new folder, removed when the block ends. Files that Windows still holds are left."""
    folder = mkdtemp(prefix="mha-judge-")
    try:
        yield Path(folder).resolve()
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def temporary_files_in(folder: Path) -> dict[str, str]:
    """Environment variables that send a child's temporary files here: a killed one leaves them."""
    return dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(folder))


def check_writable(path: Path, force: bool) -> None:
    if path.is_dir():
        raise UsageError("{path} is a folder; give a file name", path=path)
    if os.path.lexists(path) and not force:
        raise UsageError("{path} already exists; choose another name, or add --force", path=path)


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A place to write a file or folder, which becomes `path` only if the block succeeds."""
    with blaming(Message("cannot write {path}", path=path)):
        with suppress(FileNotFoundError):
            path.stat()  # a loop of links gives an OSError here, but not in resolve()
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=target.parent, prefix=".draft-") as folder:
            draft = Path(folder, target.name)
            yield draft
            draft.replace(target)


def write_text(path: Path, text: str, force: bool = False) -> None:
    check_writable(path, force)
    with draft_of(path) as draft:
        draft.write_bytes(text.encode("utf-8", "backslashreplace"))
