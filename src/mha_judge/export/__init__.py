"""The problem and its submissions, written out for other judges."""
