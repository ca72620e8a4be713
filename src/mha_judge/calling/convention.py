"""One way to call a function, class or instance: what each parameter gets, and in which layout."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, fields, is_dataclass, replace
from enum import Enum, auto
from functools import cached_property, lru_cache, partial
from operator import itemgetter
from types import MethodType
from typing import Any

import numpy as np

from ..arrays import LISTS, TORCH, numbers_of, numbers_returned, shape_of
from ..arrays.library import Library
from ..arrays.slots import slots
from ..attention import forward
from ..attention.backward import Backward
from ..attention.problem import NAMES, Problem
from ..attention.recipes import ORDINARY
from ..messages import Message, Text
from ..overlay import untraced
from ..signatures import signature_of
from ..source import names
from ..source.names import FIRST_INPUTS, Role, Weight
from ..source.neighbours import neighbour_scopes
from ..variants.backward import Passed
from ..variants.cache import SETS_IT_UP, Advanced, Cache, Stepped, is_a_cache
from ..variants.parameters import OMITTED, Built, Parameter, Site, Supplier, Suppliers
from ..variants.switches import OtherLayout
from . import gradients, rotation
from .arguments import Arguments
from .backward import BackwardPass, Forward
from .call import Answer, Binding, read_matrix
from .form import Form
from .layouts import BATCH_FIRST, OTHER_ORDER, SINGLE, WeightLayout
from .supplies import Supplies, are_the_statements, is_differentiable
from .wiring import Wiring

RESET = "(?:reset|clear|empty)_?(?:kv_?)?(?:cache)?"
ROOM = (Role.BATCH_SIZE, Role.MAX_LENGTH)
Given = dict[Parameter, Any]


class Origin(Enum):
    """Where the thing that attends comes from."""

    FUNCTION = auto()
    CLASS = auto()  # it is built anew for each problem
    INSTANCE = auto()  # it is copied for each problem
    FACTORY = auto()  # a function of no arguments returns the instance

    @property
    def is_built(self) -> bool:
        return self in (Origin.INSTANCE, Origin.FACTORY)


class Results(list[Any]):
    """The results of several calls on one sequence."""


@dataclass(frozen=True)
class Convention(Binding):
    """The binding of every form but the statement's."""

    supplies: Supplies
    origin: Origin
    method: str | None
    library: Library
    layout: str  # a key of LAYOUTS
    weights: WeightLayout = WeightLayout()
    merges: bool = False  # it takes the heads on an axis, and returns them side by side
    wiring: Wiring = field(default_factory=Wiring)
    output_at: Any = None  # the place of O within a tuple or a dict
    form: Form = field(default_factory=Form)
    backward: BackwardPass | None = None
    is_rotation: bool = False  # it only turns Q and K

    def supplying(self, suppliers: Suppliers) -> Convention:
        return replace(self, supplies={**self.supplies, **suppliers})

    def with_form(self, **changes: Any) -> Convention:
        return replace(self, form=replace(self.form, **changes))

    def unwired(self) -> Convention:
        return replace(self, wiring=Wiring(draws=self.wiring.draws))

    # ---- What it takes

    def takes(self, *roles: Role) -> bool:
        return any(supply in roles for supply in self.supplies.values())

    def parameters_for(self, role: Role) -> list[Parameter]:
        return [parameter for parameter, supply in self.supplies.items() if supply is role]

    @cached_property
    def own_names(self) -> dict[str, Text]:
        """Its names for the statement's weights, which are parameters or its own layers."""
        found: dict[str, Text] = {}
        for parameter, weight in self.supplies.items():
            if isinstance(weight, Weight):
                is_fused = len(weight.parts) > 1
                found.update({n: n if is_fused else parameter.name for n in weight.arguments})
        return {**found, **self.wiring.own_names()}

    @property
    def is_projected(self) -> bool:
        has_weights = "W_Q" in self.own_names or self.has_unset_weights
        return self.is_rotation or (self.takes(Role.KEYS) and not has_weights)

    @property
    def has_unset_weights(self) -> bool:  # type: ignore[override]
        return bool(self.wiring.unknown)

    @property
    def misfit(self) -> str:  # type: ignore[override]
        return self.wiring.misfit

    @property
    def implies_heads(self) -> bool:
        """Whether the shapes of its arguments tell it the number of heads."""
        return "h" in self.layout or self.weights.is_by_head

    @property
    def lacks(self) -> list[str]:
        """The arguments of the statement that it does without."""
        has = set(NAMES) - {"h"} if self.has_unset_weights else set(self.own_names)
        if self.is_projected:  # the judge makes Q, K and V, with the case's own weights
            has.update(f"{kind}_{part}" for kind in "Wb" for part in "QKV")
        has_own_heads = self.form.sizes and self.form.sizes.h > 1
        if self.takes(Role.HEADS) or self.implies_heads or has_own_heads:
            has.add("h")
        return [name for name in NAMES if name != "X" and name not in has]

    @property
    def is_statements(self) -> bool:
        return are_the_statements(self.supplies)

    @property
    def input_gradients(self) -> tuple[str, ...]:
        return tuple(gradients.inputs_of(self._for(ORDINARY)))

    # ---- The steps of a call

    @contextmanager
    def setting(self, scope: dict[str, Any], problem: Problem) -> Iterator[None]:
        with ExitStack() as undo:
            for parameter, supply in self.supplies.items():
                if parameter.site is Site.GLOBAL and not isinstance(supply, Supplier):
                    value = self._for(problem).value(parameter, supply)
                    _set_global(parameter.name, value, scope, undo)
            undo.enter_context(self.library.computing(problem.float32))
            yield

    def arguments(self, problem: Problem) -> Given:
        arguments, given = self._for(problem), {}
        for parameter, supply in self.supplies.items():
            if parameter.site in (Site.CONSTRUCTOR, Site.CALL):
                given[parameter] = arguments.value(parameter, supply)
        return {parameter: value for parameter, value in given.items() if value is not OMITTED}

    def build(self, entry: Any, problem: Problem, arguments: Given) -> Any:
        """The function, or an instance of its own."""
        if self.origin is Origin.FUNCTION:
            return TORCH.applied(entry) if TORCH.is_function_class(entry) else entry
        if self.origin is Origin.CLASS:
            made = self._made(Site.CONSTRUCTOR, arguments, problem)
            instance = _bound(entry, Site.CONSTRUCTOR, made)()
        else:
            instance = deepcopy(instance_of(entry() if self.origin is Origin.FACTORY else entry))
        for part in (instance, *getattr(instance, "__dict__", {}).values()):
            if TORCH.is_set_up(part):
                if self.origin.is_built:
                    TORCH.to_cpu(part)
                TORCH.prepare(part, problem.is_training, problem.d_model)
        return instance

    def bind(self, built: Any, problem: Problem, arguments: Given) -> Callable[[], Any]:
        if self.is_rotation:
            return partial(self._each_turned, built, problem)
        function = self._forward(built, problem, arguments)
        if not (self.backward and problem.has(Backward)):
            return function
        return partial(self._and_backward, self.backward, built, function, problem, arguments)

    def _each_turned(self, built: Any, problem: Problem) -> Results:
        return Results(self._turned(built, call) for call in problem.calls() or [problem])

    def _turned(self, built: Any, problem: Problem) -> rotation.Turned:
        """Q and K after one call or, if it takes one at a time, after a call for each."""
        calls = [self.arguments(problem)]
        if not self.takes(Role.KEYS):
            [tokens, *_] = [p for p, supply in self.supplies.items() if supply in FIRST_INPUTS]
            keys = self._for(problem).value(tokens, Role.KEYS)
            calls.append({**self.arguments(problem), tokens: keys})
        made = (self._made(Site.CALL, given, problem) for given in calls)
        return rotation.turned(
            [_bound(self._function(built), Site.CALL, given)() for given in made]
        )

    def _and_backward(
        self, backward: BackwardPass, built: Any, run: Any, problem: Problem, arguments: Given
    ) -> Passed:
        given = {parameter.name: value for parameter, value in arguments.items()}
        arrays = {p.name: given[p.name] for p in arguments if is_differentiable(self.supplies[p])}
        call = Forward(built, run, given, arrays, partial(self.output_in, problem=problem))
        left = backward.after(call, self._for(problem))
        with untraced():
            return gradients.passed(left, built, self._for(problem), self.wiring)

    def _forward(self, built: Any, problem: Problem, arguments: Given) -> Callable[[], Any]:
        has_output_layer = self.wiring.load(built, problem)
        if calls := [(call, self.arguments(call)) for call in problem.calls()]:
            return partial(_then, partial(self._in_turn, built, calls), Results)
        if any(isinstance(value, Built) for value in arguments.values()):
            call = partial(self._in_turn, built, [(problem, arguments)])
            return partial(_then, call, itemgetter(0))
        function = _bound(self._function(built), Site.CALL, arguments)
        if outputs := self.parameters_for(Role.OUT):
            return partial(_then, function, lambda _: arguments[outputs[0]])
        if not has_output_layer:  # some modules leave it out when h = 1
            return partial(_then, function, lambda O: self._with_output_layer(O, problem))
        return function

    def answer(self, result: Any, problem: Problem) -> Answer:
        if isinstance(result, Passed):
            return gradients.answer_of(result, problem)
        if self.is_rotation:
            calls = map(self._for, problem.calls() or [problem])
            own = list(zip(result, calls))[-len({call.span.start for call in problem.calls()}) :]
            return rotation.attended(own, problem)
        if isinstance(result, Results):
            return _stacked(list(map(self.answer, result, problem.calls()[-len(result) :])))
        result, arguments = self.output_in(result, problem), self._for(problem)
        rows = problem.X[problem.span].shape
        if not (shape := shape_of(result)):  # no array at all: that has words of its own
            return read_matrix(result, *rows)
        numbers, layout = numbers_returned(result), arguments.output_layout
        has_the_rows = shape[:-1] == arguments.output_shape[:-1] and layout.endswith("d_model)")
        if self.wiring.draws and has_the_rows and numbers is not None:  # its width is its own
            batch = numbers.swapaxes(0, 1) if layout.startswith("(T, B") else numbers
            return Answer(batch[problem.batch_index or 0] if "B" in layout else numbers)
        if shape != arguments.output_shape or numbers is None:
            fault = Message("wrong shape: returned {shape}; expected {layout} = {wanted}")
            return Answer(
                fault=fault.filled(shape=shape, layout=layout, wanted=arguments.output_shape)
            )
        sequence = arguments.own_sequence(numbers, layout)
        return Answer(self.wiring.in_usual_order(sequence.reshape(rows), problem))

    def place_of_output(self, result: Any, problem: Problem) -> Any:
        """Where a tuple or dict holds the output: the first item of the right shape. Or None."""
        wanted, result = self._for(problem).output_shape, _as_fields(result)
        if isinstance(result, Results):
            return None
        if isinstance(result, dict):
            return next((key for key in result if shape_of(result[key]) == wanted), None)
        is_list_of_results = isinstance(result, list) and self.library is not LISTS
        if isinstance(result, tuple) or (is_list_of_results and shape_of(result) != wanted):
            return next((i for i, item in enumerate(result) if shape_of(item) == wanted), None)
        return None

    def _for(self, problem: Problem) -> Arguments:
        layout = OTHER_ORDER[self.layout] if problem.has(OtherLayout) else self.layout
        merged = BATCH_FIRST if "B" in layout else SINGLE
        layouts = layout, merged if self.merges else layout, self.weights
        return Arguments(problem, self.supplies, self.library, *layouts, self.is_projected)

    def _function(self, built: Any) -> Any:
        return getattr(built, self.method) if self.method else built

    def _in_turn(self, built: Any, calls: list[tuple[Problem, Given]]) -> list[Any]:
        """The results for the last sequence. Each call gets what the one before it left."""
        results: list[Any] = []
        given: Given = {}
        if calls[0][0].has(Stepped):
            self._set_up_its_cache(built, calls[0][0])
        for problem, fresh in calls:
            if problem.span.start:
                for p, supplier in self.supplies.items():
                    if isinstance(supplier, Supplier):
                        fresh[p] = supplier.carried(
                            results[-1], given.get(p), fresh.get(p, OMITTED)
                        )
            elif results:  # another sequence begins
                results = []
                if name := reset_method(built):
                    getattr(built, name)()
            given = self._made(Site.CALL, fresh, problem)
            results.append(_as_fields(_bound(self._function(built), Site.CALL, given)()))
            for p, supplier in self.supplies.items():
                if isinstance(supplier, Advanced) and p in given:
                    supplier.advance(given[p], len(problem.positions))
        return results

    def _set_up_its_cache(self, built: Any, problem: Problem) -> None:
        is_passed = any(map(is_a_cache, self.supplies.values()))
        if name := None if is_passed else set_up_method(built):
            method, size = getattr(built, name), self._for(problem).for_helper
            method(**{needed: size(needed) for needed in _needs(method)})
        for slot in slots(built):  # it may be made for float32
            if name or re.search(Cache.suggested_by, slot.path):
                TORCH.to_float_type(slot.value)

    def _made(self, site: Site, given: Given, problem: Problem) -> Given:
        """The arguments for a site, once the objects among them are built."""
        made = {p: value for p, value in given.items() if p.site is site and value is not OMITTED}
        for parameter, value in made.items():
            if isinstance(value, Built):
                size = partial(self._for(problem).for_helper, share=value.share)
                sizes = {name: size(name) for name in _needs(value.kind)}
                made[parameter] = value.kind(**sizes)
        return made

    def output_in(self, result: Any, problem: Problem) -> Any:
        result = _as_fields(result)
        is_known = self.output_at is not None and isinstance(result, (tuple, list, dict))
        place = self.output_at if is_known else self.place_of_output(result, problem)
        if place is None:
            return result[0] if isinstance(result, tuple) and result else result
        return result[place]

    def _with_output_layer(self, result: Any, problem: Problem) -> Any:
        H = numbers_of(self.output_in(result, problem))
        return result if H is None else forward.output(H, forward.read(problem))


def reset_method(thing: Any) -> str | None:
    return next((name for name in dir(thing) if re.fullmatch(RESET, name)), None)


def set_up_method(thing: Any) -> str | None:
    """One such as `setup_cache`, if it asks only for its room and its type, which are known."""
    for name in (name for name in dir(thing) if re.fullmatch(SETS_IT_UP, name)):
        if inspect.isroutine(method := getattr(thing, name)):
            others = (n for n in _needs(method) if not names.is_named(n, "self|device|dtype"))
            return name if all(names.role(n) in ROOM for n in others) else None
    return None


def instance_of(thing: Any) -> Any:
    """The object behind a bound method, or behind the wrapper that `torch.compile` makes."""
    return TORCH.uncompiled(thing.__self__ if inspect.ismethod(thing) else thing)


def _set_global(name: str, value: Any, scope: dict[str, Any], undo: ExitStack) -> None:
    for variables in (scope, *neighbour_scopes(scope)):
        if name in variables:
            undo.callback(variables.__setitem__, name, variables[name])
            variables[name] = value


def _as_fields(result: Any) -> Any:
    """The result, with a dataclass or another plain record as the dict of its fields."""
    if is_dataclass(result) and not isinstance(result, (dict, type)):
        return {each.name: getattr(result, each.name) for each in fields(result)}
    is_a_record = type(result).__bases__ == (object,) and not hasattr(result, "shape")
    return vars(result) if is_a_record and getattr(result, "__dict__", None) else result


def _needs(maker: Any) -> list[str]:
    """Its parameters that have no default, or one whose room may be too large or too small."""
    named = [p for p in signature_of(maker).parameters.values() if not str(p).startswith("*")]
    room = [p for p in named if type(p.default) is int and names.role(p.name) in ROOM]
    return [p.name for p in named if p.default is p.empty or p in room]


def _then(call: Callable[[], Any], finish: Callable[[Any], Any]) -> Any:
    """A closure would do, but a crash's traceback would keep it, and with it the whole layer."""
    return finish(call())


def _bound(function: Any, site: Site, arguments: Given) -> Callable[[], Any]:
    """The function with the arguments for this site: by position, where it allows that."""
    given = {p.name: value for p, value in arguments.items() if p.site is site}
    if not given:
        return function
    if inspect.ismethod(function) and inspect.isfunction(function.__func__):
        # each new layer has a new method, but the same function
        signature = _signature_of_method(function.__func__)
    else:
        signature = signature_of(function)
    bound = inspect.BoundArguments(signature, given)
    unlisted = {name: value for name, value in given.items() if name not in signature.parameters}
    return partial(function, *bound.args, **bound.kwargs, **unlisted)


@lru_cache(maxsize=8)
def _signature_of_method(function: Any) -> inspect.Signature:
    return signature_of(MethodType(function, object()))


def _stacked(answers: list[Answer]) -> Answer:
    """The rows of several calls as one answer, or else the first fault."""
    outputs = []
    for answer in answers:
        if answer.output is None:
            return answer._replace(shape=None)
        outputs.append(answer.output)
    return Answer(np.vstack(outputs))
