"""In Chinese, every word of ours changes, and nothing that a script reads does."""

import csv
import json
import re
import subprocess
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mha_judge import UsageError, check, cli
from mha_judge.commands import new
from mha_judge.report.layout import width, wrap
from support import JUDGE, TEXTBOOK, edited_textbook, run, run_here, slipped, write, write_case

ENGLISH = re.compile(r"\b(?:the|is|it|of|and|with|to|an|are|its|this|your|should|or)\b", re.I)
ZH = "--lang", "zh"


def assert_chinese(text):
    assert re.search("[一-鿿]", text) and not ENGLISH.search(text), text


@pytest.mark.parametrize("command", ["", *cli.COMMANDS, "cases add", "cases generate"])
def test_help(command):
    done = run(*command.split(), "--help", *ZH)
    assert done.returncode == 0 and done.stdout.startswith("用法：")
    assert_chinese(done.stdout)


@pytest.mark.parametrize(
    "words",
    [
        ["--nonsense"],
        ["--group", "none"],
        ["--time-limit", "soon"],
        ["--case", "none"],
        ["grade"],
        ["missing.py"],
        ["explain", "sample/example"],
        ["explain", "numeric/exp_overflows", "--causal"],
        ["explain", "form/rope+cache"],
        ["stress", TEXTBOOK, "--inputs", 5],
        [TEXTBOOK, "--group", "sample", "-v"],
    ],
)
def test_errors_and_other_commands(words):
    chinese, english = run_here(*words, *ZH), run_here(*words)
    assert chinese.returncode == english.returncode
    assert_chinese(chinese.stdout + chinese.stderr)


@pytest.mark.parametrize("starter", sorted(path.name for path in new.FOLDER.glob("*.*")))
def test_a_starter_differs_only_in_its_prose(starter):
    form = {"main.py": ["--form", "program"], "attention.py": ["--form", "module"]}.get(starter, [])
    task = ["--task", Path(starter).stem] if Path(starter).stem in new.TASKS else []
    done = run_here("new", starter, *form, *task, *ZH)
    assert done.stdout.endswith("--lang zh\n")
    written, original = (Path(at, starter).read_text("utf-8") for at in (".", new.FOLDER))
    assert not ENGLISH.search(written)
    assert re.sub('"[^"]*"', "", new.PROSE.sub("", written)) == re.sub(
        '"[^"]*"', "", new.PROSE.sub("", original)
    )


def test_a_diagnosis_has_the_same_stages_lines_and_fixes():
    path, _ = slipped("in_place", "np.sqrt(dk)", "np.sqrt(d)", "O += b_O", "O -= b_O")
    english, chinese = (check(path, group="sample", fix=True, lang=one) for one in ("en", "zh"))
    assert_chinese(chinese)
    assert len(chinese.diagnosis) == 2 and chinese.verdict == english.verdict
    for ours, theirs in zip(english.diagnosis, chinese.diagnosis):
        assert theirs._replace(message=ours.message) == ours
    assert chinese.as_json().keys() == english.as_json().keys()


def test_columns_and_carets_line_up():
    path = write("作业.py", edited_textbook("K.transpose(0, 2, 1)", "K.T").read_bytes())
    lines = run_here(path, "--group", "sample", "-v", *ZH).stdout.split("\n")
    header, row = (next(one for one in lines if one.startswith(s)) for s in ("用例", "sample"))
    assert width(header.partition("结果")[0]) == row.index("1 ")
    code, carets = next(pair for pair in zip(lines, lines[1:]) if "^^" in pair[1])
    assert width(code.partition("K.T")[0]) == carets.index("^")


def test_the_caret_of_a_syntax_error_allows_for_wide_characters():
    lines = check(write("attempt.py", "分数 = max(1, 2 ）"), group="sample").split("\n")
    code, carets = next(pair for pair in zip(lines, lines[1:]) if "^" in pair[1])
    assert width(code.partition("）")[0]) == width(carets.partition("^")[0])


def test_the_flag_comes_before_the_variable_and_may_come_before_the_command(monkeypatch):
    monkeypatch.setenv("MHA_JUDGE_LANG", "zh_CN.UTF-8 ")
    assert "--lang" not in run_here("new", "a.py").stdout and "补全" in run_here("new").stdout
    assert run_here("--lang", "en", "new", "b.py").stdout.endswith("b.py --lang en\n")
    assert "通过" in check(TEXTBOOK, group="sample")
    monkeypatch.setenv("MHA_JUDGE_LANG", "fr")
    done = run_here("new", "c.py")
    assert done.returncode == 2 and "MHA_JUDGE_LANG must be one of en (English), zh" in done.stderr


def test_each_call_keeps_its_own_language():
    with pytest.raises(UsageError, match="必须是非负数"):
        check(TEXTBOOK, atol=-1, lang="zh")
    with ThreadPoolExecutor(2) as threads:
        reports = threads.map(lambda one: check(TEXTBOOK, group="sample", lang=one), ["zh", "en"])
    assert ["通过" in report for report in reports] == [True, False]


def test_a_users_description_stays_text():
    case = write_case(description="{mine} the end")
    done = run_here(edited_textbook("math.sqrt(d_k)", "9"), "--cases", case, "-v", *ZH)
    assert "用例说明：{mine} the end" in done.stdout


@pytest.mark.slow
def test_a_class_gets_chinese_feedback_and_the_same_sheet():
    write("subs/李娜.py", edited_textbook("math.sqrt(d_k)", "d_k").read_bytes())
    write("subs/王伟.go", "")
    sheets, tallies = [], []
    for language in ("en", "zh"):
        flags = "--csv", f"{language}.csv", "--feedback", language, "--group", "sample"
        tallies.append(
            json.loads(run("grade", "subs", *flags, "--lang", language, "--json").stdout)
        )
        with open(f"{language}.csv", encoding="utf-8-sig") as file:
            sheets.append([{**row, "hint": "", "judged_as": ""} for row in csv.DictReader(file)])
    assert sheets[0] == sheets[1] and tallies[0]["tally"] == tallies[1]["tally"] != {}
    assert_chinese("".join(path.read_text("utf-8") for path in Path("zh").iterdir()))
    assert "1  除以 d_k，忘了开方" in run("grade", "subs", "--group", "sample", *ZH).stdout


def test_a_pipe_in_gbk_loses_no_character(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "gbk")
    words = [*JUDGE, edited_textbook("/ math.sqrt(d_k)", ""), "--group", "sample", *ZH]
    report = subprocess.run(words, capture_output=True).stdout.decode("gbk")
    assert "尚未缩放的 Q K^T" in report and "\\u" not in report


@given(st.text("ab-  \n", max_size=60).map(str.strip), st.integers(5, 20))
def test_english_wraps_as_textwrap_would(words, columns):
    options = {"break_long_words": False, "break_on_hyphens": False}
    assert list(wrap(words, columns)) == textwrap.wrap(words, columns, **options)


@given(
    st.lists(st.sampled_from(["分数", "头，", "（掩码）", "d_k ", "。"]), min_size=1).map("".join)
)
def test_chinese_wraps_within_the_width_and_keeps_its_marks_in_place(words):
    lines = list(wrap(words := "先" + re.sub(" ?。+", "。", words), 12))
    assert "".join(lines).replace(" ", "") == words.replace(" ", "")
    assert all(width(one) <= 12 and one[0] not in "，。）" and one[-1] != "（" for one in lines)
