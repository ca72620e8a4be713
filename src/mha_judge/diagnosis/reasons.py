"""What each stage should do, and why. It is said in maths, so that it gives no repair away."""

from __future__ import annotations

from ..attention import forward
from ..attention.forward import Stage
from ..messages import Message, Text
from ..variants import VARIANTS
from ..variants.backward import HandWrittenBackward
from ..variants.rope import RotaryPositions
from .finding import Traced

LARGE_SCORE = 100.0  # exp of it overflows in float32
REASONS = {
    "projection": Message(
        "Why: Q, K and V are three views of the tokens, so each has its own layer: "
        "Q = {Q}, K = {K}, V = {V}."
    ),
    "split": Message(
        "Why: each head must get all the tokens, but only its own d_k columns of them: "
        "head i has those from i · d_k on."
    ),
    "scores": Message(
        "Why: a score compares one token's query with another's key, so a head's scores are "
        "Q Kᵀ / √d_k. The root keeps wide heads from making them large."
    ),
    "softmax": Message(
        "Why: each token shares its attention among the keys, so a row of weights is exp of that "
        "row of scores, divided by its own sum."
    ),
    "weighting": Message(
        "Why: a token's output is a weighted average of all the tokens' values, so each head "
        "multiplies its weights by its V."
    ),
    "merge": Message(
        "Why: row t of H must hold token t alone, so it is row t of every head, side by side."
    ),
    "output": Message("Why: the last layer mixes the heads, so the answer is {O}."),
    "backward": HandWrittenBackward.reason,
}
OVERFLOW = Message(
    "Why: exp overflows above about 709, and gives 0 far below 0. Subtracting a row's own maximum "
    "from it changes no weight, and avoids both."
)


def reason(stage: Stage, traced: Traced, mistake: str = "") -> Text:
    """The reason for the stage or, if a simpler problem passes, for what this one has besides."""
    problem = traced.problem
    if _lies_in_the_rotation(stage, traced, mistake):
        return RotaryPositions.reason
    features = {*problem.features} - {*traced.always} if traced.passes_simpler else problem.features
    featured = [v for v in VARIANTS if {*v.features, v.built_in} & {*features}]
    if not traced.passes_simpler:  # its scores are right, so its rotation is
        featured = [variant for variant in featured if not isinstance(variant, RotaryPositions)]
    reasons = [variant.reason for variant in featured if variant.reason]
    if reasons and (traced.passes_simpler or (stage == "scores" and traced.has_scores)):
        return reasons[-1]
    if not traced.passes_simpler:
        return REASONS.get(stage, "")
    is_large = forward.largest_score(problem) > LARGE_SCORE
    return OVERFLOW if is_large and stage == "softmax" else ""


def _lies_in_the_rotation(stage: Stage, traced: Traced, mistake: str) -> bool:
    is_known = mistake in (known.name for known in RotaryPositions.mistakes)
    return (is_known or (traced.is_unturned and stage == "scores")) and not traced.passes_simpler
