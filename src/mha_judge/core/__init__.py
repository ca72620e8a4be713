"""Judging PyTorch attention on its own weights, where no reference can serve.

A norm, a latent, a gate or a whole block is work on one token at a time, before and after the same
core: scores, a softmax and a weighting. So the judge finds that core among the operations that the
layer runs, and tests it alone.

- `runs.py` records calls, and follows a value back to where it was made.
- `structure.py` finds the core, by which tokens each number depends on.
- `soundness.py`, `scale.py` and `positions.py` hold it to what attention must do.
- `attempts.py` and `search.py` find a way to call the layer, and `crashes.py` says whose fault it
  is if none runs.
- In `subject.py`, the layer then serves as its own reference.
- `extras.py` tells the layers that need all this from plain attention with a slip.
"""
