"""Recording the operations that PyTorch runs for one call, below `matmul` and `einsum`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import Any

from ..attention.problem import Array
from ..origins import Line, users_line
from . import TORCH

PRODUCTS = ("mm", "bmm", "addmm", "baddbmm")
MOST_NUMBERS = 200_000  # in a value that is kept
Change = Callable[[Array, Array], Array]  # the result that a product gets, from its two operands


@dataclass(eq=False)
class Value:
    """A tensor, at one moment."""

    shape: tuple[int, ...]
    maker: Operation | None = None
    is_data: bool = False  # it comes from the tokens
    is_learned: bool = False  # it comes from weights alone
    name: str = ""  # of an input or a weight
    numbers: Array | None = None


@dataclass(eq=False)
class Operation:
    name: str
    line: Line | None
    inputs: list[Value]
    scalar: float | None = None  # the one number that it multiplies or divides by
    outputs: list[Value] = field(default_factory=list)


@dataclass(eq=False)
class Product:
    """(batch, m, k) times (batch, k, n). An operand that is a weight has no numbers here."""

    operation: Operation
    left: Value
    right: Value
    factor: float = 1.0  # as `baddbmm` has one


class Recording:
    """`changes` replace the results of products, which go by their place among the products."""

    def __init__(self, changes: Mapping[int, Change], keeps_all: bool) -> None:
        self._changes, self._keeps_all = changes, keeps_all
        self.operations: list[Operation] = []
        self.products: list[Product] = []
        self._values: dict[int, tuple[Any, Value]] = {}  # the tensor keeps its id from reuse

    @contextmanager
    def of(self, inputs: Mapping[str, Any], weights: Mapping[str, Any]) -> Iterator[None]:
        for name, tensor in inputs.items():
            self._note(tensor, Value(tuple(tensor.shape), is_data=True, name=name))
        for name, tensor in weights.items():
            self._note(tensor, Value(tuple(tensor.shape), is_learned=True, name=name))
        self._mode = _mode_class()()
        self._mode.operate = self._operate
        try:
            with self._mode:
                yield
        finally:
            del self._mode  # the cycle would keep each run's layer alive

    def _note(self, tensor: Any, value: Value) -> None:
        self._values[id(tensor)] = tensor, value

    def value_of(self, tensor: Any) -> Value:
        known = self._values.get(id(tensor))
        return known[1] if known else Value(tuple(tensor.shape))

    def _operate(self, function: Any, args: Any, keywords: Any) -> Any:
        if not hasattr(function, "overloadpacket"):  # FlexAttention, whose plain form has steps
            with self._mode:
                plain = sys.modules["torch"].DispatchKey.CompositeExplicitAutograd
                return function.py_kernels[plain](*args, **keywords)
        # Within that form, and in inference mode, operations come whole.
        is_whole = function.overloadpacket.__name__ in ("matmul", "to")
        if is_whole or sys.modules["torch"].is_inference_mode_enabled():
            with self._mode:
                if (result := function.decompose(*args, **keywords)) is not NotImplemented:
                    return result
        name, tensors = function.overloadpacket.__name__, tensors_in(args)
        operation = Operation(name.strip("_"), users_line(), list(map(self.value_of, tensors)))
        if operation.name in ("mul", "div"):
            operation.scalar = self._scalar(args)
        self.operations.append(operation)
        if name in PRODUCTS:
            result = self._multiplied(operation, function, args, keywords)
        else:
            result = function(*args, **keywords)
        lends_a_type = name.startswith("new_") or name.endswith("_like")
        sources = [] if lends_a_type else operation.inputs
        is_data = any(value.is_data for value in sources)
        is_learned = not is_data and any(value.is_learned for value in sources)
        for tensor in tensors_in([result]):
            value = Value(tuple(tensor.shape), operation, is_data, is_learned)
            value.numbers = _numbers(tensor) if self._keeps_all and not is_learned else None
            operation.outputs.append(value)
            self._note(tensor, value)
            if name.endswith("_") and tensor._base is not None:  # it wrote into part of another
                self._note(tensor._base, Value(tuple(tensor._base.shape), operation, is_data))
        return result

    def _scalar(self, args: Sequence[Any]) -> float | None:
        for arg in args[:2]:
            if isinstance(arg, (int, float)):
                return float(arg)
            is_one_number = TORCH.owns(arg) and arg.numel() == 1 and not arg.is_complex()
            if is_one_number and not (self.value_of(arg).is_data or self.value_of(arg).is_learned):
                return float(arg)
        return None

    def _multiplied(self, operation: Operation, function: Any, args: Any, keywords: Any) -> Any:
        *added, left, right = args
        operands = []
        for tensor, value in zip((left, right), operation.inputs[-2:]):
            numbers = None if value.is_learned else _numbers(tensor)
            stacked = None if numbers is None else numbers.reshape(-1, *numbers.shape[-2:])
            operands.append(Value(**{**vars(value), "numbers": stacked}))
        change, factor = self._changes.get(len(self.products)), keywords.get("alpha", 1.0)
        self.products.append(Product(operation, operands[0], operands[1], factor))
        result = function(*args, **keywords)
        if not change or operands[0].numbers is None or operands[1].numbers is None:
            return result
        changed = TORCH.converted(factor * change(operands[0].numbers, operands[1].numbers))
        changed = changed.reshape(result.shape).to(result.dtype)
        beta = keywords.get("beta", 1)
        return changed + beta * added[0] if added and beta else changed


def tensors_in(values: Sequence[Any]) -> list[Any]:
    found = []
    for value in values:
        found += (
            tensors_in(value) if isinstance(value, (list, tuple)) else [value] * TORCH.owns(value)
        )
    return found


def _numbers(tensor: Any) -> Array | None:
    return TORCH.numbers(tensor) if tensor.numel() <= MOST_NUMBERS else None


@cache
def _mode_class() -> type:
    class Mode(import_module("torch.utils._python_dispatch").TorchDispatchMode):  # type: ignore[misc]
        supports_higher_order_operators = True

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # or PyTorch would import its compiler, which takes seconds

        def __torch_dispatch__(
            self, function: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            return self.operate(function, args, kwargs or {})

    return Mode
