"""What the judge needs of an array library."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

import numpy as np

from ..attention.problem import Array
from ..messages import Message


class Library(ABC):
    kind: str  # of its values: "list", "array" or "tensor"
    words: Message
    batched_words: Message

    @abstractmethod
    def owns(self, value: Any) -> bool:
        """Whether the value is one of its arrays."""

    @abstractmethod
    def converted(self, array: Array, dtype: Any = float) -> Any:
        """A copy of the array, as one of its own."""

    @abstractmethod
    def numbers(self, value: Any) -> Array:
        """A float64 copy of one of its arrays. Of complex numbers, the real parts."""

    @abstractmethod
    def seed(self, seed: int) -> None: ...

    @abstractmethod
    def random_state(self) -> object:
        """A value that changes whenever a random number is drawn."""

    @abstractmethod
    def borrow_state(self, undo: ExitStack) -> None:
        """Have `undo` put back what judging changes in the caller's process, such as its seed."""

    def computing(self, float32: bool) -> AbstractContextManager[object]:
        """The settings of the process for the time of one call."""
        return nullcontext()

    @property
    def float_type(self) -> Any:
        """The type of the numbers that it is given."""
        return float

    def joined(self, arrays: Sequence[Any], axis: int) -> Any:
        return self.converted(np.concatenate(arrays, axis))

    # ---- How its code is spelt, for a repair. Code on lists is mended with NumPy's words.

    axis_keyword, keep_keyword, diagonal_keyword = "axis", "keepdims", "k"
    max_method, permute_method = "max", "transpose"
    repeat_method, join_function = "repeat", "np.concatenate"

    def swap_code(self, axes: int, i: int, j: int) -> str:
        """The code that swaps axes i and j, of so many."""
        order = tuple({i: j, j: i}.get(axis, axis) for axis in range(axes))
        return ".T" if axes == 2 else f".transpose{order}"
