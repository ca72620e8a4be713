"""The user's files as a submission sees them: it reads the real ones, and writes to copies.

The copies lie in a scratch folder (`shadow.py`), and a write gets there in one of four ways:

- The current folder is the copy's, which serves for every relative path.
- Python's functions on files and processes are given the copy's path (`patches.py`).
- So is a library's function, which may open the file in C as `torch.save` does (`handover.py`).
- An audit hook refuses whatever else Python sees (`audit.py`).

It prevents accidents, and is no sandbox. It imports no NumPy, since it also starts with every
Python program that is judged.
"""

from .audit import READ_LOG, sealed
from .handover import divert_paths, traced, tracing, untraced
from .setup import SCRATCH, environment, real_path, shielded
from .shadow import lifted

__all__ = [
    "READ_LOG",
    "SCRATCH",
    "divert_paths",
    "environment",
    "lifted",
    "real_path",
    "sealed",
    "shielded",
    "traced",
    "tracing",
    "untraced",
]
