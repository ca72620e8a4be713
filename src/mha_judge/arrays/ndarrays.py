"""NumPy's arrays."""

from __future__ import annotations

import pickle
from contextlib import ExitStack
from typing import Any

import numpy as np

from ..attention.problem import Array
from ..messages import Message
from .library import Library


class NumPy(Library):
    kind = "array"
    words, batched_words = Message("NumPy arrays"), Message("batched NumPy arrays")

    def owns(self, value: Any) -> bool:
        return isinstance(value, np.ndarray)

    def converted(self, array: Array, dtype: Any = float) -> Any:
        return np.array(array, dtype=dtype, order="C")

    def numbers(self, value: Any) -> Array:
        return np.array(np.real(value), dtype=float)

    def seed(self, seed: int) -> None:
        np.random.seed(seed)

    def random_state(self) -> object:
        return pickle.dumps(np.random.get_state())

    def borrow_state(self, undo: ExitStack) -> None:
        undo.callback(np.random.set_state, np.random.get_state())
