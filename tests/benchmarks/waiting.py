"""How long a user waits: for a right module, under --watch, and for a diagnosis.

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

FORMS, FILES = ROOT / "tests" / "submissions" / "forms", Path(__file__).parent


def importing_torch():
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import torch"], check=True)
    return time.perf_counter() - start


modules = ROOT / "examples" / "module.py", FORMS / "module_decoder.py", FORMS / "module_latent.py"
rounds = [(importing_torch(), *map(seconds, modules)) for _ in range(ROUNDS)]
importing, plain, featured, latent = map(median, zip(*rounds))
print(f"A plain module takes {plain:.2f} s: {plain / importing:.2f}× as long as importing PyTorch")
print(f"Against that, one with groups, RoPE and a cache takes {featured / plain:.2f}×")
print(f"and latent attention, on its own weights, {latent / plain:.2f}×")

ratios = []
for right in sorted(FILES.glob("right/*.py")):
    if "import torch" in right.read_text("utf-8"):
        for wrong in sorted(FILES.glob(f"wrong/{right.stem}_*.py"))[: ROUNDS - 1]:
            ratios.append((seconds(wrong) / seconds(right), wrong.name))
if ratios:
    usual = median(ratio for ratio, _ in ratios)
    print(f"Against their right twins, {len(ratios)} wrong PyTorch files take {usual:.1f}×")
    print("in the median, and at worst:")
    for ratio, name in sorted(ratios)[:-5:-1]:
        print(f"{ratio:5.1f}  {name}")
