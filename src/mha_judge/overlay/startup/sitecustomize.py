"""Python runs this as it starts, in a judged program and in a submission's children."""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

HERE = os.path.dirname(os.path.abspath(__file__))

# This file hides the system's own, through which Homebrew's Python finds its libraries.
hidden = PathFinder.find_spec(__name__, [folder for folder in sys.path if folder != HERE])
if hidden and hidden.loader:
    hidden.loader.exec_module(module_from_spec(hidden))

sys.path.insert(0, os.path.abspath(os.path.join(HERE, *[os.pardir] * 3)))
from mha_judge import overlay  # noqa: E402

del sys.path[0]
if overlay.SCRATCH in os.environ:
    shield = overlay.shielded(os.environ[overlay.SCRATCH])  # it lasts as long as the process
    shield.__enter__()
