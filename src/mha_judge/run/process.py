"""The judge's end of a worker. It imports no NumPy, so that the two can load at the same time."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from dataclasses import is_dataclass
from enum import Enum
from queue import Queue
from tempfile import TemporaryFile
from typing import IO, Any, cast

from .. import kit
from ..files import decoded, scratch_folder, temporary_files_in
from ..messages import Message
from .system import Child

PRINT_CAP = 2000  # bytes kept of what one call prints
LAUNCH = kit.launching(f"{__package__}.worker", "main")
ENVIRONMENT = {"PYTHONIOENCODING": "utf-8:replace", "PYTHONSAFEPATH": ""}


class DataUnpickler(pickle.Unpickler):
    """It builds arrays and the judge's own records, and runs nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        found = getattr(sys.modules.get(module), name, None)
        is_record = isinstance(found, type) and (
            is_dataclass(found) or issubclass(found, (tuple, Enum))
        )
        is_array = name in ("_reconstruct", "_frombuffer", "ndarray", "dtype", "scalar")
        allowed = {"mha_judge": is_record, "numpy": is_array, "builtins": found is slice}
        if allowed.get(module.partition(".")[0]):
            return found
        raise pickle.UnpicklingError(name)


class WorkerProcess:
    """The judge's end of one worker: its pipes, what it prints, and its end."""

    def __init__(self, threads: int = 1) -> None:
        # A file, not a pipe: a flood never blocks, and all of it is there when the reply comes.
        self._printed = TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        folder = os.getcwd()  # if that is gone, the fault is not the submission's
        # It is made here, since a worker that is killed cleans nothing up.
        self._cleanup = ExitStack()
        scratch = self._cleanup.enter_context(scratch_folder())
        settings = {**kit.blas_threads(threads), **temporary_files_in(scratch), **ENVIRONMENT}
        self.child = Child(
            [sys.executable, "-u", "-c", LAUNCH, str(kit.PACKAGE.parent), str(scratch)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._printed,
            cwd=folder,
            env={**os.environ, **settings},
        )
        self._requests = cast(IO[bytes], self.child.stdin)
        # Not SimpleQueue, whose `get` can overlook its timeout on older Pythons.
        self.events: Queue[object] = Queue()
        threading.Thread(target=self._listen, args=(self.child.stdout,), daemon=True).start()

    def _listen(self, replies: IO[bytes]) -> None:
        with replies, suppress(Exception):  # it ended, or the submission wrote into its pipe
            while True:
                self.events.put(DataUnpickler(replies).load())
        self.events.put(EOFError())

    def send(self, request: object) -> None:
        with suppress(OSError):  # a dead worker is reported through `events`
            pickle.dump(request, self._requests, pickle.HIGHEST_PROTOCOL)
            self._requests.flush()

    def trim_printed(self) -> None:
        """Keep a flood from filling the disk."""
        if os.fstat(self._printed.fileno()).st_size > PRINT_CAP + 1:
            self._printed.seek(self._printed.truncate(PRINT_CAP + 1))

    def take_printed(self) -> str:
        self._printed.seek(0)
        data = self._printed.read(PRINT_CAP + 1)
        self._printed.seek(self._printed.truncate(0))
        return decoded(data[:PRINT_CAP], "utf-8") + ("…" if data[PRINT_CAP:] else "")

    def how_it_ended(self) -> Message:
        if self.child.wait(5) is None:
            return Message("the submission closed or wrote into the judge's own pipe")
        return Message("{ending} before it gave an answer", ending=self.child.how_it_ended())

    def close(self) -> None:
        self.child.close()
        self._printed.close()
        self._cleanup.close()
