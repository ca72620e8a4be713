"""The verdict of a whole run, and the account of what it tested. `report` only puts it in words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from .calling.form import ARGUMENTS_OF, Form
from .diagnosis.finding import Finding
from .messages import Joined, Message, Text
from .run.outcome import Verdict
from .run.verdicts import Result, overall, smallest_failure
from .variants.variant import Coverage


class Tested(NamedTuple):
    name: str
    verdict: Verdict
    detail: Text
    brief: Text = ""  # what the report's one line says besides the name


@dataclass(frozen=True)
class Judgement:
    """All that a run found, before any of it is put into words."""

    form: Form | None
    results: Sequence[Result]
    findings: Sequence[Finding]
    total: int  # of the cases, run or not
    required: Sequence[str] = ()

    @cached_property
    def tested(self) -> list[Tested]:
        is_called = self.form and overall(self.results) is not Verdict.CE
        return list(tested(self.form, self.results)) if self.form and is_called else []

    @cached_property
    def missing(self) -> list[str]:
        """The required features that it plainly lacks."""
        return [name for name in self.required if self.form and self.form.has(name) is False]

    @cached_property
    def unproved(self) -> list[str]:
        """The required features that it may have, but that no case tested."""
        shown = [*self.missing, *(feature.name for feature in self.tested)]
        return [name for name in self.required if name not in shown]

    @property
    def verdict(self) -> Verdict:
        verdict = overall(self.results)
        if self.missing and verdict not in (Verdict.CE, Verdict.RE):
            return Verdict.WA
        return Verdict.CE if self.unproved and verdict is Verdict.AC else verdict

    @property
    def is_judged(self) -> bool:
        if self.verdict is not Verdict.CE:
            return True
        failure = smallest_failure(self.results)
        return bool(failure and not failure.outcome.declined)

    @property
    def untested(self) -> list[str]:
        """The parameters that no case varied."""
        if not self.form:
            return []
        ran = {feature.name for feature in self.tested}
        left_out = [covered for name, covered in self.form.coverage.items() if name not in ran]
        return [*self.form.untested, *(name for covered in left_out for name in covered.parameters)]

    @property
    def warnings(self) -> list[Text]:
        warnings = list(self.form.notes) if self.form else []
        for result in self.results:
            if result.outcome.warning and result.outcome.warning not in warnings:
                warnings.append(result.outcome.warning)
        about = Message("{case} is {note}")
        notes = [
            about.filled(case=r.case.name, note=note) for r in self.results for note in r.notes
        ]
        return warnings + notes

    @property
    def shortfall(self) -> Text:
        """What it does not show of the features that are required."""
        if self.missing:
            return Message("It must have these, and does not: {names}.", names=Joined(self.missing))
        if self.unproved and overall(self.results) is Verdict.AC:
            return Message(
                "It must have these, and no case tested them: {names}.", names=Joined(self.unproved)
            )
        return ""


def tested(form: Form, results: Sequence[Result]) -> Iterator[Tested]:
    """Each feature that some case used, with the verdict of the simplest cases that did."""
    plain = _plainest(form, results)
    heads = sorted({result.problem.h for result in results})
    if heads[-1] > 1:
        detail = Message("{least} to {most} heads", least=heads[0], most=heads[-1])
        yield Tested("heads", overall(plain), detail if len(heads) > 1 else f"h = {heads[0]}")
    for name, arguments in ARGUMENTS_OF.items():
        if used := [argument for argument in arguments if _is_used(argument, form, results)]:
            yield Tested(name, overall(plain), Joined(used))
    for name, coverage in form.coverage.items():
        if using := [r for r in results if set(r.problem.features) & set(coverage.features)]:
            deciding = plain if _is_built_in(coverage, form) else _not_explained(using, results)
            yield Tested(name, overall(deciding or using), coverage.detail, coverage.brief)


def _plainest(form: Form, results: Sequence[Result]) -> list[Result]:
    plain = [result for result in results if set(result.problem.features) <= set(form.always)]
    return plain or [result for result in results if result.verdict is Verdict.AC] or list(results)


def _is_used(argument: str, form: Form, results: Sequence[Result]) -> bool:
    """Whether it is an array that reaches the submission, and is not all zeros in every case."""
    if argument == "h" or argument not in form.arguments:
        return False
    return any(getattr(result.problem, argument).any() for result in results)


def _is_built_in(coverage: Coverage, form: Form) -> bool:
    return set(coverage.features) <= set(form.always)


def _not_explained(using: list[Result], results: Sequence[Result]) -> list[Result]:
    """The results, but for those whose features hold all those of a simpler failure."""
    failures = [set(r.problem.features) for r in results if r.verdict is not Verdict.AC]
    return [r for r in using if not any(failed < set(r.problem.features) for failed in failures)]
