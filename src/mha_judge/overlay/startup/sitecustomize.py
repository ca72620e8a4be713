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

# By its place, since its folder may be site-packages, which must not come ahead of Python's own.
spec = PathFinder.find_spec("mha_judge", [os.path.dirname(os.path.dirname(os.path.dirname(HERE)))])
if spec and spec.loader:
    sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
from mha_judge import overlay  # noqa: E402

if overlay.SCRATCH in os.environ:
    shield = overlay.shielded(os.environ[overlay.SCRATCH])  # it lasts as long as the process
    shield.__enter__()
