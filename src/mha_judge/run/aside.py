"""Judging some cases in a second worker, while the first goes on with the others."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import takewhile

from ..attention.answer import Tolerance
from ..cases.case import Case
from .outcome import Limits, Submission
from .process import WorkerProcess
from .supervisor import Runner
from .verdicts import Result, judge


class Aside:
    """It starts to load at once. Close it, also if it is given no cases."""

    def __init__(self, submission: Submission, limits: Limits, worker: WorkerProcess) -> None:
        self._runner, self._is_closed = Runner(submission, limits, worker=worker), False
        self._thread = ThreadPoolExecutor(1)
        self._thread.submit(self._runner.load)

    def judge(self, cases: Sequence[Case], tolerance: Tolerance) -> Future[list[Result]]:
        results = takewhile(lambda _: not self._is_closed, judge(self._runner, cases, tolerance))
        return self._thread.submit(list, results)

    def close(self) -> None:
        self._is_closed = True
        self._runner.interrupt()
        self._thread.shutdown(cancel_futures=True)
        self._runner.close()
