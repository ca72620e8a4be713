"""From a convention to its form: what will be tested, what will not, and how it is called."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from ..attention.problem import Feature, Problem, terms
from ..attention.recipes import ORDINARY, mild
from ..messages import Joined, Message, Text
from ..source import names
from ..source.entry import SIGNATURE
from ..source.names import Role
from ..variants import VARIANTS, batch, cross
from ..variants.variant import (
    DEFAULT,
    Attempt,
    Coverage,
    Fixed,
    Parameter,
    Site,
    Use,
    Uses,
    Variant,
)
from .attempts import Prober, Tried
from .convention import BATCH_FIRST, SEQUENCE_FIRST, Container, Convention, reset_method
from .evidence import declined
from .form import phrase
from .signature import Options, Origin

# Parameters that change how or what else it returns, but not the numbers of attention.
HARMLESS = (
    "(?:return|need|output|average|get|ret|save|store)(?:all)?(?:att|weight|score|prob).*"
    "|verbose|debug|device|dtype|name|batchfirst|(?:random)?seed|rng|layer(?:idx|id)"
)
LONGEST_OUTGROWN = 1024  # tokens; a call past a longer table would cost too much memory
PROBES = [ORDINARY, *(ORDINARY.adding(one.built_in) for one in VARIANTS if one.built_in)]
CONTAINERS = {
    Container.LISTS: (Message("lists"), Message("batched lists")),
    Container.ARRAYS: (Message("NumPy arrays"), Message("batched NumPy arrays")),
    Container.TENSORS: (Message("tensors"), Message("batched tensors")),
}


class Examined:
    """The submission as the variants see it: their `Callee`."""

    def __init__(
        self,
        prober: Prober,
        c: Convention,
        options: dict[Parameter, Options],
        probe: Problem,
        works: bool,
    ) -> None:
        self.prober, self.options, self.convention = prober, options, c
        target = prober.target
        self.task, self.declared, self.probe, self.works = target.task, target.said, probe, works
        self.is_projected, self.is_module = c.is_projected, target.is_module
        self.owns_weights, self.is_built = bool(c.wiring.layers[1:]), bool(c.form.sizes)
        self.can_reset = bool(reset_method(target.sample))
        self.is_blind, self.has_positions = c.is_blind, False
        # Practice sites split self-attention into steps, of which the last is given Q, K and V.
        self.titles = target.neighbours if c.is_projected else [target.name]
        self.token_inputs = 1 + c.takes(Role.KEYS, Role.KEYS_AND_VALUES) + c.takes(Role.VALUES)
        lengths = [p for p, way in c.reading.items() if way is Role.LENGTH]
        self.is_told_length = any(p.site in (Site.CALL, Site.GLOBAL) for p in lengths)
        self.notes: list[Text] = []
        self.coverage: dict[str, Coverage] = {}

    def examine(self, variants: list[Variant]) -> None:
        self.coverage.update({one.name: found for one in variants if (found := one.examine(self))})

    @property
    def layout(self) -> str:
        return self.convention.layout

    @property
    def always(self) -> tuple[Feature, ...]:
        return self.convention.form.always

    def assume(self, kind: type[Feature], *features: Feature) -> None:
        self._reform(always=(*(f for f in self.always if not isinstance(f, kind)), *features))
        tried = self.attempt(ORDINARY)
        right = [probe for probe in PROBES if self.gives(tried, probe)]
        self.probe, self.works = next(iter(right), self.probe), bool(right)

    def limit(self, T: int) -> int:
        self._reform(longest=(longest := min(T, self.convention.form.longest or T)))
        return longest

    def _reform(self, **changes: Any) -> None:
        self.convention = replace(self.convention, form=replace(self.convention.form, **changes))

    def fitted(self, problem: Problem) -> Problem:
        return self.prober.fitted(self.convention, problem)

    def uses(self, kind: type[Use] = Use) -> Mapping[Parameter, Any]:
        return {p: way for p, way in self.convention.reading.items() if isinstance(way, kind)}

    def claimed(self, variant: Variant) -> list[Parameter]:
        return [p for p, one in self.options.items() if type(one.variant) is type(variant)]

    def attempt(self, problem: Problem, uses: Uses | None = None) -> Tried:
        reading = {**self.convention.reading, **(uses or {})}
        return self.prober.attempt(replace(self.convention, reading=reading), problem)

    def gives(self, attempt: Attempt, problem: Problem, rows: Any = ...) -> bool:
        return self.prober.gives(attempt, problem, rows)

    def is_attention(self, attempt: Attempt, *features: Feature) -> bool:
        return any(self.gives(attempt, probe.adding(*features)) for probe in PROBES)

    def adopt(self, uses: Uses) -> None:
        self.convention = replace(self.convention, reading={**self.convention.reading, **uses})

    def warn(self, note: Message) -> None:
        self.notes += [] if note in self.notes else [note]

    def decline(self, reason: Message) -> Exception:
        return declined(self.prober.target, reason, needs_instance=True)


def covered(callee: Examined) -> Convention:
    """The convention that the variants have settled, with its form filled in."""
    prober, target = callee.prober, callee.prober.target
    coverage = {
        one.name: callee.coverage[one.name] for one in VARIANTS if one.name in callee.coverage
    }
    combined = list(_combinations(callee, coverage))
    c = callee.convention
    if callee.works and "h" in c.lacks and names.MULTI_HEAD.search(target.name):
        callee.warn(
            Message("no parameter seems to set the number of heads, so only one was tested")
        )
    if target.is_module and (lost := c.wiring.layers and c.wiring.untrained(prober.built(c))):
        note = Message(
            "PyTorch does not see the weights in {names}, so they would never train; "
            "use nn.ModuleList or nn.Parameter"
        )
        callee.warn(note.filled(names=Joined(lost)))
    for note in _other_calls(callee, coverage) if callee.works else []:
        callee.warn(note)
    if c.is_statements:
        note = Message("the statement wants a class Solution, with the method {signature}")
        callee.warn(note.filled(signature=SIGNATURE))
    varied = {name for one in coverage.values() for name in one.parameters}
    form = replace(
        c.form,
        called=_called(target.name, target.is_module, c),
        facts=list(_facts(c, coverage)),
        lacks=c.lacks,
        is_projected=c.is_projected,
        always=(*target.task.always, *callee.always),
        coverage=coverage,
        combinations=combined,
        untested=[p.name for p in c.reading if _is_untested(p, c) and p.name not in varied],
        doubted=[one.name for one in VARIANTS if callee.claimed(one) and one.name not in coverage],
        terms=terms(c.lacks, c.own_names, c.wiring.callable_layers()),
        notes=[*c.form.notes, *callee.notes],
    )
    return replace(c, form=form)


def _other_calls(callee: Examined, coverage: dict[str, Coverage]) -> Iterator[Message]:
    """Warnings for calls that should change nothing, though no case makes them."""
    c = callee.convention
    if (longest := c.form.longest) and longest <= LONGEST_OUTGROWN and not callee.has_positions:
        tried = callee.attempt(mild(longest + 1, 6, 2).adding(*callee.probe.features))
        if tried.output is not None and not tried.right:
            note = Message("it also runs on more than {longest} tokens, and is then wrong")
            yield note.filled(longest=longest)
    for p, way in c.reading.items():
        if way is DEFAULT and isinstance(p.default, bool) and p.is_named(HARMLESS):
            tried = _with_flag_turned(callee, p, coverage)
            note = Message("its output is wrong with {name}={value}", value=not p.default)
        elif way is Role.VALUES and not (p.required or callee.is_projected or callee.has_positions):
            tried = callee.attempt(callee.probe.adding(cross.OTHER_KEYS), {p: DEFAULT})
            note = Message("given keys but no {name}, it does not take the values from the keys")
        elif way is Role.TOKENS and c.container is Container.ARRAYS:
            whole = callee.fitted(callee.probe)
            whole = whole.but(X=np.rint(2 * whole.X))
            tried = callee.attempt(whole, {p: Fixed(c.arguments(whole)[p].astype(np.int64))})
            note = Message("its output is wrong where {name} is an array of ints")
        else:
            continue
        if tried.output is not None and not tried.right:
            yield note.filled(name=p.name)


def _with_flag_turned(callee: Examined, flag: Parameter, coverage: dict[str, Coverage]) -> Tried:
    """A call that the flag spoils, if there is one. Its branch may forget any feature."""
    c, probe = callee.convention, callee.probe
    c = replace(c, reading={**c.reading, flag: Fixed(not flag.default)})
    if flag.is_named("batchfirst") and c.layout in (BATCH_FIRST, SEQUENCE_FIRST):
        c = replace(c, layout=SEQUENCE_FIRST if c.layout == BATCH_FIRST else BATCH_FIRST)
        return callee.prober.attempt(c, probe.adding(batch.LAST))
    for problem in [probe, *(probe.adding(*one.features[:1]) for one in coverage.values())]:
        tried = callee.prober.attempt(c, problem)
        if tried.output is not None and not tried.right and callee.attempt(problem).right:
            return tried
    return callee.prober.attempt(c, probe)


def _combinations(callee: Examined, coverage: dict[str, Coverage]) -> Iterator[tuple[Feature, ...]]:
    """Each feature alone, each pair within a batch if it takes one, and as many as go together."""
    always = (*callee.task.always, *callee.always)
    features = [f for one in coverage.values() for f in one.features if f not in always]
    yield from ((feature,) for feature in features)
    others = [feature for feature in features if feature not in batch.Batches.features]
    pairs: list[tuple[Feature, ...]] = [*((one,) for one in others), *combinations(others, 2)]
    refused, most = list[tuple[Feature, ...]](), tuple[Feature, ...]()

    def is_fair(some: tuple[Feature, ...]) -> bool:
        problem = callee.probe.adding(*always, *some)
        if not all(variant.allows(callee, problem) for variant in VARIANTS):
            return False
        if callee.works and (tried := callee.attempt(problem)).refused:
            refused.append(some)
        elif callee.works and tried.overwritten:
            note = Message("it changes its argument {name}, so a later call with that is wrong")
            callee.warn(note.filled(name=tried.overwritten[0]))
        return some not in refused

    for some in pairs:
        is_in_batch = callee.probe.adding(*some).batch_index is not None
        if batch.LAST in features and (len(some) == 1 or not is_in_batch):
            some = (*some, batch.LAST)
        if len(some) > 1 and is_fair(some):
            yield some
    if refused:
        note = Message("it refuses to be called {how}, so that was not tested")
        callee.warn(note.filled(how=phrase(refused[0])))
    for feature in reversed(others):
        most = (feature, *most) if is_fair((feature, *most)) else most
    if len(most) > 2:
        yield most


def _is_untested(p: Parameter, c: Convention) -> bool:
    way = c.reading[p]
    if p.site is Site.SETTING or p.is_named(HARMLESS):
        return p.is_named(".*window.*")
    return isinstance(way, Use) or way is Role.KEY_HEADS


def _listed(c: Convention, site: Site) -> str:
    return ", ".join(
        p.name for p, way in c.reading.items() if p.site is site and way is not DEFAULT
    )


def _called(name: str, is_module: bool, c: Convention) -> Message:
    call = f"({_listed(c, Site.CALL)})" if is_module else f".{c.method}({_listed(c, Site.CALL)})"
    if c.origin is Origin.FUNCTION:
        return Message("function {call}", call=f"{name}({_listed(c, Site.CALL)})")
    if c.origin is not Origin.CLASS:
        return Message("instance {call}", call=name + call)
    call = f"{name}({_listed(c, Site.CONSTRUCTOR)}){call}"
    return Message("module {call}", call=call) if is_module else Message("class {call}", call=call)


def _facts(c: Convention, coverage: dict[str, Coverage]) -> Iterator[Text]:
    lacks, form = c.lacks, c.form
    arrays = CONTAINERS[c.container]["B" in c.layout]
    if c.layout.endswith("T, d_model)"):
        yield arrays
    else:
        yield Message("{arrays} of {layout}", arrays=arrays, layout=c.layout)
    if form.sizes:
        yield Message(
            "at its own d_model = {width} and h = {h}", width=form.sizes[0], h=form.sizes[1]
        )
    if c.is_projected:
        yield Message("Q, K and V given")
    if "W_Q" in lacks:
        yield Message("no projections")
    if "h" in lacks:
        yield Message("one head")
    if unbiased := [part for part in "QKVO" if f"b_{part}" in lacks and f"W_{part}" not in lacks]:
        has_biases = any(f"b_{part}" in c.own_names for part in "QKVO")
        some = Message("no bias for {parts}", parts=Joined(unbiased))
        yield some if has_biases else Message("without biases")
    if "W_O" in lacks:
        yield Message("no output layer")
    yield c.weights.fact
    if c.wiring.order[-1] != "k" and "h" not in lacks:
        yield Message("heads interleaved")
    for one in coverage.values():
        yield from one.facts
    if form.float32:
        yield Message("in float32")
    if form.longest:
        yield Message("T up to {longest}", longest=form.longest)
    if changed := _listed(c, Site.GLOBAL):
        yield Message("with the globals {names} set", names=changed)
