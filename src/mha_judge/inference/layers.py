"""Finding the layers that an object owns, and the ways to assign them to Q, K, V and O."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from difflib import SequenceMatcher
from itertools import permutations, product
from math import prod
from typing import Any

from ..arrays import TORCH
from ..arrays.slots import Slot, slots, weight_slots
from ..attention.problem import Problem
from ..calling.wiring import (
    INTERLEAVED,
    MERGES,
    ORDERS,
    PART_BY_PART,
    Layer,
    Wiring,
    in_any_head,
    pieces,
    room_for,
    width,
)
from ..messages import Joined, Message
from ..source import names
from ..source.text import Declined

TABLE = re.compile(
    "cache|past|freq|cos|sin|cis$|rope|rotary|theta|angle", re.I
)  # a row for each token
NO_WEIGHT = re.compile(r"(?i)grad|(?:^|\.)_*d_?[wb]|scale|mask|tril")
NO_BIAS = re.compile("(?i)norm|gamma|gain|scale|weight$")
PARAMETRISED = re.compile(r"parametrizations\.|weight_(?:orig|g)$")


def wirings(instance: Any, p: Problem, read: Collection[str]) -> list[Wiring]:
    """Every wiring, first the one that the names suggest. The problem's sizes must all differ.

    `read` has the attributes that its code reads.
    """
    try:
        layers = _without_leftovers(_layers(_weights(instance, p), p), p, read)
        assignments = _assignments(layers, p)
    except Declined as misfit:
        return [Wiring(unknown=misfit.text, misfit=_misfit(instance, p))]
    for layer, parts in zip(layers, assignments[0]):
        if layer.named_parts == "QKV" and len(parts) == 2:
            narrow = Message("its layer {name} is too narrow", name=layer.name)
            return [Wiring(unknown=narrow, misfit=layer.name.partition(".")[0])]
    is_fused = any(len(parts) > 1 for parts in assignments[0])
    orders = ORDERS if is_fused else (PART_BY_PART, INTERLEAVED)
    flips = ["", "QKVO"] if all(layer.is_linear for layer in layers) else ["", "QKVO", "O", "QKV"]
    found = [
        Wiring(layers, parts, order, flipped)
        for flipped, order, parts in product(flips, orders, assignments)
    ]
    if len(layers) < 2 and not is_fused:  # it owns too few weights to make up for another order
        return found
    is_unnamed = not any(layer.named_parts for layer in layers)
    likeliest = [set(letters) for letters in assignments[0]]  # a fused layer's may be in any order
    as_named = [parts for parts in assignments if is_unnamed or [*map(set, parts)] == likeliest]
    merged = (
        Wiring(layers, parts, order, merge=merge)
        for parts, order, merge in product(as_named, orders, MERGES)
    )
    return [*found, *merged]


def _misfit(instance: Any, p: Problem) -> str:
    """The first layer whose name says what it makes, and which is too small for that."""
    for slot in weight_slots(instance):
        attribute = slot.path.partition(".")[0]
        is_named = names.layer(attribute) in ("Q", "K", "V", "O", "QKV") and len(slot.shape) == 2
        is_one_part = "qkv" in attribute.lower() and slot.shape == (p.d_model, p.d_model)
        if is_named and (min(slot.shape) % p.d_k or is_one_part):
            return attribute
    return ""


def _weights(instance: Any, p: Problem) -> list[Slot]:
    """Its arrays. Beside enough parameters, a plain matrix is a table, or is left from a call."""
    found = weight_slots(instance)
    declared = [slot for slot in found if TORCH.is_parameter(slot.value)]
    is_enough = sum(prod(slot.shape) for slot in declared) >= p.d_model * width("QKVO", p)
    if not is_enough:
        return found
    return [slot for slot in found if TORCH.is_parameter(slot.value) or len(slot.shape) < 2]


def longest(holders: list[Any], p: Problem) -> int | None:
    """The most tokens that fit the masks and tables in `holders`, if any has a fixed size."""
    sides = {_mask_side(slot, p) for slot in slots(holders)} - {p.T, room_for(p.T)}
    for slot in slots(holders):
        if TABLE.search(slot.path) and len(slot.shape) > 1 and not slot.is_trained:
            rows = max(slot.shape)
            follows_the_problem = rows % room_for(p.T) == 0
            if rows > max(p.d_k, p.T) and not follows_the_problem:
                sides.add(rows)
    return min(filter(None, sides), default=None)


def _layers(found: list[Slot], p: Problem) -> list[Layer]:
    """The matrices among the slots, each with its bias. It declines any other array."""
    if any(PARAMETRISED.search(slot.path) for slot in found):
        raise Declined(Message("its weights are parametrised, so they cannot be set"))
    layers: dict[str, Layer] = {}
    biases: dict[str, int] = {}  # with their lengths
    for slot in _distinct(found, p):
        shape = [size for size in slot.shape if size > 1]
        is_matrix = p.d_model in shape and len(shape) > 1
        outputs = prod(shape) // (p.d_model if is_matrix else 1)
        name = in_any_head(slot.path) if outputs % p.d_model else slot.path
        if name in layers or name in biases or _is_no_weight(slot, shape, p):
            continue
        outputs *= len(pieces(found, name))
        if outputs not in [width(parts, p) for parts in ("Q", "K", "KV", "QK", "QKV")]:
            misfit = Message("its array {name}, of shape {shape}, fits no layer of attention")
            raise Declined(misfit.filled(name=slot.path, shape=slot.shape))
        if is_matrix:
            axes = [axis for axis, size in enumerate(slot.shape) if size == p.d_model]
            is_linear = TORCH.owns(slot.value) and slot.path.endswith("weight")
            layers[name] = Layer(name, outputs, axes, is_linear)
        else:
            biases[name] = outputs
    _give_biases(list(layers.values()), biases)
    return list(layers.values())


def _distinct(found: list[Slot], p: Problem) -> list[Slot]:
    """Each array once. But if too few are left, one layer under several names plays each part."""
    first_slots = {id(slot.value): slot for slot in reversed(found)}
    distinct = [slot for slot in found if first_slots[id(slot.value)] is slot]
    size = sum(prod(slot.shape) for slot in distinct if len(slot.shape) > 1)
    return distinct if size >= p.d_model * width("QKV", p) else found


def _give_biases(layers: list[Layer], biases: dict[str, int]) -> None:
    # The clearest names choose first, and one that says nothing goes to the last layer.
    for name in sorted(biases, key=lambda name: not names.stem(name)):
        free = [layer for layer in layers[::-1] if layer.outputs == biases[name] and not layer.bias]
        if not free or NO_BIAS.search(name):
            raise Declined(Message("its array {name} is no part of plain attention", name=name))
        max(free, key=lambda layer: _likeness(layer.name, name)).bias = name


def _likeness(weight: str, bias: str) -> tuple[bool, float]:
    same_holder = "." in bias and weight.rpartition(".")[0] == bias.rpartition(".")[0]
    return same_holder, SequenceMatcher(None, names.stem(weight), names.stem(bias)).ratio()


def _without_leftovers(layers: list[Layer], p: Problem, read: Collection[str]) -> list[Layer]:
    """The layers that its code reads, if those are just enough for attention."""
    used = [layer for layer in layers if re.split(r"[.\[]", layer.name)[0] in read]
    return used if sum(layer.outputs for layer in used) == width("QKVO", p) else layers


def _assignments(layers: list[Layer], p: Problem) -> list[tuple[str, ...]]:
    """The parts of each layer, in every way that fits, with the nearest to their names first."""
    orders = (order for letters in ("", "O", "QKV", "QKVO") for order in permutations(letters))
    found = [parts for order in orders if (parts := _dealt(order, layers, p)) is not None]
    if not found:
        unknown = Message("its layers ({names}) are not the 3 or 4 of attention")
        raise Declined(unknown.filled(names=Joined(layer.name for layer in layers)))
    named = [layer.named_parts for layer in layers]
    return sorted(found, key=lambda parts: sum(own != name for own, name in zip(parts, named)))


def _dealt(letters: Sequence[str], layers: list[Layer], p: Problem) -> tuple[str, ...] | None:
    """The parts, dealt to the layers in this order. None if their widths do not fit."""
    rest, dealt = list(letters), []
    for layer in layers:
        parts = ""
        while rest and width(parts, p) < layer.outputs:
            parts += rest.pop(0)
        if width(parts, p) != layer.outputs or ("O" in parts and parts != "O"):
            return None
        dealt.append(parts)
    return None if rest else tuple(dealt)


def _is_no_weight(slot: Slot, shape: list[int], p: Problem) -> bool:
    """Whether it is a constant, a mask, an index, a table or room for a gradient."""
    if slot.is_trained:
        return False
    is_index = len(shape) < 2 and "float" not in str(getattr(slot.value, "dtype", float))
    is_named_so = NO_WEIGHT.search(slot.path) or TABLE.search(slot.path)
    return bool(not shape or is_index or is_named_so or _mask_side(slot, p))


def _mask_side(slot: Slot, p: Problem) -> int | None:
    """The side of a square that is no weight."""
    if len(slot.shape) < 2 or slot.is_trained:
        return None
    rows, columns = slot.shape[-2:]
    is_plainly_no_weight = slot.is_buffer or rows > p.d_model or p.T <= rows < p.d_model
    return rows if rows == columns > 1 and is_plainly_no_weight and rows != p.d_k else None
