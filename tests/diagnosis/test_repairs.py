"""Several mistakes at once, the blame at the cause, and no repair that hides the bug."""

import pytest

from forms import ARRAYS, CROSS, text
from mha_judge import check
from support import ROOT, judged, mended, slipped, write

pytestmark = pytest.mark.slow
FEW = {"group": ["sample", "form"], "fix": True}
FIVE = [
    *("V += b_V", "V += b_Q"),
    *("K.transpose(0, 2, 1)", "K.T"),
    *("np.sqrt(dk)", "np.sqrt(d)"),
    *("S.sum(axis=-1, keepdims=True)", "S.sum(axis=-1)"),
    *("H.transpose(1, 0, 2).reshape", "H.reshape"),
]
DROPOUT = "weights = torch.nn.functional.dropout(torch.softmax(scores, dim=-1), self.dropout)"


def example(name, old, new):
    source = (ROOT / "examples" / f"{name}.py").read_text("utf-8")
    assert source.count(old) == 1
    return write("attempt.py", source.replace(old, new))


def test_five_mistakes_are_counted_and_then_mended():
    path, lines = slipped("in_place", *FIVE)
    assert "The judge sees 4 more mistakes" in judged(path)
    report = judged(path, fix=True)
    assert sorted(finding.line for finding in report.diagnosis) == lines
    assert len({finding.message for finding in report.diagnosis}) == 5
    assert all("Why: " in finding.message for finding in report.diagnosis)
    assert judged(mended(path, report.diagnosis)).accepted


def test_two_mistakes_on_one_line_share_one_fix():
    path, [line] = slipped("head_slices", "K_i.T) / np.sqrt(d_k)", "K_i) / np.sqrt(d_model)")
    findings = judged(path, fix=True).diagnosis
    assert [(one.line, bool(one.fix)) for one in findings] == [(line, True), (line, False)]
    assert judged(mended(path, findings)).accepted


def test_a_repair_of_one_part_is_called_so_and_is_no_fix():
    beyond = "H = np.tanh(np.sin(S @ V) + np.cos(V))"
    path, lines = slipped("in_place", "np.sqrt(dk)", "np.sqrt(d)", "H = S @ V", beyond)
    report = judged(path, fix=True)
    first, second = report.as_json()["diagnosis"]
    assert [first["line"], second["line"]] == lines
    assert first["fix"] is second["fix"] is None and "sqrt(dk)" in first["partial_fix"]["text"]
    assert "mends only part of it: Q, K, V, the scores, the weights are then right" in report


@pytest.mark.parametrize(
    "old, new, words",
    [
        ("    return exps / np", "    weights = exps / np", "ends here without `return`"),
        ("            heads.append", "        heads.append", "outside a loop"),
    ],
)
def test_the_blame_is_where_a_value_is_made_and_not_where_it_crashes(old, new, words):
    path, [line] = slipped("head_slices", old, new)
    [finding] = judged(path, fix=True).diagnosis
    assert finding.line == line and words in finding.message
    assert judged(mended(path, [finding])).accepted


def test_a_none_is_followed_back_through_a_conversion():
    changes = (
        "    return exps / np",
        "    weights = exps / np",
        "dot(weights,",
        "dot(np.asarray(weights, float),",
    )
    path, [line, _] = slipped("head_slices", *changes)
    assert judged(path).diagnosis[0].line == line


def test_one_buffer_for_every_head_is_blamed_where_it_is_made():
    changes = "for i in range(h):", "head = np.zeros((len(X), d_k))\n        for i in range(h):"
    changes += (
        "heads.append(np.dot(weights, V_i))",
        "head[:] = np.dot(weights, V_i); heads.append(head)",
    )
    path, [line, _] = slipped("head_slices", *changes)
    [finding] = judged(path, fix=True).diagnosis
    assert finding.line == line and judged(mended(path, [finding])).accepted


def test_a_cache_that_is_stored_too_early_is_moved_down():
    path = example("cache", "    if past is not None:", "    kept = K, V\n    if past is not None:")
    write(path, path.read_text("utf-8").replace("W_O, (K, V)", "W_O, kept"))
    [finding] = check(path, causal=True, **FEW).diagnosis
    assert finding.line == 15 and "comes too early: it reads `K`, `V`" in finding.message
    assert check(mended(path, [finding]), causal=True, require="cache", **FEW).accepted


def test_a_triangle_of_ones_that_is_added_is_a_fault_of_the_mask():
    path = example(
        "cache", "np.where(np.tri(T, seen + T, seen), scores, -np.inf)", "scores + np.tri(T)"
    )
    finding = check(path, causal=True, group="sample").diagnosis[0]
    assert (finding.line, finding.stage) == (22, "scores")


def test_a_right_projection_that_goes_unused_is_not_blamed():
    path, [line] = slipped("head_slices", "K_i.T", "Q_i.T")
    [finding] = judged(path).diagnosis
    assert (finding.line, finding.stage) == (line, "scores") and "W_Q" not in finding.message


@pytest.mark.torch
@pytest.mark.parametrize("slip, line", [("super().__init__", 1), ("pass", 0)])
def test_a_module_that_is_never_set_up_is_mended_and_then_searched_further(slip, line):
    pytest.importorskip("torch")
    path, [first, second] = slipped(
        "torch_module", "super(MultiHeadAttention, self).__init__()", slip, "dim=-1", "dim=1"
    )
    findings = check(path, **FEW).diagnosis
    assert [one.line for one in findings] == [first - 1 + line, second]
    assert check(mended(path, findings), **FEW).accepted


@pytest.mark.torch
def test_a_batch_is_assumed_where_one_sequence_would_be_taken_for_many():
    pytest.importorskip("torch")
    changes = "self.wk(key) => self.wq(key)", "reshape(query.shape) => view(B, -1, query.size(-1))"
    report = check(write("attempt.py", text(CROSS, *changes)), **FEW)
    assert "batched" in report.form and [one.line for one in report.diagnosis] == [20, 26]


def test_an_edit_that_makes_a_loop_of_arrays_endless_is_cut_short():
    loop = "i = 0\n        while i < h:\n            start = i * d_k\n            i += 1"
    changes = "for i in range(h):\n            start = i * d_k", loop, "+ b_O", "- b_O"
    path, _ = slipped("head_slices", *changes)
    assert "cut short" not in (report := judged(path, fix=True)) and report.diagnosis[0].fix


def test_a_right_causal_mask_is_not_offered_for_removal():
    masked = "S /= np.sqrt(d)\n        S[:, ~np.tri(T, dtype=bool)] = -np.inf"
    for changes in [("S /= np.sqrt(dk)", masked), ("S /= np.sqrt(dk)", masked, "(d)", "(dk)")]:
        report = judged(slipped("in_place", *changes)[0], fix=True)
        assert "--causal" in report and not any(one.fix for one in report.diagnosis)


@pytest.mark.parametrize(
    "name, old, new, kept",
    [
        ("tiles", "output * shrink", "output", "* shrink"),
        ("window", "distance < window", "distance > window", "window"),
    ],
)
def test_a_repair_keeps_the_feature(name, old, new, kept):
    path = example(name, old, new)
    findings = check(path, causal=name == "window", **FEW).diagnosis
    assert kept in findings[0].fix.text
    assert check(mended(path, findings), causal=name == "window", require=name, **FEW).accepted


@pytest.mark.torch
@pytest.mark.parametrize(
    "changes, words, fixed",
    [
        (["scores = scores.masked", "scores.masked"], "`masked_fill` is thrown away", "scores ="),
        (
            ["scores = scores.masked_fill(mask", "scores.masked_fill(mask[:, None, None, :]"],
            "`masked_fill` is thrown away",
            "scores = scores.masked_fill(mask[:, None, None, :]",
        ),
        (["if mask is not None", "if False", "(mask == 0", "(q == 0"], "`mask` is never read", ""),
        (
            [
                *("d_model, num_heads):", "d_model, num_heads, dropout=0.1):"),
                *(
                    "self.num_heads = num_heads",
                    "self.num_heads, self.dropout = num_heads, dropout",
                ),
                *("weights = torch.softmax(scores, dim=-1)", DROPOUT),
            ],
            "dropout is noise for training",
            "self.dropout, training=self.training",
        ),
    ],
)
def test_a_modules_slip_is_said_in_plain_words(changes, words, fixed):
    pytest.importorskip("torch")
    [finding] = check(slipped("torch_module", *changes)[0], **FEW).diagnosis
    assert words in finding.message and finding.line
    assert fixed in finding.fix.text if fixed else finding.fix is None


@pytest.mark.parametrize(
    "spoiling", ["np.fill_diagonal(scores, -1e30)", "scores = scores * np.tri(len(X)) ** 2"]
)
def test_constants_among_the_scores_are_blamed_and_not_the_softmax(spoiling):
    path, [line] = slipped("head_slices", "weights = ", f"{spoiling}\n            weights = ")
    finding = judged(path).diagnosis[0]
    assert (finding.line, finding.stage) == (line, "scores")


def test_nan_on_every_input_is_no_evidence_for_a_known_mistake():
    path, _ = slipped("in_place", "S /= np.sqrt(dk)", "S = np.where(np.tri(T), -np.inf, S * dk)")
    assert not any("keepdims" in one.message for one in judged(path, causal=True).diagnosis)


@pytest.mark.torch
def test_to_remove_what_crashed_is_no_step_on():
    pytest.importorskip("torch")
    source = text(CROSS, "d_model // heads => d_model % heads")
    [finding] = check(write("attempt.py", source), **FEW).diagnosis
    assert "d_model // heads" in finding.fix.text


def test_code_for_one_sequence_is_not_traced_on_a_batch():
    changes = "len(M), self.h, M.shape[1] // self.h).swapaxes(0, 1) => self.h, len(M), -1)"
    source = text(ARRAYS, changes, "S.max(axis=-1, keepdims=True) => S.max(axis=-1)")
    report = check(write("attempt.py", source), **FEW)
    assert "batched" not in report.form and [one.line for one in report.diagnosis] == [14, 23]


def test_the_blame_is_not_on_an_output_layer_that_is_never_given_the_heads():
    changes = (
        "for j in range(T):\n                    weight = exps[j]",
        "for e in exps:\n                    weight = e",
    )
    path, [_, line] = slipped("nested_loops", *changes, "weight * V[j][c]", "weight * V[i][c]")
    assert judged(path).diagnosis[0].line == line
