"""Grading a class, and several --cases at once."""

import csv
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from mha_judge import check, checking, kit
from mha_judge.cases import case as case_module
from mha_judge.cases.reading import load_cases
from mha_judge.checking import Options
from mha_judge.commands.grade import pool
from mha_judge.commands.grade import row as row_module
from mha_judge.commands.grade.folder import survey
from mha_judge.commands.grade.row import Row, judged
from mha_judge.commands.grade.summary import Sheet, csv_bytes, grades_json, grades_lines
from mha_judge.diagnosis.finding import Excerpt, Finding
from mha_judge.judgement import Judgement
from mha_judge.messages import UsageError
from mha_judge.report.verdicts import Report
from mha_judge.source.text import Place
from support import JUDGE, ROOT, TEXTBOOK, attempt, noting, run, run_here, write, write_case, wrong

RIGHT = TEXTBOOK.read_bytes()
QUICK = ("--group", "sample")
SAMPLE = Options(group=["sample"])
FORMS = ROOT / "tests" / "submissions" / "forms"
posix = pytest.mark.skipif(os.name != "posix", reason="it needs signals or links")


def read_sheet(data):
    assert data.startswith(b"\xef\xbb\xbf")
    rows = csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline=""))
    return {row["file"]: row for row in rows}


def main(*words):
    done = run_here(*words)
    return done.returncode, done.stdout + done.stderr


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    """One class, graded from inside its own folder."""
    folder = tmp_path_factory.mktemp("class")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write("张三.PY", RIGHT)
        write("bob.py", "def attention(Q, K, V): return 1 / 0")
        write("=unscaled.py", wrong("scale_missing").read_bytes())
        write("broken.py", "x = 1\ndef f(:\n")
        write("threading.py", "raise SystemExit('a file of the class was imported')")
        attempt(top="import bob", name="copies.py")
        attempt("while True: pass", name="hangs.py")
        attempt(top="import __init__", name="eve/own_module.py")
        write("eve/__init__.py", "")
        write("fay/report.pdf", "")
        flags = ["--csv", "out/grades.csv", "--feedback", "reports", "--time-limit", "0.1"]
        done = run("grade", ".", *flags, *QUICK)
    return folder, done, read_sheet((folder / "out" / "grades.csv").read_bytes())


def test_each_file_gets_its_own_row(graded):
    _, done, rows = graded
    assert (done.returncode, done.stderr) == (0, "")
    assert [(name, row["verdict"], row["sample"]) for name, row in rows.items()] == [
        ("'=unscaled.py", "WA", "0 of 1"),
        ("bob.py", "RE", "0 of 1"),
        ("broken.py", "CE", ""),
        ("copies.py", "CE", ""),
        ("eve/own_module.py", "AC", "1 of 1"),
        ("hangs.py", "TLE", "0 of 1"),
        ("threading.py", "CE", ""),
        ("张三.PY", "AC", "1 of 1"),
    ]
    assert "8 files: 2 AC, 1 TLE, 1 WA, 1 RE, 3 CE" in done.stdout
    assert "    1  time limit exceeded" in done.stdout and "folders: fay/" in done.stdout


def test_a_row_says_where_and_why(graded):
    rows = graded[2]
    assert rows["'=unscaled.py"]["stage"] == "scores" and "√d_k" in rows["'=unscaled.py"]["hint"]
    assert rows["broken.py"]["line"] == "2" and rows["broken.py"]["hint"].startswith("SyntaxError")
    assert "classmate" in rows["copies.py"]["hint"]
    assert rows["bob.py"]["line"] == "1" and "ZeroDivisionError" in rows["bob.py"]["hint"]
    assert rows["bob.py"]["judged_as"].startswith("function attention")


@pytest.mark.slow
def test_feedback_is_the_report_of_a_single_run(graded, monkeypatch):
    folder, _, rows = graded
    monkeypatch.chdir(folder)
    assert len(list(Path("reports").rglob("*.txt"))) == len(rows)
    monkeypatch.setattr(sys, "argv", JUDGE[1:])
    single = check("=unscaled.py", group="sample", time_limit=0.1)
    assert Path("reports/=unscaled.py.txt").read_text("utf-8") == f"{single}\n"


def test_what_a_folder_holds():
    wanted = ["Amy.CPP", "bo/Main.java", "bo/src/a.c", "cy.ipynb", "ed.cc", "flo.go"]
    others = [".DS_Store", "._Amy.CPP", "bo/report.pdf", "bo/a.exe", "di.zip", "grades.csv"]
    folders = [".ipynb_checkpoints/", "__MACOSX/", "bo/__pycache__/", "bo/env/"]
    for name in [*wanted, *others, *(f"{folder}a.py" for folder in folders)]:
        write(f"subs/{name}", "")
    write("subs/bo/env/pyvenv.cfg", "")
    write("subs/reports/bo/Main.java.txt", "")
    hand_ins, passed_over = survey(Path("subs"))
    assert [one.name for one in hand_ins] == wanted
    assert set(passed_over) == {*others, *folders, "reports/"}


@posix
def test_links_and_pipes_cannot_trap_the_survey():
    write("subs/a.py", "")
    os.symlink(".", "subs/loop")
    os.symlink("gone", "subs/b.py")
    os.mkfifo("subs/c.py")
    assert survey(Path("subs"))[1] == ["b.py", "c.py", "loop/"]


def test_the_folder_that_wraps_a_class_is_not_one_students():
    for name in ("a.py", "b.py", "cy/main.py"):
        write(f"subs/week 1/{name}", "")
    own = Path("subs/week 1/cy").resolve()
    assert [one.import_from for one in survey(Path("subs"))[0]] == [[], [], [own]]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@A1", " =1", "\t=1", "＝1"])
def test_no_cell_becomes_a_formula(text):
    (row,) = read_sheet(csv_bytes([Row(text, "RE", hint=f"a;{text}")])).values()
    assert (row["file"], row["hint"]) == (f"'{text}", f"a;'{text}")


def test_odd_names_stay_in_their_cell():
    rows = read_sheet(csv_bytes([Row('a,"b"\n\x1b\udcd5.py', "AC")]))
    assert list(rows) == ['a,"b"\n\\x1b\\udcd5.py']


def test_the_tally_counts_known_mistakes_and_else_stages(monkeypatch):
    write("subs/a.py", "")
    monkeypatch.setattr("mha_judge.diagnosis.diagnose.diagnose", lambda *_, **__: [])
    failed = check(lambda Q, K, V: V, group="sample").judgement.results
    unscaled = Finding(
        ["scores"],
        ["scale."],
        "scale_missing",
        excerpt=Excerpt(Place("a.py", line=3, cell=2), "S = Q", (4, 5)),
    )
    rows = []
    for findings in (
        [Finding(["merge"], ["join."]), unscaled],
        [unscaled],
        [Finding(["unknown"], ["?"])],
    ):
        report = Report.of(Judgement(None, failed, findings, 1))
        monkeypatch.setattr(row_module, "report_on", lambda *_, report=report, **__: report)
        rows.append(judged(survey(Path("subs"))[0][0], Options()))
    tally = list(grades_json(rows, [], [])["tally"].items())
    assert tally == [("scale_missing", 2), ("merge", 1), ("wrong answer", 1)]
    lines = [line.text for line in grades_lines(rows, [], [])]
    assert {"    2  scores that are never scaled", "    1  a mistake in joining the heads"} < {
        *lines
    }
    assert (rows[0].stage, rows[0].cell, rows[0].line) == ("merge, scores", 2, 3)


def test_a_notebooks_error_has_its_cell_and_line():
    sources = ["x = 1", "import numpy\ndef attention(Q, K, V:\n    pass"]
    cells = [{"cell_type": "code", "source": source} for source in sources]
    write("subs/a.ipynb", json.dumps({"cells": cells}))
    row = judged(survey(Path("subs"))[0][0], SAMPLE)
    assert (row.verdict, row.cell) == ("CE", 2) and row.line in (2, 3)


def only_row(name, text):
    write(f"subs/{name}", text)
    (hand_in,) = (one for one in survey(Path("subs"))[0] if one.name == name)
    return judged(hand_in, SAMPLE)


def test_a_program_cannot_import_a_classmate():
    write("subs/numpy.py", "raise SystemExit('a file of the class was imported')")
    assert only_row("a.py", (ROOT / "examples" / "program.py").read_bytes()).verdict == "AC"


def test_a_language_that_needs_a_command_still_gets_a_row():
    row = only_row("a.go", "package main")
    assert row.verdict == "ERROR" and "--run" in row.hint


@pytest.mark.parametrize(
    "name, compiler",
    [("张 三.cpp", "g++"), pytest.param("Main.java", "javac", marks=pytest.mark.slow)],
)
def test_a_compilers_error_has_its_line(name, compiler):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    row = only_row(name, "class Main {\n\n  int x = ;\n};")
    assert (row.verdict, row.line, row.mistakes) == ("CE", 3, ["does not compile or load"])
    assert "error" in row.hint


def test_prepared_cases_are_not_read_or_solved_again(monkeypatch):
    prepared = SAMPLE.stored_cases()
    prepared[0].key()
    monkeypatch.setattr(checking, "load_cases", None)
    monkeypatch.setattr(case_module, "best_key", None)
    assert checking.report_on(SAMPLE.submission(TEXTBOOK), SAMPLE, prepared).accepted


def test_import_from_replaces_the_folders_that_a_file_imports_from():
    write("beside.py", ""), write("elsewhere/afar.py", "")
    submission = SAMPLE.submission(attempt(top="import afar"), [Path("elsewhere").resolve()])
    assert checking.report_on(submission, SAMPLE).accepted
    attempt(top="import beside")
    report = checking.report_on(submission, SAMPLE)
    assert report.verdict == "CE" and "No module named 'beside'" in report


@pytest.mark.slow
def test_a_required_feature_is_asked_of_every_file_and_the_sheet_says_what_was_tested():
    one_head = (FORMS / "function_qkv.py").read_text("utf-8").replace("K.swapaxes(-1, -2)", "K.T")
    write("subs/a.py", one_head)
    write("subs/b.py", RIGHT)
    write("subs/li_1_2_c.py", one_head.replace("mask=None", "mask=None, colour='red'"))
    flags = "--require", "heads", "--group", "form", "--case", "odd_sizes", "--jobs", 2
    status, printed = main("grade", "subs", "--csv", "g.csv", "--json", *flags)
    rows = list(read_sheet(Path("g.csv").read_bytes()).values())
    assert status == 0
    assert [(row["verdict"], row["mistake"], row["tested"], row["untested"]) for row in rows] == [
        ("WA", "lacks heads", "cross, mask", ""),
        ("AC", "", "heads, projections, biases, output", ""),
        ("WA", "lacks heads", "cross, mask", "colour"),
    ]
    last = json.loads(printed)["files"][-1]
    assert (last["tested"], last["untested"]) == (["cross", "mask"], ["colour"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags, verdicts",
    [((), ["AC", "AC", "AC"]), (("--mask-shape", "B,T"), ["RE", "AC", "RE"])],
)
def test_a_stated_mask_shape_is_given_to_every_file(flags, verdicts):
    for_pairs = (FORMS / "function_qkv.py").read_text("utf-8")
    write("subs/a.py", for_pairs)
    write(
        "subs/b.py",
        for_pairs.replace("S + mask", "S + mask.reshape(len(S), *[1] * (S.ndim - 2), S.shape[-1])"),
    )
    write("subs/li_1_2_c.py", for_pairs)
    _, printed = main("grade", "subs", "--json", "--group", "form", "--jobs", 2, *flags)
    files = json.loads(printed)["files"]
    assert [file["verdict"] for file in files] == verdicts
    assert ["mask" in file["tested"] for file in files] == [one == "AC" for one in verdicts]


def killing_its_grader():
    """As when memory runs out. Once only: an orphan's next parent is a process of the system's."""
    return "assert not note('killed', 'x'); os.kill(os.getppid(), 9)"


@posix
@pytest.mark.slow
def test_a_file_without_a_verdict_costs_only_its_row():
    attempt(top=killing_its_grader(), name="subs/a.py")
    write("subs/b.py", "def other(): pass")
    write("subs/c.py", RIGHT)
    status, printed = main("grade", "subs", "--entry", "Solution", "--jobs", 1, "--json", *QUICK)
    files = json.loads(printed)["files"]
    assert (status, [file["verdict"] for file in files]) == (1, ["ERROR", "ERROR", "AC"])
    assert "defines no Solution" in files[1]["hint"] and files[2]["passed"] == {"sample": [1, 1]}


def ended_at_the_hang(ending, *flags):
    """The exit status of a run that gets this signal while it judges subs/b.py, a program."""
    pid = Path("pid").resolve()
    hang = f"{noting()}\nnote('pid', str(os.getpid()))"
    write("subs/b.py", f"import os, time\ninput()\n{hang}\ntime.sleep(60)")
    Path("temporary").mkdir()
    words = ["grade", "subs", "--csv", "g.csv", "--jobs", "1", "--time-limit", "600", *QUICK]
    with subprocess.Popen(
        [*JUDGE, *words, *flags],
        stderr=subprocess.PIPE,
        env={**os.environ, "TMPDIR": os.path.abspath("temporary")},
    ) as judge:
        while not pid.exists() and judge.poll() is None:
            time.sleep(0.01)
        judge.send_signal(signal.Signals[ending])
        assert b"Traceback" not in judge.communicate(timeout=60)[1]
    return judge.returncode


@posix
@pytest.mark.slow
@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM"])
def test_an_interrupt_keeps_the_rows_and_leaves_nothing_behind(ending):
    write("subs/a.py", RIGHT)
    write("subs/c.py", RIGHT)
    assert ended_at_the_hang(ending) == 128 + signal.Signals[ending]
    assert list(read_sheet(Path("g.csv").read_bytes())) == ["a.py"]
    assert os.listdir("temporary") == []
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid").read_text()), 0)


@posix
@pytest.mark.slow
def test_a_grader_that_is_killed_leaves_no_scratch_folder():
    write("subs/a.py", f"import os\ninput()\n{noting()}\n{killing_its_grader()}")
    Path("temporary").mkdir()
    assert run("grade", "subs", *QUICK, env={"TMPDIR": os.path.abspath("temporary")}).returncode
    assert os.listdir("temporary") == []


@posix
@pytest.mark.slow
def test_the_rows_survive_a_kill():
    write("subs/a.py", RIGHT)
    write("g.csv", "an earlier and longer sheet\n" * 99)
    ended_at_the_hang("SIGKILL", "--force")
    assert list(read_sheet(Path("g.csv").read_bytes())) == ["a.py"]


@posix
@pytest.mark.slow
@pytest.mark.parametrize("ending", ["SIGINT", "SIGKILL"])
def test_an_earlier_sheet_stays_until_there_is_a_row(ending):
    earlier = write("g.csv", "kept")
    ended_at_the_hang(ending, "--force")
    assert earlier.read_text() == "kept"


def test_a_sheet_without_rows_is_not_in_the_way_of_the_next_run():
    Sheet(Path("g.csv")).close()
    assert not Path("g.csv").exists()


@posix
@pytest.mark.slow
def test_a_pipe_gets_the_sheet_once():
    write("subs/a.go", ""), write("subs/b.go", "")
    printed = run("grade", "subs", "--csv", "/dev/stdout", "--force", *QUICK).stdout
    assert printed.count("file,verdict") == printed.count("b.go,ERROR") == 1


@posix
@pytest.mark.slow
def test_long_names_get_a_report_each():
    for stem in ("a" * 250, "a" * 249 + "b", "张" * 84):
        write(f"subs/{stem}.py", RIGHT)
    assert main("grade", "subs", "--feedback", "reports", *QUICK)[0] == 0
    assert len(list(Path("reports").glob("*.txt"))) == 3


@pytest.mark.slow
def test_a_report_that_cannot_be_written_costs_only_itself():
    for name in ("al/a.py", "b.py", "c.py"):
        write(f"subs/{name}", RIGHT)
    write("reports/al", "a file where a folder is needed")
    Path("reports/b.py.txt").mkdir()
    status, printed = main("grade", "subs", "--feedback", "reports", *QUICK)
    assert status == 0 and "3 files: 3 AC" in printed and Path("reports/c.py.txt").exists()
    assert "al/a.py gets no report" in printed and "b.py gets no report" in printed


USES_UTILS = b"from utils import ONE\nassert ONE == 1\n" + RIGHT


def graded_as_downloaded(files, *flags):
    """The verdict of each file, or "helper". The folder must stay as it was."""
    written = {write(f"subs/{name}", text) for name, text in files.items()}
    document = json.loads(main("grade", "subs", "--json", *QUICK, *flags)[1])
    assert set(filter(Path.is_file, Path("subs").rglob("*"))) == written
    verdicts = {file["file"]: file["verdict"] for file in document["files"]}
    return [verdicts.get(name, name in document["helpers"] and "helper") for name in files]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("main_file", "helper", "classmate"),
    [
        ("li_123_456_main.py", "li_123_457_utils.py", "li_124_458_main.py"),
        ("li_LATE_1_4_hw_1_2_a-1.py", "li_LATE_1_5_utils-1.py", "wu_LATE_2_6_main.py"),
        ("anon_a1B2c_4_main.py", "anon_a1B2c_5_utils.py", "LATE_anon_12345_6_main.py"),
        (
            "Li Na_1_assignsubmission_file_main.py",
            "Li Na_1_assignsubmission_file_utils.py",
            "Li Na_2_assignsubmission_file_main.py",
        ),
        ("li/main.py", "li/utils.py", "wu/main.py"),
    ],
)
def test_a_student_imports_their_own_files_alone(main_file, helper, classmate):
    files = {main_file: USES_UTILS, helper: "ONE = 1", classmate: USES_UTILS}
    assert graded_as_downloaded(files, "--feedback", "reports") == ["AC", "helper", "CE"]
    assert not Path(f"reports/{helper}.txt").exists()
    assert "mha-judge-" not in Path(f"reports/{classmate}.txt").read_text("utf-8")


@pytest.mark.parametrize("ending", ["_assignsubmission_file_", "_assignsubmission_file/unpacked"])
def test_the_only_moodle_folder_with_source_files_is_one_students(ending):
    files = [write(f"subs/Li Na_1{ending}/{name}", "") for name in ("main.py", "utils.py")]
    write("subs/Wu_2_assignsubmission_file_/report.pdf", "")
    own = [files[0].parent.resolve()]
    assert [one.import_from for one in survey(Path("subs"))[0]] == [own, own]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second", "verdicts"),
    [
        (b"import b\n" + RIGHT, "import c", ["AC", "helper", "helper"]),
        ("import b\ndef f(:", "import c", ["CE", "helper", "helper"]),
        ("import b", RIGHT, ["CE", "AC", "CE"]),
        ("import b", "def attention(:", ["CE", "CE", "CE"]),
        ("import b", "import a, c", ["CE", "CE", "CE"]),
    ],
    ids=["chain", "broken_main", "tested", "broken_and_tested", "circle"],
)
def test_only_a_helper_loses_its_row(first, second, verdicts):
    files = {"li_1_2_a.py": first, "li_1_3_b.py": second, "li_1_4_c.py": ""}
    assert graded_as_downloaded(files) == verdicts


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("gcc") and shutil.which("javac")), reason="no compilers")
def test_compiled_programs_use_their_own_files_alone():
    java = "public class Main { public static void main(String[] a) { new Rows(); } }"
    files = {
        "li_1_2_Main-1.java": (java, "WA"),
        "li_1_3_Rows-1.java": ("public class Rows {}", "helper"),
        "wu_4_5_main.c": ('#include "rows.c"\nint main(void) { return ZERO; }', "WA"),
        "wu_4_6_rows.c": ('#include "zero.h"', "helper"),
        "wu_4_7_zero.h": ("#define ZERO 0", False),
        "Rows.java": ("public class Rows {}", "CE"),
        "copies.java": (java, "CE"),
        "copies.c": ('#include "wu_4_7_zero.h"\nint main(void) { return ZERO; }', "CE"),
    }
    verdicts = graded_as_downloaded({name: text for name, (text, _) in files.items()})
    assert verdicts == [verdict for _, verdict in files.values()]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("javac"), reason="javac is not installed")
def test_javac_in_a_chinese_locale(monkeypatch):
    locale = "-Duser.language=zh -Duser.country=CN -Dstdout.encoding=GBK -Dstderr.encoding=GBK"
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", locale)
    row = only_row("Main.java", "class Main {\n\n  int x = 注意;\n}")
    assert row.line == 3 and "注意" in row.report


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("subs", "grade subs --csv grades.csv"),
        ("grade missing", "missing: "),
        ("grade subs/a.py", "a.py: "),
        ("grade reports", "holds no submission"),
        ("grade subs --input-format $nope", "there is no $nope"),
        ("grade subs --run node --entry f", "not a part of one"),
        ("grade subs --require wings", "no feature or limit 'wings'"),
        ("grade subs --mask-shape B,Q", "is not a shape"),
        ("grade subs --csv old.csv", "add --force"),
        ("grade subs --csv subs/a.py --force", "end it in .csv"),
        ("grade subs --csv reports --force", "is a folder"),
        ("grade subs --csv old.csv/new.csv", "cannot write"),
        ("grade subs --feedback reports", "add --force"),
        ("grade subs --feedback old.csv", "cannot write"),
        ("grade subs --csv old.csv --force --case nothing", "no case matches"),
    ],
)
def test_a_faulty_call_fails_before_the_work(monkeypatch, words, message):
    kept = [write(name, "kept") for name in ("subs/a.py", "old.csv", "reports/a.py.txt")]
    monkeypatch.setattr(pool, "rows", None)
    status, printed = main(*words.split(), *QUICK)
    assert status == 2 and message in printed
    assert {path.read_text() for path in kept} == {"kept"}


def test_a_sheet_that_excel_holds_fails_before_the_work(monkeypatch):
    def locked(path, *arguments, real=Path.open):
        if path.name == "old.csv":
            raise PermissionError(13, "Permission denied")
        return real(path, *arguments)

    write("subs/a.py", ""), write("old.csv", "")
    monkeypatch.setattr(pool, "rows", None)
    monkeypatch.setattr(Path, "open", locked)
    status, printed = main("grade", "subs", "--csv", "old.csv", "--force", *QUICK)
    assert status == 2 and "open in Excel" in printed


def names(roots, *patterns, groups=()):
    return [case.name for case in load_cases(list(map(Path, roots)), patterns, groups)]


def test_roots_add_up():
    for name in ("a/edge/x", "a/one", "b/edge/x", "b/two"):
        write_case(f"{name}.json")
    assert names("ab") == ["a/edge/x", "one", "b/edge/x", "two"]
    assert names("ab", "two") == ["two"]
    assert names("ab", "b/edge/x") == ["b/edge/x"]
    assert names("ab", "edge/x") == names("ab", groups=["edge"]) == ["a/edge/x", "b/edge/x"]
    assert names(["a", "a/one.json", Path("a").resolve()]) == ["edge/x", "one"]
    with pytest.raises(UsageError, match="no case matches three"):
        names("ab", "three")


def test_verify_adds_up_too():
    status, printed = main(
        "cases", "verify", "--cases", write_case(), "--cases", kit.CASES / "sample"
    )
    assert status == 0 and "2 stored answers" in printed


def test_an_untouched_starter_is_tallied_as_unfinished():
    write("subs/a.py", (ROOT / "src/mha_judge/starters/attempt.py").read_bytes())
    assert judged(survey(Path("subs"))[0][0], SAMPLE).labels == {"unfinished": "unfinished code"}
