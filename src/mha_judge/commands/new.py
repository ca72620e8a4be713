"""Write a starter file, with all but the attention itself.

examples:
  judge.py new attempt.py        the statement's class
  judge.py new main.cpp          a program that reads and prints; also main.c and Main.java
  judge.py new --form program    the same in Python
  judge.py new --form module     a PyTorch module
  judge.py new --task cache      a function for one feature of a language model's attention
"""

from __future__ import annotations

import re
from argparse import ArgumentParser, Namespace
from pathlib import Path

from .. import kit
from ..files import write_text
from ..messages import Message, UsageError
from ..report import terminal
from ..report.language import translated
from ..run.building import NEED_COMMAND, language_of
from .options import add_force, help_text

FOLDER = kit.PACKAGE / "starters"
PROSE = re.compile(r'(?<=# ).+|(?<=// ).+|"""(?s:.*?)"""|"write [^"]*"')  # which is translated
# For each language and form, a file in starters/. A language's first form is its default.
STARTERS = {
    "Python": {"class": "attempt.py", "program": "main.py", "module": "attention.py"},
    "C++": {"program": "main.cpp"},
    "C": {"program": "main.c"},
    "Java": {"program": "Main.java"},
}
TASKS = {  # each has a file in starters/, and is judged with these flags
    "groups": [],
    "cache": ["--causal"],
    "rope": [],
    "window": ["--causal"],
    "tiles": [],
    "backward": [],
    "latent": ["--causal", "--require", "cache"],
}


def add_arguments(parser: ArgumentParser) -> None:
    add, about = parser.add_argument, help_text("its ending chooses the language")
    add("file", nargs="?", type=Path, metavar="FILE", help=about)
    add("--form", choices=STARTERS["Python"], help=help_text("for Python (default: class)"))
    add("--task", choices=TASKS, help=help_text("a feature to practise, in Python"))
    add_force(parser)


def run(args: Namespace) -> int:
    starter, flags = _starter(args.file, args.form), list[str]()
    if args.task and starter != STARTERS["Python"]["class"]:
        raise UsageError("--task writes Python; leave out --form, and name a .py file")
    if args.task:
        feature = "core" if args.task == "latent" else args.task
        starter, flags = f"{args.task}.py", [*TASKS[args.task], "--require", feature]
    file = args.file or Path(starter)
    code = (FOLDER / starter).read_text("utf-8")
    write_text(file, PROSE.sub(lambda found: translated(found[0]), code), args.force)
    line = terminal.command(file, *flags)
    terminal.say(Message("Wrote {file}. Fill it in, then run: {command}", file=file, command=line))
    return 0


def _starter(file: Path | None, form: str | None) -> str:
    if file and file.suffix.lower() in (*NEED_COMMAND, ".ipynb"):
        raise UsageError(
            "{file}: there are starters for .py, .cpp, .c and .java files only", file=file
        )
    language = language_of(file).name if file else "Python"
    forms = STARTERS[language]
    if form and form not in forms:
        raise UsageError(
            "--form {form} is for Python; a {name} starter is a program", form=form, name=language
        )
    return forms[form or next(iter(forms))]
