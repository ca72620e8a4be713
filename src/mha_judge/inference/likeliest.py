"""Which convention its author meant, where none gives attention."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from ..attention.recipes import ONE_TOKEN, ORDINARY
from ..calling.layouts import BATCH_FIRST, BY_HEAD, SEQUENCE_FIRST, SINGLE
from ..source.names import Role
from ..variants import batch
from .held import Held
from .prober import Prober, Tried
from .usage import has_four_axes, reads_a_batch_first

USUAL_LAYOUTS = (BY_HEAD, BATCH_FIRST, SINGLE)
MOST_RIVALS = 24  # each is run again and watched, which is slow


class Progress(NamedTuple):
    """How far a call got. Further compares as greater."""

    has_output: bool
    has_returned: bool
    crash_lines: list[tuple[bool, int, int]]  # of two outer frames; a constructor's come earlier
    has_ended: bool
    is_unavoidable: bool  # so on that line it got as far as any call could

    @classmethod
    def of(cls, tried: Tried) -> Progress:
        crash = tried.crash
        frames = crash.frames[:2] if crash else []
        lines = [(f.function != "__init__", f.line, f.instruction) for f in frames]
        is_unavoidable = bool(crash and crash.missing_name)
        return cls(tried.output is not None, not crash, lines, not tried.ran_away, is_unavoidable)


def likeliest(prober: Prober, failed: list[Tried]) -> Tried:
    """The attempt that got furthest. A rare layout counts only if it led to the right scores."""
    failed = [tried for tried in failed if tried.convention.wiring.has_several_layers] or failed
    failed = [tried for tried in failed if not _took_tokens_for_a_batch(tried)] or failed
    if reads_a_batch_first(prober.target):
        failed = [tried for tried in failed if tried.convention.layout != SEQUENCE_FIRST] or failed
    usual = [tried for tried in failed if _has_usual_layout(tried)]
    best = _unless_lucky(prober, max(usual or failed, key=Progress.of))
    if best.ran_away:
        return best
    projecting = []  # those that made Q, K or V
    for tried in (best, *_rivals(best, failed)):
        if (held := Held(prober, tried.convention)).has_scores:
            return tried
        if (tried is best or _has_usual_layout(tried)) and held.has_projections:
            projecting.append(tried)
    if best.output is not None and not prober.attempt(best.convention, ONE_TOKEN).right:
        # No score counts there, so a wiring that is right on it has found V and O.
        alike = (t for t in _rivals(best, failed) if t.convention.layout == best.convention.layout)
        rewired = (t for t in alike if t.convention.wiring != best.convention.wiring)
        if right := next(
            (t for t in rewired if prober.attempt(t.convention, ONE_TOKEN).right), None
        ):
            return right
    if prober.target.is_module and best.crash:  # one sequence may get further only by chance
        projecting.sort(key=lambda tried: tried.convention.layout == SINGLE)
    return next(iter(projecting), best)


def _has_usual_layout(tried: Tried) -> bool:
    """Code that is told the number of heads, or is given weights, mostly splits them itself."""
    convention = tried.convention
    splits = convention.takes(Role.HEADS) or convention.own_names
    if convention.weights.is_by_head and convention.takes(Role.HEADS):
        return False
    return convention.layout in USUAL_LAYOUTS and not (splits and "h" in convention.layout)


def _took_tokens_for_a_batch(tried: Tried) -> bool:
    """Whether one sequence became T sequences of one token, as by `view(B, -1, d_model)`."""
    first = tried.result[0] if isinstance(tried.result, tuple) and tried.result else tried.result
    if tried.convention.layout == BATCH_FIRST:  # there it is a slip in its last reshape
        return False
    return getattr(first, "shape", None) == (tried.problem.T, 1, tried.problem.d_model)


def _unless_lucky(prober: Prober, best: Tried) -> Tried:
    """The attempt, or that on one sequence if it got so far only because its batch had one."""
    if best.convention.layout != BATCH_FIRST or best.ran_away or prober.target.is_module:
        return best
    alone = prober.attempt(replace(best.convention, layout=SINGLE))
    if best.crash and Progress.of(alone) == Progress.of(best):
        return best if has_four_axes(prober.target) else alone  # no line has run that would tell
    batched = prober.attempt(best.convention, ORDINARY.adding(batch.FIRST))
    was_lucky = batched.crash and Progress.of(batched) < Progress.of(best)
    return alone if was_lucky and Progress.of(alone) >= Progress.of(batched) else best


def _rivals(best: Tried, failed: list[Tried]) -> list[Tried]:
    """An attempt of each layout, supplies and size that got as near to an answer."""

    def nearness(tried: Tried) -> tuple[bool, bool]:
        return tried.output is not None, tried.crash is None

    rivals: dict[object, Tried] = {}
    for tried in sorted(failed, key=Progress.of, reverse=True):
        if nearness(tried) >= nearness(best) and not tried.ran_away:
            convention = tried.convention
            supplies = repr(list(convention.supplies.values()))
            rivals.setdefault(
                (convention.layout, supplies, convention.form.sizes, convention.wiring.order), tried
            )
    return list(rivals.values())[:MOST_RIVALS]
