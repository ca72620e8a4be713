"""From an entry to a submission that is ready to call: infer its convention, and its form."""

from __future__ import annotations

from dataclasses import replace

from ..calling.loading import Crashed, Defined, Loaded, first_cause
from ..checks import CHECKS
from ..checks.laws import held_to_laws
from ..inference.description import form_of
from ..inference.infer import infer
from ..inference.prober import Prober
from ..inference.target import Target
from ..variants.variant import Task


def bound(defined: Defined, task: Task, is_live: bool) -> Loaded:
    """The submission with its convention and form. It raises `NotLoaded` if there is doubt."""
    target = Target.of(defined, task, is_live)
    subject, refusal = infer(target)
    if refusal:
        raise held_to_laws(subject, refusal) from refusal.__cause__
    form = form_of(subject)
    checks = [check.property for check in CHECKS.values()] if subject.works else []
    form = replace(form, notes=[*defined.script.notes(), *form.notes], checks=checks)
    convention = replace(subject.convention, form=form)
    if crash := Prober(target).attempt(convention).crash:
        # What it needs may have failed to load, which shows only now.
        is_import = isinstance(crash.error, ImportError)
        if cause := crash.error if is_import else first_cause(crash.error, defined.script):
            raise Crashed from cause
    return Loaded.of(defined, convention, check=lambda name: CHECKS[name].test(subject))
