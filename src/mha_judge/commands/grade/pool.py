"""Processes that each judge one file at a time. Threads would queue for the GIL in the diagnosis.

`multiprocessing` will not do: its processes import from the current folder, which may be the
class's, and the death of one stops or breaks the whole pool.
"""

from __future__ import annotations

import _thread
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path
from queue import SimpleQueue
from typing import IO, cast

from ... import kit
from ...cases.case import Case
from ...checking import Options
from ...files import scratch_folder, temporary_files_in
from ...messages import Message
from ...report.language import speaking, spoken
from ...run.process import ENVIRONMENT
from ...run.worker import own_pipes
from .folder import HandIn
from .row import Row, judged, unjudged

LAUNCH = kit.launching(__name__, "serve")
POLL_SECONDS = 0.1  # on Windows, Ctrl-C does not end a wait


def rows(
    hand_ins: Sequence[HandIn], options: Options, cases: Sequence[Case], jobs: int
) -> Generator[Row, None, None]:
    """Each row as soon as it is done. Closing the generator stops all that still runs."""
    setup = pickle.dumps((sys.argv, spoken(), options, cases), pickle.HIGHEST_PROTOCOL)
    waiting = list(reversed(hand_ins))
    graders: list[Grader] = []
    busy: dict[Future[Row], Grader] = {}
    # The graders may end with no chance to tidy up, so all their temporary files go in here.
    with scratch_folder() as scratch:
        threads = ThreadPoolExecutor(jobs)
        try:
            while waiting or busy:
                while waiting and len(busy) < jobs:
                    idle = [
                        grader
                        for grader in graders
                        if grader.is_alive and grader not in busy.values()
                    ]
                    if not idle:
                        idle.append(Grader(setup, scratch))
                        graders += idle
                    work = threads.submit(copy_context().run, idle[-1].grade, waiting.pop())
                    busy[work] = idle[-1]
                for done in wait(busy, POLL_SECONDS, FIRST_COMPLETED).done:
                    del busy[done]
                    yield done.result()
        finally:
            for grader in graders:
                with suppress(OSError):
                    grader.requests.close()  # which tells it to stop
            threads.shutdown()
            for grader in graders:
                grader.replies.close()
                grader.popen.wait()


class Grader:
    """The judge's end of one process. The options and the cases are sent to it once."""

    def __init__(self, setup: bytes, scratch: Path) -> None:
        self.popen = subprocess.Popen(
            [sys.executable, "-c", LAUNCH, kit.PACKAGE.parent],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **kit.blas_threads(1), **ENVIRONMENT, **temporary_files_in(scratch)},
            start_new_session=True,  # Ctrl-C is for the judge alone
        )
        self.requests = cast(IO[bytes], self.popen.stdin)
        self.replies = cast(IO[bytes], self.popen.stdout)
        self.is_alive, self._unsent = True, setup

    def grade(self, hand_in: HandIn) -> Row:
        try:
            self.requests.write(self._unsent)
            self._unsent = b""
            pickle.dump(hand_in, self.requests)
            self.requests.flush()
            return cast(Row, pickle.load(self.replies))
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            self.is_alive = False
            reason = Message("the process that judged it ended; judge this file alone")
            return unjudged(hand_in, reason)


def _receive(requests: IO[bytes], hand_ins: SimpleQueue[HandIn | None]) -> None:
    """Runs as a thread. When the judge hangs up, the work unwinds, which stops the submission."""
    with suppress(EOFError):
        while True:
            hand_ins.put(pickle.load(requests))
    _thread.interrupt_main()
    hand_ins.put(None)


def serve() -> None:
    requests, replies = own_pipes()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
    hand_ins: SimpleQueue[HandIn | None] = SimpleQueue()
    with suppress(KeyboardInterrupt, EOFError, BrokenPipeError, pickle.UnpicklingError):
        sys.argv, language, options, cases = pickle.load(requests)  # a report names the program
        threading.Thread(target=_receive, args=(requests, hand_ins), daemon=True).start()
        while hand_in := hand_ins.get():
            with speaking(language):
                pickle.dump(judged(hand_in, options, cases), replies)
            replies.flush()
    os._exit(0)
