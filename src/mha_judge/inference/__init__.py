"""Which way of calling a submission is meant, and how sure that is. `infer.py` has the steps."""
