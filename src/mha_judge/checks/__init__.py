"""Properties that need no answer key. `check.py` has their interface, each other file a topic."""

from __future__ import annotations

from . import calls, core, dropout, gradients, masks, norms, paths, sequences, sizes, switches
from .check import CHECKS

__all__ = [
    "CHECKS",
    "calls",
    "core",
    "dropout",
    "gradients",
    "masks",
    "norms",
    "paths",
    "sequences",
    "sizes",
    "switches",
]
