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
SEEN = 0.01  # a weight; one of six equal ones is 0.17


def remarks(experiments: Experiments, failure: Trial) -> list[Text]:
    """Sentences on a failure where some keys are hidden, or the tokens come in several calls."""
    features = failure.problem.features
    uniform = transparent(np.eye(T, WIDTH), h=1).adding(*features)
    if uniform.visible() is None or not uniform.is_self_attention:
        return []
    sentences = [_first_wrong_call(failure)]
    if experiments.form.takes(uniform) and "W_Q" not in experiments.form.lacks:
        trial = experiments.run(uniform)
        if (seen := _seen(trial)) is not None:
            sentences.append(_grid(seen, trial.problem))
    return [sentence for sentence in sentences if sentence]


def _first_wrong_call(failure: Trial) -> Text:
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
    return lines(heading.filled(token=token, saw=saw, should=should), *rows)


def _row(visible: Array) -> str:
    return "".join("#" if sees else "." for sees in visible)
