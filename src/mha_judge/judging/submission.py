"""Inside the worker: loading a submission, and putting its errors into words."""

from __future__ import annotations

import inspect
import io
import re
import sys
import traceback
import typing
from difflib import get_close_matches
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from ..attention.inputs import NAMES

METHOD = "multi_head_attention"
SIGNATURE = f"def {METHOD}(self, {', '.join(NAMES)})"
IMPORTS = {
    "np": "import numpy as np",
    **{module: f"import {module}" for module in ("numpy", "math", "torch")},
    **{name: f"from math import {name}" for name in ("exp", "sqrt", "inf")},
    **{name: f"from typing import {name}" for name in typing.__all__},
}
ENCODING_TROUBLE = "null bytes|unicode error|codec can't|Non-UTF-8"


class Unfit(Exception):
    """The file loads, but has no method that the judge can call."""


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


def load(code: CodeType) -> Any:
    """Run the file as a new module, and return its Solution class."""
    module = ModuleType("submission")
    module.__file__ = code.co_filename
    sys.modules[module.__name__] = module  # @dataclass looks its module up here
    exec(code, vars(module))
    solution = getattr(module, "Solution", None)
    if not callable(solution):
        found = [name for name, value in vars(module).items() if hasattr(value, METHOD)]
        if found:
            raise Unfit(f"there is no class Solution; rename {found[0]} to Solution")
        raise Unfit(f"there is no class Solution; add one, with the method\n  {SIGNATURE}")
    return solution


def check_method(solution: Any) -> None:
    instance = solution()
    if not callable(getattr(instance, METHOD, None)):
        close = get_close_matches(METHOD, dir(instance), n=1, cutoff=0.5)
        advice = f"rename {close[0]} to {METHOD}" if close else f"add\n  {SIGNATURE}"
        raise Unfit(f"class Solution has no method {METHOD}; {advice}")
    try:
        inspect.signature(getattr(instance, METHOD)).bind(*NAMES)
    except TypeError as error:
        raise Unfit(f"the method cannot be called ({error}); write\n  {SIGNATURE}") from None


def order_advice(solution: Any) -> str:
    """A word on parameters that have the right names in another order, to go with a crash."""
    names = list(inspect.signature(getattr(solution(), METHOD)).parameters)
    if names != list(NAMES) and sorted(names) == sorted(NAMES):
        return f"\nArguments come by position, so put the parameters in this order:\n  {SIGNATURE}"
    return ""


def describe(error: BaseException, path: Path) -> str:
    """The error, with the user's own frames alone and advice where there is some."""
    if isinstance(error, Unfit):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).parent == path.parent]
    summary = "".join(traceback.format_exception_only(type(error), error))
    lines = [*traceback.format_list(own[-6:]), summary[:1000].rstrip(), "\n"]
    return ("".join(lines) + _advice(error, summary)).rstrip()


def _advice(error: BaseException, summary: str) -> str:
    missing = re.search(r"name '(\w+)' is not defined", summary)
    if isinstance(error, NameError) and missing and missing[1] in IMPORTS:
        return f"Add `{IMPORTS[missing[1]]}` at the top of the file."
    if isinstance(error, SystemExit):
        return "Return the answer; do not call exit()."
    if isinstance(error, EOFError) or EmptyInput.was_read:
        return (
            "There is no standard input: the data comes as arguments. "
            'Put code that reads it under `if __name__ == "__main__":`.'
        )
    if isinstance(error, ModuleNotFoundError):
        return f"Install it for {sys.executable}, or do without: most judges offer NumPy at most."
    if isinstance(error, (SyntaxError, ValueError)) and re.search(ENCODING_TROUBLE, summary):
        return "Save the file as UTF-8."
    if isinstance(error, SyntaxError) and re.search("invalid (non-printable )?character", summary):
        return "Retype that character in plain ASCII: web pages and input methods change them."
    return ""
