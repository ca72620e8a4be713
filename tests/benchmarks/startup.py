"""One judging run of 200 small cases, against starting Python with NumPy once for each.

A number gives another count of rounds.
"""

import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from mha_judge import kit
from mha_judge.attention import recipes
from mha_judge.attention.answer import reference_answer
from mha_judge.cases.writing import case_text

CASES, ROUNDS = 200, int(sys.argv[1]) if sys.argv[1:] else 9


def seconds(*words):
    start = perf_counter()
    subprocess.run([sys.executable, *words], check=True, stdout=subprocess.DEVNULL)
    return perf_counter() - start


with TemporaryDirectory() as folder:
    for seed in range(CASES):
        inputs = recipes.random_problem(T=1 + seed % 8, d_model=8, h=2, seed=seed)
        text = case_text("", inputs, reference_answer(inputs)[0])
        Path(folder, f"{seed}.json").write_text(text)
    judge = kit.ROOT / "judge.py"
    runs = [["-c", "import numpy"], [judge, "--cases", folder], [judge]]
    rounds = [[seconds(*words) for words in runs] for _ in range(ROUNDS)]
start, small, default = map(median, zip(*rounds))
print(f"Python with NumPy starts in {start * 1e3:.0f} ms; the default run takes {default:.1f} s")
print(f"{CASES} small cases take {small:.2f} s: {CASES * start / small:.0f}× faster")
