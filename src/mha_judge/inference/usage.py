"""What code does with a parameter suggests values for it, where its name does not."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import EnumMeta
from typing import Any

import numpy as np

from ..attention.problem import Array, Problem
from ..recording.code import stored_names, variable
from ..source import names
from ..source.names import Role
from ..variants.parameters import Fixed, Parameter, Site, Supplier
from .target import Target

POSITION_BIAS = ".*alibi.*|.*(?:pos|position|rel|relative|attn|attention)bias(?:es)?"
SCALE = "(?:softmax|sm|attn|attention|qk)?(?:scal(?:e|ing)(?:factor)?|temp(?:erature)?)"
READS_A_SIZE = r"(?P<array>\w+)\.(?:shape|size)(?:[\[(](?P<axis>0|1|:2|)[\])])?"


class EmptyList(Supplier):
    """For a layer that appends its weights to the caller's list."""

    def value(self, problem: Problem) -> list[Any]:
        return []


@dataclass(frozen=True)
class NoBias(Supplier):
    """Zeros for a bias on the scores that the caller makes."""

    has_batch_axis: bool

    def value(self, problem: Problem) -> Array:
        zeros = np.zeros((problem.h, len(problem.positions), problem.key_count))
        return zeros[None] if self.has_batch_axis else zeros


@dataclass(frozen=True)
class Scale(Supplier):
    """A power of a head's width, for a scale that the caller gives."""

    power: float

    def value(self, problem: Problem) -> float:
        return float(problem.d_k**self.power)


# A factor, a divisor, or one beside them.
SCALE_GUESSES = [Scale(power) for power in (-0.5, 0.5, 0, 1)]


def suggested_by_use(parameter: Parameter, target: Target) -> list[Supplier]:
    """The guesses, likeliest first. There are none where it may be a size or an input."""
    if parameter.site is Site.CALL and parameter.is_named(POSITION_BIAS):
        return [NoBias(has_batch_axis=True), NoBias(has_batch_axis=False)]
    if parameter.is_named(SCALE) and parameter.annotation != "bool":
        return [*SCALE_GUESSES]
    if _is_called(parameter, target):
        return [Fixed(_unchanged)]
    if "append" in _attributes(parameter, target):
        return [EmptyList()]
    options = [*_of_its_type(parameter, target), *compared_words(parameter, target)]
    return [Fixed(option) for option in dict.fromkeys(options)]


def _is_called(parameter: Parameter, target: Target) -> bool:
    """Whether its constructor takes a function of one argument, such as an activation."""
    stores = (node for node in target.nodes if isinstance(node, (ast.Assign, ast.AnnAssign)))
    kept = (stored_names(node) for node in stores if node.value and _is(node.value, parameter))
    known_as = {parameter.name, f"self.{parameter.name}"}.union(*kept)
    calls = [n for n in target.nodes if isinstance(n, ast.Call) and variable(n.func) in known_as]
    is_kept = all(isinstance(call.func, ast.Attribute) and len(call.args) == 1 for call in calls)
    return parameter.site is Site.CONSTRUCTOR and bool(calls) and is_kept


def _unchanged(array: Any) -> Any:
    return array


def is_read_as_settings(parameter: Parameter, target: Target) -> bool:
    """Whether the number of heads is read from it, as in `model_args.n_heads`."""
    return any(names.role(field) is Role.HEADS for field in _attributes(parameter, target))


def reads_a_batch_first(target: Target) -> bool:
    """Whether it has a line such as `B, T, C = x.shape` or `T = x.size(1)`."""
    given = {p.name for p in target.parameters if p.site is Site.CALL}
    roles: dict[int, set[object]] = {0: set(), 1: set()}  # by what it calls each axis
    for node in (node for node in target.nodes if isinstance(node, ast.Assign)):
        name, value = _first_item(node.targets[0]), _first_item(node.value)
        read = re.fullmatch(READS_A_SIZE, ast.unparse(value))
        if read and read["array"] in given and not target.stores(read["array"], lambda _: True):
            roles[read["axis"] == "1"].add(names.role(variable(name)))
    return roles[0] == {Role.BATCH_SIZE} if roles[0] else roles[1] == {Role.LENGTH}


def _first_item(node: ast.expr) -> ast.expr:
    return node.elts[0] if isinstance(node, ast.Tuple) and node.elts else node


def has_four_axes(target: Target) -> bool:
    """As `transpose(0, 2, 1, 3)`, `mask[:, None, None, :]` and "->bhtd" show.

    One sequence needs three.
    """
    texts = (node.value for node in target.nodes if isinstance(node, ast.Constant))
    if any(re.fullmatch(r"[\w, ]+-> ?[a-z]{4}", text) for text in texts if isinstance(text, str)):
        return True
    orders = (map(ast.unparse, node.args) for node in target.nodes if isinstance(node, ast.Call))
    indices = (node.slice for node in target.nodes if isinstance(node, ast.Subscript))
    has_four_indices = any(len(getattr(index, "elts", ())) == 4 for index in indices)
    return has_four_indices or any(sorted(order) == list("0123") for order in orders)


def _attributes(parameter: Parameter, target: Target) -> Iterator[str]:
    read = (node for node in target.nodes if isinstance(node, ast.Attribute))
    return (node.attr for node in read if _is(node.value, parameter))


def _of_its_type(parameter: Parameter, target: Target) -> Iterator[Any]:
    """Both truth values, or the members of the enumeration that it is annotated or named as."""
    if parameter.annotation == "bool":
        yield from (True, False)
    enumerations = {name: kind for name, kind in target.scope.items() if isinstance(kind, EnumMeta)}
    for name, kind in enumerations.items():
        if name == parameter.annotation or names.is_named(parameter.name, name.lower()):
            yield from kind


def compared_words(parameter: Parameter, target: Target) -> Iterator[str]:
    """`"rope"` for `if self.kind == "rope"`."""
    for node in target.nodes:
        if isinstance(node, ast.Compare) and _is(node.left, parameter):
            constants = (part for part in ast.walk(node) if isinstance(part, ast.Constant))
            yield from (part.value for part in constants if isinstance(part.value, str))


def _is(node: ast.AST, parameter: Parameter) -> bool:
    return parameter.name in (getattr(node, "id", None), getattr(node, "attr", None))
