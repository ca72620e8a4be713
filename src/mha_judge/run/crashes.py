"""A submission's errors as outcomes, with advice where there is some."""

from __future__ import annotations

import io
import re
import sys
import traceback
import typing
from pathlib import Path
from unicodedata import east_asian_width

from ..arrays import TORCH
from ..crash import Crash
from ..messages import Message, Text, lines
from ..source.text import Declined, NotLoaded, Place, Source
from .outcome import Outcome, Verdict

IMPORTS = {
    "np": "import numpy as np",
    "nn": "from torch import nn",
    "F": "import torch.nn.functional as F",
    **{module: f"import {module}" for module in ("numpy", "math", "torch")},
    **{name: f"from math import {name}" for name in ("exp", "sqrt", "inf")},
    **{name: f"from typing import {name}" for name in typing.__all__},
}
ENCODING_TROUBLE = "null bytes|unicode error|codec can't|Non-UTF-8"


class EmptyInput(io.RawIOBase):
    """Standard input that notices a read, since the crash comes later, on the missing data."""

    was_read = False

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 0

    def readinto(self, _: object) -> int:
        EmptyInput.was_read = True
        return 0


def outcome_of(verdict: Verdict, error: BaseException, source: Source) -> Outcome:
    """The error, with the user's own frames alone."""
    if isinstance(error, NotLoaded):
        message = error.text
        if error.__cause__:
            nearest = Message("\nThe nearest call ended in:")
            message = lines(message, nearest, outcome_of(verdict, error.__cause__, source).message)
        return Outcome(Verdict.CE, message, declined=isinstance(error, Declined))
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).parent == source.path.parent]
    numbers = [frame.lineno for frame in own if frame.filename == str(source.path)]
    *quoted, error_text = traceback.format_exception_only(type(error), error)
    where: list[Text] = [_frame(frame, source) for frame in own[-6:]]
    if not isinstance(error, SyntaxError):
        quoted, error_text = [], "".join([*quoted, error_text])
    elif error.lineno and Path(error.filename or "").name == source.path.name:
        numbers.append(error.lineno)
        if source.places:
            where.append(Message("  {place}", place=source.place(error.lineno).text))
            quoted = quoted[1:]
    brief = lines(error_text[:1000].rstrip(), advice(error))
    missing = (error.name or "") if isinstance(error, ModuleNotFoundError) else ""
    place: Place | None = source.place(numbers[-1]) if numbers and numbers[-1] else None
    return Outcome(
        verdict,
        lines(*where, _aligned(quoted)[:1000].rstrip(), brief),
        exception=type(error).__name__,
        place=place,
        brief=brief,
        missing_module=missing,
        declined=(bool(missing) or TORCH.lacks_device(error)) and verdict is Verdict.CE,
    )


def _aligned(quoted: list[str]) -> str:
    """The lines that a syntax error quotes, with its marks under the right letters."""
    if len(quoted) < 2 or "^" not in quoted[-1]:
        return "".join(quoted)
    *code, marks = quoted
    return "".join([*code, *map(_under, code[-1].ljust(len(marks)), marks)])


def _under(letter: str, mark: str) -> str:
    """Python puts one space under a Chinese character, which fills two columns."""
    return "\N{IDEOGRAPHIC SPACE}" if mark == " " and east_asian_width(letter) in "WF" else mark


def _frame(frame: traceback.FrameSummary, source: Source) -> Text:
    if not (source.blocks and frame.lineno and frame.filename == str(source.path)):
        return traceback.format_list([frame])[0].rstrip()
    place, code = source.place(frame.lineno).text, source.lines[frame.lineno - 1].strip()
    return Message("  {place}, in {name}\n    {code}", place=place, name=frame.name, code=code)


def advice(error: BaseException) -> Text:
    error_text = "".join(traceback.format_exception_only(type(error), error))
    crash = Crash(error)
    if crash.missing_name in IMPORTS:
        return Message("Add `{line}` at the top of the file.", line=IMPORTS[crash.missing_name])
    if crash.lacks_set_up:
        return Message("Begin the constructor with `super().__init__()`.")
    if type(error).__name__ == "BdbQuit":
        return Message("A debugger needs the terminal: add --pdb, or take the breakpoint out.")
    if isinstance(error, SystemExit):
        return Message("Return the answer; do not call exit().")
    if isinstance(error, EOFError) or EmptyInput.was_read:
        return Message(
            "There is no standard input: the data comes as arguments. "
            'Put code that reads it under `if __name__ == "__main__":`.'
        )
    if isinstance(error, ModuleNotFoundError):
        install = Message(
            "Install it for {python}, or do without: most judges offer NumPy at most."
        )
        return install.filled(python=sys.executable)
    if isinstance(error, (SyntaxError, ValueError)) and re.search(ENCODING_TROUBLE, error_text):
        return Message("Save the file as UTF-8.")
    if isinstance(error, SyntaxError) and re.search(
        "invalid (non-printable )?character", error_text
    ):
        return Message(
            "Retype that character in plain ASCII: web pages and input methods change them."
        )
    return ""
