"""Reading a notebook's code cells as IPython does, but with no magic or shell line left to run."""

from __future__ import annotations

import ast
import re
import tokenize
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

PROMPT = re.compile(r"\s*(?:>>>|In \[\d+\]:)(?: |$)")
FURTHER_PROMPT = re.compile(r"\s*\.{3,}:?(?: |$)")

# These run the code that follows them, and keep what it binds.
RUNS = r"(?:time(?: +--\S+)?|prun(?: +-[lsTD] *\S+| +-[qr]+)*)(?:\s+|$)"
RUNS_CELL = re.compile(rf"%%(?:{RUNS}|capture\b.*)")
RUNS_LINE = re.compile(rf"%{RUNS}")
# These hold another language, or run Python where it binds none of the notebook's names.
BINDS_NOTHING = re.compile(
    r"(?i)%%(?:!|(?:timeit|bash|sh|shell|cmd|sx|system|script|python[23]?|pypy|perl|ruby"
    r"|html|javascript|js|latex|markdown|svg)\b)"
)
WRITES = re.compile(r"%%(?:writefile|file)\s+(.*)")
APPENDS = re.compile(r"(?:^|\s)(?:-a|--append)(?:\s|$)")
RUNS_FILE = re.compile(r"%run\s+(?:-\w+\s+)*['\"]?([\w./\\-]+?)(?:\.py)?(?:['\"\s]|$)")

MAGIC = re.compile(r"%(?!%)|[!?]|[\w.*\[\]]+\?\??\s*$")
ASSIGNS_MAGIC = re.compile(r"([\w.,*()\[\]'\" ]+=\s*)([%!].*)")
AUTOMAGIC = re.compile(
    r"(?:pip|conda|mamba|uv|cd|ls|cat|cp|mv|rm|mkdir|env|run|time|timeit|prun"
    r"|matplotlib|load_ext|autoreload|config|reset) +[^\s=(]"
)


class Line(NamedTuple):
    cell: int
    number: int
    code: str
    margin: str = ""  # what was cut from its front
    is_rewritten: bool = False

    def cut(self, length: int) -> Line:
        """The line with that many more characters in its margin."""
        return self._replace(code=self.code[length:], margin=self.margin + self.code[:length])


class Block(NamedTuple):
    """A cell, or a Python file that one or more cells write."""

    lines: list[Line]
    module: str = ""  # the file's name in an import


class Shell:
    """What `get_ipython()` gives: every method is there, and does nothing."""

    def __getattr__(self, name: str) -> Any:
        return _do_nothing


def _do_nothing(*args: object, **keywords: object) -> None:
    pass


GIVEN_NAMES = {"display": _do_nothing, "get_ipython": Shell}


def read_cells(cells: Mapping[int, str]) -> list[Block]:
    """The Python in these code cells, by their numbers. What is not understood stays as it is."""
    blocks: list[Block] = []
    for cell, text in cells.items():
        lines = [Line(cell, n, code) for n, code in enumerate(re.split(r"\r\n?|\n", text), 1)]
        lines = _unwrapped(_without_prompts(lines))
        top = _first_code(lines)
        if writes := WRITES.match(lines[top].code):
            blocks = _with_file(blocks, writes[1], lines[top + 1 :])
        elif not BINDS_NOTHING.match(lines[top].code):
            written = [block.module for block in blocks]
            blocks.append(Block(_without_magics(lines, written)))
    return blocks


def module_meant(name: str, modules: Collection[str]) -> str:
    """The written module that an import means, or "". Its folder may be on the import path."""
    meant = (module for module in modules if f".{module}".endswith(f".{name}"))
    return next(meant, "")


def _module_name(path: str) -> str:
    """A dotted name for a path, in a form that an import statement accepts."""
    parts = re.findall(r"[\w-]+", path)
    return ".".join(re.sub(r"^(?=\d)|-", "_", part) for part in parts)


def _with_file(blocks: list[Block], arguments: str, lines: list[Line]) -> list[Block]:
    """The blocks once a cell has written these lines to a file."""
    path = APPENDS.sub("", arguments).strip(" \t'\"")
    if not path.endswith(".py"):
        return blocks
    module = _module_name(path.removesuffix(".py"))
    if APPENDS.search(arguments):
        lines = [line for block in blocks if block.module == module for line in block.lines] + lines
    others = [block for block in blocks if block.module != module]
    return [*others, Block(lines, module)]


def _first_code(lines: list[Line]) -> int:
    """The index of the first line that is neither blank nor a comment, or else 0."""
    return next((at for at, line in enumerate(lines) if _is_code(line)), 0)


def _is_code(line: Line) -> bool:
    return bool(re.match(r"\s*[^\s#]", line.code))


def _indent(line: Line) -> str:
    return line.code.removesuffix(line.code.lstrip(" \t"))


def _statement_end(lines: list[Line], start: int) -> int:
    """The index after a Python statement, which may go on within brackets or a string."""
    if _is_code(lines[start]):
        rest = (line.code + "\n" for line in lines[start:])
        with suppress(tokenize.TokenError, SyntaxError):
            for token in tokenize.generate_tokens(rest.__next__):
                if token.type == tokenize.NEWLINE:
                    return start + token.start[0]
    return start + 1


def _without_prompts(lines: list[Line]) -> list[Line]:
    """The lines with pasted prompts cut off. An example in a docstring keeps its own."""
    done: list[Line] = []
    follows_prompt = False  # anywhere else, three dots are Python's
    while (at := len(done)) < len(lines):
        prompt = PROMPT.match(lines[at].code)
        if follows_prompt and not prompt:
            prompt = FURTHER_PROMPT.match(lines[at].code)
        follows_prompt = bool(prompt)
        if prompt:
            done.append(lines[at].cut(prompt.end()))
        else:
            done += lines[at : _statement_end(lines, at)]
    return done


def _unwrapped(lines: list[Line]) -> list[Line]:
    """The lines without the cell's indentation, and without cell magics that only run the rest."""
    while True:
        top = _first_code(lines)
        indent = _indent(lines[top])
        lines = [line.cut(len(indent)) if line.code.startswith(indent) else line for line in lines]
        magic = RUNS_CELL.match(lines[top].code)
        if not magic:
            return lines
        lines[top] = lines[top].cut(magic.end())


def _without_magics(lines: list[Line], written: Collection[str]) -> list[Line]:
    """The lines as plain Python. Only a statement's start can be a magic: `% 2` may go on one."""
    lines, at = list(lines), 0
    while at < len(lines):
        line, end = lines[at], _statement_end(lines, at)
        indent, code = _indent(line), line.code.lstrip(" \t")
        statement = "\n".join(part.code for part in lines[at:end])
        if AUTOMAGIC.match(statement) and not _is_python(statement):
            code = f"%{code}"
        target, assigns = "", ASSIGNS_MAGIC.match(code)
        if assigns and _is_python(f"{assigns[1]}None"):  # unlike `print("loss=%f" % loss)`
            target, code = assigns.groups()
        if runs := RUNS_LINE.match(code):
            lines[at] = _rewritten(line, indent + target + code[runs.end() :])
        elif MAGIC.match(code):
            lines[at] = _rewritten(line, _stand_in(indent, target, code, written))
            while line.code.endswith("\\") and at + 1 < len(lines):
                at += 1
                line = lines[at]
                lines[at] = _rewritten(line, "")
            at += 1
        else:
            at = end
    return lines


def _stand_in(indent: str, target: str, magic: str, written: Collection[str]) -> str:
    """The Python that takes the place of a magic or a shell line."""
    if target:
        return f"{indent}{target}[]"  # as from a command that prints nothing
    if indent:
        return f"{indent}pass"
    runs = RUNS_FILE.match(magic)
    module = module_meant(_module_name(runs[1]), written) if runs else ""
    return f"from {module} import *" if module else ""


def _rewritten(line: Line, code: str) -> Line:
    """The line with other code. If that is the end of its own, the rest goes to the margin."""
    if line.code.endswith(code):
        return line.cut(len(line.code) - len(code))
    return line._replace(code=code, is_rewritten=True)


def _is_python(text: str) -> bool:
    try:
        ast.parse(text)
    except SyntaxError:
        return False
    return True
