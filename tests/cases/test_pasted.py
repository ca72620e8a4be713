"""From text copied off a website to a case file."""

import io
import json
import os
import re
from pathlib import Path

import pytest

from mha_judge import files
from mha_judge.attention.answer import best_key
from mha_judge.attention.recipes import random_problem
from mha_judge.cases import pasted_rows, pasted_text
from mha_judge.cases.pasted import read_pasted
from mha_judge.cases.reading import load_cases
from mha_judge.cases.writing import answer_text, input_text
from mha_judge.messages import UsageError
from mha_judge.report import language
from support import EXAMPLE, PASTED, run, run_here, write

LAYOUTS = {path.stem: path.read_text("utf-8") for path in sorted(PASTED.glob("*.txt"))}
LINE, PANEL = LAYOUTS["one_line"], LAYOUTS["failed_test_panel"]
BARE, STATEMENT = LAYOUTS["one_argument_per_line"], LAYOUTS["statement_without_h"]
SAMPLE = LAYOUTS["standard_input"]
_, ROWS, ANSWER_ROWS = (part.strip() for part in re.split("Sample .*", SAMPLE))
DELIVERIES = {
    "clean": lambda text: text,
    "upper case": str.upper,
    "lower case": str.lower,
    "full width": lambda text: text.translate(str.maketrans("[],=:12-", "［］，＝：１２－")),
    "typographic": lambda text: text.translate(str.maketrans("-[] ", "−【】\u00a0")),
    "odd spaces": lambda text: text.replace(",", "\u200b,\u3000").replace("=", "\t="),
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "chat": lambda text: "```python\n" + text.replace("_", r"\_") + "\n```",
    "quoted": lambda text: re.sub("(?m)^", "> ", text),
    "remarks": lambda text: f"Wrong Answer\n3 / 20 testcases passed\n{text}\nI tried h = 4 too.",
    "verdict": lambda text: f"Wrong Answer\n{text}",
    "line numbers": lambda text: "\n".join(f"{n} {s}" for n, s in enumerate(text.split("\n"), 1)),
    "traceback": lambda text: f"IndexError\n    o = [0] * d\n    x = [[0] * d for _ in X]\n{text}",
    "headings": lambda text: f"## Example 1:\n{text}\n解释：权重在 [0, 1] 之间。",
}


@pytest.mark.parametrize("delivery", DELIVERIES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_as_it_is_really_delivered(layout, delivery):
    pasted = read_pasted(DELIVERIES[delivery](LAYOUTS[layout]))
    assert pasted.problem.as_lists() == EXAMPLE["input"]
    if LAYOUTS[layout] is BARE:
        assert pasted.answer is None
    else:
        assert pasted.answer.tolist() == EXAMPLE["expected"]


@pytest.mark.parametrize(
    "heading",
    [
        *[
            "预期结果为：",
            "預期結果\n",
            "Expected\nCopy\n",
            "Expected (4 decimals): ",
            "标准答案\n",
        ],
        "标准输出\n[[1, 2]]\n预期结果\n",
    ],
)
def test_the_learners_output_is_not_taken_for_the_answer(heading):
    assert read_pasted(PANEL.replace("Expected\n", heading)).answer.tolist() == EXAMPLE["expected"]


@pytest.mark.parametrize(
    "heading", ["返回值：", "输出\n复制\n", "输出 #1\n", "Sample Output 1\n", "【输出】\n"]
)
def test_other_headings_of_the_answer(heading):
    assert read_pasted(LINE.replace("Output: ", heading)).answer.tolist() == EXAMPLE["expected"]


@pytest.mark.parametrize("heading", ["", "输入：", "测试用例:"])
@pytest.mark.parametrize("between", ["\n", ", ", " "])
def test_bare_values_after_a_heading_or_on_one_line(heading, between):
    text = (
        heading + between.join(BARE.split()) + f"\n测试结果:[[0]]\n期望结果:{EXAMPLE['expected']}"
    )
    pasted = read_pasted(text)
    assert pasted.problem.as_lists() == EXAMPLE["input"]
    assert pasted.answer.tolist() == EXAMPLE["expected"]


def test_a_matrix_under_an_unknown_heading_is_pointed_out():
    [warning] = map(language.text, read_pasted(LINE.replace("Output", "Ergebnis")).warnings)
    assert "line 2 was not read" in warning
    with pytest.raises(UsageError, match="disagrees.*line 25 was not read"):
        read_pasted(PANEL.replace("Expected", "Erwartet"))


@pytest.mark.parametrize(
    "text",
    [
        f"{ROWS}\n{ANSWER_ROWS}",
        f"```\n{ROWS}\n```\n\n```\n{ANSWER_ROWS}\n```",
        f"输入：{ROWS}\n输出：{ANSWER_ROWS}",
        f"输入\n复制\n{ROWS}\n输出\n复制\n{ANSWER_ROWS}".replace(" ", "\t"),
        f"Input: {' '.join(ROWS.split())}\nOutput: {' '.join(ANSWER_ROWS.split())}",
        f"Input\n-----\n{ROWS}\nOutput\n------\n{ANSWER_ROWS}".replace("\n", " \n\n"),
        f"Test: 1\n{ROWS}\nExpected: {EXAMPLE['expected']}",
        f"input:\n{ROWS}\noutput:\nnan nan nan nan\n1 2 3\nexpected:\n{ANSWER_ROWS}",
        f"Your output\n1 2 3\nExpected\n{ANSWER_ROWS}\nInput\n{ROWS}",
        SAMPLE.replace("2 4 2\n", "2 4 2  # T d_model h\n"),
    ],
    ids=range(10),
)
def test_rows_of_numbers_with_their_answer(text):
    pasted = read_pasted(text)
    assert pasted.problem.as_lists() == EXAMPLE["input"]
    assert pasted.answer.tolist() == EXAMPLE["expected"]


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 1, 1), (1, 3, 3), (4, 3, 1), (40, 16, 4)])
def test_what_is_exported_is_read_back(shape):
    inputs = random_problem(*shape)
    alone, answer = read_pasted(input_text(inputs)), best_key(inputs).want
    assert (alone.problem.as_lists(), alone.answer) == (inputs.as_lists(), None)
    for heading in ("", "Output\n"):
        pasted = read_pasted(input_text(inputs) + heading + answer_text(answer, 6))
        assert pasted.answer.tolist() == answer.round(6).tolist()


def test_rows_that_count_up_are_not_line_numbers():
    inputs = read_pasted("1 1 1\n" + "\n".join(map(str, range(2, 11)))).problem
    assert (inputs.X.tolist(), inputs.b_O.tolist()) == ([[2]], [10])


def text_of(arguments, answer=None):
    lines = [f"{name} = {value}" for name, value in arguments.items()]
    return "\n".join(lines + ([f"Expected: {answer}"] if answer else []))


WITHOUT_H = {name: value for name, value in EXAMPLE["input"].items() if name != "h"}
REFUSED = [
    ("hello", "no test found"),
    (LINE.replace("[0,1,1,0]]", "...]", 1), "X, from line 1: it is cut short"),
    (PANEL.replace("[1,-1,0,0]", "[1,…"), "W_Q, from line 4: it is cut short"),
    (LINE[:60], "cut short"),
    (LINE.replace("b_K = [0,0,0,0], ", ""), "b_K is missing"),
    (LINE + "b_V = [1,1,1,1]", "b_V is repeated"),
    (LINE.replace("b_O = [0,0,0,0]", "b_O = [0,0]"), "b_O has the wrong shape"),
    (BARE.replace("[0,0,0,0]\n", "", 1), "should be b_Q"),
    (LINE.replace("[[1,2,", "[[open('ran','w'),2,"), "where a plain number should"),
    (LINE.replace("[[1,2,", "[[1+1,2,"), "'1+1'"),
    (LINE.replace(", b_Q", ".T, b_Q"), "W_Q, from line 1: '.T"),
    (LINE.replace("b_V = [0,0,0,0]", "b_V = [0]*4"), "b_V, from line 1: '*4"),
    (BARE.replace("\n", " * 3\n", 1), "X, from line 1: '* 3' is code"),
    (
        LINE.replace("[[1,2,0,1],", "[[1,2,0,1],\n...\n" + "[0,0,0,0],\n" * 20),
        "X, from line 1: it is cut",
    ),
    (PANEL[: PANEL.rindex("[[")] + "...", "Expected, from line 24: it is cut short"),
    (PANEL[: PANEL.rindex("[[")] + "3.0 4.7768 2.8884 4.8884", "has no brackets"),
    (LINE.replace("4.7768", "4.9"), "disagrees with the reference"),
    (STATEMENT.replace("4.7768", "4.9"), "none of 1, 2, 4"),
    (ROWS.replace("1 2 0 1", "1 2 0"), "d_model = 4, h = 2, but line 2 has 3 numbers"),
    (SAMPLE.replace("1 2 0 1\n", ""), "22 rows, or 24 with the answer, but 21 follow"),
    (ROWS.replace("1 -1 0 0", "..."), "but 4 follow, up to line 5"),
    (ROWS.replace("2 4 2", "2 4 3"), "h = 3 does not divide"),
    (ROWS.replace("2 4 2\n", ""), "or a line `T d_model h`"),
    (f"{ROWS}\nInput\n{ROWS}", "line 25 starts a second test"),
    (SAMPLE.replace("3.0 3.0 2.0 4.0", ""), "Output has the wrong shape"),
    (f"{ROWS}\n{ANSWER_ROWS.replace('4.7768', '4.9')}", "O[0][1] is 4.9000"),
    (text_of(WITHOUT_H), "no answer to find it from; give --heads"),
    (text_of({**WITHOUT_H, "X": [[0] * 4]}, [[0] * 4]), "several fit the answer (1, 2, 4)"),
]


@pytest.mark.parametrize("text, cause", REFUSED, ids=[cause for _, cause in REFUSED])
def test_a_fault_is_named(text, cause):
    with pytest.raises(UsageError, match=re.escape(cause)):
        read_pasted(text)
    assert os.listdir() == []


@pytest.mark.parametrize("junk", ["1", "1.", " ", "x=[#", "x=1a ", "[", "[],", "\n", "预期输出"])
def test_long_junk_is_refused(junk):
    """At this length, a pattern or loop that is not linear takes minutes."""
    with pytest.raises(UsageError, match="^X|no test found|is missing") as error:
        read_pasted("X = " + junk * (100_000 // len(junk)) + "a")
    assert len(str(error.value)) < 200


@pytest.mark.parametrize(
    "module, limit, text",
    [
        (pasted_text, "MAX_PIECES", LINE),
        (pasted_text, "MAX_VALUES", LINE),
        (pasted_rows, "MAX_ROWS", ROWS),
    ],
    ids=["pieces", "values", "rows"],
)
def test_reading_stops_at_each_limit(monkeypatch, module, limit, text):
    monkeypatch.setattr(module, limit, 5)
    with pytest.raises(UsageError, match="it has over 5 "):
        read_pasted(text)


def test_a_console_is_read_in_small_parts_and_only_to_its_end():
    class Console(io.BytesIO):
        def read(self, size):
            assert size <= 2**25 and not self.closed
            part = super().read(size)
            if len(part) < size:
                self.close()
            return part

    for length in (0, 5, files.CHUNK_BYTES, 3 * files.CHUNK_BYTES + 1):
        assert files.read_capped(Console(b"1" * length)) == b"1" * length


def test_heads_are_found_or_given():
    assert "chose h = 2" in language.text(read_pasted(STATEMENT).notes[0])
    assert read_pasted(text_of(WITHOUT_H), heads=4).problem.h == 4
    assert "a remark" in language.text(
        read_pasted(text_of(WITHOUT_H) + "\nand I used h = 4").notes[0]
    )
    with pytest.raises(UsageError, match="--heads says 4"):
        read_pasted(LINE, heads=4)


def test_a_wrong_answer_can_be_left_out():
    assert read_pasted(LINE.replace("4.7768", "4.9"), ignore_answer=True).answer is None


def test_doubtful_inputs_get_a_warning():
    [warning] = map(
        language.text, read_pasted(text_of({**EXAMPLE["input"], "b_O": [6, 0, 0, 0]})).warnings
    )
    assert "limits: b_O (±5)" in warning
    case = json.loads((PASTED / "ill_conditioned.json").read_text())
    [warning] = map(language.text, read_pasted(text_of(case["input"], case["expected"])).warnings)
    assert "too ill-conditioned" in warning


def test_standard_input_becomes_a_case_that_judges():
    assert run("cases", "add", "-", "--out", "new/case.json", stdin=STATEMENT).returncode == 0
    saved = json.loads(Path("new/case.json").read_text())
    assert (saved["input"], saved["expected"]) == (EXAMPLE["input"], EXAMPLE["expected"])
    [case] = load_cases(Path("new"))
    assert case.key().want.round(4).tolist() == EXAMPLE["expected"]


def test_only_force_overwrites():
    out, text = write("case.json", "mine"), write("test.txt", STATEMENT.encode("utf-16"))
    assert run_here("cases", "add", text, "--out", out).returncode == 2
    assert out.read_text() == "mine"
    assert run_here("cases", "add", text, "--out", out, "--force").returncode == 0
    assert json.loads(out.read_text())["input"] == EXAMPLE["input"]


def test_a_failed_write_leaves_the_old_file_and_no_half_one():
    out = write("case.json", "mine")
    with pytest.raises(UsageError, match="No space left"), files.draft_of(out) as draft:
        draft.write_text("half")
        raise OSError(28, "No space left on device")
    assert (os.listdir(), out.read_text()) == (["case.json"], "mine")
