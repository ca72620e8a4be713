"""The verdict of a whole run, and the account of what it tested. `report` only puts it in words."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from .calling.form import ARGUMENTS_OF, Form
from .calling.properties import Counts
from .diagnosis.finding import Finding
from .messages import Joined, Message, Text
from .run.outcome import Verdict
from .run.verdicts import Checked, Result, overall, smallest_failure
from .variants.batch import Batches
from .variants.variant import Coverage, Task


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
    task: Task = Task()
    checked: Sequence[Checked] = ()

    @cached_property
    def tested(self) -> list[Tested]:
        is_called = self.form and overall(self.results) is not Verdict.CE
        return (
            _with_checks(tested(self.form, self.results, self.task.required), self)
            if self.form and is_called
            else []
        )

    @cached_property
    def missing(self) -> list[str]:
        """The required features that it plainly lacks."""
        if not (form := self.form):
            return []
        idle = {checked.check.feature for checked in self.checked if not checked.found}
        lacking = idle - {*form.coverage, *form.doubted}
        if not form.is_on_own_weights:  # its cases show what the checks of a core would
            lacking = {name for name in lacking if form.has(name) is None}
        return [name for name in self.task.required if form.has(name) is False or name in lacking]

    @cached_property
    def unproved(self) -> list[str]:
        """The required features that it may have, but that no case tested."""
        shown = [*self.missing, *(feature.name for feature in self.tested)]
        unrun = {check.name for check in self.form.checks} if self.form else set()
        unrun -= {checked.check.name for checked in self.checked}
        limits = [name for name in self.task.forbidden_limits if name in unrun]
        return list(dict.fromkeys([*(n for n in self.task.required if n not in shown), *limits]))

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
    def untested(self) -> dict[str, Text]:
        """The parameters that no case varied, and the calls that could not be made, with why."""
        if not self.form:
            return {}
        ran = {feature.name for feature in self.tested}
        left_out = [covered for name, covered in self.form.coverage.items() if name not in ran]
        unvaried = {name: "" for covered in left_out for name in covered.parameters}
        varied = {name for _, found, _ in self.checked if found for name in found.varied}
        every = {**self.form.untested, **unvaried, **self._found("unknown")}
        return {name: reason for name, reason in every.items() if name not in varied}

    @property
    def limits(self) -> dict[str, Text]:
        """Calls that it gets wrong, but that the usual task never makes."""
        return self._found("limit")

    def _found(self, counts: Counts) -> dict[str, Text]:
        checked = self.checked
        return {
            c.check.name: c.found.sentence for c in checked if c.found and c.found.counts == counts
        }

    @property
    def uses(self) -> list[str]:
        """The ready-made attentions that it calls."""
        return sorted({name for result in self.results for name in result.outcome.uses})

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


def _with_checks(by_cases: Iterable[Tested], judgement: Judgement) -> list[Tested]:
    """The features, with those that checks have tested or found wrong."""
    features = {feature.name: feature for feature in by_cases}
    coverage = judgement.form.coverage if judgement.form else {}
    for check, found, result in judgement.checked:
        if not (check.feature and found and result):
            continue
        detail = coverage[check.feature].detail if check.feature in coverage else found.sentence
        earlier = features.get(check.feature, Tested(check.feature, Verdict.AC, detail))
        if earlier.verdict is Verdict.AC:
            features[check.feature] = earlier._replace(verdict=result.verdict)
    return list(features.values())


def tested(form: Form, every: Sequence[Result], required: Sequence[str]) -> Iterator[Tested]:
    """Each feature that some case used, with the verdict of the simplest cases that did."""
    if not (results := [result for result in every if not result.case.is_check]):
        return
    plain = _plainest(form, results)
    heads = sorted({result.problem.h for result in results})
    if heads[-1] > 1:
        detail = Message("{least} to {most} heads", least=heads[0], most=heads[-1])
        yield Tested("heads", overall(plain), detail if len(heads) > 1 else f"h = {heads[0]}")
    for name, arguments in ARGUMENTS_OF.items():
        if used := [argument for argument in arguments if _is_used(argument, form, results)]:
            yield Tested(name, overall(plain), Joined(used))
    if "core" in required:
        yield Tested("core", overall(plain), Message("against the reference"))
    for name, coverage in form.coverage.items():
        if using := [r for r in results if set(r.problem.features) & set(coverage.features)]:
            deciding = plain if _is_built_in(coverage, form) else _deciding(name, results, form)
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


def _deciding(name: str, results: Sequence[Result], form: Form) -> list[Result]:
    """The results that use a variant, but for those that also use all of a simpler failure's."""
    used = [_variants_in(result, form) for result in results]
    failures = [some for some, r in zip(used, results) if r.verdict is not Verdict.AC]
    return [
        result
        for some, result in zip(used, results)
        if name in some and not any(failed < some for failed in failures)
    ]


def _variants_in(result: Result, form: Form) -> set[str]:
    asked = set(result.problem.features) - set(form.always)
    names = {name for name, covered in form.coverage.items() if asked & {*covered.features}}
    return names - {Batches.name} if len(names) > 2 else names  # every pair comes in a batch
