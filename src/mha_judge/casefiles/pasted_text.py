"""Finding the values in text copied from a website, and the label before each.

Values are read token by token as lists of numbers. Nothing is ever run.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..errors import UsageError

EXPECTED, OUTPUT, OWN_OUTPUT = "Expected", "Output", "Your output"
LABELS = {
    "X": "x",
    **{f"{kind}_{m}": rf"{kind}[_ ^]?\{{?{m}\}}?" for kind in "Wb" for m in "QKVO"},
    "h": r"h|(?:num|n)[_ ]?heads?|heads|头数",
    EXPECTED: r"(?:expected|correct)(?:[_ ](?:output|answer|result))?"
    r"|(?:预期|期望|期待|正确|标准)(?:的?(?:输出|结果|答案))*",
    OWN_OUTPUT: r"(?:your|my|actual)[_ ](?:output|answer|result)|stdout"
    r"|(?:你的|我的|实际)(?:输出|答案)",
    OUTPUT: r"output|(?<!wrong )answer|o|输出(?:结果|样例|示例)?|(?<!错误)答案",
}
_PLAIN = str.maketrans(
    {**dict.fromkeys("−–—‐‑‒", "-"), **dict.fromkeys("“”„‘’", '"'), "【": "[", "】": "]", "、": ","}
)
_NUMBER = r"[-+]?(?:\d+\.(?!\.)\d*|\.\d+|\d+)(?:[eE][-+]?\d+)?"
_MARKUP = r"""[\s*`$"']"""
_ANY_LABEL = "|".join(f"({pattern})" for pattern in LABELS.values())
# A label, then only markup up to its value. "Output: O =" counts as one label.
_SEPARATOR = rf"{_MARKUP}{{0,20}}[=:\n]{_MARKUP}{{0,200}}(?:o ?={_MARKUP}{{0,200}})?|[ *]*(?=\[)"
_WRAPPER = r"(?:(?:np|numpy|torch)\.)?(?:(?:array|tensor)\(\s*)?"
_LABELLED = rf"(?<![a-z0-9_])(?:{_ANY_LABEL})(?:{_SEPARATOR}){_WRAPPER}(?=[-+.\d\[])"
_START = re.compile(rf"{_LABELLED}|^[ \t`]*(?=\[\s*[-+.\d\[]|\d+[ \t,`]*$)", re.I | re.M)
_TOKEN = re.compile(rf"(?:\s|#.*|//.*)*({_NUMBER}(?![\w.+-])|\.\.\.|[^\s,\[\]]+|\S|\Z)")


class Value(NamedTuple):
    label: str | None
    value: Any  # a number, a list, or the UsageError that reading it gave
    line: int
    in_remark: bool  # words share its line, as in "I tried h = 4 as well"


def values_in(text: str) -> Iterator[Value]:
    text = _normalised(text)
    position, line, counted = 0, 1, 0
    while found := _START.search(text, position):
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        label = list(LABELS)[found.lastindex - 1] if found.lastindex else None
        before = text[max(position, text.rfind("\n", position, found.start())) : found.start()]
        value, position = _read(text, found.end())
        after = text[position : position + 40].partition("\n")[0]
        if label == "h" and isinstance(value, list) and found[0][0] == "H":
            continue  # H, the merged heads, in a worked explanation
        if label in (EXPECTED, OUTPUT, OWN_OUTPUT) and text[found.end()] != "[":
            continue  # a heading above a count of tests; an answer is a list
        words = re.search(r"[^\W\d][^:]*$", before) or re.match(r"[ )]*[^\W\d]+\b(?! ?=)", after)
        yield Value(label, value, line, bool(words))


def _normalised(text: str) -> str:
    """Plain ASCII for what browsers, chat programs and input methods make of it."""
    changes: dict[int, str] = {}
    for character in set(text):
        category = unicodedata.category(character)
        if category == "Cf":  # invisible: byte-order marks, zero-width spaces, direction marks
            changes[ord(character)] = ""
        elif category != "No":  # or 10² would turn into 102
            changes[ord(character)] = unicodedata.normalize("NFKC", character)
    text = "\n".join(text.translate(changes).translate(_PLAIN).splitlines())
    text = re.sub(r"^[> \t]*(?:```\w*$)?", "", text, flags=re.M)  # quotes and code fences
    return re.sub(r"\\(?=[_\[\]])", "", text)  # Markdown's escapes


def _read(text: str, position: int) -> tuple[Any, int]:
    """One number or nested list, and where it ends."""
    if text[position] != "[":
        number = re.compile(rf"{_NUMBER}(?![\d.]*[\da-zA-Z_]| ?[*/^+-] ?\d)").match(text, position)
        if not number:
            return UsageError(f"{text[position:][:12]!r} is not a plain number"), position + 1
        return _number(number[0]), number.end()
    open_lists: list[list[Any]] = []
    previous = ""
    while found := _TOKEN.match(text, position):
        token = found[1]
        if token == "[" and len(open_lists) < 4:
            open_lists.append([])
        elif token == "]":
            finished = open_lists.pop()
            if not open_lists:
                return finished, found.end()
            open_lists[-1].append(finished)
        elif re.fullmatch(_NUMBER, token):
            open_lists[-1].append(_number(token))
        elif token != "," or previous in (",", "["):
            break
        position, previous = found.end(), token
    return UsageError(_fault(token)), position


def _number(token: str) -> float:
    is_int = token.lstrip("+-").isdigit() and len(token) < 300
    return int(token) if is_int else float(token)


def _fault(token: str) -> str:
    if "..." in token:
        return "it is cut short by '...'; copy the whole value"
    if not token or re.match(rf"(?:{_ANY_LABEL})(?:[=:]|$)", token, re.I):
        return "it is cut short: a closing ']' is missing"
    return f"{token[:20]!r} stands where a plain number should"
