"""Proposing small edits, ranking them, and proving the one that makes the code pass."""
