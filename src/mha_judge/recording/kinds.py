"""What sort of thing a value is, without its numbers."""

from __future__ import annotations

import io
import os
from typing import Any, NamedTuple

import numpy as np

from ..arrays import LISTS, library_of

TEXT = (str, bytes, os.PathLike, io.IOBase)
FIRST_ITEMS = 8  # of a list, which are enough to tell that it holds text


class Kind(NamedTuple):
    type: str  # int, float, array, tensor, list, text, or else the name of its class
    shape: tuple[int, ...] = ()

    @property
    def is_numbers(self) -> bool:
        return self.type in ("float", "array", "tensor", "list")

    @property
    def is_array(self) -> bool:
        return self.type in ("array", "tensor")

    @property
    def is_scalar(self) -> bool:
        return self.type in ("int", "float")

    @property
    def is_object(self) -> bool:
        """Such as a layer or a cache."""
        return self.type[:1].isupper() and self.type != "NoneType"


UNKNOWN = Kind("")


def kind_of(value: Any) -> Kind:
    if isinstance(value, (int, np.integer)) and not isinstance(value, bool):
        return Kind("int")
    if isinstance(value, (float, np.floating)):
        return Kind("float")
    if _is_text(value):
        return Kind("text")
    library = library_of(value)
    if library is LISTS:
        is_ragged = value and getattr(value[0], "shape", ()) != getattr(value[-1], "shape", ())
        inner = kind_of(value[0]).shape if value and not is_ragged else ()
        return Kind(library.kind, (len(value), *inner))
    return Kind(library.kind, tuple(value.shape)) if library else Kind(type(value).__name__)


def _is_text(value: Any) -> bool:
    """Whether it is a string, a path or a file, or a collection that starts with one."""
    if isinstance(value, dict):
        return any(isinstance(item, TEXT) for item in value.values())
    if isinstance(value, (list, tuple)):
        return any(isinstance(item, TEXT) for item in value[:FIRST_ITEMS])
    return isinstance(value, TEXT)
