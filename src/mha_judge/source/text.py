"""A submission as one Python text, with the place that each of its lines came from."""

from __future__ import annotations

import json
import re
from codecs import BOM_UTF8
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from pathlib import Path
from tokenize import detect_encoding
from typing import NamedTuple

from ..files import decoded
from ..messages import Message, Text
from .notebook import read_cells

IN_A_CELL = "<cell>"  # the file of a live definition in a notebook, whose name is unknown
CELL_FILE = r"ipykernel_|ipython-input"  # as Jupyter, IPython and Colab name a cell


class NotLoaded(Exception):
    """The submission is at fault, and gets CE. The text says what the user can do."""

    def __init__(self, text: Text) -> None:
        self.text = text


class Declined(NotLoaded):
    """The judge cannot tell what to call, or how, so it does not judge."""


class Place(NamedTuple):
    file: str
    line: int
    cell: int | None = None
    margin: str = ""  # cut from the front of the line: a cell's indentation, a prompt, `%time `
    is_rewritten: bool = False  # it stands in for a magic, say, so it is not the user's text

    @property
    def text(self) -> Text:
        if self.file == IN_A_CELL:
            return Message("its cell:{line}", line=self.line)
        if self.cell is None:
            return f"{self.file}:{self.line}"
        where = Message("{file}, cell {cell}, line {line}")
        return where.filled(file=self.file, cell=self.cell, line=self.line)


class Excerpt(NamedTuple):
    place: Place
    code: str
    columns: Sequence[int] = (0, 0)  # where the part at fault starts and ends


@dataclass(frozen=True)
class Source:
    path: Path
    text: str
    places: Sequence[Place] = ()  # empty for a plain file, whose lines are its own
    blocks: Sequence[tuple[int, int]] = ()  # a notebook's cells, as slices of the lines
    modules: Sequence[str] = ()  # for each block, the module that %%writefile makes of it, or ""
    encoding: str = "utf-8"  # the one that its file declares

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")  # splitlines() would also cut at a form feed

    def place(self, line: int) -> Place:
        return self.places[line - 1] if self.places[line - 1 :] else Place(self.path.name, line)

    def excerpt(self, line: int) -> Excerpt:
        return Excerpt(self.place(line), self.lines[line - 1])


def shown_name(file: str) -> str:
    """The name by which a report knows the file of a piece of code."""
    return IN_A_CELL if re.search(CELL_FILE, file) else Path(file).name


def read_source(path: Path) -> Source:
    data = path.read_bytes()
    if path.suffix.lower() == ".ipynb":
        return _notebook(path, data)
    compile(data, path, "exec", dont_inherit=True)  # its errors name the line and the cause
    # What compiles may still hold comments in another encoding, such as GBK.
    encoding, _ = detect_encoding(BytesIO(decoded(data).encode()).readline)
    text = decoded(data.removeprefix(BOM_UTF8), encoding)
    return Source(path, text.replace("\r\n", "\n").replace("\r", "\n"), encoding=encoding)


def _notebook(path: Path, data: bytes) -> Source:
    try:
        cells = [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(data)["cells"]]
    except (ValueError, KeyError, TypeError, RecursionError):
        advice = Message("this is not a whole notebook; save it again from Jupyter, as .ipynb")
        raise NotLoaded(advice) from None
    code = {number: text for number, (kind, text) in enumerate(cells, 1) if kind == "code"}
    lines: list[str] = []
    places, blocks, modules = [], [], []
    for block in read_cells(code):
        blocks.append((len(lines), len(lines) + len(block.lines)))
        modules.append(block.module)
        for line in block.lines:
            places.append(Place(path.name, line.number, line.cell, line.margin, line.is_rewritten))
        lines += [line.code for line in block.lines]
    return Source(path, "\n".join(lines), places, blocks, modules)
