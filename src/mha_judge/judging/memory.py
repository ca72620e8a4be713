"""A process's resident memory: from /proc on Linux, from `ps` on macOS, not at all on Windows.

Address space is not capped: it counts mappings that are never used, and OpenBLAS hangs or
exits when one is refused. The judge watches real use instead.
"""

from __future__ import annotations

import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

MEASURED = sys.platform in ("linux", "darwin")


def _status_mib(pid: int | str, field: str) -> float | None:
    with suppress(OSError):  # the process may have just ended
        status = Path(f"/proc/{pid}/status").read_bytes()
        if found := re.search(field.encode() + rb":\s*(\d+)", status):
            return int(found[1]) / 1024
    return None


def resident_mib(pid: int) -> float | None:
    if sys.platform == "darwin":
        kib = subprocess.run(["ps", "-o", "rss=", "-p", str(pid)], capture_output=True).stdout
        return int(kib) / 1024 if kib.strip() else None
    return _status_mib(pid, "VmRSS")


def reset_own_peak() -> None:
    with suppress(OSError):  # Linux only; elsewhere the peak stands since the worker started
        Path("/proc/self/clear_refs").write_bytes(b"5")


def own_peak_mib() -> float | None:
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return _status_mib("self", "VmHWM")  # on Linux, ru_maxrss would include the parent's peak
