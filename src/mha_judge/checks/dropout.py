"""Dropout in training: it drops, after the softmax, and keeps the average.

Its draws are its own, so no output can be foretold. But where a column of V is all ones, that
column of the output holds each query's sum of weights, as dropout left them.
"""

from __future__ import annotations

import re
from functools import partial
from math import sqrt
from types import FrameType
from typing import Any

import numpy as np

from ..arrays import TORCH, random_state, shape_of
from ..arrays.autograd import tracked
from ..attention.backward import gradient_of_x, upstream
from ..attention.problem import Array, Problem
from ..attention.recipes import random_problem, transparent
from ..calling.call import Ready
from ..calling.properties import Found, fault, held, unknown
from ..calling.wiring import in_any_head
from ..core.subject import OnOwnWeights
from ..inference.subject import Subject
from ..messages import Joined, Message
from ..origins import Line, is_users
from ..source.names import INPUTS
from ..variants.backward import HandWrittenBackward
from ..variants.dropout import LENGTH, TRAINING_RATE, Dropout, Rate, is_random
from ..variants.parameters import Fixed, Parameter, Site
from .check import check
from .gradients import STEP, crash_in_training

SEEDS = 8  # at a rate of 0.1, the mean then moves by 0.003, and a mistake by 0.1
LEAST_DRIFT, SURE = 0.05, 6  # a share of the mean; and in standard errors
FEW = 4  # factors that dropout on the output gives, even if it is applied three times
IS_DROPOUT = "(?!.*key).*drop.*"  # DropKey hides scores on purpose
FOR_OUTPUT = "resid|(?<!drop)out|proj|hidden|mlp|ff|lora"  # of a layer's path
FOR_ATTENTION = "p?drop.*|.*att.*"  # and not, say, lora_dropout


@check(
    "dropout_in_training",
    Message("dropout drops, after the softmax, and keeps the average"),
    "dropout",
)
def dropout_drops_the_weights(subject: Subject) -> Found | None:
    if draws := _draws_that_give_nan(subject):
        seen = Message("in training, its output holds NaN")
        cause = Message("dropout on a hidden score gives 0 × -inf; apply it after the softmax.")
        return fault(seen, "training", cause, subject.target.excerpt_at(draws[0]))
    if idle := _idle(subject):
        if crash := subject.attempt(subject.probe.but(is_training=True)).crash:
            return crash_in_training(subject, crash)
        if _drops_with_gradients_on(subject):
            return unknown(Message("it drops only where gradients are on"))
        seen = Message("in training, {names} drops nothing", names=Joined(idle))
        at = next(filter(subject.target.discards, _draws(subject)), None)
        cause = Message("the result of dropout is thrown away: it changes no array in place.")
        if not at:
            cause = Message(
                "dropout goes on the weights, between the softmax and the product with V."
            )
        return fault(seen, "training", cause, subject.target.excerpt_at(at))
    if Dropout.name not in subject.coverage or not is_random(subject):
        return None
    if _keeps_all_at_a_rate_of_one(subject):
        seen = Message("in training, a rate of 1 drops nothing")
        return fault(seen, "training", Message("the rate is the share to drop, not to keep."))
    precedes, average = (
        _in_its_core(subject)
        if isinstance(subject, OnOwnWeights)
        else (_precedes_the_softmax(subject), _drifted_average(subject))
    )
    if precedes and not subject.declared.mentions("drop_?key"):
        seen = Message("in training, its output changes, but each query's weights still sum to 1")
        cause = Message(
            "dropout acts before the softmax, where a score of 0 hides no key; move it after."
        )
        first = next(iter(_draws(subject)), None)
        return fault(seen, "training", cause, subject.target.excerpt_at(first))
    if average:
        seen = Message("in training, its average output is {share:.2f} times that in evaluation")
        cause = Message("keep each weight with probability 1 - rate, and divide it by 1 - rate.")
        return fault(seen.filled(share=average), "training", cause)
    return held()


@check("backward_in_training", Message("its backward pass follows its dropout"), "backward")
def backward_pass_follows_the_dropout(subject: Subject) -> Found | None:
    """The tokens' gradient against finite differences, with the same draws in each call."""
    covered = subject.coverage.get(HandWrittenBackward.name)
    if not covered or subject.target.is_backward or not is_random(subject):
        return None
    problem = subject.fitted(subject.probe.adding(*subject.task.always).but(is_training=True))
    direction = np.random.RandomState(1).standard_normal(problem.X.shape)
    moved = (problem.but(X=problem.X + step * direction) for step in (STEP, -STEP, STEP))
    up, down, again = (subject.attempt(nearby).output for nearby in moved)
    given = subject.attempt(problem.adding(*covered.features))
    if (
        up is None
        or down is None
        or again is None
        or not np.array_equal(up, again)
        or given.refused
    ):
        return None  # it has a generator of its own
    if given.crash:
        return crash_in_training(subject, given.crash)._replace(stage="backward")
    if given.output is None or (dX := gradient_of_x(given.problem, given.output)) is None:
        return None
    got, want = (dX * direction).sum(), ((up - down) * upstream(problem)).sum() / (2 * STEP)
    if abs(got - want) <= 0.01 * np.linalg.norm(dX * direction) + 1e-3:
        return held()
    seen = Message(
        "in training, along one direction of the tokens, its backward pass gives {got:.4g} and "
        "finite differences give {want:.4g}"
    )
    cause = Message("dV needs the weights after dropout, and dP the same mask and factor.")
    return fault(seen.filled(got=got, want=want), "backward", cause)


def _draws_that_give_nan(subject: Subject) -> list[Line]:
    """The lines that draw, if code that always hides some keys gives NaN in training."""
    problem = random_problem(_length(subject), 6, 2).adding(*subject.probe.features)
    if Dropout.name not in subject.coverage or problem.visible() is None:
        return []
    output = subject.attempt(problem.but(is_training=True)).output
    return _draws(subject) if output is not None and np.isnan(output).any() else []


def _idle(subject: Subject) -> list[str]:
    """The rates, or else the layers of a fixed rate, that are on and drop nothing."""
    if any(p.default is False and p.is_named(IS_DROPOUT) for p in subject.target.parameters):
        return []  # a switch of its own has turned it off
    covered = subject.coverage.get(Dropout.name)
    rates = [p for p in subject.suppliers(Rate) if covered and p.name in covered.parameters]
    named = [rate for rate in rates if rate.is_named(IS_DROPOUT)]
    # A configuration serves a whole model, so some of its rates may be for other layers.
    if not is_random(subject):
        meant = [r for r in named if r.site is not Site.SETTING or r.is_named(FOR_ATTENTION)]
        return [f"{rate.name} = {TRAINING_RATE}" for rate in meant] or _dropout_layers(subject)
    own = [rate for rate in named if rate.site is not Site.SETTING]
    settings = [rate for rate in named if rate not in own and rate.is_named("att.*")]
    if len(settings) == 1:  # of two, one may only stand in for the other
        own += settings
    idle = [rate for rate in own if len(rates) > 1 and not _drops_alone(subject, rate, rates)]
    return [f"{rate.name} = {TRAINING_RATE}" for rate in idle] or _idle_beside_others(subject)


def _idle_beside_others(subject: Subject) -> list[str]:
    """The layers that are meant for the weights, if nothing drops once the others are off."""
    layers, called = _dropout_layers(subject), set[str]()
    named = [name for name in layers if re.search("att", name.rpartition(".")[2])]

    def drive(ready: Ready) -> Any:
        def keep_to_the_weights(name: str, part: Any, given: tuple[Any, ...]) -> None:
            called.add(name)
            is_elsewhere = any(shape_of(M)[-1:] != (ready.problem.key_count,) for M in given)
            if is_elsewhere and name not in named:
                part.p = 0.0

        for name, part in TORCH.named_parts(ready.built).items():
            if name in layers:
                part.register_forward_pre_hook(partial(keep_to_the_weights, name))
        return ready.run()

    if len(layers) < 2 or is_random(subject.driven_by(drive)):
        return []
    idle = (name for name in layers if name not in called and not re.search(FOR_OUTPUT, name))
    return named or list(dict.fromkeys(map(in_any_head, idle)))


def _drops_with_gradients_on(subject: Subject) -> bool:
    """As code does that takes `requires_grad` for the sign of training."""
    if subject.convention.library is not TORCH or is_random(subject):
        return False

    def drive(ready: Ready) -> Any:
        supplies = subject.convention.supplies
        with tracked({p.name: M for p, M in ready.arguments.items() if supplies[p] in INPUTS}):
            return ready.run()

    return is_random(subject.driven_by(drive))


def _keeps_all_at_a_rate_of_one(subject: Subject) -> bool:
    rates = [rate for rate in subject.suppliers(Rate) if rate.is_named(IS_DROPOUT)]
    if not rates or any(rate.is_named(".*keep.*") for rate in rates):
        return False
    training = subject.probe.but(is_training=True)
    at_one, at_zero = (
        subject.attempt(training, dict.fromkeys(rates, Fixed(r))) for r in (1.0, 0.0)
    )
    return at_one.right and not at_zero.right


def _drops_alone(subject: Subject, rate: Parameter, rates: list[Parameter]) -> bool:
    return is_random(subject, {other: Fixed(0.0) for other in rates if other != rate})


def _dropout_layers(subject: Subject) -> list[str]:
    if not (subject.traits.is_module and subject.declared.mentions("drop")):
        return []
    training = subject.probe.but(is_training=True)
    parts = TORCH.named_parts(subject.prober.built(subject.convention, training))
    dropouts = {name: getattr(part, "p", 0) for name, part in parts.items() if "drop" in name}
    return [name for name, rate in dropouts.items() if isinstance(rate, float) and rate > 0]


def _factors(subject: Subject, problem: Problem, seed: int = 0) -> Array | None:
    """Each number of the output in training, as a multiple of that in evaluation."""
    usual = subject.attempt(problem)
    trained = subject.prober.attempt(subject.convention, problem.but(is_training=True), seed=seed)
    if usual.output is None or trained.output is None or not usual.right:
        return None
    with np.errstate(all="ignore"):
        return np.where(usual.output == 0, np.nan, trained.output / usual.output)


def _length(subject: Subject) -> int:
    return min(LENGTH, subject.longest or LENGTH)


def _precedes_the_softmax(subject: Subject) -> bool:
    """Whether the weights are random, though their sums are not."""
    drawn = random_problem(_length(subject), 6, 2)
    X, W_Q = drawn.X.copy(), drawn.W_Q.copy()
    X[:, 0], W_Q[0] = 1, 0  # the zeros mark it as designed, so that it is not drawn anew
    problem = transparent(X, h=2).but(W_Q=W_Q, W_K=drawn.W_K).adding(*subject.probe.features)
    if (factors := _factors(subject, problem)) is None:
        return False
    of_sums, of_values = (len(np.unique(factors[:, column].round(3))) for column in (0, 1))
    return of_sums <= FEW < of_values / 2


def _drifted_average(subject: Subject) -> float | None:
    """The mean output as a share of that in evaluation, if chance cannot explain the gap."""
    ones = transparent(np.ones((_length(subject), 12)), h=2).adding(*subject.probe.features)
    draws = [_factors(subject, ones, seed) for seed in range(SEEDS)]
    rows = np.unique([np.nanmean(draw, axis=1) for draw in draws if draw is not None], axis=0)
    if len(rows) < SEEDS / 2:  # it has a generator of its own, or drops whole sequences
        return None
    error = rows.mean(axis=1).std(ddof=1) / sqrt(len(rows))
    average = float(rows.mean())
    return average if abs(average - 1) > max(LEAST_DRIFT, SURE * error) else None


def _in_its_core(subject: OnOwnWeights) -> tuple[bool, float | None]:
    """The same two answers, from the weights that a layer's core is given in training."""
    core, training = subject.core, subject.core.runs.problem.but(is_training=True)
    runs = [core.runs.record(training, seed=seed) for seed in range(SEEDS)]
    if any(run.output is None or len(run.products) != len(core.base.products) for run in runs):
        return False, None
    before, after = (core.scores[0].operands(run) for run in (core.base, runs[0]))
    if not all(np.array_equal(old.numbers, new.numbers) for old, new in zip(before, after)):  # type: ignore[arg-type]
        return False, None  # it also drops some of its input
    usual, trained = core.weights(core.base), np.array([core.weights(run) for run in runs])
    shares = (trained.sum(axis=3) / usual.sum(axis=2)).ravel()
    if np.allclose(shares, 1, atol=1e-4):
        return not np.allclose(trained, usual, atol=1e-4), None
    chance = SURE * shares.std() / sqrt(len(shares)) / 2
    return False, float(shares.mean()) if abs(shares.mean() - 1) > max(
        LEAST_DRIFT, chance
    ) else None


def _draws(subject: Subject) -> list[Line]:
    """The lines that draw random numbers in training. For a helper that drops, its callers."""
    lines: list[Line] = []
    last: list[tuple[object, Line]] = []

    def observe(frame: FrameType, _: object) -> None:
        if not is_users(frame):
            return
        state = random_state()
        if last and state != last[-1][0]:
            lines.append(last[-1][1])
        while frame.f_back and re.search("(?i)drop", frame.f_code.co_name):
            frame = frame.f_back
        last.append((state, Line.of(frame)))

    subject.prober.attempt(subject.convention, subject.probe.but(is_training=True), observe)
    return lines
