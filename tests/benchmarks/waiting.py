"""How long a user waits: under --watch, for a language model's module, and for a diagnosis.

A number gives another count of rounds.
"""

import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[2]
JUDGE, ROUNDS = [sys.executable, ROOT / "judge.py"], int(sys.argv[1]) if sys.argv[1:] else 7
TYPING_SECONDS = 5  # between two saves


def seconds(*words):
    start = time.perf_counter()
    subprocess.run([*JUDGE, *words], stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def after_saves(path):
    """For each round, the seconds of a fresh run, and those from a save to its verdict."""
    words = [*JUDGE, path, "--watch"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as judge:
        verdicts = (line for line in judge.stdout if line.startswith(b"AC: "))
        next(verdicts)
        for _ in range(ROUNDS):
            time.sleep(TYPING_SECONDS)
            fresh, start = seconds(path), time.perf_counter()
            path.write_bytes(path.read_bytes() + b"\n")
            next(verdicts)
            yield fresh, time.perf_counter() - start
        judge.terminate()


with TemporaryDirectory() as folder:
    module = Path(shutil.copy(ROOT / "examples" / "module.py", folder))
    fresh, saved = map(median, zip(*after_saves(module)))
print(f"A saved module has its verdict in {saved:.2f} s: {saved / fresh:.2f} of a fresh run")

decoder = ROOT / "tests" / "submissions" / "forms" / "module_decoder.py"
pairs = [
    (seconds(ROOT / "examples" / "module.py"), seconds(decoder, "--causal")) for _ in range(ROUNDS)
]
plain, featured = map(median, zip(*pairs))
print(f"A plain module takes {plain:.2f} s; with groups, RoPE and a cache, {featured / plain:.2f}×")

right = median(seconds(ROOT / "examples" / "textbook.py") for _ in range(ROUNDS))
wrong = sorted((seconds(path), path.name) for path in ROOT.glob("tests/submissions/wrong/*.py"))
print(f"The textbook solution takes {right:.2f} s. As multiples of that, the wrong files take")
print(f"{median(taken for taken, _ in wrong) / right:.1f} in the median, and at worst:")
for taken, name in wrong[:-5:-1]:
    print(f"{taken / right:5.1f}  {name}")
