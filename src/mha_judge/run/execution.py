"""One run of a program or a compiler, under limits."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from math import ceil
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from ..files import decoded
from ..messages import Message, UsageError
from .outcome import Limits, Verdict
from .system import POLL_SECONDS, Child, Stopwatch

STREAM_CAP = 2**20  # bytes


class Ran(NamedTuple):
    verdict: Verdict  # AC means only that it ended well
    message: Message
    out: str
    err: str
    seconds: float
    memory_mib: float | None


def execute(
    command: Sequence[str],
    text: str,
    limits: Limits,
    *,
    folder: Path | None = None,
    environment: Mapping[str, str] | None = None,
    startup_seconds: float = 0.0,
    runtime_mib: float = 0.0,
    output_cap: int = STREAM_CAP,
) -> Ran:
    """One run on this input. Up to `startup_seconds` before its first read are not counted."""
    # Files, not pipes: neither side can block, and the position shows when it starts to read.
    with _file() as stdin, _file() as stdout, _file() as stderr:
        stdin.write(text.encode("utf-8", "replace"))
        stdin.seek(0)
        try:
            child = Child(
                command, stdin=stdin, stdout=stdout, stderr=stderr, cwd=folder, env=environment
            )
        except OSError as error:
            why = error.strerror or str(error)
            raise UsageError("cannot run {name}: {why}", name=command[0], why=why) from None
        with closing(child):
            stopwatch, verdict = Stopwatch(child), None
            seconds = free = peak = 0.0
            while verdict is None:
                status = child.wait(POLL_SECONDS)
                seconds += stopwatch.lap()
                if not stdin.tell():
                    free = min(seconds, startup_seconds)
                peak = max(peak, child.family.resident_mib(), child.family.peak_mib())
                if _size(stderr) > STREAM_CAP and status is None:  # debugging prints are no fault
                    stderr.seek(stderr.truncate(0))
                if _size(stdout) > output_cap:
                    verdict = Verdict.WA
                    message = Message("it printed far too much, and was cut off")
                elif peak > limits.memory_mib + runtime_mib:
                    verdict = Verdict.MLE
                    message = Message("memory use reached {used} MiB; the limit is {limit:g} MiB")
                    message = message.filled(used=ceil(peak), limit=limits.memory_mib)
                elif seconds - free > limits.seconds:
                    verdict = Verdict.TLE
                    message = Message(
                        "it was still running at the {limit:g} s limit", limit=limits.seconds
                    )
                elif status is not None:
                    verdict = Verdict.RE if status else Verdict.AC
                    message = child.how_it_ended()
        out = _text(stdout, 0, output_cap)
        err = _text(stderr, max(_size(stderr) - STREAM_CAP, 0), STREAM_CAP)
    return Ran(verdict, message, out, err, seconds - free, peak or None)


def _file() -> IO[bytes]:
    return TemporaryFile(buffering=0)


def _size(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def _text(file: IO[bytes], start: int, size: int) -> str:
    """That part of the file as UTF-8. Numbers are ASCII, so they survive another encoding."""
    file.seek(start)
    return decoded(file.read(size), "utf-8-sig").replace("\r\n", "\n")
