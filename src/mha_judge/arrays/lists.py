"""Nested lists, as the statement has them."""

from __future__ import annotations

import random
from contextlib import ExitStack
from typing import Any

import numpy as np

from ..attention.problem import Array
from ..messages import Message
from .library import Library


class Lists(Library):
    kind = "list"
    words, batched_words = Message("lists"), Message("batched lists")

    def owns(self, value: Any) -> bool:
        return isinstance(value, list)

    def converted(self, array: Array, dtype: Any = float) -> Any:
        return array.tolist()

    def numbers(self, value: Any) -> Array:
        return np.array(value, dtype=float)

    def seed(self, seed: int) -> None:
        random.seed(seed)

    def random_state(self) -> object:
        return random.getstate()

    def borrow_state(self, undo: ExitStack) -> None:
        undo.callback(random.setstate, random.getstate())
