"""One way to call a function, class or instance: what each parameter gets, and in which layout."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property, partial
from importlib import import_module
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..attention import forward
from ..attention.problem import NAMES, Array, Problem
from ..messages import Message, Text
from ..source import names
from ..source.names import INPUTS, Role, Weight
from ..variants.variant import OMITTED, Built, Parameter, Site, Use
from . import signature
from .call import Answer, Binding, numbers_of, read_matrix
from .form import Form
from .guards import neighbour_scopes
from .layers import SPARE_LENGTH, Wiring
from .signature import Origin, Reading, Way

# Layouts of the tokens, as einsum letters: b(atch), t(oken), h(ead), k (within a head).
BY_HEAD, BATCH_FIRST, SINGLE = "(B, h, T, d_k)", "(B, T, d_model)", "(T, d_model)"
SEQUENCE_FIRST, IMAGE = "(T, B, d_model)", "(B, d_model, H, W)"
LAYOUTS = {
    BY_HEAD: "b h t k",
    BATCH_FIRST: "b t hk",
    SINGLE: "t hk",
    SEQUENCE_FIRST: "t b hk",
    "(B, T, h, d_k)": "b t h k",
    "(d_model, T)": "hk t",
    "(B, d_model, T)": "b hk t",
    IMAGE: "b hk t 1",
}
RESET = "(?:reset|clear|empty)_?(?:kv_?)?(?:cache)?"
SOURCES = {Role.KEYS: 1, Role.KEYS_AND_VALUES: 1, Role.VALUES: 2}  # places in Problem.tokens()


class WeightLayout(NamedTuple):
    """Of weights that come as arguments. m is the model's axis."""

    inner: str = "m hk"  # of W_Q, W_K and W_V
    outer: str = "hk m"  # of W_O
    fact: Text = ""

    @property
    def is_by_head(self) -> bool:
        return "hk" not in self.inner


WEIGHT_LAYOUTS = [
    WeightLayout(),
    WeightLayout("hk m", "m hk", Message("weights as (out, in)")),
    WeightLayout("h m k", "hk m", Message("weights as (h, d_model, d_k)")),
    WeightLayout(
        "h m k", "h k m", Message("weights as (h, d_model, d_k), W_O as (h, d_k, d_model)")
    ),
    WeightLayout("m h k", "hk m", Message("weights as (d_model, h, d_k)")),
    WeightLayout(
        "m h k", "h k m", Message("weights as (d_model, h, d_k), W_O as (h, d_k, d_model)")
    ),
]


class Container(Enum):
    LISTS = auto()
    ARRAYS = auto()
    TENSORS = auto()


class Turns(list[Any]):
    """The results of several calls on one sequence."""


class UnknownSetting(AttributeError):
    """The submission asked its configuration for a field that the judge has no value for."""


@dataclass(frozen=True)
class Convention(Binding):
    """The binding of every form but the statement's."""

    reading: Reading
    origin: Origin
    method: str | None
    container: Container
    layout: str  # a key of LAYOUTS
    weights: WeightLayout = WeightLayout()
    merges: bool = False  # it takes the heads on an axis, and returns them side by side
    wiring: Wiring = field(default_factory=Wiring)
    pick: Any = None  # the place of O within a tuple or a dict
    form: Form = field(default_factory=Form)

    # ---- what it takes

    def takes(self, *roles: Role) -> bool:
        return any(way in roles for way in self.reading.values())

    @cached_property
    def own_names(self) -> dict[str, Text]:
        """Its names for the statement's weights, which are parameters or its own layers."""
        given = [(p, way) for p, way in self.reading.items() if isinstance(way, Weight)]
        names: dict[str, Text] = {
            n: n if w.parts[1:] else p.name for p, w in given for n in w.arguments
        }
        return {**names, **self.wiring.own_names()}

    @property
    def is_projected(self) -> bool:
        return "W_Q" not in self.own_names and self.takes(Role.KEYS) and not self.is_blind

    @property
    def is_blind(self) -> bool:  # type: ignore[override]
        return bool(self.wiring.unknown)

    @property
    def implies_heads(self) -> bool:
        """Whether the shapes of its arguments tell it the number of heads."""
        return "h" in self.layout or self.weights.is_by_head

    @property
    def lacks(self) -> list[str]:
        """The arguments of the statement that it does without."""
        has = set(NAMES) - {"h"} if self.is_blind else set(self.own_names)
        if self.is_projected:  # the judge makes Q, K and V, with the case's own weights
            has.update(NAMES[:7])
        if self.takes(Role.HEADS) or self.implies_heads or (self.form.sizes or (0, 1))[1] > 1:
            has.add("h")
        return [name for name in NAMES[1:] if name not in has]

    @property
    def is_statements(self) -> bool:
        return signature.is_statements(self.reading)

    # ---- the steps of a call

    @contextmanager
    def setting(self, scope: dict[str, Any], problem: Problem) -> Iterator[None]:
        with ExitStack() as undo:
            for p, way in self.reading.items():
                is_set = p.site is Site.GLOBAL and not isinstance(way, Use)
                for one in [scope, *neighbour_scopes(scope)] if is_set else []:
                    if p.name in one:
                        undo.callback(one.__setitem__, p.name, one[p.name])
                        one[p.name] = self._value(p, way, problem)
            if self.container is Container.TENSORS:
                torch = import_module("torch")
                undo.callback(torch.set_default_dtype, torch.get_default_dtype())
                torch.set_default_dtype(torch.float32 if problem.float32 else torch.float64)
                undo.enter_context(torch.no_grad())
                if fused := getattr(torch.backends, "mha", None):  # its short cut skips checks
                    undo.callback(fused.set_fastpath_enabled, fused.get_fastpath_enabled())
                    fused.set_fastpath_enabled(False)
            yield

    def arguments(self, problem: Problem) -> dict[Parameter, Any]:
        passed = (p for p in self.reading if p.site in (Site.CONSTRUCTOR, Site.CALL))
        given = {p: self._value(p, self.reading[p], problem) for p in passed}
        return {p: value for p, value in given.items() if value is not OMITTED}

    def build(self, entry: Any, problem: Problem, arguments: dict[Parameter, Any]) -> Any:
        """The function, or an instance of its own."""
        if self.origin is Origin.FUNCTION:
            return entry
        if self.origin is Origin.CLASS:
            made = self._made(Site.CONSTRUCTOR, arguments, problem)
            instance = _bound(entry, Site.CONSTRUCTOR, made)()
        else:
            instance = deepcopy(instance_of(entry() if self.origin is Origin.FACTORY else entry))
        for part in (instance, *getattr(instance, "__dict__", {}).values()):
            if hasattr(part, "_parameters"):
                if self.origin is not Origin.CLASS:
                    part.to("cpu", import_module("torch").get_default_dtype())
                for layer in part.train(problem.is_training).modules():
                    if getattr(layer, "in_features", None) == 0:  # lazy: a call makes its weights
                        layer(self._converted(np.zeros((1, problem.d_model))))
        return instance

    def bind(
        self, built: Any, problem: Problem, arguments: dict[Parameter, Any]
    ) -> Callable[[], Any]:
        is_whole = self.wiring.load(built, problem)
        if calls := [(call, self.arguments(call)) for call in problem.calls()]:
            return lambda: Turns(self._in_turn(built, calls))
        if any(isinstance(value, Built) for value in arguments.values()):
            return lambda: self._in_turn(built, [(problem, arguments)])[0]
        function = _bound(self._function(built), Site.CALL, arguments)
        buffers = [arguments[p] for p, way in self.reading.items() if way is Role.OUT]

        def finished() -> Any:
            result = function()
            if buffers:
                return buffers[0]
            H = numbers_of(self._picked(result, problem))
            return result if H is None else forward.output(H, forward.read(problem))

        # Some modules leave out the output layer when h = 1.
        return finished if buffers or not is_whole else function

    def _function(self, built: Any) -> Any:
        return getattr(built, self.method) if self.method else built

    def _in_turn(self, built: Any, calls: list[tuple[Problem, dict[Parameter, Any]]]) -> list[Any]:
        """The results for the last sequence. Each call gets what the one before it left."""
        results: list[Any] = []
        given: dict[Parameter, Any] = {}
        for problem, fresh in calls:
            if problem.span.start:
                uses = {p: way for p, way in self.reading.items() if isinstance(way, Use)}
                for p, use in uses.items():
                    fresh[p] = use.carried(results[-1], given.get(p), fresh.get(p, OMITTED))
            elif results:
                results = []
                if name := reset_method(built):
                    getattr(built, name)()
            given = self._made(Site.CALL, fresh, problem)
            results.append(_bound(self._function(built), Site.CALL, given)())
        return results

    def _made(self, site: Site, given: dict[Parameter, Any], problem: Problem) -> Any:
        """The arguments for a site, once the objects among them are built."""
        made = {p: value for p, value in given.items() if p.site is site and value is not OMITTED}
        for p, value in made.items():
            if isinstance(value, Built):
                own = inspect.signature(value.kind).parameters.values()
                needed = [q.name for q in own if q.default is q.empty and "*" not in str(q)]
                made[p] = value.kind(**{n: self._helper_setting(problem, n) for n in needed})
        return made

    def _helper_setting(self, problem: Problem, name: str) -> Any:
        """A cache or a rotation is made for the keys' heads, whatever it calls their sizes."""
        if names.role(name) is Role.HEADS:
            return problem.key_heads
        return problem.d_k if names.role(name) is Role.WIDTH else self._setting(problem, name)

    def answer(self, result: Any, problem: Problem) -> Answer:
        if isinstance(result, Turns):
            calls = problem.calls()[-len(result) :]
            answers = list(map(self.answer, result, calls))
            outputs = [one.output for one in answers if one.output is not None]
            faulty = (one._replace(shape=None) for one in answers if one.output is None)
            return next(faulty, None) or Answer(np.vstack(outputs))
        result, wanted = self._picked(result, problem), self._output_shape(problem)
        rows = problem.X[problem.span].shape
        if not (shape := _shape(result)):  # no array at all, which is put into words like any other
            return read_matrix(result, *rows)
        numbers, layout = _numbers(result), BATCH_FIRST if self.merges else self.layout
        if shape != wanted or numbers is None:
            fault = Message("wrong shape: returned {shape}; expected {layout} = {wanted}")
            return Answer(fault=fault.filled(shape=shape, layout=layout, wanted=wanted))
        letters, sizes = LAYOUTS[layout].replace(" ", "").rstrip("1"), self._sizes(problem)
        whole = numbers.reshape([sizes[letter] for letter in letters])
        if "b" not in letters:
            return Answer(np.einsum(f"{letters}->thk", whole).reshape(rows))
        sequence = np.einsum(f"{letters}->bthk", whole)[problem.batch_index or 0]
        return Answer(sequence.reshape(rows))

    def place_of_output(self, result: Any, problem: Problem) -> Any:
        """Where a tuple or dict holds the output: the first item of the right shape."""
        wanted = self._output_shape(problem)
        if isinstance(result, Turns):
            return None
        if isinstance(result, dict):
            return next((key for key in result if _shape(result[key]) == wanted), None)
        is_list_of_results = isinstance(result, list) and self.container is not Container.LISTS
        if isinstance(result, tuple) or (is_list_of_results and _shape(result) != wanted):
            return next((i for i, item in enumerate(result) if _shape(item) == wanted), None)
        return None

    def _picked(self, result: Any, problem: Problem) -> Any:
        is_known = self.pick is not None and isinstance(result, (tuple, list, dict))
        place = self.pick if is_known else self.place_of_output(result, problem)
        if place is None:
            return result[0] if isinstance(result, tuple) and result else result
        return result[place]

    # ---- the values

    def _batch(self, problem: Problem) -> list[Problem]:
        return problem.batch() if "B" in self.layout else [problem]

    def _sizes(self, p: Problem) -> dict[str, int]:
        T = len(p.positions)
        return {"b": len(self._batch(p)), "t": T, "h": p.h, "k": p.d_k, "hk": p.d_model, "1": 1}

    def _output_shape(self, problem: Problem) -> tuple[int, ...]:
        axes = LAYOUTS[BATCH_FIRST if self.merges else self.layout].split()
        return tuple(map(self._sizes(problem).__getitem__, axes))

    def _value(self, p: Parameter, way: Way, problem: Problem) -> Any:
        if isinstance(way, Use):
            return self._in_own_kind(way.value(problem))
        if isinstance(way, Weight):
            return self._converted(self._weight(way, problem))
        if way in INPUTS:
            is_same = problem.is_self_attention and not self.is_projected
            if way in SOURCES and is_same and not p.required:
                return OMITTED
            return self._converted(self._tokens(problem, SOURCES.get(way, 0)))
        if way is Role.OUT:
            return self._converted(np.zeros(self._output_shape(problem)))
        if way is Role.CONFIG:
            return Settings(partial(self._setting, problem))
        length = max(problem.T, problem.key_count)
        return {
            Role.HEADS: problem.h,
            Role.KEY_HEADS: problem.key_heads,
            Role.WIDTH: problem.d_model,
            Role.HEAD_WIDTH: problem.d_k,
            Role.BATCH_SIZE: len(self._batch(problem)),
            Role.LENGTH: len(problem.positions) if problem.span.stop else length,
            Role.MAX_LENGTH: length + SPARE_LENGTH,  # or a mask that is never cut would pass
        }[way]

    def _setting(self, problem: Problem, name: str) -> Any:
        p = Parameter(Site.SETTING, name)
        ways = [self.reading[p]] if p in self.reading else signature.setting(p).ways
        if not ways:
            raise UnknownSetting(name)
        return self._value(p, ways[0], problem)

    def _weight(self, weight: Weight, p: Problem) -> Array:
        parts = [p.narrowed(name[-1], getattr(p, name)) for name in weight.arguments]
        M, h = np.concatenate(parts, axis=-1), p.key_heads if weight.parts in "KV" else p.h
        if weight.is_bias:
            return M.reshape(h, -1) if self.weights.is_by_head and weight.parts != "O" else M
        if weight.parts == "O":
            return _laid_out(M.T.reshape(p.d_model, p.h, -1), "mhk", self.weights.outer)
        by_head = M.reshape(p.d_model, h if self.weights.is_by_head else 1, -1)
        return _laid_out(by_head, "mhk", self.weights.inner)

    def _tokens(self, p: Problem, which: int) -> Array:
        made = forward.project if self.is_projected else Problem.tokens
        batch = np.stack([made(one)[which][p.span] for one in self._batch(p)])
        if self.is_projected:
            batch = p.narrowed("QKV"[which], batch)
        return _laid_out(batch.reshape(*batch.shape[:2], -1, p.d_k), "bthk", LAYOUTS[self.layout])

    def _in_own_kind(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(self._in_own_kind, value))
        return self._converted(value, value.dtype) if isinstance(value, np.ndarray) else value

    def _converted(self, array: Array, dtype: Any = float) -> Any:
        if self.container is Container.LISTS:
            return array.tolist()
        array = np.array(array, dtype=dtype, order="C")
        if self.container is Container.ARRAYS:
            return array
        torch = import_module("torch")
        tensor = torch.from_numpy(array)
        return tensor.to(torch.get_default_dtype()) if array.dtype == float else tensor


class Settings:
    """Stands in for a configuration object or dict, and answers by the name that is asked for."""

    def __init__(self, value: Callable[[str], Any]) -> None:
        self._value = value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # as when it is copied
            raise AttributeError(name)
        return self._value(name)

    __getitem__ = __getattr__

    def get(self, name: str, default: Any = None) -> Any:
        return getattr(self, name, default)


def reset_method(thing: Any) -> str | None:
    return next((name for name in dir(thing) if re.fullmatch(RESET, name)), None)


def instance_of(thing: Any) -> Any:
    """The object behind a bound method, or behind the wrapper that `torch.compile` makes."""
    thing = thing.__self__ if inspect.ismethod(thing) else thing
    return getattr(thing, "_orig_mod", thing)


def _laid_out(array: Array, letters: str, layout: str) -> Array:
    """The array, whose axes are `letters`, in `layout`. An axis that is left out has length 1."""
    sizes = {"1": 1, **dict(zip(letters, array.shape))}
    order = sorted(range(array.ndim), key=lambda i: layout.find(letters[i]))
    return array.transpose(order).reshape([prod(map(sizes.__getitem__, g)) for g in layout.split()])


def _bound(function: Any, site: Site, arguments: dict[Parameter, Any]) -> Callable[[], Any]:
    """The function with the arguments for this site: by position, where it allows that."""
    given = {p.name: value for p, value in arguments.items() if p.site is site}
    bound = inspect.BoundArguments(inspect.signature(function), given) if given else None
    return partial(function, *bound.args, **bound.kwargs) if bound else function


def _numbers(value: Any) -> Array | None:
    if hasattr(value, "__array__") and not hasattr(value, "detach"):
        value = np.asarray(value)
    return numbers_of(list(value) if isinstance(value, tuple) else value)


def _shape(value: Any) -> tuple[int, ...]:
    """Empty for what is no array of numbers."""
    if hasattr(value, "shape"):
        return tuple(value.shape)
    return () if (numbers := _numbers(value)) is None else numbers.shape
