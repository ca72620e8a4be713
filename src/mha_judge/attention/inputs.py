"""The ten arguments of one call."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray
Shape = tuple[int, int, int]  # T, d_model, h


class Inputs(NamedTuple):
    """Arrays keep their source's types (int, float, or object for a mix): some bugs need ints."""

    X: Array
    W_Q: Array
    b_Q: Array
    W_K: Array
    b_K: Array
    W_V: Array
    b_V: Array
    h: int
    W_O: Array
    b_O: Array

    @property
    def T(self) -> int:
        return len(self.X)

    @property
    def d_model(self) -> int:
        return len(self.b_O)

    @property
    def d_k(self) -> int:
        return self.d_model // self.h

    @property
    def dimensions(self) -> str:
        return f"T = {self.T}, d_model = {self.d_model}, h = {self.h}"

    def arrays(self) -> dict[str, Array]:
        return {name: value for name, value in self._asdict().items() if name != "h"}

    def but(self, **changes: Any) -> "Inputs":
        return self._replace(**changes)

    def map(self, change: Callable[[Array], Array]) -> "Inputs":
        return self.but(**{name: change(array) for name, array in self.arrays().items()})

    def as_lists(self) -> dict[str, Any]:
        """The arguments by name and in order, as a submission receives them."""
        return {**self._asdict(), **{name: a.tolist() for name, a in self.arrays().items()}}


NAMES = Inputs._fields
