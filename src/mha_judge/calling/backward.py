"""Calling a backward pass that is written by hand, and collecting the gradients that it gives."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from ..arrays import TORCH, numbers_of, shape_of
from ..arrays.autograd import gradients_of, tracked
from ..arrays.slots import slots, weight_slots
from ..attention.problem import Array
from ..signatures import signature_of
from ..source import names
from ..source.names import Role
from .arguments import Arguments

SAVED = "(?:.*cache|ctx|context|saved?.*|state|memo|tape|res(?:iduals?)?|intermediates?|aux|stash)"
STEP_SIZE = "lr|learningrate|alpha|eta"
NOT_GIVEN = object()


class Route(Enum):
    """How a backward pass is reached."""

    METHOD = auto()  # `layer.backward(grad)`, after the layer's call
    COMPANION = auto()  # `x_backward(grad, cache)`, after `x_forward`
    AUTOGRAD = auto()  # PyTorch calls it, in an `autograd.Function`
    ALONE = auto()  # the entry itself, which is given Q, K, V and dO


class Forward(NamedTuple):
    """A forward call, which a backward pass follows."""

    built: Any
    run: Callable[[], Any]
    given: Mapping[str, Any]  # its arguments, by name
    differentiable: Mapping[str, Any]  # those that hold the tokens and the weights
    output_in: Callable[[Any], Any]


class Left(NamedTuple):
    """The arrays that a backward pass gave, each by its place: `0`, `dW_q` or `grads.W_q`."""

    returned: dict[str, Array]
    on_the_object: dict[str, Array]
    unchanged: dict[str, Array] = {}  # a gradient of zeros may be among these


@dataclass(frozen=True)
class BackwardPass:
    route: Route
    name: str = ""  # of the method or function

    def function(self, built: Any) -> Any:
        if self.route is Route.METHOD:
            return getattr(built, self.name)
        return inspect.unwrap(built).__globals__[self.name]

    def after(self, forward: Forward, arguments: Arguments) -> Left:
        """What it gives, once the forward call has run."""
        if self.route is Route.AUTOGRAD:
            return _through_autograd(forward, arguments)
        result = forward.run()
        if self.route is Route.ALONE:
            return Left(dict(_arrays_in(result)), {})
        function, before = self.function(forward.built), _held(forward.built)
        given = _Giving(forward, result, arguments).to(function)
        bound = inspect.BoundArguments(signature_of(function), given)
        returned = function(*bound.args, **bound.kwargs)
        held = _held(forward.built)
        unchanged = {p: held[p] for p in held if p in before and np.array_equal(before[p], held[p])}
        changed = {place: held[place] for place in held if place not in unchanged}
        return Left(dict(_arrays_in(returned)), changed, unchanged)


def _through_autograd(forward: Forward, arguments: Arguments) -> Left:
    own = {slot.path: slot.value for slot in weight_slots(forward.built) if slot.is_trained}
    with tracked({**forward.differentiable, **own}) as leaves:
        output = forward.output_in(forward.run())
        if not TORCH.is_trained(output):
            return Left({}, {})
        return Left(gradients_of(output, arguments.upstream, leaves), {})


def _arrays_in(result: Any, place: str = "") -> Iterator[tuple[str, Array]]:
    if hasattr(result, "_asdict"):
        result = result._asdict()
    is_nested_numbers = isinstance(result, list) and not any(hasattr(v, "shape") for v in result)
    if isinstance(result, (tuple, list, dict)) and not (is_nested_numbers and shape_of(result)):
        for key, item in result.items() if isinstance(result, dict) else enumerate(result):
            yield from _arrays_in(item, f"{place}.{key}".lstrip("."))
    elif (numbers := numbers_of(result)) is not None and numbers.ndim:
        yield place or "0", numbers


def _held(built: Any) -> dict[str, Array]:
    found = {}
    for slot in slots(built):
        found[slot.path] = numbers_of(slot.value)
        found[f"{slot.path}.grad"] = numbers_of(TORCH.gradient_of(slot.value))
    return {place: numbers for place, numbers in found.items() if numbers is not None}


# ---- Its arguments


def unknown_parameters(function: Any, of_forward: list[str]) -> list[str]:
    """Those that it needs, and whose names say nothing. The first may be the gradient."""
    required = [p.name for p in _parameters(function) if p.default is p.empty]
    unknown = [name for name in required if not _is_known(name, of_forward)]
    has_gradient = any(names.backward_role(name) is Role.GRADIENT for name in required)
    return unknown if has_gradient else unknown[1:]


def _parameters(function: Any) -> list[inspect.Parameter]:
    parameters = signature_of(function).parameters.values()
    return [p for p in parameters if p.name != "self" and not str(p).startswith("*")]


def _is_known(name: str, of_forward: list[str]) -> bool:
    is_named = names.is_named(name, f"{SAVED}|{STEP_SIZE}") or names.backward_role(name)
    return bool(is_named) or _same_parameter(name, of_forward) is not None


def _same_parameter(name: str, of_forward: list[str]) -> str | None:
    """The forward's parameter of this name, or else of the same meaning."""
    alike = (other for other in of_forward if names.role(other) == names.role(name) is not None)
    return name if name in of_forward else next(alike, None)


class _Giving:
    """The arguments of a backward pass, from the forward's own and from what that returned."""

    def __init__(self, forward: Forward, result: Any, arguments: Arguments) -> None:
        self.given, self.arguments = forward.given, arguments
        self.output = forward.output_in(result)
        items = result if isinstance(result, (tuple, list)) and result is not self.output else []
        self.extras = [item for item in items if item is not self.output]
        self.whole = result if isinstance(result, dict) else tuple(self.extras)

    def to(self, function: Any) -> dict[str, Any]:
        parameters = _parameters(function)
        values = {parameter.name: self._by_name(parameter) for parameter in parameters}
        open_ = [p.name for p in parameters if values[p.name] is NOT_GIVEN and p.default is p.empty]
        spare = [item for item in self.extras if all(item is not v for v in values.values())]
        if not any(names.backward_role(name) is Role.GRADIENT for name in values):
            spare.insert(0, self.arguments.of_role(Role.GRADIENT))
        values.update({name: spare.pop(0) if spare else None for name in open_})
        return {name: value for name, value in values.items() if value is not NOT_GIVEN}

    def _by_name(self, parameter: inspect.Parameter) -> Any:
        name, role = parameter.name, names.backward_role(parameter.name)
        if role is Role.GRADIENT:
            return self.arguments.of_role(role)
        if names.is_named(name, SAVED) and (self.extras or isinstance(self.whole, dict)):
            return self._saved()
        if name in self.given:
            return self.given[name]
        if role is Role.RESULT:
            return self.output
        if role:
            return self._returned_as(self.arguments.of_role(role))
        if same := _same_parameter(name, list(self.given)):
            return self.given[same]
        return 0.0 if names.is_named(name, STEP_SIZE) else NOT_GIVEN

    def _saved(self) -> Any:
        """A container that the forward returned, or else all that it returned with the output."""
        containers = [item for item in self.extras if not hasattr(item, "shape")]
        if containers or len(self.extras) == 1:
            return (containers or self.extras)[-1]
        return self.whole

    def _returned_as(self, ours: Any) -> Any:
        """The forward's own array of as many numbers, or else the judge's."""
        size = np.prod(shape_of(ours))
        own = (item for item in self.extras if hasattr(item, "shape"))
        return next((item for item in own if np.prod(shape_of(item)) == size), ours)
