"""No way of calling gives attention: is the submission wrong, or has the judge misread it?

It is called wrong only if nothing about it is unaccounted for, and the call was understood: it made
numbers that attention should hold, it is right on a simpler problem, or its error does not depend
on the call. The evidence is its declared names and what it does, never comments or local names.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from types import FrameType

import numpy as np

from ..attention import forward
from ..attention.problem import Array, Problem
from ..attention.recipes import ORDINARY, head_counts, mild, transparent
from ..messages import Joined, Message, Text, lines
from ..source import names
from ..source.entry import ARGUMENTS
from ..source.live import closure_of
from ..source.names import SIZES, Role, Weight
from ..source.text import Declined
from ..variants import VARIANTS, batch
from ..variants.variant import Parameter, Site
from .attempts import CLOSE, Prober, Tried
from .call import numbers_of
from .convention import BATCH_FIRST, BY_HEAD, IMAGE, SINGLE, UnknownSetting
from .layers import slots, weight_slots
from .signature import Options, Origin, Target

ADAPTER = "multi_head_adapter"
USUAL = mild(5, 512, 8)  # the sizes that people write their code for
OTHER = mild(5, 6, 2, seed=1)
LOOKS_PER_LINE, ENOUGH = 3, 4  # times that a line's variables are read; numbers that are no chance
OWN_FAULT = r"^(Name|UnboundLocal|NotImplemented)Error|module '\S+' has no|before Module.__init__"
DEVICE = r"(?i)\b(?:cuda|mps|xpu|npu|nvidia|meta tensor)\b"
EXTRAS = r"(?i:alibi|xpos|softcap|(?:layer|rms|batch|group|q|k)_?norm)|^Embedding$|^Conv[12]d"
POSITIONS = r"(?i)^rope|_rope|rotary"
OTHER_ARRAYS = "tensorflow|keras|flax|paddle|mindspore|mlx|__(?:mat)?mul__"


def declined(target: Target, reason: Text, needs_instance: bool = False) -> Declined:
    """The refusal, with the least that the user must do to get a verdict."""
    said = Message("{name} was not judged: {reason}.", name=target.name, reason=reason)
    if needs_instance and target.origin is Origin.CLASS:
        advice = Message(
            "To have it judged, build it yourself, at small sizes: add `layer = {name}(...)` to\n"
            "the file and give --entry layer, or call check(layer).",
            name=target.name,
        )
        return Declined(lines(said, advice))
    advice = Message(
        "To have it judged, add this to the file and fill it in. Drop any weight or bias that\n"
        "you have no use for.\n\n"
        "  def {adapter}({arguments}):\n"
        "      # X is T × d_model, and Q = X @ W_Q + b_Q. Return O, which is T × d_model.\n"
        "      return {name}(...)",
    )
    return Declined(
        lines(said, advice.filled(adapter=ADAPTER, arguments=ARGUMENTS, name=target.name))
    )


class Watched:
    """The arrays that the submission's variables held during one call."""

    def __init__(self, prober: Prober, tried: Tried, problem: Problem) -> None:
        self.arrays: dict[bytes, tuple[Array, bool]] = {}  # each with whether it is trained
        self._looks = Counter[object]()
        self.tried = prober.attempt(tried.convention, problem, self._observe)
        self._observe_values([self.tried.result])
        flat = [array.ravel() for array, _ in self.arrays.values()]
        self._numbers = np.unique(np.concatenate([[0.0], *flat]))

    def _observe(self, frame: FrameType, result: object) -> None:
        place = frame.f_code, frame.f_lineno, frame.f_back and frame.f_back.f_lasti, result is None
        self._looks[place] += 1
        if self._looks[place] <= LOOKS_PER_LINE:
            self._observe_values([result, *frame.f_locals.values()])

    def _observe_values(self, values: list[object]) -> None:
        floats = [[value] for value in values if isinstance(value, float)]
        for slot in slots([*values, *floats]):
            if (array := numbers_of(slot.value)) is not None:
                self.arrays[array.tobytes()] = array, slot.is_trained and slot.value.is_leaf

    def holds(self, *wanted: Array) -> bool:
        """Whether it held several of the numbers in any one of these."""
        for array in wanted:
            numbers = np.unique(array[np.isfinite(array) & (array != np.round(array))])
            above = np.searchsorted(self._numbers, numbers * (1 - 1e-6 * np.sign(numbers)))
            nearest = self._numbers[above.clip(max=len(self._numbers) - 1)]
            if np.isclose(nearest, numbers, rtol=2e-6, atol=0).sum() >= max(
                ENOUGH, numbers.size / 20
            ):
                return True
        return False

    @property
    def holds_scores(self) -> bool:
        """Only a query with another token's key tells that the axes were understood."""
        p = self.tried.problem
        t, apart = forward.trace(p), ~np.eye(p.T, dtype=np.bool_)
        products = forward.compare(t.Q, t.K)[:, apart]
        # A wrong scale is the commonest mistake, and may be made in the same expression.
        scaled = (products / n**power for n in (p.T, p.d_model, p.d_k) for power in (0.5, 1))
        return self.holds(products, *scaled, t.scores[:, apart], t.weights, t.heads)

    @property
    def holds_projections(self) -> bool:
        p = self.tried.problem
        if self.tried.convention.is_projected or "W_Q" in self.tried.convention.lacks:
            return False
        return self.holds(*forward.project(p), *(p.X @ W for W in (p.W_Q, p.W_K, p.W_V)))


def likeliest(prober: Prober, failed: list[Tried]) -> Tried:
    """The attempt that got furthest. A rare layout counts only if it led to the right scores."""
    failed = [one for one in failed if one.convention.wiring.layers[1:]] or failed
    failed = [one for one in failed if not _took_tokens_for_a_batch(one)] or failed
    usual = [one for one in failed if one.convention.layout in (BY_HEAD, BATCH_FIRST, SINGLE)]
    best = max(usual or failed, key=_progress)
    if best.convention.layout == BATCH_FIRST and not (best.ran_away or prober.target.is_module):
        batched = prober.attempt(best.convention, ORDINARY.adding(batch.FIRST))
        alone = prober.attempt(replace(best.convention, layout=SINGLE))
        was_lucky = _progress(batched) < _progress(best)  # as a batch of one can be
        if was_lucky and batched.crash and _progress(alone) >= _progress(batched):
            best = alone
    if best.ran_away or Watched(prober, best, ORDINARY).holds_scores:
        return best
    rivals = dict[object, Tried]()  # one of each layout, reading and size that got as far
    for one in sorted(failed, key=_progress, reverse=True):
        c = one.convention
        if _progress(one)[:2] >= _progress(best)[:2] and not one.ran_away:
            rivals.setdefault((c.layout, repr(list(c.reading.values())), c.form.sizes), one)
    fitting = (
        one for one in list(rivals.values())[:24] if Watched(prober, one, ORDINARY).holds_scores
    )
    return next(fitting, best)


def _took_tokens_for_a_batch(tried: Tried) -> bool:
    """`view(B, -1, d_model)` runs on one sequence too, and makes T sequences of one token."""
    first = tried.result[0] if isinstance(tried.result, tuple) and tried.result else tried.result
    return getattr(first, "shape", None) == (tried.problem.T, 1, tried.problem.d_model)


def _progress(tried: Tried) -> tuple[bool, bool, list[tuple[bool, int]], bool]:
    """How far a call got: to an array of the right shape, to a return, or to a crash's place."""
    places = [(frame.f_code.co_name != "__init__", line) for frame, line in tried.crash_frames]
    return tried.output is not None, tried.crash is None, places[:2], not tried.ran_away


def require(prober: Prober, tried: Tried, options: dict[Parameter, Options]) -> None:
    """Raise `Declined` unless the submission itself is to blame for this, its best attempt."""
    target, c = prober.target, tried.convention
    if re.search(DEVICE, tried.said):
        reason = Message(
            "{name} was not judged: it asks for a device that is not here; use the CPU."
        )
        raise Declined(reason.filled(name=target.name)) from tried.crash
    if re.search(OWN_FAULT, tried.said) or (target.name == ADAPTER and c.takes(Role.TOKENS)):
        return  # an adapter's author has said how to call it
    for reason in _unbuilt(target, tried, options):
        raise declined(target, reason, needs_instance=True)
    if tried.crash and "W_Q" in c.lacks and target.origin is Origin.CLASS:
        held = getattr(prober.built(c), "__dict__", {})  # its weights may be set after it is built
        if any(held[name] is None and isinstance(names.role(name), Weight) for name in held):
            raise declined(target, OWN_NUMBERS, needs_instance=True)
    for unknown in _undeclared(target, tried, options):
        raise declined(target, unknown)
    if tried.crash and target.origin in (Origin.FUNCTION, Origin.CLASS):
        at_usual = prober.attempt(c, USUAL)
        is_too_small = tried.refused and not at_usual.refused
        if is_too_small or (not at_usual.crash and (c.is_blind or "h" in c.lacks)):
            reason = Message("it refuses a small test input")
            raise declined(target, reason, needs_instance=True) from tried.crash
        if not at_usual.crash and _has_own_numbers(
            prober, tried, mild(5, 16, 2), mild(5, 16, 2, 1)
        ):
            raise declined(target, OWN_NUMBERS)
    in_constructor = any(frame.f_code.co_name == "__init__" for frame, _ in tried.crash_frames)
    if tried.refused and not in_constructor:
        raise declined(target, Message("it refuses a small test input")) from tried.crash
    other = prober.fitted(c, OTHER).map(lambda array: 0.9 * array)  # an instance's would be alike
    if not c.is_blind and _has_own_numbers(prober, tried, ORDINARY, other):
        raise declined(target, OWN_NUMBERS)
    if "h" in c.lacks and _has_own_heads(tried):
        raise declined(target, NO_HEADS, needs_instance=True)
    if not (in_constructor or _is_understood(prober, tried)):
        reason = Message(
            "no number of attention appears in it, so the judge may have called it wrongly"
        )
        raise declined(target, reason)


OWN_NUMBERS = Message(
    "it seems to have weights or tables of its own, where the judge cannot set them"
)
NO_HEADS = Message("no parameter seems to set the number of heads")


def _unbuilt(target: Target, tried: Tried, options: dict[Parameter, Options]) -> Iterator[Message]:
    """What the judge does not know about building it."""
    c = tried.convention
    guessed = [p.name for p, one in options.items() if one.is_guessed and p.required]
    if any(p.name in guessed and p.site is Site.CONSTRUCTOR for p in options):
        yield Message("the judge cannot tell what to pass as {names}", names=Joined(guessed))
    if isinstance(tried.crash, UnknownSetting):
        yield Message(
            "the judge cannot tell what to give as the setting {name}", name=str(tried.crash)
        )
    if outer := list(_unset_variables(target, tried)):
        yield Message("it depends on {names}, which the judge cannot set", names=Joined(outer))
    counts = [n for n in target.declared if names.role(n) is Role.HEADS and len(n) > 1]
    has_heads = (
        c.takes(Role.HEADS) or c.form.sizes or (c.implies_heads and tried.output is not None)
    )
    if (counts or names.MULTI_HEAD.search(target.name)) and not has_heads:
        yield NO_HEADS


def _undeclared(target: Target, tried: Tried, options: dict[Parameter, Options]) -> Iterator[Text]:
    """What it declares, or owns, that the judge cannot account for."""
    c, paths = tried.convention, [layer.name for layer in tried.convention.wiring.layers]
    if any(re.fullmatch(OTHER_ARRAYS, n) for n in target.declared) or ".data" in "".join(paths):
        yield Message("the judge does not know its kind of array")
    for name in sorted(target.declared):
        if re.search(EXTRAS, name) or (re.search(POSITIONS, name) and not tried.problem.precision):
            yield Message("it seems to do more than plain attention ({name})", name=name)
    if guessed := [p.name for p, one in options.items() if one.is_guessed and p.required]:
        yield Message("the judge cannot tell what to pass as {names}", names=Joined(guessed))
    if c.is_blind and (c.form.sizes or not tried.crash):
        yield c.wiring.unknown
    if paths and "W_Q" not in c.own_names:
        yield Message("it has one layer, where attention has 3 or 4")
    calls_an_array = re.search("(Tensor|ndarray)' object is not callable", tried.said)
    if calls_an_array and "W_Q" in c.own_names and c.origin is Origin.FUNCTION:
        yield Message("it seems to take layers")
    given = [p.name for p in c.reading if p.site is Site.CALL][:2]
    is_step = re.search("(?i)step|decod|increment|_new|new_|_t$", f"{target.name} {given[0]}")
    if is_step and target.said.mentions("cache|past") and (tried.crash or tried.output is None):
        yield Message("it seems to take one token at a time")
    if c.is_projected and given in (["q", "K"], ["query", "keys"]):
        yield Message("it seems to take one query at a time")


def _unset_variables(target: Target, tried: Tried) -> Iterator[str]:
    """Outer variables that may tie it to other weights or sizes than the judge's.

    One that stands for a size that it is given is merely stale, which is its own fault.
    """
    c = tried.convention
    heads = [p for p, way in c.reading.items() if way is Role.HEADS and p.site is not Site.GLOBAL]
    is_told = bool(c.form.sizes or heads)
    set_by_judge = {p.name for p in c.reading if p.site is Site.GLOBAL}
    for name, value in {**target.outer, **closure_of(target.entry)}.items():
        if name in set_by_judge or value is target.sample:
            continue
        if not isinstance(value, (int, float)):
            if weight_slots([value]) and not isinstance(value, type(target.sample)):
                yield name
        elif not is_told and (names.role(name) in SIZES or "scal" in name.lower()):
            yield name


def _has_own_numbers(prober: Prober, tried: Tried, one: Problem, other: Problem) -> bool:
    """Whether it holds or draws numbers that follow from no argument, as weights and tables do."""
    first, second = (Watched(prober, tried, problem) for problem in (one, other))
    has_tables = bool(tried.problem.precision)  # those of a rotation that has been measured
    for key, (array, is_trained) in first.arrays.items():
        fractions = np.unique(array[np.isfinite(array) & (array != np.round(array))])
        if key in second.arrays and (is_trained or (len(fractions) > 2 and not has_tables)):
            return True
    if "W_O" not in tried.convention.lacks or tried.output is None:
        return False
    # With one token, dropout can only scale a number or drop it. Fresh weights do more.
    alone = [prober.attempt(tried.convention, mild(1, 6, 2), seed=seed) for seed in (0, 1)]
    output, again = (attempt.output for attempt in alone)
    if output is None or again is None or np.array_equal(output, again):
        return False
    return len(np.unique((output / forward.trace(alone[0].problem).O).round(4))) > 3


def _has_own_heads(tried: Tried) -> bool:
    """Whether it is attention with a number of heads that it chose itself."""
    if tried.output is None:
        return False
    problems = (tried.problem.but(h=h) for h in head_counts(tried.problem.d_model))
    return any(np.abs(forward.trace(p).O - tried.output).max() < CLOSE for p in problems)


def _is_understood(prober: Prober, tried: Tried) -> bool:
    c, watched = tried.convention, Watched(prober, tried, ORDINARY)
    if watched.holds_scores or watched.holds_projections:
        return True
    if tried.crash and any(prober.target.said.mentions(one.suggested_by) for one in VARIANTS):
        return False  # it may want arguments of other shapes than plain attention's
    if tried.crash:  # the error must not be one that tokens with more axes would avoid
        control = prober.attempt(replace(c, layout=IMAGE, merges=False))
        return c.is_projected or _progress(control) <= _progress(tried)
    given = np.concatenate([M.ravel() for M in (*forward.project(tried.problem), tried.problem.X)])
    if tried.output is None or np.isin(tried.output, [0, *given]).all():
        return True  # it is unfinished: it returns nothing, or what it was given
    simpler = [transparent(ORDINARY.X, 2), mild(1, 6, 2), mild(5, 6, 1)]
    is_set = c.is_projected or "W_Q" in c.own_names or c.origin is Origin.FUNCTION
    return is_set and any(prober.attempt(c, problem).right for problem in simpler)
