"""Make and check case files.

examples:
  judge.py cases add pasted.txt --out bug.json
  judge.py cases add - --out bug.json --heads 2      the text comes on standard input
  judge.py cases verify
  judge.py cases generate cases --force
  judge.py cases generate private --seed 271828      as strong, with other numbers
"""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from .. import kit
from ..cases import bundled
from ..cases.pasted import read_pasted
from ..cases.reading import load_cases
from ..cases.writing import case_text
from ..files import blaming, check_writable, read_text, write_text
from ..messages import Message, UsageError, lines
from ..report import language, terminal
from .options import add_force, bounded, help_text


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, dest="action")

    def action(name: str, about: str) -> ArgumentParser:
        return actions.add_parser(name, help=about, description=about)

    add = action("add", help_text("turn a pasted test into a case"))
    about = help_text("the pasted text; - is standard input")
    add.add_argument("text", metavar="TEXTFILE", help=about)
    about = help_text("where to write")
    add.add_argument("--out", type=Path, required=True, metavar="CASE.json", help=about)
    add.add_argument("--heads", type=bounded(int, 1), help=help_text("h, if the text lacks it"))
    about = help_text("store the input alone")
    add.add_argument("--ignore-answer", action="store_true", help=about)
    add_force(add)
    verify = action("verify", help_text("recompute stored answers with reference_naive.py"))
    about = help_text("a case file or folder (default: the kit's); may repeat")
    verify.add_argument("--cases", action="append", type=Path, metavar="PATH", help=about)
    generate = action("generate", help_text("write the kit's own cases afresh, or a private set"))
    generate.add_argument("folder", type=Path, metavar="DIR")
    about = help_text("make a private set (default: the public one)")
    generate.add_argument("--seed", type=bounded(int, 0), metavar="N", help=about)
    add_force(generate)


def run(args: Namespace) -> int:
    {"add": _add, "verify": _verify, "generate": _generate}[args.action](args)
    return 0


def _add(args: Namespace) -> None:
    check_writable(args.out, args.force)
    piped = args.text == "-"
    if piped and sys.stdin.isatty():
        advice = Message(
            "Paste the test, then press Enter and Ctrl-D (on Windows, Ctrl-Z and Enter).\n"
            "A terminal may cut lines of over 1,000 characters; put those in a file."
        )
        terminal.aside(advice)
    with blaming(Message("standard input") if piped else args.text):
        with sys.stdin.buffer if piped else open(args.text, "rb") as stream:
            text = read_text(stream)
        pasted = read_pasted(text, args.heads, args.ignore_answer)
    about = language.text(Message("A pasted test."))
    write_text(args.out, case_text(about, pasted.problem, pasted.answer), args.force)
    terminal.say(lines(*pasted.notes))
    for warning in pasted.warnings:
        terminal.say_wrapped(Message("Warning: {warning}.", warning=warning), terminal.YELLOW)
    wrote = Message("Wrote {file} ({sizes}). Judge your file on it:")
    terminal.say(wrote.filled(file=args.out, sizes=pasted.problem.dimensions))
    terminal.say(f"  {terminal.command('FILE', '--cases', args.out)}")


def _verify(args: Namespace) -> None:
    cases, faults = load_cases(args.cases or kit.CASES), []
    for case in terminal.progress(cases, len(cases), Message("cases")):
        try:
            case.verify()
        except UsageError as error:
            faults.append(error.text)
    if faults:
        raise UsageError(lines(*faults))
    stored = sum(bool(case.stored) for case in cases)
    agree = Message("{count} stored answers agree with reference_naive.py.")
    if stored < len(cases):
        agree = Message(
            "{count} stored answers agree with reference_naive.py ({others} more store no answer)."
        )
    terminal.say(agree.filled(count=stored, others=len(cases) - stored), terminal.GREEN)


def _generate(args: Namespace) -> None:
    made = terminal.progress(bundled.generate(args.seed), None, Message("cases"))
    files = {args.folder / f"{name}.json": text for name, text in made}
    for path in files:
        check_writable(path, args.force)
    for path, text in files.items():
        write_text(path, text, args.force)
    terminal.say(Message("Wrote {count} cases to {folder}.", count=len(files), folder=args.folder))
