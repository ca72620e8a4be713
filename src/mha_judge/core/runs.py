"""Recorded calls of one layer, and the way back from a value to where it was made."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arrays import TORCH
from ..arrays.operations import PRODUCTS, Change, Operation, Product, Recording, Value
from ..arrays.slots import slots, weight_slots
from ..attention.problem import BATCH, Array, Problem
from ..calling.call import Ready
from ..calling.convention import Convention
from ..inference.prober import Prober
from ..source.names import INPUTS, Weight
from ..source.text import Excerpt

# Operations that only move, copy or convert numbers.
MOVES = frozenset(
    [
        "view",
        "unsafe_view",
        "reshape",
        "reshape_alias",
        "t",
        "transpose",
        "permute",
        "expand",
        "clone",
        "contiguous",
        "squeeze",
        "unsqueeze",
        "slice",
        "select",
        "split",
        "split_with_sizes",
        "unbind",
        "alias",
        "detach",
        "to_copy",
        "copy",
        "repeat",
        "as_strided",
    ]
)
CHANGED = 1e-6  # of an array's largest number; a softmax in float32 stays below this


class Run(NamedTuple):
    output: Array | None
    operations: list[Operation]
    products: list[Product]
    weights: dict[str, tuple[int, ...]]  # the shape of each that the layer owns
    returned: list[Value]  # the tensors in its result


class Runs:
    def __init__(self, prober: Prober, convention: Convention, problem: Problem) -> None:
        self.prober, self.convention = prober, convention
        self.problem = prober.fitted(convention, problem)

    def record(
        self,
        problem: Problem | None = None,
        changes: Mapping[int, Change] | None = None,
        keeps_all: bool = False,
        seed: int = 0,
        other_sequence: int | None = None,
    ) -> Run:
        """`other_sequence` is a place in the batch, whose tokens alone are changed."""
        recording, shapes = Recording(changes or {}, keeps_all), {}
        supplies, returned = self.convention.supplies, list[Value]()

        def drive(ready: Ready) -> Any:
            tensors = {p: value for p, value in ready.arguments.items() if TORCH.owns(value)}
            inputs = {p.name: value for p, value in tensors.items() if supplies[p] in INPUTS}
            if other_sequence is not None:
                for tokens in {id(value): value for value in inputs.values()}.values():
                    tokens[other_sequence] = 0.1 - tokens[other_sequence]
            given = {p.name: v for p, v in tensors.items() if isinstance(supplies[p], Weight)}
            own = {
                s.path: s.value for s in weight_slots(ready.built) if TORCH.is_parameter(s.value)
            }
            shapes.update({name: tuple(weight.shape) for name, weight in own.items()})
            with recording.of(inputs, {**given, **own}):
                result = ready.run()
            returned.extend(recording.value_of(slot.value) for slot in slots([result]))
            return result

        tried = self.prober.attempt(self.convention, problem or self.problem, None, seed, drive)
        return Run(tried.output, recording.operations, recording.products, shapes, returned)

    def with_each_token_changed(self, keeps_all: bool = False) -> list[Run]:
        runs = []
        for token in range(self.problem.T):
            X = self.problem.X.copy()
            X[token] = 0.9 * np.roll(X[token], 1) + 0.1  # a norm would undo a mere factor
            runs.append(self.record(self.problem.but(X=X), keeps_all=keeps_all))
        return runs

    def with_negated(self, weight: str) -> Array | None:
        """The output, with the sign of one of its own weights turned."""

        def drive(ready: Ready) -> Any:
            for slot in slots(ready.built):
                if slot.path == weight:
                    slot.put(-TORCH.numbers(slot.value))
            return ready.run()

        return self.prober.attempt(self.convention, self.problem, driver=drive).output

    def excerpt(self, operation: Operation | None) -> Excerpt | None:
        return self.prober.target.excerpt_at(operation.line) if operation else None


def dependence(base: Array, changed: Sequence[Array]) -> Array:
    """For each number, a bit for each of the changed runs in which it differs."""
    least = CHANGED * np.abs(base[np.isfinite(base)]).max(initial=0.0)
    with np.errstate(invalid="ignore"):
        return np.sum([(np.abs(other - base) > least) << t for t, other in enumerate(changed)], 0)


def dependence_of(value: Value, base: Run, changed: Sequence[Run]) -> Array | None:
    """The same for any value of a run that kept them all."""
    if not value.maker or value not in value.maker.outputs or value.numbers is None:
        return None
    place, index = base.operations.index(value.maker), value.maker.outputs.index(value)
    others = [run.operations[place].outputs[index].numbers for run in changed]
    return dependence(value.numbers, [other for other in others if other is not None])


def sole(bits: Array) -> Array:
    """The one bit that each has; -1 for none, and -2 for several."""
    is_one = (bits & (bits - 1) == 0) & (bits > 0)
    return np.where(is_one, np.log2(np.maximum(bits, 1)).astype(int), np.where(bits, -2, -1))


def first_to_mix_tokens(runs: Runs) -> Operation | None:
    """The first operation that makes one number of several tokens, unless it pairs them off."""
    return _first_to_mix(runs.record(keeps_all=True), runs.with_each_token_changed(keeps_all=True))


def first_to_mix_sequences(runs: Runs) -> Operation | None:
    """The same for the sequences of a batch, which must be the first axis."""
    changed = [runs.record(keeps_all=True, other_sequence=place) for place in range(BATCH)]
    return _first_to_mix(runs.record(keeps_all=True), changed)


def _first_to_mix(base: Run, changed: Sequence[Run]) -> Operation | None:
    if any(len(run.operations) != len(base.operations) for run in changed):
        return None
    for operation in base.operations:
        each = (dependence_of(value, base, changed) for value in operation.outputs)
        if any(bits is not None and (sole(bits) == -2).any() for bits in each):
            return operation if sum(value.is_data for value in operation.inputs) == 1 else None
    return None


def way_back(value: Value, until: Callable[[Operation], bool]) -> Iterator[Operation]:
    """The operations that made a value, latest first, along the first input from the tokens."""
    while (operation := value.maker) and not until(operation):
        yield operation
        if not (source := source_of(operation)):
            return
        value = source


def source_of(operation: Operation) -> Value | None:
    """Its first input that comes from the tokens or, for a copy, what is copied."""
    data = [given for given in operation.inputs if given.is_data]
    return data[-1 if operation.name == "copy" else 0] if data else None


def is_product(operation: Operation) -> bool:
    return operation.name in PRODUCTS


def ancestors(value: Value) -> set[Operation]:
    found: set[Operation] = set()
    waiting = [value]
    while waiting:
        if (operation := waiting.pop().maker) and operation not in found:
            found.add(operation)
            waiting += operation.inputs
    return found
