"""The only way to the terminal. Users' text passes through here, so it can never act on it."""

from __future__ import annotations

import json
import os
import re
import shlex
import subprocess
import sys
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TextIO, TypeVar

T = TypeVar("T")
GREEN, RED, YELLOW = "32", "31", "33"
WIDTH = 100
# Control characters other than tab and newline, and the marks that reorder a line.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)


def say(text: str = "", colour: str = "", stream: TextIO | None = None) -> None:
    stream, text = stream or sys.stdout, inert(text)
    # The classic Windows console shows colour codes as text; Windows Terminal sets WT_SESSION.
    capable = os.environ.get("TERM") != "dumb" and (os.name != "nt" or "WT_SESSION" in os.environ)
    if colour and capable and stream.isatty() and not os.environ.get("NO_COLOR"):
        text = f"\x1b[{colour}m{text}\x1b[0m"
    print(text, file=stream)


def say_wrapped(text: str, colour: str = "", indent: str = "") -> None:
    wrapper = textwrap.TextWrapper(WIDTH, indent, indent + "  ", break_long_words=False)
    wrapper.break_on_hyphens = False
    say(wrapper.fill(text), colour)


def say_quoted(text: str, prefix: str = "  ") -> None:
    say(textwrap.indent(inert(text), prefix, lambda _: True))


def aside(text: str) -> None:
    say(text, stream=sys.stderr)


def say_json(document: Any) -> None:
    print(json.dumps(document, indent=1, allow_nan=False))


def say_source(text: str) -> None:
    """Exact UTF-8 for a file or pipe, where escaping would change the program."""
    if sys.stdout.isatty():
        say(text)
    else:
        sys.stdout.buffer.write(text.encode())


def status(text: str = "") -> None:
    """One line that rewrites itself, on a terminal only. No text clears it."""
    if sys.stderr.isatty():
        line = inert(text).replace("\n", " ")[:70]
        print(f"\r{line:70}\r", end="", file=sys.stderr, flush=True)


def progress(items: Iterable[T], total: int | None, unit: str) -> Iterable[T]:
    if not sys.stderr.isatty():
        return items
    try:
        from tqdm import tqdm
    except ImportError:
        aside("For a progress bar: pip install tqdm")
        return items
    return tqdm(items, total=total, unit=unit, leave=False)


def table(rows: Sequence[Sequence[str]], left: int = 1) -> list[str]:
    """Aligned lines. The first `left` columns are set to the left, the rest to the right."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    return [
        "  ".join(
            cell.ljust(width) if i < left else cell.rjust(width)
            for i, (cell, width) in enumerate(zip(row, widths))
        ).rstrip()
        for row in rows
    ]


def duration(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} µs"


def command(*arguments: object) -> str:
    """A line that runs this program again, quoted for the user's shell."""
    program = sys.argv[0]
    words = ["mha-judge"]
    if program.endswith(".py"):
        beside = Path(sys.executable).is_relative_to(Path.cwd())  # as with .venv/bin/python
        words = [os.path.relpath(sys.executable) if beside else "python", program]
    for argument in arguments:
        dashed_path = isinstance(argument, Path) and str(argument).startswith("-")
        words.append(f"./{argument}" if dashed_path else str(argument))
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
