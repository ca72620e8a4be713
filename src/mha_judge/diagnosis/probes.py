"""Placing a mistake that is in no catalogue, with inputs that isolate one stage at a time."""

from __future__ import annotations

from collections.abc import Iterator

from ..attention.recipes import mild
from ..judging.outcome import Verdict
from ..judging.verdicts import Trial
from . import special_probes, value_probes, weight_probes
from .subject import Finding, Subject

ORDINARY = mild(5, 24, 3)  # T, h and d_k all differ, and a head is wide enough to show its weights
ONLY_SQUARE_RUNS = Finding(
    "unknown",
    "it crashes on an ordinary shape, and runs but is wrong when T = d_model; "
    "look for * where @ is meant, or for swapped axes.",
)


def locate(subject: Subject, failure: Trial) -> Finding | None:
    return next(filter(None, _experiments(subject, failure)), None)


def _experiments(subject: Subject, failure: Trial) -> Iterator[Finding | None]:
    failing = failure.inputs
    ordinary = subject.run(ORDINARY).verdict
    ordinary_passes = ordinary is Verdict.AC
    if failure.verdict is Verdict.WA and failure.outcome.output is None:
        if ordinary is Verdict.RE and subject.wrong_output(mild(6, 6, 2)) is not None:
            yield ONLY_SQUARE_RUNS  # the wrong shape is then an accident of broadcasting
        yield Finding("shape", f"with {failing.dimensions}, {failure.outcome.message}.")
    if ordinary_passes:
        yield special_probes.integers(subject, failing)
    yield special_probes.rounding(subject, ORDINARY)
    for a in (ORDINARY, mild(failing.T, failing.d_model, failing.h)):
        if subject.run(a).verdict is Verdict.WA:
            for probe in (*value_probes.PROBES, weight_probes.weights):
                yield probe(subject, a)
            return
    if ordinary_passes:
        for special in special_probes.PROBES:
            yield special(subject, ORDINARY)
