"""All that the judge knows of lists, NumPy and PyTorch. `library.py` has what the three share."""

from __future__ import annotations

from difflib import get_close_matches
from typing import Any

import numpy as np

from ..attention.problem import Array
from .library import Library
from .lists import Lists
from .ndarrays import NumPy
from .tensors import PyTorch

MISSPELT = 0.8  # the likeness of `unsqeeze` to `unsqueeze` is above this, and `mask` to `max` below
LISTS, NUMPY, TORCH = Lists(), NumPy(), PyTorch()
LIBRARIES: tuple[Library, ...] = (LISTS, NUMPY, TORCH)


def library_of(value: Any) -> Library | None:
    return next((library for library in LIBRARIES if library.owns(value)), None)


def numbers_of(value: Any) -> Array | None:
    """A float64 copy of a float or an array. None for all else, such as a size or a tuple."""
    if isinstance(value, (float, np.floating)):
        return np.array(value, dtype=float)
    library = library_of(value)
    try:
        return library.numbers(value) if library else None
    except Exception:  # a ragged list, say
        return None


def numbers_returned(result: Any) -> Array | None:
    """As `numbers_of`, but a tuple or another library's array also counts."""
    if isinstance(result, tuple):
        return numbers_of(list(result))
    if not library_of(result) and hasattr(result, "__array__"):
        return numbers_of(np.asarray(result))
    return numbers_of(result)


def shape_of(result: Any) -> tuple[int, ...]:
    """The shape, or () for what is no array of numbers."""
    if hasattr(result, "shape"):
        return tuple(result.shape)
    numbers = numbers_returned(result)
    return () if numbers is None else numbers.shape


def reseed(seed: int = 0) -> None:
    """Make code that draws random numbers run the same way twice."""
    for library in LIBRARIES:
        library.seed(seed)


def random_state() -> object:
    return [library.random_state() for library in LIBRARIES]


def array_attributes() -> set[str]:
    return {name for kind in (list, np.ndarray, *TORCH.tensor_classes()) for name in dir(kind)}


def is_misspelt_method(name: str) -> bool:
    """Whether no kind of array has this attribute, though one has a very like one."""
    known = array_attributes()
    return name not in known and bool(get_close_matches(name, known, cutoff=MISSPELT))
