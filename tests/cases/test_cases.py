"""The bundled cases: legal, judgeable, reproducible, and strong."""

import json
import re
import runpy
from functools import cache, partial
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest

from docs import make_mistakes
from mha_judge import kit
from mha_judge.attention import forward
from mha_judge.attention.answer import model_key
from mha_judge.attention.problem import Problem
from mha_judge.attention.recipes import random_problem
from mha_judge.cases import bundled
from mha_judge.cases.case import GROUPS, cautions
from mha_judge.cases.drawn import Random, draw_inputs, draw_shape
from mha_judge.cases.reading import load_cases
from mha_judge.variants import CATALOGUE
from support import REFERENCE, RIGHT, ROOT, SOLUTION, WRONG, run_here, write_case


@pytest.fixture(scope="module")
def cases():
    return {case.name: case for case in load_cases(kit.CASES)}


def test_there_are_enough_and_they_are_small(cases):
    assert len(cases) >= 40
    assert {case.group for case in cases.values()} == set(GROUPS)
    assert sum(case.path.stat().st_size for case in cases.values()) < 2_000_000


def test_each_is_described_answered_legal_and_judgeable(cases):
    for case in cases.values():
        assert case.description and case.stored, case.name
        assert cautions(case.problem, case.key()) == [], case.name


def test_the_page_of_mistakes_is_current():
    page = (ROOT / "docs" / "mistakes.md").read_text("utf-8")
    assert page == make_mistakes.page(), "run python docs/make_mistakes.py"
    rows = [line for line in page.splitlines() if line.startswith("|")]
    assert [len(re.findall(r"(?<!\\)\|", row)) for row in rows] == [4] * (2 + len(CATALOGUE))


def test_verify_reports_a_wrong_answer():
    path = write_case(expected=[[3, 4.9281, 2.964, 4.964], [3, 3, 2, 4]])
    done = run_here("cases", "verify", "--cases", path)
    assert done.returncode == 2
    assert "case.json" in done.stderr and "O[0][1] is 4.9281, expected 4.7768" in done.stderr


def test_verify_accepts_bundled_answers(cases):
    done = run_here("cases", "verify", "--cases", kit.CASES / "random")
    assert done.returncode == 0
    count = sum(case.group == "random" for case in cases.values())
    assert done.stdout.startswith(f"{count} stored answers agree")


@pytest.mark.slow
def test_the_generator_writes_the_bundled_cases(cases, tmp_path):
    assert run_here("cases", "generate", tmp_path).returncode == 0
    fresh = {case.name: case for case in load_cases(tmp_path)}
    assert fresh.keys() == cases.keys()
    for name, case in cases.items():
        old, new = (json.loads(c.path.read_text("utf-8")) for c in (case, fresh[name]))
        for field in ("description", "input", "recipe"):
            assert old.get(field) == new.get(field), name
        np.testing.assert_allclose(*(list(c.stored.values()) for c in (case, fresh[name])), 1e-9)


def test_a_private_set_has_other_inputs_and_answers():
    public, *private = (dict(drawn(seed)) for seed in (None, 0, 1))
    for name in public.keys() - {"edge/all_zero"}:  # which can differ only in its length
        first, second, third = (model_key(some[name]).want for some in (public, *private))
        assert np.abs(first - second).max() > 1e-3 < np.abs(second - third).max(), name
    for other in private:
        assert other.keys() == public.keys()
        assert not any(np.array_equal(public[name].X, other[name].X) for name in public)


def test_a_case_that_cannot_be_judged_is_drawn_again(monkeypatch):
    first = dict(drawn(0))["edge/on_the_limits"]

    def strict(a):
        return SimpleNamespace(ill_conditioned=np.array_equal(a.X, first.X))

    monkeypatch.setattr(bundled, "model_key", strict)
    (again,) = (a for name, _, a in bundled.entries(0) if name == "edge/on_the_limits")
    assert not np.array_equal(again.X, first.X)


@pytest.mark.slow
def test_a_seed_writes_a_private_set_that_judges(cases, tmp_path):
    assert run_here("cases", "generate", tmp_path, "--seed", 0).returncode == 0
    private = {case.name: case for case in load_cases(tmp_path)}
    assert private.keys() == cases.keys()
    same = [n for n in cases if private[n].path.read_bytes() == cases[n].path.read_bytes()]
    assert same == ["sample/example"]
    for name, inputs in drawn(0):
        assert np.array_equal(private[name].problem.X, inputs.X), name
    for case in private.values():
        assert cautions(case.problem, case.key()) == [], case.name
    assert run_here("--cases", tmp_path, "--time-limit", 60).returncode == 0


# ---- strength, of the public set and of private ones

THRESHOLD = sorted((ROOT / "tests" / "submissions" / "threshold").glob("*.py"))
SEEDS = [None, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (0, 10**9))]


@cache
def drawn(seed):
    """All but the large cases, which take seconds to solve."""
    with patch.object(bundled, "_large", lambda _: ()):
        return [(name, a) for name, _, a in bundled.entries(seed)]


@pytest.fixture(scope="module", params=SEEDS)
def keyed(request):
    """Problems with their keys. The numeric ones come first, since they end most searches."""
    named = sorted(drawn(request.param), key=lambda pair: not pair[0].startswith("numeric/"))
    return [(a, model_key(a)) for _, a in named]


def rejects(keyed, steps):
    return any(key.fault(forward.evaluate(a, steps).O) for a, key in keyed)


def rejects_file(keyed, path):
    attend = runpy.run_path(str(path))["Solution"]().multi_head_attention
    with np.errstate(all="ignore"):
        for a, key in keyed:
            try:
                got = np.array(attend(*a.as_lists().values()))
            except (ArithmeticError, IndexError, ValueError):
                return True
            if got.shape != a.X.shape or key.fault(got):
                return True
    return False


def softmax_is(weights):
    return forward.Steps(softmax=lambda S, _: weights(S))


def best(S):
    return S.max(axis=2, keepdims=True)


def normalised(E):
    return E / E.sum(axis=2, keepdims=True)


def exact(S):
    return normalised(np.exp(S - best(S)))


def single(M):
    return M.astype(np.float32).astype(float)


def test_every_case_is_legal_and_judgeable(keyed):
    assert not any(cautions(a, key) for a, key in keyed)


def test_every_mistake_is_caught(keyed):
    plain = random_problem(3, 4, 2)
    for mistake in CATALOGUE:
        if mistake.when(plain):  # the rest need a form's own cases
            assert any(make_mistakes.catches(a, key, mistake) for a, key in keyed), mistake.name


def test_every_wrong_file_is_rejected(keyed):
    assert [path.stem for path in [*WRONG, *THRESHOLD] if not rejects_file(keyed, path)] == []


@pytest.mark.slow
def test_every_right_file_is_accepted(keyed):
    assert [path.stem for path in [SOLUTION, REFERENCE, *RIGHT] if rejects_file(keyed, path)] == []


HARMLESS = {
    "epsilon": softmax_is(lambda S: (E := np.exp(S - best(S))) / (E.sum(2, keepdims=True) + 1e-8)),
    "log-sum-exp": softmax_is(lambda S: np.exp(S - np.logaddexp.reduce(S, 2, keepdims=True))),
    "float32 root": forward.Steps(scale=lambda S, a: S / float(np.sqrt(np.float32(a.d_k)))),
    "4 decimals": forward.Steps(output=lambda H, a: forward.output(H, a).round(4)),
    "float32 output": forward.Steps(output=lambda H, a: single(forward.output(H, a))),
    "shift when needed": forward.Steps(stabilise=lambda S: S - best(S) * (abs(best(S)) > 600)),
}


def test_harmless_variants_are_accepted(keyed):
    assert [name for name, steps in HARMLESS.items() if rejects(keyed, steps)] == []


SHORTCUTS = {
    "first best key": lambda S: np.eye(S.shape[2])[S.argmax(axis=2)],
    "tied best keys": lambda S: normalised(best(S) == S),
    "float32 scores": lambda S: exact(single(S)),
    "no shift": lambda S: normalised(np.exp(S)),
}


@pytest.mark.parametrize("shortcut", SHORTCUTS.values(), ids=SHORTCUTS)
def test_a_shortcut_is_caught_in_every_decade_of_either_sign(keyed, shortcut):
    def within(low):
        def weights(S):
            return np.where((best(S) / low >= 1) & (best(S) / low < 10), shortcut(S), exact(S))

        return softmax_is(weights)

    # Below 1e5, float32 scores and a missing shift can be harmless.
    least = 0 if shortcut in (SHORTCUTS["first best key"], SHORTCUTS["tied best keys"]) else 5
    lows = [sign * 2 * 10.0**power for power in range(least, 13) for sign in (1, -1)]
    assert [low for low in lows if not rejects(keyed, within(low))] == []


def unshifted_if(mild):
    return lambda S, t: normalised(np.exp(S)) if mild(S) < t else exact(S)


LARGE, SMALL = 10.0 ** np.arange(1, 14), 10.0 ** -np.arange(1, 13)
PAST_THRESHOLD = {
    "floor under the maximum": (LARGE, lambda S, t: normalised(np.exp(S - best(S).clip(-t)))),
    "floor under the scores": (LARGE, lambda S, t: exact(S.clip(-t))),
    "cap on the scores": (LARGE, lambda S, t: exact(S.clip(None, t))),
    # Shrinking the highest scores to 1e13 moves the answer by less than the tolerance.
    "scores shrunk to fit": (LARGE[:-1], lambda S, t: exact(S / max(1, abs(S).max() / t))),
    "judged by the largest": (LARGE, unshifted_if(lambda S: abs(S.max()))),
    "judged by the least": (LARGE, unshifted_if(lambda S: abs(S.min()))),
    "judged by the mean": (LARGE, unshifted_if(lambda S: abs(S.mean()))),
    "judged by the first row": (LARGE, unshifted_if(lambda S: abs(S[:, 0]).max())),
    "past the end of exp": ([707, 709, 710, 720, 745], unshifted_if(lambda S: abs(S).max())),
    "past the start of exp": (
        [740, 745], unshifted_if(lambda S: -S.min() if S.max() < 99 else np.inf)),
    "one shift for a head": (
        [400, 700], lambda S, t: normalised(np.exp(S - S.max())) if abs(S).max() < t else exact(S)),
    "judged by the first head": (LARGE, unshifted_if(lambda S: abs(S[0]).max())),
    "near ties taken for ties": (
        SMALL, lambda S, t: exact(np.where(best(S) - S < t * abs(best(S)), best(S), S))),
    "small weights dropped": (SMALL, lambda S, t: exact(S) * (exact(S) > t)),
    "small weights raised": (SMALL, lambda S, t: exact(S).clip(t)),
    "small scores taken for 0": (SMALL[:7], lambda S, t: exact(S * (abs(S).max() > t))),
}  # fmt: skip


@pytest.mark.parametrize("thresholds, weights", PAST_THRESHOLD.values(), ids=PAST_THRESHOLD)
def test_a_threshold_is_caught_at_every_size(keyed, thresholds, weights):
    assert [t for t in thresholds if not rejects(keyed, softmax_is(partial(weights, t=t)))] == []


def in_float32(name):
    """The steps, with one argument, one of Q, K and V, or one step's result rounded."""

    def project(a):
        return [single(M) if letter == name else M for letter, M in zip("QKV", forward.project(a))]

    if name in Problem._fields:
        return forward.Steps(read=lambda a: forward.read(a.but(**{name: single(getattr(a, name))})))
    if name in "QKV":
        return forward.Steps(project=project)
    return forward.Steps(**{name: lambda *given: single(getattr(forward, name)(*given))})


# b_K has no effect, and float32 moves b_O by less than the tolerance.
ROUNDED = ["X", "W_Q", "b_Q", "W_K", "W_V", "W_O", *"QKV", "compare", "softmax", "weigh"]


def test_any_one_thing_in_float32_is_caught(keyed):
    assert [name for name in [*ROUNDED, "b_V"] if not rejects(keyed, in_float32(name))] == []


def test_a_slip_that_needs_a_certain_input_is_caught(keyed):
    def twins_merged(a):
        X = forward.read(a).X
        return forward.read(a.but(X=X[np.isclose(X[:, None], X).all(axis=2).argmax(axis=1)]))

    def identity_skipped(H, a):
        return H if np.array_equal(a.W_O, np.eye(a.d_model)) else forward.output(H, a)

    assert rejects(keyed, forward.Steps(read=twins_merged))
    assert rejects(keyed, forward.Steps(output=identity_skipped))
    assert any(a.T == a.h == a.d_k > 2 for a, _ in keyed)
    ints = [(a, key) for a, key in keyed if all(M.dtype.kind == "i" for M in a.arrays().values())]
    assert rejects(ints, forward.Steps(compare=lambda *QK: forward.compare(*QK) % 2**32))
    assert rejects([(a, key) for a, key in keyed if a.d_model >= 64], in_float32("K"))
    first_best = SHORTCUTS["first best key"]
    when_huge = softmax_is(lambda S: first_best(S) if abs(S).max() > 1e7 else exact(S))
    assert rejects([(a, key) for a, key in keyed if a.d_k == 1], when_huge)
    assert rejects([(a, key) for a, key in keyed if a.T > 128], when_huge)

    def divided_last(P, V):
        return P @ V / P.sum(axis=2, keepdims=True)

    unshifted = softmax_is(lambda S: np.exp(S - best(S) * (abs(best(S)) > 700)))
    assert rejects(keyed, unshifted._replace(weigh=divided_last))


@pytest.mark.slow
def test_stress_draws_inputs_that_catch_the_same():
    random = Random(0)
    inputs = [draw_inputs(random, draw_shape(random)) for _ in range(2000)]
    keyed = [(a, key) for a in inputs if not (key := model_key(a)).ill_conditioned]
    assert len(keyed) > 1800
    assert [path.stem for path in THRESHOLD if not rejects_file(keyed, path)] == []
    assert [name for name in ROUNDED if not rejects(keyed, in_float32(name))] == []
    for name, (thresholds, weights) in PAST_THRESHOLD.items():
        if thresholds[0] == LARGE[0]:
            for t in (1e2, 1e7, 1e12):
                assert rejects(keyed, softmax_is(partial(weights, t=t))), (name, t)
