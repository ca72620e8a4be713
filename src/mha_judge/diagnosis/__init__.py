"""Finding out why a submission is wrong. It returns findings as data.

`diagnose.py` gives the order of the experiments. `outputs/` goes by the answers alone, in any
language. For Python, `tracing/` records a run and finds the place, and `repair/` proves it by an
edit; `investigate.py` runs those two in the worker. `composing.py` makes one account of it all.
"""
