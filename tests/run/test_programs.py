"""Programs that read standard input: choosing, building, running, reading and diagnosing them."""

import os
import re
import runpy
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from textwrap import indent

import numpy as np
import pytest

from mha_judge import check
from mha_judge.attention.recipes import transparent
from mha_judge.calling import streams
from mha_judge.messages import UsageError
from mha_judge.report.language import text
from mha_judge.run import building
from mha_judge.run.building import Build
from mha_judge.run.opening import open_runner
from mha_judge.run.outcome import Limits, Outcome, Submission
from mha_judge.run.program import split_command
from support import JUDGE, ROOT, TEXTBOOK, attempt, run, run_here, run_json, write

slow = pytest.mark.slow
posix = pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX signals")
gxx, gcc, javac = (
    pytest.mark.skipif(not shutil.which(name), reason=f"{name} is not on the PATH")
    for name in ("g++", "gcc", "javac")
)
PYTHON, CLASS = (ROOT / "examples" / "program.py").read_text("utf-8"), TEXTBOOK.read_text("utf-8")
EXAM = ROOT / "examples" / "exam.py"
EXAM_FORMAT = "$h;[$X];$W_Q;$W_K;$W_V;$W_O"
TINY = transparent(np.array([[1.5, 1e-5], [3.0, -4.0]]), h=2)
FEW = ["example", "odd_sizes", "exp_overflows", "large_outputs"]
MAIN = """
T, d, h = map(int, input().split())
rows = lambda n: [list(map(float, input().split())) for _ in range(n)]
X, rest = rows(T), [part for _ in "QKVO" for part in (rows(d), rows(1)[0])]
print(Solution().multi_head_attention(X, *rest[:6], h, *rest[6:]))
"""
# One body serves C, C++ and Java, given arrays Q, K, V, H and O of zeros, and w for T weights.
LOOPS = """
int d = d_model, k = d / h;
for (int t = 0; t < T; t++) for (int j = 0; j < d; j++) {
    Q[t][j] = b_Q[j]; K[t][j] = b_K[j]; V[t][j] = b_V[j]; O[t][j] = b_O[j];
    for (int i = 0; i < d; i++) {
        Q[t][j] += X[t][i] * W_Q[i][j]; K[t][j] += X[t][i] * W_K[i][j];
        V[t][j] += X[t][i] * W_V[i][j];
    }
}
for (int t = 0; t < T; t++) for (int a = 0; a < d; a += k) {
    double top = -1e300, sum = 0;
    for (int u = 0; u < T; u++) {
        w[u] = 0;
        for (int j = a; j < a + k; j++) w[u] += Q[t][j] * K[u][j];
        w[u] /= sqrt(k);
        if (w[u] > top) top = w[u];
    }
    for (int u = 0; u < T; u++) sum += w[u] = exp(w[u] - top);
    for (int u = 0; u < T; u++) for (int j = a; j < a + k; j++) H[t][j] += w[u] / sum * V[u][j];
}
for (int t = 0; t < T; t++) for (int i = 0; i < d; i++) for (int j = 0; j < d; j++)
    O[t][j] += H[t][i] * W_O[i][j];
return O;
"""
ARRAYS = {
    ".c": "".join(f"double **{M} = zeros(T, d_model);" for M in "QKVHO") + "double w[T];",
    ".cpp": "Matrix Q(T, Row(d_model)), K = Q, V = Q, H = Q, O = Q; Row w(T);",
    ".java": "".join(f"double[][] {M} = new double[T][d_model];" for M in "QKVHO")
    + "double[] w = new double[T];",
}
NUMPY_BODY = """\
Q, K, V = (np.hsplit(X @ W + b, h) for W, b in [(W_Q, b_Q), (W_K, b_K), (W_V, b_V)])
S = np.array(Q) @ np.array(K).swapaxes(1, 2) / (d_model // h) ** 0.5
E = np.exp(S - S.max(-1, keepdims=True))
return (np.hstack(E / E.sum(-1, keepdims=True) @ V) @ W_O + b_O).tolist()
"""
TORCH_BODY = """\
layers = self.q_proj, self.k_proj, self.v_proj
Q, K, V = (layer(x).view(B, T, self.num_heads, -1).transpose(1, 2) for layer in layers)
S = Q @ K.transpose(2, 3) / Q.shape[-1] ** 0.5
S = S if mask is None else S.masked_fill(mask == 0, float("-inf"))
return self.out_proj((S.softmax(-1) @ V).transpose(1, 2).reshape(B, T, d_model))
"""


def edited(source, old, new):
    assert old in source
    return source.replace(old, new)


def starter(name):
    return (ROOT / "src" / "mha_judge" / "starters" / name).read_text("utf-8")


def filled(source, suffix, python=NUMPY_BODY):
    if suffix == ".py":
        return re.sub(r"( +)raise NotImplementedError.*\n", lambda m: indent(python, m[1]), source)
    loops = re.sub(r"(sqrt|exp)\(", r"Math.\1(", LOOPS) if suffix == ".java" else LOOPS
    return re.sub(r'.*"write attention\(\).*', lambda _: ARRAYS[suffix] + loops, source)


def call(code, name="main.py", **limits):
    """One call, without the diagnosis."""
    with open_runner(Submission(write(name, code)), Limits(**limits)) as runner:
        return runner.call(TINY)


# ---- Input and output


def test_default_input_is_the_exported_format():
    lines = streams.InputFormat().text(TINY).splitlines()
    assert lines[:3] == ["2 2 2", "1.5 0.00001", "3.0 -4.0"]
    assert len(lines) == 1 + 2 + 4 * 3


def test_template_is_literal_but_for_names_and_line_breaks():
    given = streams.InputFormat(r"$T $d_model\n$h;[$X] $").text(TINY)
    assert given == "2 2\n2;[[[1.5,0.00001],[3.0,-4.0]]] $\n"
    assert streams.InputFormat(EXAM_FORMAT).lacks() == ["b_Q", "b_K", "b_V", "b_O"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"input_format": ";[];;;;"}, "use single quotes"),
        ({"input_format": "$X;$Wq"}, r"there is no \$Wq"),
        ({"input_format": "$X", "entry": "main"}, "whole program"),
        ({"run": ""}, "empty"),
        ({"run": "node 'main.js"}, "no closing quotation"),
        ({"run": "make && ./main"}, "needs a shell"),
        ({"run": "./absent"}, "was not found"),
        ({"group": "large"}, "not judged on the large cases"),
    ],
)
def test_faulty_calls_are_explained(options, words):
    with pytest.raises(UsageError, match=words):
        check(write("main.py", PYTHON), **{"group": "sample", **options})


@pytest.mark.parametrize(
    "printed", ["1 -2.5\n300 4\n", "[[[1., -2.5], [3e2, +4]]]", "{1;-2.50}\r\n(3.0E+02,\t4)"]
)
def test_numbers_are_read_whatever_surrounds_them(printed):
    assert streams.read_output(printed, TINY).output.tolist() == [[1, -2.5], [300, 4]]


@pytest.mark.parametrize("word", ["nan", "-nan", "NaN", "-nan(ind)", "-1.#IND00", "Infinity"])
def test_each_spelling_of_a_broken_number_is_read(word):
    assert Outcome.of(streams.read_output(f"1 2 3 {word}", TINY)).broke_down


@pytest.mark.parametrize(
    ("printed", "words"),
    [
        ("请输入: 1 2 3 4", '"请输入:", which is not a number'),
        ("1.02.0 3 4", '"1.02.0"'),
        ("[np.float64(1.0)]", "O.tolist()"),
        ("1 2 3", "3 numbers; expected 4"),
        ("", "printed nothing"),
    ],
)
def test_other_output_is_quoted(printed, words):
    outcome = Outcome.of(streams.read_output(printed, TINY))
    assert outcome.verdict == "WA" and words in text(outcome.message)


def test_commands_keep_backslashes_on_windows():
    command = r""""C:\Program Files\node.exe" 'my code\主.js' .\x"""
    words = [r"C:\Program Files\node.exe", r"my code\主.js", r".\x"]
    assert split_command(command, windows=True) == words


# ---- Python programs


def test_program_is_accepted_and_told_what_is_left_out():
    report = check(write("我的 代码/主 程序.py", PYTHON), group=["sample", "large"])
    assert report.accepted and [case.group for case in report.cases] == ["sample"]
    assert "Python program" in report.form and "large cases are left out" in report.form


@slow
@pytest.mark.parametrize(
    "code",
    [
        "import sys\ninput = sys.stdin.readline\n" + PYTHON,
        "import sys\nlines = iter(sys.stdin.read().splitlines())\n"
        + edited(PYTHON, "input()", "next(lines)"),
        "lines = open(0)\n" + edited(PYTHON, "input()", "next(lines)"),
        PYTHON.replace("\n", "\r\n").encode("utf-8-sig"),
        ("# coding: gbk\nassert len('注') == 1\n" + PYTHON).encode("gbk"),
        "from neighbour import main\nimport sys\nsys.stdin.flush()\nmain()",
        "import sys\nprint('debug ' * 10**6, file=sys.stderr)\n" + PYTHON,
        CLASS + MAIN,
        (CLASS + MAIN).replace("multi_head_attention", "solve"),
    ],
    ids=[
        "readline",
        "read",
        "open",
        "bom",
        "gbk",
        "neighbour",
        "debugging",
        "unguarded",
        "own_method",
    ],
)
def test_styles_of_python_program(code):
    write("code/neighbour.py", PYTHON)
    report = check(write("code/main.py", code), group="sample")
    assert report.accepted and "Python program" in report.form, report


def test_undeclared_gbk_comment_passes_or_is_named():
    report = check(write("main.py", ("# 多头注意力\n" + PYTHON).encode("gbk")), group="sample")
    assert report.accepted or "Save the file as UTF-8" in report  # it goes by Python's version


def test_class_comes_before_its_main_block():
    file = write("both.py", CLASS + "\nif __name__ == '__main__':" + indent(MAIN, "    "))
    assert check(file, group="sample").form == "class Solution, as in the statement"


@slow
def test_function_is_judged_where_its_demo_reads_something_else():
    function = filled(starter("main.py"), ".py").partition("def read")[0]
    report = check(write("demo.py", function + "input('press Enter')"), group="sample")
    assert report.accepted and report.form.startswith("function attention"), report
    assert "--input-format" in report.warnings[0]


@slow
def test_wrong_printing_is_not_excused_by_a_right_function():
    code = edited(filled(starter("main.py"), ".py"), "{value:.9f}", "{-value:.9f}")
    with open_runner(Submission(write("main.py", code)), Limits()) as runner:
        assert runner.is_program


def test_exam_recipe():
    flags = "--causal", "--decimals", 2, "--input-format", EXAM_FORMAT
    status, report = run_json(EXAM, *flags, "--case", "odd_sizes", "--case", "exp_overflows")
    assert (status, report["warnings"]) == (0, [])


def test_run_takes_any_command():
    write("my code/main.txt", PYTHON)
    assert check(run=f"'{sys.executable}' 'my code/main.txt'", group="sample").accepted


@slow
def test_exported_program_is_accepted():
    program = write("main.py", run("export", "--program", TEXTBOOK).stdout)
    report = check(program, case=FEW)
    assert report.accepted and "Python program" in report.form, report
    assert "program already" in run("export", "--program", program).stderr


# ---- Verdicts


@pytest.mark.parametrize(
    ("code", "verdict", "words"),
    [
        ("print(", "CE", "SyntaxError"),
        ("print(1, 2, 3, 4); exit(3)", "RE", "status 3"),
        pytest.param("import os; os.abort()", "RE", "signal 6", marks=posix),
        ("while True: print('1 ' * 999)", "WA", "cut off"),
        ("while True: pass", "TLE", "0.2 s limit"),
    ],
)
def test_verdicts(code, verdict, words):
    outcome = call(f"input()\n{code}", seconds=0.2 if verdict == "TLE" else 2)
    assert outcome.verdict == verdict and words in text(outcome.message)


def test_traceback_holds_the_users_frames_alone():
    outcome = call("import json\njson.loads(input())")
    assert re.findall("File .*", text(outcome.message)) == ['File "main.py", line 2, in <module>']
    assert outcome.exception == "JSONDecodeError"


def test_crash_has_its_place_and_missing_module():
    outcome = call("def f():\n    import absent\ninput()\nf()")
    assert (text(outcome.place.text), outcome.missing_module) == ("main.py:2", "absent")
    assert "No module named" in text(outcome.brief) and "import absent" not in text(outcome.brief)


@gxx
def test_compilers_error_has_its_place_and_is_not_declined():
    outcome = call("int main() {\n  int x = ;\n}", "作业.cpp")
    assert (outcome.verdict, text(outcome.place.text), outcome.declined) == (
        "CE",
        "作业.cpp:2",
        False,
    )
    assert "error" in text(outcome.brief) and "int x" not in text(outcome.brief)


@slow
def test_memory_of_a_child_counts():
    hog = "import time; kept = b'x' * 2**27; time.sleep(9)"
    code = f"import subprocess, sys\ninput()\nsubprocess.run([sys.executable, '-c', {hog!r}])"
    assert call(code, memory_mib=100).verdict == "MLE"


@slow
def test_children_end_with_the_case(tmp_path):
    late = f"import time; time.sleep(1); open({str(tmp_path / 'alive')!r}, 'w')"
    code = f"import subprocess, sys\ninput()\nsubprocess.Popen([sys.executable, '-c', {late!r}])"
    assert call(code + "\nprint(1, 2, 3, 4)").verdict == "AC"
    time.sleep(1.5)
    assert not Path("alive").exists()


# ---- Compiled languages


@pytest.mark.parametrize(("name", "words"), [("a.cpp", "install GCC"), ("A.java", "install a JDK")])
def test_missing_compiler_is_a_fault_of_the_machine(name, words, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UsageError, match=words):
        check(write(name, ""), group="sample")


def fake_compiler(name, script):
    """The PATH on which a shell script has this name."""
    write(f"bin/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)
    return f"{Path('bin').resolve()}{os.pathsep}{os.environ['PATH']}"


@posix
@pytest.mark.parametrize(
    ("name", "words"), [("a.cpp", "xcode-select"), ("a.c", "xcode-select"), ("A.java", "a JDK")]
)
def test_stub_of_a_compiler_is_a_missing_one(name, words, monkeypatch):
    for stub in ("g++", "clang++", "gcc", "clang", "javac"):
        monkeypatch.setenv("PATH", fake_compiler(stub, "echo 'not installed' >&2; exit 1"))
    with pytest.raises(UsageError, match=words):
        check(write(name, ""), group="sample")


@posix
@slow
@gxx
def test_contest_header_is_supplied(monkeypatch):
    # Like Apple's, this compiler has no such header of its own.
    script = f"""
    for word; do [ "$last" = -idirafter ] && ours=$word; last=$word; done
    [ -f "$ours/bits/stdc++.h" ] && exec {shutil.which("g++")} -I "$ours" "$@"
    """
    monkeypatch.setenv("PATH", fake_compiler("g++", script))
    code = "#include <bits/stdc++.h>\nint main() { for (int x : std::set{1, 2, 3, 4}) "
    assert call(code + "std::cout << std::setw(9) << sqrt(x); }", "a.cpp").verdict == "AC"


@pytest.mark.parametrize("platform", ["win32", "darwin", "linux"])
def test_only_windows_links_statically(platform, monkeypatch):
    monkeypatch.setattr(sys, "platform", platform)
    scope = runpy.run_path(building.__file__, run_name=building.__name__)
    for name in ("C", "CPP"):
        assert ("-static" in scope[name].build.split()) == (platform == "win32")


@pytest.mark.skipif(sys.platform != "win32", reason="it needs a job object")
def test_job_suppresses_the_crash_dialog(monkeypatch):
    from mha_judge.run.windows import kernel

    flags, real = [], kernel.SetInformationJobObject

    def recording(job, kind, limits, size):
        flags.append(limits._obj.flags)
        assert real(job, kind, limits, size)

    monkeypatch.setattr(kernel, "SetInformationJobObject", recording)
    assert call("input()\nprint(1, 2, 3, 4)").verdict == "AC"
    assert flags and all(one & 0x400 for one in flags)


@posix
@slow
@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM"])
def test_interrupted_build_leaves_no_temporary_file(ending):
    started, temporary = Path("started").resolve(), Path("temporary").resolve()
    temporary.mkdir()
    path = fake_compiler("gcc", f'touch "$TMPDIR/cc1.s" "{started}"; sleep 60')
    with subprocess.Popen(
        [*JUDGE, write("a.c", ""), "--group", "sample"],
        env={**os.environ, "PATH": path, "TMPDIR": str(temporary)},
    ) as judge:
        while not started.exists() and judge.poll() is None:
            time.sleep(0.01)
        judge.send_signal(signal.Signals[ending])
    assert judge.returncode == 128 + signal.Signals[ending] and os.listdir(temporary) == []


JAVA_MAIN = "public static void main(String[] a)"
JAVA_ANSWER = 'System.out.println("1 2 3 4");'


@slow
@javac
@pytest.mark.parametrize(("package", "encoding"), [("", "gbk"), ("package cn.exam;", "utf-8-sig")])
def test_java_uses_a_class_beside_it(package, encoding):
    helper = f"{package} // 注意\nclass A {{ A() {{ {JAVA_ANSWER} }} {JAVA_MAIN} {{}} }}"
    write("code/A.java", helper.encode(encoding))
    write("code/Draft.java", "class Draft { oops }")
    write("code/module-info.java", "module exam {}")
    code = f"{package} class B {{ {JAVA_MAIN} {{ new A(); }} }}"
    assert call(code, "code/exam.java").verdict == "AC"


@slow
@javac
def test_error_in_a_java_file_beside_it_names_that_file():
    write("A.java", "class A { oops }")
    assert "\nA.java:1: error" in text(call("class B { A a; }", "B.java").message)


@slow
@javac
@pytest.mark.parametrize(
    "code",
    [
        f"class B {{ {JAVA_MAIN} {{ new Object() {{}}; {JAVA_ANSWER} }} }}",
        f"class B {{ static class C {{ {JAVA_MAIN} {{}} }} {JAVA_MAIN} {{ {JAVA_ANSWER} }} }}",
        f"class B {{ static class C {{ {JAVA_MAIN} {{ new Object() {{}}; {JAVA_ANSWER} }} }} }}",
        f"class A {{ int main; }} class B {{ {JAVA_MAIN} {{ {JAVA_ANSWER} }} }}",
    ],
    ids=["anonymous", "nested", "only_nested", "field"],
)
def test_java_launches_the_real_main(code):
    assert call(code, "exam.java").verdict == "AC"


def test_other_language_is_told_of_run():
    with pytest.raises(UsageError, match="--run"):
        check(write("main.go", "package main"))


@pytest.mark.parametrize(
    ("name", "code", "words"),
    [
        pytest.param("作业.cpp", "int main() { oops; }", "作业.cpp:1:", marks=gxx),
        pytest.param("A.java", "class A { oops }", "A.java:1:", marks=[javac, slow]),
        pytest.param("A.java", "class A {}", "static void main", marks=[javac, slow]),
    ],
)
def test_compiler_error(name, code, words):
    report = check(write(name, code), group="sample")
    assert report.verdict == "CE" and words in report


@gcc
@posix
def test_signal_is_named():
    outcome = call("int main(void) { *(volatile int *)0 = 1; }", "main.c")
    assert outcome.verdict == "RE" and "Segmentation fault" in text(outcome.message)


@slow
@gcc
@pytest.mark.parametrize("encoding", ["gbk", "utf-8-sig", "utf-16"])
def test_c_as_windows_saves_it(encoding):
    code = "// 多头注意力\n" + filled(starter("main.c"), ".c")
    file = write("我的 代码/主 程序.c", code.replace("\n", "\r\n").encode(encoding))
    assert check(file, group="sample").accepted


@slow
@javac
def test_java_with_a_package_another_name_and_gbk():
    code = edited(filled(starter("Main.java"), ".java"), "class Main", "class Attention")
    code = f"// 多头注意力, once public class Draft\npackage cn.exam;\n{code}class Helper {{}}"
    report = check(write("我的 代码/张三.java", code.encode("gbk")), group="sample")
    assert report.accepted, report


@slow
@javac
def test_full_java_heap_is_over_the_memory_limit():
    code = "class A { public static void main(String[] a) { var b = new long[1 << 28]; } }"
    assert call(code, "A.java").verdict == "MLE"


# ---- Starters


@slow
@pytest.mark.parametrize(
    ("words", "name"),
    [
        ([], "attempt.py"),
        (["--form", "program"], "main.py"),
        pytest.param(["--form", "module"], "attention.py", marks=pytest.mark.torch),
        pytest.param(["main.c"], "main.c", marks=gcc),
        pytest.param(["main.cpp"], "main.cpp", marks=gxx),
        pytest.param(["Main.java"], "Main.java", marks=javac),
    ],
)
def test_starter_is_accepted_once_filled_in(words, name):
    if is_module := "module" in words:
        pytest.importorskip("torch")
    assert run("new", *words).returncode == 0
    file = Path(name)
    code = filled(file.read_text("utf-8"), file.suffix, TORCH_BODY if is_module else NUMPY_BODY)
    report = check(write(name, code), case=[*FEW, "form/*"])
    assert report.accepted and not report.warnings, report


def test_new_keeps_an_existing_file():
    file = write("main.cpp", "mine")
    assert run("new", file).returncode == 2 and file.read_text() == "mine"


@slow
@pytest.mark.parametrize("words", [["main.go"], ["main.cpp", "--form", "module"]])
def test_new_refuses_what_it_lacks(words):
    assert run("new", *words).returncode == 2 and not Path(words[0]).exists()


# ---- Diagnosis and stress


def c_program(old, new, decimals=9):
    code = edited(filled(starter("main.c"), ".c"), old, new)
    return write("main.c", edited(code, "%.9f", f"%.{decimals}f") if decimals != 9 else code)


@slow
@gcc
@pytest.mark.parametrize(
    ("old", "new", "decimals", "stage", "words"),
    [
        ("sqrt(k)", "sqrt(d)", 9, "scores", "√d_model"),
        ("w[u] - top", "w[u]", 9, "softmax", "maximum"),
        ("%.9f", "%g", 9, "precision", "6 significant digits"),
        ("%.9f", "%.3f", 9, "precision", "--decimals 3"),
        # Rounding that was asked for is no clue.
        ("sqrt(k)", "1", 2, "scores", "never scaled"),
        ("sqrt(k)", "0.3 * sqrt(k)", 2, "scores", "divided by"),
        ("b_K = read_rows(1)[0]", "b_K = zeros(1, d_model)[0]", 9, "unknown", "reads its input"),
    ],
)
def test_diagnosis_names_the_stage(old, new, decimals, stage, words):
    flag = None if decimals == 9 else decimals
    report = check(c_program(old, new, decimals), case=[*FEW, "token_scales"], decimals=flag)
    [finding] = report.diagnosis
    assert finding.stage == stage and words in finding.message, report
    assert any("--input-format" in note for note in report.warnings) == (stage == "unknown")


@slow
def test_decimals_serve_a_class_too():
    file = attempt("O = np.round(O, 1).tolist()")
    assert "--decimals 1" in check(file, case=FEW).diagnosis[0].message
    assert check(file, case=FEW, decimals=1).accepted
    assert not check(file, case=FEW, decimals=2).accepted


@slow
@gcc
def test_one_build_serves_judging_and_diagnosis_and_is_removed(monkeypatch, tmp_path):
    built, compile_it = [], Build._compile
    monkeypatch.setattr(Build, "_compile", lambda self: built.append(1) or compile_it(self))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert check(c_program("%.9f", "%.1f"), group="sample").diagnosis
    assert len(built) == 1 and [path.name for path in tmp_path.iterdir()] == ["main.c"]


@slow
@gcc
def test_stress_saves_a_case_that_fails_again():
    file = c_program("sqrt(k)", "sqrt(d)")
    done = run("stress", file, "--inputs", 200, "--save", "bug.json")
    assert done.returncode == 1 and "Shrunk to" in done.stdout and "scores:" in done.stdout
    assert check(file, cases="bug.json").verdict == "WA"


@slow
def test_stress_takes_an_exams_flags():
    flags = "--causal", "--decimals", 2, "--input-format", EXAM_FORMAT
    assert "No failure" in run("stress", EXAM, *flags, "--inputs", 10).stdout


def test_arrays_may_be_bare_rows():
    program = ROOT / "examples" / "program.py"
    template = r"$T $d_model $h\n$X\n$W_Q\n$b_Q\n$W_K\n$b_K\n$W_V\n$b_V\n$W_O\n$b_O"
    flags = program, "--input-format", template, "--case", "odd_sizes"
    assert run_here(*flags, "--arrays", "rows").returncode == 0
    as_json = run_here(*flags)
    assert as_json.returncode == 1 and "--arrays" in as_json.stdout
    with pytest.raises(UsageError, match="must be one of json, rows"):
        check(program, input_format=template, arrays="csv")
