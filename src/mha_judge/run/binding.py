"""From an entry to a submission that is ready to call: infer its convention, and its form."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ..calling.arguments import UnknownSetting
from ..calling.loading import Crashed, Defined, Loaded, first_cause
from ..calling.properties import Found
from ..checks import CHECKS
from ..checks.core import feature_checks
from ..checks.defaults import unknown_default
from ..checks.laws import held_to_laws
from ..core.extras import does_more_than_attention, has_a_norm, promises_a_bias
from ..core.search import CoreSearch, Crashing, Own, cannot_be_wired
from ..inference.declining import Step, declined
from ..inference.description import form_of
from ..inference.doubts.failure import ALWAYS_CRASHED
from ..inference.infer import examine, infer
from ..inference.prober import Prober
from ..inference.subject import Subject
from ..inference.target import Target
from ..messages import Message
from ..source import names
from ..source.text import Declined
from ..variants.variant import Task


def bound(defined: Defined, task: Task, is_live: bool, trying: Callable[[], object]) -> Loaded:
    """The submission with its convention and form. It raises `NotLoaded` if there is doubt.

    `trying` runs before each call that it makes.
    """
    target = Target.of(defined, task, is_live, trying)
    subject = _subject(target)
    examine(subject)
    subject.prober = subject.prober.patient()
    checks, form = dict(CHECKS), form_of(subject)
    if form.is_on_own_weights:
        more = [*checks.values(), *feature_checks(subject)] if subject.works else []
        checks = {check.property.name: check for check in (checks["core"], *more)}
    elif not subject.works:
        checks = {}
    properties = [check.property for check in checks.values()]
    tried = Prober(target).unjudged().attempt(replace(subject.convention, form=form))
    notes = [*dict.fromkeys([*defined.script.notes(), *tried.notes]), *form.notes]
    convention = replace(subject.convention, form=replace(form, notes=notes, checks=properties))
    if crash := tried.crash:
        # What it needs may have failed to load, which shows only now.
        is_import = isinstance(crash.error, ImportError)
        if cause := crash.error if is_import else first_cause(crash.error, defined.script):
            raise Crashed from cause

    def check(name: str, edited: Loaded | None) -> Found | None:
        tested = subject.redefined(edited.entry, edited.scope) if edited else subject
        return {**CHECKS, **checks}[name].test(tested)

    return Loaded.of(defined, convention, check=check)


def _subject(target: Target) -> Subject:
    """The reference is the first choice, since it also gives a repair. Then its own weights."""
    is_layer = target.is_module and not (target.is_step or names.other_kind(target.declared.title))
    by_core = CoreSearch(target)
    if is_layer and (own := _plainly_on_own_weights(target, by_core)):
        return own
    try:
        subject, refusal = infer(target)
    except Declined:
        if is_layer and (own := by_core.found):
            return own
        raise
    if refusal and is_layer and (own := by_core.found):
        return own
    if does_more_than_attention(subject):
        # A mean or a sigmoid in place of the softmax is only a slip, which the reference can mend.
        own = by_core.found
        lacks_a_softmax = own and own.broken and own.broken.stage == "softmax"
        if own and (promises_a_bias(subject) or not lacks_a_softmax):
            return own
        if subject.works and not own:
            raise declined(target, Message("it seems to put a cap on its scores"), Step.NONE)
    if default := unknown_default(subject):
        reason = Message(
            "it is plain attention but for {name}={value}, whose meaning the judge does not know"
        )
        refusal = declined(target, reason.filled(**default._asdict()), Step.NONE)
    if refusal:
        refusal = _past_its_settings(target, refusal, by_core) or refusal
        raise held_to_laws(subject, refusal) from refusal.__cause__
    return subject


def _past_its_settings(target: Target, refusal: Declined, by_core: CoreSearch) -> Declined | None:
    """Only the search for a core guesses unknown settings, so its crash tells more."""
    if not (isinstance(refusal.__cause__, UnknownSetting) and (crash := by_core.nearest_crash)):
        return None
    if isinstance(crash.error, UnknownSetting):
        return None
    return declined(target, ALWAYS_CRASHED, Step.BUILD, crash.error)


def _plainly_on_own_weights(target: Target, by_core: CoreSearch) -> Own | None:
    """For a layer that no reference can serve. To search for one would take seconds."""
    if cannot_be_wired(target):
        return by_core.found
    own = by_core.found if target.declared.mentions("(?:layer|rms)_?norm") else None
    if isinstance(own, Crashing):  # which may hide the norm
        return own
    return own if own and has_a_norm(own.core) else None
