"""What a program reads, and what its output means."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from ..attention.problem import NAMES, Problem
from ..cases import writing as exported
from ..messages import Joined, Message, Plural, UsageError
from .call import Answer

ARRAYS = ("json", "rows")
FIELDS = (*NAMES, "T", "d_model")
FIELD = re.compile(r"\$([A-Za-z]\w*)", re.ASCII)
WORD = re.compile(r"[^\s,;()\[\]{}]+")
NUMBER = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?", re.ASCII | re.I)
# As C, Java and Python spell them, and as Microsoft's libraries do: -nan(ind), -1.#IND00, 1.#INF.
NAN = re.compile(r"[-+]?(?:nan|1\.#(?:ind|[qs]nan)\d*)", re.I)
INFINITY = re.compile(r"[-+]?(?:inf|infinity|∞|1\.#inf\d*)", re.I)


class InputFormat(NamedTuple):
    template: str | None = None  # None is the exported format
    arrays: str = "json"  # how the template's arrays are written: one of ARRAYS

    def lacks(self) -> list[str]:
        """The statement's arguments that the template leaves out. It also checks the template."""
        named = FIELDS if self.template is None else FIELD.findall(self.template)
        if unknown := [name for name in named if name not in FIELDS]:
            known = Joined(f"${name}" for name in FIELDS)
            raise UsageError(
                "--input-format: there is no ${name}; the names are {known}",
                name=unknown[0],
                known=known,
            )
        if "X" not in named:
            raise UsageError(
                "--input-format: {template!r} has no $X; if the shell took it, use single quotes",
                template=self.template,
            )
        return [name for name in NAMES if name not in named]

    def text(self, problem: Problem) -> str:
        if self.template is None:
            return exported.input_text(problem)
        written = _rows if self.arrays == "rows" else _json
        lines = self.template.replace(r"\n", "\n")  # cmd cannot pass a line break
        text = FIELD.sub(lambda f: written(np.asarray(getattr(problem, f[1])).tolist()), lines)
        return text.removesuffix("\n") + "\n"


def _rows(value: list | float) -> str:
    if isinstance(value, list):
        return ("\n" if isinstance(value[0], list) else " ").join(map(_rows, value))
    return exported.number_text(value)


def _json(value: list | float) -> str:
    """Without spaces, which a template may use to part its fields."""
    if isinstance(value, list):
        return f"[{','.join(map(_json, value))}]"
    return exported.number_text(value)


def numbers_in(text: str) -> list[float]:
    return [number for number in map(_number, _words(text)) if number is not None]


def read_output(text: str, problem: Problem) -> Answer:
    """The T × d_model matrix that it printed, whatever its numbers are."""
    words = _words(text)
    numbers = list(map(_number, words))
    if None in numbers:
        stray = words[numbers.index(None)]
        advice = Message("print only the numbers, and send prompts and the like to standard error")
        if stray in ("...", "array", "tensor", "np.float64"):
            advice = Message("that is how NumPy and PyTorch show their arrays, so print O.tolist()")
        fault = Message('it printed "{word}", which is not a number; {advice}')
        return Answer(fault=fault.filled(word=stray[:40], advice=advice))
    if len(numbers) == problem.X.size:
        return Answer(np.array(numbers, dtype=float).reshape(problem.X.shape))
    rows = [len(row) for row in map(_words, text.split("\n")) if row]
    got = (
        Plural("{count} number", "{count} numbers", len(numbers)) if numbers else Message("nothing")
    )
    fault = Message("it printed {got}; expected {size}, for {T} × {d_model} (T × d_model)")
    fault = fault.filled(got=got, size=problem.X.size, T=problem.T, d_model=problem.d_model)
    return Answer(None, fault, shape=(len(rows), rows[0]) if len(set(rows)) == 1 else None)


def _words(text: str) -> list[str]:
    return WORD.findall(re.sub(r"(?i)(?<=nan)\(\w*\)", "", text))


def _number(word: str) -> float | None:
    if NUMBER.fullmatch(word):
        return float(word)
    if INFINITY.fullmatch(word):
        return -np.inf if word.startswith("-") else np.inf
    return np.nan if NAN.fullmatch(word) else None
