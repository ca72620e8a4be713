"""Groups, caches, rotations, windows and tiles: the examples, their twins, and the laws."""

import json
import re
from pathlib import Path

import pytest

from forms import ARRAYS, Judged, text
from mha_judge import check
from mha_judge.report import language
from support import ROOT, run_here, write

CAUSAL = {"cache", "window"}
TASKS = ["groups", "cache", "rope", "window", "tiles"]


def example(name, *changes):
    source = (ROOT / "examples" / f"{name}.py").read_text("utf-8")
    for change in changes:
        old, new = change.split(" => ")
        assert old in source
        source = source.replace(old, new)
    return source


def judged(name, *changes):
    return Judged(example(name, *changes), causal=name in CAUSAL)


def detail(found, name):
    return language.text(found.form.coverage[name].detail)


IN_HALVES = ["0::2] => : d_k // 2]", "1::2] => d_k // 2 :]"]
BUILT_IN_BASE = ["n_heads, base=10000.0): => n_heads):\n    base = 123456.0"]
HALF_WIDTH = [
    "    _, T, d_k = M.shape =>     M, rest = np.split(M, 2, axis=2)\n    _, T, d_k = M.shape",
    "return turned => return np.concatenate([turned, rest], axis=2)",
]
GIVEN_ANGLES = [
    "base=10000.0 => freqs",
    "np.outer(np.arange(T), base ** (-np.arange(0, d_k, 2) / d_k)) => base",
    "Q, base), rotate(K, base => Q, freqs), rotate(K, freqs",
]
FILLED = [
    "if past is not None: => if past:",
    "past[0] => past['k']",
    "past[1] => past['v']",
    "    seen = =>     past is None or past.update(k=K, v=V)\n    seen =",
    ", (K, V) => ",
]
TWO_PASTS = [
    "past=None => past_k=None, past_v=None",
    "past is => past_k is",
    "past[0] => past_k",
    "past[1] => past_v",
    ", (K, V) => , K, V",
]
ONE_KEY_HEAD = [
    "n_heads, n_kv_heads): => n_heads):\n    n_kv_heads = 1",
    "grouped_query => multi_query",
]
GROUP_SIZE = [
    "n_heads, n_kv_heads): => n_heads, group_size):\n    n_kv_heads = n_heads // group_size"
]


@pytest.mark.parametrize(
    ("name", "changes", "said"),
    [
        ("groups", [], "one, some and all key heads"),
        ("groups", GROUP_SIZE, "one, some and all key heads"),
        ("groups", ONE_KEY_HEAD, "one key head"),
        ("cache", [], "returned, and passed back"),
        ("cache", TWO_PASTS, "returned, and passed back"),
        ("cache", FILLED, "an object that it fills"),
        ("rope", [], "adjacent pairs, base 500"),
        ("rope", IN_HALVES, "paired in halves, base 500"),
        ("rope", ["np.arange(T) => -np.arange(T)"], "adjacent pairs"),
        ("rope", BUILT_IN_BASE, "base 12345"),
        ("rope", HALF_WIDTH, "on 50% of each head"),
        ("rope", GIVEN_ANGLES, "adjacent pairs, base 10000"),
        ("window", [], "the token and 2 before it"),
        ("window", ["< window => <= window"], "the token and 3 before it"),
        ("window", [", window): => ):\n    window = 20"], "the token and 19 before it"),
        ("tiles", [], "also with a last block that is not full"),
    ],
)
def test_a_right_one_is_accepted_and_described(name, changes, said):
    found = judged(name, *changes)
    assert (found.verdict, found.notes) == ("AC", []), found.message
    assert said in detail(found, name)


def test_a_long_sequence_gets_a_real_window():
    guard = "    T, d_k = Q.shape =>     T, d_k = Q.shape\n    assert T * window * d_k < 2**25"
    path = write("attempt.py", example("window", guard))
    assert check(path, causal=True, case="long_mild").accepted
    spoilt = write("spoilt.py", example("window", "distance < window => distance < 2 * window"))
    report = check(spoilt, causal=True, group=["edge", "large", "form"])
    assert {feature.name for feature in report.features if feature.verdict != "AC"} == {"window"}


def test_a_window_may_be_two_sided():
    found = Judged(
        example("window", "(distance >= 0) & (distance < window) => abs(distance) < window")
    )
    assert found.verdict == "AC" and "2 tokens each way" in detail(found, "window")


SIZE = "n_heads // n_kv_heads"
WRONG = [
    ("groups", f"np.repeat(V, {SIZE}, axis=0) => np.tile(V, ({SIZE}, 1, 1))"),
    ("cache", "seen + T, seen) => seen + T)"),
    ("cache", ", (K, V) => , (K, K)"),
    ("cache", "[past[1], V] => [V, past[1]]"),
    ("cache", "past is not None => False"),
    ("rope", "rotate(K, base) => K"),
    ("rope", "rotate(Q, base) => Q"),
    ("rope", "weights @ V => weights @ rotate(V, base)"),
    ("rope", "angles) - y => angles) + y"),
    ("rope", "base ** => 10000 **"),
    ("rope", "rotate(Q, base), rotate(K, base) => Q, K"),
    ("window", "distance < window => distance < 2 * window"),
    ("window", "distance < window => -distance < window"),
    ("tiles", "output * shrink => output"),
    ("tiles", "range(0, len(K), => range(0, len(K) - block_size + 1,"),
    ("tiles", "np.maximum(top, scores.max(axis=1, keepdims=True)) => 0 * total"),
]  # fmt: skip


@pytest.mark.parametrize(("name", "change"), WRONG)
def test_a_wrong_one_is_rejected(name, change):
    assert judged(name, change).verdict == "WA"


@pytest.mark.parametrize(
    ("name", "change", "limit"),
    [
        ("cache", "np.tri(T, seen + T, seen) => np.tri(T, seen + T, seen * 9)", "chunks"),
        ("tiles", "top = np.f => assert len(K) % block_size == 0; top = np.f", "ragged"),
    ],
)  # fmt: skip
def test_a_narrower_contract_is_a_limit(name, change, limit):
    found = judged(name, change)
    assert found.verdict == "AC" and limit in found.limits


KEPT = [
    "self.h = => self.cache = None\n        self.h =",
    "x, mask=None => x",
    "        S = Q => "
    "        if self.cache:\n"
    "            K, V = (np.concatenate(pair, axis=1) for pair in zip(self.cache, (K, V)))\n"
    "        self.cache, mask = (K, V), None\n        S = Q",
]


@pytest.mark.parametrize(
    ("reset", "verdict"), [("", "AC"), ("self.cache = None", "AC"), ("pass", "WA")]
)
def test_a_cache_kept_inside_gets_its_own_reset(reset, verdict):
    method = f"\n    def reset_cache(self):\n        {reset}\n" if reset else ""
    found = Judged(text(ARRAYS, *KEPT) + method)
    assert found.verdict == verdict and ("form/cache_again" in found.ran) == bool(reset)


def test_a_cache_that_needs_a_position_under_an_unknown_name_is_not_blamed():
    found = judged("cache", "past=None => past=None, t0=0", "seen + T, seen) => seen + T, t0)")
    assert found.verdict == "AC" and "took no cache" in found.untested["past"]


NORMED = [
    "self.h = => self.gamma = np.random.rand(d_model // num_heads)\n        self.h =",
    "S = Q @ => S = Q * self.gamma @",
]
BATCHED = [
    "M.reshape(len(M), self.h, M.shape[1] // self.h).swapaxes(0, 1) => "
    "M.reshape(*M.shape[:2], self.h, -1).swapaxes(1, 2)",
    "K.swapaxes(1, 2) => K.swapaxes(2, 3)",
    "(P @ V).swapaxes(0, 1) => (P @ V).swapaxes(1, 2)",
]


@pytest.mark.parametrize(("sign", "is_told"), [("<", False), ("<=", True)])
def test_a_window_of_one_key_more_than_its_size_is_pointed_out(sign, is_told):
    path = write("attempt.py", example("window", f"< window => {sign} window"))
    report = check(path, group=["sample", "form"])
    assert report.accepted and ("window (size 3 shows the" in str(report)) == is_told


@pytest.mark.torch
def test_key_heads_that_are_shared_in_turn_are_pointed_out():
    pytest.importorskip("torch")
    source = (ROOT / "tests" / "benchmarks" / "right" / "llama.py").read_text("utf-8")
    in_turn = source.replace("repeat_interleave(self.n_rep, dim=1)", "repeat(1, self.n_rep, 1, 1)")
    report = check(write("attempt.py", in_turn), group=["sample", "form"])
    assert report.accepted and "groups (key heads in" in " ".join(str(report).split())


def test_laws_that_hold_are_listed_and_the_numbers_are_not_judged():
    found = Judged(text(ARRAYS, *NORMED, *BATCHED))
    assert found.verdict == "CE" and "batch do not mix; a hidden token changes" in found.message


@pytest.mark.parametrize(
    ("changes", "causal", "law"),
    [
        ([], True, "a later token changes nothing"),
        (["S = np.where(mask => _ = np.where(mask"], False, "a hidden token changes nothing"),
        (["(P @ V) => (P @ V[:1])"], False, "the sequences of a batch do not mix"),
    ],
)
def test_a_broken_law_is_a_wrong_answer(changes, causal, law):
    file = write("attempt.py", text(ARRAYS, *NORMED, *BATCHED, *changes))
    report = check(file, causal=causal, group="sample")
    assert report.verdict == "WA" and f"breaks a law of attention: {law}" in report


@pytest.mark.slow
def test_where_it_sees_the_right_keys_the_report_names_the_first_wrong_call():
    source = example("cache", ", (K, V) => , (K, K)")
    report = check(write("attempt.py", source), causal=True, group=["sample", "form"])
    assert "the rows first differ in call 2, at token 3" in report.diagnosis[0].message


@pytest.mark.slow
def test_the_report_says_which_feature_is_wrong_where_and_what_a_token_saw():
    source = example("cache", WRONG[1][1])
    report = check(write("attempt.py", source), causal=True, group=["sample", "form"])
    assert "Wrong: cache." in report and "#..... | ####.." in report
    assert "Token 3 saw the keys [0]" in report.diagnosis[0].message
    assert "a triangle that starts at the first key" in report.diagnosis[0].message
    assert "np.tri(" in source.split("\n")[report.diagnosis[0].line - 1]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "change"), [WRONG[i] for i in (0, 2, 8, 12, 13)])
def test_the_faulty_line_is_named(name, change):
    source = example(name, change)
    report = check(write("attempt.py", source), causal=name in CAUSAL, group=["sample", "form"])
    assert change.split(" => ")[1] in source.split("\n")[report.diagnosis[0].line - 1], report


@pytest.mark.slow
@pytest.mark.parametrize(("name", "change"), [WRONG[i] for i in (0, 1, 7, 12, 13)])
def test_stress_passes_the_example_and_saves_its_twins_failure(name, change):
    flags = ["--causal"] if name in CAUSAL else []
    right, wrong = write("right.py", example(name)), write("wrong.py", example(name, change))
    assert run_here("stress", right, "--inputs", 150, *flags).returncode == 0
    assert run_here("stress", wrong, "--inputs", 600, "--save", "bug.json", *flags).returncode == 1
    assert json.loads(Path("bug.json").read_text("utf-8"))["version"] == 2
    for file, status in ((right, 0), (wrong, 1)):
        assert run_here(file, "--cases", "bug.json", *flags).returncode == status
    assert run_here("explain", "bug.json").returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_a_starter_is_unfinished_and_its_command_accepts_the_example(task):
    flags = run_here("new", "mine.py", "--task", task).stdout.split("mine.py")[-1].split()
    assert re.search("nothing yet|is unfinished", run_here("mine.py", *flags).stdout)
    assert run_here(write("mine.py", example(task)), *flags).returncode == 0


@pytest.mark.parametrize("name", ["groups", "rope", "window", "cache+window", "tiles"])
def test_explain_works_a_feature_through(name):
    done = run_here("explain", f"form/{name}")
    assert done.returncode == 0 and "O = H W_O + b_O" in done.stdout


@pytest.mark.torch
def test_in_a_decoder_the_groups_and_the_rotation_are_right_and_the_cache_is_not():
    assert Judged(text("module_decoder"), causal=True).verdict == "AC"
    source = text("module_decoder", "triu(seen + 1) => triu(1)")
    report = check(write("attempt.py", source), causal=True, group=["sample", "form"])
    verdicts = {feature.name: feature.verdict for feature in report.features}
    assert [verdicts[name] for name in ("groups", "rope", "cache")] == ["AC", "AC", "WA"]
    assert "triu(1)" in source.split("\n")[report.diagnosis[0].line - 1]
