"""One judging run of 200 small cases, against starting Python with NumPy once for each."""

import os
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "src"))

from mha_judge import kit  # noqa: E402
from mha_judge.attention import recipes, reference  # noqa: E402
from mha_judge.casefiles.writing import case_text  # noqa: E402

CASES, ROUNDS = 200, 9


def seconds(*words):
    start = perf_counter()
    subprocess.run([sys.executable, *words], check=True, stdout=subprocess.DEVNULL)
    return perf_counter() - start


os.environ.update(kit.blas_threads(1))  # as the judge does; it makes NumPy start sooner
with TemporaryDirectory() as folder:
    for seed in range(CASES):
        inputs = recipes.mild(T=1 + seed % 8, d_model=8, h=2, seed=seed)
        text = case_text("", inputs, reference.timed_answer(inputs)[0])
        Path(folder, f"{seed}.json").write_text(text)
    runs = [["-c", "import numpy"], [ROOT / "judge.py", "--cases", folder], [ROOT / "judge.py"]]
    rounds = [[seconds(*words) for words in runs] for _ in range(ROUNDS)]
start, small, default = map(median, zip(*rounds))
print(f"Python with NumPy starts in {start * 1e3:.0f} ms; the default run takes {default:.1f} s")
print(f"{CASES} small cases take {small:.2f} s: {CASES * start / small:.0f}× faster")
