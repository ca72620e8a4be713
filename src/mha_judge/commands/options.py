"""Argument types and flags that several commands share."""

import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ..attention.answer import Tolerance
from ..calling.streams import ARRAYS
from ..cases.case import FORM_GROUP, GROUPS
from ..files import blaming
from ..messages import Message, UsageError
from ..report import terminal
from ..report.language import text
from ..run.outcome import Limits
from ..variants.mask import HIDES

DEFAULT_LIMITS = Limits()


def help_text(template: str) -> str:
    """The words of a help string, since argparse takes no message. The template is a literal."""
    return text(Message(template))


def bounded(kind: type, least: float, most: float = 1e9) -> Callable[[str], float]:
    def parse(word: str) -> float:
        with suppress(ValueError):
            if least <= kind(word) <= most:
                return kind(word)
        if kind is int:
            fault = Message("{word!r} is not a whole number from {least:g} to {most:.0f}")
        else:
            fault = Message("{word!r} is not a number from {least:g} to {most:.0f}")
        raise ArgumentTypeError(text(fault.filled(word=word, least=least, most=most)))

    return parse


def submission(word: str) -> Path:
    path = Path(word)
    if path.suffix.lower() == ".json":
        fault = Message("{path} is no Python file; a case file goes after --cases", path=path)
        raise ArgumentTypeError(text(fault))
    if os.path.isdir(path):
        grade = terminal.command("grade", path, "--csv", "grades.csv")
        raise UsageError(
            "{path} is a folder; to judge every file in it, run\n  {command}",
            path=path,
            command=grade,
        )
    with blaming(path), path.open("rb"):
        return path


def add_limits(parser: ArgumentParser, default: Limits = DEFAULT_LIMITS) -> None:
    add, seconds, mib = parser.add_argument, bounded(float, 1e-6), bounded(float, 1)
    about = help_text("for one call (default: %(default)g)")
    add("--time-limit", type=seconds, default=default.seconds, metavar="SECONDS", help=about)
    about = help_text("for the whole worker process (default: %(default)g)")
    add("--memory-limit", type=mib, default=default.memory_mib, metavar="MIB", help=about)


def limits(args: Namespace) -> Limits:
    return Limits(args.time_limit, args.memory_limit)


def add_form(parser: ArgumentParser, with_require: bool = True) -> None:
    add = parser.add_argument
    about = help_text("the class, function or built layer to judge")
    add("--entry", metavar="NAME", help=about)
    about = help_text(
        "the right answer hides each token's future (default: if the code always does)"
    )
    add("--causal", action="store_true", default=None, help=about)
    about = help_text("it does not, so code that is always causal is wrong")
    add("--no-causal", action="store_false", dest="causal", default=None, help=about)
    if with_require:
        about = help_text("it must have this feature, or be free of this limit; may repeat")
        add("--require", action="append", default=[], metavar="NAME", help=about)
    about = help_text("the mask's shape as the task states it, such as B,T,T")
    add("--mask-shape", metavar="AXES", help=about)
    about = help_text("the task's convention: True or 1 hides, False or 0 hides, or it is added")
    add("--mask-hides", choices=HIDES, type=str.lower, help=about)
    about = help_text("the answer is rounded to N")
    add("--decimals", type=bounded(int, 0, 15), metavar="N", help=about)
    about = help_text("judge this command as a program; it needs no FILE")
    add("--run", metavar="COMMAND", help=about)
    about = help_text("what a program reads, such as '$h;[$X];$W_Q;$W_K;$W_V;$W_O'")
    add("--input-format", metavar="TEMPLATE", help=about)
    about = help_text("how the template's arrays are written: as [[1,2],[3,4]], or as bare rows")
    add("--arrays", choices=ARRAYS, default=ARRAYS[0], help=about)


def add_cases(parser: ArgumentParser) -> None:
    add, amount = parser.add_argument, bounded(float, 0)
    about = help_text("a case file or folder, in place of the kit's; may repeat")
    add("--cases", action="append", default=[], type=Path, metavar="PATH", help=about)
    about = help_text("only this case; may repeat, and may hold *")
    add("--case", action="append", default=[], metavar="NAME", help=about)
    about = help_text("only this group; may repeat")
    add("--group", action="append", default=[], choices=(*GROUPS, FORM_GROUP), help=about)
    about = help_text("absolute tolerance (%(default)g)")
    add("--atol", type=amount, default=Tolerance.absolute, help=about)
    about = help_text("relative tolerance (%(default)g)")
    add("--rtol", type=amount, default=Tolerance.relative, help=about)


def add_json(parser: ArgumentParser) -> None:
    about = help_text("print one JSON document instead")
    parser.add_argument("--json", action="store_true", help=about)


def add_force(parser: ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help=help_text("replace an existing file"))
