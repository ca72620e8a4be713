"""The languages that the judge builds by itself, and the way from a source file to a command.

A new language is one more `Language` in `LANGUAGES`. Any other needs `--run`.
"""

from __future__ import annotations

import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import suppress
from math import ceil
from pathlib import Path
from typing import NamedTuple

from ..files import blaming, decoded, temporary_files_in
from ..messages import Message, Text, UsageError, lines
from ..source.text import NotLoaded, Place, Source
from . import crashes
from .execution import Ran, execute
from .outcome import Limits, Outcome, Submission, Verdict

BUILD_LIMITS = Limits(seconds=60.0, memory_mib=4096.0)
MESSAGE_LINES = 20  # one slip in a C++ template can fill pages
JAVA_COMMENT_OR_TEXT = r"""(?s)//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
JAVA_MAIN_TYPE = "([Ljava/lang/String;)V"  # void (String[]), as a class file spells it
INCLUDE = Path(__file__).with_name("include")  # headers that some compilers lack
BESIDE = "beside.d"  # holds copies of the Java files beside the source; no package has this name
# One frame of a Python traceback, with the code that it quotes.
FRAME = re.compile(r'^  File "(.*)", line (\d+).*\n(?:    .*\n)*', re.M)
QUOTED_CODE = re.compile(r"^ +\d* \|.*\n?", re.M)  # in the margin of a compiler's message


class Language(NamedTuple):
    """Commands run in a scratch folder, which holds a copy of the source."""

    name: str
    suffixes: tuple[str, ...] = ()
    compilers: tuple[str, ...] = ()  # the first on the PATH that works is used
    install: Text = ""  # the advice when there is none
    build: str = ""  # the compiler's arguments
    version: str = "--version"  # an argument that any working compiler accepts
    run: str = ""
    startup_seconds: float = 0.0  # free of charge, until the program first reads its input
    runtime_mib: float = 0.0  # free of charge


_GCC = Message(
    "install GCC (Debian: apt install g++; macOS: xcode-select --install; Windows: MinGW-w64)"
)
# Otherwise a MinGW program starts only if the right DLLs come first on the PATH.
_LINKING = "-static" if sys.platform == "win32" else ""
# From JDK 19, the two streams follow the locale, whatever file.encoding says. And in some locales,
# Scanner and printf take the comma for the decimal point, and javac translates "error".
_JVM = (
    "-Dfile.encoding=UTF-8 -Dstdout.encoding=UTF-8 -Dstderr.encoding=UTF-8 "
    "-Duser.language=en -Duser.country=US -XX:-UsePerfData"
)
_JAVAC_JVM = " ".join(f"-J{option}" for option in _JVM.split())
CPP = Language(
    "C++",
    (".cpp", ".cc", ".cxx", ".c++"),
    ("g++", "clang++"),
    _GCC,
    build="-O2 -std=gnu++17 -DONLINE_JUDGE -w -idirafter {include} {source} -o main.exe "
    + _LINKING,
    run="{scratch}/main.exe",
)
C = Language(
    "C",
    (".c",),
    ("gcc", "clang"),
    _GCC,
    build="-O2 -DONLINE_JUDGE -w {source} -o main.exe -lm " + _LINKING,
    run="{scratch}/main.exe",
)
JAVA = Language(
    "Java",
    (".java",),
    ("javac",),
    Message("install a JDK (Debian: apt install default-jdk; or from adoptium.net)"),
    build=_JAVAC_JVM + " -J-XX:TieredStopAtLevel=1 -encoding UTF-8 -cp . -d . {source}",
    version="-version",
    # Left alone, the heap is sized by the machine, and garbage would count as memory in use.
    run="{java} -Xmx{heap}m -XX:+UseSerialGC " + _JVM + " -cp . {main}",
    startup_seconds=2.0,
    runtime_mib=128.0,
)
PYTHON = Language("Python", (".py", ".ipynb"), run="{python} -B {source}", startup_seconds=1.0)
COMMAND = Language("command", startup_seconds=1.0)
LANGUAGES = (CPP, C, JAVA, PYTHON)
NEED_COMMAND = (".go", ".rs", ".js", ".ts", ".cs", ".kt", ".rb", ".jl", ".exe", ".out", ".jar")


def language_of(path: Path) -> Language:
    suffix = path.suffix.lower()
    if suffix in NEED_COMMAND:
        raise UsageError(
            '{path}: to judge a {suffix} file, say how it is run: --run "COMMAND"',
            path=path,
            suffix=suffix,
        )
    return next((language for language in LANGUAGES if suffix in language.suffixes), PYTHON)


class Build:
    """A program in a scratch folder, which lasts while a runner uses it."""

    def __init__(self, path: Path, code: bytes, language: Language, own: Sequence[Path]) -> None:
        """The program may use the files in the folders `own`."""
        self.own = own
        self.path, self.language, self.source = path, language, path.name
        self.folder = Path(tempfile.mkdtemp(prefix="mha-judge-")).resolve()
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        if language.compilers:
            text = decoded(code)  # compilers refuse UTF-16, and javac also comments in GBK
            # MinGW trips over file names beyond ASCII.
            stem = _public_class(text) if language is JAVA else "main"
            code, self.source = text.encode(), stem + language.suffixes[0]
        (self.folder / self.source).write_bytes(code)
        self._fields = {
            "source": f"./{self.source}" if self.source.startswith("-") else self.source,
            "scratch": str(self.folder),
            "include": str(INCLUDE),
            "python": sys.executable,
        }
        self.failure = self._compile() if language.compilers else None

    def command(self, limits: Limits) -> list[str]:
        return self._filled(self.language.run, heap=max(ceil(limits.memory_mib), 8))

    def in_own_terms(self, text: str) -> str:
        """A tool's output, with the user's file in place of the copy."""
        text = text.replace(f"{self.folder}{os.sep}", "")
        text = re.sub(rf"(?<![\w/\\]){re.escape(self.source)}\b", lambda _: self.path.name, text)
        return text.replace(f"{BESIDE}{os.sep}", "")

    def _filled(self, command: str, **more: object) -> list[str]:
        return [word.format(**self._fields, **more) for word in command.split()]

    def _compile(self) -> Outcome | None:
        """CE with the compiler's complaint, or None if the program is ready to run."""
        language, name = self.language, self.language.compilers[0]
        arguments = [*self._offer_own_files(), *self._filled(language.build)]
        found = list(filter(None, map(shutil.which, language.compilers)))
        for compiler in found:
            ran = self._run(compiler, arguments)
            if ran.verdict is Verdict.AC:
                return self._find_main(Path(compiler)) if language is JAVA else None
            # macOS has stubs in place of the compilers that are not installed, which always fail.
            if self._run(compiler, [language.version]).verdict is Verdict.AC:
                printed = self.in_own_terms(ran.out + ran.err).splitlines()
                if len(printed) > MESSAGE_LINES:
                    printed[MESSAGE_LINES:] = ["…"]
                heading = Message("{compiler} failed: {reason}", compiler=name, reason=ran.message)
                return read_errors(Verdict.CE, heading, printed, self.path)
        if found:
            trouble = Message("{path}: {compiler} does not work; {advice}", compiler=found[0])
        else:
            trouble = Message("{path}: {compiler} is not on the PATH; {advice}", compiler=name)
        raise UsageError(trouble.filled(path=self.path, advice=language.install))

    def _run(self, compiler: str, arguments: list[str]) -> Ran:
        # In English, since `read_errors` looks for the line of the first "error".
        environment = {**os.environ, **temporary_files_in(self.folder), "LANGUAGE": "en"}
        command = [os.path.abspath(compiler), *arguments]
        return execute(command, "", BUILD_LIMITS, folder=self.folder, environment=environment)

    def _offer_own_files(self) -> list[str]:
        """The arguments that let the compiler find the author's other files."""
        if self.language is not JAVA:
            return [word for folder in self.own for word in ("-iquote", str(folder))]
        for folder in self.own:
            for path in folder.glob("*.java"):
                if path.stem.isidentifier():  # module-info.java would change the whole build
                    with suppress(OSError):  # javac will say so if it needs this one
                        _copy_java(path, self.folder / BESIDE)
        return ["-sourcepath", BESIDE]

    def _find_main(self, javac: Path) -> Outcome | None:
        """CE if there is no class to launch, or None once it is chosen."""
        classes = {path: path.read_bytes() for path in self.folder.rglob("*.class")}
        own = [path for path in classes if _names(classes[path], self.source)]
        mains = [path for path in own if _names(classes[path], "main")]
        if not mains:
            missing = Message("no class has the method `public static void main(String[] args)`")
            return Outcome(Verdict.CE, missing)
        mains = [path for path in mains if _names(classes[path], JAVA_MAIN_TYPE)] or mains
        likely = (Path(self.source).stem, self.path.stem)
        # A class that is defined within main names it too, so the outermost comes first.
        main = min(mains, key=lambda path: (path.stem.count("$"), path.stem not in likely, path))
        self._fields["main"] = ".".join(main.relative_to(self.folder).with_suffix("").parts)
        # The PATH's own java may be older than its javac.
        self._fields["java"] = shutil.which(str(javac.resolve().with_name("java"))) or "java"
        return None


_BUILDS: weakref.WeakValueDictionary[tuple, Build] = weakref.WeakValueDictionary()


def build(submission: Submission, language: Language) -> Build | Outcome:
    """The build, or CE for broken Python. Runners that exist together share one build."""
    path = submission.target
    assert isinstance(path, Path)
    with blaming(path):
        try:
            code = _python(submission.read()) if language is PYTHON else path.read_bytes()
        except (SyntaxError, ValueError, RecursionError, NotLoaded) as error:
            return crashes.outcome_of(Verdict.CE, error.with_traceback(None), Source(path, ""))
    own = [path.resolve().parent]
    if submission.import_from is not None:
        own = [folder.resolve() for folder in submission.import_from]
    key = path.resolve(), code, tuple(own)
    return _BUILDS.get(key) or _BUILDS.setdefault(key, Build(path, code, language, own))


def read_errors(
    verdict: Verdict, heading: Message, printed: list[str], path: Path | None
) -> Outcome:
    """The outcome of a failure, given the lines that the compiler or the program printed."""
    details = "\n".join(line[:200] for line in printed)
    missing = re.search(r"No module named '(\w+)'", details)
    return Outcome(
        verdict,
        lines(heading, details),
        place=_place(details, path.name) if path else None,
        brief=lines(heading, QUOTED_CODE.sub("", FRAME.sub("", details))),
        missing_module=missing[1] if missing else "",
    )


def _place(details: str, name: str) -> Place | None:
    """The innermost frame of Python or Java, or the compiler's first error, in this file."""
    for file, line in reversed(FRAME.findall(details)):
        if Path(file).name == name:
            return Place(name, int(line))
    found = re.search(rf"(?<!\w){re.escape(name)}:(\d+)(?:\)|[:\d]* (?:fatal )?error)", details)
    return Place(name, int(found[1])) if found else None


def _python(source: Source) -> bytes:
    """The text as a file's bytes. It raises what Python would, if the text does not compile."""
    compile(source.text, source.path, "exec", dont_inherit=True)
    return source.text.encode(source.encoding, "replace")  # as `# coding: gbk` promises


def _copy_java(path: Path, root: Path) -> None:
    """Put a copy below `root`, in the folder where javac looks for its package."""
    text = decoded(path.read_bytes())
    package = re.search(r"\bpackage\s+([\w.]+)", re.sub(JAVA_COMMENT_OR_TEXT, " ", text))
    folder = root.joinpath(*package[1].split(".")) if package else root
    folder.mkdir(parents=True, exist_ok=True)
    (folder / path.name).write_bytes(text.encode())


def _names(class_file: bytes, name: str) -> bool:
    """Whether this name is among the class's constants: a tag of 1, its length, and its text."""
    encoded = name.encode()
    return b"\x01" + len(encoded).to_bytes(2, "big") + encoded in class_file


def _public_class(text: str) -> str:
    """The name of the public class, or "Main". Java wants the file to be named after it."""
    text, bodies = re.sub(JAVA_COMMENT_OR_TEXT, " ", text), 1
    while bodies:
        text, bodies = re.subn(r"\{[^{}]*\}", " ", text)
    found = re.search(r"\bpublic\s+(?:\w+\s+)*?(?:class|enum|interface|record)\s+(\w+)", text)
    return found[1] if found else "Main"
