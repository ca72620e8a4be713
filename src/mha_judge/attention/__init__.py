"""The mathematics of the problem. Nothing here knows of processes, limits or verdicts."""
