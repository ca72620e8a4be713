"""Whose gradient each array is that a backward pass gave, and reading them as one answer.

To read an array in the submission's layout, the judge numbers every entry of every gradient, and
lays those numbers out just as it does the tokens and the weights.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from ..arrays import NUMPY, numbers_of
from ..arrays.slots import weight_slots
from ..attention import backward
from ..attention.problem import BIASES, WEIGHTS, Array, Problem
from ..messages import Message
from ..source import names
from ..source.names import INPUTS, Role, Weight
from ..variants.backward import Owner, Passed
from .arguments import Arguments
from .backward import Left
from .call import Answer
from .wiring import Wiring, pieces

PATHS = {Role.KEYS: "X_K", Role.VALUES: "X_V", Role.KEYS_AND_VALUES: "X_KV"}
AFFIXES = "gradients?|grads?|derivatives?|param(?:eter)?s?|wrt"
MARK = r"(?i)grad|deriv|(?:^|\.)_?d[^.]*$"  # of a gradient that is left on the object


def numbered(problem: Problem) -> dict[str, Array]:
    """For each gradient, the numbers of its entries. They start at 1, since 0 is for none."""
    found, start = {}, 1
    for name, shape in backward.shapes(problem).items():
        found[name] = np.arange(start, start + prod(shape), dtype=float).reshape(shape)
        start += prod(shape)
    return found


def passed(left: Left, built: Any, arguments: Arguments, wiring: Wiring) -> Passed:
    """What it gave, with all that could own a gradient. This spoils the weights of `built`."""
    entries = numbered(arguments.problem)
    owners = dict(_owners(entries, built, arguments, wiring))
    has_returned_tokens = any(
        array.shape == owner.entries.shape and owner.is_tokens
        for array in left.returned.values()
        for owner in owners.values()
    )
    # An object also keeps values on the way, whose names may be like those of its inputs.
    kept = {
        k: owner for k, owner in owners.items() if not (has_returned_tokens and owner.is_tokens)
    }
    named = {place: _named(place, owners) for place in left.returned}
    held = {**left.unchanged, **left.on_the_object}
    weights = {owner.own_name for owner in owners.values() if not owner.is_tokens}
    marked = [place for place in held if re.search(MARK, place) and place not in weights]
    named.update({place: _named(place, kept) for place in marked})
    known = {place: key for place, key in named.items() if key}
    return Passed(left.returned, held, set(left.unchanged), owners, known, entries)


def inputs_of(arguments: Arguments) -> dict[str, str]:
    """The name of each input's gradient, with that of its parameter."""
    given = [
        (parameter.name, supply)
        for parameter, supply in arguments.supplies.items()
        if supply in INPUTS and arguments.is_passed(parameter, supply)
    ]
    if len(given) == 1:
        return {"X": given[0][0]}
    paths = {PATHS.get(supply, "X_Q"): name for name, supply in given}
    return {path[-1] if arguments.is_projected else path: name for path, name in paths.items()}


def _owners(
    entries: dict[str, Array], built: Any, arguments: Arguments, wiring: Wiring
) -> Iterator[tuple[str, Owner]]:
    """Its inputs first, then the other gradients of tokens, then its weights."""
    p, inputs = arguments.problem, inputs_of(arguments)
    for name in dict.fromkeys([*inputs, *backward.OF_TOKENS]):
        if not arguments.is_projected or name in inputs:
            laid = arguments.of_one_sequence(entries[name]).astype(int)
            yield name, Owner(inputs.get(name, ""), laid, is_tokens=True)
    wide = {name: _widened(name, entries[name], p) for name in WEIGHTS + BIASES}
    of_entries = replace(arguments, problem=p.but(**wide), library=NUMPY)
    for parameter, supply in arguments.supplies.items():
        if isinstance(supply, Weight):
            laid = of_entries.value(parameter, supply).astype(int)
            yield f".{parameter.name}", Owner(parameter.name, laid)
    wiring.load(built, of_entries.problem)
    slots = weight_slots(built) if wiring.layers else []
    for layer in wiring.layers:
        for slot in (*pieces(slots, layer.name), *pieces(slots, layer.bias or "")):
            yield f".{slot.path}", Owner(slot.path, np.rint(numbers_of(slot.value)).astype(int))  # type: ignore[arg-type]


def _widened(name: str, M: Array, p: Problem) -> Array:
    """The weights of K or V as a problem holds them, with a shared head for each of its users."""
    if name[-1] not in "KV":
        return M
    return M.reshape(*M.shape[:-1], -1, p.d_k)[..., p.sharing, :].reshape(*M.shape[:-1], -1)


def _named(place: str, owners: dict[str, Owner]) -> str:
    """The key of the owner that a name such as `dW_q` or `grads.x` speaks of, or ""."""
    *path, last = place.split(".")
    spellings = [
        _plain(".".join([*path, re.sub(d, "", last)])) for d in ("", "^_?[dD]_?L_?d", "^_?d")
    ]
    candidates = {key: owner for key, owner in owners.items() if owner.own_name}
    for spelling in spellings:
        for key, owner in candidates.items():
            if spelling == _plain(owner.own_name):
                return key
    for role in filter(None, map(names.role, spellings)):
        alike = [key for key, owner in candidates.items() if names.role(owner.own_name) == role]
        if len(alike) == 1:
            return alike[0]
    return ""


def _plain(name: str) -> str:
    short = re.sub("bias(?:es)?", "b", re.sub("weights?", "w", name.lower()))
    return re.sub(f"{AFFIXES}|[_.]", "", short)


def answer_of(given: Passed, problem: Problem) -> Answer:
    """The gradients that the problem asks for, in one row."""
    feature, arrays = backward.backward_of(problem), given.arrays
    assert feature
    numbers = np.full(1 + sum(entries.size for entries in given.entries.values()), np.nan)
    has_number = np.zeros(len(numbers), np.bool_)
    for place, key in given.paired(dict(feature.pairs)).items():
        owner, array = given.owners[key], arrays[place]
        if not owner.fits(array):
            fault = Message("wrong shape: the gradient of {name} is {shape}; expected {wanted}")
            shapes = {"shape": array.shape, "wanted": owner.entries.shape}
            return Answer(fault=fault.filled(name=owner.own_name or key, **shapes))
        numbers[owner.entries.ravel()], has_number[owner.entries.ravel()] = array.ravel(), True
    wanted = {name: given.entries[name].astype(int) for name in feature.gives}
    for name, entries in wanted.items():
        if not has_number[entries].all():
            return Answer(fault=Message("it gives no gradient for {name}", name=name))
    return Answer(numbers[backward.in_one_row(wanted, feature.gives)])
