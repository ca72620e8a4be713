"""The process that runs a submission. It is sent inputs alone, and never sees an answer.

Requests arrive as pickles. Each gets the line `{}` when the submission's code starts, then a
line of JSON and the raw float64 output. Replies are never pickles, which could run code.
"""

from __future__ import annotations

import gc
import io
import json
import os
import pickle
import signal
import sys
import threading
import tracemalloc
from dataclasses import dataclass, replace
from pathlib import Path
from queue import SimpleQueue
from time import perf_counter
from typing import Any, BinaryIO

import numpy as np

from ..attention.inputs import Inputs
from . import memory, submission
from .outcome import Outcome, Verdict
from .returned import unwrap


@dataclass(frozen=True)
class Request:
    inputs: Inputs
    reload: bool = False  # run the file anew first, to clear what it kept from earlier calls
    trace: bool = False  # measure allocations, which slows the call


class Worker:
    def __init__(self, path: Path, replies: BinaryIO) -> None:
        self.path, self.replies, self.pid = path, replies, os.getpid()

    def send(self, header: dict[str, Any], payload: bytes = b"") -> None:
        if os.getpid() != self.pid:  # the submission forked, and its copy came back here
            os._exit(0)
        self.replies.write(json.dumps(header).encode() + b"\n" + payload)
        self.replies.flush()

    def reply(self, outcome: Outcome) -> None:
        payload = b"" if outcome.output is None else outcome.output.tobytes()
        self.send({**vars(outcome), "output": len(payload)}, payload)

    def load(self) -> Outcome:
        self.send({})
        try:
            self.code = compile(self.path.read_bytes(), self.path, "exec", dont_inherit=True)
            self.solution = submission.load(self.code)
            submission.check_method(self.solution)
            self.advice = submission.order_advice(self.solution)
        except BaseException as error:
            return Outcome(Verdict.CE, submission.describe(error, self.path))
        return Outcome()

    def call(self, request: Request) -> Outcome:
        memory.reset_own_peak()
        submission.EmptyInput.was_read = False
        arguments = list(request.inputs.as_lists().values())
        gc.collect(1)  # or the call would pay for the collector's first walk over its arguments
        self.send({})
        start = perf_counter()
        try:
            if request.reload:
                self.solution = submission.load(self.code)
            method = getattr(self.solution(), submission.METHOD)
            if request.trace:
                tracemalloc.start()
            start = perf_counter()
            result = method(*arguments)
            seconds = perf_counter() - start
            allocated = tracemalloc.get_traced_memory()[1] / 2**20 if request.trace else None
            tracemalloc.stop()
            peak = memory.own_peak_mib()
            outcome = unwrap(result, *request.inputs.X.shape)
            return replace(outcome, seconds=seconds, memory_mib=peak, allocated_mib=allocated)
        except BaseException as error:  # exit() and KeyboardInterrupt are the submission's too
            seconds = perf_counter() - start
            tracemalloc.stop()
            return Outcome(
                Verdict.MLE if isinstance(error, MemoryError) else Verdict.RE,
                submission.describe(error, self.path) + self.advice,
                exception=type(error).__name__,
                seconds=seconds,
                memory_mib=memory.own_peak_mib(),
            )


def _receive(stream: BinaryIO, requests: SimpleQueue[Request]) -> None:
    """Runs as a thread, so that even a hung worker ends when the judge is gone."""
    try:
        while True:
            requests.put(pickle.load(stream))
    finally:
        if sys.platform != "win32":
            os.killpg(os.getpid(), signal.SIGKILL)
        os._exit(1)


def main() -> None:
    # Move both pipes out of the way of the submission's print() and input().
    incoming, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdin = io.TextIOWrapper(io.BufferedReader(submission.EmptyInput()))
    path = Path(sys.argv.pop())
    sys.argv = [str(path)]
    sys.path.append(str(path.parent))  # last, so that a stray random.py there hides nothing
    requests: SimpleQueue[Request] = SimpleQueue()
    threading.Thread(target=_receive, args=(incoming, requests), daemon=True).start()
    np.ones((64, 64)) @ np.ones((64, 64))  # BLAS sets itself up at its first product
    worker = Worker(path, replies)
    worker.reply(worker.load())
    while True:
        worker.reply(worker.call(requests.get()))
