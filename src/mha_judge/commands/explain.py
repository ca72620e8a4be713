"""Work one case step by step, to hold against your own prints.

examples:
  judge.py explain sample/example
  judge.py explain bug.json --plot weights.png
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from .. import kit
from ..calling.form import MASKED_REACH, Form
from ..cases.case import FORM_GROUP, Case, cautions
from ..cases.reading import load_cases
from ..checking import Options
from ..messages import Joined, Message, UsageError
from ..report import plots, terminal, worked
from ..report.verdicts import description_of, warning_lines
from ..variants import FEATURES
from .options import help_text

PLOTTED_HEADS = 64


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("case", metavar="CASE", help=help_text("a case file, or a bundled case's name"))
    add("--causal", action="store_true", help=help_text("hide each token's future"))
    add("--plot", type=Path, metavar="FILE", help=help_text("draw each head's weights"))


def run(args: Namespace) -> int:
    if args.plot:
        plots.check_plot(args.plot)
    case, *others = _named(args.case)
    if others:
        raise UsageError(
            "{pattern} matches {count} cases; name one, like {name}",
            pattern=args.case,
            count=len(others) + 1,
            name=case.name,
        )
    problem = Form(always=Options(causal=args.causal).task.always).fit(case.problem)
    notes = [
        Message("this case is {note}", note=note) for note in cautions(case.problem, case.key())
    ]
    terminal.say_wrapped(Joined([case.name, description_of(case)], Message(": ")))
    if problem.W_Q is not case.problem.W_Q:
        scaled = Message("W_Q and b_Q are scaled down, to keep the scores within ±{reach:g}.")
        terminal.say(scaled.filled(reach=MASKED_REACH))
    worked.show_steps(problem, heads=worked.SHOWN if max(problem.X.shape) <= worked.SHOWN else 2)
    terminal.say_lines(warning_lines(notes))
    if args.plot:
        weights = worked.first_rows(problem, PLOTTED_HEADS).weights
        plots.plot_weights(args.plot, case.name, problem, weights)
        terminal.say(Message("\nWrote {path}.", path=args.plot))
    return 0


def _named(name: str) -> list[Case]:
    path = Path(name)
    if path.is_file() or path.suffix.lower() == ".json":
        return load_cases(path)
    words = name.removeprefix(f"{FORM_GROUP}/").split("+")
    together = (
        [tuple(FEATURES[word] for word in dict.fromkeys(words))] if {*words} <= {*FEATURES} else []
    )
    form = Form(combinations=together or [(feature,) for feature in FEATURES.values()])
    return [case for case in form.cases() if case.name == name] or load_cases(kit.CASES, [name])
