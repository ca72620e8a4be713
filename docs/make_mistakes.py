"""Rewrite mistakes.md from the catalogue and the cases: python docs/make_mistakes.py"""

import sys
from pathlib import Path

PAGE = Path(__file__).resolve().with_name("mistakes.md")
sys.path.insert(0, str(PAGE.parents[1] / "src"))

from mha_judge import kit  # noqa: E402
from mha_judge.attention.answer import Key, model_key  # noqa: E402
from mha_judge.attention.forward import evaluate  # noqa: E402
from mha_judge.attention.mistakes import Mistake, steps_with  # noqa: E402
from mha_judge.attention.problem import Problem, terms  # noqa: E402
from mha_judge.calling.form import Form  # noqa: E402
from mha_judge.cases.reading import load_cases  # noqa: E402
from mha_judge.report.language import text  # noqa: E402
from mha_judge.variants import CATALOGUE, FEATURES  # noqa: E402

HEAD = """\
<!-- Written by docs/make_mistakes.py. Edit that script or the catalogue, and run it. -->

# Known mistakes

These are the mistakes that a [diagnosis](diagnosis.md) can name, alone or in pairs, each with the
first case that catches it. [`explain`](diagnosis.md) works a bundled case through. The `form/`
cases are made for a submission that takes a batch, a mask, a cache and so on. A mistake is
named only where it makes sense: never one in a bias, say, for code that has no biases. The
catalogue is `src/mha_judge/attention/mistakes.py`, and each file in `src/mha_judge/variants/` adds
the mistakes of its own feature.

Leaving out `b_K` is not a mistake: it shifts a whole row of scores, which the softmax ignores.
Nor is an inverted mask argument: `True` may mean hidden or visible, if it is kept to,
unless `--mask-hides` says which.

| Stage | Your output matches | Caught by |
|---|---|---|
"""


def catches(inputs: Problem, key: Key, mistake: Mistake) -> bool:
    try:
        got = evaluate(inputs, steps_with(inputs, mistake)).O
    except (IndexError, ValueError):
        return True
    return got.shape != inputs.X.shape or bool(key.fault(got))


def page() -> str:
    cases = load_cases(kit.CASES, groups=("sample", "edge", "numeric", "random"))
    together = (FEATURES["rope"], FEATURES["cache"])
    form = Form(combinations=[*((f,) for f in FEATURES.values() if f.name != "backward"), together])
    fitted = {case.name: form.fit(case.problem) for case in [*cases, *form.cases()]}
    keyed = [(name, a, model_key(a)) for name, a in fitted.items()]
    rows = []
    for mistake in CATALOGUE:
        first = next((name for name, a, key in keyed if catches(a, key, mistake)), None)
        if first is None:
            sys.exit(f"No case catches {mistake.name}. Add one.")
        what = text(mistake.what, terms()).replace("|", r"\|")
        rows.append(f"| {mistake.stage} | {what} | `{first}` |\n")
    return HEAD + "".join(rows)


if __name__ == "__main__":
    PAGE.write_bytes(page().encode())
