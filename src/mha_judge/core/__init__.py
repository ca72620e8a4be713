"""Judging PyTorch attention on its own weights, where no reference can serve.

A norm, a latent, a gate or a whole block is work on one token at a time, before and after the same
core: scores, a softmax and a weighting. So the judge finds that core among the operations that the
layer runs, and tests it alone.

- `runs.py` records calls, and follows a value back to where it was made.
- `structure.py` finds the core, by which tokens each number depends on.
- `soundness.py`, `scale.py` and `positions.py` hold it to what attention must do.
- `search.py` finds a way to call the layer. The layer then serves as its own reference.
"""
