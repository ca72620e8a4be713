"""Running PyTorch code as its author meant it, though on the CPU and in float64."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from math import prod
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..messages import Message

GPU = re.compile(r"(?:cuda|mps|xpu)(?::\d+)?")
KNOWN_AS = {"multi_head_attention_forward": "MultiheadAttention"}  # the layer that calls it
FUSED = "scaled_dot_product_attention"
HALVES = ("half", "bfloat16")  # each names a type, and the method that converts to it
FACTORIES = ("empty", "zeros", "ones", "full", "rand", "randn")
LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
ON_THE_CPU = Message("it names a GPU, and was run on the CPU")
WIDENED = Message("it names half precision, and was run in full precision")


@dataclass
class ReadyMadeCall:
    """One call to an attention that PyTorch supplies."""

    name: str
    is_causal: bool
    has_returned: bool = False


@dataclass
class Adapter:
    """It makes each call to PyTorch, and keeps what a report should tell of them."""

    widens: bool = True  # half precision, whose rounding would drown every check
    ready_made: list[ReadyMadeCall] = field(default_factory=list)
    notes: dict[Message, None] = field(default_factory=dict)  # on what it did otherwise, in order
    has_projected: bool = False  # a linear layer has taken its input

    def operate(self, function: Any, args: Any, keywords: Any) -> Any:
        name = getattr(function, "__name__", "")
        if name == "cuda":
            self.notes[ON_THE_CPU] = None
            return args[0]
        if name in HALVES and self.widens:
            return args[0].to(self._widened(getattr(sys.modules["torch"], name)))
        if name in ("to", "type"):
            args = [self._widened(self._on_cpu(arg)) for arg in args]
        if "dtype" in keywords:
            keywords = {**keywords, "dtype": self._widened(keywords["dtype"])}
        if "device" in keywords:
            keywords = {**keywords, "device": self._on_cpu(keywords["device"])}
        if name == "__deepcopy__" and not args[0].is_leaf:  # such as the weights of its last call
            return args[0].detach().clone()
        if "attention" in name:
            return self._attend(function, list(args), dict(keywords))
        result = function(*args, **keywords)
        self.has_projected |= name == "linear"
        return result

    def _on_cpu(self, device: Any) -> Any:
        is_gpu = isinstance(device, (str, sys.modules["torch"].device)) and GPU.fullmatch(
            str(device)
        )
        if not (is_gpu or type(device) is int):
            return device
        self.notes[ON_THE_CPU] = None
        return "cpu"

    def _widened(self, kind: Any) -> Any:
        torch = sys.modules["torch"]
        if not (self.widens and any(kind is getattr(torch, name) for name in HALVES)):
            return kind
        self.notes[WIDENED] = None
        return torch.get_default_dtype()

    def _attend(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        name = function.__name__
        if name == FUSED:
            # On the CPU it silently misreads a float32 mask beside float64 queries.
            query = args[0] if args else keywords["query"]
            args[3:4] = [_like(query, mask) for mask in args[3:4]]
            keywords = {k: _like(query, v) if k == "attn_mask" else v for k, v in keywords.items()}
        is_causal = keywords.get("is_causal", any(arg is True for arg in args[5:6]))
        self.ready_made.append(call := ReadyMadeCall(KNOWN_AS.get(name, name), bool(is_causal)))
        with _kernels_for_the_cpu():
            result = function(*args, **keywords)
        call.has_returned = True
        return _laid_out_like(query, result) if name == FUSED else result


@contextmanager
def _kernels_for_the_cpu() -> Iterator[None]:
    """Its author may have chosen one for a GPU. The fused one would hide steps from a recording."""
    switches = sys.modules["torch"].backends.cuda  # they hold for the CPU too
    dispatch = import_module("torch.utils._python_dispatch")
    is_recorded = dispatch._get_current_dispatch_mode() is not None
    with ExitStack() as undo:
        undo.callback(switches.enable_flash_sdp, switches.flash_sdp_enabled())
        undo.callback(switches.enable_math_sdp, switches.math_sdp_enabled())
        switches.enable_flash_sdp(not is_recorded)
        switches.enable_math_sdp(True)
        yield


def _laid_out_like(query: Any, result: Any) -> Any:
    """As a fused kernel leaves it, so that `transpose(1, 2).view(...)` works after any kernel."""
    if query.is_nested or result.shape != query.shape or query.is_contiguous():
        return result
    order = sorted(range(query.ndim - 1), key=query.stride, reverse=True)
    back = np.argsort(order).tolist()
    return result.permute(*order, -1).contiguous().permute(*back, -1)


def _like(query: Any, mask: Any) -> Any:
    is_added = hasattr(mask, "is_floating_point") and mask.is_floating_point()
    return mask.to(query.dtype) if is_added else mask


@contextmanager
def adapting(widens: bool = True) -> Iterator[Adapter]:
    """A block in which an adapter makes the calls, if PyTorch has been imported."""
    adapter, torch = Adapter(widens), sys.modules.get("torch")
    with ExitStack() as stack:
        if hasattr(torch, "nn"):
            stack.enter_context(intercepting(adapter.operate))
            stack.enter_context(as_plain_python(torch))
        yield adapter


def making_at_most(count: int) -> Any:
    """A block in which a new tensor of more numbers raises MemoryError at once."""

    def operate(function: Any, args: Any, keywords: Any) -> Any:
        if getattr(function, "__name__", "") in FACTORIES and args:
            sides = args[0] if isinstance(args[0], (tuple, list)) else args
            if prod(sides) > count:
                raise MemoryError
        return function(*args, **keywords)

    return intercepting(operate)


def intercepting(operate: Callable[[Any, Any, Any], Any]) -> Any:
    """A block in which `operate(function, args, keywords)` makes each call to PyTorch."""
    mode = _mode_class(sys.modules["torch"].overrides.TorchFunctionMode)()
    mode.operate = operate
    return mode


@cache
def _mode_class(base: type) -> type:
    class Mode(base):  # type: ignore[misc]
        def __torch_function__(
            self, function: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            return self.operate(function, args, kwargs or {})

    return Mode


class _Narrowed(SimpleNamespace):
    """What `finfo` tells of float64, but with the range of float32."""


@dataclass(frozen=True)  # FlexAttention hashes it
class _NarrowFinfo:
    """`mask.float() * finfo(x.dtype).min` would give NaN only because the judge's x is float64."""

    finfo: Any

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        facts, torch = self.finfo(*args, **keywords), sys.modules["torch"]
        if facts.max <= LARGEST_FLOAT32 or torch.get_default_dtype() != torch.float64:
            return facts
        own = {name: getattr(facts, name) for name in dir(facts) if not name.startswith("_")}
        return _Narrowed(**{**own, "min": -LARGEST_FLOAT32, "max": LARGEST_FLOAT32})

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, (self.finfo, _Narrowed))


@contextmanager
def as_plain_python(torch: Any) -> Iterator[None]:
    """Nothing is compiled, so that code can be read, filled and traced. No GPU is waited for."""
    stand_ins = [
        (torch, "compile", lambda model=None, **_: (lambda code: code) if model is None else model),
        (torch, "finfo", _NarrowFinfo(torch.finfo)),
        (torch.cuda, "synchronize", lambda *_, **__: None),
        (torch.cuda, "current_device", lambda: 0),
        (torch.cuda, "set_device", lambda *_, **__: None),
    ]
    with ExitStack() as undo:
        for holder, name, stand_in in stand_ins:
            undo.callback(setattr, holder, name, getattr(holder, name, None))
            setattr(holder, name, stand_in)
        yield
