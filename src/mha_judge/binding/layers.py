"""Finding the weights that an object owns, and putting a problem's weights in their place."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import permutations, product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..attention.problem import Array, Problem
from ..messages import Joined, Message, Text
from ..source import names
from ..source.text import Declined

DEPTH = 6  # attributes and items to follow from the object
SPARE_LENGTH = 2  # a parameter for the greatest length gets this many more than there are tokens
TABLE = re.compile("cache|past|freq|cos|sin|rope|rotary|theta|angle", re.I)  # a row for each token
# The orders in which a layer's outputs may run: by part (Q, K, V), by head, and within a head.
ORDERS = ("phk", "hpk", "kph", "pkh", "hkp", "khp")


class Slot(NamedTuple):
    """One array of an object, and where it hangs."""

    path: str
    holder: Any
    key: Any
    value: Any
    is_buffer: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        if isinstance(self.value, list):
            return np.array(self.value, dtype=object).shape
        return tuple(self.value.shape)

    @property
    def is_trained(self) -> bool:
        return bool(getattr(self.value, "requires_grad", False))

    def put(self, numbers: Array) -> None:
        if hasattr(self.value, "detach"):  # a tensor keeps its identity, in case it is shared
            torch = sys.modules["torch"]
            self.value.data = torch.tensor(numbers, dtype=torch.get_default_dtype())
        elif isinstance(self.holder, tuple):
            self.value[:] = numbers
        else:
            self.holder[self.key] = numbers.tolist() if isinstance(self.value, list) else numbers


def slots(thing: Any, path: str = "", depth: int = DEPTH) -> Iterator[Slot]:
    """Every array that `thing` holds."""
    own = getattr(thing, "__dict__", {})
    if isinstance(thing, (list, tuple, dict)):
        holders = [thing]
    elif inspect.ismodule(thing) or inspect.isclass(thing) or not isinstance(own, dict):
        holders = []
    elif isinstance(own.get("_parameters"), dict):  # a module of PyTorch's
        holders = [own["_parameters"], own["_modules"], own, own["_buffers"]]
    else:
        holders = [own]
    for holder in holders if depth else []:
        for key, value in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
            inner = f"{path}.{key}".lstrip(".")
            if holder is own and len(holders) > 1 and str(key).startswith("_"):
                continue
            if _is_array(value):
                yield Slot(inner, holder, key, value, len(holders) > 1 and holder is holders[-1])
            else:
                yield from slots(value, inner, depth - 1)


def weight_slots(thing: Any) -> list[Slot]:
    return [slot for slot in slots(thing) if not slot.is_buffer]


def _is_array(value: Any) -> bool:
    if isinstance(value, list) and value:
        row = value[0] if isinstance(value[0], list) and value[0] else value
        return isinstance(row[0], float)
    has_shape = hasattr(type(value), "shape") and hasattr(type(value), "reshape")
    return has_shape and isinstance(value.shape, tuple)


def _mask_side(slot: Slot, p: Problem) -> int | None:
    """The side of a square that is no weight."""
    *_, rows, columns = 0, 0, *slot.shape
    is_square = rows == columns > 1 and not slot.is_trained
    is_plainly_no_weight = slot.is_buffer or rows > p.d_model or p.T <= rows < p.d_model
    return rows if is_square and is_plainly_no_weight and rows != p.d_k else None


def longest(holders: list[Any], p: Problem) -> int | None:
    """The most tokens that fit the masks and tables in `holders`, if any has a fixed size."""
    sides = {_mask_side(slot, p) for slot in slots(holders)} - {p.T, p.T + SPARE_LENGTH}
    for slot in slots(holders):
        rows = max(slot.shape, default=0) if TABLE.search(slot.path) and slot.shape[1:] else 0
        if rows > max(p.d_k, p.T) and rows % (p.T + SPARE_LENGTH) and not slot.is_trained:
            sides.add(rows)
    return min(filter(None, sides), default=None)


@dataclass
class Layer:
    """A matrix with d_model inputs, perhaps in a piece for each head."""

    name: str
    outputs: int
    axes: list[int]  # those that could run over the inputs
    is_linear: bool  # stored (out, in), as PyTorch's layers are
    bias: str | None = None


@dataclass(frozen=True)
class Wiring:
    """One way to assign an object's layers to the parts Q, K, V and O."""

    layers: list[Layer] = field(default_factory=list)
    parts: tuple[str, ...] = ()  # for each layer; a fused one has several letters
    order: str = ORDERS[0]
    flipped: str = ""  # the parts whose square matrices are the other way round than is usual
    unknown: Text = ""  # why the layers could not be told, if so

    @property
    def is_as_named(self) -> bool:
        return self.parts == tuple(map(_named_parts, self.layers))

    def own_names(self) -> dict[str, Text]:
        """The object's own name for each of W_Q, b_Q and so on that it has."""
        found: dict[str, Text] = {}
        for layer, parts in zip(self.layers, self.parts):
            for part, (kind, name) in product(parts, [("W", layer.name), ("b", layer.bias)]):
                if name:
                    share = Message("{part}'s part of {name}", part=part, name=name)
                    found[f"{kind}_{part}"] = share if parts[1:] else name
        return found

    def callable_layers(self) -> dict[str, str]:
        """The names of the layers that make one part when they are called."""
        pairs = zip(self.parts, (layer.name for layer in self.layers))
        layers = {part: name.removesuffix(".weight") for part, name in pairs if ".weight" in name}
        return {part: re.sub(r"\.(\d+)", r"[\1]", name) for part, name in layers.items()}

    def load(self, instance: Any, p: Problem) -> bool:
        """Give the object the problem's weights. False if at these sizes it has no output layer."""
        found, is_whole = weight_slots(instance) if self.layers else [], True
        are_separate = all(len(parts) == 1 for parts in self.parts)
        for layer, parts in zip(self.layers, self.parts):
            # W_O is transposed, so that its axis of d_model also comes first.
            Ws = [p.W_O.T if part == "O" else getattr(p, f"W_{part}") for part in parts]
            W = np.hstack(list(map(p.narrowed, parts, Ws)))
            b = np.hstack([p.narrowed(part, getattr(p, f"b_{part}")) for part in parts])
            order = self._columns(parts, p)
            is_out_first = layer.is_linear != (parts[0] in self.flipped)
            if parts == "O":
                W, is_out_first = W[:, order] if are_separate else W, not is_out_first
            else:
                W, b = W[:, order], b[order]
            pieces = _pieces(found, layer.name)
            _fill(pieces, W, layer.axes[-1 if is_out_first else 0], p)
            if layer.bias:
                _fill(_pieces(found, layer.bias), b[None], None, p)
            is_whole = is_whole and bool(pieces or parts != "O")
        return is_whole

    def _columns(self, parts: str, p: Problem) -> Array:
        """The order of a layer's outputs. If heads are shared, a group counts as one head."""
        widths = [_width(part, p) for part in parts]
        each = np.split(np.arange(sum(widths)), np.cumsum(widths)[:-1])
        if len(set(widths)) == 1:
            by_head = np.reshape(each, (len(parts), -1, p.d_k))
            return np.einsum(f"phk->{self.order}", by_head).ravel()
        groups = p.key_heads if self.order == "hpk" else 1
        return np.hstack([columns.reshape(groups, -1) for columns in each]).ravel()

    def untrained(self, instance: Any) -> list[str]:
        """The layers that a module holds where PyTorch does not look, as in a plain list."""
        known = {id(parameter) for parameter in instance.parameters()}
        found = weight_slots(instance)
        hidden = [
            s for one in self.layers for s in _pieces(found, one.name) if id(s.value) not in known
        ]
        return list(dict.fromkeys(slot.path.partition(".")[0] for slot in hidden))


def _named_parts(layer: Layer) -> str:
    return names.layer(re.sub(r"^.*\]", "", layer.name)) or ""


def _width(part: str, p: Problem) -> int:
    return p.key_heads * p.d_k if part in "KV" else p.d_model


def _pieces(found: list[Slot], name: str) -> list[Slot]:
    """The array of this name, or its piece in each head."""
    return [slot for slot in found if name in (slot.path, _any_head(slot.path))]


def _any_head(path: str) -> str:
    return re.sub(r"\.\d+", "[i]", path, count=1)


def _fill(pieces: list[Slot], M: Array, axis: int | None, p: Problem) -> None:
    """Share the columns of M among the pieces. Its rows run along their `axis`."""
    if not pieces:
        return
    if sum(prod(slot.shape) for slot in pieces) != M.size or M.shape[1] % len(pieces):
        misfit = Message(
            "with {sizes}, its array {name} has the shape {shape}, which fits no layer"
        )
        raise Declined(
            misfit.filled(sizes=p.dimensions, name=pieces[0].path, shape=pieces[0].shape)
        )
    for slot, columns in zip(pieces, np.hsplit(M.astype(float), len(pieces))):
        if axis is not None:
            rest = np.delete(slot.shape, axis)
            columns = np.moveaxis(columns.reshape(len(M), *rest), 0, axis)
        slot.put(columns.reshape(slot.shape).copy())


def wirings(instance: Any, p: Problem, read: Collection[str]) -> list[Wiring]:
    """Every assignment, first the one that the names suggest. The problem's sizes must differ.

    `read` has the attributes that its code reads.
    """
    found = weight_slots(instance)
    if any(re.search(r"parametrizations\.|weight_(?:orig|g)$", slot.path) for slot in found):
        return [Wiring(unknown=Message("its weights are parametrised, so they cannot be set"))]
    distinct = [s for i, s in enumerate(found) if not any(s.value is t.value for t in found[:i])]
    size = sum(prod(slot.shape) for slot in distinct if slot.shape[1:])
    three = sum(_width(part, p) for part in "QKV")
    try:  # where too few are left, one layer under several names plays each part
        layers = _layers(distinct if size >= p.d_model * three else found, found, p)
    except Declined as misfit:
        return [Wiring(unknown=misfit.text)]
    used = [layer for layer in layers if re.split(r"[.\[]", layer.name)[0] in read]
    if sum(layer.outputs for layer in used) == three + p.d_model:  # any other is a leftover
        layers = used
    every = (order for letters in ("", "O", "QKV", "QKVO") for order in permutations(letters))
    assignments = [parts for order in every if (parts := _dealt(order, layers, p)) is not None]
    if not assignments:
        unknown = Message("its layers ({names}) are not the 3 or 4 of attention")
        return [Wiring(unknown=unknown.filled(names=Joined(one.name for one in layers)))]
    named = list(map(_named_parts, layers))
    assignments.sort(key=lambda parts: -sum(map(str.__eq__, parts, named)))
    orders = ORDERS if any(some[1:] for some in assignments[0]) else ("phk", "pkh")
    flips = ["", "QKVO"] if all(layer.is_linear for layer in layers) else ["", "QKVO", "O", "QKV"]
    return [
        Wiring(layers, parts, order, flipped)
        for flipped, order, parts in product(flips, orders, assignments)
    ]


def _dealt(letters: Sequence[str], layers: list[Layer], p: Problem) -> tuple[str, ...] | None:
    """The parts, dealt to the layers in this order. None if their widths do not fit."""
    rest, dealt = list(letters), []
    for layer in layers:
        parts = ""
        while rest and sum(_width(part, p) for part in parts) < layer.outputs:
            parts += rest.pop(0)
        if sum(_width(part, p) for part in parts) != layer.outputs or ("O" in parts and parts[1:]):
            return None
        dealt.append(parts)
    return None if rest else tuple(dealt)


def _layers(chosen: list[Slot], found: list[Slot], p: Problem) -> list[Layer]:
    """The matrices among the chosen slots, each with its bias. It declines any other array."""
    layers, biases, seen, d = [], {}, set(), p.d_model
    keys = _width("K", p)
    for slot in chosen:
        shape = [size for size in slot.shape if size > 1]
        is_matrix = d in shape and len(shape) > 1
        outputs = prod(shape) // (d if is_matrix else 1)
        name = _any_head(slot.path) if outputs % d else slot.path
        outputs *= len(_pieces(found, name))
        if name in seen or _is_idle(slot, shape, p):
            continue
        seen.add(name)
        if outputs not in (d, keys, 2 * keys, d + keys, d + 2 * keys):
            misfit = Message("its array {name}, of shape {shape}, fits no layer of attention")
            raise Declined(misfit.filled(name=slot.path, shape=slot.shape))
        if is_matrix:
            axes = [axis for axis, size in enumerate(slot.shape) if size == d]
            is_linear = hasattr(slot.value, "detach") and slot.path.endswith("weight")
            layers.append(Layer(name, outputs, axes, is_linear))
        else:
            biases[name] = outputs
    # The clearest names choose first, and one that says nothing goes to the last layer.
    for name in sorted(biases, key=lambda name: not names.stem(name)):
        free = [layer for layer in layers[::-1] if layer.outputs == biases[name] and not layer.bias]
        if not free or re.search("(?i)norm|gamma|weight$", name):
            raise Declined(Message("its array {name} is no part of plain attention", name=name))
        max(free, key=lambda layer: _likeness(layer.name, name)).bias = name
    return layers


def _is_idle(slot: Slot, shape: list[int], p: Problem) -> bool:
    """Whether it is a constant, a mask, an index or room for a gradient, and so no weight."""
    is_index = len(shape) < 2 and "float" not in str(getattr(slot.value, "dtype", float))
    is_named_so = bool(re.search(r"(?i)grad|(?:^|\.)_*d_?[wb]|scale|mask|tril", slot.path))
    is_named_so = is_named_so or bool(TABLE.search(slot.path))
    return not slot.is_trained and bool(not shape or _mask_side(slot, p) or is_index or is_named_so)


def _likeness(weight: str, bias: str) -> tuple[bool, float]:
    same_holder = "." in bias and weight.rpartition(".")[0] == bias.rpartition(".")[0]
    return same_holder, SequenceMatcher(None, names.stem(weight), names.stem(bias)).ratio()
