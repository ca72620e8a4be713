"""Finding the submissions among all that a teacher's folder holds."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from ...files import blaming, decoded
from ...messages import UsageError
from ...run.building import LANGUAGES, NEED_COMMAND

BUILT = (".exe", ".out", ".jar")  # these lie beside their sources
# A file that needs --run gets a row that says so, or its student would be missing from the sheet.
SUFFIXES = {*NEED_COMMAND, *(s for language in LANGUAGES for s in language.suffixes)} - {*BUILT}
LITTER = (".", "__MACOSX", "__pycache__", "__init__.py")  # how such names begin
# What these sites put before the name of an uploaded file. It is the same for all of one student's.
MOODLE = r".+?_assignsubmission_file"  # Full Name_12345_assignsubmission_file, also as a folder
CANVAS = r"(?:LATE_)?anon_[^_]+|.*?_\d+"  # name_123 or name_LATE_123; the file's own id follows
DOWNLOADED = (
    re.compile(rf"(?P<student>{MOODLE})_(?P<name>.+)"),
    re.compile(rf"(?P<student>{CANVAS})_\d+_(?P<name>.+)"),
)
# Canvas calls a second utils.py utils-1.py. From the eighth time on, the number is a UUID.
RESUBMITTED = re.compile(r"(?<=.)-(?:[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}|\d+)(?=\.\w+$)")
# How a file names another that it uses, which may then be a mere helper.
JAVA_USE = r"\b{stem}\b"  # it needs no import
IMPORT = r"\b(?:import|from|include|require)\b.*\b{stem}\b"


class HandIn(NamedTuple):
    name: str  # its path within the folder
    path: Path
    import_from: list[Path]
    own_name: str  # as its student called it
    renamed: dict[str, Path]  # the student's files by their own names, if a download changed those
    used_by: list[str]  # the names of the student's files that use this one


def survey(folder: Path) -> tuple[list[HandIn], list[str]]:
    """The submissions, and the names of what was passed over."""
    with blaming(folder):
        paths, others = _walk(folder)
    if not paths:
        raise UsageError(
            "{folder}: it holds no submission; unpack any archives first", folder=folder
        )
    shared = _class_folder(folder, paths)
    students: dict[str, list[Path]] = {}
    for path in [*paths, *others]:  # the others hold headers and data
        if path.is_relative_to(shared) and os.path.isfile(path):
            students.setdefault(_origin(path, shared)[0], []).append(path)
    hand_ins = []
    for path in paths:
        student, own_name = _origin(path, shared)
        own_names = {file: _origin(file, shared)[1] for file in students[student]}
        sources = {file: _first_name(own_names[file]) for file in own_names if file in paths}
        hand_ins.append(
            HandIn(
                _name(path, folder),
                path,
                import_from=[] if path.parent == shared else [path.parent.resolve()],
                own_name=own_name,
                renamed={} if own_name == path.name else _by_own_name(own_names, path),
                used_by=[_name(user, folder) for user in _users(path, sources)],
            )
        )
    return hand_ins, [_name(path, folder) for path in others]


def _class_folder(folder: Path, paths: list[Path]) -> Path:
    """The folder that holds a file or a folder for each student. An archive may have wrapped it."""
    shared = Path(os.path.commonpath([path.parent for path in paths]))
    for inner in (shared, *shared.parents):  # only one student may have handed in source files
        if inner.is_relative_to(folder) and re.fullmatch(f"{MOODLE}_?", inner.name):
            return inner.parent
    return shared


def _origin(path: Path, shared: Path) -> tuple[str, str]:
    """Whose file this is, and what they called it."""
    if path.parent == shared:
        for pattern in DOWNLOADED:
            if found := pattern.fullmatch(path.name):
                return found["student"], found["name"]
    return path.relative_to(shared).parts[0], path.name


def _first_name(name: str) -> str:
    return RESUBMITTED.sub("", name)


def _by_own_name(own_names: dict[Path, str], judged: Path) -> dict[str, Path]:
    """The files by name. A resubmitted one has two, since the student may have meant the -1."""
    files = {_first_name(name): path for path, name in own_names.items()}
    files.update({name: path for path, name in own_names.items()})
    files[own_names[judged]] = judged
    return files


def _walk(folder: Path) -> tuple[list[Path], list[Path]]:
    """The source files, and the rest. A folder with no source is listed whole, to stand out."""
    paths, others = [], []
    for path in sorted(folder.iterdir()):
        if path.name.startswith(LITTER) or os.path.exists(path / "pyvenv.cfg"):
            others.append(path)
        elif os.path.isfile(path) and path.suffix.lower() in SUFFIXES:
            paths.append(path)
        elif _can_enter(path) and (inside := _walk(path))[0]:
            paths += inside[0]
            others += inside[1]
        else:
            others.append(path)
    return paths, others


def _can_enter(path: Path) -> bool:
    return os.path.isdir(path) and not path.is_symlink() and os.access(path, os.R_OK | os.X_OK)


def _name(path: Path, folder: Path) -> str:
    name = path.relative_to(folder).as_posix()
    return f"{name}/" if os.path.isdir(path) else name


def _users(path: Path, sources: dict[Path, str]) -> list[Path]:
    """The sources that use this one, also through others. `sources` gives their own names."""
    found = [path]
    for used in found:  # it grows on the way
        stem = Path(sources[used]).stem
        found += [other for other in sources if other not in found and _uses(other, stem)]
    return found[1:]


def _uses(path: Path, stem: str) -> bool:
    try:
        text = decoded(path.read_bytes())
    except OSError:  # its own row will say so
        return False
    pattern = JAVA_USE if path.suffix.lower() == ".java" else IMPORT
    return bool(re.search(pattern.format(stem=re.escape(stem)), text))
