"""The command line: choose a command, run it, and turn errors into an exit status."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NoReturn

from . import kit
from .files import reason_for
from .messages import JudgeError, Message, Text, UsageError
from .report import layout, terminal
from .report.language import speaking, text, translated
from .run.process import WorkerProcess

COMMANDS = ("new", "bench", "stress", "explain", "grade", "cases", "export")  # or else `judge`
USAGE_STATUS, SIGNAL_STATUS = 2, 128
ENDINGS = ("SIGTERM", "SIGHUP", "SIGQUIT")


class Formatter(argparse.RawDescriptionHelpFormatter):
    def _split_lines(self, text: str, width: int) -> list[str]:
        return list(layout.wrap(text, width))


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        if sys.version_info >= (3, 14):  # its colour codes would be shown as text, like any others
            options["color"] = False
        # With abbreviations, a new flag could break a script that shortens an old one.
        super().__init__(formatter_class=Formatter, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError("{fault} (see {program} --help)", fault=message, program=self.prog)

    def _print_message(self, message: str, file: object = None) -> None:
        terminal.say(message.rstrip("\n"))  # the help and the version


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if argv is None and os.name == "nt":
        words = terminal.without_single_quotes(words)
    os.environ.update(kit.blas_threads(1))  # spare threads here would disturb the worker's timing
    terminal.prepare_streams()
    for ending in signal.Signals:  # leave through the `with` blocks, which stop the workers
        if ending.name in ENDINGS and signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, lambda number, _: sys.exit(SIGNAL_STATUS + number))
    with ExitStack() as stack:
        try:
            with JudgeError.blaming():
                # It comes first, since the help and the other flags' errors are in that language.
                chosen, words = _language_parser().parse_known_args(words)
                stack.enter_context(speaking(chosen.lang))
                return _run(words)
        except (UsageError, OSError, MemoryError) as error:
            terminal.aside(Message("error: {fault}", fault=_fault(error)))
            if "--json" in words:
                with suppress(OSError):
                    terminal.say_json({"error": text(_fault(error))})
            return USAGE_STATUS
        except KeyboardInterrupt:
            terminal.aside(Message("\nInterrupted."))
            return SIGNAL_STATUS + signal.SIGINT


def _language_parser() -> Parser:
    parser = Parser(add_help=False)
    about = Message("en, or zh for 中文 (default: MHA_JUDGE_LANG, or else en)")
    parser.add_argument("--lang", metavar="LANG", help=text(about))
    return parser


def _fault(error: UsageError | OSError | MemoryError) -> Text:
    """What is wrong with the call or the machine. A submission's own errors never come here."""
    if isinstance(error, UsageError):
        return error.text
    if isinstance(error, MemoryError):
        return Message("the judge itself ran out of memory")
    if error.strerror and error.filename:
        return Message("{source}: {fault}", source=error.filename, fault=reason_for(error))
    return reason_for(error)


def _run(words: list[str]) -> int:
    if not find_spec("numpy"):
        raise UsageError("the judge needs NumPy: pip install numpy, or see the README")
    name = words.pop(0) if words and words[0] in COMMANDS else ""
    if name or not any(word.endswith((".py", ".ipynb")) for word in words):
        return _run_command(name, words)
    with closing(WorkerProcess()) as worker:  # it starts while the rest of the judge is imported
        return _run_command(name, words, worker)


def _run_command(name: str, words: list[str], worker: WorkerProcess | None = None) -> int:
    command = import_module(f".commands.{name or 'judge'}", __package__)
    vars(argparse)["_"] = translated  # it looks its own words up there
    description, _, examples = translated(str(command.__doc__)).partition("\n\n")
    program = os.path.basename(sys.argv[0]).replace("__main__.py", "python -m mha_judge")
    parser = Parser(
        prog=f"{program} {name}".strip(),
        description=description,
        epilog=examples.replace("judge.py", program),
        parents=[_language_parser()],
    )
    command.add_arguments(parser)
    return int(command.run(parser.parse_args(words, argparse.Namespace(worker=worker))))
