"""Noting the values that the user's code holds as it runs. `recorder.py` keeps them."""
