"""The only way to the terminal. Users' text passes through here, so it can never act on it."""

from __future__ import annotations

import errno
import io
import json
import os
import re
import shlex
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, TextIO, TypeVar

from ..messages import Message, Text
from .language import spoken, text, usual
from .layout import padded, width, wrap

T = TypeVar("T")
GREEN, RED, YELLOW = "32", "31", "33"
WIDTH, BAR = 100, 30
# Control characters other than tab and newline, and the marks that reorder a line.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class Line(NamedTuple):
    text: str = ""
    colour: str = ""


def inert(words: str) -> str:
    """The words with their control characters escaped."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], words)


def prepare_streams() -> None:
    """Make the standard streams safe to use, whatever they were started with."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed; this also keeps other files off its number
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    # A pipe on Windows gets the local code page, which may lack √ and the letters of a path.
    encoding = "utf-8" if os.name == "nt" and not os.environ.get("PYTHONIOENCODING") else None
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


@contextmanager
def writing(stream: TextIO) -> Iterator[None]:
    """Flush after the block. Ignore a reader that has left, and any error on standard error."""
    try:
        yield
        stream.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or it would fail again at exit
        # EINVAL is Windows's word for a closed pipe.
        if stream is sys.stdout and error.errno not in (errno.EPIPE, errno.EINVAL, errno.EBADF):
            raise OSError(error.errno, error.strerror, text(Message("standard output"))) from None


def say(message: Text = "", colour: str = "", stream: TextIO | None = None) -> None:
    stream, words = stream or sys.stdout, inert(text(message))
    # The classic Windows console shows colour codes as text; Windows Terminal sets WT_SESSION.
    capable = os.environ.get("TERM") != "dumb" and (os.name != "nt" or "WT_SESSION" in os.environ)
    if colour and capable and stream.isatty() and not os.environ.get("NO_COLOR"):
        words = f"\x1b[{colour}m{words}\x1b[0m"
    with writing(stream):
        print(words, file=stream)


def say_lines(lines: Iterable[Line]) -> None:
    for line in lines:
        say(*line)


def wrapped(message: Text, colour: str = "", indent: str = "") -> list[Line]:
    return [Line(line, colour) for line in wrap(text(message), WIDTH, indent, indent + "  ")]


def quoted(message: Text, prefix: str = "  ") -> list[Line]:
    words = inert(text(message))
    return [Line((prefix + line).rstrip()) for line in words.split("\n")] if words else []


def say_wrapped(message: Text, colour: str = "", indent: str = "") -> None:
    say_lines(wrapped(message, colour, indent))


def say_quoted(message: Text, prefix: str = "  ") -> None:
    say_lines(quoted(message, prefix))


def aside(message: Text) -> None:
    say(message, stream=sys.stderr)


def say_json(document: Any) -> None:
    say(json.dumps(document, indent=1, allow_nan=False))


def say_source(source: str) -> None:
    """Print a program. A file or pipe gets exact UTF-8, since escaping would change it."""
    if sys.stdout.isatty():
        say(source)
    else:
        with writing(sys.stdout):
            sys.stdout.buffer.write(source.encode())


def status(message: Text = "") -> None:
    """A line that the next one writes over. Only a terminal gets it."""
    if sys.stderr.isatty():
        with writing(sys.stderr):
            print(f"\r{'':{BAR + 40}}\r{text(message)}\r", end="", file=sys.stderr)


class Ticker:
    """A status line that counts the seconds, until it is stopped. Only a terminal gets it."""

    def __init__(self) -> None:
        self._stopped = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, message: Text) -> None:
        words = text(message)  # here, since the language belongs to this thread

        def tick() -> None:
            for seconds in count():
                status(f"{words} {seconds} s" if seconds else words)
                if self._stopped.wait(1):
                    return

        if sys.stderr.isatty():
            self._stopped.clear()
            self._thread = threading.Thread(target=tick, daemon=True)
            self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        if self._thread:
            self._thread.join()
        status()


def progress(items: Iterable[T], total: int | None, unit: Text) -> Iterator[T]:
    """The items, with a bar that redraws itself on a terminal. `unit` is a plural noun."""
    try:
        for done, item in enumerate(items, 1):
            bar = f"[{'#' * (BAR * done // total):{BAR}}] {done}/{total}" if total else str(done)
            status(f"{bar} {text(unit)}")
            yield item
    finally:
        status()


def table(rows: Sequence[Sequence[Text]], left: int = 1) -> list[str]:
    """Aligned lines. The first `left` columns are set to the left, the rest to the right."""
    cells = [[text(cell) for cell in row] for row in rows]
    widths = [max(map(width, column)) for column in zip(*cells)]
    sides = [i < left for i in range(len(widths))]
    return ["  ".join(map(padded, row, widths, sides)).rstrip() for row in cells]


def duration(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.2f} s"
    if seconds >= 1e-3:
        return f"{seconds * 1e3:.3g} ms"
    return text(Message("{count:.0f} µs", count=seconds * 1e6))  # GBK has another µ


def flags(defaults: Mapping[str, Any], **values: Any) -> list[object]:
    """The words that give these values on the command line, where they are not the defaults."""
    words: list[object] = []
    for name, value in values.items():
        flag = f"--{name.replace('_', '-')}"
        if not isinstance(value, list) and value == defaults[name]:
            continue
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, bool):
                words.append(flag if item else flag.replace("--", "--no-"))
            elif isinstance(item, str) and item.startswith("-"):  # or it would be read as a flag
                words.append(f"{flag}={item}")
            else:
                words += [flag, item]
    return words


def command(*arguments: object) -> str:
    """A line that runs this program again, quoted for the user's shell."""
    program = sys.argv[0]
    beside = Path(sys.executable).is_relative_to(Path.cwd())  # as with .venv/bin/python
    words = [os.path.relpath(sys.executable) if beside else "python"]
    words += [program] if Path(program).name == "judge.py" else ["-m", "mha_judge"]
    if Path(program).stem == "mha-judge":
        words = ["mha-judge"]
    for argument in arguments:
        dashed_path = isinstance(argument, Path) and str(argument).startswith("-")
        words.append(f"./{argument}" if dashed_path else str(argument))
    if spoken() != usual():
        words += ["--lang", spoken()]
    return " ".join(map(quoted_for_windows if os.name == "nt" else shlex.quote, words))


def quoted_for_windows(word: str) -> str:
    """One word, for both cmd and PowerShell."""
    if re.fullmatch(r"[\w.:/\\=+*-]+", word) and not re.match(r"-.*[.:]", word):
        return word
    if re.search("[$`]", word) and not re.search("['\"&|<>^]", word):
        return f"'{word}'"  # PowerShell expands these within double quotes
    return '"' + re.sub(r'(\\*)("|$)', lambda m: m[1] * 2 + m[2] * 2, word) + '"'


def without_single_quotes(words: Sequence[str]) -> list[str]:
    """Arguments as any other shell gives them: cmd keeps single quotes, and splits within them."""
    line = "".join(f"\0{word}" for word in words)
    line = re.sub(r"(?<=\0)'([^']*)'(?![^\0])", lambda found: found[1].replace("\0", " "), line)
    return line.split("\0")[1:]
