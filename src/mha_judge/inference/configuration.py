"""The fields that code may read from a configuration, with its author's defaults."""

from __future__ import annotations

import inspect
from contextlib import suppress
from typing import Any

from ..arrays.slots import PLAIN
from ..calling.convention import Origin
from ..calling.loading import Crashed, is_configuration, submissions_fault
from ..calling.supplies import NUMBERS, Choices, for_setting, suggested
from ..signatures import signature_of
from ..source.names import Role, Weight
from ..variants.parameters import NONE, Fixed, Parameter, Site
from .target import Target


def settings_of(target: Target) -> dict[Parameter, Choices]:
    """The fields to supply. `Settings` answers for any others, by their names."""
    found, defaults = {}, _authors_defaults(target)
    for name in sorted(target.keys):
        field = Parameter(Site.SETTING, name)
        choices = for_setting(field, target.declared)
        # A class owns its weights.
        is_weight = isinstance(choices.first, Weight) and target.origin is Origin.FUNCTION
        if choices.first == NONE and isinstance(defaults.get(name), float):  # it wants a number
            found[field] = Choices([Fixed(defaults[name])])
        elif choices.variant and choices.variant.shapes_layers:  # only its layers can tell
            found[field] = suggested(field, target.declared)
        elif is_weight or choices.variant or choices.first in (Role.HEADS, Role.WIDTH):
            found[field] = choices
        elif name in defaults and (choices.first is None or _is_made_up(field)):
            # A count or a scale may suit only its author's sizes.
            may_misfit = type(defaults[name]) is int or field.is_named(".*scal.*")
            is_guessed = may_misfit and bool(defaults[name]) and not _is_made_up(field)
            found[field] = Choices([Fixed(defaults[name])], is_guessed)
    return found


def _is_made_up(field: Parameter) -> bool:
    return any(map(field.is_named, NUMBERS))


def _authors_defaults(target: Target) -> dict[str, Any]:
    defaults: dict[str, Any] = {}
    for name, value in target.scope.items():
        if is_configuration(name):
            fields = value if isinstance(value, dict) else _fields(value)
            defaults.update({key: v for key, v in fields.items() if isinstance(v, PLAIN)})
    return defaults


def _fields(configuration: Any) -> dict[str, Any]:
    """Those of an instance or, for a class, of one that is built with no arguments."""
    if not inspect.isclass(configuration):
        return dict(getattr(configuration, "__dict__", {}))
    fields = {k: v for kind in configuration.__mro__[::-1] for k, v in vars(kind).items()}
    with suppress(ValueError, TypeError):  # a compiled class has no signature
        parameters = signature_of(configuration).parameters.values()
        fields.update({p.name: p.default for p in parameters if p.default is not p.empty})
    with suppress(Crashed), submissions_fault():
        fields.update(vars(configuration()))
    return fields
