"""Verdicts, limits, and what one call of a submission came to."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

import numpy as np


class Verdict(str, Enum):
    """In order of precedence: a run gets the first of these that any case got."""

    CE = "CE"
    RE = "RE"
    WA = "WA"
    MLE = "MLE"
    TLE = "TLE"
    AC = "AC"

    @property
    def is_wrong(self) -> bool:
        """A fault of logic, as opposed to one of cost or of loading."""
        return self in (Verdict.WA, Verdict.RE)


@dataclass(frozen=True)
class Limits:
    seconds: float = 2.0
    memory_mib: float = 512.0


@dataclass(frozen=True)
class Outcome:
    """Straight from the worker, AC means only "a matrix of the right shape, within the limits"."""

    verdict: Verdict = Verdict.AC
    message: str = ""
    output: np.ndarray | None = None
    shape: tuple[int, ...] | None = None  # of a result that is not T × d_model
    exception: str = ""  # the name of its class
    warning: str = ""
    printed: str = ""
    seconds: float = 0.0
    memory_mib: float | None = None  # peak of the whole worker
    allocated_mib: float | None = None  # peak of the call's own allocations, when traced

    @property
    def broke_down(self) -> bool:
        """Overflow or 0/0: NumPy returns NaN or infinity for these, and pure Python raises."""
        if self.output is not None:
            return not np.isfinite(self.output).all()
        return self.exception in ("OverflowError", "ZeroDivisionError", "FloatingPointError")
