"""A `Solution` file as a program for judges that use standard input and output."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ..attention import inputs, model
from ..attention.inputs import Array, Inputs
from ..attention.mistakes import Mistake

TEMPLATE = Path(__file__).with_name("program_template.py")


def as_program(source: str) -> str:
    quoted = source.replace("\\", "\\\\").replace("'''", r"\'\'\'")
    return TEMPLATE.read_text("utf-8").replace('"<source>"', f"'''\\\n{quoted}\n'''")


def mistaken_source(mistake: Mistake) -> str:
    """A submission made of the judge's model, with one step replaced by the mistake."""
    steps = inspect.getsource(model).replace("from .inputs import Array, Inputs\n", "")
    change = inspect.getsource(mistake.change)
    return f"""# Wrong on purpose ({mistake.stage}): {mistake.what}. The mistake is at the end.
{inspect.getsource(inputs)}

{steps}

{change[change.index("def ") :]}

class Solution:
    def multi_head_attention(self, *arguments):
        a = Inputs(*(value if isinstance(value, int) else np.array(value) for value in arguments))
        return trace(a, Steps({mistake.step}={mistake.name})).O.tolist()
"""


def input_text(a: Inputs) -> str:
    rows = (row for array in a.arrays().values() for row in np.atleast_2d(array).tolist())
    return f"{a.T} {a.d_model} {a.h}\n" + _lines(rows)


def answer_text(answer: Array, decimals: int) -> str:
    return _lines((answer.round(decimals) + 0.0).tolist())


def _lines(rows: Iterable[list[float]]) -> str:
    def word(value: float) -> str:  # never 1e-05, which not every language reads
        return str(value) if isinstance(value, int) else np.format_float_positional(value, trim="0")

    return "".join(" ".join(map(word, row)) + "\n" for row in rows)
