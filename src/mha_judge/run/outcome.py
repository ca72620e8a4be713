"""What is to be judged, the interface of all that runs it, and what one call came to."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ..attention.problem import Array, Problem
from ..calling.call import Answer
from ..calling.form import Form
from ..calling.properties import Found
from ..calling.streams import InputFormat
from ..messages import Text, UsageError
from ..source.text import Place, Source, read_source
from ..variants.variant import Task

Self = TypeVar("Self", bound="BaseRunner")


class Sendable(Enum):
    """An enum for a worker to send. Some Pythons pickle by getattr, which no reply may call."""

    def __reduce_ex__(self, protocol: object) -> Any:
        return type(self), (self.value,)


class Verdict(str, Sendable):
    """In order of precedence: a run gets the first of these that any case got."""

    CE = "CE"
    RE = "RE"
    WA = "WA"
    MLE = "MLE"
    TLE = "TLE"
    AC = "AC"

    def __str__(self) -> str:
        return self.name

    @property
    def is_wrong(self) -> bool:
        """Whether it is a fault of logic, as opposed to one of cost or of loading."""
        return self in (Verdict.WA, Verdict.RE)

    @property
    def is_costly(self) -> bool:
        return self in (Verdict.TLE, Verdict.MLE)


@dataclass(frozen=True)
class Limits:
    seconds: float = 2.0
    memory_mib: float = 512.0


@dataclass(frozen=True)
class Submission:
    target: Any  # a Path, or a live class, function or instance. None where `run` says it all
    entry: str | None = None
    task: Task = Task()
    run: str | None = None  # a command that starts it as a program
    input_format: InputFormat = InputFormat()  # what that program reads
    import_from: Sequence[Path] | None = None  # in place of its own folder and the current one
    source: Source | None = None  # in place of what the file holds, as for a repair
    in_worker_program: bool = False  # run it whole as a Python program, but within the worker
    is_edited: bool = False  # by the judge, in search of a repair

    def __post_init__(self) -> None:
        if self.target is None and self.run is None:
            raise UsageError("give a file to judge, or a command with --run")
        if self.is_declared_program and (self.entry or self.is_live):
            raise UsageError("--run and --input-format judge a whole program, not a part of one")

    @property
    def is_live(self) -> bool:
        return not (self.target is None or isinstance(self.target, Path))

    @property
    def is_declared_program(self) -> bool:
        return self.run is not None or self.input_format.template is not None

    def import_folders(self) -> Sequence[Path]:
        return [self.target.parent, Path.cwd()] if self.import_from is None else self.import_from

    def read(self) -> Source:
        return self.source or read_source(self.target)


@dataclass(frozen=True)
class Outcome:
    """Straight from a runner, AC means only "a matrix of the right shape, within the limits"."""

    verdict: Verdict = Verdict.AC
    message: Text = ""
    output: Array | None = None
    shape: tuple[int, ...] | None = None  # of a result that is not T × d_model
    warning: Text = ""
    printed: str = ""
    seconds: float = 0.0
    memory_mib: float | None = None  # peak of the whole worker, with its children
    allocated_mib: float | None = None  # peak of the call's own allocations, when traced
    exception: str = ""  # the name of its class
    place: Place | None = None  # of a crash or a compiler's first error, in the submission's file
    brief: Text = ""  # the message without the code that it quotes, where it quotes any
    missing_module: str = ""  # one that it failed to import
    declined: bool = False  # a CE that is no fault of the submission's: it was not judged
    form: Form | None = None  # of a submission that loaded
    found: Found | None = None  # by a check
    uses: Sequence[str] = ()  # the ready-made attentions that it called

    @classmethod
    def of(cls, answer: Answer, **more: Any) -> Outcome:
        verdict = Verdict.WA if answer.fault else Verdict.AC
        return cls(verdict, answer.fault, answer.output, answer.shape, answer.warning, **more)

    @property
    def broke_down(self) -> bool:
        """Overflow or 0/0: NumPy returns NaN or infinity for these, and pure Python raises."""
        if self.output is not None:
            return not np.isfinite(self.output).all()
        return self.exception in ("OverflowError", "ZeroDivisionError", "FloatingPointError")


class BaseRunner(ABC):
    """A runner loads, calls and closes. After a close, the next call starts it afresh."""

    is_program = False  # it is given text, and prints its answer
    misreads = False  # once it has loaded: it seems to expect other text than it is given

    @abstractmethod
    def load(self) -> Outcome:
        """AC with the submission's form, or else why it did not load. It may be repeated."""

    @abstractmethod
    def call(self, problem: Problem, *, reload: bool = False) -> Outcome:
        """One call, on a problem that fits the form. `reload` clears what earlier ones kept."""

    def check(self, name: str) -> Outcome:
        """What one of its form's checks finds."""
        return Outcome()

    @abstractmethod
    def close(self) -> None: ...

    @property
    def form(self) -> Form:
        return self.load().form or Form()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
