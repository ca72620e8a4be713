"""The one place where judging and diagnosis meet."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, fields, replace
from fnmatch import fnmatchcase
from numbers import Real
from pathlib import Path
from typing import Any, Union

from . import kit
from .attention.answer import Tolerance
from .calling.form import ARGUMENTS_OF, Form
from .calling.loading import is_submission
from .calling.properties import Property
from .calling.streams import ARRAYS, InputFormat
from .cases.case import FORM_GROUP, Case
from .cases.reading import load_cases
from .diagnosis.finding import Finding
from .files import blaming
from .judgement import Judgement
from .messages import Joined, JudgeError, Message, UsageError
from .report import terminal
from .report.language import speaking
from .report.verdicts import Report
from .run.aside import Aside
from .run.opening import open_runner
from .run.outcome import BaseRunner, Limits, Submission, Verdict
from .run.process import WorkerProcess
from .run.supervisor import Runner
from .run.verdicts import Checked, Result, judge, overall, run_checks, smallest_failure
from .variants import VARIANTS, causal, mask
from .variants.variant import Task

File = Union[str, "os.PathLike[str]"]
FEATURE_NAMES = [*ARGUMENTS_OF, *(variant.name for variant in VARIANTS), "gradients", "core"]
# A live run borrows settings of the whole process, such as PyTorch's default type.
_ONE_LIVE_RUN = threading.RLock()


def check(
    submission: Any = None,
    *,
    entry: str | None = None,
    causal: bool | None = None,
    require: str | Sequence[str] = (),
    mask_shape: str | None = None,
    mask_hides: str | None = None,
    decimals: int | None = None,
    run: str | None = None,
    input_format: str | None = None,
    arrays: str = "json",
    cases: File | Sequence[File] = (),
    case: str | Sequence[str] = (),
    group: str | Sequence[str] = (),
    atol: float = Tolerance.absolute,
    rtol: float = Tolerance.relative,
    time_limit: float = Limits.seconds,
    memory_limit: float = Limits.memory_mib,
    fail_fast: bool = False,
    fix: bool = False,
    verbose: bool = False,
    progress: bool = False,
    lang: str | None = None,
) -> Report:
    """Judge a file, a class, a function or a built layer, and say why if it is wrong.

    >>> import numpy as np
    >>> def attention(Q, K, V):
    ...     S = Q @ K.T  # not scaled
    ...     E = np.exp(S - S.max(axis=1, keepdims=True))
    ...     return E / E.sum(axis=1, keepdims=True) @ V
    >>> report = check(attention)
    >>> report.accepted, report.verdict == "WA", report.diagnosis[0].stage
    (False, True, 'scores')

    `print(report)` gives the text of the command line, whose flags the keywords follow. In a
    test, write `assert report.accepted, report`.

    A file runs in another process, under the limits. Anything else runs in yours, without them.
    A faulty call or case file raises `UsageError`; a faulty submission never raises.
    """
    keywords = dict(locals())
    with speaking(lang):
        options = Options.of(keywords)
        return report_on(options.submission(_target(submission)), options)


@dataclass(frozen=True)
class Options:
    """The flags of a run, under their names in `check`."""

    entry: str | None = None
    causal: bool | None = None
    require: Sequence[str] = ()
    mask_shape: str | None = None
    mask_hides: str | None = None
    decimals: int | None = None
    run: str | None = None
    input_format: str | None = None
    arrays: str = "json"
    atol: float = Tolerance.absolute
    rtol: float = Tolerance.relative
    time_limit: float = Limits.seconds
    memory_limit: float = Limits.memory_mib
    cases: Sequence[File] = ()
    case: Sequence[str] = ()
    group: Sequence[str] = ()
    fail_fast: bool = False
    fix: bool = False
    verbose: bool = False
    progress: bool = False

    @classmethod
    def of(cls, given: dict[str, Any]) -> Options:
        """The options among these values. One that may repeat may also be given alone."""
        values = {field.name: given[field.name] for field in fields(cls) if field.name in given}
        for name in values.keys() & {"require", "cases", "case", "group"}:
            is_one = isinstance(values[name], (str, os.PathLike))
            values[name] = [values[name]] if is_one else list(values[name] or ())
        for name in values.keys() & {"atol", "rtol", "time_limit", "memory_limit", "decimals"}:
            is_number = isinstance(values[name], Real) and values[name] >= 0
            if not (is_number or (name == "decimals" and values[name] is None)):
                raise UsageError("{name} must be a number, and not negative", name=name)
        return cls(**values)

    @property
    def limits(self) -> Limits:
        return Limits(self.time_limit, self.memory_limit)

    @property
    def tolerance(self) -> Tolerance:
        return Tolerance(self.atol, self.rtol, self.decimals)

    @property
    def task(self) -> Task:
        always = (causal.ALWAYS,) if self.causal else ()
        axes = () if self.mask_shape is None else mask.parse_shape(str(self.mask_shape))
        hides = "" if self.mask_hides is None else str(self.mask_hides).lower()
        if hides not in ("", *mask.HIDES):
            choices = Joined(mask.HIDES)
            raise UsageError("{name} must be one of {choices}", name="mask_hides", choices=choices)
        features, limits = _required(self.require) if self.require else ((), ())
        return Task(always, features, axes, hides, limits, may_be_causal=self.causal is None)

    def submission(self, target: Any, import_from: Sequence[Path] | None = None) -> Submission:
        if self.arrays not in ARRAYS:
            raise UsageError(
                "{name} must be one of {choices}", name="arrays", choices=Joined(ARRAYS)
            )
        reads = InputFormat(self.input_format, self.arrays)
        return Submission(target, self.entry, self.task, self.run, reads, import_from)

    def stored_cases(self) -> list[Case]:
        """What `cases`, `case` and `group` choose among the case files."""
        patterns = [name for name in self.case if not name.startswith(f"{FORM_GROUP}/")]
        groups = [name for name in self.group if name != FORM_GROUP]
        if (self.case or self.group) and not (patterns or groups):
            return []
        return load_cases(list(map(Path, self.cases)) or kit.CASES, patterns, groups)

    def form_cases(self, form: Form) -> list[Case]:
        """The cases of its features. They come with a whole folder of cases, or when named."""
        cases = form.cases() if self._takes_the_form or self.case else []
        names = [*(case.name for case in cases), *(check.case for check in form.checks)]
        for pattern in self.case:
            is_of_form = pattern.startswith(f"{FORM_GROUP}/")
            if is_of_form and names and not any(fnmatchcase(name, pattern) for name in names):
                raise UsageError("no case of this submission matches {name}", name=pattern)
        return [case for case in cases if self._chooses(case.name)]

    def checks(self, form: Form) -> list[Property]:
        is_choosy = any(pattern.startswith(f"{FORM_GROUP}/") for pattern in self.case)
        if form.is_on_own_weights and not is_choosy:  # they stand in for any cases
            return list(form.checks)
        return [check for check in form.checks if self._chooses(check.case)]

    @property
    def _takes_the_form(self) -> bool:
        has_folder = not self.cases or any(map(os.path.isdir, self.cases))
        return FORM_GROUP in self.group or (has_folder and not (self.case or self.group))

    def _chooses(self, name: str) -> bool:
        return self._takes_the_form or any(fnmatchcase(name, pattern) for pattern in self.case)

    def command(self, target: Path | None) -> str:
        """The line that judges the target again with these options."""
        plain = replace(self, fail_fast=False, fix=False, verbose=False, progress=False)
        flags = terminal.flags(vars(Options()), **vars(plain))
        return terminal.command(*filter(None, [target]), *flags)


def _required(names: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The features that it must have, and the limits that it must not."""
    from .checks import CHECKS  # the statement's form starts faster without them

    limits = {name: check.needs for name, check in CHECKS.items() if check.property.is_limit}
    limits["gradients"] = "gradients"
    for name in set(names) - {*FEATURE_NAMES, *limits}:
        raise UsageError(
            "--require: the judge tests no feature or limit {name!r}; it tests {known}",
            name=name,
            known=Joined(dict.fromkeys([*FEATURE_NAMES, *limits])),
        )
    features = filter(None, (limits.get(name, name) for name in names))
    return tuple(dict.fromkeys(features)), tuple(name for name in names if name in limits)


def _target(submission: Any) -> Any:
    if isinstance(submission, (str, os.PathLike)):
        with blaming(Path(submission)), open(submission, "rb"):
            return Path(submission)
    if submission is not None and not is_submission(submission):
        raise UsageError(
            "give a path, a function, a class or a layer, not an instance of {kind}",
            kind=type(submission).__name__,
        )
    return submission


def report_on(
    submission: Submission,
    options: Options,
    stored: Sequence[Case] = (),
    on_verdict: Callable[[Judgement], object] = lambda _: None,
    worker: WorkerProcess | None = None,
    aside: Aside | None = None,
) -> Report:
    """`on_verdict` runs before the diagnosis. A caller that judges many times may give `stored`,
    which is `options.stored_cases()`, a worker that has started already, and a second one to
    take the large cases.
    """
    turn = _ONE_LIVE_RUN if submission.is_live else nullcontext()
    with JudgeError.blaming(), turn, open_runner(submission, options.limits, worker) as runner:
        cases = _cases(runner, options, _read_while_it_loads(runner, options, stored))
        results, checked = _judged(runner, options, cases, submission.task, aside)
        form, findings = runner.load().form, list[Finding]()
        of_checks = [result for _, _, result in checked if result]
        if not (results or of_checks):
            raise UsageError("none of the chosen cases applies to this submission")
        results, total = results + of_checks, len(cases) + len(of_checks)
        judgement = Judgement(form, results, findings, total, submission.task, checked)
        on_verdict(judgement)
        if any(r.verdict.is_wrong and (form or r.outcome.found) for r in results):
            from .diagnosis.diagnose import diagnose  # an accepted run need not load it

            findings = diagnose(submission, options.limits, results, fix=options.fix, runner=runner)
    rerun = ""
    if not submission.is_live and (failure := smallest_failure(results)):
        is_one_of_many = total > 1 or options.case or options.group
        passes_alone = not failure.case.is_check and any(f.stage == "state" for f in findings)
        if is_one_of_many and not passes_alone:
            options = replace(options, case=[failure.case.name], group=[])
        rerun = options.command(submission.target)
    return Report.of(replace(judgement, findings=findings), rerun, options.verbose)


def _judged(
    runner: BaseRunner, options: Options, cases: Sequence[Case], task: Task, aside: Aside | None
) -> tuple[list[Result], list[Checked]]:
    if not (aside and type(runner) is Runner) or options.fail_fast:
        results = _results(runner, options, cases)
        return results, _checked(runner, options, results, task)
    large = aside.judge([case for case in cases if case.group == "large"], options.tolerance)
    results = _results(runner, options, [case for case in cases if case.group != "large"])
    checked, places = _checked(runner, options, results, task), list(map(id, cases))
    results = sorted([*results, *large.result()], key=lambda result: places.index(id(result.case)))
    return results, [] if overall(results).is_wrong else checked


def _results(runner: BaseRunner, options: Options, cases: Sequence[Case]) -> list[Result]:
    judging: Iterable[Result] = judge(runner, cases, options.tolerance)
    if options.progress:
        judging = terminal.progress(judging, len(cases), Message("cases"))
    results = []
    for result in judging:
        results.append(result)
        if options.fail_fast and result.verdict is not Verdict.AC:
            break
    return results


def _read_while_it_loads(
    runner: BaseRunner, options: Options, given: Sequence[Case]
) -> Sequence[Case]:
    """The stored cases, with their keys. The large ones get theirs too, if loading takes long."""
    loaded = threading.Event()

    def read() -> Sequence[Case]:
        stored = given or options.stored_cases()
        for case in sorted(stored, key=lambda case: case.group == "large"):
            if case.group != "large" or not loaded.is_set():
                case.key(options.tolerance)
        return stored

    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read)
        try:
            runner.load()
        finally:
            loaded.set()
        return reading.result()


def _cases(runner: BaseRunner, options: Options, stored: Sequence[Case]) -> list[Case]:
    small = [case for case in stored if case.group != "large"]
    if runner.is_program and not small:  # as text, the large ones pass 100 MB
        raise UsageError("a program is not judged on the large cases; choose others")
    chosen = [
        case for case in (small if runner.is_program else stored) if runner.form.takes(case.problem)
    ]
    chosen += options.form_cases(runner.form)
    if not chosen and runner.load().verdict is not Verdict.AC:  # any case will carry that
        return Options(group=["sample"]).stored_cases()
    return chosen


def _checked(
    runner: BaseRunner, options: Options, results: Sequence[Result], task: Task
) -> list[Checked]:
    """What the checks find. They come last, and only for code whose answers are right."""
    failed = overall(results)
    if failed.is_wrong or failed is Verdict.CE or (options.fail_fast and failed is not Verdict.AC):
        return []
    return list(run_checks(runner, options.checks(runner.form), task.forbidden_limits))
