"""The arrays that an object holds, however deep, and a way to put other numbers in their place."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..attention.problem import Array
from . import LISTS, TORCH

DEPTH = 6  # attributes and items to follow: enough for a list of heads, each with its layers
PLAIN = (bool, int, float, str, type(None))


class Slot(NamedTuple):
    """One array of an object, and where it hangs."""

    path: str
    holder: Any
    key: Any
    value: Any
    is_buffer: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        if LISTS.owns(self.value):
            return np.array(self.value, dtype=object).shape
        return tuple(self.value.shape)

    @property
    def is_trained(self) -> bool:
        return TORCH.is_trained(self.value)

    def put(self, numbers: Array) -> None:
        """Give it a copy of the numbers, as floats."""
        if TORCH.owns(self.value):
            TORCH.overwrite(self.value, numbers)
            return
        numbers = np.array(numbers, dtype=float, order="C")
        if isinstance(self.holder, tuple):
            self.value[:] = numbers
        else:
            self.holder[self.key] = numbers.tolist() if LISTS.owns(self.value) else numbers


def slots(thing: Any, path: str = "", depth: int = DEPTH) -> Iterator[Slot]:
    """Every array that `thing` holds."""
    if depth == 0:
        return
    for holder, key, is_buffer in _places(thing):
        if type(value := holder[key]) in PLAIN:
            continue
        inner_path = f"{path}.{key}".lstrip(".")
        if _is_array(value):
            yield Slot(inner_path, holder, key, value, is_buffer)
        else:
            yield from slots(value, inner_path, depth - 1)


def weight_slots(thing: Any) -> list[Slot]:
    return [slot for slot in slots(thing) if not slot.is_buffer]


def _places(thing: Any) -> list[tuple[Any, Any, bool]]:
    """Each item or attribute as a holder and a key, with whether it is a buffer."""
    if isinstance(thing, (list, tuple)):
        return [(thing, index, False) for index in range(len(thing))]
    if isinstance(thing, dict):
        return [(thing, key, False) for key in thing]
    attributes = getattr(thing, "__dict__", None)
    if inspect.ismodule(thing) or inspect.isclass(thing) or not isinstance(attributes, dict):
        return []
    if not TORCH.is_set_up(thing):
        return _places(attributes)
    parameters, modules, buffers = TORCH.members(thing)
    public = [(attributes, name, False) for name in attributes if not name.startswith("_")]
    return [
        *_places(parameters),
        *_places(modules),
        *public,
        *((buffers, n, True) for n in buffers),
    ]


def _is_array(value: Any) -> bool:
    if isinstance(value, list) and value:
        row = value[0] if isinstance(value[0], list) and value[0] else value
        return isinstance(row[0], float)
    if TORCH.is_lazy(value):
        return False
    has_shape = hasattr(type(value), "shape") and hasattr(type(value), "reshape")
    return has_shape and isinstance(value.shape, tuple)
