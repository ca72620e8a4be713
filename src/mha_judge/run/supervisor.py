"""Calls to one submission, under limits. A worker serves until it crashes or breaks a limit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from math import ceil
from pathlib import Path
from queue import Empty
from typing import Any

from ..attention.problem import Problem
from ..messages import Message, UsageError, lines
from .outcome import BaseRunner, Limits, Outcome, Submission, Verdict
from .process import WorkerProcess
from .system import POLL_SECONDS, Stopwatch
from .worker import Call, Check, Doing, Experiment, Phase, Reply, Request

LOAD_SECONDS = 10.0
SETUP_SECONDS = 60.0  # for the judge's own work in the worker, and for importing libraries
LIBRARY_MIB = 4096.0  # the most that is let off for libraries; PyTorch for CUDA can pass 512
LISTED_BYTES = 40  # a number in an array, and again as a float in a list
STILL_AT_WORK = {
    Doing.PREPARING: Message("it was still preparing at the {limit:g} s limit"),
    Doing.IMPORTING: Message("it was still importing at the {limit:g} s limit"),
}


class Runner(BaseRunner):
    def __init__(
        self,
        path: Path | Submission,
        limits: Limits,
        threads: int = 1,
        worker: WorkerProcess | None = None,
    ) -> None:
        submission = Submission(path) if isinstance(path, Path) else path
        self.path, self.limits, self._threads = submission.target, limits, threads
        self._worker = worker
        self._phase = Phase()  # the last that the worker announced
        # It starts now, so that Python and NumPy load while the caller prepares its problems.
        self.switch(submission)

    def switch(self, submission: Submission) -> None:
        """Load this in place of what the worker holds. The libraries that it imported stay."""
        self.submission = replace(submission, target=self.path.resolve())
        self._worker = self._worker or WorkerProcess(self._threads)
        self._loading: Outcome | None = None

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None

    def interrupt(self) -> None:
        """From another thread: end the call that is under way, as if it had crashed."""
        if worker := self._worker:
            worker.child.family.kill()

    def load(self) -> Outcome:
        if self._loading and (self._worker or self._loading.verdict is not Verdict.AC):
            return self._loading
        self._worker, self._loading = self._worker or WorkerProcess(self._threads), None
        outcome = self._outcome(self.submission, max(LOAD_SECONDS, self.limits.seconds))
        self._loading = outcome  # only now is it known whether its libraries count
        if outcome.verdict is Verdict.AC and (excess := self._excess(outcome.memory_mib)):
            outcome = replace(outcome, verdict=Verdict.MLE, message=excess)
        if outcome.verdict is not Verdict.AC:
            self.close()
        if outcome.verdict not in (Verdict.AC, Verdict.CE) and not outcome.found:
            verdict: Verdict = outcome.verdict
            message = Message("on a tiny first input, {fault}")
            if self._phase.doing is not Doing.TRYING:
                message = Message("while the file was loading, {fault}")
                verdict = Verdict.MLE if verdict is Verdict.MLE else Verdict.CE
            outcome = replace(
                outcome, verdict=verdict, message=message.filled(fault=outcome.message)
            )
        self._loading = outcome
        return outcome

    def examine(self, seconds: float, function: Callable[..., Any], *arguments: Any) -> Any:
        """What `function(loaded, *arguments)` gives in the worker. None if it did not end well."""
        self.load()
        return self._ask(Experiment(function, arguments), seconds).found if self._worker else None

    def check(self, name: str) -> Outcome:
        loading = self.load()
        seconds = max(LOAD_SECONDS, self.limits.seconds)
        return self._outcome(Check(name), seconds) if self._worker else loading

    def call(self, problem: Problem, *, reload: bool = False, trace: bool = False) -> Outcome:
        loading = self.load()
        if not self._worker:
            return loading
        # The worker times the call alone. The extra here is for packing up and for a busy machine.
        packing = 0.3 + 2e-7 * problem.d_model**2 + 1e-6 * problem.X.size
        outcome = self._outcome(Call(problem, reload, trace), self.limits.seconds, packing)
        if outcome.verdict in (Verdict.AC, Verdict.WA):
            if excess := self._excess(outcome.memory_mib):
                outcome = replace(outcome, verdict=Verdict.MLE, message=excess)
            elif outcome.seconds > self.limits.seconds:
                message = Message("it took {seconds:.3g} s; the limit is {limit:g} s")
                message = message.filled(seconds=outcome.seconds, limit=self.limits.seconds)
                outcome = replace(outcome, verdict=Verdict.TLE, message=message)
        if outcome.verdict is Verdict.MLE and self._arguments_are_too_big(problem, loading):
            advice = Message(
                "The arguments alone break it, before the call: raise it with --memory-limit"
            )
            outcome = replace(outcome, message=lines(outcome.message, advice))
        if outcome.verdict.is_costly:
            self.close()
        return outcome

    def _excess(self, used: float | None) -> Message | None:
        """What to say, if this much memory breaks the limit."""
        libraries, limit = min(self._phase.library_mib, LIBRARY_MIB), self.limits.memory_mib
        form = self._loading and self._loading.form
        if form and form.is_statements:  # it is held to the limit of other judges
            libraries = 0.0
        elif self._phase.doing is Doing.IMPORTING:
            libraries = LIBRARY_MIB
        if not used or used <= limit + libraries:
            return None
        message = Message("memory use reached {used} MiB; the limit is {limit:g} MiB")
        if libraries >= 1:
            message = Message(
                "memory use reached {used} MiB; the limit is {limit:g} MiB, "
                "besides {libraries:.0f} MiB for libraries"
            )
        return message.filled(used=ceil(used), limit=limit, libraries=libraries)

    def _arguments_are_too_big(self, problem: Problem, loading: Outcome) -> bool:
        """Whether the limit broke before the call, and not through what earlier calls hoarded."""
        mib = LISTED_BYTES * sum(array.size for array in problem.arrays().values()) / 2**20
        is_early = self._phase.doing is Doing.PREPARING or self._excess(self._phase.peak_mib)
        return bool(is_early and self._excess((loading.memory_mib or 0) + 1.25 * mib))

    def _outcome(self, request: Request, seconds: float, extra: float = 0.0) -> Outcome:
        reply = self._ask(request, seconds, extra)
        if reply.error:
            self.close()
            raise UsageError(reply.error)
        return reply.outcome

    def _ask(self, request: Request, seconds: float, extra: float = 0.0) -> Reply:
        """The worker's reply, or else the limit that it broke. Each phase has `seconds`."""
        worker = self._worker
        assert worker
        self._phase = self._phase._replace(doing=Doing.PREPARING)
        worker.send(request)
        watch, spent, highest = Stopwatch(worker.child), dict.fromkeys(Doing, 0.0), 0.0
        while True:
            try:
                event = worker.events.get(timeout=POLL_SECONDS)
            except Empty:
                event = None
            doing, fault = self._phase.doing, None
            spent[doing] += watch.lap(looking=event is None)
            if isinstance(event, Reply):
                outcome = event.outcome
                if outcome.seconds > seconds:  # but perhaps only by its wait for a core
                    outcome = replace(outcome, seconds=watch.without_waiting(outcome.seconds))
                peak = max(outcome.memory_mib or 0, highest) or None  # with its children, if polled
                outcome = replace(outcome, printed=worker.take_printed(), memory_mib=peak)
                return event._replace(outcome=outcome)
            if doing in STILL_AT_WORK and spent[doing] > SETUP_SECONDS:
                verdict, fault = Verdict.TLE, STILL_AT_WORK[doing].filled(limit=SETUP_SECONDS)
            elif doing not in STILL_AT_WORK and spent[doing] > seconds + extra:
                verdict = Verdict.TLE
                fault = Message("it was still running at the {limit:g} s limit", limit=seconds)
            elif isinstance(event, Phase):
                if event.doing is doing is Doing.TRYING:  # the limit is for one call
                    spent[doing] = 0.0
                self._phase = event
            elif event is not None or worker.child.wait() is not None:
                verdict, fault = Verdict.RE, worker.how_it_ended()
            else:
                worker.trim_printed()
                highest = max(highest, used := worker.child.memory_mib() or 0)
                if worker.events.empty():  # or a later phase may allow as much
                    verdict, fault = Verdict.MLE, self._excess(used)
            if fault:
                printed, peak = worker.take_printed(), highest or None
                self.close()
                return Reply(
                    Outcome(verdict, fault, printed=printed, seconds=spent[doing], memory_mib=peak)
                )
