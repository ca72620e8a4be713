"""A mask that the caller gives. Any one convention is right, if it is kept to."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..attention.forward import Change
from ..attention.mistakes import Mistake, Section
from ..attention.problem import BATCH, Array, Feature, Problem
from ..attention.recipes import designed, mild
from ..messages import Joined, Message, UsageError
from . import causal, window
from .variant import (
    OMITTED,
    Attempt,
    Callee,
    Coverage,
    Declared,
    Fixed,
    Law,
    Parameter,
    Site,
    Use,
    Variant,
    differ,
    with_token_negated,
)

LENGTHS_NAME = "validlen(?:gth)?s?|lengths|seqlens"
PADDING_NAME = f".*pad.*|(?:key|k|kv)mask|{LENGTHS_NAME}"
NAME = f"(?!.*(?:head|q|query)mask).*mask.*|{LENGTHS_NAME}|atte?n(?:tion)?bias"
PLAIN_NAME = f"(?:att|attn|attention|causal)?mask|{PADDING_NAME}"  # it surely serves every call


class Pairs(Feature):
    def visible(self, problem: Problem) -> Array:
        """No row is hidden whole, even together with padding or the future."""
        T, keys = problem.T, problem.key_count
        visible = np.random.RandomState(1 + problem.neighbour).random_sample((T, keys)) < 0.55
        last_kept = _unpadded(problem) - 1 if PADDING in problem.features else keys - 1
        visible[np.arange(T), np.minimum(np.arange(T) // 2, last_kept)] = True
        if problem.has(window.Window):
            np.fill_diagonal(visible, True)
        for call in problem.calls():  # code with a cache may take a mask for the prompt alone
            visible[call.span] |= call.span.start > 0
        return visible


class Padding(Feature):
    def visible(self, problem: Problem) -> Array:
        return np.tile(np.arange(problem.key_count) < _unpadded(problem), (problem.T, 1))


class Holes(Feature):
    def visible(self, problem: Problem) -> Array:
        return np.tile(np.arange(problem.key_count) != 1, (problem.T, 1))


def _unpadded(problem: Problem) -> int:
    """In the middle of a batch it has the most padding, and at the end less than others."""
    hidden = (1 + (problem.batch_index or 1) + problem.neighbour) % 3
    return max(problem.key_count - hidden, 1)


PAIRS = Pairs("mask", Message("with a mask"), batch_index=1)
PADDING = Padding("padding", Message("with a mask that hides whole keys"), batch_index=1)
HOLES = Holes("holes", "", batch_index=1)  # padding is often at the end, so this is only a warning

# The last T is the keys'. Shapes that give each sequence its own mask come first: they test more.
Axes = tuple[str, ...]
PAIR_SHAPES = ["B,1,T,T", "B,T,T", "T,T", "B,h,T,T", "B·h,T,T", "T,T,B"]
KEY_SHAPES = ["B,T", "B,1,T", "B,1,1,T", "T"]


@dataclass(frozen=True)
class Meaning:
    words: Message
    encode: Callable[[Array], Array]


LENGTHS = Meaning(Message("of lengths"), lambda visible: visible.sum(axis=-1))
ADDED = Meaning(Message("added to the scores"), lambda visible: np.where(visible, 0.0, -1e9))
INFINITE = Meaning(Message("-inf = hidden"), lambda visible: np.where(visible, 0.0, -np.inf))
MEANINGS = [
    Meaning(Message("False = hidden"), lambda visible: visible),
    Meaning(Message("True = hidden"), lambda visible: ~visible),
    Meaning(Message("0 = hidden"), lambda visible: visible.astype(float)),
    Meaning(Message("1 = hidden"), lambda visible: 1.0 - visible),
    ADDED,
    INFINITE,
]


def parse_shape(text: str) -> Axes:
    """The axes that --mask-shape names. S or L may stand for T, and H for h."""
    spelt = text.upper().translate(str.maketrans("SLH*，×X", "TTh·,,,", "()[]（） '"))
    axes = tuple(spelt.strip(",").split(","))
    if not re.fullmatch(r"(B·h,|(B,|1,)?(h,|1,)?)(T,|1,)?T|T,(T,)?B", ",".join(axes)):
        raise UsageError(
            "--mask-shape: {text!r} is not a shape such as T,T or B,T or B,T,T or B,1,1,T",
            text=text,
        )
    return axes


class Unmasked(Use):
    def value(self, problem: Problem) -> object:
        return OMITTED


@dataclass(frozen=True)
class Mask(Use):
    """One convention: what the mask hides, its shape, and what its numbers mean."""

    feature: Feature
    axes: Axes
    meaning: Meaning
    is_batched: bool  # the submission takes a batch, whether or not the mask has that axis
    required: bool = False
    holds_future: bool = True  # a causal caller's mask does, unless a flag is there for that
    serves_hint: bool = False  # the causal flag needs the triangle passed here too
    absent: object = OMITTED  # what it gets where nothing is hidden, unless it requires a mask
    is_cut: bool = True  # to the rows of one call; or else the code does that itself

    def in_steps(self) -> list[Use]:
        return [self, replace(self, is_cut=False)]

    @property
    def shape(self) -> str:
        axes = self.axes[:-1] if self.meaning is LENGTHS else self.axes
        return f"({axes[0]},)" if len(axes) == 1 else f"({', '.join(axes)})"

    def value(self, problem: Problem) -> object:
        hiding: list[Feature] = [self.feature] if self.feature in problem.features else []
        has_future = self.serves_hint or (hiding and self.holds_future)
        if self.feature is PAIRS and has_future and problem.has(causal.Causal):
            hiding.append(causal.ALWAYS)
        if not (hiding or self.required):
            return self.absent
        has_batch_axis = self.is_batched and any("B" in axis for axis in self.axes)
        sequences = problem.batch() if has_batch_axis else [problem]
        visible = np.ones((len(sequences), problem.T, problem.key_count), dtype=np.bool_)
        for feature in hiding:
            visible &= np.array([feature.visible(one) for one in sequences])
        if self.is_cut:
            visible = visible[:, problem.span, : problem.span.stop]
        encoded = np.array(self.meaning.encode(self._shaped(visible, problem.h)))
        return encoded if encoded.ndim else encoded.item()

    def _shaped(self, visible: Array, h: int) -> Array:
        """From (B, queries, keys)."""
        B, T, keys = visible.shape
        if self.axes.count("T") == 1:
            visible, T = visible[:, -1], keys
        if self.axes[-1] == "B":
            return np.moveaxis(visible, 0, -1)
        if any("h" in axis for axis in self.axes):
            visible = visible.repeat(h, axis=0)
        sizes = {"B": B, "h": h, "B·h": B * h, "T": T, "1": 1}
        return visible.reshape([*map(sizes.__getitem__, self.axes[:-1]), keys])


def conventions(parameter: Parameter, is_batched: bool, stated: Axes = ()) -> list[Mask]:
    """Those to try. A mask whose name says padding hides each sequence's own keys."""
    is_padding = parameter.is_named(PADDING_NAME)
    shapes = KEY_SHAPES + PAIR_SHAPES if is_padding else PAIR_SHAPES + KEY_SHAPES
    if parameter.is_named(LENGTHS_NAME):  # one for each sequence, with any axes that it may need
        shapes = ["B,T", "B,1,T", "B,1,1,T", "B,1,1,1,T"] if is_batched else ["T"]
        axes_of = (tuple(shape.split(",")) for shape in shapes)
        return [Mask(PADDING, axes, LENGTHS, is_batched, parameter.required) for axes in axes_of]
    found = []
    for axes in [stated] if stated else [tuple(shape.split(",")) for shape in shapes]:
        has_batch = "B" in "".join(axes)
        if stated or has_batch == is_batched or not (has_batch or is_padding):
            feature = PADDING if is_padding or axes.count("T") == 1 else PAIRS
            meanings = [*MEANINGS, LENGTHS] if axes == ("B", "T") and not stated else MEANINGS
            found += [Mask(feature, axes, m, is_batched, parameter.required) for m in meanings]
    return found


MISTAKES: list[Mistake] = []
NONE_PASSED = Message("--causal passes no mask; if the caller hides the future, leave the flag out")


class Masks(Variant):
    name = "mask"
    features = (PAIRS, PADDING)
    mistakes = MISTAKES
    trait = PAIRS.phrase
    reason = Message(
        "Why: a hidden key must get a weight of 0, and the others must still sum to 1. So its "
        "score must be -inf before the softmax."
    )

    def uses(self, parameter: Parameter, declared: Declared) -> list[Use]:
        if not parameter.is_named(NAME) or parameter.site not in (Site.CALL, Site.CONSTRUCTOR):
            return []
        if parameter.required:
            return [Fixed(None), *conventions(parameter, is_batched=True)]
        return [Unmasked()] if parameter.default is None else []

    def examine(self, callee: Callee) -> Coverage | None:
        parameters = [p for p in callee.claimed(self) if p.required or p.site is Site.CALL]
        if callee.task.mask_shape and not parameters:
            callee.warn(Message("--mask-shape was given, but no parameter seems to take a mask"))
        if not (parameters and callee.works):  # a mask is tested once the rest is right
            return None
        stated, found = callee.task.mask_shape, dict[Parameter, Mask]()
        is_for_keys = stated.count("T") == 1
        meant = min(parameters, key=lambda p: p.is_named(PADDING_NAME) != is_for_keys)
        for parameter in sorted(parameters, key=lambda p: not p.is_named(PADDING_NAME)):
            options = conventions(
                parameter, "B" in callee.layout, stated if parameter is meant else ()
            )
            options = [o for o in options if all(o.feature != m.feature for m in found.values())]
            if callee.uses()[parameter] == Fixed(None):
                options = [replace(one, required=False, absent=None) for one in options]
            mask = _settle(
                callee, parameter, options, is_stated=bool(stated) and parameter is meant
            )
            if isinstance(mask, Mask):
                found[parameter] = _beside_flags(callee, parameter, mask)
            else:
                note = Message("its parameter {name} was not tested: {reason}")
                callee.warn(note.filled(name=parameter.name, reason=mask))
        if not found:
            return None
        if callee.task.always and not (callee.probe.features or callee.uses(causal.Flag)):
            callee.warn(NONE_PASSED)
        found = {p: found[p] for p in parameters if p in found}
        facts = [Joined([p.name, mask.meaning.words], " ") for p, mask in found.items()]
        details = [Joined([p.name, m.shape, m.meaning.words], " ") for p, m in found.items()]
        features = [one for one in self.features if any(m.feature is one for m in found.values())]
        shapes = Joined([mask.shape for mask in found.values()], Message(" and "))
        return Coverage(features, Joined(details), [p.name for p in found], facts, shapes)

    def law(self, callee: Callee) -> Law | None:
        law, runs = Law(Message("a hidden token changes nothing")), False
        for parameter in [p for p in callee.claimed(self) if p.is_named(PLAIN_NAME)][:1]:
            for mask in conventions(parameter, "B" in callee.layout, callee.task.mask_shape):
                uses = {parameter: replace(mask, feature=HOLES)}
                problem = callee.probe.adding(HOLES)
                one = callee.attempt(problem, uses)
                if one.output is not None:
                    other, runs = callee.attempt(with_token_negated(problem, 1), uses), True
                    if not differ(one, other, np.arange(problem.T) != 1):
                        return law
        breach = Message(
            "with token 1 hidden by any kind of mask, other rows change if it is negated"
        )
        return law._replace(breach=breach) if runs else None

    def allows(self, callee: Callee, problem: Problem) -> bool:
        """With another sequence, a mask that went untested may be the one that counts."""
        if PADDING in problem.features and problem.calls():  # it would hide the newest tokens
            return False
        tested = {mask.feature for mask in callee.uses(Mask).values()}
        has_spare = len(callee.claimed(self)) > len(tested)
        return not (has_spare and _is_masked(problem) and not problem.is_self_attention)


def _settle(
    callee: Callee, parameter: Parameter, options: list[Mask], is_stated: bool
) -> Mask | Message:
    """The convention that the mask follows or, if wrong, means to. Or why neither is known."""
    if not options:
        return Message("a mask of its kind was")
    tried: list[tuple[Mask, Attempt]] = []
    for mask in options:
        if mask.meaning is INFINITE and _scales_it_down(callee, tried[-1][1]):  # after ADDED
            continue
        tried.append((mask, callee.attempt(callee.probe.adding(mask.feature), {parameter: mask})))
        if tried[-1][1].right:
            _warn_of_holes(callee, parameter, mask)
            _warn_of_high_scores(callee, parameter, mask)
            if not is_stated:
                _warn_of_other_shapes(callee, parameter, mask, options, tried[-1][1])
            return mask
    running = [(mask, attempt) for mask, attempt in tried if attempt.output is not None]
    if any(attempt.ran_away for _, attempt in tried):
        return Message("with a mask, it did not end")
    if not running:
        flags_off = dict.fromkeys(callee.uses(causal.Flag), Fixed(False))
        on = {**flags_off, parameter: Fixed(True)}
        switched = callee.attempt(callee.probe.adding(causal.ALWAYS), on)
        if switched.right and not callee.probe.features:
            return Message("it is a switch for causal attention")
        if is_stated or _fails_on_any_mask([attempt for _, attempt in tried]):
            return options[0]
        return Message(
            "it took no mask that the judge knows ({error})", error=tried[0][1].said[:120]
        )
    is_alone = len(callee.claimed(Masks())) == 1
    must_work = is_stated or is_alone or parameter.is_named(PLAIN_NAME)
    if not must_work or any(_is_no_mistake(callee, attempt) for _, attempt in running):
        return Message("it does not act as any mask that the judge knows")

    def is_neutral(mask: Mask) -> bool:
        """In the intended convention, a mask that hides nothing changes nothing."""
        return callee.attempt(callee.probe, {parameter: replace(mask, required=True)}).right

    return next((mask for mask, _ in running if is_neutral(mask)), running[0][0])


def _scales_it_down(callee: Callee, added: Attempt) -> bool:
    """Whether -1e9 only dims a key, as in `(1 - mask) * -1e-9`. Then -inf would pass by luck."""
    return added.output is not None and not callee.gives(added, callee.probe)


def _fails_on_any_mask(attempts: list[Attempt]) -> bool:
    """Whether the error does not depend on the mask, and is no call for another kind of thing."""
    first = attempts[0]
    if re.search("is not defined|ambiguous|no attribute '(?!mask')", first.said):
        return True
    is_on_purpose = first.refused or not first.crash or "callable" in first.said
    return not is_on_purpose and all(attempt.said == first.said for attempt in attempts)


def _is_no_mistake(callee: Callee, attempt: Attempt) -> bool:
    """Whether any mask turns it causal; or it pads queries too, and is right on the rest."""
    if callee.gives(attempt, callee.probe.adding(causal.ALWAYS)):
        return not callee.probe.features
    rows = PADDING.visible(attempt.problem)[-1]
    return PADDING in attempt.problem.features and callee.gives(attempt, attempt.problem, rows)


def _warn_of_holes(callee: Callee, parameter: Parameter, mask: Mask) -> None:
    if mask.feature is not PADDING or mask.meaning is LENGTHS:
        return
    holed = callee.attempt(callee.probe.adding(HOLES), {parameter: replace(mask, feature=HOLES)})
    if not (holed.right or holed.refused):
        note = Message("its {name} is right only where the hidden keys are the last ones")
        callee.warn(note.filled(name=parameter.name))


def _warn_of_high_scores(callee: Callee, parameter: Parameter, mask: Mask) -> None:
    """Code that hides after exp is right, until a hidden score makes the others underflow."""
    loud = designed([1] * 5, [-900, -900, -900, -900, 900], [1] * 5).adding(*callee.probe.features)
    output = callee.attempt(loud.adding(mask.feature), {parameter: mask}).output
    if output is not None and np.isnan(output).any() and callee.attempt(loud).right:
        note = Message("it gives NaN where its {name} hides a score far above the others")
        callee.warn(note.filled(name=parameter.name))


def _warn_of_other_shapes(
    callee: Callee, parameter: Parameter, right: Mask, options: list[Mask], passed: Attempt
) -> None:
    """Warn if the code invites another number of axes, and is wrong with it.

    It does so by a branch that only those take, or by taking a batch but no mask for each sequence.
    """
    alike = [one for one in options if one.meaning is right.meaning and one.axes[-1] == "T"]
    lacks_batch = right.is_batched and "B" not in "".join(right.axes)
    # With as many heads as sequences, a mask on the wrong axis raises no error.
    even = mild(5, 3 * BATCH, BATCH).adding(*callee.probe.features)

    def warn_if_by_luck(mask: Mask) -> None:
        attempt = callee.attempt(even.adding(mask.feature), {parameter: mask})
        if attempt.output is not None and not attempt.right and callee.attempt(even).right:
            note = Message("its {name} of shape {shape} is wrong for as many sequences as heads")
            callee.warn(note.filled(name=parameter.name, shape=mask.shape))

    warn_if_by_luck(right)
    for count in {len(one.axes) for one in alike} - {len(right.axes)}:
        masks = [one for one in alike if len(one.axes) == count]
        tried = [callee.attempt(callee.probe.adding(m.feature), {parameter: m}) for m in masks]
        for mask in [mask for mask, attempt in zip(masks, tried) if attempt.right][:1]:
            warn_if_by_luck(mask)
        if any(attempt.right or attempt.refused for attempt in tried):
            continue
        first = callee.attempt(even.adding(masks[0].feature), {parameter: masks[0]})
        has_branch = first.output is not None and not first.lines <= passed.lines
        if has_branch or (lacks_batch and count == 3 and first.output is not None):
            note = Message(
                "its {name} is right in the shape {right}, and wrong in the shape {wrong}; "
                "if your task has that shape, add --mask-shape {axes}"
            )
            wrong, axes = masks[0].shape, ",".join(masks[0].axes)
            callee.warn(note.filled(name=parameter.name, right=right.shape, wrong=wrong, axes=axes))


def _beside_flags(callee: Callee, parameter: Parameter, mask: Mask) -> Mask:
    """The mask, adopted. A causal flag hides the future itself, unless it is only a hint."""
    flags = callee.uses(causal.Flag)
    callee.adopt({parameter: replace(mask, holds_future=not flags)})
    flagged = callee.probe.adding(causal.FLAGGED)
    if flags and mask.feature is PAIRS and callee.attempt(flagged).crash:
        hints: dict[Parameter, Use] = {p: replace(flags[p], yields_to=PAIRS) for p in flags}
        hints[parameter] = replace(mask, serves_hint=True)
        if callee.attempt(flagged, hints).right:
            callee.adopt(hints)
    return mask


def _is_masked(p: Problem) -> bool:
    return PAIRS in p.features or PADDING in p.features


def _hides(p: Problem) -> bool:
    return p.visible() is not None


def _with_given(p: Problem, change: Change) -> Array | None:
    """What a query sees, with a change to each mask that is given."""
    masks = [
        change(mask) if feature in (PAIRS, PADDING) else mask
        for feature in p.features
        if (mask := feature.visible(p)) is not None
    ]
    return np.logical_and.reduce(masks) if masks else None


# A mask that is given cannot be inverted: True may mean either, if it is kept to.
scores = Section(MISTAKES, "scores")
HIDE = Message("set the hidden scores to -inf before the softmax")
KEYS_LAST = Message("put the keys along its last axis")


@scores.instead_of("visible", "a mask that has no effect", HIDE, when=_is_masked)
def mask_ignored(p: Problem) -> Array | None:
    return _with_given(p, np.ones_like)


@scores.instead_of("hide", "hidden scores set to 0, which still get weight", HIDE, when=_hides)
def masked_with_zero(S: Array, visible: Array | None) -> Array:
    return S if visible is None else S * visible


@scores.after("softmax", "masking after the softmax", HIDE, when=_hides, skips="hide")
def masked_after_softmax(P: Array, p: Problem) -> Array:
    return masked_with_zero(P, p.visible())


@scores.instead_of("visible", "a transposed mask", KEYS_LAST, when=_is_masked)
def mask_transposed(p: Problem) -> Array | None:
    return _with_given(p, np.transpose)
