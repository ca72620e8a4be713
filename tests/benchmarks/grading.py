"""`grade` on a class of 60 files, against 60 single runs. A number gives another class size."""

import csv
import json
import os
import shutil
import subprocess
import sys
from collections import Counter, namedtuple
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from mha_judge import kit
from mha_judge.report.terminal import progress
from mha_judge.run.system import cores

FILES = int(sys.argv[1]) if sys.argv[1:] else 60
SUBMISSIONS = kit.ROOT / "tests" / "submissions"
Run = namedtuple("Run", "seconds cpu_seconds printed")


def judge(*words):
    start, before = perf_counter(), sum(os.times()[2:4])
    done = subprocess.run([sys.executable, kit.ROOT / "judge.py", *words], stdout=subprocess.PIPE)
    assert done.returncode in (0, 1)
    return Run(perf_counter() - start, sum(os.times()[2:4]) - before, done.stdout)


# Half are right. A few use plain loops, which run into the time limit on large cases.
slow = SUBMISSIONS / "right" / "pure_python.py"
right = cycle(sorted(set((SUBMISSIONS / "right").glob("*.py")) - {slow}))
wrong = cycle(sorted((SUBMISSIONS / "wrong").glob("*.py")))
sources = [slow if n == 30 else next(wrong if n % 2 else right) for n in range(FILES)]

with TemporaryDirectory() as folder:
    paths = [Path(folder, f"{n:03}_{source.name}") for n, source in enumerate(sources)]
    for source, path in zip(sources, paths):
        shutil.copy(source, path)
    singles = {path.name: judge(path, "--json") for path in progress(paths, FILES, "files")}
    together = judge("grade", folder, "--csv", sheet := Path(folder, "grades.csv"))
    with sheet.open(encoding="utf-8-sig", newline="") as stream:
        graded = {row["file"]: row["verdict"] for row in csv.DictReader(stream)}

alone = sum(run.seconds for run in singles.values())
verdicts = {name: json.loads(run.printed)["verdict"] for name, run in singles.items()}
print(f"{FILES} files on {cores()} cores: {dict(Counter(verdicts.values()))}")
print(f"single runs {alone:6.1f} s, CPU {sum(run.cpu_seconds for run in singles.values()):6.1f} s")
print(f"grade       {together.seconds:6.1f} s, CPU {together.cpu_seconds:6.1f} s")
print(f"grade takes {together.seconds / alone:.2f} of the time")
assert graded == verdicts, set(graded.items()) ^ set(verdicts.items())
print("The verdicts are the same.")
