"""The cells of the benchmark, interleaved and checked timings in them, and their ratios."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

import numpy as np

from ... import kit
from ...attention.answer import model_key, suits_reference
from ...attention.problem import Problem
from ...attention.recipes import Recipe
from ...calling.form import NO_REFERENCE, Form
from ...messages import UsageError
from ...run.outcome import Outcome, Verdict
from ...run.supervisor import Runner
from ...run.verdicts import grade

SOLUTION, TEXTBOOK, REFERENCE, PYTORCH = "solution.py", "textbook", "reference", "PyTorch"
BURST = 10  # calls in a row on a small cell, where a switch of process would swamp the call
GRID = [
    (16, 32, 4),
    (128, 128, 8),
    (64, 768, 12),
    (512, 512, 8),
    (2048, 128, 4),
    (512, 64, 64),
    (1024, 256, 1),
]
SCORES = {"mild": 1.0, "sharp": 30.0, "full": None}  # None: the statement's whole range


class Cell(NamedTuple):
    T: int
    d_model: int
    h: int
    scores: str
    role: str = "grid"  # only these count in the means; the others are "example" and "sweep"

    def draw(self, seed: int) -> Problem:
        recipe, size = Recipe(seed, self.T, self.d_model, self.h), SCORES[self.scores]
        return (recipe.with_scores_near(size) if size else recipe).draw()

    def covers(self, other: Cell) -> bool:
        return self.T >= other.T and self.d_model >= other.d_model and self.h >= other.h


EXAMPLE = Cell(2, 4, 2, "mild", "example")


def built_in() -> dict[str, Path]:
    textbook, pytorch = kit.EXAMPLES / "textbook.py", Path(__file__).with_name("pytorch.py")
    paths = {SOLUTION: kit.SOLUTION, TEXTBOOK: textbook, REFERENCE: kit.REFERENCE}
    return {**paths, PYTORCH: pytorch} if find_spec("torch") else paths


def _small(cell: Cell) -> bool:
    return suits_reference(cell.T, cell.d_model)


@dataclass
class Timing:
    samples: list[float] = field(default_factory=list)
    allocated_mib: float | None = None

    @property
    def seconds(self) -> float:
        return median(self.samples)

    @property
    def spread(self) -> float:
        """Half the interquartile range, as a share of the median."""
        low, high = np.percentile(self.samples, [25, 75])
        return float(high - low) / 2 / self.seconds


@dataclass
class Contender:
    name: str
    runner: Runner
    timings: dict[Cell, Timing] = field(default_factory=dict)
    over_limit: dict[Cell, Verdict] = field(default_factory=dict)
    fault: Outcome | None = None  # a wrong answer anywhere forfeits every time

    @cached_property
    def form(self) -> Form:
        return self.runner.form

    def enters(self, cell: Cell) -> bool:
        if self.form.is_on_own_weights:
            raise UsageError(NO_REFERENCE)
        if self.fault or cell in self.over_limit or (self.form.longest or cell.T) < cell.T:
            return False
        if self.name == REFERENCE and not _small(cell):
            return False
        timed_out = (other for other, why in self.over_limit.items() if why is Verdict.TLE)
        return not any(map(cell.covers, timed_out))

    def record(self, cell: Cell, outcome: Outcome, timed: bool) -> None:
        if outcome.verdict in (Verdict.TLE, Verdict.MLE):
            self.over_limit[cell] = outcome.verdict
            self.timings.pop(cell, None)
        elif outcome.verdict is not Verdict.AC:
            self.fault, self.timings = outcome, {}
        elif timed:
            self.timings.setdefault(cell, Timing()).samples.append(outcome.seconds)

    def trace(self, cell: Cell, problem: Problem) -> None:
        """Record the peak allocation. Tracing is slow, so this call's time does not count."""
        problem = self.form.fit(problem)
        outcome = grade(problem, model_key(problem), self.runner.call(problem, trace=True)).outcome
        self.timings[cell].allocated_mib = outcome.allocated_mib
        if outcome.verdict.is_wrong:
            self.record(cell, outcome, timed=False)

    def speed_up(self, over: Contender, cell: Cell) -> float | None:
        if cell in self.timings and cell in over.timings:
            return over.timings[cell].seconds / self.timings[cell].seconds
        return None

    def speed_ups(self, over: Contender) -> list[float]:
        """The speed-up in each cell of the grid that both finished."""
        ratios = (self.speed_up(over, cell) for cell in self.timings if cell.role == "grid")
        return [ratio for ratio in ratios if ratio]

    def mean_speed_up(self, over: Contender) -> float | None:
        ratios = self.speed_ups(over)
        return geometric_mean(ratios) if ratios else None


def time_cells(
    contenders: Sequence[Contender], cells: Sequence[Cell], repeats: int, pause: float
) -> Iterator[Cell]:
    """Fill in the contenders' timings, yielding each cell when it is done."""
    seeds = count()  # no contender meets an input twice
    for cell in cells:
        small = _small(cell)
        for lap in range(1 + repeats * (4 if small else 1)):  # lap 0 warms up
            batch = [cell.draw(next(seeds)) for _ in range(BURST if small else 1)]
            keyed = {}  # contenders of one form share the work of fitting and solving
            for form in (contender.form for contender in contenders):
                if form.fitting not in keyed:
                    keyed[form.fitting] = [(p, model_key(p)) for p in map(form.fit, batch)]
            first = lap % len(contenders)
            for contender in (*contenders[first:], *contenders[:first]):
                time.sleep(pause)
                for problem, key in keyed[contender.form.fitting]:
                    if contender.enters(cell):
                        trial = grade(problem, key, contender.runner.call(problem))
                        contender.record(cell, trial.outcome, timed=lap > 0)
        problem = cell.draw(next(seeds))
        for contender in contenders:
            if cell in contender.timings and contender.name != PYTORCH:  # tensors are not traced
                contender.trace(cell, problem)
            contender.runner.close()  # the heap that one cell leaves changes the next one's times
        yield cell
