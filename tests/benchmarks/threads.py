"""solution.py with two BLAS threads against one, interleaved over the benchmark's grid."""

from mha_judge import kit
from mha_judge.bench.cells import GRID, SCORES, grid
from mha_judge.bench.measure import Contender, measure
from mha_judge.judging.outcome import Limits
from mha_judge.judging.runner import Runner

with Runner(kit.SOLUTION, Limits(10), 1) as single, Runner(kit.SOLUTION, Limits(10), 2) as double:
    one, two = Contender("one", single), Contender("two", double)
    for cell in measure([one, two], grid(GRID, list(SCORES)), repeats=7, pause=0.15):
        print(*cell[:4], f"{two.speed_up(one, cell):.2f}×")
print(f"geometric mean {two.mean_speed_up(one):.2f}×")
