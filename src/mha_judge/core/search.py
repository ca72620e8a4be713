"""Finding a way to call a layer on its own weights. The layer is then its own reference.

Its answer under a mask, or in steps with a cache, must be that of a plain call in which the judge
hides the same keys from its weights. So the variants can examine it as they do any other.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, product
from typing import Any, Union

import numpy as np

from ..arrays import TORCH
from ..arrays.slots import Slot, weight_slots
from ..attention.problem import Array, Feature, Problem
from ..attention.recipes import ORDINARY, random_problem
from ..calling.arguments import UnknownSetting
from ..calling.convention import Convention
from ..calling.form import ROOMY, Form, Sizes
from ..calling.layouts import BATCH_FIRST, BY_HEAD, BY_TOKEN, SEQUENCE_FIRST, SINGLE
from ..calling.properties import Found
from ..calling.supplies import Supplies
from ..calling.wiring import OWN_WEIGHTS
from ..inference import candidates, search
from ..inference.doubts import Failure
from ..inference.prober import Prober, Tried
from ..inference.signature import Signature, choices_for, combinations, guessed, with_setting
from ..inference.subject import Subject
from ..inference.target import Target
from ..source.names import Role
from ..source.text import Declined
from ..variants import cache, causal, cross, groups, rope
from ..variants.parameters import Parameter, Site, Supplier
from . import crashes, positions, scale, soundness
from .runs import MOVES, Runs, ancestors, way_back
from .structure import Core, NoCore

MOST_ATTEMPTS, MOST_CORES = 400, 12  # an attempt takes some 5 ms, and a core 30 attempts
MOST_UNKNOWN_SETTINGS = 3
OTHER_SIZES = [(192, 8), (512, 8)]  # its own defaults may want powers of 2
LONGEST = 8  # tokens for which the judge hides keys itself: it needs two runs for each
NORMS = {"rsqrt", "native_layer_norm", "fused_rms_norm", "native_group_norm", "native_batch_norm"}
# Plain attention needs none of these on its tokens.
EXTRA_WORK = {"tanh", "sigmoid", "relu", "gelu", "silu", "linalg_vector_norm", "var", "std", "mean"}
EXTRA_WORK |= NORMS


def does_more_than_attention(subject: Subject) -> bool:
    """Whether code that is not right by the reference runs a norm, a cap or a residual."""
    if subject.convention.library is not TORCH or subject.target.is_step:
        return False
    sharp = subject.probe.but(X=10 * subject.probe.X)  # small scores would hide a soft cap
    if subject.works and subject.attempt(sharp).right:
        return False
    if subject.declared.mentions("^(?!use_|with_).*alibi") and not subject.works:
        return True
    for operation in Runs(subject.prober, subject.convention, subject.probe).record().operations:
        data = [value for value in operation.inputs if value.is_data]
        is_input = [all(op.name in MOVES for op in way_back(v, lambda _: False)) for v in data]
        is_residual = operation.name == "add" and sorted(is_input) == [False, True]
        if is_residual or (data and operation.name in EXTRA_WORK):
            return True
    return False


class OnOwnWeights(Subject):
    """A subject with a core. `broken` is a fault that keeps the rest from being tested."""

    def __init__(self, signature: Signature, examined: Examined) -> None:
        runs = examined.core.runs
        self.examined, self.core, self.broken = examined, examined.core, examined.broken
        prober = runs.prober.unjudged()  # a broken core has no weights to hide keys from
        if not self.broken:
            prober = replace(prober, reference=Reference(examined.core).answer)
        tried = Tried(runs.problem, convention=runs.convention)
        super().__init__(prober, signature, search.Found(tried, None if self.broken else ()))
        self.probe = runs.problem
        if self.works and not np.triu(self.core.visible, 1).any():
            self.probe = self.probe.adding(causal.ALWAYS)

    def redefined(self, entry: Any, scope: dict[str, Any]) -> Subject:
        other = super().redefined(entry, scope)
        assert isinstance(other, OnOwnWeights)
        runs = Runs(other.prober.unjudged(), self.core.runs.convention, self.core.runs.problem)
        other.core = Core(runs) if self.broken else self.core.within(runs)
        other.examined = Examined(other.core)
        return other

    @property
    def has_positions(self) -> bool:
        has_bias = self.works and positions.has_bias(self.core)
        return has_bias or super().has_positions


class Crashing(Subject):
    """A layer on its own weights that crashes by its own fault, before it shows a core."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.prober, failure.signature, search.Found(failure.tried, None))
        assert failure.tried.crash
        # Its cause may lie on any earlier line.
        self.broken = self.fault_of(failure.tried.crash)._replace(stage="shape", excerpt=None)

    def redefined(self, entry: Any, scope: dict[str, Any]) -> Subject:
        """The crash may have come before any use of its tables or masks, so it is sought anew."""
        if not (found := on_own_weights(super().redefined(entry, scope).target)):
            raise NoCore
        return found


Own = Union[OnOwnWeights, Crashing]


@dataclass
class Examined:
    """A core, with what decides among the ways to call its layer."""

    core: Core

    @cached_property
    def broken(self) -> Found | None:
        return soundness.broken_structure(self.core) or soundness.tokens_are_mixed(self.core)

    @cached_property
    def scale(self) -> Found | None:
        return scale.wrong_scale(self.core)

    @cached_property
    def rotation(self) -> Found | None:
        is_named = self.core.runs.prober.target.declared.mentions(rope.RotaryPositions.suggested_by)
        return positions.broken_rotation(self.core) if is_named else None

    @property
    def rank(self) -> tuple[bool, ...]:
        """Greater is better, and all True leaves nothing to look for."""
        if self.broken:
            return (False,)
        has_tables = any(
            isinstance(s, rope.Table) for s in self.core.runs.convention.supplies.values()
        )
        turns = bool(self.rotation and self.rotation.counts == "held")
        is_scaled = not (self.scale and self.scale.counts == "fault")
        return True, turns or not has_tables, is_scaled


def has_a_norm(subject: Own) -> bool:
    """Whether one leads to its result, so that no reference can serve. A crash may hide it."""
    if isinstance(subject, Crashing):
        return True
    steps = (op for value in subject.core.base.returned[:1] for op in ancestors(value))
    return any(op.name in NORMS and any(value.is_data for value in op.inputs) for op in steps)


def cannot_be_wired(target: Target) -> bool:
    """Whether the reference is of no use, so that a search for it would only cost time."""
    try:
        return search.has_unknown_weights(Prober(target), choices_for(target))
    except Declined:
        return True


def on_own_weights(target: Target) -> Own | None:
    """The layer with the way of calling that suits it best. None if no core was found in any."""
    with suppress(Declined):
        prober, signature = Prober(target).unjudged(), choices_for(target)
        for _ in range(1 + MOST_UNKNOWN_SETTINGS):
            attempts = _Attempts(prober, signature)
            if best := _best(prober, signature, attempts):
                return OnOwnWeights(signature, best) if _is_sure(best, signature) else None
            if not (name := attempts.unknown_setting):
                return _crashing(prober, signature, attempts)
            signature = with_setting(signature, name, target)
    return None


def _is_sure(best: Examined, signature: Signature) -> bool:
    """False if a guess of the judge's may be what is wrong."""
    unknown = guessed(signature)
    is_broken_anyway = best.broken and all(p.site is not Site.CALL for p in unknown)
    return bool(all(best.rank) or not unknown or is_broken_anyway)


class _Attempts:
    """It makes them as they are asked for. Only a crash is kept, since a result holds its layer."""

    def __init__(self, prober: Prober, signature: Signature) -> None:
        self._prober, self._signature = prober, signature
        self.crashed: list[Tried] = []
        self.has_run = self.is_cut_short = False

    def __iter__(self) -> Iterator[Tried]:
        every = _attempts(self._prober, self._signature)
        for count, tried in enumerate(islice(every, MOST_ATTEMPTS), 1):
            self.is_cut_short = count == MOST_ATTEMPTS
            if tried.crash:
                self.crashed.append(tried)
            elif not self.has_run:  # it may only have taken the tokens for a batch
                is_by_chance = tried.convention.layout == SEQUENCE_FIRST
                self.has_run = not is_by_chance or _tokens_meet(self._prober, tried)
            yield tried

    @property
    def unknown_setting(self) -> str:
        errors = (tried.crash.error for tried in self.crashed if tried.crash)
        return next((str(error) for error in errors if isinstance(error, UnknownSetting)), "")


def _crashing(prober: Prober, signature: Signature, made: _Attempts) -> Crashing | None:
    if made.has_run or not made.crashed or (made.is_cut_short and _has_choices(signature)):
        return None
    failure = crashes.own_crash(prober, signature, made.crashed)
    return Crashing(failure) if failure else None


def _best(prober: Prober, signature: Signature, attempts: Iterable[Tried]) -> Examined | None:
    best: Examined | None = None
    for convention in islice(_running(prober, attempts), MOST_CORES):
        try:
            examined = Examined(Core(Runs(prober, convention, ORDINARY)))
            rank = examined.rank  # which may also find that there is no core
        except NoCore:
            continue
        if not best or rank > best.rank:
            best = examined
        if all(best.rank) or (best.rank[:2] == (True, True) and not _has_choices(signature)):
            break
    return best


def _has_choices(signature: Signature) -> bool:
    """Whether another size for some parameter might mend the scale."""
    return any(len(c.supplies) > 1 and not c.variant for c in signature.values())


def _running(prober: Prober, attempts: Iterable[Tried]) -> Iterator[Convention]:
    """The conventions in which the tokens meet or, if they meet in none, one that runs."""
    apart, not_finite, outputs = list[Convention](), list[Convention](), set[bytes]()
    for tried in attempts:
        if tried.output is None:
            continue
        if not np.isfinite(tried.output).all():
            not_finite.append(tried.convention)
            continue
        if (numbers := tried.output.round(4).tobytes()) in outputs:
            continue
        outputs.add(numbers)
        if _tokens_meet(prober, tried):
            yield tried.convention
        else:
            apart.append(tried.convention)
    # With a cache for the earlier tokens, its rows may be a batch of one token each.
    has_cache = prober.target.declared.mentions(cache.NAMES_IT)
    may_take_one_token = has_cache and all(convention.layout == SINGLE for convention in apart)
    if len(apart) < len(outputs):
        return
    if not_finite:  # the tokens may well have met there
        yield not_finite[0]
    elif not may_take_one_token:
        yield from [way for way in apart if way.layout != SEQUENCE_FIRST][:1]


def _tokens_meet(prober: Prober, tried: Tried) -> bool:
    changed = prober.attempt(tried.convention, tried.problem.negating(2))
    return tried.differs_from(changed, np.arange(tried.problem.T) != 2)


def _attempts(prober: Prober, signature: Signature) -> Iterator[Tried]:
    target = prober.target
    sizes = candidates.own_sizes(target)[0] if target.origin.is_built else None
    layouts = [BATCH_FIRST, SEQUENCE_FIRST, SINGLE]
    if not any(TORCH.is_parameter(slot.value) for slot in _held(prober, signature, sizes)):
        layouts = [BY_HEAD, BY_TOKEN, *layouts]  # with no layers, it may be given the heads apart
    every = islice(combinations(signature), candidates.MOST_COMBINATIONS)
    features = _features(signature)[: 1 if sizes else None]
    runs_with: list[Supplies] = []
    for always, supplies in product(features, map(_with_half_turned, every)):
        has_run = False
        if supplies in runs_with:
            continue
        for float32, layout in product((False, True), layouts):
            if has_run and (float32 or layout == SINGLE):
                break
            form = Form(float32=float32, sizes=sizes, always=always, is_on_own_weights=True)
            convention = Convention(supplies, target.origin, target.method, TORCH, layout)
            convention = replace(convention, wiring=OWN_WEIGHTS, form=form)
            for tried in _with_each_table(prober, convention, signature):
                has_run |= tried.output is not None
                yield tried
        runs_with += [supplies] if has_run else []


def _held(prober: Prober, signature: Signature, sizes: Sizes | None) -> list[Slot]:
    target, form = prober.target, Form(sizes=sizes, always=(ROOMY,))
    supplies = next(combinations(signature))
    convention = Convention(supplies, target.origin, target.method, TORCH, BATCH_FIRST, form=form)
    return weight_slots(prober.built(convention))


def _features(signature: Signature) -> list[tuple[Feature, ...]]:
    """What to have in every call: a rotation and groups, where parameters offer them."""
    suppliers = [supply for choices in signature.values() for supply in choices.supplies]
    offers_rope = any(isinstance(supply, (rope.Switch, rope.Table)) for supply in suppliers)
    turning = (rope.TURNED,) if offers_rope else ()
    has_groups = any(isinstance(supply, groups.KeyHeads) for supply in suppliers)
    grouping = [(groups.SOME,), ()] if has_groups else [()]
    others = [] if guessed(signature) else OTHER_SIZES  # a guess may be a number of layers
    sizes = [ROOMY, *(replace(ROOMY, own=own) for own in others)]
    return [(roomy, *turning, *grouped) for roomy, grouped in product(sizes, grouping)]


class HalfAHead(Supplier):
    def value(self, problem: Problem) -> int:
        return problem.d_k // 2


def _with_half_turned(supplies: Supplies) -> Supplies:
    """Latent attention takes its rotary part from a head's width, and needs some left."""
    widths = [parameter for parameter, supply in supplies.items() if supply is Role.HEAD_WIDTH]
    turned = [parameter for parameter in widths if parameter.is_named(f".*{rope.ROPE}.*|dh?r")]
    unturned = [parameter for parameter in widths if parameter.is_named(".*nope.*")]
    is_told_the_sum = any(p not in (*turned, *unturned) and not p.is_named("v.*") for p in widths)
    return {**supplies, **dict.fromkeys(turned + unturned * is_told_the_sum, HalfAHead())}


def _with_each_table(
    prober: Prober, convention: Convention, signature: Signature
) -> Iterator[Tried]:
    """The attempts with other suppliers and, if it takes tables, with each that may fit."""
    tables = [p for p, supply in convention.supplies.items() if isinstance(supply, rope.Table)]
    if not tables:
        yield from search.with_other_suppliers(prober, convention, signature)
        return
    d_k, declared = prober.fitted(convention, ORDINARY).d_k, prober.target.declared
    widths = candidates.counts(prober.built(convention), None)
    shares = [width / d_k for width in widths if width % 2 == 0 and width <= 256]
    shares = sorted(
        {*rope.SHARES, *shares}, key=lambda share: (share not in shares, abs(share - 1))
    )
    each = [rope.tables(p, declared, required=True, shares=shares) for p in tables]
    errors = []
    for chosen in zip(*each):
        given = convention.supplying(dict(zip(tables, chosen)))
        tried = next(
            iter(attempts := search.with_other_suppliers(prober, given, _but(signature, tables)))
        )
        yield from (tried, *attempts)
        errors.append(tried.error_text)
        if tried.crash and len(errors) == 24 and len(set(errors)) == 1:  # no table is the cause
            return


def _but(signature: Signature, left_out: list[Parameter]) -> Signature:
    return {p: choices for p, choices in signature.items() if p not in left_out}


class Reference:
    """The layer's own answer to a problem: from a plain call, with the judge hiding the keys."""

    def __init__(self, core: Core) -> None:
        self._runs = core.runs
        self._cores: dict[int, Core | None] = {core.T: core}
        self._first = core
        self._answers: dict[object, Array | None] = {}

    def answer(self, problem: Problem) -> Array | None:
        always = self._runs.convention.form.always
        kept = [f for f in problem.features if f in always or isinstance(f, cross.Cross)]
        plain, visible = problem.but(features=tuple(kept), is_training=False), problem.visible()
        key = problem.X.tobytes(), tuple(kept), visible is None or visible.tobytes()
        if key not in self._answers:
            self._answers[key] = self._computed(plain, visible)
        return self._answers[key]

    def _computed(self, plain: Problem, visible: Array | None) -> Array | None:
        is_causal = not np.triu(self._first.visible, 1).any()
        own = np.tri(plain.T, plain.key_count) if is_causal else np.ones((plain.T, plain.key_count))
        if visible is None or (visible >= own).all():
            return self._runs.prober.attempt(self._runs.convention, plain).output
        can_hide = plain.is_self_attention and not self._first.weighs_more
        core = self._core_for(plain.T) if can_hide else None
        return self._runs.record(plain, core.hiding(visible)).output if core else None

    def _core_for(self, T: int) -> Core | None:
        if T not in self._cores and T <= LONGEST:
            try:
                core = Core(Runs(self._runs.prober, self._runs.convention, random_problem(T, 6, 2)))
                self._cores[T] = None if soundness.broken_structure(core) else core
            except NoCore:
                self._cores[T] = None
        return self._cores.get(T)
