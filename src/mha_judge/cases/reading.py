"""From JSON files to validated cases. docs/cases.md describes the format."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from ..attention.problem import Array, Feature, Problem
from ..attention.recipes import Recipe
from ..attention.validation import check_dimensions, to_array, to_problem, whole_number
from ..files import blaming, read_text
from ..messages import Joined, Message, Text, UsageError
from ..variants import FEATURES, FIRST_OFFERS
from .case import GROUPS, Case

FORMAT_VERSION, COMBINED_VERSION = 1, 2  # the second has several features, or a newer one
FIELDS = ("version", "description", "input", "recipe", "expected", "expected_rows")
ANSWER_FIELD = re.compile(r"(expected[_ -]?)?(output|answer|result|O)", re.I)
# Far above any case: the largest has 25,000 lists, of up to 8,192 items.
MAX_PARTS, MAX_ITEMS, MAX_DIGITS = 2**20, 2**24, 4300
# Slips in hand-written JSON, by the text at the place where the parser stopped.
SLIPS = {
    r",\s*[]}]|[]}]": Message("remove the trailing comma, or match the brackets"),
    r"```": Message("remove the Markdown fence around the JSON"),
    r"//|/\*|#": Message("JSON has no comments"),
    r"['‘’“”]|[A-Za-z_]\w*\s*:": Message('put names and text in straight double quotes (")'),
    r"\.\.\.|…|\Z": Message("the file is empty or cut short"),
    r"[^\x00-\x7f]": Message("use plain ASCII punctuation and spaces"),
}


def load_cases(
    root: Path | Sequence[Path], patterns: Sequence[str] = (), groups: Sequence[str] = ()
) -> list[Case]:
    """The cases in judging order. Roots add up. So do patterns and groups; none means all."""
    paths = _find_in_all([root] if isinstance(root, Path) else root)
    chosen = set() if patterns or groups else set(paths)
    for wanted in [*patterns, *(f"{group}/*" for group in groups)]:
        chosen.update(_matching(wanted, paths))
    return [_load(path, name) for name, path in paths.items() if name in chosen]


def _find_in_all(roots: Sequence[Path]) -> dict[str, Path]:
    """Each file once, by name. Cases that would share a name are named by their paths."""
    found: list[tuple[str, Path]] = []
    for root in roots:
        seen = {path.resolve() for _, path in found}
        found += [(n, path) for n, path in _find_in(root).items() if path.resolve() not in seen]
    uses = Counter(name for name, _ in found)
    return _by_name([(n if uses[n] == 1 else p.with_suffix("").as_posix(), p) for n, p in found])


def _find_in(root: Path) -> dict[str, Path]:
    if not root.exists():
        raise UsageError("{root}: no such file or folder", root=root)
    if not root.is_dir():
        return {_name(root, root.parent): root}
    paths = [
        path
        for path in root.rglob("*.[jJ][sS][oO][nN]")
        # Hidden files are editors' and macOS's copies, not cases.
        if not any(part.startswith(".") for part in path.relative_to(root).parts)
    ]
    if not paths:
        raise UsageError("{root}: this folder has no .json case files", root=root)
    rank = {group: i for i, group in enumerate(GROUPS)}
    paths.sort(key=lambda path: (rank.get(path.parent.name, len(GROUPS)), path))
    return _by_name([(_name(path, root), path) for path in paths])


def _by_name(found: list[tuple[str, Path]]) -> dict[str, Path]:
    named = dict(found)
    if len(named) < len(found):
        twin = next(path for name, path in found if named[name] != path)
        raise UsageError("{path}: another case has the same name; rename one", path=twin)
    return named


def _name(path: Path, root: Path) -> str:
    name, folder = path.relative_to(root).with_suffix("").as_posix(), root.resolve().name
    return f"{folder}/{name}" if folder in GROUPS else name


def _matching(wanted: str, paths: dict[str, Path]) -> list[str]:
    if wanted in paths:
        return [wanted]
    names = [n for n in paths if fnmatchcase(n, wanted) or fnmatchcase(n, f"*/{wanted}")]
    if names:
        return names
    if wanted.lower().endswith(".json"):
        raise UsageError("no case matches {name}; give a case file with --cases", name=wanted)
    if near := get_close_matches(wanted, paths, n=1):
        raise UsageError("no case matches {name}; did you mean {near}?", name=wanted, near=near[0])
    raise UsageError("no case matches {name}", name=wanted)


def _load(path: Path, name: str) -> Case:
    with blaming(path):
        with path.open("rb") as stream:
            fields = _parse(read_text(stream))
        if "input" in fields:
            with blaming('"input"'):
                problem = to_problem(_object(fields["input"]))
        else:
            with blaming('"recipe"'):
                problem = _recipe(_object(fields["recipe"])).draw()
        problem = problem.adding(*_features(fields))
        for feature in problem.features:
            if feature.sizes(problem.d_model, problem.h) != (problem.d_model, problem.h):
                raise UsageError('"offer": {name} needs other sizes', name=feature.name)
        description = str(fields.get("description") or "")
        return Case(name, path, problem, description, _stored(fields, problem))


def _features(fields: dict[str, Any]) -> list[Feature]:
    offer = str(fields.get("offer", ""))
    if fields.get("version") != COMBINED_VERSION:  # any other value is the user's own field
        return [FEATURES[offer]] if offer in FIRST_OFFERS else []
    names = offer.split("+") if offer else []
    for name in set(names) - set(FEATURES):
        raise UsageError('"offer" names no feature of this judge: {name!r}', name=name[:40])
    return [FEATURES[name] for name in names]


def _parse(text: str) -> dict[str, Any]:
    _check_bulk(text)
    shared = lru_cache(2**16)  # or each "-6," of 3 bytes would take 40
    try:
        fields = json.loads(
            text,
            object_pairs_hook=_without_repeats,
            parse_int=shared(_integer),
            parse_float=shared(float) if len(text) > 2**23 else None,
        )
    except json.JSONDecodeError as error:
        rest = text[error.pos : error.pos + 1000]
        cause: Text = next((slip for at, slip in SLIPS.items() if re.match(at, rest)), error.msg)
        if re.match(r"[^{]*\[\s*\[", text[:100_000]):  # a matrix, outside any object
            cause = Message("for a test pasted as text, use `cases add`")
        fault = Message("not valid JSON at line {line}, column {column}, near {near!r}: {cause}")
        raise UsageError(
            fault.filled(line=error.lineno, column=error.colno, near=rest[:12], cause=cause)
        ) from None
    except (ValueError, RecursionError):
        raise UsageError("a number is too long, or lists are nested too deep") from None
    _check_fields(_object(fields))
    return fields


def _check_bulk(text: str) -> None:
    """Refuse junk before it is parsed: as objects it takes over 20 times its size."""
    if len(text) <= MAX_PARTS:
        return
    unescaped = text.replace("\\\\", "").replace('\\"', "")
    end = 0
    for count, part in enumerate(re.finditer(r'\[|\{|"[^"]*"|\Z', unescaped)):
        if count > MAX_PARTS:
            raise UsageError(
                "it has over {most:,} lists, objects and strings; no case does", most=MAX_PARTS
            )
        if unescaped.count(",", end, part.start()) > MAX_ITEMS:
            raise UsageError("it has a list of over {most:,} items; no case does", most=MAX_ITEMS)
        end = part.end()


def _integer(digits: str) -> int:
    if len(digits.lstrip("-")) > MAX_DIGITS:  # `int` is quadratic, and older Pythons have no limit
        raise ValueError
    return int(digits)


def _check_fields(fields: dict[str, Any]) -> None:
    if fields.get("version", FORMAT_VERSION) not in (FORMAT_VERSION, COMBINED_VERSION):
        raise UsageError('"version" must be the number 1 or 2; a later one needs a newer judge')
    # Users' own fields are fine, but not misspelt ones. Comparing is slow, so it is bounded.
    own = (name for name in fields if name not in FIELDS and len(name) < 100)
    for name in islice(own, 1000):
        meant = get_close_matches(name.lower().strip(), FIELDS, 1, 0.8)
        if ANSWER_FIELD.fullmatch(name) and isinstance(fields[name], list):
            meant = ["expected"]
        if meant and meant[0] not in fields:
            raise UsageError(
                '"{name}" is not a field; did you mean "{meant}"?', name=name, meant=meant[0]
            )
    if ("input" in fields) == ("recipe" in fields):
        raise UsageError('a case needs either "input", with the ten arguments, or "recipe"')


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = {}
    for name, value in pairs:
        if name in fields:
            raise UsageError('"{name}" is given more than once', name=name[:40])
        fields[name] = value
    return fields


def _object(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(Message('it must be one JSON object, such as {{"name": value}}'))
    return value


def _recipe(fields: dict[str, Any]) -> Recipe:
    if set(fields) != set(Recipe._fields):
        raise UsageError("it needs exactly the fields {fields}", fields=Joined(Recipe._fields))
    T, d_model, h = (whole_number(name, fields[name]) for name in ("T", "d_model", "h"))
    check_dimensions(T, d_model, h)
    sizes = [fields["x_max"], fields["w_max"], fields["b_max"]]
    sizes = to_array("[x_max, w_max, b_max]", sizes, (3,)).astype(float).tolist()
    return Recipe(whole_number("seed", fields["seed"], least=0), T, d_model, h, *sizes)


def _stored(fields: dict[str, Any], problem: Problem) -> dict[int, Array]:
    if fields.get("expected") is not None:
        if "expected_rows" in fields:
            raise UsageError('give "expected" or "expected_rows", not both')
        return dict(enumerate(to_array('"expected"', fields["expected"], problem.X.shape)))
    stored = {}
    with blaming('"expected_rows"'):
        for t, row in _object(fields.get("expected_rows", {})).items():
            if not re.fullmatch("[0-9]{1,9}", t) or int(t) >= problem.T:
                raise UsageError(
                    "{row!r} is not a row number from 0 to {last}", row=t[:40], last=problem.T - 1
                )
            stored[int(t)] = to_array(f'"{t}"', row, (problem.d_model,))
    return stored
