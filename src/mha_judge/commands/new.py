"""Write a starter file with the signature.

example:
  judge.py new attempt.py
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..files import write_text
from ..judging.submission import SIGNATURE
from ..report import terminal
from . import options

STARTER = f'''\
import numpy as np


class Solution:
    {SIGNATURE}:
        """Return O as a T x d_model nested list of floats.

        X is T x d_model, each W is d_model x d_model, and each b has d_model numbers.
        All are Python lists of ints or floats. h, the number of heads, divides d_model.
        """
        X = np.array(X, dtype=float)
        T, d_model = X.shape
        # 1. Project X to Q, K and V.
        # 2. Give each head its own d_k = d_model // h columns.
        # 3. In each head, compute softmax(Q K^T / sqrt(d_k)) V.
        # 4. Put the heads side by side, and apply W_O and b_O.
        raise NotImplementedError(f"write attention for {{T}} tokens of width {{d_model}}")
'''


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE")
    options.add_force(parser)


def run(args: Namespace) -> int:
    write_text(args.file, STARTER, args.force)
    terminal.say(f"Wrote {args.file}. Fill it in, then run: {terminal.command(args.file)}")
    return 0
