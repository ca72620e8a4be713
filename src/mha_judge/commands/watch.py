"""--watch: judging a file again whenever it, or a file that it imports or reads, is saved.

Each run has a new worker, so nothing is kept from the last attempt. That worker is started ahead
of the save, and imports the slow libraries while the user types. With those, a second one takes the
large cases.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from .. import overlay
from ..checking import Options, report_on
from ..files import blaming, decoded, scratch_folder
from ..judgement import Judgement
from ..messages import Message, UsageError
from ..report import terminal
from ..report.verdicts import Report
from ..run.aside import Aside
from ..run.building import PYTHON, language_of
from ..run.outcome import Submission
from ..run.process import WorkerProcess
from ..run.program import HEAVY_IMPORT
from ..run.system import cores
from ..run.worker import Preload
from ..source.text import NotLoaded

POLL_SECONDS = 0.02
IMPORT_LINE = re.compile(r"^[ \t#\"]*(?:from|import|include)\b(.*)", re.M)
OWN_MODULES = ("mha_judge.run.binding", "mha_judge.diagnosis.investigate")


def watch(
    submission: Submission,
    options: Options,
    on_verdict: Callable[[Judgement], object],
    on_report: Callable[[Report], object],
) -> NoReturn:
    stored, spare = options.stored_cases(), Spare()
    with scratch_folder() as scratch, closing(spare):
        log = scratch / "read.log"
        os.environ[overlay.READ_LOG] = str(log)
        while True:
            log.write_bytes(b"")
            texts = dict(_sources(submission))
            stamps = _stamps(list(texts))
            libraries = {name for text in texts.values() for name in HEAVY_IMPORT.findall(text)}

            def start_next(judgement: Judgement, libraries: set[str] = libraries) -> None:
                on_verdict(judgement)
                spare.start(libraries)  # only now, or it would disturb the timing

            try:
                with ExitStack() as stack:
                    saved, aside = _as_saved(submission), None
                    worker, *others = map(stack.enter_context, map(closing, spare.take(libraries)))
                    if others:
                        aside = stack.enter_context(closing(Aside(saved, options.limits, *others)))
                    on_report(report_on(saved, options, stored, start_next, worker, aside))
                if libraries and cores() > 1:  # only now, or it would slow the diagnosis
                    spare.start(libraries)
            except UsageError as error:  # the next save may mend it
                terminal.aside(Message("error: {fault}", fault=error.text))
            waiting = Message("\nWatching {file}. Save it to be judged again; Ctrl-C ends this.")
            terminal.aside(waiting.filled(file=submission.target))
            _wait_for_a_save(submission.target, {**_logged(log), **stamps})
            terminal.aside(f"\n{time.strftime(' %H:%M:%S '):-^{terminal.WIDTH}}")


class Spare:
    """Workers that have run nothing of the user's."""

    def __init__(self) -> None:
        self._workers: list[WorkerProcess] = []
        self._libraries: set[str] = set()

    def start(self, libraries: set[str]) -> None:
        """One more."""
        self._workers.append(worker := WorkerProcess())
        self._libraries = libraries
        worker.send(Preload([*sorted(libraries), *OWN_MODULES]))

    def take(self, libraries: set[str]) -> list[WorkerProcess]:
        if not self._libraries <= libraries:  # their memory would count against the file
            self.close()
        workers, self._workers = self._workers, []
        return workers or [WorkerProcess()]

    def close(self) -> None:
        while self._workers:
            self._workers.pop().close()


def _as_saved(submission: Submission) -> Submission:
    """With its text as it is now, so that a save during the run moves no line of a hint."""
    with blaming(submission.target), open(submission.target, "rb"):
        pass
    if language_of(submission.target) is PYTHON and not submission.run:
        with suppress(SyntaxError, ValueError, RecursionError, NotLoaded):  # the run will say so
            return replace(submission, source=submission.read())
    return submission


def _sources(submission: Submission) -> Iterator[tuple[Path, str]]:
    """The file and all that its imports could mean, with their texts. Most do not exist."""
    files = [submission.target]
    if submission.target.suffix == ".java":  # it needs no import
        files += submission.target.parent.glob("*.java")
    for file in files:  # it grows on the way
        text = ""
        with suppress(OSError):
            text = decoded(file.read_bytes())
        yield file, text
        folders = [*list(file.resolve().parents)[:3], *submission.import_folders()] if text else []
        meant = {folder / name for folder in folders for name in _imported(text)}
        files += meant.difference(files)


def _imported(text: str) -> Iterator[str]:
    for line in IMPORT_LINE.findall(text):
        words = re.findall(r"\w[\w./]*", line)
        yield from words[:1]  # a header
        for word in [*words, *(f"{words[0]}.{other}" for other in words[1:])]:
            module = word.replace(".", "/")
            yield from (f"{module}.py", f"{module}/__init__.py")


def _logged(log: Path) -> dict[Path, object]:
    """The stamps of the files that the run read. One that was saved meanwhile gets a stale one."""
    entries = (line.split(b" ", 1) for line in reversed(log.read_bytes().splitlines()))
    first_read = {Path(os.fsdecode(path)): int(changed) for changed, path in entries}
    stamps = _stamps(list(first_read))
    for file, changed in first_read.items():
        with suppress(OSError):
            if file.stat().st_mtime_ns != changed:
                stamps[file] = "stale"
    return stamps


def _stamps(files: list[Path]) -> dict[Path, object]:
    """No file is opened: on Windows, that could make an editor's save fail."""
    stamps: dict[Path, object] = dict.fromkeys(files)
    for file in files:
        with suppress(OSError):
            if file.is_file() and (status := file.stat()):
                stamps[file] = status.st_mtime_ns, status.st_size, status.st_ino
    return stamps


def _wait_for_a_save(submission: Path, judged: dict[Path, object]) -> None:
    """Until the files have changed and are at rest. An editor may take one away for a moment."""
    last = judged
    while True:
        time.sleep(POLL_SECONDS)
        now = _stamps(list(judged))
        if now != judged and now == last and now[submission]:
            return
        last = now
