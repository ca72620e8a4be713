"""PyTorch's autograd: gradients of one call, and the lines that get in their way."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from ..attention.problem import Array
from ..origins import Line, users_line
from . import TORCH
from .adapting import intercepting

COPIES = ("detach", "detach_", "__get__", "tensor")  # `__get__` reads an attribute, such as `data`
EXITS = ("numpy", "item", "tolist", "__float__", "__array__")


@contextmanager
def tracked(arrays: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Within the block, gradients flow back to these tensors. It gives the leaf of each.

    An input becomes the result of a sum, as in a model, so that it may be changed in place.
    """
    torch = sys.modules["torch"]
    with torch.enable_grad():
        leaves = {}
        for name, tensor in arrays.items():
            leaves[name] = tensor
            if not tensor.requires_grad:
                leaves[name] = torch.zeros_like(tensor, requires_grad=True)
                tensor.add_(leaves[name])
        yield leaves


def keeping_graphs() -> Any:
    return sys.modules["torch"].enable_grad()


def is_computed_from(value: Any, weights: Sequence[Any]) -> bool:
    """False for a view of a weight, which follows its changes."""
    if not (TORCH.owns(value) and value.grad_fn and value._base is None):
        return False
    nodes = [value.grad_fn]
    for node in nodes:  # it grows on the way
        nodes += {before for before, _ in node.next_functions if before}.difference(nodes)
    return any(getattr(node, "variable", None) is weight for node in nodes for weight in weights)


def gradients_of(output: Any, upstream: Array, leaves: Mapping[str, Any]) -> dict[str, Array]:
    """The gradient of each leaf: zeros for one that the graph does not reach."""
    found = [None] * len(leaves)
    if output.requires_grad:
        # As a scalar, since to check the shape of a given gradient PyTorch would import SymPy.
        loss = (output * TORCH.converted(upstream)).sum()
        found = sys.modules["torch"].autograd.grad(loss, list(leaves.values()), allow_unused=True)
    return {
        name: np.zeros(tuple(leaf.shape)) if gradient is None else TORCH.numbers(gradient)
        for (name, leaf), gradient in zip(leaves.items(), found)
    }


class Watch:
    """Within its block, it notes the user's lines that autograd cannot follow.

    At a line in `rejoined`, a copy keeps its graph. At one in `copied`, a change in place is made
    to a copy. So a second run shows whether that line is the cause.
    """

    def __init__(
        self, is_on: bool = False, rejoined: Collection[Line] = (), copied: Collection[Line] = ()
    ) -> None:
        self._is_on, self._rejoined, self._copied = is_on, rejoined, copied
        self.cuts: list[Line] = []  # a tensor is copied without its graph
        self.exits: list[Line] = []  # its numbers leave PyTorch
        self.overwrites: list[Line] = []
        self.turns_gradients_off = self.has_reached_backward = False
        self._stack = ExitStack()

    def __enter__(self) -> None:
        if self._is_on:
            self._stack.enter_context(intercepting(self._operate))

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _operate(self, function: Any, args: Any, keywords: Any) -> Any:
        name, line = getattr(function, "__name__", ""), users_line()
        first: Any = args[0] if args else None
        self.has_reached_backward |= name == "grad" and line is None
        if line is None:
            return function(*args, **keywords)
        if name in EXITS and first.is_floating_point():
            _note(self.exits, line)
        if not (TORCH.owns(first) and first.requires_grad):
            return function(*args, **keywords)
        if not sys.modules["torch"].is_grad_enabled():
            self.turns_gradients_off = True
        if name in COPIES and line in self._rejoined:
            result = None if name == "detach_" else function(*args, **keywords)
            return first.clone() if result is None or TORCH.owns(result) else result
        if _is_in_place(name, keywords):
            _note(self.overwrites, line)
            if line in self._copied:
                return function(first.clone(), *args[1:], **keywords)
        result = function(*args, **keywords)
        if name in COPIES and TORCH.owns(result) and not result.requires_grad:
            _note(self.cuts, line)
        return result


def _is_in_place(name: str, keywords: Any) -> bool:
    is_operator = name == "__setitem__" or (name.startswith("__i") and name != "__invert__")
    is_method = name.endswith("_") and not name.endswith("__") and name != "detach_"
    return is_operator or is_method or bool(keywords.get("inplace"))


def _note(lines: list[Line], line: Line) -> None:
    if line not in lines:
        lines.append(line)
