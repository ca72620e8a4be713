"""Words in columns, where a Chinese character fills two."""

import re
from collections.abc import Iterator
from unicodedata import combining, east_asian_width

HAN, OPENING, CLOSING = "\u3400-\u9fff", "（“《", "，。、；：？！）”》"
CODE, SHAPE = r"`[^`]{1,80}`", r"\([\w·, ]{1,30}\)(?: = \([\d, ]+\))?"
WORD = rf"(?:{CODE}|(?a:{SHAPE})|[^ {HAN}{OPENING}{CLOSING}])+"
# What no line break may part: a word or a Chinese character, with the marks that cling to it.
PIECE = re.compile(rf" +|[{OPENING}]*(?:{WORD}|.)[{CLOSING}]*")
CHINESE = f"[{HAN}{OPENING}{CLOSING}]"


def width(words: str) -> int:
    letters = (letter for letter in words if not combining(letter))
    return sum(2 if east_asian_width(letter) in "WF" else 1 for letter in letters)


def spaced(template: str, field: str, words: str) -> str:
    """The template, with a space beside the field only where Chinese will meet a Latin letter."""
    if not words:
        return template
    pattern = re.escape(field)
    template = re.sub(
        rf"({CHINESE}) ?(?={pattern})", lambda m: m[1] + _gap(m[1], words[0]), template
    )
    return re.sub(rf"(?<={pattern}) ?({CHINESE})", lambda m: _gap(m[1], words[-1]) + m[1], template)


def _gap(chinese: str, other: str) -> str:
    return "" if chinese in OPENING + CLOSING or re.match(rf"{CHINESE}|\s", other) else " "


def padded(words: str, columns: int, is_left: bool) -> str:
    padding = " " * (columns - width(words))
    return words + padding if is_left else padding + words


def wrap(words: str, columns: int, indent: str = "", later_indent: str = "") -> Iterator[str]:
    """`textwrap` counts characters, and breaks only at spaces, which Chinese does without."""
    line = indent
    for piece in PIECE.findall(re.sub(r"[\t-\r]", " ", words)):
        if piece.strip(" ") and line.strip(" ") and width(line + piece) > columns:
            yield line.rstrip(" ")
            line = later_indent
        line += piece
    if line.strip(" "):
        yield line.rstrip(" ")
