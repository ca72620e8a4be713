"""Where code that keeps something between calls reads it again."""

from __future__ import annotations

from ...attention.problem import Problem
from ...calling.loading import Loaded
from ...messages import Message
from ..finding import Finding
from .fingerprints import Fingerprints
from .locate import Locator
from .narration import Narrator
from .rerun import Rerunner
from .trace import Trace

TURNS_ANOTHER_WAY = Message(
    "in a second call, {code} makes your code reuse numbers that are left from the first."
)
STILL_HOLDS = Message("{code} still holds numbers from an earlier call.")


def stale_read(loaded: Loaded, earlier: Problem, later: Problem) -> Finding | None:
    """Where the second of two calls first turns another way, or meets the first call's numbers."""
    rerunner = Rerunner(loaded)
    alone = Trace(*rerunner.record(rerunner.source.text, earlier), Fingerprints(earlier))
    both = Trace(*rerunner.record(rerunner.source.text, earlier, later), alone.table)
    second_call = both.steps[len(alone.steps) :]
    stale = next((step for step in second_call if both.held[step] & alone.data), None)
    if not stale:
        return None
    blamed, sentence = stale, STILL_HOLDS
    start = next(i for i, step in enumerate(both.steps) if step.node is second_call[0].node)
    for step, following, at_first in zip(second_call, second_call[1:], both.steps[start + 1 :]):
        if following.node is not at_first.node and step.index < stale.index:
            blamed, sentence = step, TURNS_ANOTHER_WAY
            break
    locator = Locator(both, rerunner.source, loaded.binding.form)
    return locator.at(["state"], blamed.node, sentence.filled(code=Narrator(both).quoted(blamed)))
