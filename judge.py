#!/usr/bin/env python3
"""Judge a multi-head attention submission. Run `python judge.py --help`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent / "src"))
    from mha_judge.cli import main

    sys.exit(main())
