"""Loading a submission and calling it once, in whichever process it lives."""

from __future__ import annotations

import gc
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from time import perf_counter

from ..attention.problem import Problem
from ..calling.budget import RanAway
from ..calling.call import Called
from ..calling.loading import Crashed, Loaded, define, live, submissions_fault
from ..calling.program import load_program
from ..calling.statement import as_statement
from ..checks.laws import Unlawful
from ..messages import Message, lines
from ..source.lazy import OwnWork
from ..source.text import Declined, NotLoaded, Source
from .crashes import EmptyInput, outcome_of
from .outcome import Outcome, Submission, Verdict

SMALL_WIDTH = 16  # above it, a call would pay for the collector's walk over the new lists


def load(
    submission: Submission,
    trying: Callable[[], object] = lambda: None,
    own_work: OwnWork = nullcontext,
) -> tuple[Loaded | None, Outcome]:
    """The submission if it loads, and the outcome. `trying` runs before each trial call."""
    source = Source(Path() if submission.is_live else submission.target, "")
    try:
        if not submission.is_live:
            with submissions_fault():
                source = submission.read()
        loaded = _loaded(submission, source, trying, own_work)
    except RanAway:
        return None, Outcome(Verdict.TLE, Message("it was still running after millions of steps"))
    except Unlawful as breach:
        return None, Outcome(Verdict.WA, breach.text, found=breach.found)
    except NotLoaded as refusal:
        return None, outcome_of(Verdict.CE, refusal, source)
    except Crashed as crash:
        assert crash.__cause__
        if isinstance(crash.__cause__, KeyboardInterrupt) and submission.is_live:
            raise KeyboardInterrupt from None
        return None, outcome_of(Verdict.CE, crash.__cause__, source)
    return loaded, Outcome(form=loaded.binding.form)


def _loaded(
    submission: Submission, source: Source, trying: Callable[[], object], own_work: OwnWork
) -> Loaded:
    if submission.in_worker_program:
        with submissions_fault():
            return load_program(source, submission.input_format, submission.task)
    if submission.is_live:
        defined = live(submission.target)
    else:
        defined = define(source, submission.entry, own_work)
    if defined.is_statements:
        return as_statement(defined, submission.task)
    with own_work():
        from .binding import bound  # the statement's form starts faster without it
    trying()
    return bound(defined, submission.task, submission.is_live, trying)


def call(
    loaded: Loaded,
    problem: Problem,
    started: Callable[[], object] = lambda: None,
    peak_mib: Callable[[], float | None] = lambda: None,
    trace: bool = False,
    clock: Callable[[], float] = perf_counter,
) -> Outcome:
    """The outcome of one call. `started` runs just before it, and `trace` measures allocations."""
    figures: dict[str, float | None] = {}

    @contextmanager
    def measured() -> Iterator[None]:
        if problem.d_model > SMALL_WIDTH:
            gc.collect(1)
        started()
        if trace:
            tracemalloc.start()
        start = clock()
        try:
            yield
        finally:
            figures["seconds"] = clock() - start
            if trace:
                figures["allocated_mib"] = tracemalloc.get_traced_memory()[1] / 2**20
                tracemalloc.stop()
            figures["memory_mib"] = peak_mib()

    EmptyInput.was_read = False
    try:
        called = loaded.call(problem, around_call=measured())
    except (MemoryError, Declined) as error:
        called = Called(crash=error)
    if (crash := called.crash) is None:
        answer, uses = called.answer, sorted({call.name for call in called.adapter.ready_made})
        if note := next(iter(called.adapter.notes), None):
            answer = answer._replace(warning=answer.warning or note)
        return Outcome.of(answer, uses=uses, **figures)
    verdict = Verdict.MLE if isinstance(crash, MemoryError) else Verdict.RE
    outcome = outcome_of(verdict, crash, loaded.script.source)
    return replace(outcome, message=lines(outcome.message, loaded.advice), **figures)  # type: ignore[arg-type]


def check(loaded: Loaded, name: str) -> Outcome:
    return Outcome(found=loaded.check(name, None))
