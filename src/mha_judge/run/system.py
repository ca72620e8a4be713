"""Processes under limits, on any system: what they use, how they ended, and their end.

The system is chosen here. Its file gives `own_peak_mib`, `reset_own_peak`, and a `Family`, which
reaps and kills a process with its descendants. At each poll it tells their `resident_mib`, the
`peak_mib` of any one, and their `queued_seconds`: the time so far spent waiting for a core.

Address space is not capped: it counts mappings that are never used, and OpenBLAS hangs or
exits when one is refused. The judge watches real use instead.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

from ..messages import Message

if sys.platform == "win32":
    from . import windows as native
elif sys.platform == "darwin":
    from . import macos as native
else:
    from . import linux as native

own_peak_mib, reset_own_peak = native.own_peak_mib, native.reset_own_peak

POLL_SECONDS = 0.01
STALL_SECONDS = 0.1  # a longer gap between laps is the judge's own pause, as after Ctrl-Z
LEAST_SHARE = 0.1  # of the clock's time always counts, or a hang could hide among its own threads
WINDOWS_CRASHES = {
    0xC0000005: Message("access violation"),
    0xC0000017: Message("out of memory"),
    0xC000001D: Message("illegal instruction"),
    0xC0000094: Message("integer division by zero"),
    0xC00000FD: Message("stack overflow"),
    0xC0000135: Message("a DLL was not found"),
    0xC000013A: Message("interrupted"),
    0xC0000374: Message("heap corruption"),
    0xC0000409: Message("abort, or a buffer overrun"),
}


def cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Child:
    """A process, started as by `subprocess.Popen`. Closing it also ends its descendants."""

    def __init__(self, command: Sequence[str] | str, **options: Any) -> None:
        self._popen = subprocess.Popen(command, **options, **native.Family.OPTIONS)
        self.stdin, self.stdout = self._popen.stdin, self._popen.stdout
        self.family = native.Family(self._popen)
        self._ended = threading.Event()
        threading.Thread(target=self._reap, daemon=True).start()

    def _reap(self) -> None:
        try:
            self.family.reap()
        finally:
            self._ended.set()

    def wait(self, seconds: float = 0.0) -> int | None:
        """Its exit status, as soon as it ends. None if it still runs after this long."""
        return self._popen.returncode if self._ended.wait(seconds) else None

    def memory_mib(self) -> float | None:
        """Resident memory now, with that of its descendants. None once they have ended."""
        return self.family.resident_mib() or None

    def how_it_ended(self) -> Message:
        """Its exit status, or the crash by name. Only for a process that has ended."""
        status = self._popen.returncode
        if status < 0:
            killed = Message("the process was killed by signal {number} ({name})")
            return killed.filled(number=-status, name=signal.strsignal(-status))
        if status >= 0x80000000:
            name = WINDOWS_CRASHES.get(status, Message("a Windows exception"))
            crashed = Message("the process crashed with status 0x{status:08X} ({name})")
            return crashed.filled(status=status, name=name)
        return Message("the process exited with status {status}", status=status)

    def close(self) -> None:
        self.family.kill()
        self._ended.wait()
        if self.stdin:
            with suppress(OSError):
                self.stdin.close()


class Stopwatch:
    """The time that counts against a child: not its wait for a core, nor the judge's own pauses."""

    def __init__(self, child: Child) -> None:
        self._child, self._lapped, self._clock, self._counted = child, monotonic(), 0.0, 0.0
        self._queued_before, self._queued = child.family.queued_seconds(), 0.0

    def lap(self, looking: bool = True) -> float:
        """The seconds since the last lap. A wait that is not looked up now comes off later laps."""
        now, before = monotonic(), self._counted
        self._lapped, self._clock = now, self._clock + min(now - self._lapped, STALL_SECONDS)
        if looking:
            self._queued = self._child.family.queued_seconds() - self._queued_before
        self._counted = max(self._clock - self._queued, self._clock * LEAST_SHARE, before)
        return self._counted - before

    def without_waiting(self, seconds: float) -> float:
        """What counts of a time that the child has measured itself."""
        self.lap()
        return max(seconds - self._queued, seconds * LEAST_SHARE)
