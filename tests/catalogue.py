"""Bring each language's catalogue up to the source, and compile it: python tests/catalogue.py"""

import ast
import json
import sys
from io import BytesIO
from pathlib import Path

from babel.messages import Catalog
from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po, write_po

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))

from mha_judge import cli, kit  # noqa: E402
from mha_judge.commands import new  # noqa: E402
from mha_judge.report.language import DOMAIN, LANGUAGES, LOCALE  # noqa: E402

CATALOGUES = [LOCALE / language / "LC_MESSAGES" / f"{DOMAIN}.po" for language in [*LANGUAGES][1:]]
# The calls that take templates, and where among their arguments.
TEMPLATES = {
    **dict.fromkeys(["Message", "UsageError", "JudgeError", "help_text"], slice(1)),
    **dict.fromkeys(["after", "instead_of"], slice(1, 2)),
    "Plural": slice(2),
}
ARGPARSE = [
    "usage: ",
    "positional arguments",
    "options",
    "optional arguments",  # Python 3.9's word for them
    "show this help message and exit",
    "argument %(argument_name)s: %(message)s",
    "expected one argument",
    "ignored explicit argument %r",
    "invalid choice: %(value)r (choose from %(choices)s)",
    "not allowed with argument %s",
    "one of the arguments %s is required",
    "the following arguments are required: %s",
    "unrecognized arguments: %s",
]


def sources():
    """All that is translated, each with the file that it comes from."""
    for path in sorted(kit.PACKAGE.rglob("*.py"), key=Path.as_posix):
        tree, name = ast.parse(path.read_text("utf-8")), path.relative_to(kit.PACKAGE).as_posix()
        command = name.removeprefix("commands/").removesuffix(".py").removesuffix("/__init__")
        if command in (*cli.COMMANDS, "judge") and name.startswith("commands/"):
            yield ast.get_docstring(tree, clean=False), name
        calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
        for call in sorted(calls, key=lambda call: (call.lineno, call.col_offset)):
            called = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
            given = call.args[TEMPLATES.get(called, slice(0))]
            if given and all(isinstance(one, ast.Constant) for one in given):
                yield tuple(one.value for one in given) if given[1:] else given[0].value, name
    for path in sorted(new.FOLDER.glob("*.*"), key=Path.as_posix):
        yield from ((one, "starters/") for one in new.PROSE.findall(path.read_text("utf-8")))
    for path in sorted(kit.CASES.rglob("*.json"), key=Path.as_posix):
        yield json.loads(path.read_text("utf-8"))["description"], "cases/bundled.py"
    yield from ((words, "argparse") for words in ARGPARSE)


def template():
    catalogue = Catalog()
    for words, file in sources():
        catalogue.add(words, locations=[(file, None)])
    return catalogue


def read(path):
    with path.open("rb") as file:
        return read_po(file)


def compiled(catalogue):
    write_mo(file := BytesIO(), catalogue)
    return file.getvalue()


if __name__ == "__main__":
    for path in CATALOGUES:
        catalogue = read(path)
        catalogue.update(template(), update_creation_date=False)
        with path.open("wb") as file:
            write_po(file, catalogue, width=100, ignore_obsolete=True)
        path.with_suffix(".mo").write_bytes(compiled(catalogue))
        todo = sum(one.fuzzy or not one.string for one in catalogue if one.id)
        print(f"{path}: {todo} of {len(catalogue)} messages are still to be translated")
