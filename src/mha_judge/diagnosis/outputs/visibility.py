"""Which keys each token really saw, read from the outside, and at which call it first went wrong.

With equal scores and a one-hot value for each token, the output is the weights.
"""

from __future__ import annotations

import numpy as np

from ...attention.problem import Array, Problem
from ...attention.recipes import transparent
from ...messages import Message, Text, lines
from ...run.verdicts import Trial
from ..experiments import Experiments, finite_output

T, WIDTH = 6, 8  # a grid that can be read, and a column for each token
FEWEST_ROWS = 3  # they show a pattern, and the report still fits a terminal of 24 lines
SEEN = 0.01  # a weight; one of six equal ones is 0.17


def drawn(experiments: Experiments, failure: Trial) -> Text:
    """A grid of the keys that each token saw. Empty unless they are the wrong ones."""
    uniform = transparent(np.eye(T, WIDTH), h=1).adding(*failure.problem.features)
    if uniform.visible() is None or not uniform.is_self_attention:
        return ""
    if not experiments.form.takes(uniform) or "W_Q" in experiments.form.lacks:
        return ""
    trial = experiments.run(uniform)
    seen = _seen(trial)
    return "" if seen is None else _grid(seen, trial.problem)


def first_wrong_call(failure: Trial) -> Text:
    """Empty unless the tokens come in several calls."""
    output, calls = failure.outcome.output, failure.problem.calls()
    if output is None or not calls:
        return ""
    token = int(failure.key.wrong_cells(output).any(axis=1).argmax())
    starts = sorted({call.span.start for call in calls})
    sentence = Message("On {T} tokens, the rows first differ in call {call}, at token {token}.")
    return sentence.filled(T=len(output), call=sum(start <= token for start in starts), token=token)


def _seen(trial: Trial) -> Array | None:
    """The keys that each token saw. None unless each row is spread evenly over some."""
    output = finite_output(trial)
    if output is None or trial.problem.d_k < T:
        return None
    seen = output[:, :T] > SEEN
    even = seen / np.maximum(seen.sum(axis=1, keepdims=True), 1)
    return seen if seen.any() and np.allclose(output[:, :T], even, atol=1e-3) else None


def _grid(seen: Array, problem: Problem) -> Text:
    expected = problem.visible()
    if expected is None or np.array_equal(seen, expected):
        return ""
    token = int((seen != expected).any(axis=1).argmax())
    saw, should = (np.flatnonzero(keys[token]).tolist() for keys in (seen, expected))
    heading = Message(
        "Token {token} saw the keys {saw}, and should see {should}.\n"
        "Seen | expected, with a row for each token and # for a key that it sees:"
    )
    rows = [" | ".join(map(_row, pair)) for pair in zip(seen, expected)]
    shown = rows[: max(token + 1, FEWEST_ROWS)]
    return lines(heading.filled(token=token, saw=saw, should=should), *shown)


def _row(visible: Array) -> str:
    return "".join("#" if sees else "." for sees in visible)
