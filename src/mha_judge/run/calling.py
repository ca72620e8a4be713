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
from ..binding.guards import RanAway
from ..binding.loading import Crashed, Loaded, load_file, load_object, submissions_fault
from ..binding.program import load_program
from ..messages import Message, lines
from ..source.lazy import OwnWork
from ..source.text import Declined, NotLoaded, Source, Unlawful
from .crashes import EmptyInput, outcome_of
from .outcome import Outcome, Submission, Verdict


def load(
    submission: Submission,
    trying: Callable[[], object] = lambda: None,
    own_work: OwnWork = nullcontext,
) -> tuple[Loaded | None, Outcome]:
    """`trying` runs when a file's definitions have, before the calls that work out its form."""
    source = Source(Path() if submission.is_live else submission.target, "")
    try:
        if submission.is_live:
            loaded = load_object(submission.target, submission.task)
        else:
            with submissions_fault():
                source = submission.read()
                if submission.in_worker_program:
                    loaded = load_program(source, submission.input_format, submission.task)
            if not submission.in_worker_program:
                loaded = load_file(source, submission.entry, submission.task, trying, own_work)
    except RanAway:
        return None, Outcome(Verdict.TLE, Message("it was still running after millions of steps"))
    except Unlawful as breach:
        return None, Outcome(Verdict.WA, breach.text)
    except NotLoaded as refusal:
        return None, outcome_of(Verdict.CE, refusal, source)
    except Crashed as crash:
        assert crash.__cause__
        if isinstance(crash.__cause__, KeyboardInterrupt) and submission.is_live:
            raise KeyboardInterrupt from None
        return None, outcome_of(Verdict.CE, crash.__cause__, source)
    return loaded, Outcome(form=loaded.binding.form)


def call(
    loaded: Loaded,
    problem: Problem,
    started: Callable[[], object] = lambda: None,
    peak_mib: Callable[[], float | None] = lambda: None,
    trace: bool = False,
    clock: Callable[[], float] = perf_counter,
) -> Outcome:
    """`started` runs after any constructor, before the call. `trace` measures its allocations."""
    figures: dict[str, float | None] = {}

    @contextmanager
    def measured() -> Iterator[None]:
        if problem.d_model > 16:  # or the call would pay for the collector's walk over its lists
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
        answer, _, crash, _ = loaded.call(problem, around_call=measured())
    except (MemoryError, Declined) as error:
        crash = error
    if crash is None:
        return Outcome.of(answer, **figures)
    verdict = Verdict.MLE if isinstance(crash, MemoryError) else Verdict.RE
    outcome = outcome_of(verdict, crash, loaded.script.source)
    return replace(outcome, message=lines(outcome.message, loaded.advice), **figures)  # type: ignore[arg-type]
