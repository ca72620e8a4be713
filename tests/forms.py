"""Right files of each form, their twins, and a quick way to judge them."""

from functools import cache

import pytest

from mha_judge import kit
from mha_judge.attention.answer import Tolerance
from mha_judge.cases.reading import load_cases
from mha_judge.checking import Options
from mha_judge.judgement import Judgement
from mha_judge.report import language
from mha_judge.run.live import LiveRunner
from mha_judge.run.verdicts import judge, overall, run_checks, smallest_failure
from support import ROOT, write

FORMS = ROOT / "tests" / "submissions" / "forms"  # model-written and model-labelled
WEIGHTS, QKV, LISTS, ARRAYS = "function_weights", "function_qkv", "function_lists", "class_arrays"
CROSS, FUSED, HEADS = "module_cross", "module_fused", "module_heads"
FEW = ["sample/*", "edge/one_by_one", "edge/odd_sizes", "edge/length_033", "numeric/exp_overflows"]


def text(name, *changes):
    """A right file, with each `old => new` applied."""
    source = (FORMS / f"{name}.py").read_text("utf-8")
    for change in changes:
        old, new = change.split(" => ")
        assert old in source
        source = source.replace(old, new)
    if "import torch" in source or "from torch" in source:
        pytest.importorskip("torch")
    return source


def table(rows):
    """Test parameters whose first item is the name of a right file."""
    marks = {True: [pytest.mark.torch], False: []}
    return [pytest.param(*row, marks=marks[row[0].startswith("module")]) for row in rows]


@cache
def few_cases():
    return load_cases(kit.CASES, FEW)


class Judged:
    """A few cases, the form's own and the checks, in this process: a worker would cost ten times
    as much. `checks` chooses among those by name.
    """

    def __init__(self, source, name="attempt.py", checks=None, **how):
        submission = Options.of(how).submission(write(name, source).resolve())
        with LiveRunner(submission) as runner:
            self.form, checked = runner.form, []
            cases = [] if checks else [*few_cases(), *self.form.cases()]
            results = list(judge(runner, cases, Tolerance()))
            if overall(results) == "AC":
                chosen = [check for check in self.form.checks if not checks or check.name in checks]
                checked = list(run_checks(runner, chosen, submission.task.forbidden_limits))
        results += [result for _, _, result in checked if result]
        judgement = Judgement(self.form, results, [], len(results), submission.task, checked)
        self.verdict = judgement.verdict
        self.ran = {result.case.name for result in results}
        self.failed = {result.case.name for result in results if result.verdict != "AC"}
        deciding = smallest_failure(results)
        self.message = self._text(deciding.outcome.message) if deciding else ""
        self.summary = self._text(self.form.summary)
        self.notes = list(map(self._text, self.form.notes))
        self.limits = {name: self._text(seen) for name, seen in judgement.limits.items()}
        self.untested = {name: self._text(why) for name, why in judgement.untested.items()}
        self.details = {feature.name: self._text(feature.detail) for feature in judgement.tested}
        self.tested = {feature.name for feature in judgement.tested if feature.verdict == "AC"}
        faults = [found for _, found, _ in checked if found and found.counts == "fault"]
        self.lines = [found.excerpt and found.excerpt.place.line for found in faults]

    def _text(self, words):
        return language.text(words, self.form.terms)
